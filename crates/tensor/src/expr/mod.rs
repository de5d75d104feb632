//! Symbolic integers, for shapes and loop indices alike.
//!
//! An [`Expr`] is a polynomial over [`Atom`]s in a canonical order, so `==` finds most equal values. Variables carry
//! their ranges, which the constructors use to remove divisions, remainders, minima and maxima.
//! Division rounds down, and dividing by zero gives zero.

mod arithmetic;
mod bounds;
mod display;
mod division;
mod interval;
#[cfg(test)]
mod tests;
mod var;

use std::sync::Arc;
pub use var::{MAX_SIZE, Name, Var};

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Expr {
    /// Sorted by factors, with no zero coefficient; `None` for a constant.
    terms: Option<Arc<[Term]>>,
    constant: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Term {
    /// Sorted. Within an [`Expr`], never empty.
    pub factors: Vec<Atom>,
    pub coefficient: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Atom {
    Var(Var),
    Apply(Function, Expr, Expr),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub enum Function {
    Div,
    Mod,
    Min,
    Max,
    /// The size that two sizes broadcast to: the second if the first is 1, otherwise the first.
    Broadcast,
}

impl Function {
    pub fn evaluate(self, a: i64, b: i64) -> i64 {
        match self {
            Self::Div | Self::Mod if b == 0 => 0,
            Self::Div => a.wrapping_div(b) - i64::from(a.wrapping_rem(b) != 0 && (a < 0) != (b < 0)),
            Self::Mod => a.wrapping_sub(Self::Div.evaluate(a, b).wrapping_mul(b)),
            Self::Min => a.min(b),
            Self::Max => a.max(b),
            Self::Broadcast if a == 1 => b,
            Self::Broadcast => a,
        }
    }

    pub fn apply(self, a: &Expr, b: &Expr) -> Expr {
        match self {
            Self::Div => a.floor_div(b),
            Self::Mod => a.modulo(b),
            Self::Min => a.at_most(b),
            Self::Max => a.at_least(b),
            Self::Broadcast => a.broadcast(b),
        }
    }
}

impl Expr {
    pub const ZERO: Self = Self { terms: None, constant: 0 };
    pub const ONE: Self = Self { terms: None, constant: 1 };

    pub fn terms(&self) -> &[Term] {
        self.terms.as_deref().unwrap_or_default()
    }

    /// The part that is added to the terms.
    pub fn constant(&self) -> i64 {
        self.constant
    }

    pub fn as_const(&self) -> Option<i64> {
        self.terms.is_none().then_some(self.constant)
    }

    pub fn is(&self, value: i64) -> bool {
        self.as_const() == Some(value)
    }

    pub fn as_atom(&self) -> Option<&Atom> {
        match (self.terms(), self.constant) {
            ([Term { factors, coefficient: 1 }], 0) if factors.len() == 1 => Some(&factors[0]),
            _ => None,
        }
    }

    pub fn as_var(&self) -> Option<&Var> {
        match self.as_atom()? {
            Atom::Var(var) => Some(var),
            Atom::Apply(..) => None,
        }
    }

    fn atoms(&self) -> impl Iterator<Item = &Atom> {
        self.terms().iter().flat_map(|term| &term.factors)
    }

    pub fn any_var(&self, test: &mut dyn FnMut(&Var) -> bool) -> bool {
        self.atoms().any(|atom| atom.any_var(test))
    }

    /// Whether it has a variable that is no symbol, such as a loop's index.
    pub fn has_indices(&self) -> bool {
        self.any_var(&mut |var| !var.is_symbol())
    }

    pub fn mentions(&self, var: &Var) -> bool {
        self.any_var(&mut |found| found.name() == var.name())
    }

    /// The distinct variables, in order of appearance.
    pub fn vars(&self) -> Vec<Var> {
        let mut vars = Vec::new();
        self.any_var(&mut |var| {
            if !vars.contains(var) {
                vars.push(var.clone());
            }
            false
        });
        vars
    }

    /// The value under `lookup`; `None` if a variable has none, or on overflow.
    pub fn evaluate(&self, lookup: &dyn Fn(&Var) -> Option<i64>) -> Option<i64> {
        self.terms().iter().try_fold(self.constant, |sum, term| {
            let product = term.factors.iter().try_fold(term.coefficient, |product, atom| {
                product.checked_mul(match atom {
                    Atom::Var(var) => lookup(var)?,
                    Atom::Apply(function, a, b) => function.evaluate(a.evaluate(lookup)?, b.evaluate(lookup)?),
                })
            })?;
            sum.checked_add(product)
        })
    }

    /// The value when every symbol has its usual size: what cost models plan for.
    pub fn usual(&self) -> i64 {
        self.evaluate(&|var| Some(var.usual())).unwrap_or(i64::MAX)
    }

    /// Replaces variables all at once, and simplifies.
    pub fn substitute(&self, replace: &dyn Fn(&Var) -> Option<Expr>) -> Expr {
        self.map_atoms(&|atom| match atom {
            Atom::Var(var) => replace(var).unwrap_or_else(|| var.into()),
            Atom::Apply(function, a, b) => {
                let (new_a, new_b) = (a.substitute(replace), b.substitute(replace));
                if (&new_a, &new_b) == (a, b) { atom.clone().into() } else { function.apply(&new_a, &new_b) }
            }
        })
    }

    pub fn with(&self, var: &Var, value: impl Into<Expr>) -> Expr {
        let value = value.into();
        self.substitute(&|found| (found.name() == var.name()).then(|| value.clone()))
    }

    /// Replaces each axis variable by that axis's entry of `index`.
    pub fn at(&self, index: &[Expr]) -> Expr {
        self.substitute(&|var| match var.name() {
            Name::Axis(axis) => index.get(*axis).cloned(),
            _ => None,
        })
    }

    /// `(base, stride)` such that the value is `base + stride * var` and neither mentions `var`.
    pub fn linear_in(&self, var: &Var) -> Option<(Expr, Expr)> {
        let (mut base, mut stride) = (Vec::new(), Vec::new());
        for term in self.terms() {
            let (inner, factors): (Vec<_>, Vec<_>) =
                term.factors.iter().cloned().partition(|atom| atom.any_var(&mut |found| found.name() == var.name()));
            match inner[..] {
                [] => base.push(term.clone()),
                [Atom::Var(_)] => stride.push(Term { factors, coefficient: term.coefficient }),
                _ => return None,
            }
        }
        Some((Self::from_terms(base, self.constant), Self::from_terms(stride, 0)))
    }

    fn map_atoms(&self, map: &dyn Fn(&Atom) -> Expr) -> Expr {
        let products = self
            .terms()
            .iter()
            .map(|term| term.factors.iter().fold(Expr::from(term.coefficient), |product, atom| product * map(atom)));
        products.fold(self.constant.into(), |sum, product| sum + product)
    }
}

impl Atom {
    fn any_var(&self, test: &mut dyn FnMut(&Var) -> bool) -> bool {
        match self {
            Self::Var(var) => test(var),
            Self::Apply(_, a, b) => a.any_var(test) || b.any_var(test),
        }
    }
}
