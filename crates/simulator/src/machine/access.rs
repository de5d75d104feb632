//! Addresses, loads and stores.

use super::Machine;
use super::report::{Fault, for_lanes};
use crate::arithmetic::extender;
use crate::memory::{CHUNK, Data, Memory, Visitor};
use crate::order::{Agent, Stamp};
use crate::program::{Index, Op, Register, Transfer};
use crate::registers::{Mask, lanes};
use kernel::{Array, Instruction, Scope};

#[derive(Clone, Copy)]
pub(super) enum Space {
    Argument(usize),
    /// Of the block of this rank.
    Shared(usize),
}

/// Bytes that are known to lie within their array.
#[derive(Clone, Copy)]
pub(super) struct Address {
    pub space: Space,
    /// Before the swizzle.
    pub byte: usize,
    pub swizzle: usize,
}

impl Address {
    pub fn plus(self, bytes: usize) -> Self {
        Self { byte: self.byte + bytes, ..self }
    }

    /// The same place in the shared memory of the block of this rank.
    pub fn in_block(self, rank: usize) -> Self {
        Self { space: Space::Shared(rank), ..self }
    }

    /// A swizzle flips the bits that number a chunk within its row by those that number the 128-byte line.
    pub fn physical(self) -> usize {
        self.byte ^ (self.byte / 128 * CHUNK) & self.swizzle.saturating_sub(CHUNK)
    }

    pub fn aligned(self, alignment: usize) -> Result<Self, String> {
        if self.byte & (alignment - 1) == 0 {
            Ok(self)
        } else {
            Err(format!("misaligned: byte {} is not a multiple of {alignment}", self.byte))
        }
    }
}

/// Who makes an access: the lane that issues it, and the agent that it counts for.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub warp: usize,
    pub lane: usize,
    pub agent: Agent,
}

