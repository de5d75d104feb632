//! Asynchronous copies to and from shared memory.

use super::Machine;
use super::access::{Address, Origin, Space};
use super::lines::round_to_tf32;
use crate::memory::{CHUNK, Data};
use crate::order::Agent;
use crate::program::{Index, Register};
use crate::registers::lanes;
use crate::tensor_map;
use kernel::{Array, Scope};

/// Of a tensor copy's place in shared memory.
const PIECE_ALIGNMENT: usize = 128;

/// What a tensor copy has read.
pub(super) struct Piece {
    chunks: Vec<Data>,
    swizzle: usize,
}

impl Machine<'_> {
    pub(super) fn copy_async(
        &mut self,
        warp: usize,
        lane: usize,
        [to, from]: [Array; 2],
        at: &[Index],
        bytes: usize,
        valid: Register,
    ) -> Result<(), String> {
        let origin = Origin { warp, lane, agent: Agent::Copier(warp * self.width + lane) };
        let data = if self.registers[warp].index(Index { register: valid, constant: 0 }, lane)? != 0 {
            self.read(origin, self.locate(warp, lane, from, at[1], bytes)?.aligned(bytes)?, bytes)?
        } else {
            // The source must be aligned even if nothing is read from it.
            let byte = (self.registers[warp].index(at[1], lane)? as usize).wrapping_mul(from.dtype.size());
            Address { space: Space::Argument(0), byte, swizzle: 0 }.aligned(bytes)?;
            Data::default()
        };
        self.write(origin, self.locate(warp, lane, to, at[0], bytes)?.aligned(bytes)?, bytes, data)
    }

    pub(super) fn commit_copies(&mut self, warp: usize) {
        let (progress, time) = (&mut self.warps[warp], self.order.tick());
        progress.copy_groups.resize_with(self.width, Default::default);
        lanes(progress.mask).for_each(|lane| progress.copy_groups[lane].push_back(time));
    }

    pub(super) fn await_copies(&mut self, warp: usize, pending: usize) {
        let progress = &mut self.warps[warp];
        for lane in lanes(progress.mask) {
            if let Some(groups) = progress.copy_groups.get_mut(lane)
                && let Some(time) = groups.drain(..groups.len().saturating_sub(pending)).next_back()
            {
                self.order.copied[warp * self.width + lane] = time;
            }
        }
    }

    pub(super) fn store_remote(
        &mut self,
        warp: usize,
        lane: usize,
        [to, barrier]: [Array; 2],
        at: &[Index],
        values: &[Register],
    ) -> Result<(), String> {
        let (size, rank) = (to.dtype.size(), self.rank_named(warp, lane, at[2])?);
        let bytes = values.len() * size;
        let to = self.locate(warp, lane, to, at[0], bytes)?.aligned(bytes)?;
        let (origin, number) = self.open_transfer(warp, lane, barrier, at[1], rank)?;
        self.write(origin, to.in_block(rank), bytes, self.gather(warp, lane, values, size))?;
        self.count(number, warp, 0, -(bytes as i64))
    }

    /// Begins a transfer that reports to a barrier of the block of this rank. Also gives the barrier's number.
    fn open_transfer(
        &mut self,
        warp: usize,
        lane: usize,
        array: Array,
        at: Index,
        rank: usize,
    ) -> Result<(Origin, usize), String> {
        let barrier = self.barrier_address(warp, lane, array, at)?.in_block(rank);
        let origin = Origin { warp, lane, agent: Agent::Barrier(self.barrier_number(barrier)?) };
        self.reach(origin, rank)?;
        Ok((origin, self.open_barrier(origin, barrier)?))
    }

    /// For each chunk of a piece, the place and the number of its bytes that lie within the map.
    /// `operands` are `rank` coordinates and then the im2col offsets.
    fn locate_piece(
        &self,
        warp: usize,
        lane: usize,
        map: usize,
        operands: &[Index],
        rank: usize,
    ) -> Result<Vec<Option<(Address, usize)>>, String> {
        let map = self.maps.get(map).ok_or("there is no such tensor map")?;
        let position = map.argument as usize;
        let is_source = |scope: &Scope| matches!(scope, Scope::Argument { position: own, .. } if *own == position);
        let array = self.kernel.arrays.iter().position(|array| is_source(&array.scope));
        self.check_inputs_awaited(warp, lane, array.ok_or("the tensor map names no argument")?)?;
        let operands = operands.iter().map(|&index| self.registers[warp].index(index, lane));
        let operands = operands.collect::<Result<Vec<_>, _>>()?;
        let (size, mut chunks) = (i64::from(map.element_bytes), Vec::new());
        for row in tensor_map::rows(map, &operands[..rank], &operands[rank..])? {
            for byte in (operands[0] * size..(operands[0] + tensor_map::row_length(map)) * size).step_by(CHUNK) {
                let bytes = (map.sizes[0] * size - byte).clamp(0, CHUNK as i64) as usize;
                let byte = row.filter(|_| byte >= 0 && bytes > 0).map(|row| (row + byte) as usize);
                let length = self.arguments[position].length();
                if let Some(byte) = byte.filter(|byte| byte + bytes > length) {
                    return Err(format!("out of bounds: the tensor map reaches byte {byte} of {length}"));
                }
                chunks.push(byte.map(|byte| (Address { space: Space::Argument(position), byte, swizzle: 0 }, bytes)));
            }
        }
        Ok(chunks)
    }

    pub(super) fn read_piece(
        &mut self,
        warp: usize,
        lane: usize,
        map: usize,
        operands: &[Index],
        rank: usize,
    ) -> Result<Piece, String> {
        let (places, origin) = (self.locate_piece(warp, lane, map, operands, rank)?, self.thread(warp, lane));
        let read = |place: Option<_>| place.map_or(Ok(Data::default()), |(from, bytes)| self.read(origin, from, bytes));
        let (mut chunks, map) = (places.into_iter().map(read).collect::<Result<Vec<_>, _>>()?, &self.maps[map]);
        for chunk in chunks.iter_mut().filter(|_| map.rounds_to_tf32) {
            let word = |at: u32| u128::from(round_to_tf32((chunk.bits >> (32 * at)) as u32)) << (32 * at);
            chunk.bits = (0..4).map(word).sum();
        }
        Ok(Piece { chunks, swizzle: map.swizzle as usize })
    }

    /// The start of a piece of `chunks` in shared memory.
    fn shared_piece(
        &self,
        origin: Origin,
        array: Array,
        at: Index,
        [chunks, swizzle]: [usize; 2],
    ) -> Result<Address, String> {
        let start = self.locate(origin.warp, origin.lane, array, at, chunks * CHUNK)?.aligned(PIECE_ALIGNMENT)?;
        if start.swizzle != swizzle {
            return Err(format!("the tensor map swizzles {swizzle} bytes, but the array {}", start.swizzle));
        }
        Ok(start)
    }

    pub(super) fn store_piece(
        &mut self,
        warp: usize,
        lane: usize,
        from: Array,
        map: usize,
        at: &[Index],
    ) -> Result<(), String> {
        let places = self.locate_piece(warp, lane, map, &at[1..], at.len() - 1)?;
        let origin = Origin { warp, lane, agent: Agent::Copier(warp * self.width + lane) };
        let from = self.shared_piece(origin, from, at[0], [places.len(), self.maps[map].swizzle as usize])?;
        self.warps[warp].stores_pieces |= 1 << lane;
        for (chunk, place) in places.into_iter().enumerate() {
            let data = self.read(origin, from.plus(chunk * CHUNK), CHUNK)?;
            match place {
                Some((to, CHUNK)) => self.write(origin, to, CHUNK, data)?,
                Some(_) => return Err("a stored row must end at a multiple of 16 bytes".into()),
                None => {}
            }
        }
        Ok(())
    }

    pub(super) fn deliver_piece(
        &mut self,
        warp: usize,
        lane: usize,
        piece: &Piece,
        [to, barrier]: [Array; 2],
        at: &[Index],
        multicast: bool,
    ) -> Result<(), String> {
        let (bytes, own) = (piece.chunks.len() * CHUNK, self.rank_of(warp));
        let to = self.shared_piece(self.thread(warp, lane), to, at[0], [piece.chunks.len(), piece.swizzle])?;
        for rank in if multicast { 0..self.blocks.len() } else { own..own + 1 } {
            let (origin, number) = self.open_transfer(warp, lane, barrier, at[1], rank)?;
            for (at, &chunk) in piece.chunks.iter().enumerate() {
                self.write(origin, to.in_block(rank).plus(at * CHUNK), CHUNK, chunk)?;
            }
            self.inform(number, warp, 1 << lane);
            self.count(number, warp, 0, -(bytes as i64))?;
        }
        Ok(())
    }
}
