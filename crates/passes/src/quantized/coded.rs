//! Finds the codes behind a value.

use super::patterns::{is_code, rounding};
use crate::pattern::{float_cast, follow_views};
use crate::rewrite::or_decline;
use graph::{Binary, Builder, Op, Type, Unary, Value};
use tensor::{DType, Expr, Result, shape};

/// How many operators may lie between codes and what they stand for.
const LONGEST_PATH: usize = 12;

/// `(codes - zero) * scale`. All three have one shape, and the last two are `f32`.
#[derive(Clone, Copy)]
pub(super) struct Coded {
    pub codes: Value,
    pub zero: Value,
    pub scale: Value,
}

pub(super) fn filled(g: &mut Builder, like: Value, number: f64) -> Result<Value> {
    let (number, shape) = (g.scalar(DType::F32, number), g.shape(like).to_vec());
    g.broadcast(number, &shape)
}

pub(super) fn is_number(g: &Builder, value: Value, number: f64) -> bool {
    g.as_scalar(value).is_some_and(|known| known.as_f64() == number)
}

/// A view of what lies behind the value's own views, so that it is plain which axes it repeats.
pub(super) fn view_of(
    g: &mut Builder,
    value: Value,
    shape: &[Expr],
    index: impl Fn(&[Expr]) -> Vec<Expr>,
) -> Result<Value> {
    if let Some(number) = g.as_scalar(value) {
        let number = g.scalar(g.dtype(value), number);
        return g.broadcast(number, shape);
    }
    let (source, index) = follow_views(g, value, index(&shape::axes(shape)));
    g.view(source, shape, |_| index)
}

/// Repeats a view, a reshape or a pool on an operand of any type.
pub(super) fn moved_like(g: &mut Builder, model: Value, x: Value) -> Result<Value> {
    g.add_node(g.op(model).clone(), &[x], Type::new(g.dtype(x), g.shape(model)))
}

/// `round(steps) + zero` as codes of this type.
pub(super) fn quantize(g: &mut Builder, steps: Value, zero: Value, to: DType) -> Result<Value> {
    let rounded = g.unary(Unary::Round, steps)?;
    let sum = if is_number(g, zero, 0.0) { rounded } else { g.add(rounded, zero)? };
    g.cast(sum, to)
}

impl Coded {
    pub fn of(g: &mut Builder, value: Value) -> Result<Option<Self>> {
        Self::within(g, value, LONGEST_PATH)
    }

    fn within(g: &mut Builder, value: Value, steps: usize) -> Result<Option<Self>> {
        let (steps, operands, shape) =
            (or_decline!(steps.checked_sub(1)), g.operands(value).to_vec(), g.shape(value).to_vec());
        Ok(Some(match (g.op(value).clone(), &operands[..]) {
            (Op::Cast, &[codes]) if is_code(g.dtype(codes)) && g.dtype(value).size() > g.dtype(codes).size() => {
                Self { codes, zero: filled(g, codes, 0.0)?, scale: filled(g, codes, 1.0)? }
            }
            (Op::Cast, &[x]) if float_cast(g, value).is_some() => return Self::within(g, x, steps),
            (Op::View(_) | Op::Reshape, &[x]) => {
                or_decline!(Self::within(g, x, steps)?).map(|part| moved_like(g, value, part))?
            }
            (Op::Binary(Binary::Sub), &[x, zero]) => {
                let inner = or_decline!(Self::within(g, x, steps)?.filter(|inner| is_number(g, inner.scale, 1.0)));
                let zero = g.cast(zero, DType::F32)?;
                Self { zero: if is_number(g, inner.zero, 0.0) { zero } else { g.add(inner.zero, zero)? }, ..inner }
            }
            (Op::Binary(Binary::Mul), &[a, b]) if g.dtype(value).is_float() => {
                let (inner, scale) = match Self::within(g, a, steps)? {
                    Some(inner) => (inner, b),
                    None => (or_decline!(Self::within(g, b, steps)?), a),
                };
                let scale = g.cast(scale, DType::F32)?;
                Self { scale: if is_number(g, inner.scale, 1.0) { scale } else { g.mul(inner.scale, scale)? }, ..inner }
            }
            (Op::Binary(Binary::Div), &[x, divisor]) if g.dtype(value).is_float() => {
                let (inner, divisor) = (or_decline!(Self::within(g, x, steps)?), g.cast(divisor, DType::F32)?);
                Self { scale: g.div(inner.scale, divisor)?, ..inner }
            }
            (Op::Concat(axis), _) => {
                let parts =
                    operands.iter().map(|&part| Self::within(g, part, steps)).collect::<Result<Option<Vec<_>>>>()?;
                let parts = or_decline!(
                    parts.filter(|parts| parts.iter().all(|part| g.dtype(part.codes) == g.dtype(parts[0].codes)))
                );
                let mut join = |pick: fn(&Self) -> Value| {
                    let own: Vec<_> = parts.iter().map(pick).collect();
                    match g.as_scalar(own[0]).filter(|first| own.iter().all(|&part| g.as_scalar(part) == Some(*first)))
                    {
                        Some(_) => view_of(g, own[0], &shape, <[Expr]>::to_vec),
                        None => g.concat(&own, axis),
                    }
                };
                Self { codes: join(|part| part.codes)?, zero: join(|part| part.zero)?, scale: join(|part| part.scale)? }
            }
            _ => return Ok(None),
        }))
    }

    fn map(self, mut change: impl FnMut(Value) -> Result<Value>) -> Result<Self> {
        Ok(Self { codes: change(self.codes)?, zero: change(self.zero)?, scale: change(self.scale)? })
    }

    /// What it stands for, in `f32`.
    pub fn value(self, g: &mut Builder) -> Result<Value> {
        let codes = g.cast(self.codes, DType::F32)?;
        let centered = if is_number(g, self.zero, 0.0) { codes } else { g.sub(codes, self.zero)? };
        if is_number(g, self.scale, 1.0) { Ok(centered) } else { g.mul(centered, self.scale) }
    }

    /// The same numbers with bytes of the other sign. Where the codes are rounded, they are rounded to those at once.
    /// A NaN, for which the standard names no code, then gets another.
    pub fn flipped(self, g: &mut Builder) -> Result<Self> {
        let (to, shift) = if g.dtype(self.codes) == DType::I8 { (DType::U8, 128) } else { (DType::I8, -128) };
        Ok(Self { codes: flip(g, self.codes, to, shift)?, zero: g.binary_with(Binary::Add, self.zero, shift)?, ..self })
    }
}

fn flip(g: &mut Builder, codes: Value, to: DType, shift: i64) -> Result<Value> {
    if let (Op::View(_) | Op::Reshape, &[x]) = (g.op(codes), g.operands(codes)) {
        return flip(g, x, to, shift).and_then(|flipped| moved_like(g, codes, flipped));
    }
    let Some(rounding) = rounding(g, codes) else {
        let bits = g.bitcast(codes, to)?;
        return g.binary_with(Binary::Xor, bits, shift);
    };
    let zero = rounding.zero.map_or_else(|| filled(g, codes, 0.0), Ok)?;
    let zero = g.binary_with(Binary::Add, zero, shift)?;
    quantize(g, rounding.steps, zero, to)
}
