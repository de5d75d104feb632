//! The configurations that can run a product, and are not plainly wasteful at its usual size.

use super::buffered;
use super::config::{Config, Method, PANEL};
use super::operands::{Origin, Problem};
use super::stream::Stream;
use crate::gpu::fragments::{COLUMN_GROUP, RUN};
use hardware::Gpu;
use kernel::SWIZZLE_PERIOD;
use tensor::{DType, Expr};

const MAX_STAGES: usize = 12;
const MAX_SPLIT: usize = 128;
/// The steps that each block must have for a split with a second kernel to pay on a card with clusters.
const LONG_PART: usize = 4;

fn usual(size: &Expr) -> usize {
    size.usual().clamp(1, 1 << 30) as usize
}

/// Scattered bytes take more loads than a thread should hold, whatever the tile.
pub(super) fn all(gpu: &Gpu, problem: &Problem) -> Vec<Config> {
    [8, 16, 32].into_iter().map(|loads| within(gpu, problem, loads)).find(|found| !found.is_empty()).unwrap_or_default()
}

/// Those in which a thread makes at most so many loads of each operand in a step.
fn within(gpu: &Gpu, problem: &Problem, most_loads: usize) -> Vec<Config> {
    let product = &problem.product;
    let [rows, columns] = [&product.row_count(), &product.columns].map(usual);
    let mut found = Vec::new();
    let is_needed = |shape: &Config| {
        shape.columns <= columns.next_multiple_of(column_step(problem, shape)) && shape.rows < 2 * rows.max(64)
    };
    for shape in shapes(gpu, problem).filter(is_needed) {
        let tiles = usual(&problem.stack_count(&shape));
        for shape in [128, 64, 32]
            .map(|line| Config { line, ..shape })
            .into_iter()
            .filter(|shape| suits_line(problem, shape, most_loads))
        {
            let steps = usual(&problem.step_count(&shape));
            let splits = (0..=MAX_SPLIT.ilog2()).map(|power| Config { split: 1 << power, ..shape });
            for shape in splits.filter(|shape| suits_split(gpu, shape, tiles, steps)) {
                for config in [1, 2, 3, 4].map(|resident| Config { resident, ..shape }) {
                    let is_persistent = config.is_specialised() && config.split == 1;
                    let rounds = if is_persistent { tiles.div_ceil(config.seats(gpu)) } else { 1 };
                    let stacks = rows > config.rows && steps >= 4 && 2 * tiles >= gpu.multiprocessors;
                    let variants = if is_persistent { variants(gpu, problem, config, stacks) } else { vec![config] };
                    let own_steps = rounds * steps.div_ceil(config.split);
                    found
                        .extend(variants.into_iter().filter_map(|config| with_stages(gpu, problem, config, own_steps)));
                }
            }
        }
    }
    found
}

/// What a tile's columns are a multiple of.
fn column_step(problem: &Problem, shape: &Config) -> usize {
    match shape.method {
        Method::Sparse => 2 * PANEL,
        Method::Groups if problem.operands[1].is_transposed() => PANEL * shape.stack,
        _ => COLUMN_GROUP,
    }
}

/// The choices that blocks have when they stay for many tiles.
fn variants(gpu: &Gpu, problem: &Problem, config: Config, stacks: bool) -> Vec<Config> {
    let mut found = vec![config];
    let mut add = |vary: fn(Config) -> Config, suits: &dyn Fn(&Config) -> bool| {
        found.extend(found.clone().into_iter().map(vary).filter(suits));
    };
    let is_dense = config.method == Method::Groups;
    add(|one| Config { stack: 2, ..one }, &|one| stacks && one.columns.is_multiple_of(column_step(problem, one)));
    add(|one| Config { has_outbox: true, ..one }, &|_| is_dense && problem.mapped_result_bytes.is_some());
    add(|one| Config { streams: true, ..one }, &|one| {
        is_dense && one.teams * one.resident == 1 && Stream::of(gpu, problem, one).is_some()
    });
    found
}

fn suits_split(gpu: &Gpu, shape: &Config, tiles: usize, steps: usize) -> bool {
    let least_steps = if gpu.is_hopper() && !shape.exchanges(gpu) { LONG_PART } else { 2 };
    shape.split == 1
        || shape.teams == 1
            && shape.method != Method::Sparse
            && (!shape.exchanges(gpu) || (shape.rows * shape.columns / RUN / Gpu::WARP).is_multiple_of(shape.split))
            && tiles * shape.split <= 3 * gpu.multiprocessors
            && least_steps * shape.split <= steps
}

