//! Hopper's pipeline: a thread for each operand drives the copy engine, and warpgroups multiply what it brings.
//!
//! A block stays for many tiles, so copying runs ahead into the next tile. With two teams of warpgroups, they take
//! tiles in turn, and one's epilogue hides behind the other's products.

use super::config::{Config, Method, PANEL, PRODUCERS};
use super::feed::Feed;
use super::finish::Ending;
use super::{Place, Stages, Steps, Tiling};
use crate::gpu::fragments::{BAND, GROUP_WARPS, Rows, SLICE_BYTES, Sums};
use crate::gpu::ring::{Cursor, Roles};
use hardware::Gpu;
use kernel::{Array, Element, Form, GroupOperand, Instruction, Val};
use tensor::{DType, Expr, Result};

struct Pipeline<'a> {
    tiling: &'a Tiling<'a>,
    stages: Stages,
    /// For each stage: its tiles have arrived; and every warp has done with them.
    full: Array,
    empty: Array,
    /// For each team: the other has waited for all of its tile's steps.
    turns: Array,
    steps: Steps,
    /// The block's, within its stack.
    level: Expr,
    first_tile: Expr,
    /// The distance between a block's tiles, and how many it has.
    tile_stride: Expr,
    rounds: Expr,
}

pub(super) fn generate(tiling: &Tiling) -> Result<()> {
    let (device, k, config) = (tiling.device, tiling.device.k, tiling.config);
    let Config { split, stack, teams, stages: stage_count, .. } = config;
    let tiles = tiling.stack_count();
    let tile_stride = match tiling.stream {
        Some(stream) => stream.blocks.into(),
        None if split > 1 => tiles.clone(),
        None => tiles.at_most(config.seats(device.gpu)),
    };
    let (block, thread) = k.blocks(&tile_stride * split * stack, config.block_shape(device.gpu));
    let (first_tile, rank, level) = (block.floor_div(split * stack), block.modulo(split), block.modulo(stack));
    let rounds = match tiling.stream {
        Some(stream) => stream.rounds.into(),
        None if tile_stride == tiles => Expr::ONE,
        None => k.index_of(
            Val::index((&tiles - &first_tile - 1).floor_div(&tile_stride) + 1),
            1,
            tiles.ceil_div(&tile_stride),
        ),
    };
    let stages = tiling.stages();
    let [full, empty, turns] = [stage_count, stage_count, teams].map(|count| k.shared(DType::U64, count));
    let steps = tiling.steps(&rank);
    let pipeline = Pipeline { tiling, stages, full, empty, turns, steps, level, first_tile, tile_stride, rounds };
    let feeds = [Feed::new(tiling, 0)?, Feed::new(tiling, 1)?];
    let ending = Ending::prepare(tiling, &thread, &rank)?;

    let (roles, warp, team_warps) = (config.roles(), Roles::warp(k, &thread), config.team_warps());
    let in_producer = |side: usize, body: &dyn Fn()| roles.in_producer(k, &warp, side, body);
    in_producer(0, &|| feeds.iter().for_each(|feed| k.issue(Instruction::PrefetchMap { map: feed.map })));
    in_producer(1, &|| {
        let barriers =
            [(full, stage_count, PRODUCERS), (empty, stage_count, team_warps * stack), (turns, teams, team_warps)];
        for (array, count, arrivals) in barriers {
            (0..count).for_each(|at| k.issue(Instruction::InitBarrier { barrier: array.at(at), arrivals }));
        }
        k.issue(Instruction::FenceAsync);
    });
    k.issue(Instruction::SyncBlock);
    if config.block_shape(device.gpu).cluster > 1 {
        k.issue(Instruction::ClusterArrive);
    }
    if stack > 1 {
        k.issue(Instruction::ClusterWait);
    }
    let consume = |warp: &Expr| pipeline.consume(warp, &thread.modulo(Gpu::WARP), &ending);
    roles.split(k, &warp, consume, || {
        k.issue(Instruction::ReleaseNext);
        (0..PRODUCERS).for_each(|side| in_producer(side, &|| pipeline.produce(side, &feeds[side])));
        if config.exchanges(device.gpu) {
            k.issue(Instruction::SyncWarp);
            k.issue(Instruction::ClusterWait);
        }
    });
    Ok(())
}

