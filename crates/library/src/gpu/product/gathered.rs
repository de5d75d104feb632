//! The pipeline of asynchronous copies: every thread copies its share of the coming steps' tiles, and multiplies the
//! present ones.

use super::config::{Config, Method};
use super::finish::Ending;
use super::{Place, Tiling, threads};
use crate::gpu::fragments::{Rows, Sums, interleaved};
use crate::gpu::stage::{Held, Share, Source};
use hardware::Gpu;
use kernel::{Element, Instruction, Val};
use tensor::{Expr, Result, shape};

/// Starts to fill a tile for a step.
pub(super) type Fetch<'a> = Box<dyn Fn(&Element, &Expr) -> Held + 'a>;

pub(super) fn generate(tiling: &Tiling) -> Result<()> {
    let (device, k, config) = (tiling.device, tiling.device.k, tiling.config);
    let Config { stages: stage_count, split, .. } = config;
    let (block, thread) = k.blocks(tiling.stack_count() * split, config.block_shape(device.gpu));
    let (stages, rank) = (tiling.stages(), block.modulo(split));
    let seat = tiling.seat(&thread);
    let ending = Ending::prepare(tiling, &seat, &rank)?;
    if let Ending::Cluster(_) = ending {
        k.issue(Instruction::ClusterArrive);
    }
    let (place, steps) = (tiling.place(&block.floor_div(split), &Expr::ZERO), tiling.steps(&rank));
    let fetches = [tiling.fetch(0, &place, &thread)?, tiling.fetch(1, &place, &thread)?];
    let fetch = |sides: &[usize], step: &Expr| {
        k.when(Val::index_below(step, &steps.count), || {
            let tiles = stages.tiles(&k.keep_index(step.modulo(stage_count)));
            let step = k.keep_within(&steps.first + step, &tiling.step_count());
            sides.iter().for_each(|&side| fetches[side](&tiles[side], &step).store(k));
        });
    };

    // With a stage for every step, none is ever filled again.
    let refills = !steps.count.never_exceeds(stage_count);
    let ahead = stage_count - usize::from(refills);
    let (early, late): (&[usize], &[usize]) = if tiling.problem.has_weights() { (&[1], &[0]) } else { (&[], &[0, 1]) };
    k.repeat(ahead, |step| fetch(early, &step));
    device.await_inputs();
    k.repeat(ahead, |step| {
        fetch(late, &step);
        k.issue(Instruction::CommitCopies);
    });

    let (warp, lane) = (thread.floor_div(Gpu::WARP), seat.modulo(Gpu::WARP));
    let sums = Sums::zeroed(k, tiling.problem.staged, &lane, config.bands(), config.warp_columns());
    let (row, column) = (config.first_row(&warp), config.first_column(&warp));
    let epilogue = ending.defer(tiling, &place, &sums, [&warp; 2]);
    let await_tiles = |pending: usize| {
        k.issue(Instruction::AwaitCopies { pending });
        k.issue(Instruction::SyncBlock);
    };
    // Tiles are turned a step before they are multiplied, so they must arrive that much sooner.
    let turns = [0, 1].map(|side| ahead > 1 && tiling.has_squares(side) && !tiling.arrives_turned(side));
    let turn = |step: &Expr| {
        for side in (0..2).filter(|&side| turns[side]) {
            tiling.turn(side, &Rows(stages.tiles(&k.keep_index(step.modulo(stage_count)))[side].clone()), &thread);
        }
    };
    let lead = usize::from(turns.contains(&true));
    if lead > 0 {
        await_tiles(ahead - 1);
        turn(&Expr::ZERO);
    }
    k.repeat(&steps.count, |step| {
        await_tiles(ahead - 1 - lead);
        if refills {
            fetch(&[0, 1], &(&step + ahead));
        }
        k.issue(Instruction::CommitCopies);
        let [left, right] = stages.tiles(&k.keep_index(step.modulo(stage_count))).map(Rows);
        let (left, right) = (Rows(left.at(k, &row, 0)), Rows(right.at(k, &column, 0)));
        match config.method {
            Method::Warps => sums.add_by_warp(&left, &right),
            _ => threads::add_product(&sums, [&left, &right], [turns[0], turns[1] || tiling.arrives_turned(1)]),
        }
        turn(&(step + 1));
    });
    k.resume(epilogue);
    Ok(())
}

impl<'a> Tiling<'a> {
    /// Rows and columns past the end repeat the last one, and are never stored.
    pub(super) fn fetch(&'a self, side: usize, place: &Place, thread: &Expr) -> Result<Fetch<'a>> {
        let (config, product, operand) = (&self.config, &self.problem.product, &self.problem.operands[side]);
        let sizes = [[config.rows, config.columns][side], self.step_depth()];
        let share = Share::new(self.device, operand.access, sizes, thread, config.summing_threads());
        let (flat_batch, first) = (place.batch.clone(), [&place.row, &place.column][side].clone());
        if operand.is_packed() {
            let packed = self.packed(side)?;
            return Ok(Box::new(move |tile, step| {
                share.start(tile, &|row| {
                    let line = &first + &share.rows[row];
                    let offset = self.packed_line(side, &flat_batch, step, &line) * self.step_depth() + &share.column;
                    (Source::Packed(packed.at(offset)), Val::index_below(line, self.problem.packed_lines(side)))
                })
            }));
        }
        let line = |row: &Expr| match side {
            0 => self.kept_index((&first + row).at_most(product.row_count() - 1), &product.rows),
            _ => self.kept_index(
                (&first + interleaved(row)).at_most(&product.columns - 1),
                std::slice::from_ref(&product.columns),
            ),
        };
        let (batch, lines) =
            (shape::unflatten(&flat_batch, &product.batch), share.rows.iter().map(line).collect::<Vec<_>>());
        Ok(Box::new(move |tile, step| {
            let (depth, exists) = self.depth_index(&(step * self.step_depth() + &share.column), &share.lanes);
            share.start(tile, &|row| {
                let (index, exists) = self.element(side, &batch, &lines[row], &depth, exists.clone());
                (Source::Value(operand.value, index), exists)
            })
        }))
    }
}
