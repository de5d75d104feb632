//! Decides in which form the ranks make each value. No rank's number enters, so all decide alike.
//!
//! It goes from the outputs to the inputs. A product with weights is cut along its depth if that cut leads back to
//! other weights with no exchange between, and is otherwise cut along its columns.

use super::cut::Cut;
use graph::{Graph, Op, Value};
use std::cmp::Reverse;
use std::collections::HashSet;

/// Smaller weights are not worth an exchange.
pub(super) const LEAST_WEIGHTS: i64 = 2048;
/// Shares count as equal up to this length, which favours units that keep vectors and blocks of codes whole.
const GRAIN: u64 = 32;
/// How many values are searched for weights that a cut divides.
const MOST_SEARCHED: usize = 256;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Form {
    /// Each rank computes all of it.
    Whole,
    /// Each rank computes its shares of these cuts, and nobody needs more.
    Shares(Vec<Cut>),
    /// Each rank computes its share, and an all-gather joins them.
    Gathered(Cut),
    /// A product of the shares of these cuts of its operands, which an all-reduce sums.
    Summed([Cut; 2]),
}

/// What its users need of a value.
#[derive(Clone, Default)]
struct Demand {
    whole: bool,
    cuts: Vec<Cut>,
}

impl Demand {
    fn add(&mut self, cut: Option<Cut>) {
        self.whole |= cut.is_none();
        self.cuts.extend(cut.filter(|cut| !self.cuts.contains(cut)));
    }
}

/// One for each value.
pub(super) fn choose(g: &Graph, ranks: usize) -> Vec<Form> {
    let chooser = Chooser { g, ranks, constants: graph::constant_values(g) };
    let (mut demands, mut forms) = (vec![Demand::default(); g.values().len()], Vec::new());
    g.outputs().iter().for_each(|port| demands[port.value.index()].add(None));
    for value in g.values().rev() {
        let form = chooser.form(value, &demands[value.index()]);
        let passed = |cut: &Cut| cut.of_operands(g, value).expect("a cut that divides weights passes the operator");
        let needs = match &form {
            Form::Whole => vec![vec![None; g.operands(value).len()]],
            Form::Shares(cuts) => cuts.iter().map(passed).collect(),
            Form::Gathered(cut) => vec![passed(cut)],
            Form::Summed(cuts) => vec![cuts.map(Some).into()],
        };
        for (operand, cut) in needs.into_iter().flat_map(|cuts| g.operands(value).iter().zip(cuts)) {
            demands[operand.index()].add(cut);
        }
        forms.push(form);
    }
    forms.reverse();
    forms
}

struct Chooser<'a> {
    g: &'a Graph,
    ranks: usize,
    constants: Vec<bool>,
}

/// A product with weights, or a look-up in a table.
struct Layer {
    /// The position of the weights among the operands.
    weights: usize,
    count: i64,
    /// The axis of the result that runs along the weights alone.
    axis: usize,
}

impl Chooser<'_> {
    fn form(&self, value: Value, Demand { whole, cuts }: &Demand) -> Form {
        let useful: Vec<_> = cuts.iter().copied().filter(|&cut| self.divided_weights(value, cut) > 0).collect();
        // Cuts that overlap would each keep a copy of some weights.
        let are_apart = (0..cuts.len()).all(|at| cuts[..at].iter().all(|earlier| !earlier.overlaps(cuts[at])));
        if !whole && are_apart && !useful.is_empty() && useful.len() == cuts.len() {
            return Form::Shares(useful);
        }
        if let Some(&cut) = useful.iter().find(|cut| cut.covers(self.g.shape(value))) {
            return Form::Gathered(cut);
        }
        let Some(layer) = self.layer(value) else { return Form::Whole };
        let gathered = || self.best_cut(value, layer.axis).map(Form::Gathered);
        self.along_depth(value, &layer).map(Form::Summed).or_else(gathered).unwrap_or(Form::Whole)
    }

    fn along_depth(&self, product: Value, layer: &Layer) -> Option<[Cut; 2]> {
        let (Op::MatMul, operands) = (self.g.op(product), self.g.operands(product)) else { return None };
        let (depths, data) = ([self.g.rank(product) - 1, self.g.rank(product) - 2], 1 - layer.weights);
        let cut = self.best_cut(operands[data], depths[data])?;
        Some(depths.map(|axis| cut.along(axis)))
    }

    /// The cut of a whole axis that divides the most weights, if any does, and then the most evenly.
    fn best_cut(&self, value: Value, axis: usize) -> Option<Cut> {
        let size = self.g.shape(value)[axis].as_const().filter(|&size| size > 0)?;
        let units = (1..=size.isqrt()).filter(|factor| size % factor == 0).flat_map(|factor| [factor, size / factor]);
        let cuts = units.map(|unit| Cut { axis, start: 0, unit, units: size / unit });
        let rated =
            cuts.filter(|cut| cut.units >= self.ranks as i64).map(|cut| (self.divided_weights(value, cut), cut));
        let longest = |cut: Cut| (cut.share(0, self.ranks).end as u64).div_ceil(GRAIN);
        let best = rated.max_by_key(|&(weights, cut)| (weights, Reverse(longest(cut)), cut.unit));
        best.filter(|&(weights, _)| weights > 0).map(|(_, cut)| cut)
    }

    /// How many weights are divided if the ranks compute only their shares of a value.
    fn divided_weights(&self, value: Value, cut: Cut) -> i64 {
        let (mut pending, mut seen, mut count) = (vec![(value, cut)], HashSet::new(), 0_i64);
        while let Some((value, cut)) = pending.pop().filter(|_| seen.len() < MOST_SEARCHED) {
            let is_new = !self.constants[value.index()] && seen.insert((value, cut));
            let Some(cuts) = is_new.then(|| cut.of_operands(self.g, value)).flatten() else { continue };
            match self.layer(value).filter(|layer| layer.axis == cut.axis) {
                Some(layer) => count = count.saturating_add(layer.count),
                None => pending.extend(self.g.operands(value).iter().zip(cuts).filter_map(|(&x, cut)| Some((x, cut?)))),
            }
        }
        count
    }

    fn layer(&self, value: Value) -> Option<Layer> {
        let (g, last) = (self.g, self.g.rank(value).checked_sub(1)?);
        let layer = |weights: usize, axis| {
            let source = g.behind_views(g.operands(value)[weights]);
            let count = g.ty(source).element_count().as_const().filter(|&count| count >= LEAST_WEIGHTS)?;
            (self.constants[source.index()] && !self.constants[value.index()]).then_some(Layer { weights, count, axis })
        };
        match g.op(value) {
            Op::MatMul => layer(1, last).or_else(|| layer(0, last - 1)),
            Op::Gather(_) => layer(0, last),
            _ => None,
        }
    }
}
