//! An operator with its schedules, and the importer's view of several.

use crate::lower::{Scheduler, lower};
use crate::{Attribute, Definition, Schedule};
use graph::{Graph, Type};
use hardware::Target;
use onnx::{Call, Registry};
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};
use tensor::{Error, Result, Tensor, shape};

type Define = dyn Fn(&Definition) -> Result<()> + Send + Sync;

/// A definition and its schedules, under an ONNX domain and name. It serves every version of that domain.
#[derive(Clone)]
pub struct Operator {
    domain: String,
    name: String,
    define: Arc<Define>,
    on_cpu: Vec<Scheduler>,
    on_gpu: Vec<Scheduler>,
}

impl Operator {
    /// `define` is called for each node of this operator, whenever a model is checked or built.
    pub fn new(domain: &str, name: &str, define: impl Fn(&Definition) -> Result<()> + Send + Sync + 'static) -> Self {
        let domain = onnx::canonical_domain(domain).into();
        Self { domain, name: name.into(), define: Arc::new(define), on_cpu: Vec::new(), on_gpu: Vec::new() }
    }

    /// Adds steps to a stage's schedule for CPUs. A stage without one is compiled as built-in operators are.
    #[must_use]
    pub fn on_cpu(mut self, stage: &str, schedule: impl Fn(&mut Schedule) + Send + Sync + 'static) -> Self {
        self.on_cpu.push((stage.into(), Arc::new(schedule)));
        self
    }

    /// Like [`Self::on_cpu`], for GPUs.
    #[must_use]
    pub fn on_gpu(mut self, stage: &str, schedule: impl Fn(&mut Schedule) + Send + Sync + 'static) -> Self {
        self.on_gpu.push((stage.into(), Arc::new(schedule)));
        self
    }

    /// What the definition means, found slowly by the reference interpreter, without any schedule or compiler.
    pub fn interpret(&self, inputs: &[Tensor], attributes: &[(&str, Attribute)]) -> Result<Vec<Tensor>> {
        let call = Call {
            label: self.name.clone(),
            inputs: inputs.iter().map(|x| Some(Type::new(x.dtype(), shape::from_sizes(x.shape())))).collect(),
            attributes: attributes.iter().map(|(name, value)| (name.to_string(), value.clone())).collect(),
        };
        graph::interpret(&self.instantiate(&call, None)?, inputs)
    }

    /// The graph of one use, with the schedules for `target`.
    #[doc(hidden)]
    pub fn instantiate(&self, call: &Call, target: Option<Target>) -> Result<Graph> {
        let definition = Definition { call, state: Default::default() };
        (self.define)(&definition)?;
        let schedules = target.map(|target| match target {
            Target::Cpu(_) => (&self.on_cpu[..], target),
            Target::Cuda(_) | Target::Portable(..) => (&self.on_gpu[..], target),
        });
        lower(&definition.finish()?, call, schedules)
    }
}

impl fmt::Debug for Operator {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Operator").field("domain", &self.domain).field("name", &self.name).finish_non_exhaustive()
    }
}

/// The operators of one import.
#[doc(hidden)]
pub struct Registered {
    operators: Vec<Operator>,
    target: Target,
    texts: Mutex<Vec<String>>,
}

impl Registered {
    pub fn new(operators: &[Operator], target: Target) -> Self {
        Self { operators: operators.into(), target, texts: Mutex::default() }
    }

    fn named(&self, domain: &str, name: &str) -> Vec<&Operator> {
        self.operators.iter().filter(|operator| operator.domain == domain && operator.name == name).collect()
    }
}

impl Registry for Registered {
    fn defines(&self, domain: &str, name: &str) -> bool {
        !self.named(domain, name).is_empty()
    }

    fn instantiate(&self, domain: &str, name: &str, call: &Call) -> Result<Graph> {
        let [operator] = self.named(domain, name)[..] else {
            return Err(Error::invalid("the operator is registered more than once").help("keep one in the options"));
        };
        // The importer would otherwise advise exporting the model again.
        let advised = |error: Error| match error.remedy() {
            Some(_) => error,
            None => error.help("change the custom operator, or the node that uses it"),
        };
        let graph = operator.instantiate(call, Some(self.target)).map_err(advised)?;
        self.texts.lock().unwrap_or_else(PoisonError::into_inner).push(format!("{domain:?} {name:?} {graph:#}"));
        Ok(graph)
    }

    fn instantiated(&self) -> Vec<String> {
        self.texts.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
