//! Models that take and give tensors, as the Open Inference Protocol sees them.

mod batches;
pub mod json;
mod kinds;
mod rows;

use crate::Limits;
use crate::metrics::Runs;
use crate::queue::Queue;
use crate::refusal::{Refusal, Reply};
use batches::{Batcher, Job};
pub use kinds::Kind;
use plan::Bindings;
use runtime::Engine;
use std::time::Instant;
use tensor::{Error, Form, Parameter, Result, Tensor};
use tokio::sync::oneshot;

pub const SERVER: &str = "tilewright";
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");
pub const EXTENSIONS: [&str; 2] = ["binary_tensor_data", "model_configuration"];
/// The only version of every model.
pub const VERSION: &str = "1";

pub fn refuse_loading() -> Refusal {
    Refusal::new(403, "models are named when the server starts, and are never loaded or unloaded over the network")
}

/// Ignoring these would give another answer than the one asked for.
pub fn refuse_extensions<'a>(mut parameters: impl Iterator<Item = &'a String>) -> Reply<()> {
    match parameters.find(|name| *name == "classification" || name.starts_with("shared_memory")) {
        Some(name) => Err(Refusal::bad(format!("the parameter {name:?} is not supported; leave it out"))),
        None => Ok(()),
    }
}

pub struct Port {
    pub name: String,
    pub kind: &'static Kind,
    /// A dynamic size is −1.
    pub shape: Vec<i64>,
}

fn ports(parameters: &[Parameter], tensors: &[plan::Port]) -> Result<Vec<Port>> {
    let refuse = |name: &str, what: &str| {
        Error::unsupported(format!("the protocol cannot carry {name:?}, which is {what}"))
            .help("export the model with tensors of common types as its inputs and outputs")
    };
    if let Some(other) = parameters.iter().find(|own| !matches!(own.form, Form::Tensor | Form::Strings)) {
        return Err(refuse(&other.name, "a sequence or an empty optional"));
    }
    let port = |(position, tensor): (usize, &plan::Port)| {
        let is_text = parameters.get(position).is_some_and(|own| own.form == Form::Strings);
        let kind =
            Kind::of((!is_text).then_some(tensor.dtype)).ok_or_else(|| refuse(&tensor.name, tensor.dtype.name()))?;
        // With no symbol bound, only a fixed size can be evaluated.
        let sizes = tensor.shape.iter().map(|size| Bindings::new(&[]).evaluate(size).unwrap_or(-1));
        Ok(Port {
            name: tensor.name.clone(),
            kind,
            shape: sizes.take(tensor.shape.len() - usize::from(is_text)).collect(),
        })
    };
    tensors.iter().enumerate().map(port).collect()
}

pub struct TensorModel {
    pub name: String,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    engine: Engine,
    limits: Limits,
    queue: Queue<Job>,
}

/// An input whose name, type and shape a request has given.
pub struct Declared {
    position: usize,
    pub kind: &'static Kind,
    pub shape: Vec<usize>,
    pub count: usize,
    /// The bytes that it may take in memory.
    pub room: usize,
}

/// A request's tensors, in the engine's order.
pub struct Inputs(Vec<Option<Tensor>>);

impl Inputs {
    pub fn set(&mut self, model: &TensorModel, declared: &Declared, tensor: Reply<Tensor>) -> Reply<()> {
        let name = &model.inputs[declared.position].name;
        let named = |refusal: Refusal| Refusal { message: format!("input {name:?}: {}", refusal.message), ..refusal };
        match self.0[declared.position].replace(tensor.map_err(named)?) {
            Some(_) => Err(Refusal::bad(format!("input {name:?} is given twice"))),
            None => Ok(()),
        }
    }
}

fn position(ports: &[Port], role: &str, name: &str) -> Reply<usize> {
    ports.iter().position(|port| port.name == name).ok_or_else(|| {
        let names: Vec<_> = ports.iter().map(|port| &port.name).collect();
        Refusal::bad(format!("the model's {role}s are {names:?}, and none is named {name:?}"))
    })
}

impl TensorModel {
    /// Also gives a sentence on its batches.
    pub fn start(name: &str, engine: Engine, limits: Limits, runs: Runs) -> Result<(Self, String)> {
        let plan = engine.plan();
        let (inputs, outputs) =
            (ports(&plan.signature.inputs, &plan.inputs)?, ports(&plan.signature.outputs, &plan.outputs)?);
        let most_rows = rows::most_to_join(&engine, limits.batch);
        let remark = match &most_rows {
            Ok(rows) => format!("requests are joined up to {rows} rows"),
            Err(reason) => format!("requests run one at a time, because {reason}"),
        };
        let (pending, batcher) = (runs.pending.clone(), Batcher::new(&engine, most_rows.ok(), limits, runs));
        let queue = Queue::start(limits.queue, pending, |jobs| batcher.work(&jobs))?;
        Ok((Self { name: name.into(), inputs, outputs, engine, limits, queue }, remark))
    }

    pub fn no_inputs(&self) -> Inputs {
        Inputs(vec![None; self.inputs.len()])
    }

    pub fn declare(&self, name: &str, datatype: &str, shape: &[i64]) -> Reply<Declared> {
        let position = position(&self.inputs, "input", name)?;
        let Port { kind, shape: wanted, .. } = &self.inputs[position];
        if kind.name != datatype {
            return Err(Refusal::bad(format!("input {name:?} must be {}, not {datatype:?}", kind.name)));
        }
        let fits = |(&size, &wanted): (&i64, &i64)| size >= 0 && [size, -1].contains(&wanted);
        if shape.len() != wanted.len() || !shape.iter().zip(wanted).all(fits) {
            return Err(Refusal::bad(format!("input {name:?} must have the shape {wanted:?}, not {shape:?}")));
        }
        let shape: Vec<_> = shape.iter().map(|&size| size as usize).collect();
        let count = shape.iter().fold(1_usize, |count, &size| count.saturating_mul(size));
        Ok(Declared { position, kind, shape, count, room: self.limits.body_bytes })
    }

    /// The positions of the outputs with these names, or of all if there are none.
    pub fn choose<'a>(&self, names: impl Iterator<Item = &'a str>) -> Reply<Vec<usize>> {
        let mut chosen = Vec::new();
        for name in names {
            let position = position(&self.outputs, "output", name)?;
            if chosen.contains(&position) {
                return Err(Refusal::bad(format!("output {name:?} is asked for twice")));
            }
            chosen.push(position);
        }
        Ok(if chosen.is_empty() { (0..self.outputs.len()).collect() } else { chosen })
    }

    /// Gives all outputs, in the engine's order.
    pub async fn infer(&self, Inputs(given): Inputs) -> Reply<Vec<Tensor>> {
        let present = |(tensor, port): (Option<Tensor>, &Port)| {
            tensor.ok_or_else(|| Refusal::bad(format!("input {:?} is missing", port.name)))
        };
        let inputs: Vec<_> = given.into_iter().zip(&self.inputs).map(present).collect::<Reply<_>>()?;
        let (needed, limit) = (batches::memory(&self.engine, &inputs, None)?, self.limits.workspace_bytes);
        if needed > limit {
            let message =
                format!("the run would take {needed} bytes, and the server allows {limit}; send less at a time");
            return Err(Refusal::new(413, message));
        }
        let (reply, outputs) = oneshot::channel();
        self.queue.send(Job { inputs, reply, arrived: Instant::now(), place: self.queue.place()? })?;
        Ok(outputs.await.map_err(|_| Refusal::lost())??)
    }
}
