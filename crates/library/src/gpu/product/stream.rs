//! Stream-K: the tiles that would leave the last round of blocks part empty are cut along the depth instead, and every
//! block takes an equal range of their steps.
//!
//! A second kernel adds each such tile's parts in order. So results repeat, and no block waits for another, which
//! could hang while other kernels hold a part of the card.

use super::config::Config;
use super::operands::Problem;
use super::{Steps, Tiling};
use crate::fused::{Placement, Summary};
use crate::gpu::stage::CHUNK_BYTES;
use hardware::Gpu;
use kernel::{Ty, Val};
use tensor::{Expr, Shape};

/// The fewest steps of a range, and about the most parts of a tile.
const LEAST_STEPS: i64 = 4;
const MOST_PARTS: i64 = 8;

/// A stack counts as one block, and as one tile.
#[derive(Clone, Copy)]
pub(super) struct Stream {
    pub blocks: i64,
    /// The whole tiles of each block.
    pub rounds: i64,
    /// The tiles that are cut, and the steps of each.
    pub tiles: i64,
    pub steps: i64,
    /// The steps that a block takes of them.
    pub range: i64,
}

/// A block's part of a tile.
pub(super) struct Part {
    pub tile: Expr,
    pub steps: Steps,
    /// Its position among all parts.
    pub slot: Expr,
}

impl Stream {
    /// `None` unless the sizes are fixed, and cutting shortens the last round.
    pub fn of(gpu: &Gpu, problem: &Problem, config: &Config) -> Option<Self> {
        let (all, steps) = (problem.stack_count(config).as_const()?, problem.step_count(config).as_const()?);
        let seats = config.seats(gpu) as i64;
        let (rounds, tiles) = (all / seats, all % seats);
        let range = crate::ceil_div(tiles * steps, seats).max(LEAST_STEPS).max(steps / MOST_PARTS);
        let blocks = if rounds > 0 { seats } else { crate::ceil_div(tiles * steps, range) };
        (tiles > 0 && range + LEAST_STEPS <= steps).then_some(Self { blocks, rounds, tiles, steps, range })
    }

    pub fn part_count(&self) -> i64 {
        crate::ceil_div(self.tiles * self.steps, self.range) + self.tiles - 1
    }

    /// As [`super::finish::Ending::Partial`] writes them.
    pub fn shape_of_parts(&self, config: &Config) -> Shape {
        vec![self.part_count().into(), Expr::ONE, (config.stack * config.rows).into(), config.columns.into()]
    }

    /// A block has up to two.
    pub fn for_parts(&self, k: &kernel::Builder, block: &Expr, body: impl FnOnce(Part)) {
        let start = block * self.range;
        let end = (&start + self.range).at_most(self.tiles * self.steps);
        k.when(Val::index_below(&start, &end), || {
            k.range(start.floor_div(self.steps), end.ceil_div(self.steps), |tile| {
                let tile = k.keep_within(tile, &self.tiles.into());
                let first = k.keep_within((&start - &tile * self.steps).at_least(0), &self.steps.into());
                let count =
                    k.index_of(Val::index((&end - &tile * self.steps).at_most(self.steps) - &first), 1, self.range);
                body(Part {
                    slot: block + &tile,
                    tile: tile + self.rounds * self.blocks,
                    steps: Steps { first, count },
                });
            });
        });
    }

    /// The second kernel.
    pub fn add_parts(&self, tiling: &Tiling, parts: &Placement) -> Summary {
        let (device, k, config, summed) = (tiling.device, tiling.device.k, &tiling.config, tiling.problem.summed());
        let run = 2 * CHUNK_BYTES / summed.size();
        let array = device.site.argument(parts.buffer, summed, false);
        device.parallel(
            &[self.tiles.into(), (config.stack * config.rows).into(), (config.columns / run).into()],
            |at| {
                let place = tiling.place(&(&at[0] + self.rounds * self.blocks), &Expr::ZERO);
                let [first, last] = [0, self.steps - 1].map(|step| (&at[0] * self.steps + step).floor_div(self.range));
                let part = |number: i64| {
                    let address = parts.address(&[&first + number + &at[0], Expr::ZERO, at[1].clone(), &at[2] * run]);
                    let exists = Val::boolean(number == 0) | Val::index_below(&first + number, &last + 1);
                    k.choose(exists, || k.load(array, address, run), || Val::constant(Ty::new(summed, 1), 0))
                };
                let parts: Vec<_> = (0..=crate::ceil_div(self.steps - 1, self.range)).map(part).collect();
                let row = tiling.row(&place.batch, &place.row + &at[1]);
                tiling.store_sum(&row, &(&place.column + &at[2] * run), parts.into_iter());
            },
        );
        Summary { title: format!("{} parts", tiling.name), flops: Expr::ZERO }
    }
}
