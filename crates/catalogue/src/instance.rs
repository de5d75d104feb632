//! A problem with its operands and its graph.

use crate::data::Distribution;
use crate::problem::{Definition, Operand, Problem};
use graph::{Builder, Graph, Type};
use hardware::{Gpu, Target};
use tensor::{Error, Result, Tensor, shape};

/// The most that one operand or result may take.
const MOST_BYTES: f64 = (16_u64 << 30) as f64;

pub struct Instance {
    pub(crate) definition: Box<dyn Definition>,
    /// Those that are packed too.
    pub operands: Vec<(String, Tensor)>,
    pub graph: Graph,
    /// The one that was asked for, with `tf32` on or off as the problem's type says.
    pub target: Target,
}

fn bytes(size: usize, shape: &[usize]) -> f64 {
    shape.iter().fold(size as f64, |bytes, &size| bytes * size as f64)
}

/// Refuses a tensor that is too large, before any arithmetic on its sizes can overflow.
pub(crate) fn require_room(name: &str, size: usize, shape: &[usize]) -> Result<()> {
    if bytes(size, shape) > MOST_BYTES {
        return Err(Error::unsupported(format!("{name} of shape {shape:?} would take more than 16 GiB")));
    }
    Ok(())
}

impl Problem {
    /// What its operands take, if it is valid.
    pub(crate) fn operand_bytes(&self) -> f64 {
        let operands = (self.operation.define)(self).map(|definition| definition.operands()).unwrap_or_default();
        operands.iter().map(|operand| bytes(operand.dtype.size(), &operand.shape)).sum()
    }
}

impl Instance {
    /// The error says why no kernel can run the problem.
    pub fn new(problem: &Problem, target: &Target, distribution: Distribution, seed: u64) -> Result<Self> {
        let definition = (problem.operation.define)(problem)?;
        let target = match (target, definition.types().is_tf32) {
            (Target::Cuda(gpu), uses_tf32) => Target::Cuda(Gpu { uses_tf32, ..*gpu }),
            (_, true) => return Err(Error::unsupported("tf32 needs an NVIDIA GPU").help("add `--target cuda`")),
            (other, false) => *other,
        };
        let wanted = definition.operands();
        wanted.iter().try_for_each(|operand| require_room(&operand.name, operand.dtype.size(), &operand.shape))?;
        let (mut g, mut random) = (Builder::new(), fastrand::Rng::with_seed(seed));
        g.set_source(problem.operation.name);
        let (mut operands, mut values) = (Vec::new(), Vec::new());
        for operand in wanted {
            let tensor = distribution.fill(&operand, random.fork())?;
            let Operand { name, dtype, shape, is_packed, .. } = operand;
            let ty = Type::new(dtype, shape::from_sizes(&shape));
            values.push(if is_packed { g.constant(tensor.clone()) } else { g.input(&name, ty) });
            operands.push((name, tensor));
        }
        for (position, result) in definition.build(&mut g, &values)?.into_iter().enumerate() {
            g.output(&format!("result_{position}"), result);
        }
        Ok(Self { definition, operands, graph: g.finish(), target })
    }

    /// The operands that a run is given, in the graph's order.
    pub fn inputs(&self) -> Vec<Tensor> {
        let is_input = |name: &str| self.graph.inputs().iter().any(|port| port.name == name);
        self.operands.iter().filter(|(name, _)| is_input(name)).map(|(_, tensor)| tensor.clone()).collect()
    }

    pub(crate) fn result_shapes(&self) -> impl Iterator<Item = Vec<usize>> {
        let sizes = |port: &graph::Port| shape::to_sizes(self.graph.shape(port.value)).expect("all sizes are fixed");
        self.graph.outputs().iter().map(sizes)
    }

    pub fn flops(&self) -> f64 {
        self.definition.flops()
    }

    /// Of the operands and the results, each counted once.
    pub fn bytes(&self) -> f64 {
        let results = self.result_shapes().map(|shape| bytes(self.definition.types().result.size(), &shape));
        self.operands.iter().map(|(_, tensor)| tensor.bytes().len() as f64).chain(results).sum()
    }
}
