//! Rounds to codes in a few steps, where the graph spells out many.

use super::Site;
use crate::maths::convert;
use graph::{Op, Value};
use kernel::Val;
use passes::fusion::Role;
use passes::quantized::rounding;
use tensor::DType;

impl Site<'_> {
    /// The value, if it is rounded codes, or such codes as floats again. `load` gives any earlier value.
    pub(super) fn rounded(&self, value: Value, load: &dyn Fn(Value) -> Val) -> Option<Val> {
        let (graph, k) = (self.graph, &self.k);
        let is_open = |x: &Value| self.job.role(*x) == Role::Inlined && !self.job.fusion.is_nested(*x);
        let is_widened = *graph.op(value) == Op::Cast && graph.dtype(value) == DType::F32;
        let codes = if is_widened { Some(graph.operands(value)[0]).filter(is_open)? } else { value };
        let rounding = rounding(graph, codes).filter(|rounding| rounding.between.iter().all(is_open))?;
        let steps = load(rounding.steps);
        let zero = rounding.zero.map_or_else(|| steps.like(0.0), load);
        let [codes, whole] = convert::quantize(k, &steps, &zero, graph.dtype(codes));
        Some(k.keep(if is_widened { whole } else { codes }))
    }
}
