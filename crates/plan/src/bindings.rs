//! The values of a plan's symbols, and of formulas over them.

use crate::{Formula, Plan, Port, Symbol, SymbolId, Token};
use tensor::{Error, Result};

#[derive(Clone, Debug)]
pub struct Bindings {
    values: Vec<i64>,
    /// Kept between evaluations, so that they allocate nothing.
    stack: Vec<i64>,
}

impl Bindings {
    /// Gives every symbol its usual value.
    pub fn new(symbols: &[Symbol]) -> Self {
        Self { values: symbols.iter().map(|symbol| symbol.usual).collect(), stack: Vec::new() }
    }

    /// Returns whether the value changed.
    pub fn set(&mut self, symbol: SymbolId, value: i64) -> bool {
        std::mem::replace(&mut self.values[symbol as usize], value) != value
    }

    /// Computes the plan's derived symbols from the others.
    pub fn derive(&mut self, plan: &Plan) -> Result<()> {
        for (symbol, formula) in &plan.derived {
            self.values[*symbol as usize] = self.evaluate(formula)?;
        }
        Ok(())
    }

    pub fn evaluate(&mut self, formula: &Formula) -> Result<i64> {
        let malformed = || Error::internal("a formula of the plan is malformed");
        self.stack.clear();
        for &token in &formula.0 {
            let mut operands = || self.stack.pop().zip(self.stack.pop()).ok_or_else(malformed);
            let value = match token {
                Token::Constant(value) => Some(value),
                Token::Symbol(symbol) => Some(*self.values.get(symbol as usize).ok_or_else(malformed)?),
                Token::Add => operands().map(|(b, a)| a.checked_add(b))?,
                Token::Mul => operands().map(|(b, a)| a.checked_mul(b))?,
                Token::Apply(function) => operands().map(|(b, a)| Some(function.evaluate(a, b)))?,
            };
            self.stack.push(value.ok_or_else(|| {
                Error::invalid("a size computed from the inputs overflows 64 bits").help("use smaller inputs")
            })?);
        }
        if let [value] = self.stack[..] { Ok(value) } else { Err(malformed()) }
    }

    /// Evaluates a count, a length or an offset.
    pub fn size(&mut self, formula: &Formula) -> Result<usize> {
        let value = self.evaluate(formula)?;
        value.try_into().map_err(|_| {
            Error::invalid(format!("a size computed from the inputs is {value}"))
                .help("check that the inputs are large enough for the model")
        })
    }

    pub fn shape(&mut self, port: &Port) -> Result<Vec<usize>> {
        port.shape.iter().map(|dim| self.size(dim)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tensor::{Expr, Var};

    fn symbols() -> Vec<Symbol> {
        vec![Symbol { name: "n".into(), min: 0, usual: 10, max: i64::MAX }]
    }

    #[test]
    fn evaluates_and_prints_an_expression() {
        let n = Expr::from(Var::size("n", 10));
        let formula = Formula::new(&((&n + 1).floor_div(3) * &n * 2 - 7), &mut |_| 0);
        let mut bindings = Bindings::new(&symbols());
        assert_eq!(bindings.evaluate(&formula).unwrap(), 53);
        assert_eq!(formula.text(&symbols()), "n * ((n + 1) / 3) * 2 - 7");
        assert!(bindings.set(0, 1));
        assert!(bindings.size(&formula).unwrap_err().message().contains("-7"));
        bindings.set(0, 1 << 40);
        assert!(bindings.evaluate(&formula).unwrap_err().message().contains("overflows"));
    }

    #[test]
    fn malformed_formulas_are_errors() {
        let one = Token::Constant(1);
        for tokens in [vec![], vec![one, Token::Add], vec![one, one], vec![Token::Symbol(1)]] {
            assert!(Bindings::new(&symbols()).evaluate(&Formula(tokens)).is_err());
        }
    }
}
