//! Sorts, scans, reductions and the other parallel primitives, on every target.
//!
//! ```no_run
//! use tilewright::primitives::{Combine, Order, Primitive, Runner};
//! use tilewright::{Options, Tensor};
//!
//! let keys = Tensor::new(&[4], vec![3_u32, 1, 3, 2])?;
//! let values = Tensor::new(&[4], vec![0.5_f32, 1.5, 2.5, 3.5])?;
//! let mut sort = Runner::new(Primitive::sort(Order::descending()), &Options::default())?;
//! assert_eq!(*sort.run(&[keys, values.clone()])?[1].elements::<f32>()?, [0.5, 2.5, 3.5, 1.5]);
//!
//! let squares = Primitive::reduce(Combine::sum()).transformed(|[x]| [x * x]);
//! assert_eq!(*Runner::new(squares, &Options::default())?.run(&[values])?[0].elements::<f32>()?, [21.0]);
//! # Ok::<(), tilewright::Error>(())
//! ```
//!
//! `docs/primitives.md` lists them, with their methods and limits.

use crate::compiler::Goal;
use crate::{DType, DeviceMemory, DeviceTensor, Error, Options, Result, Target, Tensor};
pub use ::custom::{Combine, Order, Term};
use ::primitives::Call;
pub use ::primitives::Primitive;
use runtime::portable::Lent;
pub use runtime::portable::{Buffer, Queue};
#[cfg(feature = "webgpu")]
pub use runtime::wgpu;
use std::ffi::c_void;

/// A new queue on the options' device, whose target is HIP, OpenCL or WebGPU.
pub fn queue(options: &Options) -> Result<Queue> {
    let api = options.target.and_then(Target::api).ok_or_else(|| {
        Error::invalid("only HIP, OpenCL and WebGPU have queues")
            .help("use `Runner::run` on the CPU, and `Runner::enqueue` with CUDA")
    })?;
    runtime::portable::open_queue(api, options.device.unwrap_or(0))
}

/// Compiles and runs one primitive. Its calls follow each other, so make one for each thread or stream.
///
/// The first call with some types and lengths compiles kernels, or takes them from the cache. They then serve all
/// lengths of the same class: up to 2¹⁰, 2¹⁴, 2¹⁸, 2²², 2²⁶, below 2³⁰, or up to 2³⁸.
pub struct Runner {
    primitive: Primitive,
    options: Options,
    goal: Goal,
    queue: Option<Queue>,
    least: usize,
    compiled: Vec<Compiled>,
}

struct Compiled {
    call: Call,
    engine: runtime::Engine,
    context: runtime::Context,
}

impl Runner {
    /// Follows the options' device, threads, cache and tuning records. It never lowers precision, and does not tune.
    pub fn new(primitive: Primitive, options: &Options) -> Result<Self> {
        let goal = Goal { narrow: None, ..Goal::new(options)? };
        goal.require_device(options)?;
        Ok(Self { primitive, options: options.clone(), goal, queue: None, least: 0, compiled: Vec::new() })
    }

    /// Like [`Self::new`], but all its work goes to `queue`, which stands in for the options' target and device.
    pub fn on(queue: &Queue, primitive: Primitive, options: &Options) -> Result<Self> {
        let (adapter, mut options) = (queue.adapter(), options.clone());
        (options.target, options.arch) = (Some(Target::of_api(adapter.api)), Some(adapter.architecture()?.name.into()));
        let goal = Goal { narrow: None, ..Goal::new(&options)? };
        Ok(Self { primitive, options, goal, queue: Some(queue.clone()), least: 0, compiled: Vec::new() })
    }

    /// Lets the kernels for inputs of this length serve all shorter ones too, so that those compile nothing more.
    #[must_use]
    pub fn for_lengths_up_to(self, length: usize) -> Self {
        Self { least: length, ..self }
    }

    /// Runs on tensors on the host, with the options' device. An output that comes with a count is cut to it.
    pub fn run(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let call = self.primitive.call(inputs.iter().map(|x| (x.dtype(), x.shape())), self.least, None)?;
        self.compiled(call)?.context.run(inputs)
    }

    /// The temporary storage that [`Self::enqueue`] and [`Self::submit`] need for inputs of these types and shapes.
    /// It compiles their kernels.
    pub fn workspace_bytes(&mut self, inputs: &[(DType, &[usize])]) -> Result<usize> {
        let call = self.primitive.call(inputs.iter().copied(), self.least, Some(&|_| false))?;
        self.compiled(call)?.engine.workspace_bytes(inputs)
    }

