//! The rule that each operator's operands and result obey.

use crate::{Binary, Coordinate, Graph, Mask, Op, Reduction, Type, Unary, WindowAxis};
use tensor::expr::Name;
use tensor::{DType, Error, Expr, Result};

/// What is wrong, as the end of a sentence about the operator.
type Verdict = std::result::Result<(), &'static str>;

fn need(holds: bool, otherwise: &'static str) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise) }
}

pub(crate) fn check(op: &Op, operands: &[&Type], result: &Type) -> Result<()> {
    if let Op::Primitive(primitive) = op {
        primitive.result_types(operands)?;
    }
    variables(op, operands, result).and_then(|()| rule(op, operands, result)).map_err(|fault| {
        let operands: Vec<_> = operands.iter().map(|ty| ty.to_string()).collect();
        Error::invalid(format!("{} of ({}) cannot give {result}: {fault}", op.name(), operands.join(", ")))
    })
}

fn variables(op: &Op, operands: &[&Type], result: &Type) -> Verdict {
    let only_axes_below = |expr: &Expr, rank: usize| {
        !expr.any_var(&mut |var| !var.is_symbol() && !matches!(var.name(), Name::Axis(axis) if *axis < rank))
    };
    let rank = match (op, operands) {
        (Op::Scatter { .. }, [_, updates, ..]) => updates.shape.len(),
        (Op::Symbolic(_) | Op::Conv { .. } | Op::Pool { .. }, _) => 0,
        (Op::Nest(nest), _) => nest.stages.iter().map(|stage| stage.axes.len()).max().unwrap_or(0),
        _ => result.shape.len(),
    };
    need(result.shape.iter().all(|dim| only_axes_below(dim, 0)), "a size depends on an index")?;
    need(result.shape.iter().all(|dim| dim.range().1 >= 0), "a size is negative")?;
    need(op.exprs().iter().all(|expr| only_axes_below(expr, rank)), "an index names an axis that does not exist")
}

const MIXED: &str = "the element types differ";
const SHAPES: &str = "the shapes do not agree";
const FLOATS: &str = "it needs floating-point elements";
const NUMBERS: &str = "it needs numbers, not booleans";
const BITS: &str = "it needs integers or booleans";
const SCALAR: &str = "it needs at least one axis";

