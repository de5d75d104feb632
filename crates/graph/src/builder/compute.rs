//! Operators that compute.

use crate::{Attention, Binary, Builder, Compare, Op, Reduction, Type, Unary, Value, WindowAxis};
use tensor::{DType, Error, Expr, Result, Scalar, Shape, Var};

macro_rules! binary_methods {
    ($($method:ident $op:ident),*) => {
        $(pub fn $method(&mut self, a: Value, b: Value) -> Result<Value> {
            self.binary(Binary::$op, a, b)
        })*
    };
}

impl Builder {
    binary_methods!(add Add, sub Sub, mul Mul, div Div, min Min, max Max, and And, or Or);

    pub fn elementwise(&mut self, op: Op, operands: &[Value], dtype: DType) -> Result<Value> {
        let shape = operands.iter().fold(Shape::new(), |shape, &x| Self::common_shape(&shape, self.shape(x)));
        let operands = self.broadcast_each(operands, &shape)?;
        self.add_node(op, &operands, Type::new(dtype, shape))
    }

    pub fn unary(&mut self, op: Unary, x: Value) -> Result<Value> {
        self.elementwise(Op::Unary(op), &[x], self.dtype(x))
    }

    pub fn binary(&mut self, op: Binary, a: Value, b: Value) -> Result<Value> {
        self.elementwise(Op::Binary(op), &[a, b], self.dtype(a))
    }

    /// `op(a, b)` for a constant `b` of the type of `a`.
    pub fn binary_with(&mut self, op: Binary, a: Value, b: impl Into<Scalar>) -> Result<Value> {
        let b = self.scalar(self.dtype(a), b);
        self.binary(op, a, b)
    }

    pub fn compare(&mut self, op: Compare, a: Value, b: Value) -> Result<Value> {
        self.elementwise(Op::Compare(op), &[a, b], DType::Bool)
    }

    pub fn select(&mut self, condition: Value, if_true: Value, if_false: Value) -> Result<Value> {
        self.elementwise(Op::Select, &[condition, if_true, if_false], self.dtype(if_true))
    }

    pub fn cast(&mut self, x: Value, to: DType) -> Result<Value> {
        if self.dtype(x) == to { Ok(x) } else { self.elementwise(Op::Cast, &[x], to) }
    }

    pub fn bitcast(&mut self, x: Value, to: DType) -> Result<Value> {
        self.elementwise(Op::Bitcast, &[x], to)
    }

    /// The reduced axes stay, with size 1.
    pub fn reduce(&mut self, reduction: Reduction, x: Value, axes: &[usize]) -> Result<Value> {
        let mut ty = self.ty(x).clone();
        let axes: Vec<_> = (0..ty.shape.len()).filter(|axis| axes.contains(axis)).collect();
        axes.iter().for_each(|&axis| ty.shape[axis] = Expr::ONE);
        self.add_node(Op::Reduce { reduction, axes }, &[x], ty)
    }

    pub fn scan(&mut self, reduction: Reduction, x: Value) -> Result<Value> {
        self.add_node(Op::Scan(reduction), &[x], self.ty(x).clone())
    }

    pub fn arg_sort(&mut self, x: Value, descending: bool) -> Result<Value> {
        self.add_node(Op::ArgSort { descending }, &[x], Type::new(DType::I64, self.shape(x)))
    }

    /// The first `count` positions of [`Self::arg_sort`], or all if there are fewer.
    pub fn first_sorted(&mut self, x: Value, descending: bool, count: &Expr) -> Result<Value> {
        let mut ty = Type::new(DType::I64, self.shape(x));
        ty.shape.last_mut().into_iter().for_each(|length| *length = count.at_least(0).at_most(&*length));
        self.add_node(Op::ArgSort { descending }, &[x], ty)
    }

