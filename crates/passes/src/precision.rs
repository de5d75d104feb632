//! Lowers `f32` products, and the activations between them, to a 16-bit type.
//!
//! Narrowing starts at products and at tables of weights, and spreads to whatever is computed from them, unless it
//! meets a value that needs the range or the digits of `f32`. Such a value stays wide up to the next product, or
//! until a function with a bounded result.

use crate::quantized::rounding;
use crate::rebuild::{Rebuild, map_subgraphs};
use crate::residual::residual_stream;
use graph::{Binary, Graph, Op, Reduction, Type, Unary, Value};
use std::collections::HashSet;
use tensor::{DType, Error, Result};

/// A constant above this is taken for a mask or a count, whose sum with an activation would lose the activation.
const LARGEST_CONSTANT: f32 = 4096.0;
/// The least normal `f16`. A constant that is all below it is taken for an epsilon.
const SMALLEST_CONSTANT: f32 = 6.2e-5;
/// A table with more elements is taken for weights.
const LARGEST_WIDE_TABLE: i64 = 4096;
/// A pool that sums more taps might overflow.
const MOST_NARROW_TAPS: i64 = 64;

/// What is known about a value that was `f32`. An operator on several has the greatest of their kinds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    /// Still `f32`, but harmless to narrow.
    Moderate,
    Narrow,
    /// Possibly too large or too small for 16 bits.
    Wide,
    /// Computed from integers alone, such as positions: not even a product may narrow it.
    Counted,
}

/// Computes the graph's `f32` parts in `to` where that is safe. Inputs and outputs keep their types.
pub fn lower_precision(graph: &Graph, to: DType) -> Result<Graph> {
    lower_graph(graph, to, false)
}

/// Leaves residual streams and their norms in `f32`. That suits a CPU, whose products round what they copy.
pub fn lower_precision_around_residuals(graph: &Graph, to: DType) -> Result<Graph> {
    lower_graph(graph, to, true)
}

fn lower_graph(graph: &Graph, to: DType, keeps_stream: bool) -> Result<Graph> {
    if !matches!(to, DType::F16 | DType::BF16) {
        return Err(Error::invalid(format!("cannot lower the precision to {to}")).help("choose f16 or bf16"));
    }
    let (rebuild, constants) = (Rebuild::new(graph), graph::constant_values(graph));
    let rounded = graph.values().filter_map(|codes| Some(rounding(graph, codes)?.steps)).collect();
    let (kinds, stream) = (vec![None; constants.len()], keeps_stream.then(|| residual_stream(graph)));
    let mut lowering = Lowering { old: graph, rebuild, to, kinds, constants, rounded, stream };
    for value in graph.values() {
        lowering.lower(value)?;
    }
    for port in graph.outputs() {
        lowering.rebuild.attribute_to(port.value);
        let restored = lowering.restored(port.value)?;
        lowering.rebuild.set(port.value, restored);
    }
    Ok(lowering.rebuild.finish())
}

struct Lowering<'a> {
    old: &'a Graph,
    rebuild: Rebuild<'a>,
    to: DType,
    constants: Vec<bool>,
    /// `None` for a constant, or a view of one, that nobody has asked about: weights are not read needlessly.
    kinds: Vec<Option<Kind>>,
    /// What is rounded to codes, and needs more digits than they have.
    rounded: HashSet<Value>,
    stream: Option<Vec<bool>>,
}

/// Whether integers come from a product, less what zero points add to it.
fn is_sum_of_codes(g: &Graph, value: Value) -> bool {
    let earlier = |&x: &Value| matches!(g.op(x), Op::Binary(_)).then(|| g.behind_views(g.operands(x)[0]));
    std::iter::successors(Some(g.behind_views(value)), earlier)
        .take(4)
        .any(|x| matches!(g.op(x), Op::MatMul | Op::Conv { .. }))
}

