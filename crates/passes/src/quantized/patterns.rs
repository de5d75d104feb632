//! What can be told of quantised values without changing the graph.

use crate::pattern::{either_order, unary};
use graph::{Binary, Graph, Op, Unary, Value};
use tensor::{DType, Expr, Var};

/// How many operators deep a value is followed.
const LONGEST_PATH: usize = 8;
/// Unless it holds signed bytes, a larger constant is taken to fill its type's range.
const SEARCHED_ELEMENTS: usize = 1 << 16;

pub fn is_code(dtype: DType) -> bool {
    dtype.is_integer() && dtype.bits() <= 16
}

/// Codes that are `round(steps) + zero`, saturated.
pub struct Rounding {
    pub steps: Value,
    /// Whole numbers.
    pub zero: Option<Value>,
    /// The rounded steps, and their sum with the zero point.
    pub between: [Value; 2],
}

pub fn rounding(g: &Graph, codes: Value) -> Option<Rounding> {
    let (Op::Cast, &[sum]) = (g.op(codes), g.operands(codes)) else { return None };
    if !is_code(g.dtype(codes)) || g.dtype(sum) != DType::F32 {
        return None;
    }
    let is_zero_point =
        |zero: Value| whole_range(g, zero).is_some_and(|(least, most)| least.abs().max(most.abs()) < 1 << 20);
    let shifted = either_order(g, Binary::Add, sum).filter(|&[_, zero]| is_zero_point(zero));
    [(sum, None)].into_iter().chain(shifted.map(|[rounded, zero]| (rounded, Some(zero)))).find_map(|(rounded, zero)| {
        Some(Rounding { steps: unary(g, Unary::Round, rounded)?, zero, between: [rounded, sum] })
    })
}

/// Bounds on the elements, if all are whole numbers.
pub fn whole_range(g: &Graph, value: Value) -> Option<(i128, i128)> {
    range_within(g, value, LONGEST_PATH)
}

pub(super) fn fits(g: &Graph, value: Value, dtype: DType) -> bool {
    let (lowest, highest) = dtype.integer_range();
    whole_range(g, value).is_some_and(|(least, most)| lowest <= least && most <= highest)
}

fn range_within(g: &Graph, value: Value, steps: usize) -> Option<(i128, i128)> {
    let (dtype, of) = (g.dtype(value), |operand: Value| range_within(g, operand, steps.checked_sub(1)?));
    let traced = match (g.op(value), g.operands(value)) {
        (Op::Constant(tensor), _) if dtype == DType::I8 && tensor.len() > SEARCHED_ELEMENTS => {
            tensor.elements::<i8>().ok().map(|codes| {
                let (least, most) = codes.iter().fold((0, 0), |(least, most), &code| (code.min(least), code.max(most)));
                (least.into(), most.into())
            })
        }
        (Op::Constant(tensor), _) if (1..=SEARCHED_ELEMENTS).contains(&tensor.len()) => {
            tensor.scalars().map(|x| x.as_f64()).try_fold((i128::MAX, i128::MIN), |(least, most), x| {
                (x.fract() == 0.0 && x.abs() < 1e15).then(|| (least.min(x as i128), most.max(x as i128)))
            })
        }
        (Op::View(_) | Op::Reshape | Op::Cast, &[x]) => of(x),
        (Op::Binary(Binary::Add), &[a, b]) => of(a).zip(of(b)).map(|(a, b)| (a.0 + b.0, a.1 + b.1)),
        (Op::Binary(Binary::Sub), &[a, b]) => of(a).zip(of(b)).map(|(a, b)| (a.0 - b.1, a.1 - b.0)),
        _ => None,
    };
    let exact = match dtype {
        DType::F32 | DType::F64 => (-1 << 23, 1 << 23),
        DType::F16 | DType::BF16 => (-255, 255),
        _ if dtype.is_float() => return None,
        _ => dtype.integer_range(),
    };
    traced.filter(|&(least, most)| exact.0 <= least && most <= exact.1).or((!dtype.is_float()).then_some(exact))
}

/// Whether the value is the same throughout each `run` of positions along an axis; by default, along all of it.
pub fn is_uniform(g: &Graph, value: Value, axis: usize, run: Option<i64>) -> bool {
    let shape = g.shape(value);
    let mut index: Vec<Expr> = (1..).zip(shape).map(|(id, size)| Var::counter(id, size).into()).collect();
    let moving = Var::counter(0, &run.map_or(shape[axis].clone(), Expr::from));
    let runs = run.map(|run| Expr::from(Var::counter(axis as u32 + 1, &shape[axis].ceil_div(run))) * run);
    index[axis] = runs.unwrap_or(Expr::ZERO) + &moving;
    !varies(g, value, &index, &moving, LONGEST_PATH)
}

fn varies(g: &Graph, value: Value, index: &[Expr], var: &Var, steps: usize) -> bool {
    if !index.iter().any(|at| at.mentions(var)) || g.as_scalar(value).is_some() {
        return false;
    }
    let inner = |x: Value, index: &[Expr]| steps == 0 || varies(g, x, index, var, steps - 1);
    let operands = g.operands(value);
    match g.op(value) {
        Op::View(_) | Op::Reshape => g.operand_index(value, index).is_none_or(|index| inner(operands[0], &index)),
        Op::Concat(axis) if !index[*axis].mentions(var) => operands.iter().any(|&part| {
            let mut index = index.to_vec();
            index[*axis] = Var::counter(u32::MAX - steps as u32, &g.shape(part)[*axis]).into();
            inner(part, &index)
        }),
        Op::Gather(coordinates) => {
            let moves =
                |at: &graph::Coordinate| matches!(at, graph::Coordinate::Computed(at) if at.at(index).mentions(var));
            coordinates.iter().any(moves) || operands[1..].iter().any(|&x| inner(x, index))
        }
        op => !op.is_elementwise() || operands.iter().any(|&x| inner(x, index)),
    }
}
