//! One launch: its limits, its clusters, and the turns that their warps take.

mod access;
mod atomics;
mod barriers;
mod copies;
mod execute;
mod lines;
mod matrices;
mod mbarriers;
mod report;

use crate::memory::Memory;
use crate::order::{Clock, Order, Stamp, Time};
use crate::program::Program;
use crate::registers::{Mask, Registers, lanes};
use crate::{Device, tensor_map};
use kernel::{GpuGrid, Kernel, Scope};
use plan::TensorMap;
use std::collections::VecDeque;
use tensor::{Error, Expr, Result};

const MAX_THREADS: usize = 1024;
/// The largest that every card with clusters can run.
const MAX_CLUSTER: usize = 8;

/// Runs a kernel on its arguments, with `dims` as the values of its symbols.
pub fn launch(kernel: &Kernel, dims: &[i64], arguments: &mut [Memory], device: Device) -> Result<()> {
    let GpuGrid { blocks, tensor_maps, .. } = gpu_grid(kernel)?;
    let evaluate = |expr: &Expr| {
        let value = expr.evaluate(&|var| dims.get(kernel.symbols.iter().position(|symbol| symbol == var)?).copied());
        value.ok_or_else(|| Error::invalid(format!("{expr} has no value")))
    };
    let failure = Grid::evaluate(blocks, tensor_maps, evaluate)?.run(kernel, dims, arguments, device)?;
    failure.map_or(Ok(()), |failure| Err(failure.error(&kernel.checks)))
}

fn gpu_grid(kernel: &Kernel) -> Result<&GpuGrid> {
    match &kernel.grid {
        kernel::Grid::Gpu(grid) => Ok(grid),
        kernel::Grid::Cpu { .. } => Err(Error::unsupported("the kernel is not for a GPU")),
    }
}

/// The first of the kernel's own checks that failed.
pub(crate) struct Failure {
    check: usize,
    value: i64,
}

impl Failure {
    pub fn error(&self, checks: &[String]) -> Error {
        Error::invalid(plan::check_message(&checks[self.check], self.value))
    }
}

/// The numbers of a launch that depend on symbols.
pub(crate) struct Grid {
    blocks: i64,
    maps: Vec<TensorMap<i64>>,
}

impl Grid {
    pub fn evaluate<N>(blocks: &N, maps: &[TensorMap<N>], mut evaluate: impl FnMut(&N) -> Result<i64>) -> Result<Self> {
        let mut result = Ok(());
        let mut number = |number: &N| evaluate(number).map_err(|error| result = Err(error)).unwrap_or(0);
        let grid = Self { blocks: number(blocks), maps: maps.iter().map(|map| map.map(&mut number)).collect() };
        result.map(|()| grid)
    }

    fn validate(&self, kernel: &Kernel, grid: &GpuGrid, dims: &[i64], device: Device) -> Result<(), String> {
        let (blocks, threads, cluster) = (self.blocks, grid.shape.threads, grid.shape.cluster);
        if !(1..=MAX_THREADS).contains(&threads) || threads % device.warp != 0 {
            return Err(format!("a block cannot have {threads} threads"));
        }
        if !(1..=i32::MAX.into()).contains(&blocks)
            || !(1..=MAX_CLUSTER).contains(&cluster)
            || blocks % cluster as i64 != 0
        {
            return Err(format!("a grid cannot have {blocks} blocks in clusters of {cluster}"));
        }
        if grid.shared_bytes > device.shared_bytes {
            return Err(format!("a block cannot have {} bytes of shared memory", grid.shared_bytes));
        }
        for (id, array) in kernel.arrays.iter().enumerate() {
            if let Scope::Shared { offset, length, swizzle } = array.scope
                && (offset + length * array.dtype.size()).next_multiple_of(swizzle.max(1)) > grid.shared_bytes
            {
                return Err(format!("a{id} ends past the block's shared memory"));
            }
        }
        if let Some(dim) = dims.iter().find(|&&dim| !grid.wide && i32::try_from(dim).is_err()) {
            return Err(format!("a symbol is {dim}, which overflows 32 bits"));
        }
        self.maps.iter().try_for_each(|map| tensor_map::validate(map).map_err(|rule| format!("{rule}: {map:?}")))
    }

