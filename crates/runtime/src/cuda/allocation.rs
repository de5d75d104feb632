//! Device memory for callers who have no CUDA library of their own.

use super::driver::{Card, Status};
use super::memory::{Block, address};
use crate::device::Memory;
use cudarc::driver::sys;
use tensor::Result;

/// Bytes on a card, at a multiple of 256. Dropping them waits for the card.
pub struct Allocation(Block);

// SAFETY: any thread may use and free the driver's memory, and nothing here changes after it is made.
unsafe impl Send for Allocation {}
// SAFETY: as above.
unsafe impl Sync for Allocation {}

impl Allocation {
    /// Its contents are undefined.
    pub fn new(card: &'static Card, bytes: usize) -> Result<Self> {
        let _current = card.enter()?;
        Block::new(card, bytes).map(Self)
    }

    pub fn address(&self) -> u64 {
        address(self.0.span())
    }
}

impl Card {
    /// Waits for all work on the card, on every stream.
    pub fn synchronize(&self) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: the card's context is current.
        unsafe { sys::cuCtxSynchronize() }.or_cannot("wait for the device")
    }

    /// Copies to the card after all its earlier work, and waits for the copy.
    ///
    /// # Safety
    /// `to` must be memory of this card with room for the bytes.
    pub unsafe fn upload(&self, bytes: &[u8], to: u64) -> Result<()> {
        let _current = self.enter()?;
        self.synchronize()?;
        // SAFETY: the caller promised it.
        unsafe { sys::cuMemcpyHtoD_v2(to, bytes.as_ptr().cast(), bytes.len()) }.or_cannot("copy to the device")?;
        self.synchronize()
    }

    /// Copies from the card after all its earlier work.
    ///
    /// # Safety
    /// `from` must be memory of this card that is as long as `to`.
    pub unsafe fn download(&self, from: u64, to: &mut [u8]) -> Result<()> {
        let _current = self.enter()?;
        self.synchronize()?;
        // SAFETY: the caller promised it.
        unsafe { sys::cuMemcpyDtoH_v2(to.as_mut_ptr().cast(), from, to.len()) }.or_cannot("copy from the device")
    }
}
