//! Softmax and the norms. A team reads its row once, into registers; only what does not fit there is read again.

use super::estimate::Direction;
use super::teams::{Seat, TeamShape};
use super::{Device, ceil_div};
use crate::collective::Operator;
use crate::fused::Summary;
use crate::maths;
use graph::{Op, Reduction, Unary, Value};
use kernel::{Lanes, Ty, Val};
use tensor::{DType, Expr, Result, Scalar, shape};

const LARGEST_TEAM: usize = 1024;
/// The most that a thread holds of its row. The largest block leaves it twice as much in registers.
const MOST_HELD_BYTES: usize = 128;
/// The most that a thread loads before its first reduction, the epilogue's operands included.
const EARLY_BYTES: usize = 192;
/// The vectors for each thread when there are rows enough to fill the device.
const BUSY_ROUNDS: i64 = 4;

pub(super) fn generate(device: &Device, anchor: Value) -> Result<Summary> {
    let (input, dtype) = (device.graph.operands(anchor)[0], device.graph.dtype(anchor).computed_as());
    let [outer @ .., length] = device.graph.shape(anchor) else { unreachable!("a row has an axis") };
    let (team, lanes) = arrange(device, input, outer, length);
    let most = MOST_HELD_BYTES / (lanes * dtype.size());
    let held = team.rounds(length.usual().max(1) / lanes as i64).min(most as i64);
    // Empty rows have no last vector to read.
    let rows = shape::element_count(outer) * length.at_most(1);
    let (seat, lanes) = (device.team_for_each(&rows, team), Lanes::new(device.k, lanes));
    let outer = shape::unflatten(&seat.row, outer);
    let mut row = Row { device, input, dtype, outer, length, seat, lanes, held: Vec::new(), updates: Vec::new() };
    device.load_early(
        if held <= BUSY_ROUNDS && team.size * team.stride < LARGEST_TEAM { EARLY_BYTES } else { 0 },
        || {
            row.held = (0..held).map(|round| row.read(&round.into())).collect();
            match *device.graph.op(anchor) {
                Op::Normalize { centered, epsilon } => row.normalize(centered, epsilon),
                _ => row.softmax(),
            }
        },
    );
    Ok(Summary::of_rows(device.graph, anchor))
}

/// The team for a row, and the lanes of its vectors.
fn arrange(device: &Device, input: Value, outer: &[Expr], length: &Expr) -> (TeamShape, usize) {
    let rows = shape::element_count(outer);
    let rounds = |vectors: i64| (vectors.saturating_mul(rows.usual()) / (4 * device.breadth())).clamp(1, BUSY_ROUNDS);
    let load =
        |probe: &Device, row: &Expr, at: &Expr, lanes: &Lanes| probe.site.load(input, &index_in(outer, row, at), lanes);
    if device.direction(&rows, length, &|probe, row, at, lanes| drop(load(probe, row, at, lanes))) == Direction::Across
    {
        let wanted = ceil_div(length.usual(), 4 * rounds(length.usual()));
        return (TeamShape::across(device.gpu, wanted, LARGEST_TEAM, rows.usual()), 1);
    }
    let lanes = device.vector_length(length, &|probe, lanes, at| {
        let row = &probe.k.counter(&rows).into();
        probe.site.store(&index_in(outer, row, at), lanes, load(probe, row, at, lanes));
    });
    let vectors = length.usual() / lanes as i64;
    (TeamShape::along(device.gpu, ceil_div(vectors, rounds(vectors)), LARGEST_TEAM), lanes)
}

type Update<'a> = Box<dyn Fn(&Val) -> Val + 'a>;

/// A thread's part of a row: one vector from each round of its team.
struct Row<'a> {
    device: &'a Device<'a>,
    input: Value,
    dtype: DType,
    outer: Vec<Expr>,
    length: &'a Expr,
    seat: Seat<'a>,
    lanes: Lanes,
    /// The first rounds.
    held: Vec<Val>,
    /// What has been done to those, and must be done to the others whenever they are read.
    updates: Vec<Update<'a>>,
}

impl<'a> Row<'a> {
    fn softmax(&mut self) {
        let (k, max) = (self.device.k, self.reduce(Reduction::Max, &Val::clone));
        let stored = self.device.graph.dtype(self.input);
        self.update(Box::new(move |x| maths::coarse::unary(k, stored, Unary::Exp, &k.keep(x - &max))));
        let sum = self.reduce(Reduction::Sum, &Val::clone);
        self.store_times(&k.keep(sum.like(1.0) / sum));
    }

    fn normalize(&mut self, centered: bool, epsilon: Scalar) {
        let (k, count) = (self.device.k, Val::index(self.length).cast(self.dtype));
        let share = k.keep(count.like(1.0) / count);
        if centered {
            let mean = k.keep(self.reduce(Reduction::Sum, &Val::clone) * &share);
            self.update(Box::new(move |x| k.keep(x - &mean)));
        }
        let variance = self.reduce(Reduction::Sum, &|x| x * x).fma(&share, epsilon);
        self.store_times(&k.keep(share.like(1.0) / variance.sqrt()));
    }

    /// The index of the thread's vector in a round, and whether the row reaches that far. If not, it is the last.
    fn place(&self, round: &Expr) -> (Vec<Expr>, Val) {
        let (vector, count) =
            (round * self.seat.team.size + self.seat.team.rank(), self.length.floor_div(self.lanes.count));
        let position = vector.at_most(&count - 1) * self.lanes.count + &self.lanes.var;
        ([&self.outer[..], &[position]].concat(), Val::index_below(vector, count))
    }

    fn read(&self, round: &Expr) -> Val {
        let x = self.device.site.load(self.input, &self.place(round).0, &self.lanes).splat(self.lanes.count);
        self.updates.iter().fold(x, |x, update| update(&x))
    }

    fn for_each(&self, visit: &dyn Fn(&Expr, &Val)) {
        self.held.iter().enumerate().for_each(|(round, x)| visit(&round.into(), x));
        let rounds = self.length.ceil_div(self.lanes.count * self.seat.team.size);
        self.device.k.range(self.held.len(), rounds, |round| visit(&round, &self.read(&round)));
    }

    fn update(&mut self, update: Update<'a>) {
        self.held.iter_mut().for_each(|x| *x = update(x));
        self.updates.push(update);
    }

    fn reduce(&self, reduction: Reduction, term: &dyn Fn(&Val) -> Val) -> Val {
        let k = self.device.k;
        let identity = Val::constant(Ty::new(self.dtype, 1), reduction.identity(self.dtype));
        let total = k.mutable(identity.clone());
        self.for_each(&|round, x| {
            let part = self.place(round).1.select(&maths::across_lanes(k, reduction.binary(), &term(x)), &identity);
            k.set(&total, if round.is(0) { part } else { reduction.combine(k, &total, &k.keep(part)) });
        });
        self.seat.team.reduce(&reduction, &total)
    }

    fn store_times(&self, factor: &Val) {
        self.for_each(&|round, x| {
            let (index, inside) = self.place(round);
            self.device.site.store_where(inside & &self.seat.owns_row, &index, &self.lanes, x * factor);
        });
    }
}

/// The index of a position in the row with this number.
fn index_in(outer: &[Expr], row: &Expr, position: &Expr) -> Vec<Expr> {
    [shape::unflatten(row, outer), vec![position.clone()]].concat()
}
