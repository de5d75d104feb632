//! The steps that a tile of a triangular or banded matrix product can leave out.
//!
//! A mask compares positions, and selects either between an operand and zero, or between the result and something else.
//! As in BLAS, a zero that is left out does not turn an infinity in the other operand into a NaN.

use crate::cpu::Core;
use crate::cpu::split::Span;
use crate::product::Product;
use graph::{Graph, Op, Value};
use kernel::{Builder, Val};
use passes::fusion::Anchored;
use tensor::{Expr, Var, shape};

/// With a shorter depth, finding the steps costs as much as taking them.
const LEAST_DEPTH: i64 = 32;
/// Along each axis, to estimate how much of the product is left.
const SAMPLES: i64 = 16;

/// A term counts only where `constant + factors · [row, column, step]` is not negative.
struct Margin {
    constant: Expr,
    factors: [i64; 3],
}

pub(super) struct Masks(Vec<Margin>);

impl Masks {
    pub fn of(core: &Core, product: &Product, batch: &[Expr]) -> Self {
        let (graph, sizes) = (core.graph, [product.row_count(), product.columns.clone(), product.depth_count()]);
        if product.window.is_some() || product.words.is_some() || sizes[2].usual() < LEAST_DEPTH {
            return Self(Vec::new());
        }
        let vars = sizes.each_ref().map(|size| core.k.counter(size));
        let [row, column, step] = vars.each_ref().map(Expr::from);
        let (row, step) = (shape::unflatten(&row, &product.rows), [step]);
        let mut margins = of_operand(graph, product.left, &product.left_index(batch, &row, &step));
        margins.extend(of_operand(graph, product.right, &product.right_index(batch, &step, &column)));
        if let Some(mask) = core.site.job.anchored().and_then(|anchored| result_mask(graph, anchored)) {
            margins.extend(graph.margins(mask, &product.result_index(batch, &row, &column)).exprs);
        }
        Self(margins.into_iter().filter_map(|margin| Margin::new(margin, &vars)).collect())
    }

    /// The part of `steps` that counts for some row and some column, each given as its first and its last.
    pub fn narrow(&self, k: &Builder, steps: &Span, rows: [&Expr; 2], columns: [&Expr; 2]) -> Span {
        if self.0.is_empty() {
            return steps.clone();
        }
        let (mut first, mut end) = (steps.first.clone(), &steps.first + &steps.length);
        for Margin { constant, factors: [by_row, by_column, by_step] } in &self.0 {
            let most = |ends: [&Expr; 2], factor: i64| ends[usize::from(factor > 0)] * factor;
            let margin = constant + most(rows, *by_row) + most(columns, *by_column);
            match by_step {
                1 => first = first.at_least(Expr::ZERO - margin),
                -1 => end = end.at_most(margin + 1),
                _ => end = end * (margin + 1).at_least(0).at_most(1),
            }
        }
        let skipped = k.index_of(Val::index((&first - &steps.first).at_most(&steps.length)), 0, &steps.most);
        let length = k.index_of(Val::index((end - first).at_least(0)), 0, &steps.most);
        Span { first: &steps.first + skipped, length, most: steps.most.clone() }
    }

    /// About how many of the product's operations are left.
    pub fn flops(&self, product: &Product) -> Expr {
        if self.0.is_empty() {
            return product.flops();
        }
        let sizes = [product.row_count(), product.columns.clone(), product.depth_count()].map(|size| size.usual());
        let counts = |sample: &i64| {
            let at =
                |axis: usize| sizes[axis] * (2 * (sample / SAMPLES.pow(axis as u32) % SAMPLES) + 1) / (2 * SAMPLES);
            let sum = |margin: &Margin| (0..3).map(|axis| margin.factors[axis] * at(axis)).sum::<i64>();
            self.0.iter().all(|margin| margin.constant.usual() + sum(margin) >= 0)
        };
        product.flops().floor_div(SAMPLES.pow(3)) * (0..SAMPLES.pow(3)).filter(counts).count()
    }
}

impl Margin {
    fn new(mut constant: Expr, vars: &[Var; 3]) -> Option<Self> {
        let mut factors = [0; 3];
        for (var, factor) in vars.iter().zip(&mut factors) {
            let (rest, stride) = constant.linear_in(var)?;
            (constant, *factor) = (rest, stride.as_const().filter(|stride| stride.abs() <= 1)?);
        }
        Some(Self { constant, factors })
    }
}

/// The margins outside which an operand's element is zero.
fn of_operand(graph: &Graph, value: Value, index: &[Expr]) -> Vec<Expr> {
    let is_zero = |x: Value| graph.as_scalar(graph.behind_views(x)).is_some_and(|x| x.as_f64() == 0.0);
    match (graph.op(value), graph.operands(value), graph.operand_index(value, index)) {
        (Op::Select, &[mask, _, outside], _) if is_zero(outside) => graph.margins(mask, index).exprs,
        (Op::Cast, &[x], _) => of_operand(graph, x, index),
        (_, &[x], Some(index)) => of_operand(graph, x, &index),
        _ => Vec::new(),
    }
}

/// A mask outside which the epilogue makes no use of the anchor's result.
fn result_mask(graph: &Graph, anchored: &Anchored) -> Option<Value> {
    let is_member = |value: &Value| anchored.members().any(|member| member == *value);
    let epilogue = &anchored.epilogue;
    let same_index = epilogue.iter().take_while(|member| graph.op(**member).is_elementwise());
    same_index.enumerate().find_map(|(at, &select)| {
        let (Op::Select, &[mask, _, outside]) = (graph.op(select), graph.operands(select)) else { return None };
        let mut later_operands = epilogue[at + 1..].iter().flat_map(|&member| graph.operands(member));
        let is_only_way = later_operands.all(|operand| *operand >= select || !is_member(operand));
        (is_only_way && !is_member(&mask) && !is_member(&outside)).then_some(mask)
    })
}