    pub fn run(
        &self,
        kernel: &Kernel,
        dims: &[i64],
        arguments: &mut [Memory],
        device: Device,
    ) -> Result<Option<Failure>> {
        let grid = gpu_grid(kernel)?;
        if self.blocks == 0 {
            return Ok(None);
        }
        self.validate(kernel, grid, dims, device).map_err(Error::internal)?;
        for array in &kernel.arrays {
            if let Scope::Argument { position, written: true } = array.scope {
                arguments[position].watch(true);
            }
        }
        let program = crate::translate::translate(kernel, grid, dims);
        let mut machine = Machine::new(kernel, grid, &program, &self.maps, arguments, device.warp);
        let mut firsts = (0..self.blocks as usize).step_by(grid.shape.cluster);
        firsts.try_for_each(|first| machine.run_cluster(first)).map_err(Error::internal)?;
        machine.arguments.iter_mut().for_each(|memory| memory.watch(false));
        Ok(machine.failure)
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Running,
    /// Until the rest of the block comes.
    AtBarrier,
    /// Until the rest of the warpgroup comes.
    AtProduct,
    Exited,
}

/// Where a warp is, and what it has begun. All of it starts anew with each block.
#[derive(Default)]
struct Progress {
    state: State,
    op: usize,
    mask: Mask,
    saved_masks: Vec<Mask>,
    /// The lanes that may touch every argument.
    has_inputs: Mask,
    /// By lane, when each group of copies in flight was committed.
    copy_groups: Vec<VecDeque<Time>>,
    /// The lanes whose groups are pieces that the copy engine stores.
    stores_pieces: Mask,
    products: matrices::Products,
    /// The phase of the cluster's barrier that the warp has arrived in and not yet awaited.
    cluster_phase: Option<usize>,
    /// The last one that it has awaited.
    awaited_phase: Option<usize>,
    /// For each thread, if `setmaxnreg` has changed it.
    register_count: Option<usize>,
}

struct Block {
    shared: Memory,
    /// By agent, the latest access that needs the block to be alive, and its operation.
    visitors: Vec<(Stamp, usize)>,
    /// For each thread of a warp: the registers that warps have given up.
    spare_registers: usize,
}

/// Runs one cluster at a time. Warps, threads and barriers are numbered across the cluster.
struct Machine<'a> {
    kernel: &'a Kernel,
    grid: &'a GpuGrid,
    program: &'a Program<'a>,
    maps: &'a [TensorMap<i64>],
    arguments: &'a mut [Memory],
    width: usize,
    all_lanes: Mask,
    warps_per_block: usize,
    starts_early: bool,
    first_block: usize,
    warps: Vec<Progress>,
    registers: Vec<Registers>,
    blocks: Vec<Block>,
    mbarriers: Vec<Option<mbarriers::Mbarrier>>,
    /// For each phase of the cluster's barrier, how many warps have arrived and what they knew. Arrivals are relaxed,
    /// so that counts only for the initialisation of `mbarrier`s.
    cluster_phases: Vec<(usize, Clock)>,
    order: Order,
    posts: atomics::Posts,
    failure: Option<Failure>,
}

