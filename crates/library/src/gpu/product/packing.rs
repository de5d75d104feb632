//! Packs an operand as `[batch, step, line, depth]`, so that every tile is one stretch of memory. A line is a row, or
//! an interleaved column. Weights are packed at build time, and other operands by a kernel.

use super::Tiling;
use super::operands::{Operand, Problem};
use crate::fused::{Placement, Summary};
use crate::gpu::fragments::{COLUMN_GROUP, interleaved};
use crate::gpu::stage::{CHUNK_BYTES, load_run};
use graph::{Builder, Value};
use kernel::{Array, Lanes, Val};
use tensor::{Expr, Result, shape};

/// The least that memory moves.
const SECTOR_BYTES: usize = 32;

impl Problem<'_> {
    /// For each step.
    pub fn packed_lines(&self, side: usize) -> Expr {
        if side == 0 { self.product.row_count() } else { self.product.columns.round_up(COLUMN_GROUP as i64) }
    }
}

impl Tiling<'_> {
    /// A line's number among all.
    pub fn packed_line(&self, side: usize, batch: &Expr, step: &Expr, line: &Expr) -> Expr {
        (batch * self.step_count() + step) * self.problem.packed_lines(side) + line
    }

    pub fn packed(&self, side: usize) -> Result<Array> {
        let (site, staged) = (self.device.site, self.problem.staged);
        if let Some(placement) = &self.workspace.packed[side] {
            return Ok(site.argument(placement.buffer, staged, false));
        }
        site.packed(self.problem.product.right, staged, &|g, right| {
            let (columns, steps) =
                (self.problem.packed_lines(1), self.problem.product.batch_count() * self.step_count());
            let (padded, groups) = (self.padded_weights(g, right, &columns)?, columns.floor_div(COLUMN_GROUP));
            let pieces = g.reshape(padded, &[steps, self.step_depth().into(), groups, 4.into(), 4.into(), 2.into()])?;
            let packed = g.transpose(pieces, &[0, 2, 4, 3, 5, 1])?;
            if self.arrives_turned(1) { self.turn_weights(g, packed) } else { Ok(packed) }
        })
    }

    /// The weights as `[batch, depth, column]`, with zeros up to whole steps and to `columns`.
    pub fn padded_weights(&self, g: &mut Builder, right: Value, columns: &Expr) -> Result<Value> {
        let (product, staged, pitch) = (&self.problem.product, self.problem.staged, self.pitch());
        let [batch, taps] = [&product.batch[..], product.taps()].map(shape::element_count);
        let sizes = [&product.batch[..], &product.depth, std::slice::from_ref(&product.columns)].concat();
        let matrices = g.view(right, &sizes, |at| {
            let (batch, rest) = at.split_at(product.batch.len());
            product.right_index(batch, &rest[..product.depth.len()], &rest[product.depth.len()])
        })?;
        let (matrices, zero) = (g.cast(matrices, staged)?, g.scalar(staged, 0));
        let mut pad = |x: Value, from: &[Expr], to: &[Expr]| {
            let x = g.reshape(x, from)?;
            if from == to { Ok(x) } else { g.pad(x, zero, to, <[Expr]>::to_vec) }
        };
        let by_tap = [batch.clone(), taps.clone(), product.channels().clone(), product.columns.clone()];
        let padded = pad(matrices, &by_tap, &[batch.clone(), taps.clone(), pitch.clone(), columns.clone()])?;
        let by_depth = |depth: Expr| [batch.clone(), depth, columns.clone()];
        pad(padded, &by_depth(&taps * &pitch), &by_depth(self.step_count() * self.step_depth()))
    }

    /// The kernel that packs an operand as it lies in the graph. Neighbouring threads read neighbouring elements.
    pub fn repack(&self, side: usize, operand: &Operand, packed: &Placement) -> Summary {
        let (device, k, product, staged) = (self.device, self.device.k, &self.problem.product, self.problem.staged);
        let bytes = if operand.lies_along_depth { CHUNK_BYTES } else { SECTOR_BYTES };
        let (length, lanes) = (bytes / staged.size(), Lanes::new(k, operand.access.run));
        let mut sizes = [
            product.batch_count(),
            self.step_count(),
            (self.config.line / bytes).into(),
            self.problem.packed_lines(side),
        ];
        sizes[1..].rotate_right(operand.lies_along_depth.into());
        let array = device.site.argument(packed.buffer, staged, true);
        device.parallel(&sizes, |at| {
            let mut at = at.to_vec();
            at[1..].rotate_left(operand.lies_along_depth.into());
            let (batch, first) = (shape::unflatten(&at[0], &product.batch), &at[2] * length);
            let column = interleaved(&at[3]).at_most(&product.columns - 1);
            let line =
                if side == 0 { self.kept_index(at[3].clone(), &product.rows) } else { vec![k.keep_index(column)] };
            let load = |offset: usize| {
                let (depth, exists) = self.depth_index(&(&at[1] * self.step_depth() + &first + offset), &lanes);
                let (index, exists) = self.element(side, &batch, &line, &depth, exists);
                let run = k.keep(load_run(device.site, operand.value, staged, &index, &lanes, &exists));
                (0..lanes.count).map(move |lane| run.lane(lane))
            };
            let elements = Val::pack((0..length).step_by(lanes.count).flat_map(load).collect());
            k.store(array, self.packed_line(side, &at[0], &at[1], &at[3]) * self.step_depth() + &first, elements);
        });
        Summary { title: format!("{} {}", self.name, ["left", "right"][side]), flops: Expr::ZERO }
    }
}
