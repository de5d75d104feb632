//! Estimates a configuration's time, in cycles.
//!
//! The constants are a least-squares fit to the kernels of common networks, timed within whole runs on an H100.

use super::config::{Config, Method};
use super::operands::{Operand, Origin, Problem};
use super::stream::Stream;
use crate::gpu::maps::Layout;
use hardware::Gpu;
use tensor::{DType, Expr};

/// How many more blocks the busiest multiprocessor gets, when a full grid's blocks are small enough to double up.
const CROWDING: f64 = 0.586;
const CLUSTER_CROWDING: f64 = 0.718;
/// Cycles for each step: of a warpgroup; more for a stack's handshake; and of a block's barrier.
const GROUP_STEP: f64 = 24.2;
const STACK_STEP: f64 = 103.0;
const BARRIER: f64 = 126.0;
/// How many times slower than the hardware's rate warps and threads multiply.
const WARP_SLOWNESS: f64 = 2.14;
const THREAD_SLOWNESS: f64 = 1.27;
/// How much slower still threads with more than 64 sums are: as a scheduler's only warp, and where a depth is split.
const LONE_SLOWNESS: f64 = 1.5;
const SPLIT_SLOWNESS: f64 = 1.15;
/// The cycles of a warp's 16-byte read from shared memory.
const SHARED_READ: f64 = 2.5;
/// Instructions for each step of a warp, and for each copy of the left operand and of weights.
const WARP_STEP: f64 = 16.3;
const COPY: f64 = 3.7;
const WEIGHT_COPY: f64 = 0.954;
/// The copy engine's cycles for a row of a matrix, for one of windows, and more where it fills in zeros.
const ROW: f64 = 0.917;
const WINDOW_ROW: f64 = 2.03;
const RAGGED_ROW: f64 = 1.07;
/// From a stage's release to its being full again.
const REFILL: f64 = 1080.0;
/// Bytes for each multiprocessor and cycle: of tiles from the shared cache, of the epilogue, and within a cluster.
const FETCH_RATE: f64 = 60.0;
const EPILOGUE_RATE: f64 = 23.2;
const EXCHANGE_RATE: f64 = 16.0;
const EXCHANGE: f64 = 366.0;
/// A launch that packs an operand or adds partial sums. Without dependent launch, it is a guess.
const SIDE_LAUNCH: f64 = 2600.0;
const SERIAL_SIDE_LAUNCH: f64 = 4000.0;
/// How much slower results are stored by threads that have only two neighbouring columns.
const NARROW_STORES: f64 = 4.0;
/// A scheduler's cycles for each result that goes to the copy engine.
const OUTBOX: f64 = 0.04;
/// Instructions for each result, with a short and with a long epilogue, and how much they stall a lone warp.
const SHORT_EPILOGUE: f64 = 3.29;
const LONG_EPILOGUE: f64 = 18.9;
const STALLS: f64 = 0.589;
/// From a tile's last step to the next tile's first.
const GROUP_TURN: f64 = 324.0;
const BLOCK_TURN: f64 = 171.0;
/// How much of an epilogue hides behind another team's products, and behind other blocks'.
const TEAM_OVERLAP: f64 = 0.707;
const BLOCK_OVERLAP: f64 = 0.53;
/// Starting each resident warp, and waiting for weights that could not be fetched during the previous kernel.
const WARP_START: f64 = 20.2;
const COLD_WEIGHTS: f64 = 1810.0;
const LAUNCH: f64 = 1310.0;

/// Like the greatest of some limits, but near limits add to it.
fn bottleneck(limits: &[f64]) -> f64 {
    limits.iter().map(|limit| limit.powi(3)).sum::<f64>().cbrt()
}

fn usual(size: &Expr) -> f64 {
    size.usual().max(1) as f64
}

/// A configuration's blocks on the busiest multiprocessor.
struct Estimate<'a> {
    gpu: &'a Gpu,
    problem: &'a Problem<'a>,
    config: &'a Config,
    /// The tiles that it makes, and on how many blocks at once.
    load: f64,
    together: f64,
    /// The share of the multiprocessors that have any.
    fill: f64,
    steps: f64,
    warps: f64,
    /// The tile's share that lies within the result's rows.
    used_rows: f64,
}

