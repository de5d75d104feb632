//! Attention as two products of tiles in shared memory, without tensor cores.
//!
//! A thread has a few queries, for which it scores a few of each span's keys and sums a few columns of the values. It
//! loads the values while it scores, and the next keys while it sums.

use super::{Problem, divide};
use crate::collective::Team;
use crate::gpu::Device;
use crate::maths;
use graph::{Mask, Reduction};
use hardware::Gpu;
use kernel::{Array, BlockShape, Instruction, Lanes, Mutable, Ty, Val};
use std::fmt;
use tensor::{DType, Expr, shape};

/// The elements of one load, and of one step along a product's depth.
pub(super) const STEP: usize = 4;
const MOST_REGISTERS: usize = 250;

#[derive(Clone, Copy)]
pub(super) struct Config {
    /// The queries of a thread.
    rows: usize,
    /// Its keys in each span.
    keys: usize,
    /// The threads that have different queries: an even number.
    down: usize,
    /// The threads that share their queries.
    across: usize,
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "fma_{}x{}_t{}x{}", self.height(), self.span(), self.rows, self.keys)
    }
}

/// Rows that lie an odd number of loads apart share no banks.
fn pitch(length: usize) -> usize {
    ((length / STEP) | 1) * STEP
}

impl Config {
    pub fn candidates<'a>(problem: &'a Problem) -> impl Iterator<Item = (f64, Self)> + 'a {
        let tiles = [(8, 4), (4, 4), (2, 4), (4, 2), (2, 2), (1, 2)].into_iter();
        let configs = tiles.flat_map(|(rows, keys)| {
            [(8, 16), (16, 16), (16, 8), (4, 16), (8, 8)].map(|(down, across)| Self { rows, keys, down, across })
        });
        configs.filter_map(|config| Some((config.cycles(problem)?, config)))
    }

    fn height(&self) -> usize {
        self.rows * self.down
    }

    fn span(&self) -> usize {
        self.keys * self.across
    }

    fn threads(&self) -> usize {
        self.down * self.across
    }

    /// The vectors that a thread sums for each query, and their lanes.
    fn columns(&self, width: usize) -> (usize, usize) {
        let count = width.div_ceil(self.across);
        let lanes = 1 << count.trailing_zeros().min(STEP.ilog2());
        (count / lanes, lanes)
    }

    /// The rows and the pitch of the queries, the keys, the values and the weights in shared memory.
    fn tiles(&self, [depth, width]: [usize; 2]) -> [(usize, usize); 4] {
        let (height, span) = (self.height(), self.span());
        [
            (height, pitch(depth)),
            (span, pitch(depth)),
            (span, width.next_multiple_of(self.across)),
            (height, pitch(span)),
        ]
    }

    /// The blocks of the busiest multiprocessor.
    fn load(&self, problem: &Problem) -> usize {
        let blocks = shape::element_count(&problem.grid(self.height())).usual().clamp(1, 1 << 30) as usize;
        blocks.div_ceil(problem.device.gpu.multiprocessors)
    }

    /// How many of those run at once. `None` if not one fits.
    fn resident(&self, problem: &Problem) -> Option<usize> {
        let (gpu, [depth, width], threads) = (problem.device.gpu, problem.widths, self.threads());
        let exchanged = if gpu.subgroup.is_some() { 0 } else { 2 * threads * self.rows };
        let bytes =
            4 * (self.tiles(problem.widths).iter().map(|(rows, pitch)| rows * pitch).sum::<usize>() + exchanged);
        let (vectors, lanes) = self.columns(width);
        let staged = (self.span() * depth.max(width)).div_ceil(threads);
        let registers = self.rows * (self.keys + vectors * lanes + 5) + staged + 50;
        let fits = bytes + 256 <= gpu.shared_for_each(1) && threads <= gpu.block_threads && registers <= MOST_REGISTERS;
        let by_memory = gpu.shared_bytes / (bytes + Gpu::SHARED_RESERVE);
        fits.then(|| {
            by_memory.min(Gpu::REGISTERS / threads / registers).min(gpu.threads / threads).clamp(1, self.load(problem))
        })
    }

    /// Fitted to the times of 22 problems on an H200.
    fn cycles(&self, problem: &Problem) -> Option<f64> {
        let (gpu, [depth, width], resident) = (problem.device.gpu, problem.widths, self.resident(problem)?);
        let (Self { rows, keys, .. }, (vectors, lanes), span) = (*self, self.columns(width), self.span());
        let loads = (rows + keys) * depth / STEP + (rows + STEP * vectors) * span / STEP;
        let products = rows * (keys * depth + vectors * lanes * span);
        let rest = rows * (20 * keys + vectors * lanes + 30) + 8 * span * (depth + width) / self.threads();
        let (steps, load) = ((products + 3 * loads + rest) as f64, self.load(problem));
        // For one span: the multiprocessor's cycles, and those of blocks that wait for nothing but themselves.
        let busy = steps * (self.threads() * load) as f64 / gpu.scalar_rate as f64;
        let alone = (steps + 100.0) * load.div_ceil(resident) as f64;
        Some(1400.0 + (problem.usual_spans(self.height(), span) + 0.25) * 0.95 * busy.hypot(alone))
    }
}

