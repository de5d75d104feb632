//! Stages: arrays whose elements are a term, or a reduction of one.

use crate::definition::{Formula, Leaf, Origin, State, Variable, number_of};
use crate::{Array, Definition, Index, Term};
use graph::{Op, Reduction, Type, Value};
use std::collections::BTreeSet;
use tensor::{DType, Error, Expr, Result};

/// Stands among axes for a team's threads, which no stage can list.
const WITHIN_TEAM: u32 = u32::MAX;

macro_rules! reductions {
    ($($method:ident $reduction:ident $what:literal;)*) => {
        $(#[doc = concat!("A stage whose element at `axes` is ", $what)]
        pub fn $method(&self, name: &str, axes: &[Index], over: &[Index], term: Term) -> Result<Array<'_>> {
            self.stage(name, axes, over, Reduction::$reduction, term)
        })*
    };
}

impl Definition<'_> {
    /// A stage whose element at `axes` is `term`.
    pub fn compute(&self, name: &str, axes: &[Index], term: Term) -> Result<Array<'_>> {
        self.sum(name, axes, &[], term)
    }

    reductions! {
        sum Sum "the sum of `term` along the axes `over`, in any fixed order. Products may be added unrounded.";
        product Product "the product of `term` along the axes `over`.";
        min Min "the least `term` along the axes `over`, or NaN if one is.";
        max Max "the greatest `term` along the axes `over`, or NaN if one is.";
    }

    fn stage(&self, name: &str, kept: &[Index], over: &[Index], reduction: Reduction, term: Term) -> Result<Array<'_>> {
        let listed = [kept, over].concat();
        let described = self.owns(term.of).and(self.settle()).and_then(|()| {
            listed.iter().try_for_each(|axis| self.owns(axis.of))?;
            let state = self.state.borrow();
            let (axes, dtype) = (state.listed_axes(&listed, term.value)?, state.terms.dtype(term.value));
            if dtype == DType::Bool && !over.is_empty() && matches!(reduction, Reduction::Sum | Reduction::Product) {
                return Err(
                    Error::invalid("booleans cannot be added or multiplied").help("cast them, or use `max` or `min`")
                );
            }
            let shape: Vec<_> = axes[..kept.len()].iter().map(|&axis| state.axis(axis).1).collect();
            Ok((Type::new(dtype, shape), Formula { axes, rank: kept.len(), reduction, term: term.value }))
        });
        let (ty, formula) = described.map_err(|error| error.within(format!("stage {name:?}")))?;
        self.describe(name, ty, Origin::Stage(formula))
    }
}

impl State {
    /// The name and extent of a variable that is an axis.
    pub fn axis(&self, number: u32) -> (String, Expr) {
        match &self.variables[number as usize] {
            Variable::Axis { name, extent } => (name.clone(), extent.clone()),
            Variable::Loaded(_) => unreachable!("stages list only axes"),
        }
    }

    /// The term behind an index that comes from data.
    pub fn loaded(&self, index: &Expr) -> Option<Value> {
        let variable = &self.variables[number_of(index.as_var()?)? as usize];
        if let Variable::Loaded(term) = variable { Some(*term) } else { None }
    }

    fn listed_axes(&self, listed: &[Index], term: Value) -> Result<Vec<u32>> {
        let Some(axes) = listed.iter().map(|index| self.axes.get(&index.id).copied()).collect::<Option<Vec<_>>>()
        else {
            return Err(Error::invalid("an index in its lists is not an axis").help("make each with `axis`"));
        };
        let mut names = BTreeSet::new();
        if let Some(name) = axes.iter().map(|&axis| self.axis(axis).0).find(|name| !names.insert(name.clone())) {
            return Err(Error::invalid(format!("two of its axes are called {name:?}")).help("give each its own name"));
        }
        match self.leaves_behind(term).flat_map(|leaf| self.axes_behind(leaf)).find(|axis| !axes.contains(axis)) {
            Some(WITHIN_TEAM) => Err(Error::invalid("its term depends on what only a team's threads hold")
                .help("let that team `store` it, and read the array")),
            Some(stray) => Err(Error::invalid(format!("its term depends on the axis {:?}", self.axis(stray).0))
                .help("list that axis, or reduce over it")),
            None => Ok(axes),
        }
    }

    /// In the order of the inputs of the term's excerpt.
    pub fn leaves_behind(&self, term: Value) -> impl Iterator<Item = &Leaf> {
        self.terms.behind(term, &|_| false).into_iter().filter_map(|value| match self.terms.op(value) {
            Op::Input(position) => Some(&self.leaves[*position]),
            _ => None,
        })
    }

    /// Those of a stage's axes that a leaf may depend on.
    pub fn axes_of(&self, leaf: &Leaf, axes: &[u32]) -> Vec<u32> {
        let behind = self.axes_behind(leaf);
        axes.iter().copied().filter(|&axis| behind.contains(&axis) || graph::hides_axis(&self.axis(axis).1)).collect()
    }

    fn axes_behind(&self, leaf: &Leaf) -> BTreeSet<u32> {
        let exprs = match leaf {
            Leaf::Read { index, .. } => &index[..],
            Leaf::Position(expr) => std::slice::from_ref(expr),
            Leaf::Held { .. } => return [WITHIN_TEAM].into(),
        };
        let of_expr = |expr: &Expr| match self.loaded(expr) {
            Some(term) => self.leaves_behind(term).flat_map(|leaf| self.axes_behind(leaf)).collect(),
            None => expr.vars().iter().filter_map(number_of).collect::<Vec<_>>(),
        };
        exprs.iter().flat_map(of_expr).collect()
    }
}
