//! Ranges, proofs of inequalities, and the minima and maxima that rest on them.

use super::{Atom, Expr, Function, Term};

/// Inclusive. The ends of `i64` stand for no bound.
type Range = (i64, i64);

/// How many nested minima and maxima a proof splits into cases.
const CASE_DEPTH: usize = 3;

impl Expr {
    /// Constant bounds on the value, inclusive.
    pub fn range(&self) -> Range {
        let add = |a: i64, b: i64, open: i64| if a == open || b == open { open } else { a.saturating_add(b) };
        self.terms().iter().fold((self.constant, self.constant), |sum, term| {
            let start = (term.coefficient, term.coefficient);
            let product = term.factors.iter().fold(start, |range, atom| multiply(range, atom.range()));
            (add(sum.0, product.0, i64::MIN), add(sum.1, product.1, i64::MAX))
        })
    }

    /// A bound on the value in terms of symbols alone.
    pub(super) fn upper_bound(&self) -> Expr {
        self.bound(true)
    }

    fn bound(&self, upper: bool) -> Expr {
        self.terms().iter().fold(self.constant.into(), |sum, term| {
            let varies = |atom: &Atom| atom.any_var(&mut |var| !var.is_symbol());
            let whole = Expr::from(term.clone());
            if !term.factors.iter().any(varies) {
                return sum + whole;
            }
            if term.factors.len() > 1 && term.factors.iter().any(|atom| atom.range().0 < 0) {
                return sum + if upper { whole.range().1 } else { whole.range().0 };
            }
            let bound = |atom: &Atom| match (varies(atom), upper == (term.coefficient > 0)) {
                (false, _) => atom.clone().into(),
                (true, true) => atom.upper_bound(),
                (true, false) => atom.range().0.into(),
            };
            sum + term.factors.iter().fold(Expr::from(term.coefficient), |product, atom| product * bound(atom))
        })
    }

    /// Whether the value is provably never negative.
    pub fn is_nonnegative(&self) -> bool {
        self.proves_nonnegative(CASE_DEPTH)
    }

    /// Whether the value is provably at most `other`.
    pub fn never_exceeds(&self, other: impl Into<Expr>) -> bool {
        (other.into() - self).is_nonnegative()
    }

    /// Whether the value provably lies in `0..extent`.
    pub fn is_within(&self, extent: &Expr) -> bool {
        self.is_nonnegative() && self.never_exceeds(extent - 1)
    }

    fn proves_nonnegative(&self, depth: usize) -> bool {
        let (min, max) = self.range();
        if min >= 0 || max < 0 {
            return min >= 0;
        }
        if self.has_indices() && self.bound(false).proves_nonnegative(depth) {
            return true;
        }
        depth > 0 && self.terms().iter().any(|term| self.proves_by_cases(term, depth - 1))
    }

    /// Replaces one function in the sum by what bounds it.
    fn proves_by_cases(&self, term: &Term, depth: usize) -> bool {
        let [Atom::Apply(function, a, b)] = &term.factors[..] else { return false };
        let (rest, scale) = (self - term.clone(), term.coefficient);
        let holds = |value: &Expr| (&rest + value * scale).proves_nonnegative(depth);
        match (function, scale > 0) {
            (Function::Min, false) | (Function::Max, true) => holds(a) || holds(b),
            (Function::Min | Function::Max | Function::Broadcast, _) => holds(a) && holds(b),
            // For a positive divisor, `a - b < (a / b) * b <= a`. The sum is whole, so above -1 is enough.
            (Function::Div, positive) if b.as_const().is_some_and(|b| b > 0) => {
                let dividend = if positive { a - b + 1 } else { a.clone() };
                (&rest * b + dividend * scale + b - 1).proves_nonnegative(depth)
            }
            _ => false,
        }
    }

    /// The lesser of the two.
    pub fn at_most(&self, other: impl Into<Expr>) -> Expr {
        self.extremum(Function::Min, other.into())
    }

