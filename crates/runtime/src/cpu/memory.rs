//! Aligned host memory whose allocation may fail.

use super::pool::lock;
use crate::device::{Memory, Span};
use plan::ALIGNMENT;
use std::alloc::{self, Layout};
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, Weak};
use tensor::{DType, Error, Result, Tensor};

const HUGE_PAGE: usize = 2 << 20;
/// From this size on, a huge page's gain in cache and TLB hits is worth the unused part of it.
const HUGE_FROM: usize = 256 << 10;

/// Uninitialised bytes at a multiple of [`ALIGNMENT`].
pub(crate) struct Block {
    start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: a block owns its memory, as a `Vec<u8>` does.
unsafe impl Send for Block {}

impl Default for Block {
    fn default() -> Self {
        let layout = const { Layout::from_size_align(0, ALIGNMENT) }.expect("the alignment is a power of two");
        Self { start: NonNull::without_provenance(ALIGNMENT.try_into().expect("the alignment is not 0")), layout }
    }
}

impl Block {
    fn allocate(bytes: usize, alignment: usize) -> Result<Self> {
        let refused = || {
            Error::environment(format!("out of memory: cannot allocate {bytes} bytes"))
                .help("use smaller inputs, or free some memory")
        };
        let layout = Layout::from_size_align(bytes.max(1), alignment).map_err(|_| refused())?.pad_to_align();
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc(layout) }).ok_or_else(refused)?;
        Ok(Self { start, layout })
    }

    pub fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    pub fn capacity(&self) -> usize {
        self.layout.size()
    }

    /// Makes room for `bytes` in memory that serves many runs. The contents may be lost.
    pub fn reserve(&mut self, bytes: usize) -> Result<()> {
        if bytes > self.capacity() {
            *self = Self::default();
            *self = Self::allocate(bytes, if bytes < HUGE_FROM { ALIGNMENT } else { HUGE_PAGE })?;
            #[cfg(target_os = "linux")]
            if bytes >= HUGE_FROM {
                // SAFETY: the range is this block's own, and the advice does not change its contents. A system
                // without huge pages refuses it, which does no harm.
                unsafe { libc::madvise(self.start().cast(), self.capacity(), libc::MADV_HUGEPAGE) };
            }
        }
        Ok(())
    }

    /// Makes room for `bytes` and keeps the contents.
    pub fn grow(&mut self, bytes: usize) -> Result<()> {
        if bytes > self.capacity() {
            // Growing by half keeps a loop that appends linear in time.
            let larger = Self::allocate(bytes.max(self.capacity() / 2 * 3), ALIGNMENT)?;
            // SAFETY: the blocks are distinct, and both hold at least `self.capacity()` bytes.
            unsafe { larger.start().copy_from_nonoverlapping(self.start(), self.capacity()) };
            *self = larger;
        }
        Ok(())
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if self.capacity() > 0 {
            // SAFETY: a block with capacity came from `alloc` with this layout.
            unsafe { alloc::dealloc(self.start(), self.layout) };
        }
    }
}

impl Memory for Block {
    fn span(&self) -> Span {
        Span { start: self.start(), bytes: self.capacity() }
    }
}

/// A tensor with aligned memory of its own.
pub fn copy_of(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Tensor> {
    let mut block = Block::default();
    block.grow(bytes.len())?;
    // SAFETY: the block is ours and has room for the bytes.
    unsafe {
        block.start().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        Tensor::from_bytes(dtype, shape, Spare::default().lend(block, bytes.len()))
    }
}

/// A tensor with aligned memory of its own, whose `length` bytes are what `fill` writes over zeros.
pub(crate) fn filled(
    dtype: DType,
    shape: &[usize],
    length: usize,
    fill: impl FnOnce(&mut [u8]) -> Result<()>,
) -> Result<Tensor> {
    let mut block = Block::default();
    block.grow(length)?;
    // SAFETY: the block is ours and has room for the bytes, which are written before anything reads them.
    unsafe {
        block.start().write_bytes(0, length);
        fill(std::slice::from_raw_parts_mut(block.start(), length))?;
        Tensor::from_bytes(dtype, shape, Spare::default().lend(block, length))
    }
}

/// Takes back an output's memory when the caller drops it. A fresh page costs more than most kernels spend on it.
#[derive(Default)]
pub(crate) struct Spare(Arc<Mutex<Block>>);

impl Spare {
    /// The block that came back, or an empty one.
    pub fn take(&self) -> Block {
        std::mem::take(&mut *lock(&self.0))
    }

    /// Hands over the block's first `length` bytes. A block that is far too large will not come back.
    ///
    /// # Safety
    /// They must lie within the block and have been written.
    pub unsafe fn lend(&self, block: Block, length: usize) -> bytes::Bytes {
        let lender = if block.capacity() / 2 <= length.max(ALIGNMENT) { Arc::downgrade(&self.0) } else { Weak::new() };
        bytes::Bytes::from_owner(Loan { block, length, lender })
    }
}

struct Loan {
    block: Block,
    length: usize,
    lender: Weak<Mutex<Block>>,
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the caller of `Spare::lend` promised it.
        unsafe { std::slice::from_raw_parts(self.block.start(), self.length) }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if let Some(spare) = self.lender.upgrade() {
            std::mem::swap(&mut *lock(&spare), &mut self.block);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tensor_is_filled_in_place_unless_it_is_too_large() {
        let make = |length: usize| {
            filled(DType::U8, &[length], length, |bytes| {
                bytes[1] = 7;
                Ok(())
            })
        };
        assert_eq!(make(3).unwrap().bytes().to_vec(), [0_u8, 7, 0]);
        assert!(make(1 << 60).err().unwrap().message().contains("out of memory"));
    }
}