impl<'a> Machine<'a> {
    fn new(
        kernel: &'a Kernel,
        grid: &'a GpuGrid,
        program: &'a Program<'a>,
        maps: &'a [TensorMap<i64>],
        arguments: &'a mut [Memory],
        width: usize,
    ) -> Self {
        let (cluster, warps_per_block) = (grid.shape.cluster, grid.shape.threads / width);
        let registers = |warp: usize| {
            let mut registers = Registers::new(program.registers, width);
            program.constants.iter().for_each(|&(register, bits)| registers.fill(register, |_| bits));
            registers.fill(program.thread, |lane| (warp % warps_per_block * width + lane) as u64);
            registers
        };
        let block = |_| {
            let mut shared = Memory::undefined(grid.shared_bytes);
            shared.watch(true);
            Block { shared, visitors: Vec::new(), spare_registers: 0 }
        };
        Self {
            kernel,
            grid,
            program,
            maps,
            arguments,
            width,
            all_lanes: Mask::MAX >> (64 - width),
            warps_per_block,
            starts_early: kernel.starts_early(),
            first_block: 0,
            warps: Vec::new(),
            registers: (0..cluster * warps_per_block).map(registers).collect(),
            blocks: (0..cluster).map(block).collect(),
            mbarriers: Vec::new(),
            cluster_phases: Vec::new(),
            order: Order::new(cluster, warps_per_block, width, cluster * program.barriers.len()),
            posts: atomics::Posts::default(),
            failure: None,
        }
    }

    fn start_cluster(&mut self, first_block: usize) {
        self.first_block = first_block;
        self.order.start_cluster();
        self.cluster_phases.clear();
        self.mbarriers = (0..self.blocks.len() * self.program.barriers.len()).map(|_| None).collect();
        for block in &mut self.blocks {
            block.shared.reset();
            block.visitors.clear();
            block.spare_registers = 0;
        }
        self.warps.clear();
        for (warp, registers) in self.registers.iter_mut().enumerate() {
            registers.undefined[..self.program.private_registers].fill(Mask::MAX);
            registers.fill(self.program.block, |_| (first_block + warp / self.warps_per_block) as u64);
            let has_inputs = if self.starts_early { 0 } else { self.all_lanes };
            self.warps.push(Progress { mask: self.all_lanes, has_inputs, ..Progress::default() });
        }
    }

    fn run_cluster(&mut self, first_block: usize) -> Result<(), String> {
        self.start_cluster(first_block);
        while self.warps.iter().any(|warp| warp.state != State::Exited) {
            let mut moved = false;
            for warp in 0..self.warps.len() {
                moved |= self.run_warp(warp).map_err(|fault| self.describe(warp, &fault))?;
            }
            if !moved {
                return Err(self.deadlock());
            }
        }
        (0..self.blocks.len()).try_for_each(|rank| self.check_exit(rank))
    }

    fn rank_of(&self, warp: usize) -> usize {
        warp / self.warps_per_block
    }

    fn warps_of(&self, rank: usize) -> std::ops::Range<usize> {
        rank * self.warps_per_block..(rank + 1) * self.warps_per_block
    }

    fn check_exit(&mut self, rank: usize) -> Result<(), String> {
        let block = self.first_block + rank;
        if self.warps[self.warps_of(rank)].iter().all(|warp| warp.has_inputs == 0) {
            return Err(format!("block {block} ends without awaiting its inputs, so later launches may overtake them"));
        }
        let is_storing = |warp: &Progress| lanes(warp.stores_pieces).any(|lane| !warp.copy_groups[lane].is_empty());
        if self.warps[self.warps_of(rank)].iter().any(is_storing) {
            return Err(format!("block {block} ends while the copy engine may still read its shared memory"));
        }
        if self.blocks[rank].visitors.is_empty() {
            return Ok(());
        }
        let mut known = self.order.blank();
        self.warps_of(rank).for_each(|warp| self.order.release(warp, self.all_lanes, &mut known));
        match self.blocks[rank].visitors.iter().find(|(stamp, _)| !known.knows(*stamp)) {
            Some(&(stamp, op)) => {
                Err(format!("block {block} may have exited before {}", self.describe_access(stamp, op)))
            }
            None => Ok(()),
        }
    }
}
