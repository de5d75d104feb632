//! Products with weights of which two in each four along the depth are zero.
//!
//! Only an instruction's left operand can be sparse, so warpgroups make the tile transposed: each of their bands is 64
//! of its columns. A step's weights are packed by band, as 64 lines of the elements that are kept, and then a word for
//! each thread that says where they were.

use super::{Place, Tiling};
use crate::gpu::fragments::{BAND, GROUP_WARPS, Rows, Sums};
use crate::product::Product;
use graph::{Binary, Builder, Compare, Graph, Op, Value};
use hardware::Gpu;
use kernel::{Array, Element, Form, GroupOperand, Instruction, Val};
use tensor::{DType, Expr, Result, Tensor};

pub(super) const BAND_COLUMNS: usize = GROUP_WARPS * BAND;
/// The 16-bit elements of a packed line, and the lines of a band.
pub(super) const LINE: usize = 32;
pub(super) const BAND_LINES: usize = BAND_COLUMNS + GROUP_WARPS * Gpu::WARP * 2 / LINE;
/// Enough stored elements to tell dense weights without evaluating them.
const SAMPLE: usize = 256;

/// Weights that refitting may replace never count, since they cannot be evaluated.
pub(super) fn has_pattern(graph: &Graph, product: &Product) -> bool {
    let sources = std::iter::successors(Some(product.right), |&value| graph.operands(value).first().copied());
    let is_promising =
        |stored: &Tensor| 3 * stored.scalars().take(SAMPLE).filter(|x| x.as_f64() == 0.0).count() > SAMPLE;
    let has_pairs = |weights: Tensor| {
        let (columns, elements) = (weights.shape()[weights.shape().len() - 1], weights.bytes().as_chunks::<2>().0);
        let counts = |quads: &[[u8; 2]], at: usize| u16::from_le_bytes(quads[at]) << 1 != 0;
        let is_sparse = |quads, column| (0..4).filter(|step| counts(quads, step * columns + column)).count() <= 2;
        elements.chunks(4 * columns).all(|quads| (0..columns).all(|column| is_sparse(quads, column)))
    };
    let [.., depth, columns] = graph.shape(product.right) else { return false };
    matches!(product.dtype, DType::F16 | DType::BF16)
        && depth == product.channels()
        && depth.is_multiple_of(4)
        && columns.usual() >= BAND_COLUMNS as i64
        && sources.last().is_some_and(|leaf| matches!(graph.op(leaf), Op::Constant(stored) if is_promising(stored)))
        && graph::evaluate_constant(graph, product.right).is_ok_and(has_pairs)
}

/// For quads `[step, quad, 4, column]` of 16-bit words: the two that are kept, and their positions as four bits.
fn compress(g: &mut Builder, quads: Value) -> Result<([Value; 2], Value)> {
    let [a, b, c, d] = [0, 1, 2, 3].map(|at: i64| g.slice(quads, 2, &at.into(), &Expr::ONE, 1));
    let ([a, b, c, d], zero) = ([a?, b?, c?, d?], g.scalar(DType::U16, 0));
    let [has_a, has_b, has_c] =
        [a, b, c].map(|x| g.binary_with(Binary::And, x, 0x7fff).and_then(|size| g.compare(Compare::Ne, size, zero)));
    let (has_a, has_b) = (has_a?, has_b?);
    let has_early = g.or(has_a, has_b)?;
    let (ends_at_b, ends_at_c) = (g.and(has_a, has_b)?, g.and(has_early, has_c?)?);
    let numbers = [0, 1, 2, 4, 8, 12].map(|number| g.scalar(DType::U16, number));
    let mut first_of = |[first, second]: [Value; 2], choices: &[Value]| {
        let later = g.select(second, choices[1], choices[2])?;
        g.select(first, choices[0], later)
    };
    let kept = [first_of([has_a, has_b], &[a, b, c])?, first_of([ends_at_b, ends_at_c], &[b, c, d])?];
    let positions = [first_of([has_a, has_b], &numbers[..3])?, first_of([ends_at_b, ends_at_c], &numbers[3..])?];
    Ok((kept, g.or(positions[0], positions[1])?))
}

