//! The pipeline without asynchronous copies: a thread holds its share of the next step's tiles in registers while it
//! multiplies the present ones, and then puts it into the other of two stages.

use super::config::Method;
use super::finish::Ending;
use super::{Tiling, threads};
use crate::gpu::fragments::{Rows, Sums};
use crate::gpu::waves;
use hardware::Gpu;
use kernel::{Instruction, Val};
use tensor::{Expr, Result};

pub(super) const STAGES: usize = 2;

pub(super) fn generate(tiling: &Tiling) -> Result<()> {
    let (device, k, config) = (tiling.device, tiling.device.k, tiling.config);
    let (block, thread) = k.blocks(tiling.stack_count() * config.split, config.block_shape(device.gpu));
    let (stages, rank) = (tiling.stages(), block.modulo(config.split));
    let seat = tiling.seat(&thread);
    let ending = Ending::prepare(tiling, &seat, &rank)?;
    let (place, steps) = (tiling.place(&block.floor_div(config.split), &Expr::ZERO), tiling.steps(&rank));
    let fetches = [tiling.fetch(0, &place, &thread)?, tiling.fetch(1, &place, &thread)?];
    // The last step is fetched twice, since a branch around the loads would make the thread wait for them.
    let fetch = |step: &Expr| {
        let (tiles, count) = (stages.tiles(&k.keep_index(step.modulo(STAGES))), tiling.step_count());
        let step = k.keep_within((&steps.first + step).at_most(&count - 1), &count);
        [0, 1].map(|side| fetches[side](&tiles[side], &step))
    };
    k.when(Val::index_below(0, &steps.count), || fetch(&Expr::ZERO).into_iter().for_each(|held| held.store(k)));

    let (warp, lane) = match config.method {
        Method::Waves => waves::warp_and_lane(&thread),
        _ => (thread.floor_div(Gpu::WARP), seat.modulo(Gpu::WARP)),
    };
    let sums = Sums::zeroed(k, tiling.problem.staged, &lane, config.bands(), config.warp_columns());
    let (row, column) = (config.first_row(&warp), config.first_column(&warp));
    k.repeat(&steps.count, |step| {
        k.issue(Instruction::SyncBlock);
        let next = (!steps.count.never_exceeds(1)).then(|| fetch(&(&step + 1)));
        let [left, right] = stages.tiles(&k.keep_index(step.modulo(STAGES))).map(Rows);
        let (left, right) = (Rows(left.at(k, &row, 0)), Rows(right.at(k, &column, 0)));
        match config.method {
            Method::Waves => waves::add_product(&sums, &thread, &left, &right),
            _ => threads::add_product(&sums, [&left, &right], [false, tiling.arrives_turned(1)]),
        }
        next.into_iter().flatten().for_each(|held| held.store(k));
    });
    k.resume(ending.defer(tiling, &place, &sums, [&warp; 2]));
    Ok(())
}