fn rule(op: &Op, operands: &[&Type], result: &Type) -> Verdict {
    let (dtype, shape) = (result.dtype, &result.shape[..]);
    let same_dtype = |types: &[&Type]| need(types.iter().all(|ty| ty.dtype == dtype), MIXED);
    let same_shape = || need(operands.iter().all(|ty| ty.shape == shape), SHAPES);
    if op.is_elementwise() {
        same_shape()?;
    }
    match (op, operands) {
        (Op::Input(_), []) | (Op::Cast | Op::Result(_), [_]) | (Op::Primitive(_), _) => Ok(()),
        (Op::Constant(tensor) | Op::Weight { tensor, .. }, []) => {
            need(tensor.dtype() == dtype, MIXED)?;
            need(tensor::shape::from_sizes(tensor.shape()) == shape, SHAPES)
        }
        (Op::Symbolic(elements), []) => {
            need(dtype == DType::I64, "its elements are i64")?;
            need(result.element_count() == elements.len().into(), "the number of elements differs")
        }
        (Op::Iota(_), []) => need(dtype == DType::I64, "its elements are i64"),
        (Op::Unary(unary), [_]) => same_dtype(operands).and(match unary {
            Unary::Neg | Unary::Abs => need(dtype != DType::Bool, NUMBERS),
            Unary::Not => need(!dtype.is_float(), BITS),
            _ => need(dtype.is_float(), FLOATS),
        }),
        (Op::Binary(binary), [_, _]) => same_dtype(operands).and(match binary {
            Binary::Min | Binary::Max => Ok(()),
            Binary::Pow => need(dtype.is_float(), FLOATS),
            Binary::And | Binary::Or | Binary::Xor => need(!dtype.is_float(), BITS),
            Binary::Shl | Binary::Shr => need(dtype.is_integer(), "it needs integers"),
            _ => need(dtype != DType::Bool, NUMBERS),
        }),
        (Op::Compare(_), [a, b]) => need(a.dtype == b.dtype && dtype == DType::Bool, MIXED),
        (Op::Select, [condition, _, _]) => {
            need(condition.dtype == DType::Bool, "the condition is not boolean").and(same_dtype(&operands[1..]))
        }
        (Op::Bitcast, [x]) => need(x.dtype.bits() == dtype.bits(), "the element sizes differ"),
        (Op::Reshape, [x]) => {
            let (least, most) = (x.element_count() - result.element_count()).range();
            same_dtype(operands).and(need(least <= 0 && most >= 0, "the number of elements differs"))
        }
        (Op::View(index), [x]) => same_dtype(operands).and(indexes(index.len(), x)),
        (Op::Pad(index), [x, fill]) => {
            need(fill.shape.is_empty(), "the fill value is not a scalar")?;
            same_dtype(operands).and(indexes(index.len(), x))
        }
        (Op::Concat(axis), [_, ..]) => same_dtype(operands).and(concat(*axis, operands, shape)),
        (Op::Gather(coordinates), [data, indices @ ..]) => {
            same_dtype(&[data]).and(addresses(coordinates, data, indices, shape))
        }
        (Op::Scatter { coordinates, combine }, [data, updates, indices @ ..]) => {
            same_dtype(&[data, updates]).and(need(data.shape == shape, SHAPES))?;
            combine.map_or(Ok(()), |reduction| reduces(reduction, dtype))?;
            addresses(coordinates, data, indices, &updates.shape)
        }
        (Op::Reduce { reduction, axes }, [x]) => {
            let ordered = axes.is_sorted_by(|a, b| a < b) && axes.iter().all(|&axis| axis < x.shape.len());
            need(ordered, "its axes are repeated or out of range")?;
            let kept =
                x.shape.iter().enumerate().map(|(axis, dim)| if axes.contains(&axis) { &Expr::ONE } else { dim });
            need(kept.eq(shape), SHAPES).and(same_dtype(operands)).and(reduces(*reduction, dtype))
        }
        (Op::Scan(reduction), [_]) => {
            need(!shape.is_empty(), SCALAR).and(same_shape()).and(same_dtype(operands)).and(reduces(*reduction, dtype))
        }
        (Op::ArgSort { .. }, [x]) => {
            let ([outer @ .., kept], [rows @ .., length]) = (shape, &x.shape[..]) else { return Err(SCALAR) };
            need(outer == rows && (length - kept).range().1 >= 0, SHAPES)?;
            need(dtype == DType::I64, "positions are i64")
        }
        (Op::Softmax | Op::Normalize { .. }, [_]) => {
            need(!shape.is_empty(), SCALAR).and(same_shape()).and(same_dtype(operands))?;
            need(dtype.is_float(), FLOATS)
        }
        (Op::MatMul, [a, b]) => {
            same_dtype(operands).and(need(dtype != DType::Bool, NUMBERS))?;
            let ([batch @ .., m, n], [.., k]) = (shape, &a.shape[..]) else { return Err("it needs matrices") };
            need(is_batch_of(a, batch, m, k) && is_batch_of(b, batch, k, n), SHAPES)
        }
        (Op::Conv { window, groups }, [x, weights]) => {
            same_dtype(operands).and(need(dtype != DType::Bool, NUMBERS)).and(slides(window, x, shape))?;
            convolves(window, *groups, x, weights, shape)
        }
        (Op::Pool { window, reduction }, [x]) => {
            same_dtype(operands).and(reduces(*reduction, dtype)).and(slides(window, x, shape))?;
            need(x.shape.last() == shape.last(), SHAPES)
        }
        (Op::Attention(attention), [q, k, v, mask @ ..]) => {
            same_dtype(&[q, k, v]).and(need(dtype.is_float(), FLOATS))?;
            let ([batch @ .., m, e], [.., n, d]) = (shape, &k.shape[..]) else { return Err("it needs matrices") };
            need(is_batch_of(q, batch, m, d) && is_batch_of(k, batch, n, d) && is_batch_of(v, batch, n, e), SHAPES)?;
            need(mask.iter().all(|mask| is_batch_of(mask, batch, m, n)), "the mask does not match the scores")?;
            match (attention.mask, mask) {
                (Mask::None, []) => Ok(()),
                (Mask::Additive, [mask]) => need([dtype, dtype.computed_as()].contains(&mask.dtype), MIXED),
                (Mask::Keep { .. }, [mask]) => need(mask.dtype == DType::Bool, "the mask is not boolean"),
                _ => Err("the number of operands is wrong"),
            }
        }
        (Op::Nest(nest), _) => {
            need(nest.is_typed(operands, result), "its stages do not fit their sources or the result")?;
            nest.stages
                .iter()
                .filter(|stage| stage.reduces())
                .try_for_each(|stage| reduces(stage.reduction, stage.dtype()))
        }
        (Op::AllReduce(_), [_]) => same_shape().and(same_dtype(operands)).and(need(dtype != DType::Bool, NUMBERS)),
        (Op::AllGather(_), [x]) => need(shape.get(1..) == Some(&x.shape), SHAPES).and(same_dtype(operands)),
        (Op::Bind(symbol), [x]) => {
            need(symbol.is_symbol(), "only a symbol can be bound")?;
            need(*x == result && dtype == DType::I64 && shape.is_empty(), "it needs an i64 scalar")
        }
        (Op::If { then, otherwise }, [condition, captured @ ..]) => {
            is_condition(condition).and(accepts(then, captured)).and(accepts(otherwise, captured))?;
            need(then.outputs().len() == otherwise.outputs().len(), "the branches give different numbers of results")?;
            let alike = output_types(then).zip(output_types(otherwise)).all(|(a, b)| a.is_like(b));
            need(alike, "the branches' results differ in element type or rank")
        }
        (Op::While { body, rounds }, [condition, ..]) => {
            if rounds.is_none() { is_condition(condition) } else { Ok(()) }.and(accepts(body, operands))?;
            need((1..=operands.len()).contains(&body.outputs().len()), "the body gives the wrong number of results")?;
            let alike = output_types(body).zip(operands).all(|(a, b)| a.is_like(b));
            need(alike, "a carried value changes its element type or rank")
        }
        _ => Err("the number of operands is wrong"),
    }
}

