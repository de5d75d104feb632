//! Gives a device's buffers addresses, since the executor works with those and only HIP has any of its own.

use super::driver::{Driver, Part};
use crate::device::{Memory, Span};
use plan::ALIGNMENT;
use std::collections::BTreeMap;
use std::sync::Arc;
use tensor::{Error, Result};

/// Stands for a buffer that an [`AddressSpace`] owns.
pub(super) struct Block(pub Span);

impl Default for Block {
    fn default() -> Self {
        Self(Span::EMPTY)
    }
}

impl Memory for Block {
    fn span(&self) -> Span {
        self.0
    }
}

/// No address is given twice.
pub(super) struct AddressSpace<D: Driver> {
    pub device: &'static D,
    /// By their first address, each with its length.
    buffers: BTreeMap<usize, (Arc<D::Buffer>, usize)>,
    end: usize,
}

fn room_for(bytes: usize) -> usize {
    bytes.max(1).next_multiple_of(ALIGNMENT)
}

impl<D: Driver> AddressSpace<D> {
    /// Where the first buffer starts.
    pub const START: usize = ALIGNMENT;

    pub fn new(device: &'static D) -> Self {
        Self { device, buffers: BTreeMap::new(), end: Self::START }
    }

    /// Another, which shares the buffers so far.
    pub fn branch(&self) -> Self {
        Self { buffers: self.buffers.clone(), ..*self }
    }

    pub fn largest_buffer(&self) -> usize {
        self.device.adapter().largest_buffer / ALIGNMENT * ALIGNMENT
    }

    /// It starts at the first multiple of [`ALIGNMENT`] after the previous one.
    pub fn allocate(&mut self, bytes: usize) -> Result<Block> {
        if bytes > self.largest_buffer() {
            let (name, most) = (&self.device.adapter().name, self.largest_buffer());
            return Err(Error::unsupported(format!("a buffer of {bytes} bytes is past the limit of {most} on {name}"))
                .help("use smaller inputs, or another device"));
        }
        Ok(self.adopt(self.device.allocate(room_for(bytes))?.into(), bytes))
    }

    /// Gives addresses to a buffer of at least `bytes`.
    pub fn adopt(&mut self, buffer: Arc<D::Buffer>, bytes: usize) -> Block {
        let start = self.end;
        self.buffers.insert(start, (buffer, room_for(bytes)));
        self.end += room_for(bytes);
        Block(Span::at(start, bytes))
    }

    pub fn free(&mut self, block: Block) -> Option<Arc<D::Buffer>> {
        self.buffers.remove(&block.0.start.addr()).map(|(buffer, _)| buffer)
    }

    pub fn part(&self, span: Span) -> Result<Part<'_, D::Buffer>> {
        let (address, bytes) = (span.start.addr(), span.bytes);
        match self.buffers.range(..=address).next_back() {
            Some((start, (buffer, room))) if address + bytes <= start + room && address.is_multiple_of(ALIGNMENT) => {
                Ok(Part { buffer, offset: address - start, bytes, address })
            }
            _ => Err(Error::internal(format!("{bytes} bytes at {address} are no aligned part of a device's buffer"))),
        }
    }
}
