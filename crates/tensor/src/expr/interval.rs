//! The least and the greatest value of an index, in terms of symbols.

use super::{Atom, Expr, Function};

/// Inclusive.
type Interval = (Expr, Expr);

impl Expr {
    /// Bounds that hold wherever the variables lie in their ranges, and that mention only symbols. They are reached
    /// if no variable appears twice. `None` if a divisor may be negative.
    pub fn interval(&self) -> Option<Interval> {
        self.terms().iter().try_fold((self.constant.into(), self.constant.into()), |sum: Interval, term| {
            let product = term
                .factors
                .iter()
                .try_fold((Expr::ONE, Expr::ONE), |product, atom| Some(multiply(&product, &atom.interval()?)))?;
            let (least, most) = if term.coefficient > 0 { product } else { (product.1, product.0) };
            Some((sum.0 + least * term.coefficient, sum.1 + most * term.coefficient))
        })
    }
}

impl Atom {
    fn interval(&self) -> Option<Interval> {
        let (function, a, b) = match self {
            _ if !self.any_var(&mut |var| !var.is_symbol()) => return Some((self.clone().into(), self.clone().into())),
            Self::Var(var) => return Some((var.range().0.into(), var.last())),
            Self::Apply(function, a, b) => (function, a.interval()?, b.interval()?),
        };
        match function {
            Function::Min | Function::Max => Some((function.apply(&a.0, &b.0), function.apply(&a.1, &b.1))),
            _ if !b.0.is_nonnegative() => None,
            Function::Div if b.0 == b.1 => Some((a.0.floor_div(&b.0), a.1.floor_div(&b.0))),
            Function::Div => Some((a.0.at_most(0), a.1.at_least(0))),
            Function::Mod if a.0.is_nonnegative() => Some((Expr::ZERO, (b.1 - 1).at_least(0).at_most(a.1))),
            Function::Mod => Some((Expr::ZERO, (b.1 - 1).at_least(0))),
            Function::Broadcast => None,
        }
    }
}

fn multiply(a: &Interval, b: &Interval) -> Interval {
    let scales = |fixed: &Interval| fixed.0 == fixed.1 && fixed.0.is_nonnegative();
    if scales(a) || scales(b) || a.0.is_nonnegative() && b.0.is_nonnegative() {
        return (&a.0 * &b.0, &a.1 * &b.1);
    }
    let corners = [&a.0 * &b.1, &a.1 * &b.0, &a.1 * &b.1];
    corners.iter().fold((&a.0 * &b.0, &a.0 * &b.0), |(least, most), at| (least.at_most(at), most.at_least(at)))
}

#[cfg(test)]
mod tests {
    use crate::{Expr, Var};

    #[test]
    fn an_interval_holds_every_value_and_is_tight_for_common_indices() {
        let n = Expr::from(Var::size("N", 4));
        let (i, j) = (Expr::from(Var::axis(0, &n)), Expr::from(Var::axis(1, &3.into())));
        let tight = [&n - 1 - &i, &i * 2 + &j - 1, (&i + 1).at_most(&n - 1), (&i - 2).floor_div(3), &i * &n];
        let loose = [(&i + &j).modulo(&n), i.floor_div(&j + 1), (&i - 3).modulo(4), (&j - 1) * &i];
        for (position, index) in tight.iter().chain(&loose).enumerate() {
            let (least, most) = index.interval().unwrap();
            for size in 1..8 {
                let sized = |expr: &Expr| expr.with(n.as_var().unwrap(), size);
                let values = (0..size * 3).map(|at: i64| sized(&index.at(&[(at / 3).into(), (at % 3).into()])));
                let values: Vec<_> = values.map(|value| value.constant()).collect();
                let found = (*values.iter().min().unwrap(), *values.iter().max().unwrap());
                let bounds = (sized(&least).constant(), sized(&most).constant());
                assert!(bounds.0 <= found.0 && found.1 <= bounds.1, "{index} at {size}");
                assert!(position >= tight.len() || bounds == found, "{index} at {size}");
            }
        }
    }
}
