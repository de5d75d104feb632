//! Rounds to codes in a few steps, where the graph spells out many.

use super::Site;
use crate::maths::convert;
use graph::{Binary, Op, Value};
use kernel::{Ty, Val};
use passes::fusion::Role;
use passes::quantized::rounding;
use tensor::DType;

/// A zero point that is scaled apart from its codes is rounded apart too, so it must stay small.
const LARGEST_SHIFT: f64 = 1024.0;

/// `Σ a·b + Σ addends + shift`.
#[derive(Default)]
struct Terms {
    products: Vec<[Value; 2]>,
    addends: Vec<Value>,
    shift: f64,
}

impl Site<'_> {
    fn is_open(&self, value: Value) -> bool {
        self.job.role(value) == Role::Inlined && !self.job.fusion.is_nested(value)
    }

    /// The value, if it is rounded codes, or such codes as floats again. `load` gives any earlier value.
    pub(super) fn rounded(&self, value: Value, load: &dyn Fn(Value) -> Val) -> Option<Val> {
        let (graph, k) = (self.graph, &self.k);
        let is_open = |x: &Value| self.is_open(*x);
        let is_widened = *graph.op(value) == Op::Cast && graph.dtype(value) == DType::F32;
        let codes = if is_widened { Some(graph.operands(value)[0]).filter(is_open)? } else { value };
        let rounding = rounding(graph, codes).filter(|rounding| rounding.between.iter().all(is_open))?;
        let follows_codes = self.job.anchored().is_some_and(|anchored| {
            graph.dtype(anchored.anchor) == DType::I32 && anchored.epilogue.contains(&rounding.steps)
        });
        let steps = if follows_codes { self.contracted(rounding.steps, load) } else { load(rounding.steps) };
        let zero = rounding.zero.map_or_else(|| steps.like(0.0), load);
        let [codes, whole] = convert::quantize(k, &steps, &zero, graph.dtype(codes));
        Some(k.keep(if is_widened { whole } else { codes }))
    }

    /// Scales, a bias and a residual as a chain of FMAs. They take longer than a short integer product does.
    fn contracted(&self, value: Value, load: &dyn Fn(Value) -> Val) -> Val {
        let mut terms = Terms::default();
        self.collect(value, &mut terms);
        let shift = (terms.shift != 0.0).then(|| Val::constant(Ty::new(DType::F32, 1), terms.shift));
        let start = terms.addends.into_iter().map(load).chain(shift).reduce(|sum, addend| sum + addend);
        let add = |sum: Option<Val>, [a, b]: [Value; 2]| {
            Some(self.k.keep(sum.map_or_else(|| load(a) * load(b), |sum| load(a).fma(load(b), sum))))
        };
        terms.products.into_iter().fold(start, add).expect("a sum has a term")
    }

    fn collect(&self, value: Value, terms: &mut Terms) {
        let graph = self.graph;
        let operands = |op: Binary, x: Value| match graph.operands(x) {
            &[a, b] if *graph.op(x) == Op::Binary(op) && self.is_open(x) && graph.as_scalar(x).is_none() => {
                Some([a, b])
            }
            _ => None,
        };
        if let Some(addends) = operands(Binary::Add, value) {
            return addends.into_iter().for_each(|addend| self.collect(addend, terms));
        }
        let Some([factor, scale]) = operands(Binary::Mul, value) else { return terms.addends.push(value) };
        let shifted = operands(Binary::Sub, factor).and_then(|[codes, zero]| {
            let shift = -graph.as_scalar(zero)?.as_f64() * graph.as_scalar(scale)?.as_f64();
            (shift.abs() <= LARGEST_SHIFT).then_some((codes, shift))
        });
        let (factor, shift) = shifted.unwrap_or((factor, 0.0));
        terms.products.push([factor, scale]);
        terms.shift += shift;
    }
}
