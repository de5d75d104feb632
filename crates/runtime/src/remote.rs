//! Engines that are loaded on another machine, and stand in here for those that are not.

use crate::context::Observers;
use crate::cuda::{Card, Footprint};
use crate::engine::{Kernels, Loaded, runnable_code};
use crate::inputs::Inputs;
use crate::portable::Adapter;
use crate::{Engine, Excerpt, Limits, Timing};
use hardware::{Api, Cpu};
use plan::{EngineFile, Launch};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::Duration;
use tensor::{Error, Result, Tensor};

/// The code of an error after which a machine is of no more use.
pub const LOST: &str = "machine-lost";
/// The code of an error after which one engine is of no more use, because it crashed or hung.
pub const CRASHED: &str = "engine-crashed";

pub trait Machine: Send + Sync {
    fn address(&self) -> &str;

    fn architecture(&self, kind: Kind, device: usize) -> Result<Architecture>;

    /// By default with all of the machine's threads.
    fn load(&self, file: EngineFile, threads: Option<usize>, device: usize) -> Result<Engine>;
}

/// An engine with one context. Inputs are in the plan's order.
pub trait Proxy: Send + Sync {
    fn run(&self, inputs: &[&Tensor], is_timed: bool) -> Result<(Vec<Tensor>, Vec<Timing>)>;

    fn time_runs(&self, inputs: &[&Tensor], runs: usize) -> Result<Vec<Duration>>;

    fn time_excerpt(&self, inputs: &[&Tensor], excerpt: &Excerpt, runs: usize) -> Result<Vec<Duration>>;

    fn limits(&self) -> Result<Limits>;
}

/// A kind of device.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Kind {
    Cpu,
    Cuda,
    Portable(Api),
}

/// What a build for a device is for, unless it is told.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Architecture {
    pub name: String,
    /// Whether the card is newer than that.
    pub needs_ptx: bool,
}

impl Architecture {
    pub fn of_this_machine(kind: Kind, device: usize) -> Result<Self> {
        let (name, needs_ptx) = match kind {
            Kind::Cpu => (Cpu::detect()?.name, false),
            Kind::Cuda => {
                let card = Card::open(device)?;
                card.architecture().map(|gpu| (gpu.name, !gpu.runs_on(card.capability)))?
            }
            Kind::Portable(api) => (Adapter::open(api, device)?.architecture()?.name, false),
        };
        Ok(Self { name: name.into(), needs_ptx })
    }
}

/// What an [`Engine`] tells of itself once it is loaded.
#[derive(Serialize, Deserialize)]
pub struct Facts {
    /// The position of the code that runs.
    code: usize,
    pub(crate) threads: usize,
    pub(crate) is_on_gpu: bool,
    pub(crate) device_name: String,
    /// The footprint and the speed-up of each launch.
    launches: Vec<(Option<Footprint>, f64)>,
}

impl Facts {
    pub fn of(engine: &Engine, device: usize) -> Result<Self> {
        let launches = engine.plan().launches().map(|launch| Ok((engine.footprint(launch)?, engine.speed_up(launch))));
        Ok(Self {
            code: runnable_code(engine.file(), device)?,
            threads: engine.threads(),
            is_on_gpu: engine.is_on_gpu(),
            device_name: engine.device_name(),
            launches: launches.collect::<Result<_>>()?,
        })
    }
}

pub(crate) struct Remote {
    pub facts: Facts,
    pub proxy: Box<dyn Proxy>,
}

impl Engine {
    /// Stands in for the engine that another machine has loaded from `file`.
    pub fn remote(mut file: EngineFile, facts: Facts, proxy: Box<dyn Proxy>) -> Result<Self> {
        file.code().get(facts.code).ok_or_else(misfit)?;
        file.adopt_plan_of(facts.code);
        Ok(Self::new(file, Kernels::Remote(Arc::new(Remote { facts, proxy })), Default::default()))
    }

    pub fn is_remote(&self) -> bool {
        matches!(self.0.kernels, Kernels::Remote(_))
    }
}

impl Remote {
    /// The footprint and the speed-up of one of the plan's launches.
    pub fn facts_of(&self, engine: &Loaded, launch: &Launch) -> (Option<Footprint>, f64) {
        let mut launches = engine.file.plan().launches().zip(&self.facts.launches);
        launches.find(|(own, _)| std::ptr::eq(*own, launch)).map_or((None, 1.0), |(_, facts)| *facts)
    }

    pub fn run(&self, engine: &Loaded, inputs: Inputs, observers: Observers) -> Result<Vec<Tensor>> {
        if observers.watcher.is_some() {
            return Err(needs_this_machine("checking a run kernel by kernel"));
        }
        let (outputs, timings) = self.proxy.run(&listed(engine, inputs), observers.timings.is_some())?;
        let is_known = |timing: &Timing| timing.launch < self.facts.launches.len();
        if outputs.len() != engine.file.plan().outputs.len() || !timings.iter().all(is_known) {
            return Err(misfit());
        }
        observers.timings.into_iter().for_each(|all| all.extend(&timings));
        Ok(outputs)
    }
}

pub(crate) fn listed<'a>(engine: &Loaded, inputs: Inputs<'a>) -> Vec<&'a Tensor> {
    (0..engine.file.plan().inputs.len()).map(inputs).collect()
}

fn misfit() -> Error {
    Error::internal("the other machine's reply does not fit the engine")
}

pub(crate) fn needs_this_machine(what: &str) -> Error {
    Error::unsupported(format!("{what} cannot be done on a remote machine")).help("leave out `--remote`")
}