/// Rows in shared memory.
#[derive(Clone, Copy)]
struct Shared {
    array: Array,
    rows: usize,
    pitch: usize,
}

/// The running softmax of one of a thread's queries.
struct Running {
    /// Within the tile.
    row: Expr,
    /// The last query stands in for those past it.
    query: Expr,
    max: Mutable,
    /// Of this thread's keys only.
    sum: Mutable,
    weighted: Vec<Mutable>,
}

struct Thread<'a> {
    problem: &'a Problem<'a>,
    config: Config,
    /// Those that share their queries.
    team: Team<'a>,
    head: Vec<Expr>,
    /// As in [`Config::tiles`].
    tiles: [Shared; 4],
    queries: Vec<Running>,
}

pub(super) fn generate(problem: &Problem, config: Config) {
    let (device, height, span) = (problem.device, config.height(), config.span());
    let (k, block_threads) = (device.k, config.threads());
    let shape = BlockShape { resident: config.resident(problem), ..BlockShape::of(block_threads) };
    let (block, thread) = device.start(shape::element_count(&problem.grid(height)), shape);
    let (head, first_query) = problem.place(&block, height);
    // Shared memory serves a load twice as fast where threads 1 or 2 apart read the same place.
    let down = k.keep_within(thread.floor_div(2 * config.across) * 2 + thread.modulo(2), &config.down.into());
    let team = Team { k, subgroup: device.gpu.lanes(), block_threads, thread, size: config.across, stride: 2 };
    let tiles = config.tiles(problem.widths);
    let tiles = tiles.map(|(rows, pitch)| Shared { array: k.shared(DType::F32, rows * pitch), rows, pitch });
    let (vectors, lanes) = config.columns(problem.widths[1]);
    let number = |lanes, value: f64| k.mutable(Val::constant(Ty::new(DType::F32, lanes), value));
    let start = |row: Expr| Running {
        query: k.keep_within((&first_query + &row).at_most(problem.queries - 1), problem.queries),
        row,
        max: number(1, f64::NEG_INFINITY),
        sum: number(1, 0.0),
        weighted: (0..vectors).map(|_| number(lanes, 0.0)).collect(),
    };
    let queries = (0..config.rows).map(|row| start(&down + row * config.down)).collect();
    let thread = Thread { problem, config, team, head, tiles, queries };

    let [first_span, last_span] = problem.spans(&first_query, height, span);
    let first = [thread.fetch(0, &first_query), thread.fetch(1, &(&first_span * span))];
    first.into_iter().enumerate().for_each(|(operand, pieces)| thread.put(operand, pieces));
    k.repeat(last_span + 1 - &first_span, |number| {
        let first_key = k.keep_within(&first_span + number, &problem.length.ceil_div(span)) * span;
        let values = thread.fetch(2, &first_key);
        k.issue(Instruction::SyncBlock);
        thread.weigh(&thread.scores(&first_key));
        thread.put(2, values);
        let keys = thread.fetch(1, &(first_key + span));
        k.issue(Instruction::SyncBlock);
        thread.add_values();
        thread.put(1, keys);
    });
    thread.store(&first_query);
}

