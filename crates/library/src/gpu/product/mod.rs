//! Matrix products and convolutions. A block makes a tile of the result, stepping along the depth through tiles of
//! both operands in shared memory, whose rows run along the depth.

mod buffered;
mod candidates;
mod config;
mod cost;
mod exchange;
mod feed;
mod finish;
mod gathered;
mod operands;
mod outbox;
mod packing;
mod sparse;
mod specialised;
mod stream;
mod threads;

use super::{Device, kernel};
use crate::fused::{Generated, Job, Placement, Site, Summary};
use crate::maths::convert;
use config::{Config, Method};
use graph::{Type, Value};
use hardware::Gpu;
use kernel::{Array, Element, Lanes, Val};
pub(super) use operands::bytes_of;
use operands::{Origin, Problem};
use stream::Stream;
use tensor::{DType, Expr, Result, shape};

/// With as many columns, this many rows keep a whole device busy.
const GROUPED_ROWS: usize = 2048;
/// Small blocks that start early take whatever room is free, and can pile up on a few multiprocessors. Without tensor
/// cores, a product of this many cycles loses more by that than it gains.
const WORTH_A_LATE_START: f64 = 9000.0;

pub(super) fn generate(job: &Job, gpu: &Gpu, anchor: Value) -> Result<Vec<Generated>> {
    let given = Problem::new(&Site::new(job), gpu, anchor);
    let (name, repacked) = (&given.name(), given.repacked());
    let estimates = |problem| {
        candidates::all(gpu, problem).into_iter().map(move |config| (cost::cycles(gpu, problem, &config), config))
    };
    let config = job.choose(name.clone(), [&given].into_iter().chain(&repacked).flat_map(estimates));
    let problem = repacked.as_ref().filter(|_| config.repacks).unwrap_or(&given);
    let stream = Stream::of(gpu, problem, &config).filter(|_| config.streams);
    let workspace = &Workspace::new(job, gpu, problem, &config, stream);
    let mut kernels = Vec::new();
    let mut add = |template: &dyn Fn(&Tiling) -> Result<Summary>| {
        let tiled = kernel(job, gpu, |device| template(&Tiling { device, problem, config, name, stream, workspace }));
        tiled.map(|generated| kernels.push(generated))
    };
    for (side, packed) in workspace.packed.iter().enumerate() {
        packed.iter().try_for_each(|packed| add(&|tiling| Ok(tiling.repack(side, &given.operands[side], packed))))?;
    }
    add(&|tiling| {
        match () {
            () if config.is_specialised() => specialised::generate(tiling)?,
            () if gpu.is_cuda() => gathered::generate(tiling)?,
            () => buffered::generate(tiling)?,
        }
        Ok(Summary { title: format!("{name} {config}"), flops: problem.product.flops() })
    })?;
    if let Some(parts) = &workspace.parts {
        add(&|tiling| Ok(stream.map_or_else(|| tiling.add_partials(parts), |stream| stream.add_parts(tiling, parts))))?;
    }
    kernels[workspace.packed.iter().flatten().count()].starts_late =
        config.method == Method::Threads && cost::cycles(gpu, problem, &config) > WORTH_A_LATE_START;
    Ok(kernels)
}

/// The memory between a product's kernels.
struct Workspace {
    packed: [Option<Placement>; 2],
    /// Sums over parts of the depth.
    parts: Option<Placement>,
}

impl Workspace {
    fn new(job: &Job, gpu: &Gpu, problem: &Problem, config: &Config, stream: Option<Stream>) -> Self {
        let product = &problem.product;
        let packed = [0, 1].map(|side| {
            let depth = problem.step_count(config) * (config.line / problem.staged.size());
            let ty = Type::new(problem.staged, vec![product.batch_count(), problem.packed_lines(side), depth]);
            (problem.operands[side].origin == Origin::Repacked).then(|| job.memory.temporary(&ty))
        });
        let columns = product.columns.round_up(config.columns as i64);
        let split = (config.split > 1 && !config.exchanges(gpu))
            .then(|| vec![config.split.into(), product.batch_count(), product.row_count(), columns]);
        let parts = split.or(stream.map(|stream| stream.shape_of_parts(config)));
        Self { packed, parts: parts.map(|sizes| job.memory.temporary(&Type::new(problem.summed(), sizes))) }
    }
}

/// A problem cut up as a configuration says.
struct Tiling<'a> {
    device: &'a Device<'a>,
    problem: &'a Problem<'a>,
    config: Config,
    /// Of the problem as it was given.
    name: &'a str,
    stream: Option<Stream>,
    workspace: &'a Workspace,
}

/// Where a tile lies in the result.
struct Place {
    /// Counted over all batch axes.
    batch: Expr,
    row: Expr,
    column: Expr,
}

/// The steps along the depth that one block takes.
#[derive(Clone)]
struct Steps {
    first: Expr,
    count: Expr,
}

/// The operands' tiles in shared memory, one pair for each stage.
struct Stages {
    arrays: [Array; 2],
    /// The elements of one tile.
    lengths: [usize; 2],
}

