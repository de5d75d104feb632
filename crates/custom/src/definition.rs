//! What a definition knows of its node, and what it has said so far.

use crate::{Array, Attribute, Index, Operand, Term};
use graph::{Builder, Reduction, Routine, Type, Value};
use onnx::Call;
use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use tensor::expr::Name;
use tensor::{DType, Error, Expr, Result, Scalar, Var};

/// One use of an operator, in which its stages are written down.
///
/// Arithmetic on indices and terms cannot fail on the spot: the first fault is given by the next method that returns
/// a `Result`. An input or an attribute that the definition does not read is a fault too.
pub struct Definition<'c> {
    pub(crate) call: &'c Call,
    pub(crate) state: RefCell<State>,
}

#[derive(Default)]
pub(crate) struct State {
    pub indices: Vec<Expr>,
    /// By the number of each local variable.
    pub variables: Vec<Variable>,
    /// The variable of each index that is an axis. Its expression is a mere 0 if the axis has no other position.
    pub axes: HashMap<usize, u32>,
    /// Every term, as scalars. Its inputs stand for the leaves.
    pub terms: Builder,
    pub leaves: Vec<Leaf>,
    pub arrays: Vec<Described>,
    pub outputs: Vec<usize>,
    pub requirements: Vec<(Expr, String)>,
    inputs_read: usize,
    attributes_read: BTreeSet<String>,
    failure: Option<Error>,
}

pub(crate) enum Variable {
    Axis {
        name: String,
        extent: Expr,
    },
    /// A position that is a term's value.
    Loaded(Value),
}

#[derive(Clone, PartialEq)]
pub(crate) enum Leaf {
    Read {
        array: usize,
        index: Vec<Expr>,
        fill: Option<Scalar>,
    },
    Position(Expr),
    /// A result of the steps of the team whose row is this index.
    Held {
        team: usize,
        number: usize,
    },
}

pub(crate) struct Described {
    pub name: String,
    pub ty: Type,
    pub origin: Origin,
}

pub(crate) enum Origin {
    Input(usize),
    Stage(Formula),
    /// `operands` are arrays.
    Team {
        routine: Arc<Routine>,
        operands: Vec<usize>,
        result: usize,
    },
}

/// `axes` are numbers of variables: the result's, then those that are reduced.
pub(crate) struct Formula {
    pub axes: Vec<u32>,
    pub rank: usize,
    pub reduction: Reduction,
    pub term: Value,
}

macro_rules! attributes {
    ($($method:ident $variant:ident $rust:ty, $what:literal;)*) => {
        $(#[doc = concat!("The attribute of this name, which must be ", $what, " if the node has it.")]
        pub fn $method(&self, name: &str) -> Result<Option<$rust>> {
            self.state.borrow_mut().attributes_read.insert(name.into());
            match self.call.attributes.iter().find(|(own, _)| own == name) {
                Some((_, Attribute::$variant(value))) => Ok(Some(Clone::clone(value))),
                Some(_) => Err(Error::invalid(format!("the attribute {name:?} must be {}", $what))),
                None => Ok(None),
            }
        })*
    };
}

