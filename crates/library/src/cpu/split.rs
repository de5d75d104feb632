//! Cuts a reduction or a matrix product's depth into parts, where its results are too few to make enough tasks.
//!
//! Each part's sums go to memory. A second kernel adds them in order and applies the epilogue.

use super::{CACHE_LINE, Core, generic};
use crate::fused::{Generated, Job, Placement, Site, Summary};
use crate::maths::{self, convert};
use graph::{Reduction, Type, Value};
use hardware::Cpu;
use kernel::{Builder, Lanes, Ty, Val};
use tensor::{DType, Expr, Result};

pub(super) struct Split {
    pub parts: i64,
    anchor: Value,
    dtype: DType,
    reduction: Reduction,
    /// The sums of each part, if there are several.
    sums: Option<Placement>,
}

/// The steps of the depth that one task covers.
#[derive(Clone)]
pub(super) struct Span {
    pub first: Expr,
    pub length: Expr,
    /// The greatest length, which mentions only symbols.
    pub most: Expr,
}

impl Span {
    pub fn whole(length: &Expr) -> Self {
        Self { first: Expr::ZERO, length: length.clone(), most: length.clone() }
    }

    /// Piece `number` of this span cut into pieces of `most` steps. Those past the end are empty.
    pub fn piece(&self, k: &Builder, number: &Expr, most: &Expr) -> Self {
        let length = if self.length.exact_div(most).is_some() && (number * most + most).never_exceeds(&self.length) {
            most.clone()
        } else {
            k.index_of(Val::index((&self.length - number * most).at_most(most).at_least(0)), 0, most)
        };
        Self { first: &self.first + number * most, length, most: most.clone() }
    }
}

impl Split {
    pub fn new(job: &Job, anchor: Value, parts: i64, reduction: Reduction) -> Self {
        let dtype = job.graph.dtype(anchor).computed_as();
        let ty = Type::new(dtype, [&[parts.into()], job.graph.shape(anchor)].concat());
        Self { parts, anchor, dtype, reduction, sums: (parts > 1).then(|| job.memory.temporary(&ty)) }
    }

    pub fn span(&self, k: &Builder, depth: &Expr, part: &Expr) -> Span {
        let (whole, line) = (Span::whole(depth), CACHE_LINE / 4);
        if self.parts == 1 { whole } else { whole.piece(k, part, &depth.ceil_div(self.parts).round_up(line)) }
    }

    /// Takes a part's sum for the anchor's result at `index`.
    pub fn store(&self, site: &Site, part: &Expr, index: &[Expr], lanes: &Lanes, sum: Val) {
        let Some(sums) = &self.sums else { return site.store(index, lanes, sum) };
        let address = sums.address(&[std::slice::from_ref(part), index].concat());
        let array = site.argument(sums.buffer, self.dtype, true);
        lanes.store(&site.k, array, &address, convert::encode(&site.k, self.dtype, &sum));
    }

    /// The kernel that stores the parts, and if there are several the one that adds them.
    pub fn finish(&self, job: &Job, cpu: &Cpu, first: Generated) -> Result<Vec<Generated>> {
        let Some(sums) = &self.sums else { return Ok(vec![first]) };
        let second = Core::generate(job, cpu, |core| {
            generic::run(
                core,
                self.dtype,
                core.graph.shape(self.anchor),
                4 + 2 * self.parts,
                &|site, index, lanes| {
                    let (k, array) = (&site.k, site.argument(sums.buffer, self.dtype, false));
                    let identity = self.reduction.identity(job.graph.dtype(self.anchor));
                    let total = k.mutable(Val::constant(Ty::new(self.dtype, lanes.count), identity));
                    k.repeat(self.parts, |part| {
                        let sum = site.read(self.dtype, array, &sums.address(&[&[part], index].concat()), lanes);
                        k.set(&total, maths::binary(k, self.reduction.binary(), &total, &sum));
                    });
                    site.store(index, lanes, Val::clone(&total));
                },
            )?;
            Ok(Summary { title: first.title.clone(), flops: Expr::ZERO })
        })?;
        Ok(vec![first, second])
    }
}