fn indexes(count: usize, data: &Type) -> Verdict {
    need(count == data.shape.len(), "it needs one index for each axis of the data")
}

fn reduces(reduction: Reduction, dtype: DType) -> Verdict {
    need(dtype != DType::Bool || matches!(reduction, Reduction::Min | Reduction::Max), NUMBERS)
}

fn concat(axis: usize, parts: &[&Type], shape: &[Expr]) -> Verdict {
    need(axis < shape.len(), "the axis is out of range")?;
    let fits = |part: &[Expr]| part.len() == shape.len() && (0..part.len()).all(|k| k == axis || part[k] == shape[k]);
    need(parts.iter().all(|part| fits(&part.shape)), SHAPES)?;
    need(parts.iter().fold(Expr::ZERO, |sum, part| sum + &part.shape[axis]) == shape[axis], SHAPES)
}

fn addresses(coordinates: &[Coordinate], data: &Type, indices: &[&Type], shape: &[Expr]) -> Verdict {
    indexes(coordinates.len(), data)?;
    let loaded = coordinates.iter().filter(|coordinate| **coordinate == Coordinate::Loaded).count();
    need(loaded == indices.len(), "the number of index operands is wrong")?;
    need(indices.iter().all(|ty| ty.dtype == DType::I64), "indices must be i64")?;
    need(indices.iter().all(|ty| ty.shape == shape), SHAPES)
}

fn is_batch_of(ty: &Type, batch: &[Expr], rows: &Expr, columns: &Expr) -> bool {
    ty.shape.iter().eq(batch.iter().chain([rows, columns]))
}

fn slides(window: &[WindowAxis], x: &Type, shape: &[Expr]) -> Verdict {
    need(
        x.shape.len() == window.len() + 2,
        "the input needs a batch axis, a channel axis and one for each window axis",
    )?;
    let positive = window.iter().all(|axis| axis.size > 0 && axis.stride > 0 && axis.dilation > 0);
    need(positive, "window sizes, strides and dilations must be positive")?;
    let outputs =
        shape.len() == x.shape.len() && window.iter().zip(&shape[1..]).all(|(axis, dim)| axis.outputs == *dim);
    need(outputs && shape[0] == x.shape[0], SHAPES)
}

fn convolves(window: &[WindowAxis], groups: usize, x: &Type, weights: &Type, shape: &[Expr]) -> Verdict {
    let [taps @ .., depth, filters] = &weights.shape[..] else { return Err("the weights have too few axes") };
    let sized = taps.len() == window.len() && taps.iter().zip(window).all(|(dim, axis)| dim.is(axis.size));
    need(sized, "the weights do not have the window's size")?;
    let divides = groups > 0 && filters.as_const().is_none_or(|count| count % groups as i64 == 0);
    need(divides, "the groups do not divide the output channels")?;
    let (least, most) = (depth * groups - &x.shape[window.len() + 1]).range();
    need(least <= 0 && most >= 0, "the weights are for another number of input channels")?;
    need(shape.last() == Some(filters), SHAPES)
}

fn is_condition(ty: &Type) -> Verdict {
    need(ty.dtype == DType::Bool && ty.shape.is_empty(), "the condition is not a boolean scalar")
}

fn output_types(graph: &Graph) -> impl Iterator<Item = &Type> {
    graph.outputs().iter().map(|port| graph.ty(port.value))
}

fn accepts(graph: &Graph, operands: &[&Type]) -> Verdict {
    need(graph.inputs().len() == operands.len(), "the subgraph takes another number of inputs")?;
    let alike = graph.inputs().iter().zip(operands).all(|(port, ty)| graph.ty(port.value).is_like(ty));
    need(alike, "a subgraph's input differs from its operand in element type or rank")
}
