//! The text of a parallel primitive.
//!
//! ```text
//! %2: bool[0] = primitive %x prefixes exclusive graph(…) {…} [0]
//! %3: f32[8] = result %2 at 0
//! ```

use super::Scope;
use super::cursor::Cursor;
use super::parse::{graph, labelled};
use super::print::list;
use crate::{Collective, Combiner, Graph, Order, Primitive, Routine};
use std::fmt::{self, Formatter};
use tensor::Result;

pub(super) struct Printer<'a, 'f> {
    pub f: &'a mut Formatter<'f>,
    pub function: &'a dyn Fn(&Graph, &mut Formatter) -> fmt::Result,
}

impl Printer<'_, '_> {
    pub fn primitive(&mut self, primitive: &Primitive) -> fmt::Result {
        write!(self.f, " {}", primitive.name())?;
        match primitive {
            Primitive::Reduce(combiner) | Primitive::ReduceSegments(combiner) | Primitive::Compact(combiner) => {
                self.combiner("", combiner)
            }
            Primitive::Scan { combiner, exclusive } => self.combiner(flag(*exclusive, " exclusive"), combiner),
            Primitive::Sort { order, segmented } => self.order(flag(*segmented, " segments"), order),
            Primitive::Histogram(bins) => write!(self.f, " bins {bins}"),
            Primitive::CopyRanges { length } => write!(self.f, " [{length}]"),
            Primitive::Suppress(excludes) => self.graph("", excludes),
            Primitive::Routine(Routine { threads, items, steps, results }) => {
                write!(self.f, " threads {threads} items {items}")?;
                steps.iter().try_for_each(|(collective, operands)| self.step(collective, operands))?;
                write!(self.f, " gives {results:?}")
            }
        }
    }

    fn step(&mut self, collective: &Collective, operands: &[usize]) -> fmt::Result {
        write!(self.f, " step {operands:?}")?;
        match collective {
            Collective::Map(function) => self.graph(" map", function),
            Collective::Reduce(combiner) => self.combiner(" fold", combiner),
            Collective::Scan { combiner, exclusive } => {
                self.combiner(&format!(" prefixes{}", flag(*exclusive, " exclusive")), combiner)
            }
            Collective::Sort(order) => self.order(" sort", order),
            Collective::Histogram => self.f.write_str(" histogram"),
            Collective::Gather => self.f.write_str(" gather"),
            Collective::Scatter => self.f.write_str(" scatter"),
        }
    }

    fn graph(&mut self, label: &str, function: &Graph) -> fmt::Result {
        write!(self.f, "{label} ").and_then(|()| (self.function)(function, self.f))
    }

    fn combiner(&mut self, label: &str, combiner: &Combiner) -> fmt::Result {
        self.graph(label, &combiner.function).and_then(|()| write!(self.f, " [{}]", list(&combiner.identity)))
    }

    fn order(&mut self, label: &str, order: &Order) -> fmt::Result {
        let bits = if let Order::Key { bits, .. } = order { format!(" bits {bits}") } else { String::new() };
        self.graph(&format!("{label}{bits}"), order.function())
    }
}

fn flag(holds: bool, word: &str) -> &str {
    if holds { word } else { "" }
}

pub(super) fn parse(text: &mut Cursor, scope: &Scope) -> Result<Primitive> {
    Ok(match text.word("a primitive", Some)? {
        "fold" => Primitive::Reduce(combiner(text)?),
        "prefixes" => Primitive::Scan { exclusive: text.accept("exclusive"), combiner: combiner(text)? },
        "fold_segments" => Primitive::ReduceSegments(combiner(text)?),
        "compact" => Primitive::Compact(combiner(text)?),
        "sort" => Primitive::Sort { segmented: text.accept("segments"), order: order(text)? },
        "histogram" => Primitive::Histogram(labelled(text, "bins")?),
        "copy_ranges" => {
            let length = text.list(|text| text.expr(scope, &[]))?.pop();
            Primitive::CopyRanges { length: length.ok_or_else(|| text.expected("a length"))? }
        }
        "suppress" => Primitive::Suppress(function(text)?),
        "routine" => {
            let (threads, items): (u16, u16) = (labelled(text, "threads")?, labelled(text, "items")?);
            let mut steps = Vec::new();
            while text.accept("step") {
                let operands = text.list(Cursor::number)?;
                steps.push((collective(text)?, operands));
            }
            let results = text.expect("gives").and_then(|()| text.list(Cursor::number))?;
            Primitive::Routine(Routine { threads: threads.into(), items: items.into(), steps, results })
        }
        _ => return Err(text.expected("a primitive")),
    })
}

fn collective(text: &mut Cursor) -> Result<Collective> {
    Ok(match text.word("a collective", Some)? {
        "map" => Collective::Map(function(text)?),
        "fold" => Collective::Reduce(combiner(text)?),
        "prefixes" => Collective::Scan { exclusive: text.accept("exclusive"), combiner: combiner(text)? },
        "sort" => Collective::Sort(order(text)?),
        "histogram" => Collective::Histogram,
        "gather" => Collective::Gather,
        "scatter" => Collective::Scatter,
        _ => return Err(text.expected("a collective")),
    })
}

fn function(text: &mut Cursor) -> Result<Graph> {
    text.nested(|text| graph(text, Scope::default()))
}

fn combiner(text: &mut Cursor) -> Result<Combiner> {
    let function = function(text)?;
    let mut types = function.output_dtypes().into_iter();
    let identity =
        text.list(|text| types.next().ok_or_else(|| text.expected("`]`")).and_then(|dtype| text.element(dtype)))?;
    Ok(Combiner { function, identity })
}

fn order(text: &mut Cursor) -> Result<Order> {
    if text.accept("bits") {
        return Ok(Order::Key { bits: text.number()?, function: function(text)? });
    }
    function(text).map(Order::Comparison)
}
