//! How fast an engine's device can go.

use crate::cuda::{self, Card};
use crate::engine::{Kernels, runnable_code};
use crate::portable::AnyKernels;
use crate::remote::Remote;
use crate::{Engine, cpu};
use std::sync::Arc;
use tensor::Result;

/// The `f32` arithmetic and the memory traffic of a card, or of all of an engine's threads together.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Limits {
    pub flops_per_second: f64,
    pub bytes_per_second: f64,
}

/// A measurement takes only some tens of milliseconds.
pub struct Gauge(Subject);

enum Subject {
    Cpu(cpu::Gauge),
    Cuda(&'static Card),
    Portable(Arc<dyn AnyKernels>),
    Remote(Arc<Remote>),
}

impl Gauge {
    pub fn new(engine: &Engine) -> Result<Self> {
        Ok(Self(match &engine.0.kernels {
            Kernels::Cuda(kernels) => Subject::Cuda(kernels.card),
            Kernels::Portable(kernels) => Subject::Portable(kernels.clone()),
            Kernels::Remote(remote) => Subject::Remote(remote.clone()),
            Kernels::Cpu(_) => {
                let code = &engine.file().code()[runnable_code(engine.file(), 0)?];
                Subject::Cpu(cpu::Gauge::new(&code.arch, engine.threads())?)
            }
        }))
    }

    pub fn measure(&self) -> Result<Limits> {
        match &self.0 {
            Subject::Cpu(gauge) => Ok(gauge.measure()),
            Subject::Cuda(card) => cuda::measure_limits(card),
            Subject::Portable(kernels) => kernels.measure_limits(),
            Subject::Remote(remote) => remote.proxy.limits(),
        }
    }
}
