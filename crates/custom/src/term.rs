//! Expressions of elements.

use crate::definition::Variable;
use crate::{Definition, Index, Operand};
use graph::{Binary, Builder, Compare, Unary, Value};
use tensor::{DType, Error, Result, Var};

/// One element's worth of arithmetic. It takes `+`, `-`, `*`, `/` and `%` with numbers and with terms of its own type,
/// and `&`, `|`, `^` and `!` if it is boolean or an integer.
///
/// Integers wrap, their quotients truncate, and dividing them by zero gives zero. Floats narrower than `f32` are
/// computed in `f32`, and only [`Term::cast`] is sure to round them.
#[derive(Clone, Copy)]
pub struct Term<'d> {
    pub(crate) of: &'d Definition<'d>,
    pub(crate) value: Value,
}

impl<'d> Operand<'d, Term<'d>> for Term<'d> {
    fn beside(self, _: Self) -> Self {
        self
    }
}

macro_rules! numbers {
    ($($number:ty),*) => {
        $(impl<'d> Operand<'d, Term<'d>> for $number {
            fn beside(self, other: Term<'d>) -> Term<'d> {
                other.of.add_term(|terms| Ok(terms.scalar(terms.dtype(other.value), self)))
            }
        })*
    };
}
numbers!(i64, f64);

macro_rules! functions {
    ($($method:ident $op:ident $what:literal;)*) => {
        $(#[doc = $what]
        pub fn $method(self) -> Self {
            self.of.add_term(|terms| terms.unary(Unary::$op, self.value))
        })*
    };
}

macro_rules! pairs {
    ($($method:ident $build:ident $op:path, $what:literal;)*) => {
        $(#[doc = $what]
        pub fn $method(self, other: impl Operand<'d, Self>) -> Self {
            self.with([other.beside(self)], |terms, [other]| terms.$build($op, self.value, other))
        })*
    };
}

impl<'d> Term<'d> {
    /// Its element type.
    pub fn dtype(self) -> DType {
        self.of.state.borrow().terms.dtype(self.value)
    }

    /// Converts as ONNX's `Cast` does.
    pub fn cast(self, to: DType) -> Self {
        self.of.add_term(|terms| terms.cast(self.value, to))
    }

    /// `if_true` where this boolean holds, and `if_false` elsewhere. Both are evaluated.
    pub fn select(self, if_true: Self, if_false: impl Operand<'d, Self>) -> Self {
        self.with([if_true, if_false.beside(if_true)], |terms, [a, b]| terms.select(self.value, a, b))
    }

    /// This integer as a position for [`Array::at`](crate::Array::at). As in ONNX's `Gather`, a negative one counts
    /// from the end, and one out of range fails the run.
    pub fn to_index(self) -> Index<'d> {
        let position = self.of.add_term(|terms| match terms.dtype(self.value) {
            dtype if dtype.is_integer() => terms.cast(self.value, DType::I64),
            dtype => Err(Error::invalid(format!("a term of {dtype} cannot be an index")).help("cast it to an integer")),
        });
        let number = self.of.state.borrow().variables.len() as u32;
        self.of.state.borrow_mut().variables.push(Variable::Loaded(position.value));
        self.of.add_index(Var::counter(number, &tensor::expr::MAX_SIZE.into()).into())
    }

    functions! {
        abs Abs "The magnitude.";
        floor Floor "Rounds down.";
        ceil Ceil "Rounds up.";
        round Round "Rounds to the nearest integer, ties to even.";
        sqrt Sqrt "The square root.";
        exp Exp "e to this power.";
        exp_m1 Expm1 "`exp(x) - 1`, accurate near zero.";
        ln Log "The natural logarithm.";
        ln_1p Log1p "`ln(1 + x)`, accurate near zero.";
        sin Sin "The sine.";
        cos Cos "The cosine.";
        atan Atan "The arctangent.";
        tanh Tanh "The hyperbolic tangent.";
        erf Erf "The error function.";
        sigmoid Sigmoid "`1 / (1 + exp(-x))`.";
    }

    pairs! {
        pow binary Binary::Pow, "This float to a power.";
        min binary Binary::Min, "The lesser, or NaN if either is.";
        max binary Binary::Max, "The greater, or NaN if either is.";
        equals compare Compare::Eq, "Whether the two are equal.";
        lt compare Compare::Lt, "Whether this is less.";
        le compare Compare::Le, "Whether this is less or equal.";
    }

    fn with<const N: usize>(
        self,
        others: [Self; N],
        build: impl FnOnce(&mut Builder, [Value; N]) -> Result<Value>,
    ) -> Self {
        self.of.add_term(|terms| {
            others.iter().try_for_each(|other| self.of.owns(other.of))?;
            build(terms, others.map(|other| other.value))
        })
    }

    fn binary(self, op: Binary, other: Self) -> Self {
        self.with([other], |terms, [other]| terms.binary(op, self.value, other))
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $op:ident,)*) => {
        $(impl<'d, T: Operand<'d, Term<'d>>> std::ops::$name<T> for Term<'d> {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                self.binary(Binary::$op, other.beside(self))
            }
        }

        impl<'d> std::ops::$name<Term<'d>> for f64 {
            type Output = Term<'d>;
            fn $method(self, other: Term<'d>) -> Term<'d> {
                self.beside(other).binary(Binary::$op, other)
            }
        })*
    };
}

operators! {
    Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem,
    BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor,
}

impl std::ops::Neg for Term<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.of.add_term(|terms| terms.unary(Unary::Neg, self.value))
    }
}

impl std::ops::Not for Term<'_> {
    type Output = Self;
    fn not(self) -> Self {
        self.of.add_term(|terms| terms.unary(Unary::Not, self.value))
    }
}
