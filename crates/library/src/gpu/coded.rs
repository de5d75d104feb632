//! Block weights as a thread decodes them: a run along the depth of one column.

use super::reduce::Term;
use crate::blocks::Unsigned;
use crate::fused::{Job, Placement, Site};
use crate::maths::convert;
use graph::{Builder, Value};
use kernel::{Ty, Val};
use passes::quantized::Blocks;
use tensor::{DType, Expr, Result};

pub(super) struct Coded {
    unsigned: Unsigned,
    size: i64,
    /// Each column by column.
    codes: Placement,
    scales: Placement,
    zeros: Option<Placement>,
}

impl Coded {
    /// The steps of a run. No block is shorter.
    pub const LANES: usize = 16;

    pub fn pack(job: &Job, blocks: &Blocks) -> Result<Self> {
        let unsigned = Unsigned::new(job.graph, blocks);
        let by_column = |source, table: fn(&Unsigned, &mut Builder, Value) -> Result<Value>| {
            job.memory.constant(source, &|g, source| {
                table(&unsigned, g, source).and_then(|table| g.transpose(table, &[1, 0]))
            })
        };
        let (codes, scales) =
            (by_column(blocks.codes, Unsigned::bytes)?, by_column(blocks.scale, Unsigned::per_block)?);
        let zeros = unsigned.common_zero.is_none().then(|| by_column(blocks.zero, Unsigned::zeros)).transpose()?;
        Ok(Self { unsigned, size: blocks.size, codes, scales, zeros })
    }

    /// Zeros outside the depth.
    pub fn load(&self, site: &Site, column: &Expr, at: &Term) -> Val {
        let (k, bits, step) = (&site.k, self.unsigned.bits as usize, at.step.with(&at.lanes.var, 0));
        let load = |table: &Placement, dtype, position: Expr, lanes: usize| {
            let (array, address) = (site.packed_at(table, dtype), table.address(&[column.clone(), position]));
            k.choose(at.inside.clone(), || k.load(array, address, lanes), || Val::constant(Ty::new(dtype, 1), 0))
        };
        let words =
            k.keep(load(&self.codes, DType::U8, step.floor_div(8 / bits), Self::LANES * bits / 8).bitcast(DType::I32));
        let per_block = |table| load(table, DType::F32, step.floor_div(self.size), 1);
        let scale = per_block(&self.scales);
        let zero = self.zeros.as_ref().map_or_else(|| scale.like(self.unsigned.common_zero.unwrap_or(0.0)), per_block);
        let code = |lane: usize| words.lane(lane * bits / 32) >> (lane * bits % 32) as i64 & ((1_i64 << bits) - 1);
        k.keep((convert::small_to_float(&Val::pack((0..Self::LANES).map(code).collect())) - zero) * scale)
    }
}
