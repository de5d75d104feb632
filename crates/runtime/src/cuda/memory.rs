//! Device memory, and the pinned host memory that tensors pass through. The card must have been entered.

use super::driver::{Card, Owned, Status};
use crate::device::{Memory, Span};
use cudarc::driver::sys::{self, CUdeviceptr, CUstream};
use std::ffi::c_void;
use tensor::Result;

/// The card fetches one piece of an input while the host stages the next.
const PIECE_BYTES: usize = 1 << 20;

/// A span's start, as the driver takes it.
pub(super) fn address(span: Span) -> CUdeviceptr {
    span.start.addr() as CUdeviceptr
}

pub(super) fn span_at(address: CUdeviceptr, bytes: usize) -> Span {
    Span::at(address as usize, bytes)
}

/// Uninitialised bytes on a card, at a multiple of 256.
#[derive(Default)]
pub(crate) struct Block {
    memory: Option<Owned<CUdeviceptr>>,
    bytes: usize,
}

impl Block {
    pub(super) fn new(card: &'static Card, bytes: usize) -> Result<Self> {
        let action = format!("allocate {bytes} bytes of device memory on {card}");
        // SAFETY: the two functions are a pair.
        let memory = unsafe { card.own(&action, |made| sys::cuMemAlloc_v2(made, bytes.max(1)), sys::cuMemFree_v2) }?;
        Ok(Self { memory: Some(memory), bytes })
    }

    /// The bytes are on the card when this returns.
    pub(super) fn holding(card: &'static Card, bytes: &[u8]) -> Result<Self> {
        let (block, stream) = (Self::new(card, bytes.len())?, card.stream()?);
        // SAFETY: the block is as long as the bytes, which outlive the copy.
        unsafe {
            let to = address(block.span());
            sys::cuMemcpyHtoDAsync_v2(to, bytes.as_ptr().cast(), bytes.len(), stream.handle).or_cannot(UPLOAD)?;
            sys::cuStreamSynchronize(stream.handle).or_cannot(UPLOAD)?;
        }
        Ok(block)
    }
}

impl Memory for Block {
    fn span(&self) -> Span {
        span_at(self.memory.as_ref().map_or(0, |memory| memory.handle), self.bytes)
    }
}

const UPLOAD: &str = "copy to the device";

/// Host memory that the card reads and writes while the host goes on.
#[derive(Default)]
pub(super) struct Pinned {
    memory: Option<Owned<*mut c_void>>,
    bytes: usize,
}

impl Pinned {
    /// # Safety
    /// No copy may still be using the memory.
    unsafe fn reserve(&mut self, card: &'static Card, bytes: usize) -> Result<*mut u8> {
        if bytes > self.bytes {
            *self = Self::default();
            let action = format!("allocate {bytes} bytes of pinned host memory");
            // SAFETY: the two functions are a pair.
            let memory = unsafe { card.own(&action, |made| sys::cuMemHostAlloc(made, bytes, 0), sys::cuMemFreeHost) }?;
            *self = Self { memory: Some(memory), bytes };
        }
        Ok(self.start())
    }

    fn start(&self) -> *mut u8 {
        self.memory.as_ref().map_or(std::ptr::dangling_mut(), |memory| memory.handle.cast())
    }

    /// Starts to copy `bytes` to the card.
    ///
    /// # Safety
    /// No copy may still be using this memory. `to` must have room, and stay valid until the stream has done the copy.
    pub unsafe fn upload(&mut self, card: &'static Card, bytes: &[u8], to: Span, stream: CUstream) -> Result<()> {
        // SAFETY: the caller's promises, and each piece lies within what was reserved.
        unsafe {
            let start = self.reserve(card, bytes.len())?;
            for (offset, piece) in (0..).step_by(PIECE_BYTES).zip(bytes.chunks(PIECE_BYTES)) {
                let (staged, to) = (start.add(offset), address(to) + offset as u64);
                staged.copy_from_nonoverlapping(piece.as_ptr(), piece.len());
                sys::cuMemcpyHtoDAsync_v2(to, staged.cast(), piece.len(), stream).or_cannot(UPLOAD)?;
            }
        }
        Ok(())
    }

    /// Starts to copy from the card.
    ///
    /// # Safety
    /// No copy may still be using this memory. `from` must stay valid until the stream has done the copy.
    pub unsafe fn download(&mut self, card: &'static Card, from: Span, stream: CUstream) -> Result<()> {
        if from.bytes == 0 {
            return Ok(());
        }
        // SAFETY: the caller's promises, and there is room.
        unsafe {
            let to = self.reserve(card, from.bytes)?;
            sys::cuMemcpyDtoHAsync_v2(to.cast(), address(from), from.bytes, stream).or_cannot("copy from the device")
        }
    }

    /// # Safety
    /// A download of at least `bytes` bytes must have finished.
    pub unsafe fn downloaded(&self, bytes: usize) -> &[u8] {
        // SAFETY: the caller promised it.
        unsafe { std::slice::from_raw_parts(self.start(), bytes) }
    }
}
