//! Templates for GPUs.

mod attention;
mod coded;
mod estimate;
mod fragments;
mod generic;
mod maps;
mod product;
mod reduce;
mod ring;
mod rows;
mod scatter;
mod scheduled;
mod stage;
mod teams;
mod temporary;
mod vector;
mod waves;
mod window;

use crate::fused::{Generated, Job, Site, Summary};
use crate::lookup::gathers_rows;
use crate::sliding::Sliding;
use crate::{ceil_div, primitives};
use graph::{Graph, Op, Value};
use hardware::Gpu;
use kernel::{BlockShape, Builder, Instruction, Val};
use passes::fusion::Reading;
use tensor::{DType, Error, Expr, Result, shape};

/// A convolution whose groups have fewer channels would leave nearly all of a tile unused.
const NARROWEST_PRODUCT: usize = 8;

pub(crate) fn generate(job: &Job, gpu: &Gpu) -> Result<Vec<Generated>> {
    let Some(anchor) = job.anchored().map(|anchored| anchored.anchor) else {
        let shape = job.graph.shape(job.value);
        return Ok(vec![kernel(job, gpu, |device| {
            generic::map(device, shape, &|site, at, lanes| site.element(at, lanes))
        })?]);
    };
    if let Some(sliding) = Sliding::within_vectors(job.graph, anchor, NARROWEST_PRODUCT) {
        return Ok(vec![kernel(job, gpu, |device| window::generate(device, &sliding))?]);
    }
    match job.graph.op(anchor) {
        Op::Scan(_) | Op::Primitive(_) => primitives::generate(job, gpu, anchor),
        _ if vector::handles(job.graph, anchor) => vector::generate(job, gpu, anchor),
        Op::MatMul | Op::Conv { .. } => product::generate(job, gpu, anchor),
        Op::Attention(_) => attention::generate(job, gpu, anchor),
        Op::Reduce { .. } => reduce::generate(job, gpu, anchor),
        Op::Softmax | Op::Normalize { .. } => Ok(vec![kernel(job, gpu, |device| rows::generate(device, anchor))?]),
        Op::Nest(nest) => scheduled::generate(job, gpu, anchor, nest),
        _ => scatter::generate(job, gpu, anchor),
    }
}

pub(crate) fn reads(graph: &Graph, anchor: Value, position: usize, gpu: &Gpu) -> Reading {
    match graph.op(anchor) {
        _ if Sliding::within_vectors(graph, anchor, NARROWEST_PRODUCT).is_some() => Reading::Clamped,
        _ if vector::handles(graph, anchor) && position == 1 => Reading::Computed,
        // Every column reads it again.
        Op::MatMul if vector::handles(graph, anchor) && graph.dtype(anchor).is_float() => Reading::InRows,
        Op::MatMul | Op::Conv { .. } if product::bytes_of(graph, anchor, gpu).is_some() => Reading::Bytes,
        Op::Conv { .. } if position == 0 => Reading::InRows,
        Op::Attention(_) if matches!(position, 1 | 2) && gathers_rows(graph, graph.operands(anchor)[position]) => {
            Reading::Computed
        }
        Op::MatMul | Op::Conv { .. } | Op::Attention(_) => Reading::Viewed,
        _ => Reading::Computed,
    }
}

/// One of a job's kernels, for a caller that checks the size of its blocks and has its own remedy.
fn kernel_of_any_size(job: &Job, gpu: &Gpu, template: impl FnOnce(&Device) -> Result<Summary>) -> Result<Generated> {
    let generated = Site::generate(job, |site| {
        site.k.has_f64.set(gpu.has_f64);
        template(&Device { site, k: &site.k, graph: site.graph, gpu })
    })?;
    if !gpu.has_f64 && generated.kernel.holds(DType::F64) {
        return Err(Error::unsupported(format!("it computes in f64, which `--arch {}` does not have", gpu.name))
            .help("export the model in f32, or choose another target"));
    }
    Ok(generated)
}

