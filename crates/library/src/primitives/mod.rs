//! The parallel primitives, each written once for CPUs and GPUs.
//!
//! There are four cores: the [`sweep`] of an operator along rows, sorts by [`radix`] and by [`merge`], and the
//! [`histogram`]. They are made of [`crate::collective`]s, whose teams are single threads on a CPU.

mod function;
mod histogram;
mod look_back;
mod merge;
mod parts;
mod radix;
mod ranges;
mod routine;
mod segments;
mod shop;
mod short;
mod sort;
mod suppress;
mod sweep;

use crate::collective::{Item, Operator};
use crate::fused::{Generated, Job};
use function::identity;
use graph::{Combiner, Op, Primitive, Value};
use kernel::{Builder, Lanes, Val};
use segments::Segments;
pub(crate) use shop::{Crew, Machine, Shop, Store, Work, Worker};
use shop::{Source, constant, counter_for};
pub(crate) use sort::Sorting;
use sweep::{Output, Sink, Sweep};
use tensor::{Expr, Result, shape};

pub(crate) fn generate(job: &Job, machine: &dyn Machine, anchor: Value) -> Result<Vec<Generated>> {
    let (graph, op) = (job.graph, job.graph.op(anchor));
    let (tables, name) =
        if let Op::Primitive(primitive) = op { (primitive.tables(), primitive.name()) } else { (0, op.name()) };
    let fields = &graph.operands(anchor)[tables..];
    let (length, outer) = graph.shape(fields[0]).split_last().expect("the graph is typed");
    let rows = shape::element_count(outer);
    let types: Vec<_> = fields.iter().map(|&field| graph.dtype(field).name()).collect();
    let shop = Shop::new(job, machine, &format!("{name} {}", types.join("+")), &[rows.clone(), length.clone()]);
    let problem = Problem { shop: &shop, anchor, fields, outer, rows, length };
    match op {
        &Op::Scan(reduction) => {
            let sink: Sink = &|w, row, at, lanes, item| w.site.store(&problem.index(row, at), lanes, item[0].clone());
            problem.sweep(&Combiner::of(reduction, graph.dtype(anchor))?, Output::Running { exclusive: false, sink })
        }
        Op::Primitive(primitive) => problem.primitive(primitive),
        _ => unreachable!("dispatched on the operator"),
    }?;
    Ok(shop.finish())
}

struct Problem<'a> {
    shop: &'a Shop<'a>,
    anchor: Value,
    fields: &'a [Value],
    outer: &'a [Expr],
    rows: Expr,
    length: &'a Expr,
}

/// A count before the fields of an operator.
struct Counting<'a>(&'a Combiner);

impl Operator for Counting<'_> {
    fn combine_items(&self, k: &Builder, earlier: &[Val], later: &[Val]) -> Item {
        [vec![k.keep(&earlier[0] + &later[0])], self.0.combine_items(k, &earlier[1..], &later[1..])].concat()
    }

    fn commutes(&self) -> bool {
        self.0.identity.is_empty()
    }
}

impl Problem<'_> {
    fn index(&self, row: &Expr, at: &Expr) -> Vec<Expr> {
        [shape::unflatten(row, self.outer), vec![at.clone()]].concat()
    }

    /// Each result's memory, if it is used.
    fn results(&self, primitive: &Primitive) -> Result<Vec<Option<Store>>> {
        let (job, graph) = (self.shop.job, self.shop.job.graph);
        let operands: Vec<_> = graph.operands(self.anchor).iter().map(|&operand| graph.ty(operand)).collect();
        let mut results = vec![None; primitive.result_types(&operands)?.len()];
        for (position, result) in graph.results_of(self.anchor) {
            results[position] = Some(Store::of_result(job, result)?);
        }
        Ok(results)
    }

    fn primitive(&self, primitive: &Primitive) -> Result<()> {
        let (shop, graph, results) = (self.shop, self.shop.job.graph, self.results(primitive)?);
        let (operands, rows, length) = (graph.operands(self.anchor), &self.rows, self.length);
        let pitch = if matches!(primitive, Primitive::Reduce(_)) { &Expr::ONE } else { length };
        let sink: Sink = &|w, row, at, lanes, item| {
            let wanted = results.iter().zip(item).filter_map(|(store, field)| Some(((*store)?, field)));
            wanted.for_each(|(store, field)| store.write(w.site, &(row * pitch + at), lanes, field));
        };
        let stored: Source = &|w, row, at, lanes| w.site.load_mixed(self.fields, 0, &self.index(row, at), lanes);
        let only = || results[0].expect("an unused node is pruned");
        match primitive {
            Primitive::Reduce(combiner) => self.sweep(combiner, Output::Total(sink)),
            Primitive::Scan { combiner, exclusive } => {
                self.sweep(combiner, Output::Running { exclusive: *exclusive, sink })
            }
            Primitive::ReduceSegments(combiner) => {
                let segments = Segments::new(shop, operands[0], length, true, &|w, segment, count| {
                    w.k.when(count.lt(1_i64), || {
                        sink(w, &Expr::ZERO, segment, &Lanes::scalar(w.k), &identity(combiner))
                    });
                })?;
                self.sweep(&combiner.segmented()?, Output::Segments(&segments, sink))
            }
            Primitive::Compact(combiner) => self.compact(combiner, &results),
            Primitive::Sort { order, segmented } => {
                let types: Vec<_> = self.fields.iter().map(|&field| graph.dtype(field)).collect();
                let segments = segmented.then(|| Segments::new(shop, operands[0], length, true, &|_, _, _| {}));
                let sorting = Sorting { rows, length, order, types: &types, source: stored, results: &results };
                sorting.run_on_fields(shop, segments.transpose()?.as_ref(), &|w, fields, row, at, lanes| {
                    w.site.load_mixed(&self.fields[fields], 0, &self.index(row, at), lanes)
                })
            }
            Primitive::Histogram(bins) => histogram::histogram(shop, rows, length, *bins, stored, only()),
            Primitive::CopyRanges { length } => ranges::copy(shop, operands, length, only()),
            Primitive::Suppress(excludes) => suppress::run(shop, excludes, operands, only()),
            Primitive::Routine(routine) => routine::run(shop, routine, operands, &results),
        }
    }

    fn sweep(&self, combiner: &Combiner, output: Output) -> Result<()> {
        let source: Source = &|w, row, at, lanes| w.site.load_each(self.fields, &self.index(row, at), lanes);
        let (identity, is_exact) = (&identity(combiner), combiner.is_exact());
        Sweep { rows: &self.rows, length: self.length, operator: combiner, identity, is_exact, source, output }
            .run(self.shop)
    }

    fn compact(&self, combiner: &Combiner, results: &[Option<Store>]) -> Result<()> {
        let counter = counter_for(self.length);
        let identity = &[vec![constant(counter, 0)], identity(combiner)].concat();
        let source: Source = &|w, row, at, lanes| {
            let mut item = w.site.load_mixed(self.fields, identity.len(), &self.index(row, at), lanes);
            item[0] = w.k.keep(item[0].cast(counter));
            item
        };
        let (operator, output) = (&Counting(combiner), Output::Kept { count: results[0], fields: &results[1..] });
        Sweep {
            rows: &self.rows,
            length: self.length,
            operator,
            identity,
            is_exact: combiner.is_exact(),
            source,
            output,
        }
        .run(self.shop)
    }
}
