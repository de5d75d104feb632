//! Makes a nest's stages. Each leaf of a term becomes a read that stays within its source.

use crate::definition::{Formula, Leaf, State, number_of};
use graph::{Builder, Coordinate, Nest, Op, Read, Reduction, Source, Stage, Value};
use tensor::{Error, Expr, Result, Scalar, shape};

/// A nest in the making.
pub(crate) struct Draft<'a> {
    state: &'a State,
    /// The value of each array so far.
    arrays: &'a [Value],
    /// The array of each of the nest's stages but the last.
    inner: &'a [usize],
    /// The leaves that may share a padded operand.
    siblings: Vec<&'a Leaf>,
    pub nest: Nest,
    pub values: Vec<Value>,
}

/// Turns the definition's variables into a stage's axes.
fn over_axes(state: &State, axes: &[u32], expr: &Expr) -> Expr {
    let own = shape::axes(&extents(state, axes));
    expr.substitute(&|var| Some(own[axes.iter().position(|&axis| Some(axis) == number_of(var))?].clone()))
}

fn extents(state: &State, axes: &[u32]) -> Vec<Expr> {
    axes.iter().map(|&axis| state.axis(axis).1).collect()
}

fn bounds(at: &Expr, array: &str) -> Result<(Expr, Expr)> {
    at.interval().ok_or_else(|| {
        Error::invalid(format!("an index into {array:?} has no known bounds"))
            .help("divide only by what is never negative")
    })
}

impl<'a> Draft<'a> {
    pub fn new(state: &'a State, arrays: &'a [Value], inner: &'a [usize], siblings: Vec<&'a Leaf>) -> Self {
        let nest = Nest { operands: Vec::new(), stages: Vec::new(), steps: Vec::new() };
        Self { state, arrays, inner, siblings, nest, values: Vec::new() }
    }

    /// A formula's value, made of primitives.
    pub fn unscheduled(state: &'a State, arrays: &'a [Value], g: &mut Builder, formula: &Formula) -> Result<Value> {
        let mut draft = Self::new(state, arrays, &[], Vec::new());
        draft.add_stage(g, "", formula)?;
        g.expand(&draft.nest, &draft.values)
    }

    pub fn add_stage(&mut self, g: &mut Builder, name: &str, formula: &Formula) -> Result<()> {
        let (state, Formula { axes, rank, reduction, term }) = (self.state, formula);
        let (body, _) = state.terms.excerpt(*term, &|value| matches!(state.terms.op(value), Op::Input(_)));
        let reads = state.leaves_behind(*term).map(|leaf| {
            let (source, index) = self.read(g, leaf, axes)?;
            Ok(Read { source, index: index.iter().map(|at| over_axes(state, axes, at)).collect() })
        });
        let (reads, axes) = (reads.collect::<Result<_>>()?, axes.iter().map(|&axis| state.axis(axis)).collect());
        self.nest.stages.push(Stage { name: name.into(), axes, rank: *rank, reduction: *reduction, reads, body });
        Ok(())
    }

    fn operand(&mut self, name: &str, value: Value) -> Source {
        let is_same = |&known: &usize| self.values[known] == value && self.nest.operands[known] == name;
        Source::Operand((0..self.values.len()).find(is_same).unwrap_or_else(|| {
            self.nest.operands.push(name.into());
            self.values.push(value);
            self.values.len() - 1
        }))
    }

    fn read(&mut self, g: &mut Builder, leaf: &Leaf, axes: &[u32]) -> Result<(Source, Vec<Expr>)> {
        let (state, used) = (self.state, self.state.axes_of(leaf, axes));
        let (array, index, fill) = match leaf {
            Leaf::Read { array, index, fill } if index.iter().all(|at| state.loaded(at).is_none()) => {
                (*array, index, fill)
            }
            _ => {
                let table = self.table(g, leaf, &used)?;
                let index = used.iter().map(|&axis| tensor::Var::counter(axis, &state.axis(axis).1).into());
                return Ok((self.operand("", table), index.collect()));
            }
        };
        let (name, sizes) = (&state.arrays[array].name, &state.arrays[array].ty.shape);
        if let Some(fill) = fill.filter(|_| !index.iter().zip(sizes).all(|(at, size)| at.is_within(size))) {
            let (padded, index) = self.padded(g, array, index, fill)?;
            return Ok((self.operand(name, padded), index));
        }
        (0..index.len()).try_for_each(|axis| self.require_within(g, &used, array, axis, &index[axis]))?;
        let source = self.inner.iter().position(|&inner| inner == array).map(Source::Stage);
        Ok((source.unwrap_or_else(|| self.operand(name, self.arrays[array])), index.clone()))
    }

