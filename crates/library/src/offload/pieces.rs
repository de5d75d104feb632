//! The launches of an offer that a library has claimed.

use super::access::{Access, Layout};
use super::memory::Overlay;
use super::offer::{Offer, Output};
use crate::{Generated, Job, Placement};
use graph::{Builder, Type};
use hardware::Target;
use offload::{Claim, Pattern};
use passes::fusion::{Fusion, Role};
use plan::{Argument, BufferId};
use tensor::{DType, Expr, Result, shape};

/// One launch of a job.
pub enum Piece {
    Kernel(Box<Generated>),
    Call(Box<ExternalCall>),
}

/// See [`plan::ExternalCall`].
pub struct ExternalCall {
    pub library: String,
    pub pattern: Pattern<Expr>,
    /// With their offsets in bytes.
    pub arguments: Vec<(Argument, Expr)>,
    pub workspace_bytes: usize,
    pub title: String,
    pub sources: Vec<String>,
    pub flops: Expr,
    pub bytes: Expr,
}

/// Gathers a job's launches. Every title starts with the call's, so that the tuner counts them all.
struct Pieces<'a> {
    job: &'a Job<'a>,
    target: &'a Target,
    title: &'a str,
    list: Vec<Piece>,
}

pub(super) fn make(
    job: &Job,
    target: &Target,
    offer: &Offer,
    library: &str,
    claim: Claim,
    title: &str,
) -> Result<Vec<Piece>> {
    let (mut pieces, mut arguments) = (Pieces { job, target, title, list: Vec::new() }, Vec::new());
    for (access, layout) in &offer.reads {
        let offset = layout.as_ref().map_or(Expr::ZERO, |layout| &layout.offset * access.dtype.size());
        arguments.push((Argument { buffer: pieces.supply(access, layout.as_ref())?, written: false }, offset));
    }
    let (graph, last) = (job.graph, offer.members[offer.members.len() - 1]);
    let (output, offset) = match &offer.output {
        Output::Final(layout) => (job.destination.clone(), &layout.offset * graph.dtype(last).size()),
        Output::Temporary => (job.memory.temporary(graph.ty(last)), Expr::ZERO),
    };
    let workspace = job.memory.temporary(&Type::new(DType::U8, [claim.workspace_bytes.into()]));
    let written = [(output.buffer, offset), (workspace.buffer, Expr::ZERO)];
    arguments.extend(written.map(|(buffer, offset)| (Argument { buffer, written: true }, offset)));

    let mut sources: Vec<_> = offer.members.iter().map(|&member| graph.node(member).source.to_string()).collect();
    sources.dedup();
    let sizes = offer.pattern.operands().map(|operand| shape::element_count(&operand.sizes) * operand.dtype.size());
    pieces.list.push(Piece::Call(Box::new(ExternalCall {
        library: library.into(),
        pattern: offer.pattern.clone(),
        arguments,
        workspace_bytes: claim.workspace_bytes,
        title: title.into(),
        sources,
        flops: offer.flops.clone(),
        bytes: sizes.fold(Expr::ZERO, |sum, bytes| sum + bytes),
    })));
    if let Output::Temporary = offer.output {
        let memory = &Overlay { memory: job.memory, value: last, placement: output };
        pieces.add(&Job { memory, supplied: Some(last), copies: last == job.value, ..job.clone() }, "rest")?;
    }
    Ok(pieces.list)
}

impl Pieces<'_> {
    fn add(&mut self, job: &Job, role: &str) -> Result<()> {
        for kernel in crate::generate(job, self.target)? {
            self.list.push(Piece::Kernel(Generated { title: format!("{}:{role}", self.title), ..kernel }.into()));
        }
        Ok(())
    }

    /// The buffer that holds an operand in this layout, or else in the plain one.
    fn supply(&mut self, access: &Access, layout: Option<&Layout>) -> Result<BufferId> {
        let (job, ty) = (self.job, self.job.graph.ty(access.root));
        if layout.is_none() && access.is_packed(job) {
            return Ok(job.memory.constant(access.root, &|g, root| access.arrange(g, root))?.buffer);
        }
        let mut placement: Placement;
        if job.role(access.root) == Role::Inlined {
            placement = job.memory.temporary(ty);
            self.add(&Job { value: access.root, destination: placement.clone(), copies: true, ..job.clone() }, "copy")?;
        } else {
            placement = job.memory.placement(access.root)?;
        }
        if layout.is_none() {
            placement = self.arrange(access, placement)?;
        }
        Ok(placement.buffer)
    }

    /// The graph has no value for the plain layout, so a graph of its own makes it.
    fn arrange(&mut self, access: &Access, root: Placement) -> Result<Placement> {
        let (job, mut g) = (self.job, Builder::new());
        g.set_source(job.graph.node(access.root).source.clone());
        let input = g.input("", job.graph.ty(access.root).clone());
        let arranged = access.arrange(&mut g, input)?;
        g.output("", arranged);
        let graph = &g.finish();
        let (input, value) = (graph.inputs()[0].value, graph.outputs()[0].value);
        let fusion = &Fusion::new(graph, &|graph, anchor, position| crate::reads(graph, anchor, position, self.target));
        let memory = &Overlay { memory: job.memory, value: input, placement: root };
        let destination = job.memory.temporary(graph.ty(value));
        let copy = Job { graph, fusion, memory, value, destination, copies: value == input, ..job.clone() };
        self.add(&copy, "copy").map(|()| copy.destination)
    }
}