impl Lowering<'_> {
    fn lower(&mut self, value: Value) -> Result<()> {
        let (old, to) = (self.old, self.to);
        let (node, keeps_stream) = (old.node(value), self.stream.is_some());
        let lower_subgraph = &|subgraph: &Graph| lower_graph(subgraph, to, keeps_stream);
        if self.constants[old.behind_views(value).index()] {
            return self.rebuild.copy(value, lower_subgraph).map(drop);
        }
        let (is_narrow, kind) = self.decide(value)?;
        self.kinds[value.index()] = Some(kind);
        if self.rebuild.is_set(value) {
            return Ok(());
        }
        self.rebuild.attribute_to(value);
        let mut operands = Vec::new();
        for (position, &operand) in node.operands.iter().enumerate() {
            let is_mask = is_narrow && matches!(node.op, Op::Attention(_)) && position == 3;
            operands.push(match old.dtype(operand) {
                DType::F32 if is_mask || node.op == Op::Cast => self.rebuild.get(operand),
                DType::F32 if is_narrow => self.narrowed(self.rebuild.get(operand))?,
                _ => self.restored(operand)?,
            });
        }
        let ty = Type::new(if is_narrow { to } else { node.ty.dtype }, node.ty.shape.clone());
        let op = map_subgraphs(&node.op, lower_subgraph)?;
        let lowered = self.rebuild.new.add_node(op, &operands, ty)?;
        self.rebuild.set(value, lowered);
        Ok(())
    }

    /// Whether the node is computed in 16 bits, and the kind of its result.
    fn decide(&mut self, value: Value) -> Result<(bool, Kind)> {
        let old = self.old;
        let node = old.node(value);
        if node.ty.dtype != DType::F32 {
            return Ok((false, Kind::Moderate));
        }
        let floats = || node.operands.iter().copied().filter(|&operand| old.dtype(operand) == DType::F32);
        if matches!(node.op, Op::MatMul | Op::Conv { .. } | Op::Attention(_)) {
            let counts = floats().take(3).any(|operand| self.kinds[operand.index()] == Some(Kind::Counted));
            return Ok(if counts { (false, Kind::Wide) } else { (true, Kind::Narrow) });
        }
        let kinds: Vec<_> = floats().map(|operand| self.kind(operand)).collect::<Result<_>>()?;
        let mut joined = kinds.iter().copied().max().unwrap_or(Kind::Moderate);
        let is_activation = |(x, &kind): (Value, &Kind)| {
            matches!(kind, Kind::Narrow | Kind::Wide) && !self.constants[old.behind_views(x).index()]
        };
        if joined == Kind::Counted && floats().zip(&kinds).any(is_activation) {
            joined = Kind::Wide;
        }
        let widened = joined.max(Kind::Wide);
        let kind = match &node.op {
            Op::Input(_) | Op::If { .. } | Op::While { .. } | Op::Result(_) | Op::Bitcast | Op::Nest(_) => Kind::Wide,
            // A kind follows from the weights, which differ between ranks, and all ranks must send the same type.
            Op::AllReduce(_) | Op::AllGather(_) => widened,
            _ if self.rounded.contains(&value) => widened,
            Op::Cast => match old.dtype(node.operands[0]) {
                from if from.is_float() => Kind::Wide,
                from if from.bits() <= 8 => Kind::Moderate,
                _ if is_sum_of_codes(old, node.operands[0]) => Kind::Wide,
                _ => Kind::Counted,
            },
            Op::Softmax
            | Op::Normalize { .. }
            | Op::Unary(Unary::Sin | Unary::Cos | Unary::Atan | Unary::Tanh | Unary::Erf | Unary::Sigmoid)
                if joined != Kind::Narrow =>
            {
                Kind::Moderate
            }
            Op::Scan(Reduction::Sum) if joined == Kind::Moderate => Kind::Counted,
            Op::Unary(Unary::Exp | Unary::Expm1) | Op::Binary(Binary::Pow) => widened,
            Op::Binary(Binary::Mul) if node.operands[0] == node.operands[1] => widened,
            Op::Reduce { reduction, .. } | Op::Scan(reduction) | Op::Scatter { combine: Some(reduction), .. }
                if matches!(reduction, Reduction::Sum | Reduction::Product) =>
            {
                widened
            }
            Op::Pool { window, reduction: Reduction::Sum | Reduction::Product }
                if window.iter().fold(1_i64, |taps, axis| taps.saturating_mul(axis.size)) > MOST_NARROW_TAPS =>
            {
                widened
            }
            Op::Gather(_) if joined == Kind::Moderate && self.is_large_table(node.operands[0]) => Kind::Narrow,
            _ => joined,
        };
        let is_kept = self.stream.as_ref().is_some_and(|stream| stream[value.index()]);
        Ok(if is_kept && kind == Kind::Narrow { (false, Kind::Moderate) } else { (kind == Kind::Narrow, kind) })
    }

    fn is_large_table(&self, value: Value) -> bool {
        self.constants[value.index()] && self.old.ty(value).element_count().usual() > LARGEST_WIDE_TABLE
    }

    fn kind(&mut self, value: Value) -> Result<Kind> {
        let source = self.old.behind_views(value);
        if let Some(kind) = self.kinds[source.index()] {
            return Ok(kind);
        }
        let constant = graph::evaluate_recipe(self.old, source)?;
        let largest = constant.elements::<f32>()?.iter().map(|x| x.abs()).filter(|x| x.is_finite()).fold(0.0, f32::max);
        let is_moderate = largest == 0.0 || (SMALLEST_CONSTANT..=LARGEST_CONSTANT).contains(&largest);
        Ok(*self.kinds[source.index()].insert(if is_moderate { Kind::Moderate } else { Kind::Wide }))
    }

    /// The counterpart of an old value, in its old type.
    fn restored(&mut self, old: Value) -> Result<Value> {
        let value = self.rebuild.get(old);
        self.rebuild.new.cast(value, self.old.dtype(old))
    }

    /// Casts before any views, so that they stay addressing of 16-bit memory. One that picks a part for each round
    /// of a loop is left out, or each round would cast the whole.
    fn narrowed(&mut self, value: Value) -> Result<Value> {
        let g = &mut self.rebuild.new;
        let picks = |x: Value| g.op(x).exprs().iter().any(|at| !at.has_indices() && at.as_const().is_none());
        let views =
            std::iter::successors(Some(value), |&x| (g.behind_views(x) != x && !picks(x)).then(|| g.operands(x)[0]));
        let mut views: Vec<_> = views.collect();
        let source = views.pop().unwrap_or(value);
        let mut narrow = g.cast(source, self.to)?;
        for view in views.into_iter().rev() {
            let (op, ty) = (g.op(view).clone(), Type::new(self.to, g.shape(view)));
            narrow = g.add_node(op, &[narrow], ty)?;
        }
        Ok(narrow)
    }
}
