//! GPUs behind HIP, OpenCL and WebGPU. One runner serves all three, through a [`Driver`] for each.
#![cfg_attr(not(all(feature = "hip", feature = "opencl", feature = "webgpu")), allow(dead_code))]

mod driver;
#[cfg(feature = "hip")]
mod hip;
mod kernels;
mod limits;
mod memory;
#[cfg(feature = "opencl")]
mod opencl;
mod resident;
mod run;
mod runner;
mod trains;
#[cfg(feature = "webgpu")]
mod webgpu;

use crate::Limits;
use crate::context::Observers;
use crate::engine::Loaded;
use crate::inputs::Inputs;
use crate::repeater::Track;
use driver::Driver;
use hardware::{Api, Gpu};
use plan::EngineFile;
pub use resident::{Buffer, Queue, Resident};
use std::sync::Arc;
use std::time::Duration;
use tensor::{Error, Result, Tensor};

/// What is known of a device before it is used.
pub struct Adapter {
    pub api: Api,
    pub name: String,
    /// The best value of `--arch`, for which there may be no kernels.
    pub arch: String,
    largest_buffer: usize,
}

impl Adapter {
    /// In the order of `--device`: GPUs come before devices that only emulate one.
    pub fn all(api: Api) -> Result<Vec<&'static Self>> {
        Ok(devices(api)?.into_iter().map(|device| device.adapter()).collect())
    }

    pub fn open(api: Api, number: usize) -> Result<&'static Self> {
        open(api, number).map(|device| device.adapter())
    }

    pub fn architecture(&self) -> Result<Gpu> {
        self.api.architecture(&self.arch).map_err(|_| {
            Error::unsupported(format!("Tilewright has no kernels for {}, which is {}", self.name, self.arch))
                .help("use `--target opencl` or `--target webgpu`")
        })
    }

    /// Refuses code that it cannot run.
    pub(crate) fn require(&self, arch: &str) -> Result<()> {
        let (own, built) = (self.architecture()?, self.api.architecture(arch)?);
        if own == built || self.api != Api::Hip && own.has_f64 {
            return Ok(());
        }
        Err(Error::environment(format!("the engine is built for {arch}, which {} cannot run", self.name))
            .help(format!("build it again with `--arch {}`", own.name)))
    }
}

/// A [`Driver`], whichever it is.
pub(crate) trait AnyDevice {
    fn adapter(&self) -> &Adapter;
    /// There is an image for each of the plan's kernels.
    fn load<'a>(&'static self, file: &'a EngineFile, images: &[&'a [u8]], jobs: usize) -> Result<Arc<dyn AnyKernels>>;
    fn open_queue(&'static self) -> Result<Queue>;
}

/// An engine's code and weights on a device.
pub(crate) trait AnyKernels: Send + Sync {
    fn adapter(&self) -> &'static Adapter;
    fn runner(self: Arc<Self>, engine: &Loaded) -> Result<Box<dyn AnyRunner>>;
    fn trains(self: Arc<Self>, engine: &Loaded, inputs: Inputs, bytes: usize) -> Result<Box<dyn Track>>;
    fn measure_limits(&self) -> Result<Limits>;
}

/// A context's part on a device.
pub(crate) trait AnyRunner {
    fn run(&mut self, engine: &Loaded, inputs: Inputs, observers: Observers) -> Result<Vec<Tensor>>;
    fn time_runs(&mut self, engine: &Loaded, inputs: Inputs, runs: usize) -> Result<Vec<Duration>>;
    fn submit_on(&mut self, engine: &Loaded, lent: Lent) -> Result<Vec<Vec<usize>>>;
    fn synchronize(&mut self, engine: &Loaded) -> Result<()>;
}

/// The caller's buffers for one run, in the plan's order.
#[derive(Clone, Copy)]
pub struct Lent<'a> {
    pub inputs: &'a [Resident<'a>],
    pub outputs: &'a [&'a Buffer],
    /// Used instead of the arena.
    pub workspace: Option<&'a Buffer>,
    /// An input that the plan does not read, and which may therefore be an output too.
    pub unread: Option<usize>,
}

/// A new queue on the device with this number.
pub fn open_queue(api: Api, number: usize) -> Result<Queue> {
    open(api, number)?.open_queue()
}

fn devices(api: Api) -> Result<Vec<&'static dyn AnyDevice>> {
    fn of<D: Driver>() -> Result<Vec<&'static dyn AnyDevice>> {
        Ok(D::all()?.iter().map(|device| device as &dyn AnyDevice).collect())
    }
    match api {
        #[cfg(feature = "hip")]
        Api::Hip => of::<hip::Hip>(),
        #[cfg(feature = "opencl")]
        Api::OpenCl => of::<opencl::OpenCl>(),
        #[cfg(feature = "webgpu")]
        Api::WebGpu => of::<webgpu::WebGpu>(),
        #[allow(unreachable_patterns)]
        _ => Err(Error::environment(format!("this Tilewright was built without its {} driver", api.title())).help(
            format!("build it with `--features {}`; an engine can be built without it, given `--arch`", api.name()),
        )),
    }
}

pub(crate) fn open(api: Api, number: usize) -> Result<&'static dyn AnyDevice> {
    let (devices, title) = (devices(api)?, api.title());
    devices.get(number).copied().ok_or_else(|| match devices.len() {
        0 => Error::environment(format!("there is no {title} device")).help(
            "install the device's driver, or use `--target cpu`; an engine can be built without one, given `--arch`",
        ),
        count => Error::invalid(format!("there is no {title} device {number}, since this machine has {count}"))
            .help("`tilewright devices` lists them"),
    })
}
