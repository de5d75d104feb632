//! Computes small integer tensors, such as shapes, in terms of symbols.

use crate::{Binary, Builder, Compare, Coordinate, Node, Op, Reduction, Type, Unary, Value};
use tensor::{DType, Expr, Result, Scalar, Tensor, shape};

const MAX_ELEMENTS: usize = 256;

/// Expressions saturate where tensors wrap, so arithmetic on greater numbers is left to kernels.
const MAX_COEFFICIENT: u64 = 1 << 48;

/// Chains of arithmetic could otherwise grow an expression exponentially.
const MAX_VARIABLES: usize = 64;

impl Builder {
    /// The row-major elements of a small integer or boolean tensor, if they are known in terms of symbols.
    pub fn as_exprs(&self, value: Value) -> Option<Vec<Expr>> {
        let node = self.node(value);
        small_sizes(&node.ty)?;
        match &node.op {
            Op::Constant(tensor) => tensor.scalars().map(scalar_to_expr).collect(),
            Op::Symbolic(elements) => Some(elements.clone()),
            Op::Cast if self.exact_casts.contains(&value) => self.as_exprs(node.operands[0]),
            Op::View(_) => self.elements(node),
            _ => None,
        }
    }

    pub(super) fn fold_symbolic(&mut self, node: &Node) -> Result<Option<Value>> {
        let Some(sizes) = small_sizes(&node.ty) else { return Ok(None) };
        if !crate::query::repeated_axes(&node.op, &node.ty.shape).is_empty() {
            return Ok(None);
        }
        let Some(elements) = self.elements(node) else { return Ok(None) };
        let dtype = node.ty.dtype;
        if let Some(values) = elements.iter().map(Expr::as_const).collect::<Option<Vec<_>>>() {
            return Ok(Some(self.constant(Tensor::from_scalars(dtype, &sizes, values.into_iter().map(Scalar::from))?)));
        }
        if !elements.iter().all(|element| self.make_fit(element, dtype)) {
            return Ok(None);
        }
        let wide = self.intern(Op::Symbolic(elements), &[], Type::new(DType::I64, node.ty.shape.clone()));
        if dtype == DType::I64 {
            return Ok(Some(wide));
        }
        let narrow = self.intern(Op::Cast, &[wide], node.ty.clone());
        self.exact_casts.insert(narrow);
        Ok(Some(narrow))
    }

    /// Whether `dtype` holds the element. A product of sizes is taken to fit 32 bits, which the run then checks.
    fn make_fit(&mut self, element: &Expr, dtype: DType) -> bool {
        let (least, most) = dtype.integer_range();
        let fits = |(low, high): (i64, i64)| least <= low.into() && i128::from(high) <= most;
        if fits(element.range()) {
            return true;
        }
        let message = || format!("the size {element} does not fit in {dtype}");
        dtype == DType::I32
            && fits((element.usual(), element.usual()))
            && !element.any_var(&mut |var| var.range().0 < 0 || !fits(var.range()))
            && self.require(Expr::from(i32::MAX) - element, message).is_ok()
            && self.require(element - i32::MIN, message).is_ok()
    }

    fn elements(&self, Node { op, operands, ty, .. }: &Node) -> Option<Vec<Expr>> {
        let known: Vec<_> = operands.iter().map(|&operand| self.as_exprs(operand)).collect::<Option<_>>()?;
        let count = small_sizes(ty)?.iter().product();
        let read = |operand: usize, index: &[Expr]| {
            let position = shape::flatten(index, self.shape(operands[operand])).as_const()?;
            known[operand].get(usize::try_from(position).ok()?).cloned()
        };
        let element = |position: usize| {
            let at = shape::unflatten(&position.into(), &ty.shape);
            let own = |operand: usize| &known[operand][position];
            match op {
                Op::Symbolic(elements) => Some(elements[position].clone()),
                Op::Iota(element) => Some(element.at(&at)),
                Op::Reshape => known[0].get(position).cloned(),
                Op::Cast if ty.dtype == DType::Bool => compare(Compare::Ne, own(0), &Expr::ZERO),
                Op::Cast => Some(own(0).clone()),
                Op::Unary(op) => unary(*op, own(0), ty.dtype),
                Op::Binary(op) => binary(*op, own(0), own(1), ty.dtype),
                Op::Compare(op) => compare(*op, own(0), own(1)),
                Op::Select => match own(0).as_const() {
                    Some(condition) => Some(own(if condition != 0 { 1 } else { 2 }).clone()),
                    None => modest(modest(own(2).clone())? + own(0) * (modest(own(1).clone())? - own(2))),
                },
                Op::View(index) => read(0, &index.iter().map(|index| index.at(&at)).collect::<Vec<_>>()),
                Op::Concat(axis) => {
                    let mut at = at;
                    for (operand, &part) in operands.iter().enumerate() {
                        let length = &self.shape(part)[*axis];
                        if at[*axis].is_within(length) {
                            return read(operand, &at);
                        }
                        at[*axis] = &at[*axis] - length;
                    }
                    None
                }
                Op::Gather(coordinates) => {
                    let mut indices = (1..).map(own);
                    let index =
                        coordinates.iter().zip(self.shape(operands[0])).map(|(coordinate, dim)| match coordinate {
                            Coordinate::Computed(index) => Some(index.at(&at)),
                            Coordinate::Loaded => {
                                let (index, size) = (indices.next()?.as_const()?, dim.as_const()?);
                                (-size..size).contains(&index).then(|| index.rem_euclid(size).into())
                            }
                        });
                    read(0, &index.collect::<Option<Vec<_>>>()?)
                }
                Op::Reduce { reduction, .. } if count == 1 => reduce(*reduction, &known[0], ty.dtype),
                _ => None,
            }
        };
        let is_placeholder = op.has_results() || matches!(op, Op::Input(_) | Op::Result(_));
        if is_placeholder { None } else { (0..count).map(element).collect() }
    }
}

