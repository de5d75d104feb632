//! The starts of an epilogue that a pattern can express.

use super::access::{Access, Axes};
use super::anchor::Anchor;
use crate::Job;
use crate::fused::result_index;
use graph::{Binary, Op, Unary, Value};
use offload::{Activation, Operation};
use passes::fusion::Role;
use passes::pattern::{either_order, float_cast, scaled, with_number};
use tensor::{Expr, shape};

/// The anchor and the first operators after it.
#[derive(Clone)]
pub(super) struct Prefix {
    pub members: Vec<Value>,
    /// In the last member, for each index of the anchor.
    pub index: Vec<Expr>,
    pub scale: f64,
    pub bias: Option<Access>,
    /// With its scale.
    pub addend: Option<(Access, f64)>,
    pub activation: Option<Activation>,
    /// Whether a cast has narrowed the value, which must be rounded before any more arithmetic.
    is_rounded: bool,
}

impl Prefix {
    /// Longest first. The rest of the epilogue reads only the last member of each.
    pub fn all(job: &Job, anchor: &Anchor) -> Vec<Self> {
        let epilogue = job.anchored().map_or(&[][..], |anchored| &anchored.epilogue);
        let first = Self {
            members: vec![anchor.value],
            index: shape::axes(job.graph.shape(anchor.value)),
            scale: 1.0,
            bias: None,
            addend: None,
            activation: None,
            is_rounded: false,
        };
        let grown = std::iter::successors(Some(first), |prefix| {
            let (&next, later) = epilogue[prefix.members.len() - 1..].split_first()?;
            let is_shared = later.iter().any(|&member| job.graph.operands(member).contains(&prefix.last()));
            prefix.clone().take(job, anchor, next).filter(|_| !is_shared)
        });
        let mut all: Vec<_> = grown.collect();
        all.reverse();
        all
    }

    pub fn last(&self) -> Value {
        self.members[self.members.len() - 1]
    }

    fn take(mut self, job: &Job, anchor: &Anchor, next: Value) -> Option<Self> {
        let (graph, last) = (job.graph, self.last());
        let computes = graph.dtype(last).is_float() && !matches!(anchor.operation, Operation::Attention { .. });
        match graph.op(next) {
            Op::Reshape | Op::View(_) => self.index = result_index(graph, next, &self.index),
            _ if !computes || self.is_rounded => return None,
            Op::Cast if float_cast(graph, next).is_some() => {
                self.is_rounded = graph.dtype(next).size() <= graph.dtype(last).size();
            }
            _ if self.activation.is_some() => return None,
            Op::Unary(Unary::Gelu) => self.activation = Some(Activation::Gelu),
            _ if with_number(graph, Binary::Max, next) == Some((last, 0.0)) => self.activation = Some(Activation::Relu),
            Op::Binary(Binary::Add) => {
                let [_, other] = either_order(graph, Binary::Add, next).find(|&[x, y]| x == last && y != last)?;
                self.add(job, anchor, other)?;
            }
            _ => {
                let is_first = self.bias.is_none() && self.addend.is_none();
                // A library does not read its inputs for a scale of zero, and so would lose a NaN.
                self.scale *= scaled(graph, next).filter(|&(x, by)| x == last && is_first && by.is_normal())?.1;
            }
        }
        self.members.push(next);
        Some(self)
    }

    fn add(&mut self, job: &Job, anchor: &Anchor, term: Value) -> Option<()> {
        let (axes, fine) = (&anchor.output, anchor.output.fine());
        let access = Access::new(job, term, axes.clone(), self.index.clone());
        let columns = &fine[fine.len() - 1..];
        let outer = shape::axes(&fine[..fine.len() - 1]);
        let varies = |at: &Expr| at.as_var().is_some_and(|var| access.index.iter().any(|expr| expr.mentions(var)));
        let is_computed = |access: &Access| job.role(access.root) == Role::Inlined;
        // A lone row is an addend too, which the library can scale itself. A bias would need a kernel of ours first.
        let is_scaled_row = fine[..fine.len() - 1].iter().all(|size| *size == Expr::ONE)
            && is_computed(&access)
            && scaled(job.graph, access.root).is_some_and(|(x, by)| by.is_normal() && job.role(x) != Role::Inlined);
        if self.bias.is_none() && !is_scaled_row && !outer.iter().any(varies) && access.is_evaluable(job) {
            let at = [vec![Expr::ZERO; outer.len()], shape::axes(columns)].concat();
            let index = access.index.iter().map(|expr| expr.at(&at)).collect();
            self.bias = Some(Access { axes: Axes::of_each(columns), index, ..access });
            return Some(());
        }
        let behind = |access: Access, x| Access::new(job, x, access.axes, access.index);
        let (mut addend, scale) = match scaled(job.graph, access.root) {
            Some((x, by)) if is_computed(&access) && by.is_normal() => (behind(access, x), by),
            _ => (access, 1.0),
        };
        let narrower = float_cast(job.graph, addend.root).filter(|&x| job.graph.dtype(x).size() < addend.dtype.size());
        if let Some(x) = narrower.filter(|_| is_computed(&addend)) {
            addend = behind(addend, x);
        }
        // Copying an addend would cost as much as adding it afterwards.
        (!is_computed(&addend) && self.addend.replace((addend, scale)).is_none()).then_some(())
    }
}
