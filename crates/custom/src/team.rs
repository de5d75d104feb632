//! Stages in which the threads of a team work together on a row.

use crate::definition::{Leaf, Origin};
use crate::{Array, Combine, Definition, Index, Operand, Order, Term};
use graph::{Collective, Combiner, Op, Routine, Type};
use std::cell::RefCell;
use std::sync::Arc;
use tensor::{DType, Error, Result};

/// The most items in a row, and in one thread.
const MOST_ITEMS: [usize; 2] = [1 << 14, 32];
const MOST_THREADS: usize = 1024;

/// The threads that share a row. A term of [`Team::row`] and [`Team::position`] has a value for each of its items, and
/// so has each term that a method gives. On a GPU all of it is one kernel, with the items in registers.
///
/// A team no wider than the device's subgroup works through shuffles and ballots, and a wider one through shared memory
/// too. The results are the same at every width, and on a CPU.
pub struct Team<'d> {
    of: &'d Definition<'d>,
    axes: [Index<'d>; 2],
    threads: usize,
    items: usize,
    /// The arrays that it loads.
    operands: RefCell<Vec<usize>>,
    steps: RefCell<Vec<(Collective, Vec<Slot>)>>,
    /// How many results the steps have.
    held: RefCell<usize>,
}

#[derive(Clone, Copy)]
enum Slot {
    Operand(usize),
    Held(usize),
}

impl<'d> Definition<'d> {
    /// A team of `threads`, a power of two, for each of `rows`. A row has `items` for each thread.
    pub fn teams(&'d self, rows: impl Operand<'d, Index<'d>>, threads: usize, items: usize) -> Result<Team<'d>> {
        let [in_row, in_thread] = MOST_ITEMS;
        if !threads.is_power_of_two()
            || threads > MOST_THREADS
            || !(1..=in_thread).contains(&items)
            || threads * items > in_row
        {
            return Err(Error::invalid(format!("a team cannot be {threads} threads with {items} items each")).help(format!(
                "take a power of two up to {MOST_THREADS}, with 1 to {in_thread} items each and at most {in_row} in all"
            )));
        }
        let axes = [self.axis("row", rows), self.axis("position", (threads * items) as i64)];
        let (operands, steps, held) = Default::default();
        self.settle().map(|()| Team { of: self, axes, threads, items, operands, steps, held })
    }
}

impl<'d> Team<'d> {
    /// The team's number.
    pub fn row(&self) -> Index<'d> {
        self.axes[0]
    }