impl Stages {
    fn tiles(&self, stage: &Expr) -> [Element; 2] {
        [0, 1].map(|side| self.arrays[side].at(stage * self.lengths[side]))
    }
}

impl Tiling<'_> {
    /// The elements of depth in one step.
    fn step_depth(&self) -> usize {
        self.config.line / self.problem.staged.size()
    }

    /// The distance between taps along the depth.
    fn pitch(&self) -> Expr {
        self.problem.pitch(&self.config)
    }

    fn step_count(&self) -> Expr {
        self.problem.step_count(&self.config)
    }

    /// The stacks of tiles, as batches, groups of rows, columns and rows in a group.
    ///
    /// Neighbours share their rows, which then leave device memory only once. Where the right operand would not stay in
    /// the cache meanwhile, several rows go across it together.
    fn grid(&self) -> [Expr; 4] {
        let (product, config) = (&self.problem.product, &self.config);
        let down = product.row_count().ceil_div(config.rows * config.stack);
        let right_bytes = (product.depth_count() * &product.columns * self.problem.staged.size()).usual();
        let most = if right_bytes > self.device.gpu.l2_bytes as i64 / 4 {
            GROUPED_ROWS / (config.rows * config.stack)
        } else {
            1
        };
        let group = (1..=most).rfind(|&group| down.is_multiple_of(group as i64)).unwrap_or(1);
        [product.batch_count(), down.floor_div(group), product.columns.ceil_div(config.columns), group.into()]
    }

    fn stack_count(&self) -> Expr {
        shape::element_count(&self.grid())
    }

    /// The tile at this level of a stack.
    fn place(&self, stack: &Expr, level: &Expr) -> Place {
        let (grid, k, config) = (self.grid(), self.device.k, &self.config);
        let at = shape::unflatten(stack, &grid);
        let [batch, group, column, row] = [0, 1, 2, 3].map(|axis| k.keep_within(at[axis].clone(), &grid[axis]));
        let row = ((group * &grid[3] + row) * config.stack + level) * config.rows;
        Place { batch, row, column: column * config.columns }
    }

    /// The steps of the block with this rank among those that share a tile.
    fn steps(&self, rank: &Expr) -> Steps {
        let (total, split) = (self.step_count(), self.config.split);
        let each = total.ceil_div(split);
        let first = rank * &each;
        let count = if total.is_multiple_of(split as i64) {
            each
        } else {
            self.device.k.index_of(Val::index((total - &first).at_most(&each).at_least(0)), 0, each)
        };
        Steps { first, count }
    }

    fn stages(&self) -> Stages {
        let (k, config, dtype) = (self.device.k, &self.config, convert::stored_as(self.problem.staged));
        let lengths = config.tile_bytes().map(|bytes| bytes / dtype.size());
        let right = if config.method == Method::Sparse { (DType::U16, 2 * sparse::LINE) } else { (dtype, config.line) };
        let tiles = |side: usize, (dtype, line)| k.swizzled(dtype, config.stages * lengths[side], line);
        Stages { arrays: [tiles(0, (dtype, config.line)), tiles(1, right)], lengths }
    }

    fn kept_index(&self, position: Expr, sizes: &[Expr]) -> Vec<Expr> {
        let position = self.device.k.keep_within(position, &shape::element_count(sizes));
        shape::unflatten(&position, sizes)
    }

    /// The depth index of the run that starts at `position` among all steps, and whether it exists.
    fn depth_index(&self, position: &Expr, lanes: &Lanes) -> (Vec<Expr>, Val) {
        let (k, product, pitch, run) = (self.device.k, &self.problem.product, self.pitch(), lanes.count);
        let runs = [product.taps(), &[pitch.floor_div(run)]].concat();
        let at = shape::unflatten(&position.floor_div(run).at_most(shape::element_count(&runs) - 1), &runs);
        let mut index: Vec<_> = at.into_iter().zip(&runs).map(|(at, size)| k.keep_within(at, size)).collect();
        let channel = &index[runs.len() - 1] * run;
        let is_channel = Val::boolean(pitch == *product.channels()) | Val::index_below(&channel, product.channels());
        index[runs.len() - 1] = channel + &lanes.var;
        (index, k.keep(Val::index_below(position, shape::element_count(product.taps()) * pitch) & is_channel))
    }

    /// An index into an operand, and whether it `exists` and is no padding. `line` is a row's or a column's index.
    fn element(&self, side: usize, batch: &[Expr], line: &[Expr], depth: &[Expr], exists: Val) -> (Vec<Expr>, Val) {
        let product = &self.problem.product;
        if side == 1 {
            return (product.right_index(batch, depth, &line[0]), exists);
        }
        let (index, sizes) = (product.left_index(batch, line, depth), self.device.graph.shape(product.left));
        let spatial = 1..=if self.problem.reads_padding { product.taps().len() } else { 0 };
        let inside = spatial.fold(exists, |all, axis| all & Val::index_within(&index[axis], &sizes[axis]));
        (index, inside)
    }
}
