//! Small questions about a value's spelling, and small edits, that several passes share.

use graph::{Binary, Builder, Coordinate, Graph, Op, Type, Unary, Value};
use tensor::{DType, Expr, Result};

pub(crate) fn unary(g: &Graph, op: Unary, value: Value) -> Option<Value> {
    (*g.op(value) == Op::Unary(op)).then(|| g.operands(value)[0])
}

pub(crate) fn binary(g: &Graph, op: Binary, value: Value) -> Option<[Value; 2]> {
    (*g.op(value) == Op::Binary(op)).then(|| [g.operands(value)[0], g.operands(value)[1]])
}

/// The operands of a commutative operator, in both orders.
pub fn either_order(g: &Graph, op: Binary, value: Value) -> impl Iterator<Item = [Value; 2]> + use<> {
    binary(g, op, value).into_iter().flat_map(|[a, b]| [[a, b], [b, a]])
}

pub(crate) fn number(g: &Graph, value: Value) -> Option<f64> {
    g.as_scalar(value).map(|scalar| scalar.as_f64())
}

/// `(x, c)` where a commutative operator has one operand that is the number `c` throughout.
pub fn with_number(g: &Graph, op: Binary, value: Value) -> Option<(Value, f64)> {
    either_order(g, op, value).find_map(|[x, c]| Some((x, number(g, c)?)))
}

/// `(x, c)` where the float value is `x * c` or `x / (1 / c)`.
pub fn scaled(g: &Graph, value: Value) -> Option<(Value, f64)> {
    let divided = || binary(g, Binary::Div, value).and_then(|[x, c]| Some((x, 1.0 / number(g, c)?)));
    with_number(g, Binary::Mul, value).or_else(divided).filter(|_| g.dtype(value).is_float())
}

/// Whether `found` is `exact`, but for the rounding of a constant of `dtype`.
pub(crate) fn is_about(found: f64, exact: f64, dtype: DType) -> bool {
    let tolerance = match dtype {
        DType::BF16 => 4e-3,
        DType::F16 => 5e-4,
        DType::F32 => 2e-7,
        _ => 1e-15,
    };
    (found - exact).abs() <= tolerance * exact.abs()
}

/// Whether a gather takes all the channels at positions in an image.
pub(crate) fn samples_pixels(coordinates: &[Coordinate]) -> bool {
    matches!(coordinates, [.., Coordinate::Loaded, Coordinate::Loaded, Coordinate::Computed(channel)] if channel.has_indices())
}

/// The operand of a cast between float types of at least 16 bits.
pub fn float_cast(g: &Graph, value: Value) -> Option<Value> {
    let is_wide = |x: Value| g.dtype(x).is_float() && g.dtype(x).bits() >= 16;
    (*g.op(value) == Op::Cast).then(|| g.operands(value)[0]).filter(|&x| is_wide(x) && is_wide(value))
}

/// Whether the value is the same all along each axis but the last `varying`.
pub(crate) fn varies_only_in_last(g: &Graph, value: Value, varying: usize) -> bool {
    let (shape, repeated) = (g.shape(value), g.broadcast_axes(value));
    shape.len() >= varying && (0..shape.len() - varying).all(|axis| shape[axis].is(1) || repeated.contains(&axis))
}

/// The value behind any views and reshapes, and where the element at `index` lies in it.
pub(crate) fn follow_views(g: &Graph, mut value: Value, mut index: Vec<Expr>) -> (Value, Vec<Expr>) {
    while let Some(inner) = g.operand_index(value, &index) {
        (value, index) = (g.operands(value)[0], inner);
    }
    (value, index)
}

/// The last `count` axes, at position 0 of the others.
pub(crate) fn last_axes(g: &mut Builder, value: Value, count: usize) -> Result<Value> {
    let mut shape = g.shape(value).to_vec();
    let kept = shape.split_off(shape.len() - count);
    g.view(value, &kept, |at| [&vec![Expr::ZERO; shape.len()], at].concat())
}

/// Repeats a node on other operands, which give it another shape.
pub(crate) fn repeat_on(g: &mut Builder, value: Value, operands: &[Value], shape: &[Expr]) -> Result<Value> {
    let (op, dtype) = (g.op(value).clone(), g.dtype(value));
    g.add_node(op, operands, Type::new(dtype, shape))
}

pub(crate) fn permuted<T: Clone>(items: &[T], order: &[usize]) -> Vec<T> {
    order.iter().map(|&from| items[from].clone()).collect()
}

pub(crate) fn inverse(order: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; order.len()];
    order.iter().enumerate().for_each(|(to, &from)| inverse[from] = to);
    inverse
}
