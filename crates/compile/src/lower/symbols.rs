//! The plan's table of symbols.

use graph::Graph;
use plan::{Bindings, Formula, Symbol, SymbolId};
use std::cell::RefCell;
use std::collections::HashMap;
use tensor::expr::Name;
use tensor::{Expr, Var};

pub(super) struct Symbols {
    /// By name, since a variant has the same dimensions with other ranges.
    of_inputs: HashMap<Name, Var>,
    ids: RefCell<HashMap<Var, SymbolId>>,
    list: RefCell<Vec<Symbol>>,
    derived: RefCell<Vec<(SymbolId, Formula)>>,
}

pub fn input_symbols(graph: &Graph) -> impl Iterator<Item = Var> {
    graph.inputs().iter().flat_map(|port| graph.shape(port.value)).flat_map(Expr::vars)
}

impl Symbols {
    pub fn new(graph: &Graph) -> Self {
        let of_inputs = input_symbols(graph).map(|var| (var.name().clone(), var)).collect();
        Self { of_inputs, ids: RefCell::default(), list: RefCell::default(), derived: RefCell::default() }
    }

    pub fn known_from_inputs(&self, expr: &Expr) -> bool {
        !expr.any_var(&mut |var| !self.of_inputs.contains_key(var.name()))
    }

    /// The usual values of the symbols so far, where the inputs have `dimensions`, and whether each is one of those.
    pub fn usual(&self, dimensions: &[Var]) -> (Bindings, Vec<bool>) {
        let ids: Vec<_> = dimensions.iter().map(|dimension| self.id(dimension)).collect();
        let list = self.list.borrow();
        let (mut usual, mut of_inputs) = (Bindings::new(&list), vec![false; list.len()]);
        for (id, dimension) in ids.into_iter().zip(dimensions) {
            usual.set(id, dimension.usual());
            of_inputs[id as usize] = true;
        }
        (usual, of_inputs)
    }

    fn add(&self, symbol: Symbol) -> SymbolId {
        let mut list = self.list.borrow_mut();
        list.push(symbol);
        list.len() as SymbolId - 1
    }

    pub fn id(&self, var: &Var) -> SymbolId {
        let var = self.of_inputs.get(var.name()).unwrap_or(var);
        *self.ids.borrow_mut().entry(var.clone()).or_insert_with(|| {
            let name = if let Name::Symbol(name) = var.name() { name.to_string() } else { var.to_string() };
            self.add(Symbol { name, min: var.range().0, usual: var.usual(), max: var.range().1 })
        })
    }

    pub fn formula(&self, expr: &Expr) -> Formula {
        Formula::new(expr, &mut |var| self.id(var))
    }

    /// A symbol for the plan's own use, which no expression mentions.
    pub fn internal(&self, purpose: &str) -> SymbolId {
        let name = format!("{purpose}{}", self.list.borrow().len());
        self.add(Symbol { name, min: i64::MIN, usual: 0, max: i64::MAX })
    }

    /// A size that is not the graph's own. Its name is one that no ONNX dimension is likely to have.
    pub fn fresh_size(&self, usual: i64) -> Var {
        let var = Var::size(&format!("size of branch result {}", self.list.borrow().len()), usual);
        self.id(&var);
        var
    }

    /// An internal symbol that is computed as soon as the inputs are known.
    pub fn derive(&self, purpose: &str, value: Formula) -> SymbolId {
        let id = self.internal(purpose);
        self.derived.borrow_mut().push((id, value));
        id
    }

    pub fn finish(self) -> (Vec<Symbol>, Vec<(SymbolId, Formula)>) {
        (self.list.into_inner(), self.derived.into_inner())
    }
}