/// A narrow line pays only where it wastes less depth, or lightens a thread's share of scattered loads.
fn suits_line(problem: &Problem, shape: &Config, most_loads: usize) -> bool {
    let (line, [left, right]) = (shape.line, &problem.operands);
    let padded = |line: usize| problem.step_count(&Config { line, ..*shape }).usual().saturating_mul(line as i64);
    let loads = |height: usize, run: usize| height * line / problem.staged.size() / run / shape.summing_threads();
    let has_row_for_each =
        line / problem.staged.size() / left.access.run.min(right.access.run) <= shape.summing_threads();
    let is_light = has_row_for_each
        && loads(shape.rows, left.access.run).max(loads(shape.columns, right.access.run)) <= most_loads;
    match shape.method {
        Method::Groups if !left.is_transposed() && !right.is_transposed() => {
            line == 128 || padded(line) < padded(2 * line)
        }
        Method::Groups | Method::Sparse => line == 128,
        Method::Warps => is_light && (problem.staged != DType::F64 || line >= 64),
        Method::Waves => is_light,
        Method::Threads => is_light && line <= 64,
    }
}

/// Takes as many stages as fit and can be used, if the block fits at all.
fn with_stages(gpu: &Gpu, problem: &Problem, config: Config, steps: usize) -> Option<Config> {
    let fits = config.needed_registers(problem) <= config.registers()
        && config.resident * config.block_shape(gpu).threads <= gpu.threads;
    if !gpu.is_cuda() {
        let config = Config { stages: buffered::STAGES, ..config };
        return (fits && config.shared_bytes(gpu, problem) <= gpu.shared_for_each(config.resident)).then_some(config);
    }
    let room =
        gpu.shared_for_each(config.resident).checked_sub(config.shared_bytes(gpu, problem) + 2 * SWIZZLE_PERIOD)?;
    let most = if config.method == Method::Threads { 4 } else { MAX_STAGES };
    let stages = (room / config.stage_bytes()).min(most).min(steps.max(2));
    (fits && stages >= steps.clamp(2, 3)).then_some(Config { stages, ..config })
}

/// Tiles and the warps that share them.
fn shapes(gpu: &Gpu, problem: &Problem) -> impl Iterator<Item = Config> {
    let shape = move |method, (rows, columns, warps, teams)| Config {
        method,
        rows,
        columns,
        line: 0,
        stages: 0,
        split: 1,
        stack: 1,
        warps,
        teams,
        resident: 1,
        repacks: problem.operands.iter().any(|operand| operand.origin == Origin::Repacked),
        streams: false,
        has_outbox: false,
    };
    let gathered = [
        (32, 32, [2, 1], 1),
        (32, 64, [2, 2], 1),
        (64, 32, [4, 1], 1),
        (64, 64, [2, 2], 1),
        (64, 96, [4, 1], 1),
        (64, 128, [2, 2], 1),
        (128, 32, [4, 1], 1),
        (128, 64, [4, 1], 1),
        (128, 96, [4, 1], 1),
        (128, 128, [2, 2], 1),
        (128, 128, [4, 2], 1),
        (256, 64, [4, 1], 1),
        (128, 256, [2, 4], 1),
    ];
    let method = match problem.staged {
        _ if problem.uses_tensor_cores => Method::Warps,
        DType::F16 | DType::BF16 | DType::F32 if gpu.has_matrix_cores => Method::Waves,
        _ => Method::Threads,
    };
    let teams =
        [(64, 4, 1), (128, 8, 1), (256, 8, 1), (64, 4, 2), (128, 4, 2)].into_iter().filter(|_| problem.is_mapped());
    let grouped = teams.flat_map(move |(rows, warps, teams)| {
        (1..=8).map(move |groups| shape(Method::Groups, (rows, groups * COLUMN_GROUP, [warps, 1], teams)))
    });
    let sparse = [(32, 128), (64, 128), (128, 128), (256, 128), (64, 256), (128, 256)]
        .map(|(rows, columns)| shape(Method::Sparse, (rows, columns, [1, 8], 1)))
        .into_iter()
        .filter(|_| problem.is_sparse && problem.is_mapped() && !problem.operands[0].is_transposed());
    let all = gathered.into_iter().map(move |tile| shape(method, tile)).chain(grouped).chain(sparse);
    all.filter(|shape| shape.columns.is_multiple_of(column_step(problem, shape)))
}
