//! Has the copy engine bring an operand's tiles.

use super::config::{Method, PANEL};
use super::sparse::{BAND_COLUMNS, BAND_LINES, LINE};
use super::{Place, Tiling};
use crate::gpu::maps::{Layout, Mapping};
use kernel::{Element, Instruction};
use tensor::{Error, Expr, Result, shape};

/// An operand's tensor map.
pub(super) struct Feed<'a> {
    tiling: &'a Tiling<'a>,
    side: usize,
    pub map: usize,
    mapping: Mapping,
    /// The rows or columns that this block fetches. The blocks of a stack each fetch some columns for all of them.
    share: usize,
    /// Those of one copy.
    piece: usize,
}

impl<'a> Feed<'a> {
    pub fn new(tiling: &'a Tiling<'a>, side: usize) -> Result<Self> {
        let (Tiling { device, problem, config, .. }, product) = (tiling, &tiling.problem.product);
        let (operand, share) = (&problem.operands[side], [config.rows, config.columns / config.stack][side]);
        let piece = if operand.is_transposed() { PANEL } else { share };
        let (mapping, piece, [lines, bytes]) = if side == 1 && config.method == Method::Sparse {
            let lines = product.batch_count() * tiling.step_count() * tiling.sparse_bands() * BAND_LINES;
            (Some(Mapping::packed(tiling.sparse_weights()?, lines, LINE)), BAND_COLUMNS, [BAND_LINES, 2 * LINE])
        } else if operand.is_packed() {
            let lines = tiling.packed_line(side, &product.batch_count(), &Expr::ZERO, &Expr::ZERO);
            (Some(Mapping::packed(tiling.packed(side)?, lines, tiling.step_depth())), piece, [piece, config.line])
        } else {
            ([Mapping::left, Mapping::right][side](device.site, product, problem.staged), piece, [piece, config.line])
        };
        let mapping =
            mapping.ok_or_else(|| Error::internal("the copy engine was chosen for an operand that it cannot read"))?;
        Ok(Self { tiling, side, map: mapping.declare(device.k, lines, bytes), mapping, share, piece })
    }

    /// `level` is the block's within its stack.
    pub fn copy(&self, place: &Place, level: &Expr, step: &Expr, tile: &Element, barrier: &Element) {
        let (config, side) = (&self.tiling.config, self.side);
        let (start, multicast) = ([&place.row, &place.column][side], side == 1 && config.stack > 1);
        let length = config.tile_bytes()[side] / [config.rows, config.columns][side] / tile.array.dtype.size();
        for first in (0..self.share).step_by(self.piece) {
            let skipped = level * (self.share * side) + first;
            let (to, barrier) = (tile.array.at(&tile.offset + &skipped * length), barrier.clone());
            let (coordinates, taps) = self.coordinates(&place.batch, step, start + skipped);
            self.tiling.device.k.issue(Instruction::CopyPiece {
                to,
                map: self.map,
                coordinates,
                taps,
                barrier,
                multicast,
            });
        }
    }

    /// Of the piece that starts at a row or a column; and its taps.
    fn coordinates(&self, batch: &Expr, step: &Expr, line: Expr) -> (Vec<Expr>, Vec<Expr>) {
        let (tiling, product, depth) = (self.tiling, &self.tiling.problem.product, self.tiling.step_depth());
        let all = match &self.mapping.layout {
            _ if self.side == 1 && tiling.config.method == Method::Sparse => {
                let band = (batch * tiling.step_count() + step) * tiling.sparse_bands() + line.floor_div(BAND_COLUMNS);
                vec![Expr::ZERO, band * BAND_LINES]
            }
            _ if tiling.problem.operands[self.side].is_packed() => {
                vec![Expr::ZERO, tiling.packed_line(self.side, batch, step, &line)]
            }
            Layout::Matrix => vec![step * depth, line, batch.clone()],
            Layout::Transposed => vec![line, step * depth, batch.clone()],
            Layout::Windows { .. } => {
                // A stack's last tile may lie past the end, where the engine refuses to start.
                let pixel = shape::unflatten(&line.at_most(product.row_count() - 1), &product.rows);
                let (window, blocks) = (product.window.unwrap_or_default(), tiling.pitch().floor_div(depth));
                let tap = shape::unflatten(&step.floor_div(&blocks), product.taps());
                let starts = window.iter().zip(&pixel[1..]).rev().map(|(axis, output)| axis.position(output, 0));
                let coordinates = [step.modulo(blocks) * depth].into_iter().chain(starts).chain([pixel[0].clone()]);
                let taps = window.iter().zip(tap).rev().map(|(axis, tap)| tap * axis.dilation);
                return (coordinates.collect(), taps.collect());
            }
        };
        (all[..self.mapping.rank()].to_vec(), Vec::new())
    }
}