impl Tiling<'_> {
    /// For each step.
    pub fn sparse_bands(&self) -> Expr {
        self.problem.product.columns.round_up(self.config.columns as i64).floor_div(BAND_COLUMNS)
    }

    /// Orders the columns so that each thread's are neighbours.
    pub fn sparse_weights(&self) -> Result<Array> {
        let (product, bands) = (&self.problem.product, self.config.bands());
        self.device.site.packed(product.right, DType::U16, &|g, right| {
            let (steps, columns) = (product.batch_count() * self.step_count(), self.sparse_bands() * BAND_COLUMNS);
            let padded = self.padded_weights(g, right, &columns)?;
            let words = g.bitcast(padded, DType::U16)?;
            let quads = g.reshape(words, &[steps.clone(), (LINE / 2).into(), 4.into(), columns.clone()])?;
            let (kept, codes) = compress(g, quads)?;
            let kept = g.concat(&kept, 2)?;
            let codes = g.reshape(codes, &[steps.clone(), 4.into(), 4.into(), columns.clone()])?;
            let mut positions = g.scalar(DType::U16, 0);
            for quad in 0..4_i64 {
                let code = g.slice(codes, 2, &quad.into(), &Expr::ONE, 1)?;
                let shifted = g.binary_with(Binary::Shl, code, 4 * quad)?;
                positions = g.or(positions, shifted)?;
            }
            // The columns by warpgroup, warp, four lanes, band and half.
            let mut arrange = |x: Value, depth: usize, order: [usize; 7]| {
                let groups = self.sparse_bands().floor_div(bands);
                let split = [steps.clone(), depth.into(), groups, GROUP_WARPS.into(), 8.into(), bands.into(), 2.into()];
                let x = g.reshape(x, &split).and_then(|x| g.transpose(x, &order))?;
                g.reshape(x, &[&steps * self.sparse_bands(), (depth * BAND_COLUMNS).into()])
            };
            let parts = [arrange(kept, LINE, [0, 2, 5, 3, 6, 4, 1])?, arrange(positions, 4, [0, 2, 5, 3, 4, 1, 6])?];
            g.concat(&parts, 1)
        })
    }

    /// Starts a step's products.
    pub fn multiply_sparse(&self, sums: &Sums, warp: &Expr, [left, right]: [Element; 2]) {
        let (k, bands) = (self.device.k, self.config.bands());
        let start = |band: usize| &right.offset + (warp.floor_div(GROUP_WARPS) * bands + band) * (BAND_LINES * LINE);
        let (positions, thread) = (k.private(DType::U32, bands), warp.modulo(GROUP_WARPS) * Gpu::WARP + &sums.lane);
        for band in 0..bands {
            let word = k.load(right.array, start(band) + BAND_COLUMNS * LINE + &thread * 2, 2);
            k.store(positions, band, Val::bitcast(&word, DType::U32));
        }
        // One lane will release the stage for all.
        k.issue(Instruction::SyncWarp);
        k.issue(Instruction::GroupFence);
        for (selector, band) in (0..2).flat_map(|selector| (0..bands).map(move |band| (selector, band))) {
            let first = right.array.at(start(band) + selector * LINE / 2);
            let weights = GroupOperand { first, form: Form::Sparse { positions: positions.at(band), selector } };
            sums.start(band, [weights, Rows(left.clone()).at(k, 0, 4 * selector).into()], true);
        }
    }

    pub fn store_transposed(&self, place: &Place, sums: &Sums, warp: &Expr) {
        let k = self.device.k;
        let column = &place.column + (warp * 8 + sums.lane.floor_div(4)) * (2 * sums.bands.len());
        for number in 0..sums.columns / 4 {
            let run = sums.rows().map(|(band, half)| k.load(sums.bands[band], Sums::slot(half, number), 1));
            self.store(&self.row(&place.batch, &place.row + sums.column(number)), &column, Val::pack(run.collect()));
        }
    }
}