    /// Both operands have at least two axes; the axes before the last two are broadcast.
    pub fn matmul(&mut self, a: Value, b: Value) -> Result<Value> {
        let (left, right) = (self.ty(a).clone(), self.ty(b).clone());
        let message = || format!("cannot multiply {left} by {right}");
        let ([a_batch @ .., m, k], [b_batch @ .., depth, n]) = (&left.shape[..], &right.shape[..]) else {
            return Err(Error::invalid(message()));
        };
        let batch = Self::common_shape(a_batch, b_batch);
        let k = if depth.as_const().is_some() { depth } else { k };
        let a = self.conform(a, &batched(a_batch, m, k), message)?;
        let b = self.conform(b, &batched(b_batch, k, n), message)?;
        let operands = [self.broadcast(a, &batched(&batch, m, k))?, self.broadcast(b, &batched(&batch, k, n))?];
        self.add_node(Op::MatMul, &operands, Type::new(left.dtype, batched(&batch, m, n)))
    }

    pub fn conv(&mut self, x: Value, weights: Value, window: Vec<WindowAxis>, groups: usize) -> Result<Value> {
        let ty = self.windowed(x, &window, weights)?;
        self.add_node(Op::Conv { window, groups }, &[x, weights], ty)
    }

    pub fn pool(&mut self, reduction: Reduction, x: Value, window: Vec<WindowAxis>) -> Result<Value> {
        let ty = self.windowed(x, &window, x)?;
        self.add_node(Op::Pool { window, reduction }, &[x], ty)
    }

    fn windowed(&self, x: Value, window: &[WindowAxis], channels_of: Value) -> Result<Type> {
        let (Some(batch), Some(channels)) = (self.shape(x).first(), self.shape(channels_of).last()) else {
            return Err(Error::invalid("a window cannot slide over a scalar"));
        };
        let shape = [batch].into_iter().chain(window.iter().map(|axis| &axis.outputs)).chain([channels]);
        Ok(Type::new(self.dtype(x), shape.cloned().collect::<Shape>()))
    }

    pub fn softmax(&mut self, x: Value) -> Result<Value> {
        self.add_node(Op::Softmax, &[x], self.ty(x).clone())
    }

    pub fn normalize(&mut self, x: Value, centered: bool, epsilon: f64) -> Result<Value> {
        self.add_node(Op::Normalize { centered, epsilon: epsilon.into() }, &[x], self.ty(x).clone())
    }

    /// `k`, `v` and the mask are broadcast over the batch axes of `q`.
    pub fn attention(&mut self, attention: Attention, [q, k, v]: [Value; 3], mask: Option<Value>) -> Result<Value> {
        let [queries, keys, values] = [q, k, v].map(|operand| self.ty(operand).clone());
        let message = || format!("cannot attend with queries {queries}, keys {keys} and values {values}");
        let ([batch @ .., m, d], [k_batch @ .., n, _], [v_batch @ .., _, e]) =
            (&queries.shape[..], &keys.shape[..], &values.shape[..])
        else {
            return Err(Error::invalid(message()));
        };
        let k = self.conform(k, &batched(k_batch, n, d), message)?;
        let v = self.conform(v, &batched(v_batch, n, e), message)?;
        let mut operands =
            vec![q, self.broadcast(k, &batched(batch, n, d))?, self.broadcast(v, &batched(batch, n, e))?];
        operands.extend(mask.map(|mask| self.broadcast(mask, &batched(batch, m, n))).transpose()?);
        self.add_node(Op::Attention(attention), &operands, Type::new(queries.dtype, batched(batch, m, e)))
    }

    /// Reads the `i64` scalar `x` back at run time, so that shapes and indices can depend on it.
    pub fn bind(&mut self, x: Value, symbol: Var) -> Result<Expr> {
        self.add_node(Op::Bind(symbol.clone()), &[x], self.ty(x).clone())?;
        Ok(symbol.into())
    }
}

fn batched(batch: &[Expr], rows: &Expr, columns: &Expr) -> Shape {
    [batch, &[rows.clone(), columns.clone()]].concat()
}
