//! The trait by which an outside library claims patterns of a graph, and is called for them.
#![warn(missing_docs)]

mod exchange;
mod pattern;

#[doc(hidden)]
pub use exchange::{Collective, Exchange, Shard};
pub use pattern::{Activation, Device, Operand, Operation, Pattern, Window};
use std::ffi::c_void;
use tensor::Result;

/// Code outside the engine that can compute some of its products, convolutions or attentions.
pub trait Library: Send + Sync {
    /// How engines, tuning records and the cache refer to it: up to 32 ASCII letters, digits, `-` and `.`.
    fn name(&self) -> &str;

    /// Accepts or declines a pattern during a build, which may be on a machine without the device.
    ///
    /// A declined pattern is offered again with fewer of the operators that follow it, and then with its inputs copied
    /// into their [plain layouts](Operation). The engine's own kernels do whatever is left out.
    fn claim(&self, pattern: &Pattern) -> Option<Claim>;

    /// Is called when an engine that needs the library is loaded. An error says what this machine lacks.
    fn open(&self) -> Result<()> {
        Ok(())
    }

    /// Gets ready for a claimed pattern at the sizes of a run, none of which is zero. Each context does so the first
    /// time that it meets these sizes. It may time trial runs on `call`, and wait for the stream.
    ///
    /// # Safety
    /// As for [`Routine::run`].
    unsafe fn prepare(&self, pattern: &Pattern, call: &Call) -> Result<Box<dyn Routine>>;
}

/// A library's way to compute one pattern at fixed sizes.
pub trait Routine: Send {
    /// Writes the output. On a GPU it only adds work to the stream, which may be capturing a CUDA graph. That graph is
    /// then replayed without another call.
    ///
    /// # Safety
    /// `call` must hold memory for the pattern that the routine was prepared for. On a GPU, the memory's CUDA context
    /// must be current.
    unsafe fn run(&mut self, call: &Call) -> Result<()>;
}

/// What a library asks for when it accepts a pattern.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Claim {
    /// The size of [`Call::workspace`].
    pub workspace_bytes: usize,
}

impl Claim {
    /// A claim that comes with scratch memory from the engine's arena.
    pub fn with_workspace(workspace_bytes: usize) -> Self {
        Self { workspace_bytes }
    }
}

/// The first element of each of a [`Pattern`]'s operands. On a GPU these are device pointers at multiples of 16.
///
/// The output and the workspace overlap nothing else. A constant keeps its address as long as the routine lives.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Call<'a> {
    /// One for each of [`Pattern::inputs`].
    pub inputs: &'a [*const u8],
    /// Null if the pattern has none.
    pub bias: *const u8,
    /// Null if the pattern has none.
    pub addend: *const u8,
    /// Its contents start undefined.
    pub output: *mut u8,
    /// Starts at a multiple of 256. Nothing stays in it from one call to the next.
    pub workspace: *mut u8,
    /// What the [`Claim`] asked for.
    pub workspace_bytes: usize,
    /// A `CUstream`, or null on the CPU.
    pub stream: *mut c_void,
    /// The most threads that a call on the CPU may use.
    pub threads: usize,
}

impl<'a> Call<'a> {
    /// `pointers` are those of [`Pattern::operands`], and then the workspace's.
    #[doc(hidden)]
    pub fn new<N>(pattern: &Pattern<N>, pointers: &'a [*const u8], workspace_bytes: usize) -> Self {
        let (inputs, rest) = pointers.split_at(pattern.inputs.len());
        let mut rest = rest.iter().copied();
        let mut next = |exists: bool| exists.then(|| rest.next()).flatten().unwrap_or_default();
        Self {
            inputs,
            bias: next(pattern.bias.is_some()),
            addend: next(pattern.addend.is_some()),
            output: next(true).cast_mut(),
            workspace: next(true).cast_mut(),
            workspace_bytes,
            stream: std::ptr::null_mut(),
            threads: 1,
        }
    }
}

/// Whether a [`Library::name`] is one word in a kernel's title and in a tuning record.
#[doc(hidden)]
pub fn is_valid_name(name: &str) -> bool {
    (1..=32).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
}
