//! Integer expressions of axes and sizes.

use crate::definition::Leaf;
use crate::{Definition, Term};
use tensor::{DType, Error, Expr};

/// A size, or a position along an axis. It takes `+`, `-`, `*`, `/` and `%` with other indices and with integers.
/// Division rounds down, and dividing by zero gives zero.
#[derive(Clone, Copy)]
pub struct Index<'d> {
    pub(crate) of: &'d Definition<'d>,
    pub(crate) id: usize,
}

/// A `T`, or a number that becomes one. Beside a [`Term`], a number takes that term's type.
pub trait Operand<'d, T>: sealed::Sealed {
    #[doc(hidden)]
    fn beside(self, other: T) -> T;
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for i64 {}
    impl Sealed for f64 {}
    impl Sealed for crate::Index<'_> {}
    impl Sealed for crate::Term<'_> {}
}

impl<'d> Operand<'d, Index<'d>> for Index<'d> {
    fn beside(self, _: Self) -> Self {
        self
    }
}

impl<'d> Operand<'d, Index<'d>> for i64 {
    fn beside(self, other: Index<'d>) -> Index<'d> {
        other.of.index(self)
    }
}

impl<'d> Index<'d> {
    /// Its value, if that is the same in every run and at every position.
    pub fn fixed(self) -> Option<i64> {
        self.of.expr(self).as_const()
    }

    /// The lesser of the two.
    pub fn min(self, other: impl Operand<'d, Self>) -> Self {
        self.combine(other, |a, b| a.at_most(b))
    }

    /// The greater of the two.
    pub fn max(self, other: impl Operand<'d, Self>) -> Self {
        self.combine(other, |a, b| a.at_least(b))
    }

    /// The index as a term of type `i64`.
    pub fn to_term(self) -> Term<'d> {
        self.of.add_leaf(DType::I64, Leaf::Position(self.of.computed(self)))
    }

    fn combine(self, other: impl Operand<'d, Self>, function: fn(Expr, Expr) -> Expr) -> Self {
        self.of.add_index(function(self.of.computed(self), self.of.computed(other.beside(self))))
    }
}

impl Definition<'_> {
    /// The expression of an index that does not come from data.
    fn computed(&self, index: Index) -> Expr {
        let expr = self.expr(index);
        let checked = match self.state.borrow().loaded(&expr) {
            Some(_) => Err(Error::invalid("an index that comes from data can only select an element")
                .help("compute with the term, and call `to_index` last")),
            None => Ok(expr),
        };
        self.or_fail(checked, || Expr::ZERO)
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $function:expr;)*) => {
        $(impl<'d, T: Operand<'d, Index<'d>>> std::ops::$name<T> for Index<'d> {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                self.combine(other, $function)
            }
        }

        impl<'d> std::ops::$name<Index<'d>> for i64 {
            type Output = Index<'d>;
            fn $method(self, other: Index<'d>) -> Index<'d> {
                other.of.index(self).combine(other, $function)
            }
        })*
    };
}

operators! {
    Add add |a, b| a + b;
    Sub sub |a, b| a - b;
    Mul mul |a, b| a * b;
    Div div |a, b| a.floor_div(b);
    Rem rem |a, b| a.modulo(b);
}
