//! Hopper's attention: one thread has the copy engine bring queries, keys and values, and each warpgroup takes 64
//! queries. While a warpgroup exponentiates one span's scores, the tensor cores apply the previous span's weights.

use super::Problem;
use super::config::{Groups, panels};
use super::scoring::{Edges, Scoring};
use super::softmax::Running;
use crate::band::Band;
use crate::gpu::fragments::{BAND, GROUP_WARPS, Rows, Sums};
use crate::gpu::maps::Mapping;
use crate::gpu::ring::{Cursor, Roles};
use graph::Value;
use kernel::{Array, Form, GroupOperand, Instruction, Lanes, Val};
use tensor::{DType, Error, Expr, Result, shape};

/// The stages of one operand's tiles.
struct Ring<'a> {
    problem: &'a Problem<'a>,
    mapping: Mapping,
    map: usize,
    /// By stage, panel and row.
    tiles: Array,
    panels: usize,
    height: usize,
    width: usize,
    stages: usize,
    full: Array,
    empty: Array,
}

impl<'a> Ring<'a> {
    fn new(problem: &'a Problem<'a>, value: Value, height: usize, stages: usize) -> Result<Self> {
        let (site, k, dtype) = (problem.device.site, problem.device.k, problem.dtype);
        let mapping = Mapping::matrices(site, value).ok_or_else(|| Error::internal("an operand has no tensor map"))?;
        let (panels, width) = panels(site.graph.shape(value)[problem.heads.len() + 1].constant() as usize);
        let tiles = k.swizzled(dtype, stages * panels * height * width, width * dtype.size());
        let [full, empty] = [0, 1].map(|_| k.shared(DType::U64, stages));
        let map = mapping.declare(k, height, width * dtype.size());
        Ok(Self { problem, mapping, map, tiles, panels, height, width, stages, full, empty })
    }

    fn cursor(&self) -> Cursor<'a> {
        Cursor::at(self.problem.device.k, self.stages, &Expr::ZERO)
    }

    fn rows(&self, panel: usize, stage: &Expr, first: impl Into<Expr>) -> Rows {
        Rows(self.tiles.at(((stage * self.panels + panel) * self.height + first.into()) * self.width))
    }

    fn fill(&self, cursor: &Cursor, head: &[Expr], first: &Expr) {
        let (k, (stage, parity)) = (self.problem.device.k, cursor.next());
        let (barrier, bytes) =
            (self.full.at(&stage), self.panels * self.height * self.width * self.problem.dtype.size());
        k.issue(Instruction::AwaitPhase { barrier: self.empty.at(&stage), parity: Expr::ONE - parity });
        k.issue(Instruction::Arrive { barrier: barrier.clone(), bytes });
        for panel in 0..self.panels {
            let coordinates = self.mapping.coordinates(&[head, &[first.clone(), (panel * self.width).into()]].concat());
            let (to, barrier) = (self.rows(panel, &stage, 0).0, barrier.clone());
            k.issue(Instruction::CopyPiece {
                to,
                map: self.map,
                coordinates,
                taps: Vec::new(),
                barrier,
                multicast: false,
            });
        }
    }

    /// Waits for the next stage.
    fn take(&self, cursor: &Cursor) -> Expr {
        let (stage, parity) = cursor.next();
        self.problem.device.k.issue(Instruction::AwaitPhase { barrier: self.full.at(&stage), parity });
        stage
    }

    fn release(&self, stage: &Expr, lane: &Expr) {
        let k = self.problem.device.k;
        k.when(Val::index_below(lane, 1), || k.issue(Instruction::Arrive { barrier: self.empty.at(stage), bytes: 0 }));
    }
}

/// Some queries of one head, and the keys that they see.
struct Tile {
    head: Vec<Expr>,
    first_query: Expr,
    spans: Expr,
    last_span: Expr,
}

struct Pipeline<'a> {
    problem: &'a Problem<'a>,
    config: Groups,
    /// Of the queries, the keys and the values.
    rings: [Ring<'a>; 3],
    block: Expr,
    blocks: Expr,
    /// How many successive tiles a block takes at a time. Two even out the lengths under a causal mask.
    batch: usize,
}