impl Machine<'_> {
    pub(super) fn thread(&self, warp: usize, lane: usize) -> Origin {
        Origin { warp, lane, agent: Agent::Thread(warp * self.width + lane) }
    }

    /// Finds `bytes` bytes from an element of an argument or a shared array on.
    #[inline(always)]
    pub(super) fn locate(
        &self,
        warp: usize,
        lane: usize,
        array: Array,
        at: Index,
        bytes: usize,
    ) -> Result<Address, String> {
        let (offset, size) = (self.registers[warp].index(at, lane)?, array.dtype.size());
        let (space, start, length, swizzle) = match self.kernel.arrays[array.id].scope {
            Scope::Argument { position, .. } => {
                self.check_inputs_awaited(warp, lane, array.id)?;
                (Space::Argument(position), 0, self.arguments[position].length(), 0)
            }
            Scope::Shared { offset, length, swizzle } => {
                (Space::Shared(self.rank_of(warp)), offset, length * size, swizzle)
            }
            _ => return Err(format!("a{} has no address on a GPU", array.id)),
        };
        match usize::try_from(offset).ok().and_then(|offset| offset.checked_mul(size)) {
            Some(byte) if byte.saturating_add(bytes) <= length => Ok(Address { space, byte: start + byte, swizzle }),
            _ => Err(format!(
                "out of bounds: {bytes} bytes from element {offset} of a{}, which has {length} bytes",
                array.id
            )),
        }
    }

    #[inline(always)]
    pub(super) fn check_inputs_awaited(&self, warp: usize, lane: usize, array: usize) -> Result<(), String> {
        if self.warps[warp].has_inputs >> lane & 1 == 1 || self.kernel.arrays[array].settled {
            Ok(())
        } else {
            Err(format!("a{array} is touched before the inputs are awaited"))
        }
    }

    pub(super) fn rank_named(&self, warp: usize, lane: usize, rank: Index) -> Result<usize, String> {
        let rank = self.registers[warp].index(rank, lane)?;
        let exists = usize::try_from(rank).ok().filter(|&rank| rank < self.blocks.len());
        exists.ok_or_else(|| format!("out of bounds: the cluster has no block of rank {rank}"))
    }

    /// Notes an access that needs the block of this rank to have started, and not to have exited.
    pub(super) fn reach(&mut self, origin: Origin, rank: usize) -> Result<(), String> {
        let has_run = |warp| self.order.warp_knows(origin.warp, self.order.since_start(Agent::Warp(warp)));
        let has_met = rank == self.rank_of(origin.warp) || self.warps[origin.warp].awaited_phase.is_some();
        if !has_met && !self.warps_of(rank).any(has_run) {
            return Err(format!("block {} may not have started", self.first_block + rank));
        }
        let visit = (self.order.stamp(origin.agent), self.warps[origin.warp].op);
        let visitors = &mut self.blocks[rank].visitors;
        visitors.retain(|(Stamp { agent, .. }, _)| *agent != visit.0.agent);
        visitors.push(visit);
        Ok(())
    }

    /// Whether the warp is starting the copy engine, which sees ordinary writes only after a proxy fence.
    pub(super) fn needs_fence(&self, warp: usize) -> bool {
        use Instruction::{CopyPiece, StorePiece};
        matches!(
            self.program.ops[self.warps[warp].op],
            Op::Gpu { instruction: CopyPiece { .. } | StorePiece { .. }, .. }
        )
    }

    #[inline(always)]
    pub(super) fn visit(&mut self, origin: Origin, space: Space) -> (&mut Memory, Visitor<'_>) {
        let needs_fence = self.needs_fence(origin.warp);
        let memory = match space {
            Space::Argument(position) => &mut self.arguments[position],
            Space::Shared(rank) => &mut self.blocks[rank].shared,
        };
        let (stamp, view) = (self.order.stamp(origin.agent), self.order.view(origin.warp, origin.lane));
        (memory, Visitor { stamp, op: self.warps[origin.warp].op, view, needs_fence })
    }

    #[inline(always)]
    pub(super) fn read(&mut self, origin: Origin, address: Address, bytes: usize) -> Result<Data, String> {
        let (memory, visitor) = self.visit(origin, address.space);
        memory.read(address.physical(), bytes, &visitor).map_err(|conflict| self.race(conflict))
    }

    pub(super) fn write(&mut self, origin: Origin, address: Address, bytes: usize, data: Data) -> Result<(), String> {
        if let Space::Argument(position) = address.space
            && data.undefined != 0
            && self.arguments[position].spoiler.is_none()
        {
            let place = self.position(origin.warp, origin.lane);
            self.arguments[position].spoiler = Some(format!("{place} stored an undefined value"));
        }
        let (memory, visitor) = self.visit(origin, address.space);
        memory.write(address.physical(), bytes, data, &visitor).map_err(|conflict| self.race(conflict))
    }

    /// How many elements a lane moves.
    fn active_count(&self, warp: usize, lane: usize, transfer: &Transfer) -> Result<usize, String> {
        let all = transfer.registers.len();
        transfer
            .active
            .map_or(Ok(all), |count| Ok(self.registers[warp].index(count, lane)?.clamp(0, all as i64) as usize))
    }

    /// Calls `act` for each part of a lane's transfer that lies in one chunk.
    fn in_chunks(
        &mut self,
        warp: usize,
        lane: usize,
        transfer: &Transfer,
        act: impl Fn(&mut Self, Address, &[Register]) -> Result<(), String>,
    ) -> Result<(), String> {
        let (size, mut rest) =
            (transfer.array.dtype.size(), &transfer.registers[..self.active_count(warp, lane, transfer)?]);
        if rest.is_empty() {
            return Ok(());
        }
        let mut address = self.locate(warp, lane, transfer.array, transfer.offset, rest.len() * size)?;
        address.aligned(transfer.alignment)?;
        if address.swizzle != 0 && address.byte % CHUNK + rest.len() * size > CHUNK {
            return Err("misaligned: the access straddles two chunks of a swizzled array".into());
        }
        while !rest.is_empty() {
            let part;
            (part, rest) = rest.split_at(rest.len().min((CHUNK - address.byte % CHUNK) >> size.trailing_zeros()));
            act(self, address, part)?;
            address = address.plus(part.len() * size);
        }
        Ok(())
    }

    pub(super) fn load(&mut self, warp: usize, transfer: &Transfer) -> Result<(), Fault> {
        if transfer.active.is_some() {
            transfer.registers.iter().for_each(|&register| self.registers[warp].fill(register, |_| 0));
        }
        if let Scope::Private { length } = self.kernel.arrays[transfer.array.id].scope {
            return self.move_private(warp, transfer, length, |value, element| (value, element));
        }
        let (size, extend) = (transfer.array.dtype.size(), extender(transfer.array.dtype));
        for_lanes(self.warps[warp].mask, |lane| {
            self.in_chunks(warp, lane, transfer, |this, address, registers| {
                let data = this.read(this.thread(warp, lane), address, registers.len() * size)?;
                for (at, &register) in registers.iter().enumerate() {
                    let (bits, undefined) = data.get(at * size, size);
                    this.registers[warp].set(register, lane, extend(bits), undefined);
                }
                Ok(())
            })
        })
    }

    pub(super) fn gather(&self, warp: usize, lane: usize, registers: &[Register], size: usize) -> Data {
        let (own, mut data) = (&self.registers[warp], Data::default());
        for (at, &register) in registers.iter().enumerate() {
            data.put(at * size, size, own.get(register, lane), own.is_undefined(register, lane));
        }
        data
    }

    pub(super) fn store(&mut self, warp: usize, transfer: &Transfer) -> Result<(), Fault> {
        if let Scope::Private { length } = self.kernel.arrays[transfer.array.id].scope {
            return self.move_private(warp, transfer, length, |value, element| (element, value));
        }
        let size = transfer.array.dtype.size();
        for_lanes(self.warps[warp].mask, |lane| {
            self.in_chunks(warp, lane, transfer, |this, address, registers| {
                let data = this.gather(warp, lane, registers, size);
                this.write(this.thread(warp, lane), address, registers.len() * size, data)
            })
        })
    }

    /// `direct` turns a value's register and an element's into the target and the source.
    fn move_private(
        &mut self,
        warp: usize,
        transfer: &Transfer,
        length: usize,
        direct: impl Fn(Register, Register) -> (Register, Register),
    ) -> Result<(), Fault> {
        let mut rest = self.warps[warp].mask;
        while let Some(lane) = lanes(rest).next() {
            // The lanes that agree with this one move together.
            let registers = &self.registers[warp];
            let agree = |index: Index| {
                let own = registers.get(index.register, lane);
                registers.test(index.register, |value| value == own) & !registers.undefined[index.register]
            };
            let alike = rest & agree(transfer.offset) & transfer.active.map_or(Mask::MAX, agree) | 1 << lane;
            rest &= !alike;
            for_lanes(1 << lane, |lane| {
                let (offset, count) =
                    (self.registers[warp].index(transfer.offset, lane)?, self.active_count(warp, lane, transfer)?);
                if count > 0 && !(0..=length as i64 - count as i64).contains(&offset) {
                    return Err(format!("out of bounds: {count} elements from element {offset} of {length}"));
                }
                for (at, &value) in transfer.registers[..count].iter().enumerate() {
                    let element = self.program.private[transfer.array.id] + offset as usize + at;
                    self.warps[warp].products.touch(element)?;
                    let (to, from) = direct(value, element);
                    self.registers[warp].assign(to, from, alike);
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}
