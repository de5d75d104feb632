//! One piece of work for a card, put on a stream or into a graph. The card must have been entered.

use super::driver::{Card, Status, fetch};
use super::external::External;
use cudarc::driver::sys;
use std::ffi::c_void;
use std::ptr::null_mut;
use tensor::{Error, Result};

pub(super) struct Kernel<'a> {
    pub function: sys::CUfunction,
    pub blocks: u32,
    pub threads: u32,
    pub shared_bytes: u32,
    /// Whether it waits for the kernels before it by itself.
    pub starts_early: bool,
    /// The parameters, in this order. A narrower one is in the low bytes of its word.
    pub pointers: &'a [u64],
    pub maps: Vec<sys::CUtensorMap>,
    pub scalars: &'a [u64],
}

impl Kernel<'_> {
    fn parameters(&self) -> Vec<*mut c_void> {
        fn addresses<T>(values: &[T]) -> impl Iterator<Item = *mut c_void> {
            values.iter().map(|value| std::ptr::from_ref(value).cast_mut().cast())
        }
        addresses(self.pointers).chain(addresses(&self.maps)).chain(addresses(self.scalars)).collect()
    }
}

pub(super) enum Work<'a> {
    Kernel(Kernel<'a>),
    Copy { from: u64, to: u64, bytes: usize },
    External(External<'a>),
}

impl Work<'_> {
    /// # Safety
    /// A kernel's parameters must be those that it takes, and all memory must stay valid until the work is done.
    pub unsafe fn submit(&self, stream: sys::CUstream) -> Result<()> {
        let kernel = match *self {
            Self::Kernel(ref kernel) => kernel,
            // SAFETY: the caller promised it.
            Self::External(ref call) => return unsafe { call.submit(stream) },
            Self::Copy { from, to, bytes } => {
                // SAFETY: the caller promised it.
                return unsafe { sys::cuMemcpyDtoDAsync_v2(to, from, bytes, stream) }.or_cannot("copy on the device");
            }
        };
        let mut early = sys::CUlaunchAttribute {
            id: sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
            pad: [0; 4],
            value: sys::CUlaunchAttributeValue { programmaticStreamSerializationAllowed: 1 },
        };
        let config = sys::CUlaunchConfig {
            gridDimX: kernel.blocks,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: kernel.threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: kernel.shared_bytes,
            hStream: stream,
            attrs: &mut early,
            numAttrs: kernel.starts_early.into(),
        };
        // SAFETY: the caller vouches for the parameters, which the driver copies before it returns.
        unsafe { sys::cuLaunchKernelEx(&config, kernel.function, kernel.parameters().as_mut_ptr(), null_mut()) }
            .or_cannot("launch a kernel")
    }

    /// Adds a node without edges.
    ///
    /// # Safety
    /// The graph must be valid, and whenever it is launched the conditions of [`Self::submit`] must hold.
    pub unsafe fn add_to(&self, card: &Card, graph: sys::CUgraph) -> Result<sys::CUgraphNode> {
        const ACTION: &str = "add to a CUDA graph";
        match *self {
            Self::External(_) => Err(Error::internal("a library's call is captured, not added")),
            Self::Kernel(ref kernel) => {
                let mut parameters = kernel.parameters();
                let node = sys::CUDA_KERNEL_NODE_PARAMS {
                    func: kernel.function,
                    gridDimX: kernel.blocks,
                    gridDimY: 1,
                    gridDimZ: 1,
                    blockDimX: kernel.threads,
                    blockDimY: 1,
                    blockDimZ: 1,
                    sharedMemBytes: kernel.shared_bytes,
                    kernelParams: parameters.as_mut_ptr(),
                    extra: null_mut(),
                    kern: null_mut(),
                    ctx: null_mut(),
                };
                // SAFETY: the caller vouches for the parameters, which the driver copies before it returns.
                unsafe { fetch(ACTION, |made| sys::cuGraphAddKernelNode_v2(made, graph, null_mut(), 0, &node)) }
            }
            Self::Copy { from, to, bytes } => {
                let node = row_copy(from, to, bytes);
                // SAFETY: the caller vouches for the memory.
                unsafe {
                    fetch(ACTION, |made| sys::cuGraphAddMemcpyNode(made, graph, null_mut(), 0, &node, card.context()))
                }
            }
        }
    }
}

/// A graph takes only copies of three dimensions.
fn row_copy(from: u64, to: u64, bytes: usize) -> sys::CUDA_MEMCPY3D {
    let mut copy = std::mem::MaybeUninit::<sys::CUDA_MEMCPY3D>::zeroed();
    let device = sys::CUmemorytype::CU_MEMORYTYPE_DEVICE;
    // SAFETY: zero is valid for every field but these two.
    let unset = unsafe {
        (&raw mut (*copy.as_mut_ptr()).srcMemoryType).write(device);
        (&raw mut (*copy.as_mut_ptr()).dstMemoryType).write(device);
        copy.assume_init()
    };
    sys::CUDA_MEMCPY3D { srcDevice: from, dstDevice: to, WidthInBytes: bytes, Height: 1, Depth: 1, ..unset }
}
