//! Operands that shapes depend on: those needed at build time, and those that bind symbols at run time.

use super::Node;
use crate::signature::USUAL_SIZE;
use crate::{code, limits};
use graph::{Builder, Op, Value};
use std::collections::BTreeSet;
use tensor::expr::MAX_SIZE;
use tensor::{DType, Error, ErrorKind, Expr, Result, Scalar, Tensor, Var, shape};

/// What an integer that is read from data may be.
#[derive(Clone, Copy, PartialEq)]
pub enum Sign {
    /// A size. Anything else fails the run.
    Size,
    Any,
}

impl Node<'_, '_> {
    /// The value of `x`, which decides `what`.
    pub fn constant(&self, g: &Builder, x: Value, what: &str) -> Result<Tensor> {
        let count = g.ty(x).element_count().as_const().unwrap_or(0);
        limits::enforce(count as usize, limits::LIST, &format!("elements of {what}"))?;
        match g.as_constant(x) {
            Some(tensor) => Ok(tensor.clone()),
            None if inputs_behind(g, x).is_empty() => {
                self.scope.session.note_shaping(g, x);
                graph::evaluate_recipe(g, x).map_err(|error| match error.kind() {
                    ErrorKind::Unsupported => error.coded(code::PAST_LIMIT),
                    _ => self.unknown(g, x, what),
                })
            }
            None => Err(self.unknown(g, x, what)),
        }
    }

    fn unknown(&self, g: &Builder, x: Value, what: &str) -> Error {
        self.ask_for(g, [x], Error::unsupported(format!("{what} must be known when the engine is built")))
    }

    /// Notes the inputs that `values` depend on, and makes giving their values the remedy of `error`.
    pub fn ask_for(&self, g: &Builder, values: impl IntoIterator<Item = Value>, error: Error) -> Error {
        let inputs: BTreeSet<_> = values.into_iter().flat_map(|x| inputs_behind(g, x)).collect();
        let options: Vec<_> = inputs.iter().map(|name| format!("--const {name}=FILE")).collect();
        self.scope.session.deciding.borrow_mut().extend(inputs);
        if options.is_empty() {
            return error.help("fix the sizes that this depends on with `--shape` or `--dim`").coded(code::NEEDS_SHAPE);
        }
        error
            .help(format!("give the value that this depends on with `{}`", options.join(" ")))
            .coded(code::NEEDS_CONSTANT)
    }

    pub fn integers(&self, g: &Builder, x: Value, what: &str) -> Result<Vec<i64>> {
        Ok(self.constant(g, x, what)?.scalars().map(Scalar::as_i64).collect())
    }

    /// The one element of `x`.
    pub fn number(&self, g: &Builder, x: Value, what: &str) -> Result<Scalar> {
        let tensor = self.constant(g, x, what)?;
        (tensor.len() == 1).then(|| tensor.get(0)).ok_or_else(|| Error::invalid(format!("{what} must be one number")))
    }

    /// A list that older opsets give as the attribute `name`, and newer ones as an input.
    pub fn integers_at(&self, g: &Builder, position: usize, name: &str) -> Result<Option<Vec<i64>>> {
        match self.optional_input(position)? {
            Some(x) => self.integers(g, x, name).map(Some),
            None => self.optional_attr(name),
        }
    }

    /// Like [`Self::integers_at`], but the elements may be known only at run time.
    pub fn exprs_at(&self, g: &mut Builder, position: usize, name: &str, sign: Sign) -> Result<Option<Vec<Expr>>> {
        match self.optional_input(position)? {
            Some(x) => self.exprs(g, x, sign).map(Some),
            None => Ok(self.optional_attr::<Vec<i64>>(name)?.map(|list| list.into_iter().map(Expr::from).collect())),
        }
    }

    /// The elements of `x` as integers. Those that come from data are read back at run time.
    pub fn exprs(&self, g: &mut Builder, x: Value, sign: Sign) -> Result<Vec<Expr>> {
        let count = crate::ops::fixed(&g.ty(x).element_count(), "the length of a list of sizes")? as usize;
        limits::enforce(count, limits::LIST, "sizes or bounds")?;
        let x = g.cast(x, DType::I64)?;
        let read = |g: &mut Builder, position| {
            let element = self.element(g, x, position)?;
            match sign {
                Sign::Size => self.read_back(g, element, "size", [0, USUAL_SIZE, MAX_SIZE]),
                Sign::Any => self.read_back(g, element, "value", [i64::MIN, USUAL_SIZE, i64::MAX]),
            }
        };
        let elements = match g.as_exprs(x) {
            Some(elements) => elements,
            None => (0..count).map(|position| read(g, position)).collect::<Result<_>>()?,
        };
        if sign == Sign::Size {
            for element in &elements {
                g.require(element.clone(), || format!("the size {element} is negative"))?;
            }
        }
        Ok(elements)
    }