pub(super) fn cycles(gpu: &Gpu, problem: &Problem, config: &Config) -> f64 {
    let (product, cluster) = (&problem.product, config.block_shape(gpu).cluster);
    let [batch, rows, columns] = [&product.batch_count(), &product.row_count(), &product.columns].map(usual);
    let stacks = (rows / (config.rows * config.stack) as f64).ceil() * (columns / config.columns as f64).ceil();
    let blocks = batch * stacks * (config.stack * config.split) as f64;
    // A cluster must lie within one group of multiprocessors, so large ones leave some unused.
    let usable = gpu.multiprocessors as f64 * [1.0, 1.0, 0.91, 0.85][cluster.ilog2() as usize];
    let doubles_up = config.shared_bytes(gpu, problem) <= gpu.shared_for_each(2) && !config.moves_registers();
    let crowding = match (doubles_up, cluster) {
        (false, _) => 0.0,
        (true, 1) => CROWDING,
        (true, _) => CLUSTER_CROWDING,
    };
    let load = (blocks / usable).ceil().max(1.0 + crowding * (blocks / usable).min(1.0));
    let estimate = Estimate {
        gpu,
        problem,
        config,
        load,
        together: load.min(config.resident.max(if doubles_up && blocks <= usable { 2 } else { 1 }) as f64),
        fill: (blocks / gpu.multiprocessors as f64).min(1.0),
        steps: (usual(&problem.step_count(config)) / config.split as f64).ceil(),
        warps: config.team_warps() as f64,
        used_rows: (rows / config.rows as f64).min(1.0),
    };
    let operands =
        (rows * usual(product.channels()) + columns * usual(&product.depth_count())) * problem.staged.size() as f64;
    let bytes = batch * (operands + rows * columns * problem.epilogue_bytes as f64);
    let stream = config.streams.then(|| Stream::of(gpu, problem, config)).flatten();
    let tiles = stream.map_or_else(|| estimate.tiles(), |stream| estimate.streamed(stream));
    let packed =
        [rows, columns].into_iter().zip(&problem.operands).filter(|(_, operand)| operand.origin == Origin::Repacked);
    let packed =
        packed.map(|(lines, _)| 2.0 * batch * lines * usual(&product.depth_count()) * problem.staged.size() as f64);
    let parts = match stream {
        Some(stream) => Some((stream.part_count() as usize * config.stack * config.rows * config.columns) as f64),
        None => (config.split > 1 && !config.exchanges(gpu)).then_some(batch * rows * columns * config.split as f64),
    };
    let launch = if gpu.is_hopper() { SIDE_LAUNCH } else { SERIAL_SIDE_LAUNCH };
    let others = packed.chain(parts.map(|sums| sums * problem.summed().size() as f64));
    let others: f64 = others.map(|bytes| launch + bytes / gpu.memory_rate as f64).sum();
    LAUNCH + others + estimate.start() + bottleneck(&[tiles, bytes / gpu.memory_rate as f64])
}

