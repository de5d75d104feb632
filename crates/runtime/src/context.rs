//! Running a plan.

use crate::engine::Kernels;
use crate::inputs::{self, Inputs};
use crate::remote::{self, Remote};
use crate::{Engine, cpu, cuda, portable};
use plan::Watcher;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tensor::{Error, Result, Tensor};

/// One execution of a launch.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Timing {
    /// A position in [`plan::Plan::launches`].
    pub launch: usize,
    /// Since the start of the run.
    pub start: Duration,
    pub duration: Duration,
    /// A CPU's tasks, or a GPU's blocks.
    pub tasks: usize,
    pub flops: i64,
    pub bytes: i64,
}

/// Those who look into a run.
#[derive(Default)]
pub(crate) struct Observers<'a> {
    pub timings: Option<&'a mut Vec<Timing>>,
    pub watcher: Option<&'a mut dyn Watcher>,
}

/// The memory of one run at a time. It grows to the largest shapes seen, and stays usable after an error.
pub struct Context {
    /// Made by the first run. It comes first so that it is dropped before the engine's code.
    runner: Option<Runner>,
    engine: Engine,
    input_order: Vec<usize>,
}

pub(crate) enum Runner {
    Cpu(Box<cpu::Runner>),
    Cuda(Box<cuda::Runner>),
    Portable(Box<dyn portable::AnyRunner>),
    Remote(Arc<Remote>),
}

// SAFETY: the pointers in a runner are into its own blocks, the engine's weights or a run's inputs, and each is set
// again within a run before it is used. Any thread may use a GPU driver's handles.
unsafe impl Send for Runner {}

impl Runner {
    pub fn new(engine: &Engine) -> Result<Self> {
        Ok(match &engine.0.kernels {
            Kernels::Cpu(kernels) => Self::Cpu(cpu::Runner::new(&engine.0, kernels).into()),
            Kernels::Cuda(kernels) => Self::Cuda(cuda::Runner::new(&engine.0, kernels)?.into()),
            Kernels::Portable(kernels) => Self::Portable(kernels.clone().runner(&engine.0)?),
            Kernels::Remote(remote) => Self::Remote(remote.clone()),
        })
    }

    fn started<'a>(runner: &'a mut Option<Self>, engine: &Engine) -> Result<&'a mut Self> {
        Ok(match runner {
            Some(runner) => runner,
            none => none.insert(Self::new(engine)?),
        })
    }

    fn run(&mut self, engine: &Engine, inputs: Inputs, observers: Observers) -> Result<Vec<Tensor>> {
        match self {
            Self::Cpu(runner) => runner.run(&engine.0, inputs, observers),
            Self::Cuda(runner) => runner.run(&engine.0, inputs, observers),
            Self::Portable(runner) => runner.run(&engine.0, inputs, observers),
            Self::Remote(remote) => remote.run(&engine.0, inputs, observers),
        }
    }

    fn on_cuda(&mut self) -> Result<&mut cuda::Runner> {
        let Self::Cuda(runner) = self else {
            return Err(Error::invalid("the engine is not for CUDA, so it takes no device memory")
                .help("build it with `--target cuda`"));
        };
        Ok(runner)
    }
}

impl Context {
    pub(crate) fn new(engine: Engine) -> Self {
        Self { runner: None, engine, input_order: Vec::new() }
    }

    /// Takes the inputs and returns the outputs in the plan's order.
    pub fn run(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        inputs::check_count(self.engine.plan(), inputs.len())?;
        Runner::started(&mut self.runner, &self.engine)?.run(
            &self.engine,
            &|input| &inputs[input],
            Observers::default(),
        )
    }

    /// Takes the inputs by name. Each execution of a launch is added to `timings`, if given.
    pub fn run_named(
        &mut self,
        inputs: &[(impl AsRef<str>, Tensor)],
        timings: Option<&mut Vec<Timing>>,
    ) -> Result<Vec<Tensor>> {
        self.run_observed(inputs, Observers { timings, watcher: None })
    }

    /// Takes the inputs by name, and halts before and after each launch for `watcher`.
    pub fn run_watched(
        &mut self,
        inputs: &[(impl AsRef<str>, Tensor)],
        watcher: &mut dyn Watcher,
    ) -> Result<Vec<Tensor>> {
        self.run_observed(inputs, Observers { timings: None, watcher: Some(watcher) })
    }

    fn run_observed(&mut self, inputs: &[(impl AsRef<str>, Tensor)], observers: Observers) -> Result<Vec<Tensor>> {
        inputs::match_names(self.engine.plan(), inputs, &mut self.input_order)?;
        let runner = Runner::started(&mut self.runner, &self.engine)?;
        runner.run(&self.engine, &|input| &inputs[self.input_order[input]].1, observers)
    }