    /// The one element of `x`.
    pub fn expr(&self, g: &mut Builder, x: Value, sign: Sign) -> Result<Expr> {
        let x = g.reshape(x, &[])?;
        Ok(self.exprs(g, x, sign)?.remove(0))
    }

    /// The scalar at a row-major position of `x`, taken from where it was computed: it may be known when `x` is not.
    pub fn element(&self, g: &mut Builder, x: Value, position: usize) -> Result<Value> {
        let (mut x, mut position) = (x, position as i64);
        while let Some(origin) = origin(g, x, position) {
            (x, position) = origin;
        }
        let index = shape::unflatten(&position.into(), g.shape(x));
        g.view(x, &[], |_| index)
    }

    /// The value of an `i64` scalar. If it is not known, it binds a symbol that is named after `kind`.
    pub fn read_back(&self, g: &mut Builder, x: Value, kind: &str, [min, usual, max]: [i64; 3]) -> Result<Expr> {
        if let Some(mut known) = g.as_exprs(x) {
            return Ok(known.remove(0));
        }
        self.scope.session.note_shaping(g, x);
        // The name follows from the value, so that reading it twice gives one symbol.
        let name = format!("{kind}#{}.{}", self.scope.graph_id, x.index());
        g.bind(x, Var::symbol(&name, min, usual.min(max), max))
    }

    /// A new symbol, for the caller to bind.
    pub fn any_size(&self, usual: i64) -> Expr {
        self.new_symbol(usual).into()
    }

    /// A new symbol that counts the rounds of a loop.
    pub fn round_index(&self, count: &Expr) -> Var {
        let last = count.range().1.clamp(2, MAX_SIZE) - 1;
        Var::symbol(&format!("round#{}", self.scope.session.next_serial()), 0, (count.usual() / 2).clamp(1, last), last)
    }

    fn new_symbol(&self, usual: i64) -> Var {
        Var::size(&format!("size#{}", self.scope.session.next_serial()), usual.clamp(1, MAX_SIZE))
    }

    /// Like [`Self::read_back`], but `g` may also be the body of a loop that this node builds.
    pub fn read_new_size(&self, g: &mut Builder, x: Value, usual: i64) -> Result<Expr> {
        g.as_exprs(x).map_or_else(|| g.bind(x, self.new_symbol(usual)), |mut known| Ok(known.remove(0)))
    }

    /// Gives a size that is computed from unbounded integers a symbol of its own, to keep later shapes simple.
    pub fn settle(&self, g: &mut Builder, size: Expr) -> Result<Expr> {
        g.require(size.clone(), || format!("the size {size} is negative"))?;
        if !size.any_var(&mut |var| var.range().0 == i64::MIN) {
            return Ok(size);
        }
        self.name_size(g, size)
    }

    /// A new symbol that equals `size`, unless that is a constant.
    pub fn name_size(&self, g: &mut Builder, size: Expr) -> Result<Expr> {
        if size.as_const().is_some() {
            return Ok(size);
        }
        let max = size.range().1.clamp(1, MAX_SIZE);
        let (usual, value) = (size.usual().clamp(1, max), g.symbolic(&[], vec![size])?);
        let name = format!("size#{}.{}", self.scope.graph_id, value.index());
        g.bind(value, Var::symbol(&name, 0, usual, max))
    }
}

/// Where the element at a row-major position of `x` was copied from.
fn origin(g: &Builder, x: Value, position: i64) -> Option<(Value, i64)> {
    let mut index = shape::unflatten(&position.into(), g.shape(x));
    let within = |source: Value, index: &[Expr]| Some((source, shape::flatten(index, g.shape(source)).as_const()?));
    let found = match (g.op(x), g.operands(x)) {
        (Op::Reshape, &[source]) => (source, position),
        (Op::View(at), &[source]) => within(source, &at.iter().map(|at| at.at(&index)).collect::<Vec<_>>())?,
        (Op::Concat(axis), parts) => {
            let mut parts = parts.iter().copied();
            loop {
                let part = parts.next()?;
                let length = g.shape(part)[*axis].as_const()?;
                if index[*axis].as_const()? < length {
                    break within(part, &index)?;
                }
                index[*axis] = &index[*axis] - length;
            }
        }
        _ => return None,
    };
    shape::to_sizes(g.shape(found.0)).map(|_| found)
}

/// The names of the model's inputs whose values `x` depends on.
pub fn inputs_behind(g: &Builder, x: Value) -> BTreeSet<String> {
    let name = |value: Value| {
        if let Op::Input(position) = g.op(value) { Some(g.inputs()[*position].name.clone()) } else { None }
    };
    g.behind(x, &|_| false).into_iter().filter_map(name).collect()
}
