//! Index expressions, in `i32` or in pairs of words.

use super::call;
use super::scalars::pair;
use crate::print::Printer;
use crate::print::index::variant;
use tensor::Expr;
use tensor::expr::{Atom, Function};

pub(super) fn narrow(p: &mut Printer, expr: &Expr) -> String {
    p.c_index_with(expr, &|p, atom| match atom {
        Atom::Var(var) => p.variable(var),
        Atom::Apply(function, a, b) => {
            let operands = [narrow(p, a), narrow(p, b)];
            call(p, variant(*function, a, b).0, &operands)
        }
    })
}

/// `has_wide_variables` says whether the kernel's own indices are pairs.
pub(super) fn wide(p: &mut Printer, expr: &Expr, has_wide_variables: bool) -> String {
    let mut sum = pair(expr.constant() as u64);
    for term in expr.terms() {
        let mut product = (term.coefficient != 1).then(|| pair(term.coefficient as u64));
        for atom in &term.factors {
            let factor = wide_atom(p, atom, has_wide_variables);
            product = Some(product.map_or(factor.clone(), |product| call(p, "mul_64", &[product, factor])));
        }
        sum = call(p, "add_64", &[sum, product.unwrap_or_else(|| pair(1))]);
    }
    sum
}

fn wide_atom(p: &mut Printer, atom: &Atom, has_wide_variables: bool) -> String {
    match atom {
        Atom::Var(var) if has_wide_variables => p.variable(var),
        Atom::Var(var) => call(p, "extend_i32", &[p.variable(var)]),
        Atom::Apply(function, a, b) => {
            let name = match function {
                Function::Div => "floor_div_64",
                Function::Mod => "floor_mod_64",
                Function::Min => "min_i64",
                Function::Max => "max_i64",
                Function::Broadcast => "broadcast_64",
            };
            let operands = [a, b].map(|operand| wide(p, operand, has_wide_variables));
            call(p, name, &operands)
        }
    }
}
