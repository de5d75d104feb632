//! What the plan executor needs of a device.

use crate::Timing;
use plan::{GpuGrid, Grid, Launch};
use tensor::{DType, Error, Result};

/// What a GPU's kernels report a failed check in. See [`GpuGrid`].
pub(crate) const STATUS_BYTES: usize = 16;
/// A GPU's kernels access their buffers by this many bytes at a time.
pub(crate) const POINTER_ALIGNMENT: usize = 16;
const MOST_BLOCKS: usize = i32::MAX as usize;

/// A device's memory that stays valid until the run ends, or until its buffer is placed again for writing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Span {
    pub start: *mut u8,
    pub bytes: usize,
}

impl Span {
    pub const EMPTY: Self = Self { start: std::ptr::dangling_mut(), bytes: 0 };

    pub fn of(bytes: &[u8]) -> Self {
        Self { start: bytes.as_ptr().cast_mut(), bytes: bytes.len() }
    }

    /// Memory that the host cannot reach.
    pub fn at(address: usize, bytes: usize) -> Self {
        Self { start: std::ptr::without_provenance_mut(address), bytes }
    }

    pub fn part(self, offset: usize, bytes: usize) -> Result<Self> {
        if bytes > 0 && offset.checked_add(bytes).is_none_or(|end| end > self.bytes) {
            let room = self.bytes;
            return Err(Error::internal(format!("the plan uses {bytes} bytes at {offset} of a memory of {room}")));
        }
        Ok(Self { start: self.start.wrapping_add(offset), bytes })
    }
}

/// The bytes of a dense tensor, or `usize::MAX` if they are more.
pub(crate) fn bytes_of(dtype: DType, shape: &[usize]) -> usize {
    shape.iter().fold(dtype.size(), |bytes, &dim| bytes.saturating_mul(dim))
}

/// An allocation on a device. The default is empty.
pub(crate) trait Memory: Default {
    fn span(&self) -> Span;
}

/// A launch's arguments, kept from one run to the next.
pub(crate) struct Call {
    pub pointers: Box<[*mut u8]>,
    /// The bytes at each pointer.
    pub lengths: Box<[usize]>,
    pub dims: Box<[i64]>,
    /// The values of [`plan::Grid::formulas`], of which the first is the number of tasks or blocks.
    pub grid: Box<[usize]>,
}

/// A device during one run. It may put off launches and copies, as long as it keeps the order that the plan demands.
///
/// A `step` is a position in [`crate::program::Program::instructions`].
pub(crate) trait Device {
    type Block: Memory;

    fn weights(&self) -> Span;

    /// Makes room for `bytes` in memory that the run has not used yet. The contents may be lost.
    fn reserve(&mut self, block: &mut Self::Block, bytes: usize) -> Result<()>;

    /// Makes room for `bytes` and keeps the contents.
    fn grow(&mut self, block: &mut Self::Block, bytes: usize) -> Result<()>;

    /// What a kernel is given for a buffer.
    fn pointer(&self, span: Span) -> *mut u8 {
        span.start
    }

    /// # Safety
    /// The launch must be the engine's, and `call` hold its sizes and its placed buffers.
    unsafe fn launch(&mut self, step: usize, launch: &Launch, call: &Call) -> Result<()>;

    /// # Safety
    /// The spans must be placed and of one length, and `to` writable.
    unsafe fn copy(&mut self, step: usize, from: Span, to: Span) -> Result<()>;

    /// Waits for the steps so far, and copies memory to the host.
    ///
    /// # Safety
    /// The span must be placed, written, and as long as `to`.
    unsafe fn read(&mut self, from: Span, to: &mut [u8]) -> Result<()>;

    /// Orders every later step after every earlier one.
    fn barrier(&mut self) -> Result<()> {
        Ok(())
    }

    /// In a timed run, the executor adds an entry before each launch, and the device fills in its times.
    fn timings(&mut self) -> Option<&mut Vec<Timing>>;
}

pub(crate) fn grid_of(launch: &Launch) -> Result<&GpuGrid> {
    let Grid::Gpu(grid) = &launch.grid else { return Err(Error::invalid("the engine has GPU code for a CPU launch")) };
    Ok(grid)
}

pub(crate) fn block_count(call: &Call) -> Result<u32> {
    if call.grid[0] > MOST_BLOCKS {
        return Err(Error::unsupported(format!("a kernel would have more than {MOST_BLOCKS} blocks"))
            .help("use smaller inputs"));
    }
    Ok(call.grid[0] as u32)
}

/// The error for a kernel's `status`, which is one more than the position of the check that failed.
pub(crate) fn failed_check(launch: &Launch, status: usize, value: i64) -> Error {
    match launch.checks.get(status.wrapping_sub(1)) {
        Some(check) => Error::invalid(plan::check_message(check, value)).help("check the values of the inputs"),
        None => Error::internal(format!("kernel {} returned {status}", launch.about.title)),
    }
}