impl Thread<'_> {
    /// The row and the first column of each piece that this thread copies of an operand's tile. It may lie past the tile.
    fn pieces(&self, operand: usize) -> impl Iterator<Item = (Expr, Expr)> {
        let across = self.problem.widths[operand / 2] / STEP;
        let numbers = (0..self.tiles[operand].rows * across).step_by(self.config.threads());
        numbers.map(|first| &self.team.thread + first).map(move |at| (at.floor_div(across), at.modulo(across) * STEP))
    }

    /// Loads those pieces of the rows from `first` on. Past the operand's end they are zeros.
    fn fetch(&self, operand: usize, first: &Expr) -> Vec<Val> {
        let Problem { device: &Device { site, k, .. }, operands, queries, length, .. } = *self.problem;
        let (lanes, extent) = (Lanes::new(k, STEP), if operand == 0 { queries } else { length });
        let load = |(row, column): (Expr, Expr)| {
            let exists = Val::index_below(&row, self.tiles[operand].rows) & Val::index_below(first + &row, extent);
            let index = [&self.head[..], &[first + row, column + &lanes.var]].concat();
            site.load_or(operands[operand], &index, &lanes, &exists, 0.0).splat(STEP)
        };
        self.pieces(operand).map(load).collect()
    }

    fn put(&self, operand: usize, pieces: Vec<Val>) {
        let (k, Shared { array, rows, pitch }, Config { keys, across, .. }) =
            (self.team.k, self.tiles[operand], self.config);
        for ((row, column), piece) in self.pieces(operand).zip(pieces) {
            // A thread's keys are neighbours, but in shared memory those that its team reads at once must be.
            let place = if operand == 1 { row.modulo(keys) * across + row.floor_div(keys) } else { row.clone() };
            k.when(Val::index_below(row, rows), || k.store(array, place * pitch + column, piece));
        }
    }

    /// For each query, the masked scores of this thread's keys.
    fn scores(&self, first_key: &Expr) -> Vec<Vec<Val>> {
        let (k, [queries, keys, ..], config) = (self.team.k, self.tiles, self.config);
        let zeros = |_| (0..config.keys).map(|_| k.mutable(Val::constant(Ty::new(DType::F32, 1), 0.0))).collect();
        let dots: Vec<Vec<_>> = self.queries.iter().map(zeros).collect();
        k.repeat(self.problem.widths[0] / STEP, |step| {
            let load = |tile: Shared, row: &Expr| k.keep(k.load(tile.array, row * tile.pitch + &step * STEP, STEP));
            let own: Vec<_> =
                (0..config.keys).map(|key| load(keys, &(self.team.rank() + key * config.across))).collect();
            for (running, dots) in self.queries.iter().zip(&dots) {
                let query = load(queries, &running.row);
                for lane in 0..STEP {
                    dots.iter()
                        .zip(&own)
                        .for_each(|(dot, key)| k.set(dot, query.lane(lane).fma(key.lane(lane), &**dot)));
                }
            }
        });
        let first = first_key + self.team.rank() * config.keys;
        self.queries.iter().zip(&dots).map(|(running, dots)| self.masked(&running.query, &first, dots)).collect()
    }

    /// A key past the end gets −∞.
    fn masked(&self, query: &Expr, first_key: &Expr, dots: &[Mutable]) -> Vec<Val> {
        let Problem { device: &Device { site, k, .. }, attention, length, operands, ref band, .. } = *self.problem;
        let lanes = Lanes::new(k, if length.is_multiple_of(dots.len() as i64) { dots.len() } else { 1 });
        let mut scores = Vec::new();
        for (at, dots) in dots.chunks(lanes.count).enumerate() {
            let first = first_key + at * lanes.count;
            let exists = Val::index_below(&first, length);
            let index = [&self.head[..], &[query.clone(), &first + &lanes.var]].concat();
            let mask = self.problem.loads_mask().then(|| site.load_or(operands[3], &index, &lanes, &exists, 0));
            for (lane, dot) in dots.iter().enumerate() {
                let score = &**dot * attention.scale;
                let score = match (attention.mask, mask.as_ref().map(|mask| mask.lane(lane))) {
                    (Mask::Keep { otherwise }, Some(mask)) => mask.select(&score, otherwise),
                    (_, Some(mask)) => score + mask,
                    (_, None) => band.shows(query, &(&first + lane)).select(&score, f64::NEG_INFINITY),
                };
                scores.push(k.keep(exists.select(&score, f64::NEG_INFINITY)));
            }
        }
        scores
    }

    /// Moves each query to its new maximum, and shares its weights with the team.
    fn weigh(&self, scores: &[Vec<Val>]) {
        let (k, weights) = (self.team.k, self.tiles[3]);
        let greatest = |(running, scores): (&Running, &Vec<Val>)| {
            scores.iter().fold(Val::clone(&running.max), |max, score| k.keep(max.max(score)))
        };
        let maxima =
            self.team.reduce_each(&Reduction::Max, &self.queries.iter().zip(scores).map(greatest).collect::<Vec<_>>());
        for ((running, scores), max) in self.queries.iter().zip(scores).zip(maxima) {
            let shift = maths::softmax_shift(k, &max);
            let weight = |score: &Val| maths::exp(k, &k.keep(score - &shift));
            let (factor, own): (_, Vec<_>) = (weight(&running.max), scores.iter().map(weight).collect());
            k.set(&running.max, max);
            k.set(&running.sum, own.iter().fold(&*running.sum * &factor, |sum, weight| sum + weight));
            running.weighted.iter().for_each(|total| k.set(total, &**total * &factor));
            k.store(weights.array, &running.row * weights.pitch + self.team.rank() * own.len(), Val::pack(own));
        }
    }

    fn column(&self, vector: usize) -> Expr {
        (self.team.rank() + vector * self.config.across) * self.config.columns(self.problem.widths[1]).1
    }

    fn add_values(&self) {
        let (k, [.., values, weights]) = (self.team.k, self.tiles);
        let (vectors, lanes) = self.config.columns(self.problem.widths[1]);
        k.repeat(self.config.span() / STEP, |step| {
            let load =
                |running: &Running| k.keep(k.load(weights.array, &running.row * weights.pitch + &step * STEP, STEP));
            let own: Vec<_> = self.queries.iter().map(load).collect();
            for (key, vector) in (0..STEP).flat_map(|key| (0..vectors).map(move |vector| (key, vector))) {
                let value =
                    k.keep(k.load(values.array, (&step * STEP + key) * values.pitch + self.column(vector), lanes));
                for (Running { weighted, .. }, weights) in self.queries.iter().zip(&own) {
                    k.set(&weighted[vector], value.fma(weights.lane(key), &*weighted[vector]));
                }
            }
        });
    }

    fn store(&self, first_query: &Expr) {
        let Problem { device: &Device { site, k, .. }, attention, queries, length, widths: [_, width], .. } =
            *self.problem;
        let sums: Vec<_> = self.queries.iter().map(|running| Val::clone(&running.sum)).collect();
        let lanes = Lanes::new(k, self.config.columns(width).1);
        for (running, sum) in self.queries.iter().zip(self.team.reduce_each(&Reduction::Sum, &sums)) {
            for (vector, weighted) in running.weighted.iter().enumerate() {
                let column = self.column(vector);
                k.when(
                    Val::index_below(first_query + &running.row, queries) & Val::index_below(&column, width),
                    || {
                        let index = [&self.head[..], &[running.query.clone(), &column + &lanes.var]].concat();
                        site.store(&index, &lanes, divide(k, attention, length, weighted, &sum));
                    },
                );
            }
        }
    }
}
