//! Memory that knows which of its bytes are defined, and who last touched them.

use crate::order::{Stamp, View};

/// The bytes of the widest access.
pub(crate) const CHUNK: usize = 16;

/// Up to a chunk of bytes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Data {
    pub bits: u128,
    /// A bit for each byte.
    pub undefined: u16,
}

impl Data {
    const POISON: Self = Self { bits: u128::MAX, undefined: u16::MAX };

    /// The element of `size` bytes that starts at `byte`, and whether it is undefined.
    pub fn get(self, byte: usize, size: usize) -> (u64, bool) {
        ((self.bits >> (8 * byte) & low_bits(size)) as u64, self.undefined & byte_mask(byte, size) != 0)
    }

    /// Fills bytes that are still zero.
    pub fn put(&mut self, byte: usize, size: usize, bits: u64, undefined: bool) {
        self.bits |= (u128::from(bits) & low_bits(size)) << (8 * byte);
        self.undefined |= if undefined { byte_mask(byte, size) } else { 0 };
    }
}

fn low_bits(bytes: usize) -> u128 {
    u128::MAX >> (8 * (CHUNK - bytes))
}

fn byte_mask(first: usize, count: usize) -> u16 {
    u16::MAX >> (CHUNK - count) << first
}

/// Who is accessing memory.
pub(crate) struct Visitor<'a> {
    pub stamp: Stamp,
    pub op: usize,
    pub view: View<'a>,
    /// Whether ordinary writes must have been followed by a proxy fence.
    pub needs_fence: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Visit {
    pub stamp: Stamp,
    pub op: u32,
    bytes: u16,
}

/// An earlier access that is not ordered before the present one.
pub(crate) enum Conflict {
    Read(Visit),
    Write(Visit),
    Unfenced(Visit),
}

/// The accesses to a chunk that no write has covered since.
#[derive(Clone, Default)]
struct History {
    writes: Vec<Visit>,
    reads: Vec<Visit>,
    /// They race with ordinary accesses, and not with each other.
    atomics: Vec<Visit>,
}

impl Visitor<'_> {
    fn visit(&self, bytes: u16) -> Visit {
        Visit { stamp: self.stamp, op: self.op as u32, bytes }
    }

    /// Adds this visit to others that it need not follow. Whatever follows it also follows those that it does.
    #[inline(always)]
    fn join(&self, visits: &mut Vec<Visit>, bytes: u16) {
        if visits.len() == visits.capacity() {
            visits.retain(|visit| visit.bytes & !bytes != 0 || !self.view.knows(visit.stamp));
            visits.reserve(visits.len());
        }
        visits.push(self.visit(bytes));
    }

    /// Fails with a visit to any of the bytes that is not ordered before this one.
    fn follows_all(&self, visits: &[Visit], bytes: u16) -> Result<(), Visit> {
        let unordered = visits.iter().find(|visit| visit.bytes & bytes != 0 && !self.view.knows(visit.stamp));
        unordered.map_or(Ok(()), |visit| Err(*visit))
    }

    fn follows(&self, write: &Visit) -> Result<(), Conflict> {
        match self.view.knows(write.stamp) {
            false => Err(Conflict::Write(*write)),
            true if self.needs_fence && !self.view.is_fenced(write.stamp) => Err(Conflict::Unfenced(*write)),
            true => Ok(()),
        }
    }
}

/// A buffer in device memory, or a block's shared memory.
#[derive(Clone, Default)]
pub struct Memory {
    length: usize,
    bits: Vec<u128>,
    undefined: Vec<u16>,
    /// Empty unless races are looked for.
    histories: Vec<History>,
    /// The first statement that stored an undefined value here.
    pub(crate) spoiler: Option<String>,
}

impl Memory {
    pub fn undefined(length: usize) -> Self {
        let mut memory = Self::default();
        memory.grow(length);
        memory
    }

