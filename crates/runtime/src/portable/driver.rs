//! What the runner needs of an interface to GPUs.

use super::Adapter;
use crate::Limits;
use std::time::Duration;
use tensor::Result;

/// One device.
pub(super) trait Driver: Send + Sync + Sized + 'static {
    type Buffer: PartialEq + Send + Sync;
    type Kernel: Send + Sync;
    /// What orders the work. Several queues can share one.
    type Stream: Clone + PartialEq + Send + Sync;
    type Queue: Queue<Self>;

    /// They are looked for once.
    fn all() -> Result<&'static [Self]>;

    fn adapter(&self) -> &Adapter;

    /// `bytes` is a multiple of [`plan::ALIGNMENT`], and not zero.
    fn allocate(&self, bytes: usize) -> Result<Self::Buffer>;

    /// Gives a kernel for each of one or more images.
    fn load(&self, images: &[Image]) -> Result<Vec<Self::Kernel>>;

    fn stream(&self) -> Result<Self::Stream>;

    fn queue_on(&'static self, stream: Self::Stream) -> Result<Self::Queue>;

    fn queue(&'static self) -> Result<Self::Queue> {
        self.queue_on(self.stream()?)
    }

    fn measure_limits(&'static self) -> Result<Limits>;
}

/// A kernel's code, and what all its launches have in common.
#[derive(Clone, Copy, Default)]
pub(super) struct Image<'a> {
    pub bytes: &'a [u8],
    /// Of the entry point.
    pub name: &'a str,
    pub title: &'a str,
    pub buffers: usize,
    pub has_checks: bool,
}

/// Loads the images one by one.
pub(super) fn load_each<K>(images: &[Image], load: impl Fn(&Image) -> Result<K>) -> Result<Vec<K>> {
    images.iter().map(|image| load(image).map_err(|error| error.within(format!("kernel {}", image.title)))).collect()
}

/// Bytes of a buffer. They start at a multiple of [`plan::ALIGNMENT`]. On WebGPU nothing else lies before the next
/// multiple of 16.
pub(super) struct Part<'a, B> {
    pub buffer: &'a B,
    pub offset: usize,
    pub bytes: usize,
    /// No other part of any buffer that the queue has seen has it.
    pub address: usize,
}

pub(super) struct Dispatch<'a, D: Driver> {
    pub kernel: &'a D::Kernel,
    /// Not zero.
    pub blocks: u32,
    pub threads: u32,
    /// None is empty.
    pub buffers: &'a [Part<'a, D::Buffer>],
    pub dims: &'a [i64],
    /// Given if the kernel has checks.
    pub status: Option<Part<'a, D::Buffer>>,
    /// Differs between the launches that share a queue.
    pub tag: u32,
}

/// Does its work in order. No part is empty.
pub(super) trait Queue<D: Driver> {
    /// The bytes may change once it returns.
    fn write(&mut self, to: Part<D::Buffer>, bytes: &[u8]) -> Result<()>;

    /// Waits for the result.
    fn read(&mut self, from: Part<D::Buffer>, to: &mut [u8]) -> Result<()>;

    /// The parts are of one length, and do not overlap.
    fn copy(&mut self, from: Part<D::Buffer>, to: Part<D::Buffer>) -> Result<()>;

    /// # Safety
    /// The arguments must be those that the kernel was made for, and its buffers must live until it has finished.
    unsafe fn launch(&mut self, dispatch: Dispatch<D>) -> Result<()>;

    /// Notes when the device finishes the work so far.
    fn mark(&mut self) -> Result<()>;

    /// Waits, and takes the marks. Only their differences mean anything.
    fn take_marks(&mut self) -> Result<Vec<Duration>>;

    /// Lets the device start on the work so far.
    fn flush(&mut self) -> Result<()>;

    fn wait(&mut self) -> Result<()>;

    /// Lets go of what it remembers about buffers, since one is about to be freed.
    fn forget(&mut self) {}
}

/// Times `runs` calls of `submit` by the device's clock. The host does not wait between them.
pub(super) fn time_on<D: Driver, T>(
    subject: &mut T,
    queue: fn(&mut T) -> &mut D::Queue,
    runs: usize,
    mut submit: impl FnMut(&mut T) -> Result<()>,
) -> Result<Vec<Duration>> {
    // The run before the first mark keeps the device busy while the host submits the next.
    let submitted = (0..=runs).try_for_each(|_| {
        submit(subject)?;
        queue(subject).mark()?;
        queue(subject).flush()
    });
    let marks = queue(subject).take_marks();
    Ok(submitted.and(marks)?.windows(2).map(|pair| pair[1].saturating_sub(pair[0])).collect())
}
