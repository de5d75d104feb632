//! Index expressions. Symbols are printed by position, so no name from a model reaches the source.

use super::Printer;
use kernel::fits_32_bits;
use tensor::expr::{Atom, Function};
use tensor::{Expr, Var};

impl Printer<'_> {
    pub(super) fn c_index(&mut self, expr: &Expr) -> String {
        self.c_index_with(expr, &Self::atom)
    }

    pub(super) fn c_index_with(&mut self, expr: &Expr, print: &dyn Fn(&mut Self, &Atom) -> String) -> String {
        let mut parts = Vec::new();
        for term in expr.terms() {
            let coefficient = (term.coefficient != 1).then(|| term.coefficient.to_string());
            let factors: Vec<_> = term.factors.iter().map(|atom| print(self, atom)).chain(coefficient).collect();
            parts.push(factors.join("*"));
        }
        if parts.is_empty() || expr.constant() != 0 {
            parts.push(expr.constant().max(-i64::MAX).to_string());
        }
        parts.join(" + ")
    }

    pub(super) fn c_index_value(&mut self, expr: &Expr) -> String {
        let own = self.integer;
        if !fits_32_bits(expr) {
            self.integer = "long long";
        }
        let text = format!("(long long)({})", self.index(expr));
        self.integer = own;
        text
    }

    pub(super) fn variable(&self, var: &Var) -> String {
        let position = self.kernel.symbols.iter().position(|symbol| symbol == var);
        position.map_or_else(|| var.to_string(), |position| format!("d{position}"))
    }

    pub(super) fn atom(&mut self, atom: &Atom) -> String {
        if let Some(name) = self.hoisted(atom) {
            return name;
        }
        let (integer, is_widened) = (self.integer, self.integer != self.dialect.index_type());
        let (function, a, b) = match atom {
            Atom::Var(var) => {
                let name = self.variable(var);
                return if is_widened { format!("({integer}){name}") } else { name };
            }
            Atom::Apply(function, a, b) => (*function, a, b),
        };
        let (name, formula) = variant(function, a, b);
        let name = if integer == "int" { name.into() } else { format!("wide_{name}") };
        let parameters = format!("{integer} a, {integer} b");
        let name = self.helper(name, integer, &parameters, |_| format!("return {};", formula.replace("INT", integer)));
        format!("{name}({}, {})", self.index(a), self.index(b))
    }
}

/// The simplest form of a function that the operands' ranges allow: its name, and its C for the integer type `INT`.
pub(super) fn variant(function: Function, a: &Expr, b: &Expr) -> (&'static str, &'static str) {
    let natural = a.range().0 >= 0 && b.range().0 >= 0;
    match function {
        Function::Div if natural && b.range().0 > 0 => ("quotient", "(unsigned INT)a / (unsigned INT)b"),
        Function::Mod if natural && b.range().0 > 0 => ("remainder_of", "(unsigned INT)a % (unsigned INT)b"),
        Function::Div if natural => ("quotient_or_zero", "b ? (unsigned INT)a / (unsigned INT)b : 0"),
        Function::Mod if natural => ("remainder_or_zero", "b ? (unsigned INT)a % (unsigned INT)b : 0"),
        Function::Div => ("floor_div", "b == 0 ? 0 : b == -1 ? -a : a / b - (a % b != 0 && (a < 0) != (b < 0))"),
        Function::Mod => ("floor_mod", "b == 0 || b == -1 ? 0 : a % b + (a % b != 0 && (a < 0) != (b < 0)) * b"),
        Function::Min => ("lesser", "a < b ? a : b"),
        Function::Max => ("greater", "a > b ? a : b"),
        Function::Broadcast => ("broadcast", "a == 1 ? b : a"),
    }
}