    pub fn holding(bytes: &[u8]) -> Self {
        let chunk = |bytes: &[u8]| bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u128::from(byte));
        let mut memory =
            Self { length: bytes.len(), bits: bytes.chunks(CHUNK).map(chunk).collect(), ..Self::default() };
        memory.undefined = bytes.chunks(CHUNK).map(|chunk| !byte_mask(0, chunk.len())).collect();
        memory
    }

    /// The first `length` bytes, or what keeps them from being defined.
    pub fn bytes(&self, length: usize) -> Result<Vec<u8>, String> {
        let is_undefined = |&at: &usize| at >= self.length || self.undefined[at / CHUNK] >> (at % CHUNK) & 1 == 1;
        if let Some(at) = (0..length).find(is_undefined) {
            let cause = self.spoiler.as_deref().unwrap_or("nothing wrote it");
            return Err(format!("byte {at} of {length} is undefined: {cause}"));
        }
        Ok(self.bits.iter().flat_map(|bits| bits.to_le_bytes()).take(length).collect())
    }

    pub(crate) fn length(&self) -> usize {
        self.length
    }

    pub(crate) fn grow(&mut self, length: usize) {
        self.length = self.length.max(length);
        self.bits.resize(self.length.div_ceil(CHUNK), Data::POISON.bits);
        self.undefined.resize(self.bits.len(), Data::POISON.undefined);
    }

    /// Overwrites the first `length` bytes, which both memories must have.
    pub(crate) fn copy_from(&mut self, other: &Self, length: usize) {
        for at in (0..length).step_by(CHUNK) {
            let count = (length - at).min(CHUNK);
            self.poke(at, count, other.peek(at, count));
        }
        self.spoiler.clone_from(&other.spoiler);
    }

    /// Starts or stops looking for races.
    pub(crate) fn watch(&mut self, watched: bool) {
        self.histories = vec![History::default(); if watched { self.bits.len() } else { 0 }];
    }

    /// Makes all of it undefined and untouched.
    pub(crate) fn reset(&mut self) {
        self.bits.fill(Data::POISON.bits);
        self.undefined.fill(Data::POISON.undefined);
        for history in &mut self.histories {
            history.writes.clear();
            history.reads.clear();
            history.atomics.clear();
        }
    }

    fn peek(&self, at: usize, length: usize) -> Data {
        let (chunk, byte) = (at / CHUNK, at % CHUNK);
        let undefined = self.undefined[chunk] >> byte & byte_mask(0, length);
        Data { bits: self.bits[chunk] >> (8 * byte) & low_bits(length), undefined }
    }

    fn poke(&mut self, at: usize, length: usize, data: Data) {
        let (chunk, byte) = (at / CHUNK, at % CHUNK);
        self.bits[chunk] = self.bits[chunk] & !(low_bits(length) << (8 * byte)) | data.bits << (8 * byte);
        self.undefined[chunk] = self.undefined[chunk] & !byte_mask(byte, length) | data.undefined << byte;
    }

    /// Checks that the bytes' last writes are ordered before the visitor, and leaves no trace.
    #[inline(always)]
    pub(crate) fn observe(&self, at: usize, length: usize, visitor: &Visitor) -> Result<(), Conflict> {
        let (bytes, history) = (byte_mask(at % CHUNK, length), self.histories.get(at / CHUNK));
        let writes = history.into_iter().flat_map(|history| history.writes.iter().chain(&history.atomics));
        writes.filter(|write| write.bytes & bytes != 0).try_for_each(|write| visitor.follows(write))
    }

    /// Reads within one chunk.
    #[inline(always)]
    pub(crate) fn read(&mut self, at: usize, length: usize, visitor: &Visitor) -> Result<Data, Conflict> {
        self.observe(at, length, visitor)?;
        if let Some(History { reads, .. }) = self.histories.get_mut(at / CHUNK) {
            visitor.join(reads, byte_mask(at % CHUNK, length));
        }
        Ok(self.peek(at, length))
    }

    /// Replaces bytes within one chunk by what `change` makes of them, in one step. Gives what they were.
    pub(crate) fn update(
        &mut self,
        at: usize,
        length: usize,
        visitor: &Visitor,
        change: impl FnOnce(Data) -> Data,
    ) -> Result<Data, Conflict> {
        if let Some(History { writes, reads, atomics }) = self.histories.get_mut(at / CHUNK) {
            let bytes = byte_mask(at % CHUNK, length);
            visitor.follows_all(writes, bytes).map_err(Conflict::Write)?;
            visitor.follows_all(reads, bytes).map_err(Conflict::Read)?;
            visitor.join(atomics, bytes);
        }
        let old = self.peek(at, length);
        self.poke(at, length, change(old));
        Ok(old)
    }

    /// Writes within one chunk. Writes of the same value do not race with each other.
    pub(crate) fn write(&mut self, at: usize, length: usize, data: Data, visitor: &Visitor) -> Result<(), Conflict> {
        let old = self.peek(at, length);
        if let Some(History { writes, reads, atomics }) = self.histories.get_mut(at / CHUNK) {
            let (first, bytes) = (at % CHUNK, byte_mask(at % CHUNK, length));
            visitor.follows_all(reads, bytes).map_err(Conflict::Read)?;
            visitor.follows_all(atomics, bytes).map_err(Conflict::Write)?;
            for write in writes.iter().filter(|write| write.bytes & bytes != 0) {
                let is_repeated =
                    |byte| write.bytes >> (first + byte) & 1 == 0 || old.get(byte, 1) == data.get(byte, 1);
                visitor
                    .follows(write)
                    .or_else(|conflict| (0..length).all(is_repeated).then_some(()).ok_or(conflict))?;
            }
            for visits in [&mut *writes, reads, atomics] {
                visits.retain_mut(|visit| {
                    visit.bytes &= !bytes;
                    visit.bytes != 0
                });
            }
            writes.push(visitor.visit(bytes));
        }
        self.poke(at, length, data);
        Ok(())
    }
}
