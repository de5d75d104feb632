//! Buffers that stay on a device from one run to the next, and the queue that orders the work on them.

use super::driver::{Driver, Part, Queue as _};
use super::memory::AddressSpace;
use super::{Adapter, AnyKernels};
use crate::device::bytes_of;
use plan::EngineFile;
use std::any::Any;
use std::fmt;
use std::sync::Arc;
use tensor::{DType, Error, Result, Tensor};

/// A device of HIP, OpenCL or WebGPU, and the order of the work on it. Clones are the same queue.
#[derive(Clone)]
pub struct Queue(pub(crate) Arc<dyn AnyQueue>);

/// Memory on the device of a [`Queue`]. Clones are the same memory.
#[derive(Clone)]
pub struct Buffer {
    queue: Queue,
    /// The driver's.
    memory: Arc<dyn Any + Send + Sync>,
    bytes: usize,
}

/// A dense row-major tensor at the start of a buffer.
pub type Resident<'a> = (&'a Buffer, DType, &'a [usize]);

pub(crate) trait AnyQueue: Any + Send + Sync {
    fn adapter(&self) -> &'static Adapter;
    fn load<'a>(&self, file: &'a EngineFile, images: &[&'a [u8]], jobs: usize) -> Result<Arc<dyn AnyKernels>>;
    fn allocate(&self, bytes: usize) -> Result<Arc<dyn Any + Send + Sync>>;
    fn write(&self, to: &Buffer, bytes: &[u8]) -> Result<()>;
    fn read(&self, from: &Buffer, to: &mut [u8]) -> Result<()>;
}

pub(super) struct Line<D: Driver> {
    pub device: &'static D,
    pub stream: D::Stream,
}

impl<D: Driver> Clone for Line<D> {
    fn clone(&self) -> Self {
        Self { device: self.device, stream: self.stream.clone() }
    }
}

impl<D: Driver> Line<D> {
    pub fn into_queue(self) -> Queue {
        Queue(Arc::new(self))
    }

    /// The driver's own of a buffer, which must have been made for this.
    pub fn memory_of(&self, buffer: &Buffer) -> Result<Arc<D::Buffer>> {
        let is_own = |line: &&Self| std::ptr::eq(line.device, self.device) && line.stream == self.stream;
        let memory = buffer.queue.line().ok().filter(is_own).and_then(|_| buffer.memory.clone().downcast().ok());
        memory.ok_or_else(|| Error::invalid("the buffer is another queue's").help("make it with the runner's queue"))
    }
}

impl<D: Driver> AnyQueue for Line<D> {
    fn adapter(&self) -> &'static Adapter {
        self.device.adapter()
    }

    fn load<'a>(&self, file: &'a EngineFile, images: &[&'a [u8]], jobs: usize) -> Result<Arc<dyn AnyKernels>> {
        super::kernels::load(self.device, Some(self.stream.clone()), file, images, jobs)
    }

    fn allocate(&self, bytes: usize) -> Result<Arc<dyn Any + Send + Sync>> {
        let mut memory = AddressSpace::new(self.device);
        memory.allocate(bytes).map(|block| memory.free(block).expect("it was just allocated") as _)
    }

    fn write(&self, to: &Buffer, bytes: &[u8]) -> Result<()> {
        let part = Part { buffer: &*self.memory_of(to)?, offset: 0, bytes: bytes.len(), address: 0 };
        self.device.queue_on(self.stream.clone())?.write(part, bytes)
    }

    fn read(&self, from: &Buffer, to: &mut [u8]) -> Result<()> {
        let part = Part { buffer: &*self.memory_of(from)?, offset: 0, bytes: to.len(), address: 0 };
        self.device.queue_on(self.stream.clone())?.read(part, to)
    }
}

impl Queue {
    #[doc(hidden)]
    pub fn adapter(&self) -> &'static Adapter {
        self.0.adapter()
    }

    /// Memory whose contents are undefined.
    pub fn allocate(&self, bytes: usize) -> Result<Buffer> {
        Ok(Buffer { queue: self.clone(), memory: self.0.allocate(bytes)?, bytes })
    }

    /// A buffer with a copy of the tensor's elements.
    pub fn upload(&self, tensor: &Tensor) -> Result<Buffer> {
        let buffer = self.allocate(tensor.bytes().len())?;
        buffer.write(tensor).map(|()| buffer)
    }

    pub(super) fn line<D: Driver>(&self) -> Result<&Line<D>> {
        (&*self.0 as &dyn Any).downcast_ref().ok_or_else(|| {
            Error::invalid(format!("the queue is {}'s, and the memory is not", self.adapter().api.title()))
                .help("use a queue of the interface that made the memory")
        })
    }

    pub(super) fn adopt<D: Driver>(&self, memory: D::Buffer, bytes: usize) -> Result<Buffer> {
        self.line::<D>().map(|_| Buffer { queue: self.clone(), memory: Arc::new(memory), bytes })
    }
}

impl Buffer {
    /// How many bytes it holds.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Copies the tensor's elements to its start, after the queue's earlier work. WebGPU copies whole words of four
    /// bytes, so it clears the rest of the last one.
    pub fn write(&self, tensor: &Tensor) -> Result<()> {
        match self.room_for(tensor.dtype(), tensor.shape())? {
            0 => Ok(()),
            _ => self.queue.0.write(self, tensor.bytes()),
        }
    }

    /// Waits for the queue's earlier work, and copies a tensor from its start.
    pub fn read(&self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        crate::cpu::filled(dtype, shape, self.room_for(dtype, shape)?, |bytes| {
            if bytes.is_empty() { Ok(()) } else { self.queue.0.read(self, bytes) }
        })
    }

    /// Whether one is a clone of the other.
    #[doc(hidden)]
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.memory, &other.memory)
    }

    /// The bytes of a tensor, which must fit.
    pub(super) fn room_for(&self, dtype: DType, shape: &[usize]) -> Result<usize> {
        let bytes = bytes_of(dtype, shape);
        if bytes > self.bytes {
            return Err(Error::invalid(format!(
                "{dtype}{shape:?} takes {bytes} bytes, but its buffer has {}",
                self.bytes
            ))
            .help("check the shape, or use a larger buffer"));
        }
        Ok(bytes)
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Queue").field("device", &self.adapter().name).finish_non_exhaustive()
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Buffer").field("bytes", &self.bytes).finish_non_exhaustive()
    }
}
