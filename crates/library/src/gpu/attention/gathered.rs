//! Attention with a warp's matrix instructions, in which every thread copies its share of the keys and values.
//!
//! Where there are few queries, several warps take the same ones and different keys.

use super::Problem;
use super::config::{self, Warps};
use super::scoring::{Edges, Scoring};
use super::softmax::{Parts, Running};
use crate::gpu::fragments::{BAND, Rows, Sums};
use crate::gpu::stage::{Access, Share, Source};
use crate::gpu::{Device, roomy};
use graph::Value;
use hardware::Gpu;
use kernel::{Array, Instruction, Lanes, Val};
use tensor::{DType, Expr, shape};

/// Tiles of one head's matrix in shared memory, as panels of swizzled rows.
struct Panels<'a> {
    device: &'a Device<'a>,
    value: Value,
    share: Share<'a>,
    arrays: Vec<Array>,
    height: usize,
    width: usize,
}

impl<'a> Panels<'a> {
    fn new(device: &'a Device<'a>, value: Value, [stages, height]: [usize; 2], thread: &Expr, threads: usize) -> Self {
        let (k, dtype, sizes) = (device.k, device.graph.dtype(value), device.graph.shape(value));
        let (length, outer) = (&sizes[sizes.len() - 1], &sizes[..sizes.len() - 1]);
        let (count, width) = config::panels(length.constant() as usize);
        let row: Vec<Expr> = outer.iter().map(|size| k.counter(size).into()).collect();
        let access =
            Access::choose(device.site, value, dtype, length, &|at| [&row[..], std::slice::from_ref(at)].concat());
        let arrays = (0..count).map(|_| k.swizzled(dtype, stages * height * width, width * dtype.size())).collect();
        Self {
            device,
            value,
            share: Share::new(device, access, [height, width], thread, threads),
            arrays,
            height,
            width,
        }
    }

    /// Copies the rows from `first` on. Those past the end become zeros.
    fn fetch(&self, stage: &Expr, head: &[Expr], first: &Expr) {
        let sizes = &self.device.graph.shape(self.value)[head.len()..];
        for (panel, array) in self.arrays.iter().enumerate() {
            let column = &self.share.column + panel * self.width;
            self.share.copy(&array.at(stage * (self.height * self.width)), &|row| {
                let row = first + &self.share.rows[row];
                let exists = Val::index_below(&row, &sizes[0]) & Val::index_below(&column, &sizes[1]);
                (Source::Value(self.value, [head, &[row, &column + &self.share.lanes.var]].concat()), exists)
            });
        }
    }

    fn rows(&self, panel: usize, stage: &Expr, first: &Expr) -> Rows {
        Rows(self.arrays[panel].at((stage * self.height + first) * self.width))
    }
}

pub(super) fn generate(problem: &Problem, Warps { query_warps, key_warps, span, stages }: Warps) {
    let Problem { device, queries, length, widths, .. } = *problem;
    let (height, chunk, threads) = (query_warps * BAND, key_warps * span, query_warps * key_warps * Gpu::WARP);
    let k = device.k;
    let (block, thread) = k.blocks(shape::element_count(&problem.grid(height)), roomy(threads));
    let (head, first_query) = problem.place(&block, height);
    let (warp, lane) = (thread.floor_div(Gpu::WARP), thread.modulo(Gpu::WARP));
    let (own_row, part) = (warp.modulo(query_warps) * BAND, warp.floor_div(query_warps));
    let q = Panels::new(device, problem.operands[0], [1, height], &thread, threads);
    let [keys, values] = [1, 2].map(|at| Panels::new(device, problem.operands[at], [stages, chunk], &thread, threads));
    let [first_chunk, last_chunk] = problem.spans(&first_query, height, chunk);
    let chunks = last_chunk + 1 - &first_chunk;
    let first_key = |number: &Expr| k.keep_within(&first_chunk + number, &length.ceil_div(chunk)) * chunk;
    let fetch = |number: &Expr| {
        k.when(Val::index_below(number, &chunks), || {
            let first = first_key(number);
            for tiles in [&keys, &values] {
                tiles.fetch(&number.modulo(stages), &head, &first);
            }
        });
        k.issue(Instruction::CommitCopies);
    };
    device.await_inputs();
    k.when(Val::index_below(0, length), || q.fetch(&Expr::ZERO, &head, &first_query));
    fetch(&Expr::ZERO);

    let running = Running::new(problem, &lane, widths[1].next_multiple_of(16));
    let scoring = Scoring::new(problem, &head, &[0, 1].map(|half| &first_query + &own_row + running.sums.row(half)));
    k.repeat(&chunks, |number| {
        let (stage, own_key) = (k.keep_index(number.modulo(stages)), &part * span);
        let (scores, weights) = (Sums::zeroed(k, problem.dtype, &lane, 1, span), k.private(DType::U32, span / 4));
        let masking =
            k.defer(4 * span / 2, || scoring.apply(&scores, &(first_key(&number) + &own_key), Edges::OfBandAndKeys));
        k.issue(Instruction::AwaitCopies { pending: 0 });
        k.issue(Instruction::SyncBlock);
        fetch(&(&number + 1));
        for (panel, slice) in problem.depth_slices(q.width) {
            let fragment = scores.left_fragment(&q.rows(panel, &Expr::ZERO, &own_row), 0, slice);
            scores.add_slice(&[fragment], &keys.rows(panel, &stage, &own_key), slice);
        }
        k.resume(masking);
        running.rescale(&running.observe(&scores));
        running.round(&scores, weights);
        for (slice, panel) in (0..span / 16).flat_map(|slice| (0..values.arrays.len()).map(move |panel| (slice, panel)))
        {
            let rows = values.rows(panel, &stage, &own_key);
            running.sums.add_transposed_slice(&[weights.at(4 * slice)], &rows, slice, panel * values.width);
        }
    });

    let parts = Parts::new(&running, [key_warps, height]);
    parts.write(&part, &own_row);
    k.issue(Instruction::SyncBlock);
    let (lanes, across) = (Lanes::new(k, 8), widths[1] / 8);
    for first in (0..height * across).step_by(threads) {
        let number = k.keep_index((&thread + first).at_most(height * across - 1));
        let (row, column) = (number.floor_div(across), number.modulo(across) * lanes.count);
        let result = parts.combined(&row, &column, lanes.count);
        let exists =
            Val::index_below(&thread + first, height * across) & Val::index_below(&first_query + &row, queries);
        let index = [&head[..], &[(&first_query + row).at_most(queries - 1), column + &lanes.var]].concat();
        device.site.store_where(exists, &index, &lanes, result);
    }
}