fn small_sizes(ty: &Type) -> Option<Vec<usize>> {
    let sizes = shape::to_sizes(&ty.shape).filter(|_| !ty.dtype.is_float())?;
    (sizes.iter().try_fold(1_usize, |count, &size| count.checked_mul(size))? <= MAX_ELEMENTS).then_some(sizes)
}

fn scalar_to_expr(scalar: Scalar) -> Option<Expr> {
    let Scalar::Int(value) = scalar else { return None };
    i64::try_from(value).ok().map(Expr::from)
}

fn modest(expr: Expr) -> Option<Expr> {
    let mut numbers = expr.terms().iter().map(|term| term.coefficient).chain([expr.constant()]);
    let mut variables = 0;
    let is_long = expr.any_var(&mut |_| {
        variables += 1;
        variables > MAX_VARIABLES
    });
    (!is_long && numbers.all(|number| number.unsigned_abs() < MAX_COEFFICIENT)).then_some(expr)
}

fn unary(op: Unary, x: &Expr, dtype: DType) -> Option<Expr> {
    let x = modest(x.clone())?;
    match op {
        Unary::Neg => Some(-&x),
        Unary::Abs => Some(x.at_least(-&x)),
        Unary::Not if dtype == DType::Bool => Some(Expr::ONE - x),
        _ => None,
    }
}

fn binary(op: Binary, a: &Expr, b: &Expr, dtype: DType) -> Option<Expr> {
    match (op, dtype) {
        (Binary::Min, _) | (Binary::And, DType::Bool) => return Some(a.at_most(b)).filter(is_bounded),
        (Binary::Max, _) | (Binary::Or, DType::Bool) => return Some(a.at_least(b)).filter(is_bounded),
        _ => {}
    }
    let (a, b) = (modest(a.clone())?, modest(b.clone())?);
    // Tensors truncate towards zero, so the two signs of the dividend are divided apart.
    let (positive, negative) = (|| a.at_least(0), || (-&a).at_least(0));
    modest(match op {
        Binary::Add => &a + b,
        Binary::Sub => &a - b,
        Binary::Mul => &a * b,
        Binary::Div if b.is_nonnegative() => positive().floor_div(&b) - negative().floor_div(&b),
        Binary::Rem if b.is_nonnegative() => positive().modulo(&b) - negative().modulo(&b),
        _ => return None,
    })
}

fn is_bounded(expr: &Expr) -> bool {
    expr.as_const().is_some() || modest(expr.clone()).is_some()
}

/// 1 where the comparison holds and 0 elsewhere, which is a constant if either can be proved.
fn compare(op: Compare, a: &Expr, b: &Expr) -> Option<Expr> {
    let less = |a: &Expr, b: &Expr| match (a.range(), b.range()) {
        ((_, high), (low, _)) if high < low => Some(Expr::ONE),
        ((low, _), (_, high)) if high <= low => Some(Expr::ZERO),
        _ => modest((modest(b.clone())? - modest(a.clone())?).at_least(0).at_most(1)),
    };
    Some(match op {
        Compare::Lt => less(a, b)?,
        Compare::Le => Expr::ONE - less(b, a)?,
        Compare::Ne => less(a, b)?.at_least(less(b, a)?),
        Compare::Eq => Expr::ONE - less(a, b)?.at_least(less(b, a)?),
    })
}

fn reduce(reduction: Reduction, elements: &[Expr], dtype: DType) -> Option<Expr> {
    let (first, rest) = elements.split_first()?;
    rest.iter().try_fold(first.clone(), |result, element| binary(reduction.binary(), &result, element, dtype))
}