pub(super) fn generate(problem: &Problem, config: Groups) -> Result<()> {
    let (k, gpu, roles) = (problem.device.k, problem.device.gpu, config.roles());
    let tiles = shape::element_count(&problem.grid(config.height()));
    let seats = gpu.multiprocessors * config.resident;
    let batch = if problem.band.ahead.is_some() && tiles.usual() > seats as i64 { 2 } else { 1 };
    let blocks = tiles.ceil_div(batch).at_most(seats);
    let (block, thread) = k.blocks(&blocks, roles.block_shape(1));
    let rings = [
        Ring::new(problem, problem.operands[0], config.height(), config.query_stages)?,
        Ring::new(problem, problem.operands[1], config.span, Groups::STAGES)?,
        Ring::new(problem, problem.operands[2], config.span, Groups::STAGES)?,
    ];
    let warp = Roles::warp(k, &thread);
    roles.in_producer(k, &warp, 0, || {
        for ring in &rings {
            k.issue(Instruction::PrefetchMap { map: ring.map });
            for (barriers, arrivals) in [(ring.full, 1), (ring.empty, roles.consumers)] {
                (0..ring.stages)
                    .for_each(|at| k.issue(Instruction::InitBarrier { barrier: barriers.at(at), arrivals }));
            }
        }
        k.issue(Instruction::FenceAsync);
    });
    k.issue(Instruction::SyncBlock);
    problem.device.await_inputs();
    let pipeline = Pipeline { problem, config, rings, block, blocks, batch };
    roles.split(
        k,
        &warp,
        |warp| pipeline.consume(warp, &thread.modulo(hardware::Gpu::WARP)),
        || {
            roles.in_producer(k, &warp, 0, || pipeline.produce());
        },
    );
    Ok(())
}

