//! What Hopper's pipelines share: warps that produce or consume, and the stages that pass between them.

use super::fragments::GROUP_WARPS;
use hardware::Gpu;
use kernel::{BlockShape, Builder, Instruction, Mutable, Val};
use tensor::{DType, Expr};

/// The registers of one scheduler, which has every fourth warp, for each lane.
const SCHEDULER_REGISTERS: usize = Gpu::REGISTERS / GROUP_WARPS / Gpu::WARP;

/// For each thread, when a multiprocessor holds this many warps.
pub(super) fn registers_of(warps: usize) -> usize {
    (SCHEDULER_REGISTERS / warps.div_ceil(GROUP_WARPS) / 8 * 8).min(255)
}

/// A block's warps. The consumers come first, in whole warpgroups.
#[derive(Clone, Copy)]
pub(super) struct Roles {
    pub consumers: usize,
    pub producers: usize,
    /// How many blocks fit a multiprocessor.
    pub resident: usize,
}

impl Roles {
    /// The registers of the consumers and of the producers, if these are a warpgroup that hands some over.
    pub fn moved_registers(&self) -> Option<[usize; 2]> {
        match (self.resident, self.consumers / GROUP_WARPS) {
            (1, 2) => Some([232, 40]),
            (1, 3) => Some([160, 32]),
            _ => None,
        }
    }

    pub fn warps(&self) -> usize {
        self.consumers + if self.moved_registers().is_some() { GROUP_WARPS } else { self.producers }
    }

    /// Of a consumer.
    pub fn registers(&self) -> usize {
        self.moved_registers().map_or_else(|| registers_of(self.resident * self.warps()), |moved| moved[0])
    }

    pub fn block_shape(&self, cluster: usize) -> BlockShape {
        BlockShape { threads: self.warps() * Gpu::WARP, cluster, resident: Some(self.resident) }
    }

    /// The thread's warp. A shuffle lets the compiler see that the lanes agree, and use its uniform registers.
    pub fn warp(k: &Builder, thread: &Expr) -> Val {
        k.from_lane(&Val::index(thread.floor_div(Gpu::WARP)).cast(DType::I32), &Val::index(0))
    }

    /// Runs `body` in one thread of the producer with this number.
    pub fn in_producer(&self, k: &Builder, warp: &Val, producer: usize, body: impl FnOnce()) {
        k.when(warp.equals((self.consumers + producer) as i64), || k.in_one_lane(body));
    }

    /// Parts the warps for good. A consumer is given its number.
    pub fn split(&self, k: &Builder, warp: &Val, consume: impl FnOnce(&Expr), produce: impl FnOnce()) {
        let set_registers = |role: usize| {
            let moved = self.moved_registers();
            moved.inspect(|moved| k.issue(Instruction::SetRegisters { count: moved[role], increases: role == 0 }));
        };
        let consumer = || {
            set_registers(0);
            consume(&k.index_of(warp.clone(), 0, self.consumers - 1));
        };
        k.branch(warp.lt(self.consumers as i64), consumer, || {
            set_registers(1);
            produce();
        });
    }
}

/// Goes round the stages, without the divisions that would lengthen every step.
#[derive(Clone)]
pub(super) struct Cursor<'a> {
    k: &'a Builder,
    stages: usize,
    pub stage: Mutable,
    /// Of the number of times that the stage was filled before.
    parity: Mutable,
}

impl<'a> Cursor<'a> {
    pub fn at(k: &'a Builder, stages: usize, step: &Expr) -> Self {
        let [stage, parity] = [step.modulo(stages), step.floor_div(stages).modulo(2)]
            .map(|at| k.mutable(Val::index(at).cast(DType::I32)));
        Self { k, stages, stage, parity }
    }

    /// Gives the stage and its parity, and moves on.
    pub fn next(&self) -> (Expr, Expr) {
        let k = self.k;
        let now = (k.index_of(Val::clone(&self.stage), 0, self.stages - 1), k.index_of(Val::clone(&self.parity), 0, 1));
        let wraps = k.keep(self.stage.equals(self.stages as i64 - 1));
        k.set(&self.stage, wraps.select(&self.stage.like(0), &*self.stage + 1_i64));
        k.set(&self.parity, &*self.parity ^ wraps.cast(DType::I32));
        now
    }
}