impl Pipeline<'_> {
    fn place(&self, tile: Expr) -> Place {
        self.tiling.place(&self.tiling.device.k.keep_within(tile, &self.tiling.stack_count()), &self.level)
    }

    fn place_in(&self, round: &Expr) -> Place {
        self.place(&self.first_tile + round * &self.tile_stride)
    }

    /// Whether anything waits for a stage to be used up.
    fn refills(&self) -> bool {
        let config = &self.tiling.config;
        config.stack > 1 || config.streams || !(&self.rounds * &self.steps.count).never_exceeds(config.stages)
    }

    fn produce(&self, side: usize, feed: &Feed) {
        let Tiling { device, problem, config, stream, .. } = self.tiling;
        let k = device.k;
        // Weights need not wait for the previous kernel.
        if side == 0 || !problem.has_weights() {
            k.issue(Instruction::AwaitInputs);
        }
        let cursor = Cursor::at(k, config.stages, &Expr::ZERO);
        let next_empty = || {
            let (stage, parity) = cursor.next();
            if self.refills() {
                k.issue(Instruction::AwaitPhase { barrier: self.empty.at(&stage), parity: Expr::ONE - parity });
            }
            stage
        };
        let fetch = |place: Place, steps: &Steps| {
            k.repeat(&steps.count, |step| {
                let stage = next_empty();
                let barrier = self.full.at(&stage);
                k.issue(Instruction::Arrive { barrier: barrier.clone(), bytes: config.tile_bytes()[side] });
                feed.copy(&place, &self.level, &(&steps.first + step), &self.stages.tiles(&stage)[side], &barrier);
            });
        };
        k.repeat(&self.rounds, |round| fetch(self.place_in(&round), &self.steps));
        stream
            .inspect(|stream| stream.for_parts(k, &self.first_tile, |part| fetch(self.place(part.tile), &part.steps)));
        // The block's barriers must outlive the other blocks' last arrivals.
        k.repeat(if config.stack > 1 && side == 1 { config.stages } else { 0 }, |_| drop(next_empty()));
    }

    /// `seat` counts the warps of all teams.
    fn consume(&self, seat: &Expr, lane: &Expr, ending: &Ending) {
        let Tiling { device, config, stream, workspace, .. } = self.tiling;
        let (k, count, teams) = (device.k, &self.steps.count, config.teams);
        let (team, warp) = (seat.floor_div(config.team_warps()), seat.modulo(config.team_warps()));
        device.await_inputs();
        let own_cursor = (teams == 1).then(|| Cursor::at(k, config.stages, &Expr::ZERO));
        k.repeat((&self.rounds - &team).ceil_div(teams), |turn| {
            let round = k.keep_within(&turn * teams + &team, &self.rounds);
            let cursor = own_cursor.clone().unwrap_or_else(|| Cursor::at(k, config.stages, &(&round * count)));
            let (place, sums) = (self.place_in(&round), self.zeroed(lane));
            let epilogue = ending.defer(self.tiling, &place, &sums, [&warp, seat]);
            if teams > 1 {
                let parity = (&turn + &team + 1).modulo(2);
                k.issue(Instruction::AwaitPhase { barrier: self.turns.at(&team), parity });
            }
            self.sum(&sums, &cursor, count, &warp, (teams > 1).then(|| self.turns.at((&team + 1).modulo(teams))));
            k.resume(epilogue);
        });
        if let (Some(stream), Some(parts), Some(cursor)) = (stream, &workspace.parts, &own_cursor) {
            stream.for_parts(k, &self.first_tile, |part| {
                let place = Place { batch: Expr::ZERO, row: &self.level * config.rows, column: Expr::ZERO };
                let sums = self.zeroed(lane);
                self.sum(&sums, cursor, &part.steps.count, &warp, None);
                k.resume(Ending::Partial { parts, rank: part.slot }.defer(self.tiling, &place, &sums, [&warp, seat]));
            });
        }
        if let Ending::Engine(outbox) = ending {
            outbox.close();
        }
    }

    fn zeroed(&self, lane: &Expr) -> Sums<'_> {
        let Tiling { device, problem, config, .. } = self.tiling;
        let columns = if config.method == Method::Sparse { config.rows } else { config.columns };
        let sums = Sums::zeroed(device.k, problem.staged, lane, config.bands(), columns);
        // This keeps the compiler from moving the zeros in among the products, which it would then serialise.
        device.k.issue(Instruction::GroupAwait { pending: 0, settled: sums.bands.clone() });
        sums
    }

    /// Takes `count` steps. Once it has waited for all of them, it arrives at `next_turn`.
    fn sum(&self, sums: &Sums, cursor: &Cursor, count: &Expr, warp: &Expr, next_turn: Option<Element>) {
        let Tiling { device, problem, config, .. } = self.tiling;
        let (k, lane) = (device.k, &sums.lane);
        let arrive = |condition: Val, barrier: Element| {
            k.when(condition & Val::index_below(lane, 1), || k.issue(Instruction::Arrive { barrier, bytes: 0 }));
        };
        let release = |stage: Expr, wanted: Val| {
            let (wanted, barrier) = (Val::boolean(self.refills()) & wanted, self.empty.at(stage));
            if config.stack == 1 {
                return arrive(wanted, barrier);
            }
            let release = Instruction::ArriveRemote { barrier, rank: lane.modulo(config.stack) };
            k.when(wanted & Val::index_below(lane, config.stack), || k.issue(release));
        };
        let previous = k.mutable(Val::clone(&cursor.stage));
        let release_before = |step: &Expr| {
            if !config.drains(problem) {
                release(k.index_of(Val::clone(&previous), 0, config.stages - 1), Val::index_below(0, step));
            }
        };
        k.repeat(count, |step| {
            let (stage, parity) = cursor.next();
            k.issue(Instruction::AwaitPhase { barrier: self.full.at(&stage), parity });
            let fresh =
                problem.promotes(config).then(|| Sums::new(k, problem.staged, lane, sums.bands.len(), sums.columns));
            match config.method {
                Method::Sparse => self.tiling.multiply_sparse(sums, warp, self.stages.tiles(&stage)),
                _ => self.multiply(fresh.as_ref().unwrap_or(sums), warp, &stage, fresh.is_none()),
            }
            k.issue(Instruction::GroupCommit);
            if config.drains(problem) {
                k.issue(Instruction::GroupAwait { pending: 0, settled: fresh.as_ref().unwrap_or(sums).bands.clone() });
                release(stage, Val::boolean(true));
                fresh.inspect(|fresh| sums.add(fresh));
            } else {
                k.issue(Instruction::GroupAwait { pending: 1, settled: Vec::new() });
                release_before(&step);
                k.set(&previous, Val::index(stage).cast(DType::I32));
            }
        });
        next_turn.into_iter().for_each(|barrier| arrive(Val::boolean(true), barrier));
        k.issue(Instruction::GroupAwait { pending: 0, settled: sums.bands.clone() });
        release_before(count);
    }

    /// Starts a step's products. Unless it `adds` to the sums, it replaces them.
    fn multiply(&self, sums: &Sums, warp: &Expr, stage: &Expr, adds: bool) {
        let Tiling { device, problem, config, .. } = self.tiling;
        let (k, tiles) = (device.k, self.stages.tiles(stage).map(Rows));
        let operand = |side: usize, line: Expr, slice: usize| match problem.operands[side].is_transposed() {
            true => {
                let first = tiles[side].at(k, line + slice * SLICE_BYTES / 2, 0);
                GroupOperand { first, form: Form::Transposed { panel: PANEL * PANEL } }
            }
            false => tiles[side].at(k, line, 2 * slice).into(),
        };
        k.issue(Instruction::GroupFence);
        for slice in 0..config.line / SLICE_BYTES {
            for band in 0..sums.bands.len() {
                let left = operand(0, config.first_row(warp) + GROUP_WARPS * BAND * band, slice);
                sums.start(band, [left, operand(1, Expr::ZERO, slice)], adds || slice > 0);
            }
        }
    }
}