    /// Nothing is read if one of `axes` is empty.
    fn require_within(&self, g: &mut Builder, axes: &[u32], array: usize, axis: usize, at: &Expr) -> Result<()> {
        let (name, size) = (&self.state.arrays[array].name, &self.state.arrays[array].ty.shape[axis]);
        if at.is_within(size) {
            return Ok(());
        }
        let (least, most) = bounds(at, name)?;
        let message = || format!("{name:?} is read from {least} to {most} along axis {axis}, whose size is {size}");
        for slack in [least.clone(), size - 1 - &most] {
            let waived = axes.iter().fold(slack, |slack, &axis| slack.at_least(-&self.state.axis(axis).1));
            g.require(waived, message).map_err(|error| error.help("read it with `at_or`, or clamp the index"))?;
        }
        Ok(())
    }

    /// The part of the endlessly padded array that this read and its siblings reach, and the read's index in it.
    fn padded(&self, g: &mut Builder, array: usize, index: &[Expr], fill: Scalar) -> Result<(Value, Vec<Expr>)> {
        let (name, ty) = (&self.state.arrays[array].name, &self.state.arrays[array].ty);
        if self.inner.contains(&array) {
            return Err(Error::invalid(format!("{name:?} is computed at a loop, so `at_or` cannot pad it"))
                .help("give that stage the wider axes, and read it with `at`"));
        }
        let siblings = self.siblings.iter().filter_map(|leaf| match leaf {
            Leaf::Read { array: own, index, fill: other } if (*own, *other) == (array, Some(fill)) => Some(&index[..]),
            _ => None,
        });
        let all: Vec<_> = siblings.chain([index]).collect();
        let (mut firsts, mut shape) = (Vec::new(), Vec::new());
        for (axis, size) in ty.shape.iter().enumerate() {
            let (mut least, mut most) = (Expr::ZERO, size - 1);
            if !all.iter().all(|index| index[axis].is_within(size)) {
                let spans: Vec<_> = all.iter().map(|index| bounds(&index[axis], name)).collect::<Result<_>>()?;
                (least, most) =
                    spans.iter().fold(spans[0].clone(), |(a, b), span| (a.at_most(&span.0), b.at_least(&span.1)));
            }
            shape.push((most - &least + 1).at_least(0));
            firsts.push(least);
        }
        let fill = g.scalar(ty.dtype, fill);
        let padded =
            g.pad(self.arrays[array], fill, &shape, |at| at.iter().zip(&firsts).map(|(a, b)| a + b).collect())?;
        Ok((padded, index.iter().zip(&firsts).map(|(at, first)| at - first).collect()))
    }

    /// The values of a position, or of a read at positions from data, over the axes that they depend on.
    fn table(&self, g: &mut Builder, leaf: &Leaf, axes: &[u32]) -> Result<Value> {
        let (state, shape) = (self.state, extents(self.state, axes));
        let (array, index) = match leaf {
            Leaf::Position(expr) => return g.iota(&shape, |_| over_axes(state, axes, expr)),
            Leaf::Read { array, index, fill: None } => (*array, index),
            Leaf::Held { .. } => unreachable!("no stage holds one"),
            Leaf::Read { .. } => {
                return Err(Error::invalid("`at_or` takes no index that comes from data")
                    .help("clamp the position's term, read with `at`, and `select` the fill"));
            }
        };
        let (mut positions, mut coordinates) = (Vec::new(), Vec::new());
        for (axis, at) in index.iter().enumerate() {
            if let Some(term) = state.loaded(at) {
                let formula = Formula { axes: axes.into(), rank: axes.len(), reduction: Reduction::Sum, term };
                positions.push(Self::unscheduled(state, self.arrays, g, &formula)?);
                coordinates.push(Coordinate::Loaded);
            } else {
                self.require_within(g, axes, array, axis, at)?;
                coordinates.push(Coordinate::Computed(over_axes(state, axes, at)));
            }
        }
        g.gather(self.arrays[array], &positions, &shape, |_| coordinates)
    }
}