impl Estimate<'_> {
    fn tile(&self) -> [f64; 3] {
        [self.config.rows, self.config.columns, self.config.line].map(|size| size as f64)
    }

    /// How many of the four have a warp.
    fn schedulers(&self) -> f64 {
        (self.warps * self.together).min(4.0)
    }

    fn start(&self) -> f64 {
        let cold = 1.0 - (self.config.stages as f64 / self.steps).min(1.0);
        WARP_START * self.together * self.warps * self.config.teams as f64 + COLD_WEIGHTS * cold
    }

    fn tiles(&self) -> f64 {
        let (main, ending) = (self.steps * self.step(), self.ending());
        let overlap = if self.config.teams > 1 { TEAM_OVERLAP } else { BLOCK_OVERLAP * (1.0 - 1.0 / self.together) };
        self.load * (main + ending) - overlap * main.min(ending) * (self.load - 1.0)
    }

    fn streamed(&self, stream: Stream) -> f64 {
        let ([rows, columns, _], step) = (self.tile(), self.step());
        let part = rows * columns * self.problem.summed().size() as f64 / EPILOGUE_RATE + GROUP_TURN;
        let parts = if stream.steps % stream.range == 0 { 1.0 } else { 2.0 };
        stream.rounds as f64 * (self.steps * step + self.ending()) + stream.range as f64 * step + parts * part
    }

    fn step(&self) -> f64 {
        let ([rows, _, line], config) = (self.tile(), self.config);
        let (own_columns, stages) = (config.tile_bytes()[1] as f64 / line / config.stack as f64, config.stages as f64);
        let fetch = (rows * self.used_rows + own_columns) * line * self.fill / FETCH_RATE;
        let is_ragged = self.problem.pitch(config) != *self.problem.product.channels();
        let engine = match &self.problem.operands[0].layout {
            _ if !config.is_specialised() => 0.0,
            Some(Layout::Windows { .. }) => rows * (WINDOW_ROW + RAGGED_ROW * f64::from(is_ragged)) + own_columns * ROW,
            _ => (rows + own_columns) * ROW,
        };
        let refilled = 1.0 - (stages / self.steps / (self.load / self.together).ceil()).min(1.0);
        bottleneck(&[self.multiplying(), fetch, engine, refilled * REFILL / (stages - 1.0) / self.together])
    }

    fn multiplying(&self) -> f64 {
        let ([rows, columns, line], config) = (self.tile(), self.config);
        let (depth, idleness) = (line / self.problem.staged.size() as f64, 4.0 / self.schedulers());
        let [warp_rows, warp_columns] = [config.rows / config.warps[0], config.warp_columns()].map(|size| size as f64);
        let tensor = rows * columns * depth / self.gpu.tensor_rate_of(self.problem.staged) as f64;
        // Shared memory serves 128 bytes a cycle.
        let limits = match config.method {
            Method::Groups => {
                let shared = rows / 64.0 * (64.0 + columns) * line / 128.0;
                return self.in_groups(tensor.max(shared));
            }
            Method::Sparse => return self.in_groups((tensor / 2.0).max(columns / 64.0 * (32.0 + rows) * line / 128.0)),
            Method::Warps | Method::Waves => {
                let shared = (self.warps * (warp_rows + warp_columns) + rows + columns) * line / 128.0;
                let slowness = if self.problem.staged == DType::F64 { 1.0 } else { WARP_SLOWNESS };
                [tensor * slowness * idleness, shared]
            }
            Method::Threads => {
                let reads = self.warps * (warp_rows / 8.0 + warp_columns / 4.0) * line / 16.0;
                let slowness = THREAD_SLOWNESS
                    * match warp_rows * warp_columns > 64.0 * Gpu::WARP as f64 {
                        true if self.warps * self.together < 8.0 => LONE_SLOWNESS,
                        true if config.split > 1 => SPLIT_SLOWNESS,
                        _ => 1.0,
                    };
                [rows * columns * depth / self.gpu.scalar_rate as f64 * slowness * idleness, reads * SHARED_READ]
            }
        };
        let copies = |height: f64, Operand { access, .. }: &Operand| {
            height * depth / Gpu::WARP as f64 * if access.is_async { 1.0 / access.run as f64 } else { 1.0 }
        };
        let right = if self.problem.operands[1].is_packed() { WEIGHT_COPY } else { COPY };
        let copying =
            copies(rows, &self.problem.operands[0]) * COPY + copies(columns, &self.problem.operands[1]) * right;
        bottleneck(&limits) + (copying + self.warps * WARP_STEP) / self.schedulers() + BARRIER / self.together
    }

    /// Warpgroups that wait for each step's products leave the tensor cores idle, unless they can take turns.
    fn in_groups(&self, products: f64) -> f64 {
        let groups = self.warps / 4.0 * self.together;
        let waits = if self.config.drains(self.problem) { (products / 2.0 + 200.0) / (groups * groups) } else { 0.0 };
        products + waits + GROUP_STEP + STACK_STEP * f64::from(self.config.stack > 1)
    }

    fn ending(&self) -> f64 {
        let ([rows, columns, _], config) = (self.tile(), self.config);
        let (results, sum_bytes) =
            (rows * columns / config.split as f64, rows * columns * self.problem.summed().size() as f64);
        let instructions = results * if self.problem.has_long_epilogue { LONG_EPILOGUE } else { SHORT_EPILOGUE };
        let stalls = 1.0 + STALLS / (self.warps * self.together / 4.0).ceil();
        let arithmetic = instructions / Gpu::WARP as f64 / self.schedulers() * stalls;
        let is_narrow =
            config.is_specialised() && (config.method == Method::Sparse || !self.problem.operands[1].is_packed());
        let (bytes, exchanges) = match config.split > 1 && !config.exchanges(self.gpu) {
            true => (sum_bytes, false),
            false => (results * self.problem.epilogue_bytes as f64, config.split > 1),
        };
        let slowness = if is_narrow && !config.has_outbox { NARROW_STORES } else { 1.0 };
        let traffic = bytes * self.used_rows * slowness / EPILOGUE_RATE;
        let arithmetic = arithmetic + if config.has_outbox { OUTBOX * results / self.schedulers() } else { 0.0 };
        let joining = if exchanges { EXCHANGE / self.together + sum_bytes / EXCHANGE_RATE } else { 0.0 };
        let turn = if config.is_specialised() { GROUP_TURN } else { BLOCK_TURN };
        bottleneck(&[arithmetic, traffic]) + joining + turn / self.together
    }
}