impl Pipeline<'_> {
    fn for_tiles(&self, body: impl FnOnce(&Tile)) {
        let (problem, k, height) = (self.problem, self.problem.device.k, self.config.height());
        let (tiles, stride) = (shape::element_count(&problem.grid(height)), &self.blocks * self.batch);
        let count = |offset: usize| (&tiles - &self.block * self.batch - offset).ceil_div(&stride);
        let rounds =
            if tiles == self.blocks { Expr::ONE } else { (0..self.batch).map(count).fold(Expr::ZERO, |a, b| a + b) };
        k.repeat(rounds, |round| {
            let number = &self.block * self.batch + round.floor_div(self.batch) * &stride + round.modulo(self.batch);
            let (head, first_query) = problem.place(&k.keep_within(number, &tiles), height);
            let [first_span, last_span] = problem.spans(&first_query, height, self.config.span);
            body(&Tile { head, first_query, spans: &last_span + 1 - first_span, last_span });
        });
    }

    /// Spans go from the last to the first, so that only the one before the loop can reach past the end.
    fn first_key(&self, tile: &Tile, step: &Expr) -> Expr {
        let (problem, span) = (self.problem, self.config.span);
        problem.device.k.keep_within(&tile.last_span - step, &problem.length.ceil_div(span)) * span
    }

    /// How many of a tile's first steps may meet an edge.
    fn edge_steps(&self, tile: &Tile) -> Expr {
        match &self.problem.band {
            Band { is_whole_mask: true, behind: Some(_), .. } => tile.spans.clone(),
            Band { is_whole_mask: true, ahead: Some(ahead), .. } => {
                let shown = (&tile.first_query + ahead + 1).at_least(0).floor_div(self.config.span);
                self.problem.device.k.keep_index((&tile.spans - shown).at_least(1))
            }
            _ => Expr::ONE,
        }
    }

    fn produce(&self) {
        let (k, [q, keys, values]) = (self.problem.device.k, &self.rings);
        let cursors = self.rings.each_ref().map(Ring::cursor);
        k.when(Val::index_below(0, self.problem.length), || {
            self.for_tiles(|tile @ Tile { head, first_query, spans, .. }| {
                q.fill(&cursors[0], head, first_query);
                k.repeat(spans, |step| {
                    let first = self.first_key(tile, &step);
                    keys.fill(&cursors[1], head, &first);
                    values.fill(&cursors[2], head, &first);
                });
            });
        });
    }

    fn consume(&self, warp: &Expr, lane: &Expr) {
        let (problem, k, span) = (self.problem, self.problem.device.k, self.config.span);
        let (cursors, [q, keys, values]) = (self.rings.each_ref().map(Ring::cursor), &self.rings);
        let wait = |pending, settled: &[Array]| k.issue(Instruction::GroupAwait { pending, settled: settled.to_vec() });
        self.for_tiles(|tile @ Tile { head, first_query, spans, .. }| {
            let running = Running::new(problem, lane, values.panels * values.width);
            let (scores, weights) = (Sums::new(k, problem.dtype, lane, 1, span), k.private(DType::U32, span / 4));
            let rows = [0, 1].map(|half| first_query + warp * BAND + scores.row(half));
            let scoring = Scoring::new(problem, head, &rows);
            let masking = |step: &Expr, edges| {
                k.defer(4 * self.config.spare_registers, || scoring.apply(&scores, &self.first_key(tile, step), edges))
            };
            let start_scores = |query_stage: &Expr| {
                let (stage, first_row) = (keys.take(&cursors[1]), warp.floor_div(GROUP_WARPS) * (GROUP_WARPS * BAND));
                k.issue(Instruction::GroupFence);
                for (panel, slice) in problem.depth_slices(q.width) {
                    let left = q.rows(panel, query_stage, &first_row).at(k, 0, 2 * slice);
                    let right = keys.rows(panel, &stage, 0).at(k, 0, 2 * slice);
                    scores.start(0, [left, right].map(GroupOperand::from), (panel, slice) != (0, 0));
                }
                k.issue(Instruction::GroupCommit);
                stage
            };
            let start_sums = || {
                let stage = values.take(&cursors[2]);
                k.issue(Instruction::GroupFence);
                for slice in 0..span / 16 {
                    let (first, form) =
                        (values.rows(0, &stage, 16 * slice).0, Form::Transposed { panel: span * values.width });
                    running.sums.start(0, [weights.at(4 * slice).into(), GroupOperand { first, form }], true);
                }
                k.issue(Instruction::GroupCommit);
                stage
            };
            k.when(Val::index_below(0, problem.length), || {
                let first_masking = masking(&Expr::ZERO, Edges::OfBandAndKeys);
                let query_stage = q.take(&cursors[0]);
                let key_stage = start_scores(&query_stage);
                wait(0, &[scores.bands[0], running.sums.bands[0]]);
                keys.release(&key_stage, lane);
                k.resume(first_masking);
                running.observe(&scores);
                running.round(&scores, weights);
                let take_span = |step: Expr, edges| {
                    let masking = masking(&step, edges);
                    let (key_stage, value_stage) = (start_scores(&query_stage), start_sums());
                    wait(1, &scores.bands);
                    keys.release(&key_stage, lane);
                    k.resume(masking);
                    let decays = running.observe(&scores);
                    wait(0, &[running.sums.bands[0], weights]);
                    values.release(&value_stage, lane);
                    running.rescale(&decays);
                    running.round(&scores, weights);
                };
                let edge_steps = self.edge_steps(tile);
                k.range(1, &edge_steps, |step| take_span(step, Edges::OfBand));
                k.range(&edge_steps, spans, |step| take_span(step, Edges::None));
                q.release(&query_stage, lane);
                let value_stage = start_sums();
                wait(0, &[running.sums.bands[0], weights]);
                values.release(&value_stage, lane);
            });
            (0..2).for_each(|half| self.store(&running, half, head, &rows[half]));
        });
    }

    /// Neighbouring lanes swap pairs of sums, so that each store of a row fills a whole sector.
    fn store(&self, running: &Running, half: usize, head: &[Expr], row: &Expr) {
        let (problem, k, lane) = (self.problem, self.problem.device.k, &running.sums.lane);
        let (total, lanes) = (running.total(half), Lanes::new(k, 4));
        let (is_even, neighbour) =
            (k.keep(Val::index_below(lane.modulo(2), 1)), Val::index(lane).cast(DType::I32) ^ 1_i64);
        let pairs: Vec<_> = running.sums.runs(0, half, 2).map(|pair| k.keep(pair)).collect();
        let swap = |pairs: &[Val]| {
            let given = k.keep(is_even.select(&pairs[1], &pairs[0]));
            let got = k.keep(Val::pack((0..2).map(|at| k.from_lane(&given.lane(at), &neighbour)).collect()));
            k.keep(is_even.select(&pairs[0], &got).shuffle(&is_even.select(&got, &pairs[1]), 0..4))
        };
        let (runs, quotient) = (pairs.chunks(2).map(swap).collect::<Vec<_>>(), running.quotient(&total));
        for (number, sums) in runs.iter().enumerate().take(problem.widths[1].div_ceil(16)) {
            let (vector, vectors) =
                (lane.modulo(2) * 2 + lane.floor_div(2).modulo(2) + 4 * number, problem.widths[1] / 4);
            let exists = Val::index_below(row, problem.queries) & Val::index_below(&vector, vectors);
            let index =
                [head, &[row.at_most(problem.queries - 1), vector.at_most(vectors - 1) * 4 + &lanes.var]].concat();
            problem.device.site.store_where(exists, &index, &lanes, quotient(sums));
        }
    }
}