    /// Puts the primitive on `stream`, a `CUstream` or `cudaStream_t`, and returns the outputs' shapes without waiting.
    ///
    /// An output that comes with a count needs room for all items, and only that many are written. The `workspace` starts
    /// at a multiple of 256; other primitives may use it before and after. Without one, the runner keeps its own.
    ///
    /// # Safety
    /// As for [`DeviceContext::enqueue`](crate::DeviceContext::enqueue), with the workspace counted as an output. Only
    /// [`Primitive::copy_ranges`] may be given its destination as its output, and then works in place.
    #[allow(unsafe_code)]
    pub unsafe fn enqueue(
        &mut self,
        inputs: &[DeviceTensor],
        outputs: &[DeviceMemory],
        workspace: Option<DeviceMemory>,
        stream: *mut c_void,
    ) -> Result<Vec<Vec<usize>>> {
        let is_output =
            |input: usize| outputs.first().is_some_and(|output| output.address() == inputs[input].address());
        let call = self.primitive.call(inputs.iter().map(|x| (x.dtype(), x.shape())), self.least, Some(&is_output))?;
        let Compiled { engine, context, .. } = self.compiled(call)?;
        let named: Vec<_> = engine.plan().inputs.iter().map(|port| &port.name).zip(inputs.iter().cloned()).collect();
        // SAFETY: the caller's promises are the same, and a destination that is the output is not read.
        unsafe { context.enqueue_within(&named, outputs, workspace, stream) }
    }

    /// Like [`Self::enqueue`] without a workspace, but calls `allocate` with each output's position, type and shape for
    /// its memory. Outputs are cut to their counts as by [`Self::run`], for which it waits.
    ///
    /// # Safety
    /// As for [`DeviceContext::enqueue`](crate::DeviceContext::enqueue).
    #[allow(unsafe_code)]
    pub unsafe fn enqueue_allocating(
        &mut self,
        inputs: &[DeviceTensor],
        mut allocate: impl FnMut(usize, DType, &[usize]) -> Result<DeviceMemory>,
        stream: *mut c_void,
    ) -> Result<()> {
        let call = self.primitive.call(inputs.iter().map(|x| (x.dtype(), x.shape())), self.least, None)?;
        let Compiled { engine, context, .. } = self.compiled(call)?;
        let named: Vec<_> = engine.plan().inputs.iter().map(|port| &port.name).zip(inputs.iter().cloned()).collect();
        // SAFETY: the caller's promises are the same.
        unsafe { context.enqueue_allocating(&named, &mut allocate, stream) }
    }

    /// Puts the primitive on the queue of [`Self::on`], and returns the outputs' shapes without waiting.
    ///
    /// Each input lies at the start of its buffer. Outputs and the `workspace` are as for [`Self::enqueue`], and each needs
    /// a buffer of its own, except that [`Primitive::copy_ranges`] works in place if given its destination as its output.
    pub fn submit(
        &mut self,
        inputs: &[(&Buffer, DType, &[usize])],
        outputs: &[&Buffer],
        workspace: Option<&Buffer>,
    ) -> Result<Vec<Vec<usize>>> {
        if self.queue.is_none() {
            return Err(Error::invalid("the runner has no queue").help("make it with `Runner::on`"));
        }
        let is_output = |input: usize| outputs.first().is_some_and(|output| output.is(inputs[input].0));
        let call = self.primitive.call(inputs.iter().map(|x| (x.1, x.2)), self.least, Some(&is_output))?;
        let unread = call.in_place;
        self.compiled(call)?.context.submit(Lent { inputs, outputs, workspace, unread })
    }

    /// Waits for what was enqueued or submitted. Fails if it met wrong offsets, ranges or columns since the last call.
    pub fn synchronize(&mut self) -> Result<()> {
        self.compiled.iter_mut().map(|compiled| compiled.context.synchronize()).fold(Ok(()), Result::and)
    }

    fn compiled(&mut self, call: Call) -> Result<&mut Compiled> {
        let position = self.compiled.iter().position(|compiled| compiled.call == call);
        if position.is_none() {
            let file = self.goal.build(&self.primitive.graph(&call)?, &self.options)?;
            let engine = match &self.queue {
                Some(queue) => runtime::Engine::load_for(file, self.options.thread_count(), queue)
                    .map(|engine| self.options.limited(engine)),
                None => self.options.load(file),
            }?;
            self.compiled.push(Compiled { call, context: engine.context(), engine });
        }
        let position = position.unwrap_or(self.compiled.len() - 1);
        Ok(&mut self.compiled[position])
    }
}

impl std::fmt::Debug for Runner {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Runner")
            .field("primitive", &self.primitive)
            .field("arch", &self.goal.target.arch())
            .finish_non_exhaustive()
    }
}