    /// An item's place in its row.
    pub fn position(&self) -> Index<'d> {
        self.axes[1]
    }

    /// Makes an array of `[rows, threads * items]` of each term. Later stages can read those.
    pub fn store<const N: usize>(&self, named: [(&str, Term<'d>); N]) -> Result<[Array<'d>; N]> {
        let slots = named.iter().map(|&(_, term)| self.slot(term)).collect::<Result<Vec<_>>>()?;
        let operands = self.operands.borrow().clone();
        let number = |slot: &Slot| match *slot {
            Slot::Operand(position) => position,
            Slot::Held(position) => operands.len() + position,
        };
        let steps =
            self.steps.borrow().iter().map(|(step, own)| (step.clone(), own.iter().map(number).collect())).collect();
        let results = slots.iter().map(number).collect();
        let routine = Arc::new(Routine { threads: self.threads, items: self.items, steps, results });
        let mut arrays = Vec::new();
        for (result, (name, term)) in named.into_iter().enumerate() {
            let ty = Type::new(term.dtype(), self.of.state.borrow().arrays[operands[0]].ty.shape.clone());
            arrays.push(self.of.describe(
                name,
                ty,
                Origin::Team { routine: routine.clone(), operands: operands.clone(), result },
            )?);
        }
        Ok(std::array::from_fn(|at| arrays[at]))
    }

    /// Gives every item the combination of the whole row.
    pub fn reduce<const N: usize>(&self, combine: &Combine, item: [Term<'d>; N]) -> Result<[Term<'d>; N]> {
        self.alike(Collective::Reduce(combine.combiner(&item.map(Term::dtype))?), &item, item)
    }

    /// The combination up to each item.
    pub fn inclusive_scan<const N: usize>(&self, combine: &Combine, item: [Term<'d>; N]) -> Result<[Term<'d>; N]> {
        self.alike(
            Collective::Scan { combiner: combine.combiner(&item.map(Term::dtype))?, exclusive: false },
            &item,
            item,
        )
    }

    /// The combination before each item.
    pub fn exclusive_scan<const N: usize>(&self, combine: &Combine, item: [Term<'d>; N]) -> Result<[Term<'d>; N]> {
        self.alike(
            Collective::Scan { combiner: combine.combiner(&item.map(Term::dtype))?, exclusive: true },
            &item,
            item,
        )
    }

    /// An inclusive scan that starts anew wherever `heads` holds.
    pub fn scan_segments<const N: usize>(
        &self,
        combine: &Combine,
        heads: Term<'d>,
        item: [Term<'d>; N],
    ) -> Result<[Term<'d>; N]> {
        let combiner = Combiner::segmented(&combine.combiner(&item.map(Term::dtype))?)?;
        let fields: Vec<_> = [heads].into_iter().chain(item).collect();
        let types: Vec<_> = fields.iter().map(|field| field.dtype()).collect();
        let scanned = self.step(Collective::Scan { combiner, exclusive: false }, &fields, &types)?;
        Ok(std::array::from_fn(|field| scanned[field + 1]))
    }

    /// Gives every item the combination of its segment. One starts wherever `heads` holds.
    pub fn reduce_segments<const N: usize>(
        &self,
        combine: &Combine,
        heads: Term<'d>,
        item: [Term<'d>; N],
    ) -> Result<[Term<'d>; N]> {
        let (running, own) = (self.scan_segments(combine, heads, item)?, self.place());
        let [segment] = self.inclusive_scan(&Combine::sum(), [(heads & !own.equals(0)).cast(DType::U32)])?;
        let [ends] = self.inclusive_scan(&Combine::sum(), [self.histogram(segment)?])?;
        let [end] = self.gather(segment, [ends])?;
        self.gather(end - 1, running)
    }

    /// Sorts the row stably: by digits if the order has keys, and otherwise by merging.
    pub fn sort<const N: usize>(&self, order: &Order, item: [Term<'d>; N]) -> Result<[Term<'d>; N]> {
        self.alike(Collective::Sort(order.for_fields(&item.map(Term::dtype))?), &item, item)
    }

    /// The `u32` position that [`Self::sort`] would give each item.
    pub fn rank<const N: usize>(&self, order: &Order, item: [Term<'d>; N]) -> Result<Term<'d>> {
        let fields: Vec<_> = item.into_iter().chain([self.place()]).collect();
        let types: Vec<_> = fields.iter().map(|field| field.dtype()).collect();
        let origin = self.step(Collective::Sort(order.for_fields(&types[..N])?), &fields, &types)?[N];
        self.scatter(origin, [self.place()]).map(|[rank]| rank)
    }

    /// At each position, the `u32` count of the items whose bin, an integer, is that position.
    pub fn histogram(&self, bins: Term<'d>) -> Result<Term<'d>> {
        self.step(Collective::Histogram, &[self.as_position(bins)?], &[DType::U32]).map(|counts| counts[0])
    }

    /// Exchanges items: each takes the one at the position `from`, or the last if there is none.
    pub fn gather<const N: usize>(&self, from: Term<'d>, item: [Term<'d>; N]) -> Result<[Term<'d>; N]> {
        self.each_field(Collective::Gather, from, item)
    }

    /// Exchanges items: each goes to the position `to`, if there is one. No two may go to the same, and a position that
    /// none goes to holds zeros.
    pub fn scatter<const N: usize>(&self, to: Term<'d>, item: [Term<'d>; N]) -> Result<[Term<'d>; N]> {
        self.each_field(Collective::Scatter, to, item)
    }

    /// Each item less the one before it. The first stays as it is.
    pub fn adjacent_difference(&self, x: Term<'d>) -> Result<Term<'d>> {
        let [before] = self.gather(self.place() - 1, [x])?;
        Ok(self.place().equals(0).select(x, x - before))
    }

    /// Whether each item is the first of a run of equal ones, and whether it is the last.
    pub fn discontinuities(&self, x: Term<'d>) -> Result<[Term<'d>; 2]> {
        let (own, last) = (self.place(), (self.threads * self.items - 1) as i64);
        let ([before], [after]) = (self.gather(own - 1, [x])?, self.gather(own + 1, [x])?);
        Ok([own.equals(0) | !x.equals(before), own.equals(last) | !x.equals(after)])
    }

    /// Repeats each item as often as `lengths` says, for as long as the row is. After the runs comes the last item.
    pub fn run_length_decode<const N: usize>(&self, lengths: Term<'d>, item: [Term<'d>; N]) -> Result<[Term<'d>; N]> {
        let [ends] = self.inclusive_scan(&Combine::sum(), [self.as_position(lengths)?])?;
        let [run] = self.inclusive_scan(&Combine::sum(), [self.histogram(ends)?])?;
        self.gather(run, item)
    }

    fn place(&self) -> Term<'d> {
        self.position().to_term().cast(DType::U32)
    }

    /// As a `u32`. Whatever lies outside the row becomes its length.
    fn as_position(&self, term: Term<'d>) -> Result<Term<'d>> {
        if !term.dtype().is_integer() {
            return Err(Error::invalid(format!("a term of {} cannot be a position or a length", term.dtype()))
                .help("cast it to an integer"));
        }
        let unsigned = term.cast(if term.dtype().size() == 8 { DType::U64 } else { DType::U32 });
        Ok(unsigned.min((self.threads * self.items) as i64).cast(DType::U32))
    }

    fn each_field<const N: usize>(
        &self,
        step: Collective,
        places: Term<'d>,
        mut item: [Term<'d>; N],
    ) -> Result<[Term<'d>; N]> {
        let places = self.as_position(places)?;
        for field in &mut item {
            *field = self.step(step.clone(), &[places, *field], &[field.dtype()])?[0];
        }
        Ok(item)
    }

    fn alike<const N: usize>(
        &self,
        step: Collective,
        operands: &[Term<'d>],
        like: [Term<'d>; N],
    ) -> Result<[Term<'d>; N]> {
        let results = self.step(step, operands, &like.map(Term::dtype))?;
        Ok(std::array::from_fn(|field| results[field]))
    }

    fn step(&self, step: Collective, operands: &[Term<'d>], results: &[DType]) -> Result<Vec<Term<'d>>> {
        let slots = operands.iter().map(|&term| self.slot(term)).collect::<Result<_>>()?;
        let first = self.add_step(step, slots, results.len());
        let held = |(number, &dtype)| self.of.add_leaf(dtype, Leaf::Held { team: self.row().id, number });
        Ok((first..).zip(results).map(held).collect())
    }

    /// Gives the number of its first result.
    fn add_step(&self, step: Collective, operands: Vec<Slot>, results: usize) -> usize {
        self.steps.borrow_mut().push((step, operands));
        self.held.replace_with(|held| *held + results)
    }

    /// A term that holds no result of a step is loaded. Any other is computed from such loads and those results.
    fn slot(&self, term: Term<'d>) -> Result<Slot> {
        self.of.owns(term.of).and(self.of.settle())?;
        let state = self.of.state.borrow();
        let leaf =
            |value| if let Op::Input(position) = state.terms.op(value) { Some(&state.leaves[*position]) } else { None };
        let is_loaded = |value| !state.leaves_behind(value).any(|leaf| matches!(leaf, Leaf::Held { .. }));
        match leaf(term.value) {
            Some(&Leaf::Held { team, number }) if team == self.row().id => return Ok(Slot::Held(number)),
            Some(Leaf::Held { .. }) => {}
            _ if is_loaded(term.value) => {}
            _ => {
                let is_constant = |value| matches!(state.terms.op(value), Op::Constant(_));
                let is_leaf = |value| leaf(value).is_some() || is_loaded(value) && !is_constant(value);
                let (function, leaves) = state.terms.excerpt(term.value, &is_leaf);
                drop(state);
                let slots =
                    leaves.into_iter().map(|value| self.slot(Term { of: self.of, value })).collect::<Result<_>>()?;
                return Ok(Slot::Held(self.add_step(Collective::Map(function), slots, 1)));
            }
        }
        let name = format!("operand {} of a team", state.arrays.len());
        drop(state);
        let mut operands = self.operands.borrow_mut();
        operands.push(self.of.compute(&name, &self.axes, term)?.id);
        Ok(Slot::Operand(operands.len() - 1))
    }
}
