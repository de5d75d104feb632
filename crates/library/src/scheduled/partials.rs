//! The partial results of tasks or blocks that share a reduction. A second kernel combines them, in order.

use super::arrange::{Arrangement, Role};
use crate::fused::{Job, Placement, Site, Summary};
use crate::maths::{self, convert};
use graph::{Reduction, Type, Unit};
use kernel::{Lanes, Ty, Val};
use tensor::{DType, Expr, shape};

#[derive(Clone)]
pub(crate) struct Partials {
    placement: Placement,
    dtype: DType,
    reduction: Reduction,
    count: Expr,
    /// Which of them the first kernel's task or block makes.
    own: Expr,
}

impl Partials {
    pub(super) fn new(job: &Job, loops: &Arrangement) -> Option<Self> {
        let mut shared = [loops.bound_to(Unit::Task), loops.bound_to(Unit::Block)].concat();
        shared.retain(|&each| loops.role(each) == Role::Factored);
        shared.first()?;
        let (stage, extents) = (loops.nest.result(), loops.extents(&shared));
        let (dtype, count) = (stage.dtype().computed_as(), shape::element_count(&extents));
        let positions: Vec<_> = shared.iter().map(|each| loops.variables[each].clone()).collect();
        let placement = job.memory.temporary(&Type::new(dtype, [vec![count.clone()], stage.ty().shape].concat()));
        Some(Self { placement, dtype, reduction: stage.reduction, count, own: shape::flatten(&positions, &extents) })
    }

    fn address(&self, part: &Expr, index: &[Expr]) -> Expr {
        self.placement.address(&[std::slice::from_ref(part), index].concat())
    }

    pub(super) fn store(&self, site: &Site, index: &[Expr], lanes: &Lanes, partial: &Val) {
        let array = site.argument(self.placement.buffer, self.dtype, true);
        lanes.store(&site.k, array, &self.address(&self.own, index), convert::encode(&site.k, self.dtype, partial));
    }

    pub fn total(&self, site: &Site, index: &[Expr], lanes: &Lanes) -> Val {
        let (k, array) = (&site.k, site.argument(self.placement.buffer, self.dtype, false));
        let total = k.mutable(Val::constant(Ty::new(self.dtype, lanes.count), self.reduction.identity(self.dtype)));
        k.repeat(&self.count, |part| {
            let partial = site.read(self.dtype, array, &self.address(&part, index), lanes);
            k.set(&total, maths::binary(k, self.reduction.binary(), &total, &partial));
        });
        k.keep(Val::clone(&total))
    }

    pub fn summary(&self, shape: &[Expr]) -> Summary {
        let counts = [shape::element_count(shape), self.count.clone()];
        Summary::new(self.reduction.name(), &counts, shape::element_count(&counts))
    }
}