    /// The greater of the two.
    pub fn at_least(&self, other: impl Into<Expr>) -> Expr {
        self.extremum(Function::Max, other.into())
    }

    fn extremum(&self, function: Function, other: Expr) -> Expr {
        let pick = |less: &Expr, more: &Expr| if function == Function::Min { less.clone() } else { more.clone() };
        if let (Some(a), Some(b)) = (self.as_const(), other.as_const()) {
            function.evaluate(a, b).into()
        } else if self.never_exceeds(&other) {
            pick(self, &other)
        } else if other.never_exceeds(self) {
            pick(&other, self)
        } else {
            Atom::Apply(function, Ord::max(self, &other).clone(), Ord::min(self, &other).clone()).into()
        }
    }

    /// The size that this and `other` broadcast to, given that they do.
    pub fn broadcast(&self, other: &Expr) -> Expr {
        let cannot_be_one = |size: &Expr| size.range().0 > 1 || size.is(0);
        if other.is(1) || cannot_be_one(self) || self.absorbs(other) {
            self.clone()
        } else if self.is(1) || cannot_be_one(other) || other.absorbs(self) {
            other.clone()
        } else {
            Atom::Apply(Function::Broadcast, Ord::min(self, other).clone(), Ord::max(self, other).clone()).into()
        }
    }

    fn absorbs(&self, size: &Expr) -> bool {
        self == size
            || matches!(self.as_atom(), Some(Atom::Apply(Function::Broadcast, a, b)) if a.absorbs(size) || b.absorbs(size))
    }
}

impl Atom {
    fn range(&self) -> Range {
        let (function, a, b) = match self {
            Self::Var(var) => return var.range(),
            Self::Apply(function, a, b) => (function, a.range(), b.range()),
        };
        let divide = |end: i64, by: i64| if end == i64::MIN || end == i64::MAX { end } else { end.div_euclid(by) };
        match function {
            Function::Div if b.0 > 0 => {
                (divide(a.0, b.0).min(a.0.div_euclid(b.1)), divide(a.1, b.0).max(a.1.div_euclid(b.1)))
            }
            Function::Div if b.0 == 0 => (a.0.min(0), a.1.max(0)),
            Function::Mod if b.0 >= 0 => (0, (b.1 - 1).max(0).min(if a.0 >= 0 { a.1 } else { i64::MAX })),
            Function::Div | Function::Mod => (i64::MIN, i64::MAX),
            Function::Min => (a.0.min(b.0), a.1.min(b.1)),
            Function::Max => (a.0.max(b.0), a.1.max(b.1)),
            Function::Broadcast => (a.0.min(b.0), a.1.max(b.1)),
        }
    }

    fn upper_bound(&self) -> Expr {
        match self {
            Self::Var(var) => var.last(),
            Self::Apply(Function::Mod, _, b) if b.as_const().is_none() && b.range().0 >= 0 => b.upper_bound() - 1,
            Self::Apply(Function::Div, a, b) if b.range().0 >= 0 && !b.has_indices() => {
                let end = a.upper_bound() + 1;
                end.exact_div(b).map_or_else(|| (end - 1).floor_div(b), |quotient| quotient - 1)
            }
            Self::Apply(function @ (Function::Min | Function::Max), a, b) => {
                function.apply(&a.upper_bound(), &b.upper_bound())
            }
            Self::Apply(..) => self.range().1.into(),
        }
    }
}

fn multiply(a: Range, b: Range) -> Range {
    let open = |end: i64| if end == -i64::MAX { i64::MIN } else { end };
    let corners = [(a.0, b.0), (a.0, b.1), (a.1, b.0), (a.1, b.1)].map(|(x, y)| open(x.saturating_mul(y)));
    corners.iter().fold((i64::MAX, i64::MIN), |range, &corner| (range.0.min(corner), range.1.max(corner)))
}
