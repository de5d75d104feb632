//! The text of a nest.
//!
//! ```text
//! %2: f32[4] = nest %x ["x"] stage "y" ["i" 4] sum ["k" 8] [operand 0 [i0, i1]] graph(…) {…} steps [unroll "k"]
//! ```

use super::Scope;
use super::cursor::Cursor;
use super::parse::{graph, labelled, reduction};
use super::print::list;
use crate::{Graph, Nest, Read, Source, Stage, Step, Unit};
use std::fmt::{self, Formatter};
use tensor::{Expr, Result, shape};

pub(super) fn print(
    nest: &Nest,
    f: &mut Formatter,
    body: &dyn Fn(&Graph, &mut Formatter) -> fmt::Result,
) -> fmt::Result {
    write!(f, " {:?}", nest.operands)?;
    for stage in &nest.stages {
        let axes = |axes: &[(String, Expr)]| list(axes.iter().map(|(name, extent)| format!("{name:?} {extent}")));
        let reads = stage.reads.iter().map(|read| match read.source {
            Source::Operand(position) => format!("operand {position} {}", shape::display(&read.index)),
            Source::Stage(position) => format!("stage {position} {}", shape::display(&read.index)),
        });
        let ((kept, reduced), reduction) = (stage.axes.split_at(stage.rank), stage.reduction.name());
        write!(f, " stage {:?} [{}] {reduction} [{}] [{}] ", stage.name, axes(kept), axes(reduced), list(reads))?;
        body(&stage.body, f)?;
    }
    write!(f, " steps [{}]", list(&nest.steps))
}

pub(super) fn parse(text: &mut Cursor, scope: &Scope) -> Result<Nest> {
    let (operands, mut stages) = (text.list(Cursor::string)?, Vec::new());
    while text.accept("stage") {
        stages.push(stage(text, scope)?);
    }
    text.expect("steps")?;
    Ok(Nest { operands, stages, steps: text.list(step)? })
}

fn stage(text: &mut Cursor, scope: &Scope) -> Result<Stage> {
    let axis = |text: &mut Cursor| Ok((text.string()?, text.expr(scope, &[])?));
    let (name, mut axes, reduction) = (text.string()?, text.list(axis)?, reduction(text)?);
    let rank = axes.len();
    axes.extend(text.list(axis)?);
    let domain: Vec<_> = axes.iter().map(|(_, extent)| extent.clone()).collect();
    let reads = text.list(|text| {
        let source = match text.accept("stage") {
            true => Source::Stage(text.number()?),
            false => Source::Operand(labelled(text, "operand")?),
        };
        Ok(Read { source, index: text.list(|text| text.expr(scope, &domain))? })
    })?;
    Ok(Stage { name, axes, rank, reduction, reads, body: text.nested(|text| graph(text, scope.clone()))? })
}

fn step(text: &mut Cursor) -> Result<Step> {
    fn names<const N: usize>(text: &mut Cursor) -> Result<[String; N]> {
        text.list(Cursor::string)?.try_into().map_err(|_| text.expected(&format!("{N} loops")))
    }
    let place = |text: &mut Cursor| {
        text.expect("at")?;
        if text.accept("top") { Ok(None) } else { text.string().map(Some) }
    };
    Ok(match text.word("a step", Some)? {
        "split" => {
            let (whole, factor) = (text.string()?, labelled(text, "by")?);
            let [outer, inner] = text.expect("into").and_then(|()| names(text))?;
            Step::Split { whole, factor, outer, inner }
        }
        "fuse" => {
            Step::Fuse { parts: text.list(Cursor::string)?, whole: text.expect("into").and_then(|()| text.string())? }
        }
        "reorder" => Step::Reorder(text.list(Cursor::string)?),
        "vectorize" => Step::Vectorize { elements: text.string()?, lanes: labelled(text, "by")? },
        "unroll" => Step::Unroll(text.string()?),
        "spread" => {
            let name = text.string()?;
            text.expect("over")?;
            Step::Bind(name, text.word("a unit", |word| Unit::ALL.into_iter().find(|unit| unit.name() == word))?)
        }
        "factor" => Step::Factor(text.string()?),
        "cache" => Step::Cache { tensor: text.string()?, at: place(text)? },
        "compute" => Step::ComputeAt { stage: text.string()?, at: place(text)? },
        "layout" => Step::Layout(text.string()?),
        "tensorize" => Step::Tensorize(names(text)?),
        _ => return Err(text.expected("a step")),
    })
}
