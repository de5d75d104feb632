//! Runs a warp until it has to wait.

use super::matrices::Shape;
use super::report::{Fault, for_lanes};
use super::{Failure, Machine, State};
use crate::arithmetic::compute;
use crate::order::GROUP;
use crate::program::{Index, Op, Register};
use crate::registers::lanes;
use kernel::Instruction;

/// Whether the warp goes on to its next operation.
#[derive(PartialEq)]
pub(super) enum Flow {
    Next,
    Wait,
}

impl Machine<'_> {
    /// Returns whether the warp got anywhere.
    pub(super) fn run_warp(&mut self, warp: usize) -> Result<bool, Fault> {
        let mut moved = false;
        while self.warps[warp].state == State::Running {
            match self.program.ops.get(self.warps[warp].op) {
                None => self.warps[warp].state = State::Exited,
                Some(op) if self.execute(warp, op)? == Flow::Wait => break,
                Some(_) => self.warps[warp].op += 1,
            }
            moved = true;
        }
        Ok(moved)
    }

    fn execute(&mut self, warp: usize, op: &Op) -> Result<Flow, Fault> {
        let (progress, registers) = (&mut self.warps[warp], &mut self.registers[warp]);
        let mask = progress.mask;
        // A jump lands one before its target, since the caller then advances.
        match *op {
            Op::Compute { to, operation, operands } => compute(registers, to, operation, operands),
            Op::Assign { to, from } => registers.assign(to, from, mask),
            Op::Within { index, min, max } => {
                let outside = registers.test(index, |value| !(min..=max).contains(&(value as i64)));
                for_lanes(outside & mask & !registers.undefined[index], |lane| {
                    let rule = if min == 0 { "was promised not to be negative" } else { "overflows 32 bits" };
                    Err(format!("an index is {}, which {rule}", registers.get(index, lane) as i64))
                })?;
            }
            Op::Load(ref transfer) => self.load(warp, transfer)?,
            Op::Store(ref transfer) => self.store(warp, transfer)?,
            Op::Enter => progress.saved_masks.push(mask),
            Op::Keep { condition, exit } => {
                for_lanes(mask & registers.undefined[condition], |_| Err("the condition is undefined".into()))?;
                progress.mask &= registers.test(condition, |value| value != 0);
                progress.op = if progress.mask == 0 { exit - 1 } else { progress.op };
            }
            Op::Otherwise { exit } => {
                progress.mask = progress.saved_masks.last().expect("branches nest") & !mask;
                progress.op = if progress.mask == 0 { exit - 1 } else { progress.op };
            }
            Op::Leave => progress.mask = progress.saved_masks.pop().expect("branches nest"),
            Op::Jump(target) => progress.op = target - 1,
            Op::Fail { check, value } => {
                let value = registers.get(value, mask.trailing_zeros() as usize) as i64;
                self.failure.get_or_insert(Failure { check, value });
            }
            Op::Gpu { instruction, ref indices, ref values } => return self.issue(warp, instruction, indices, values),
        }
        Ok(Flow::Next)
    }

    fn issue(
        &mut self,
        warp: usize,
        instruction: &Instruction,
        at: &[Index],
        values: &[Register],
    ) -> Result<Flow, Fault> {
        use Instruction::*;
        let mask = self.warps[warp].mask;
        self.check_convergence(warp, instruction)?;
        match instruction {
            SyncBlock => return Ok(self.sync_block(warp)),
            SyncWarp => self.order.synchronise(warp..warp + 1),
            ClusterArrive => self.cluster_arrive(warp)?,
            ClusterWait => return self.cluster_wait(warp),
            Shuffle { .. } => self.shuffle(warp, values),
            Ballot { .. } => {
                let registers = &mut self.registers[warp];
                for_lanes(mask & registers.undefined[values[0]], |_| Err("the condition is undefined".into()))?;
                let votes = registers.test(values[0], |vote| vote != 0);
                registers.fill(values[1], |_| votes);
            }
            AtomicAdd { to, .. } => for_lanes(mask, |lane| self.atomic_add(warp, lane, to.array, at[0], values))?,
            Post { to, .. } => for_lanes(mask, |lane| self.post(warp, lane, to.array, at[0], values[0]))?,
            Poll { from, .. } => for_lanes(mask, |lane| self.poll(warp, lane, from.array, at[0], values[0]))?,
            // Any lane may be chosen, so the one that a kernel is least likely to assume is.
            Elect { .. } => self.registers[warp].fill(values[0], |lane| (lane == self.width - 1).into()),
            StoreRemote { to, barrier, .. } => {
                for_lanes(mask, |lane| self.store_remote(warp, lane, [to.array, barrier.array], at, values))?;
            }
            CopyAsync { to, from, bytes, .. } => {
                for_lanes(mask, |lane| self.copy_async(warp, lane, [to.array, from.array], at, *bytes, values[0]))?;
            }
            CommitCopies => self.commit_copies(warp),
            AwaitCopies { pending } | AwaitPieces { pending } => self.await_copies(warp, *pending),
            LoadMatrices { into, count, row, transposed } => {
                self.load_matrices(warp, into, *count, (row.array, at[1]), *transposed)?;
            }
            Mma { dtype, sums, left, right } => self.mma(warp, *dtype, [sums, left, right])?,
            WaveMma { dtype, sums, left, right } => self.wave_mma(warp, *dtype, [sums, left, right]),
            InitBarrier { barrier, arrivals } => {
                for_lanes(mask, |lane| self.init_barrier(warp, lane, barrier.array, at[0], *arrivals))?;
            }
            Arrive { barrier, bytes } => self.arrive(warp, barrier.array, at, *bytes)?,
            ArriveRemote { barrier, .. } => self.arrive(warp, barrier.array, at, 0)?,
            AwaitPhase { barrier, .. } => return self.await_phase(warp, barrier.array, at),
            CopyPiece { to, map, coordinates, barrier, multicast, .. } => for_lanes(mask, |lane| {
                let piece = self.read_piece(warp, lane, *map, &at[2..], coordinates.len())?;
                self.deliver_piece(warp, lane, &piece, [to.array, barrier.array], at, *multicast)
            })?,
            StorePiece { from, map, .. } => {
                for_lanes(mask, |lane| self.store_piece(warp, lane, from.array, *map, at))?;
                self.commit_copies(warp);
            }
            FenceAsync => self.order.fence(warp, mask),
            GroupFence => self.warps[warp].products.fence(),
            &GroupMma { dtype, columns, ref sums, ref left, ref right, adds } => {
                return self.group_mma(warp, Shape { dtype, columns, adds }, sums, [left, right], at);
            }
            GroupCommit => self.warps[warp].products.commit(self.order.tick()),
            GroupAwait { pending, settled } => self.group_await(warp, *pending, settled),
            SetRegisters { count, increases } => return self.set_registers(warp, *count, *increases),
            AwaitInputs => self.warps[warp].has_inputs |= mask,
            PrefetchMap { .. } | ReleaseNext => {}
        }
        Ok(Flow::Next)
    }

    fn check_convergence(&self, warp: usize, instruction: &Instruction) -> Result<(), Fault> {
        use Instruction::*;
        let of_group =
            matches!(instruction, GroupFence | GroupMma { .. } | GroupCommit | GroupAwait { .. } | SetRegisters { .. });
        let of_matrices = of_group || matches!(instruction, LoadMatrices { .. } | Mma { .. });
        let of_warp = matches!(
            instruction,
            SyncBlock | SyncWarp | ClusterArrive | ClusterWait | Shuffle { .. } | Ballot { .. } | Elect { .. }
        );
        let mask = self.warps[warp].mask;
        let what = match () {
            () if (of_warp || of_matrices) && mask != self.all_lanes => {
                "divergent: some lanes of the warp are elsewhere"
            }
            () if of_matrices && self.width != hardware::Gpu::WARP => "matrix instructions need warps of 32 lanes",
            () if matches!(instruction, WaveMma { .. }) && mask.count_ones() as usize != kernel::WAVE => {
                "AMD's matrix instructions need all 64 lanes of a wave"
            }
            () if of_group && warp % self.warps_per_block >= self.warps_per_block / GROUP * GROUP => {
                "the warp is not part of a whole warpgroup"
            }
            () => return Ok(()),
        };
        Err(Fault::among(mask, what))
    }

    fn shuffle(&mut self, warp: usize, operands: &[Register]) {
        let (&[value, source, into], registers) = (operands, &mut self.registers[warp]) else {
            unreachable!("a shuffle moves a scalar")
        };
        // As in `shfl.sync.idx`, only the low bits of a lane's number count.
        let fetch = |lane| {
            let from = registers.get(source, lane) as usize % self.width;
            (registers.get(value, from), registers.is_undefined(value, from) || registers.is_undefined(source, lane))
        };
        let fetched: Vec<_> = lanes(self.all_lanes).map(fetch).collect();
        fetched
            .into_iter()
            .enumerate()
            .for_each(|(lane, (bits, undefined))| registers.set(into, lane, bits, undefined));
    }
}