/// One of a job's kernels.
fn kernel(job: &Job, gpu: &Gpu, template: impl FnOnce(&Device) -> Result<Summary>) -> Result<Generated> {
    let generated = kernel_of_any_size(job, gpu, template)?;
    if let kernel::Grid::Gpu(grid) = &generated.kernel.grid
        && (grid.shape.threads > gpu.block_threads || grid.shared_bytes > gpu.shared_for_each(1))
    {
        let (title, threads, bytes) = (&generated.title, grid.shape.threads, grid.shared_bytes);
        let (name, most_threads, most_bytes) = (gpu.name, gpu.block_threads, gpu.shared_for_each(1));
        return Err(Error::unsupported(format!(
            "{title} has blocks of {threads} threads and {bytes} bytes, but {name} allows {most_threads} and {most_bytes}"
        ))
        .help("use smaller teams, or items of fewer fields"));
    }
    Ok(generated)
}

/// A block whose compiler need not save registers. It would do that by making loads wait for one another.
fn roomy(threads: usize) -> BlockShape {
    BlockShape { resident: Some(1), ..BlockShape::of(threads) }
}

/// What every GPU template works with.
struct Device<'a> {
    site: &'a Site<'a>,
    k: &'a Builder,
    graph: &'a Graph,
    gpu: &'a Gpu,
}

impl Device<'_> {
    /// Declares the grid and waits for the kernel's inputs. Gives the block's number and the thread's.
    fn start(&self, blocks: impl Into<Expr>, shape: BlockShape) -> (Expr, Expr) {
        let position = self.k.blocks(blocks, shape);
        self.await_inputs();
        position
    }

    /// Writes `code` after the wait for the kernel's inputs, but starts up to `bytes` of its loads first, and those of
    /// weights before the wait.
    fn load_early(&self, bytes: usize, code: impl FnOnce()) {
        let rest = self.k.defer_behind_weights(bytes, || self.k.resume(self.k.defer(bytes, code)));
        self.await_inputs();
        self.k.resume(rest);
    }

    /// Declares a grid with a thread for each index of `shape`. Gives the thread's index, and whether it is its own:
    /// threads past the end repeat the last.
    fn thread_for_each(&self, shape: &[Expr], largest_block: usize) -> (Vec<Expr>, Val) {
        let count = shape::element_count(shape);
        let size = self.block_size(count.usual()).min(largest_block);
        let (block, thread) = self.k.blocks(count.ceil_div(size), roomy(size));
        let number = block * size + thread;
        let index = self.keep_unflattened(&self.k.keep_within(number.at_most(&count - 1), &count), shape);
        (index, self.k.keep(Val::index_below(number, count)))
    }

    /// Runs `body` in a thread for each index of `shape`.
    fn parallel(&self, shape: &[Expr], body: impl FnOnce(&[Expr])) {
        let (index, is_own) = self.thread_for_each(shape, usize::MAX);
        self.await_inputs();
        self.k.when(is_own, || body(&index));
    }

    fn keep_unflattened(&self, position: &Expr, shape: &[Expr]) -> Vec<Expr> {
        shape::unflatten(position, shape)
            .into_iter()
            .zip(shape)
            .map(|(at, size)| self.k.keep_within(at, size))
            .collect()
    }

    /// Enough threads to give every scheduler of the device a warp.
    fn breadth(&self) -> i64 {
        (self.gpu.multiprocessors * 4 * Gpu::WARP) as i64
    }

    /// The size of a block of independent threads: small while that spreads `threads` over more multiprocessors.
    fn block_size(&self, threads: i64) -> usize {
        match threads / self.breadth() {
            0 => 64,
            1..8 => 128,
            _ => 256,
        }
    }

    /// Until it has called this, a thread may touch no argument but weights. Some thread of every block must call it.
    fn await_inputs(&self) {
        if self.gpu.is_hopper() {
            self.k.issue(Instruction::ReleaseNext);
            self.k.issue(Instruction::AwaitInputs);
        }
    }
}