    /// Times runs that follow each other directly. A GPU keeps the inputs and outputs, and is timed by its own clock.
    pub fn time_runs(&mut self, inputs: &[(impl AsRef<str>, Tensor)], runs: usize) -> Result<Vec<Duration>> {
        inputs::match_names(self.engine.plan(), inputs, &mut self.input_order)?;
        let inputs: Inputs = &|input| &inputs[self.input_order[input]].1;
        match Runner::started(&mut self.runner, &self.engine)? {
            Runner::Cuda(runner) => runner.time_runs(&self.engine.0, inputs, runs),
            Runner::Portable(runner) => runner.time_runs(&self.engine.0, inputs, runs),
            Runner::Remote(remote) => remote.proxy.time_runs(&remote::listed(&self.engine.0, inputs), runs),
            Runner::Cpu(runner) => {
                let time = |_| -> Result<Duration> {
                    let start = Instant::now();
                    runner.run(&self.engine.0, inputs, Observers::default())?;
                    Ok(start.elapsed())
                };
                (0..runs).map(time).collect()
            }
        }
    }

    /// Puts a run of a CUDA engine on the caller's stream, and gives the outputs' shapes.
    ///
    /// # Safety
    /// The stream and the memory must be those of the primary context of the engine's device, and the memory must stay
    /// valid until the run has finished. An output may overlap nothing else.
    pub unsafe fn enqueue(
        &mut self,
        inputs: &[(impl AsRef<str>, cuda::DeviceTensor)],
        outputs: &[cuda::DeviceMemory],
        stream: *mut std::ffi::c_void,
    ) -> Result<Vec<Vec<usize>>> {
        // SAFETY: the caller's promises are the same.
        unsafe { self.enqueue_within(inputs, outputs, None, stream) }
    }

    /// Like [`Self::enqueue`], with the caller's memory as the arena if there is a `workspace`.
    ///
    /// # Safety
    /// As there, with the workspace counted as an output.
    pub unsafe fn enqueue_within(
        &mut self,
        inputs: &[(impl AsRef<str>, cuda::DeviceTensor)],
        outputs: &[cuda::DeviceMemory],
        workspace: Option<cuda::DeviceMemory>,
        stream: *mut std::ffi::c_void,
    ) -> Result<Vec<Vec<usize>>> {
        inputs::match_names(self.engine.plan(), inputs, &mut self.input_order)?;
        let runner = Runner::started(&mut self.runner, &self.engine)?.on_cuda()?;
        // SAFETY: the caller's promises are the same.
        unsafe {
            runner.enqueue(
                &self.engine.0,
                &|input| &inputs[self.input_order[input]].1,
                outputs,
                workspace,
                stream.cast(),
            )
        }
    }

    /// Like [`Self::enqueue`], but asks for each output's memory once its shape is known. An output whose shape depends
    /// on data is made in the context's own memory, and then copied on the card.
    ///
    /// # Safety
    /// As there.
    pub unsafe fn enqueue_allocating(
        &mut self,
        inputs: &[(impl AsRef<str>, cuda::DeviceTensor)],
        allocate: cuda::Allocate,
        stream: *mut std::ffi::c_void,
    ) -> Result<()> {
        inputs::match_names(self.engine.plan(), inputs, &mut self.input_order)?;
        let runner = Runner::started(&mut self.runner, &self.engine)?.on_cuda()?;
        let inputs = &|input: usize| &inputs[self.input_order[input]].1;
        // SAFETY: the caller's promises are the same.
        unsafe { runner.enqueue_allocating(&self.engine.0, inputs, allocate, stream.cast()) }
    }

    /// Puts a run on the queue that the engine was [loaded for](Engine::load_for), and gives the outputs' shapes.
    pub fn submit(&mut self, lent: portable::Lent) -> Result<Vec<Vec<usize>>> {
        let Runner::Portable(runner) = Runner::started(&mut self.runner, &self.engine)? else {
            return Err(Error::invalid("the engine is not for HIP, OpenCL or WebGPU, so it takes no queue's buffers")
                .help("make the runner with `Runner::on`"));
        };
        runner.submit_on(&self.engine.0, lent)
    }

    /// Waits for the runs that were enqueued or submitted, and reports a check that failed in any of them.
    pub fn synchronize(&mut self) -> Result<()> {
        match Runner::started(&mut self.runner, &self.engine)? {
            Runner::Portable(runner) => runner.synchronize(&self.engine.0),
            other => other.on_cuda()?.synchronize(&self.engine.0),
        }
    }
}