impl Definition<'_> {
    /// The node's next input. Schedules and errors call it `name`.
    pub fn input(&self, name: &str) -> Result<Array<'_>> {
        self.optional_input(name)?.ok_or_else(|| Error::invalid(format!("the input {name:?} is missing")))
    }

    /// Like [`Self::input`], for one that the node may leave out.
    pub fn optional_input(&self, name: &str) -> Result<Option<Array<'_>>> {
        let position = self.state.borrow().inputs_read;
        self.state.borrow_mut().inputs_read += 1;
        let ty = self.call.inputs.get(position).cloned().flatten();
        ty.map(|ty| self.describe(name, ty, Origin::Input(position))).transpose()
    }

    attributes! {
        int Int i64, "an integer";
        float Float f64, "a float";
        text Text String, "text";
        ints Ints Vec<i64>, "a list of integers";
        floats Floats Vec<f64>, "a list of floats";
    }

    /// An index that runs through `0..extent` in each stage that lists it. A schedule calls its loop `name`.
    pub fn axis<'d>(&'d self, name: &str, extent: impl Operand<'d, Index<'d>>) -> Index<'d> {
        let extent = self.or_fail(self.size(extent), || Expr::ONE);
        let state = &mut *self.state.borrow_mut();
        let var = Var::counter(state.variables.len() as u32, &extent);
        state.axes.insert(state.indices.len(), state.variables.len() as u32);
        state.requirements.push((extent.clone(), format!("the axis {name:?} has a negative size, {extent}")));
        state.variables.push(Variable::Axis { name: name.into(), extent });
        state.indices.push(var.into());
        Index { of: self, id: state.indices.len() - 1 }
    }

    /// A fixed position or size.
    pub fn index(&self, value: i64) -> Index<'_> {
        self.add_index(value.into())
    }

    /// A constant term.
    pub fn number(&self, dtype: DType, value: f64) -> Term<'_> {
        self.add_term(|terms| Ok(terms.scalar(dtype, value)))
    }

    /// Requires two sizes to be equal. Where they are dynamic, each run checks that.
    pub fn require_equal<'d>(&'d self, a: Index<'d>, b: impl Operand<'d, Index<'d>>) -> Result<()> {
        let (a, b) = (self.size(a)?, self.size(b)?);
        let message = format!("the sizes {a} and {b} must be equal");
        self.state.borrow_mut().requirements.extend([(&a - &b, message.clone()), (b - a, message)]);
        Ok(())
    }

    /// Makes an array the operator's next output.
    pub fn output(&self, array: Array) -> Result<()> {
        self.owns(array.of)?;
        self.state.borrow_mut().outputs.push(array.id);
        self.settle()
    }

    fn size<'d>(&'d self, size: impl Operand<'d, Index<'d>>) -> Result<Expr> {
        let size = self.expr(size.beside(self.index(0)));
        if size.has_indices() {
            return Err(Error::invalid("a size depends on an axis or on data").help("make it of the inputs' sizes"));
        }
        Ok(size)
    }

    pub(crate) fn describe(&self, name: &str, ty: Type, origin: Origin) -> Result<Array<'_>> {
        self.settle()?;
        let arrays = &mut self.state.borrow_mut().arrays;
        if name.is_empty() || arrays.iter().any(|array| array.name == name) {
            return Err(Error::invalid(format!("the name {name:?} is empty or taken")).help("give each array its own"));
        }
        arrays.push(Described { name: name.into(), ty, origin });
        Ok(Array { of: self, id: arrays.len() - 1 })
    }

    pub(crate) fn owns(&self, other: &Definition) -> Result<()> {
        match std::ptr::addr_eq(self, other) {
            true => Ok(()),
            false => Err(Error::invalid("an index, a term or an array belongs to another definition")),
        }
    }

    /// Keeps the first failure for [`Self::settle`].
    pub(crate) fn or_fail<T>(&self, result: Result<T>, stand_in: impl FnOnce() -> T) -> T {
        result.unwrap_or_else(|error| {
            self.state.borrow_mut().failure.get_or_insert(error);
            stand_in()
        })
    }

    pub(crate) fn settle(&self) -> Result<()> {
        self.state.borrow().failure.clone().map_or(Ok(()), Err)
    }

    pub(crate) fn expr(&self, index: Index) -> Expr {
        self.or_fail(self.owns(index.of).map(|()| self.state.borrow().indices[index.id].clone()), || Expr::ZERO)
    }

    pub(crate) fn add_index(&self, expr: Expr) -> Index<'_> {
        let indices = &mut self.state.borrow_mut().indices;
        indices.push(expr);
        Index { of: self, id: indices.len() - 1 }
    }

    pub(crate) fn add_term(&self, build: impl FnOnce(&mut Builder) -> Result<Value>) -> Term<'_> {
        let built = build(&mut self.state.borrow_mut().terms);
        Term { of: self, value: self.or_fail(built, || self.state.borrow_mut().terms.scalar(DType::F32, 0)) }
    }

    pub(crate) fn add_leaf(&self, dtype: DType, leaf: Leaf) -> Term<'_> {
        let state = &mut *self.state.borrow_mut();
        let known = state.leaves.iter().position(|known| *known == leaf);
        let value = known.map(|position| state.terms.inputs()[position].value).unwrap_or_else(|| {
            state.leaves.push(leaf);
            state.terms.input("", Type::new(dtype, []))
        });
        Term { of: self, value }
    }

    /// The state of a definition that has run, and has read all of its node.
    pub(crate) fn finish(self) -> Result<State> {
        self.settle()?;
        let (call, state) = (self.call, self.state.into_inner());
        let attribute = call.attributes.iter().find(|(name, _)| !state.attributes_read.contains(name));
        let unread = match (attribute, call.inputs.iter().rposition(Option::is_some)) {
            (Some((name, _)), _) => format!("the attribute {name:?}"),
            (_, Some(last)) if last >= state.inputs_read => format!("input {last}"),
            _ if state.outputs.is_empty() => {
                return Err(Error::invalid("the definition has no output").help("call `output`"));
            }
            _ => return Ok(state),
        };
        Err(Error::unsupported(format!("the operator's definition does not read {unread}"))
            .help("read it there, or export the model without it"))
    }
}

/// The number of the variable, unless it is a symbol.
pub(crate) fn number_of(var: &Var) -> Option<u32> {
    if let Name::Local(id) = var.name() { Some(*id) } else { None }
}
