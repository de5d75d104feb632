//! Computes inlined values at an index.

use super::Site;
use crate::lookup::is_clamped;
use crate::maths::{self, convert};
use graph::{Binary, Graph, Op, Value};
use kernel::{Builder, Lanes, Ty, Val};
use passes::fusion::{Housing, Role};
use std::cell::RefCell;
use std::collections::HashMap;
use tensor::{DType, Expr, Scalar, shape};

/// Remembers what it has computed, so it must not outlive the block that it writes to.
pub(super) struct Evaluator<'a> {
    site: &'a Site<'a>,
    lanes: &'a Lanes,
    /// Where this scalar is false, no memory is read and the results mean nothing.
    guard: Val,
    known: RefCell<HashMap<(Value, Vec<Expr>), Val>>,
}

impl<'a> Evaluator<'a> {
    pub fn new(site: &'a Site<'a>, lanes: &'a Lanes) -> Self {
        Self { site, lanes, guard: Val::boolean(true), known: RefCell::default() }
    }

    /// `fill` unless `inside`. Only the loads are conditional, so that a GPU thread can have many in flight.
    pub fn load_or(&self, value: Value, index: &[Expr], inside: &Val, fill: &Val) -> Val {
        let (site, k, dtype) = (self.site, &self.site.k, self.site.graph.dtype(value));
        match inside.as_const() {
            Some(known) if known.is_true() => return self.load(value, index),
            Some(_) => return fill.clone(),
            None => {}
        }
        // A clamp that leaves the fill as it is can come last, which saves a selection.
        if let (Op::Binary(op @ (Binary::Min | Binary::Max)), &[x, bound]) =
            (site.graph.op(value), site.graph.operands(value))
            && let (Some(known), Some(limit)) = (fill.as_const(), site.graph.as_scalar(bound))
            && site.job.role(value) == Role::Inlined
            && op.apply(dtype, known, limit) == known
        {
            site.visited.borrow_mut().insert(value);
            return self.elementwise(value, &[self.load_or(x, index, inside, fill), self.load(bound, index)]);
        }
        let guard = k.keep(&self.guard & inside);
        let is_exact = |fill: Scalar| convert::stored_as(dtype) == dtype && fill.cast(dtype) == fill;
        if fill.as_const().is_some_and(is_exact)
            && site.graph.as_scalar(value).is_none()
            && let Some((array, address)) = site.locate(value, index)
        {
            let stored = k.choose(guard, || self.lanes.load(k, array, &address), || fill.cast(dtype));
            return convert::decode(k, dtype, &stored);
        }
        k.keep(inside.select(&Self { guard, ..self.branch() }.load(value, index), fill))
    }

    fn guarded(&self, dtype: DType, build: impl FnOnce() -> Val) -> Val {
        self.site.k.choose(self.guard.clone(), build, || Val::constant(Ty::new(dtype, 1), 0))
    }

    pub fn load(&self, value: Value, index: &[Expr]) -> Val {
        let key = (value, index.to_vec());
        if let Some(known) = self.known.borrow().get(&key) {
            return known.clone();
        }
        let (site, dtype) = (self.site, self.site.graph.dtype(value));
        let loaded = if let Some(scalar) = site.graph.as_scalar(value) {
            Val::constant(Ty::new(dtype.computed_as(), 1), scalar)
        } else if (site.job.role(value) != Role::Inlined || site.job.fusion.is_nested(value))
            && let Some((array, address)) = site.locate(value, index)
        {
            site.note_access(&address, self.lanes);
            convert::decode(&site.k, dtype, &self.guarded(array.dtype, || self.lanes.load(&site.k, array, &address)))
        } else {
            self.compute(value, index)
        };
        self.known.borrow_mut().insert(key, loaded.clone());
        loaded
    }

    pub fn compute(&self, value: Value, index: &[Expr]) -> Val {
        let (graph, k) = (self.site.graph, &self.site.k);
        let operands = graph.operands(value);
        self.site.visited.borrow_mut().insert(value);
        if let Some(index) = graph.operand_index(value, index) {
            return self.load(operands[0], &index);
        }
        let load_all = |values: &[Value]| values.iter().map(|&operand| self.load(operand, index)).collect::<Vec<_>>();
        match graph.op(value) {
            Op::Iota(expr) => k.keep(self.lanes.value(&expr.at(index))),
            Op::Compare(_) if graph.compares_positions(value) => self.holds(&graph.margins(value, index).exprs[0]),
            Op::Symbolic(elements) => {
                let position = k.keep(self.lanes.value(&shape::flatten(index, graph.shape(value))));
                let pick = |rest, (at, element)| k.keep(position.equals(at).select(&Val::index(element), rest));
                (0_i64..).zip(elements).fold(Val::index(0), pick)
            }
            Op::Pad(exprs) => self.pad(value, index, &exprs.iter().map(|expr| expr.at(index)).collect::<Vec<_>>()),
            Op::Concat(_) => self.concat(value, index, &Housing::of_parts(graph, value)),
            Op::Gather(_) if self.guard.as_const().is_none() && !is_clamped(graph, value) => self
                .guarded(graph.dtype(value).computed_as(), || Self::new(self.site, self.lanes).compute(value, index)),
            Op::Gather(_) => match load_all(&operands[1..]) {
                loaded if loaded.iter().any(|position| position.lanes() > 1) => {
                    self.site.scattered.add();
                    self.gather(value, index, &loaded)
                }
                loaded => self.load(operands[0], &self.site.coordinates(value, index, &loaded)),
            },
            _ => self.apply(value, &|operand| self.load(operand, index)),
        }
    }

    /// An elementwise operator, where `load` gives any earlier value at the same place.
    pub fn apply(&self, value: Value, load: &dyn Fn(Value) -> Val) -> Val {
        let operands = || self.site.graph.operands(value).iter().map(|&operand| load(operand)).collect::<Vec<_>>();
        self.site.rounded(value, load).unwrap_or_else(|| self.elementwise(value, &operands()))
    }

    fn elementwise(&self, value: Value, operands: &[Val]) -> Val {
        elementwise(&self.site.k, self.site.graph, value, operands)
    }

    /// Whether a margin is not negative.
    fn holds(&self, margin: &Expr) -> Val {
        let (k, reach) = (&self.site.k, self.lanes.count as i64);
        if !self.lanes.vary(margin) {
            return k.keep(Val::index_below(-1, margin));
        }
        // Vectors of `i32` compare twice as fast, and clamping the first lane's margin changes no sign.
        match margin.linear_in(&self.lanes.var).and_then(|(first, step)| Some((first, step.as_const()?))) {
            Some((first, step @ (-1 | 1))) => {
                let first = k.keep(Val::index(first.at_least(-reach).at_most(reach)).cast(DType::I32));
                k.keep(Val::pack((0..reach).map(|lane| first.like(-step * lane)).collect()).le(first))
            }
            _ => k.keep(self.lanes.value(margin).gt(-1_i64)),
        }
    }

    /// On a CPU the positions are computed as vectors, and only the data is read lane by lane.
    fn gather(&self, value: Value, index: &[Expr], positions: &[Val]) -> Val {
        let (site, k, count) = (self.site, &self.site.k, self.lanes.count);
        if k.is_gpu() {
            return self.one_by_one(value, index);
        }
        let spilled = k.private(DType::I64, positions.len() * count);
        positions.iter().enumerate().for_each(|(axis, at)| k.store(spilled, axis * count, at.splat(count)));
        self.lanes.one_by_one(k, site.graph.dtype(value).computed_as(), |lane| {
            let index: Vec<_> = index.iter().map(|at| at.with(&self.lanes.var, lane)).collect();
            let loaded: Vec<_> = (0..positions.len()).map(|axis| k.load(spilled, lane + axis * count, 1)).collect();
            let data = site.graph.operands(value)[0];
            Evaluator { lanes: &Lanes::scalar(k), ..self.branch() }
                .load(data, &site.coordinates(value, &index, &loaded))
        })
    }

    /// For lanes that never lie in order.
    fn scattered(&self, value: Value, index: &[Expr]) -> Val {
        self.site.scattered.add();
        self.one_by_one(value, index)
    }

    fn one_by_one(&self, value: Value, index: &[Expr]) -> Val {
        let site = self.site;
        self.lanes.one_by_one(&site.k, site.graph.dtype(value).computed_as(), |lane| {
            let index: Vec<_> = index.iter().map(|at| at.with(&self.lanes.var, lane)).collect();
            Evaluator { lanes: &Lanes::scalar(&site.k), ..self.branch() }.compute(value, &index)
        })
    }

    /// A scalar that says whether `a < b` in every lane; `None` if the lanes are in no order.
    fn all_below(&self, a: impl Into<Expr>, b: impl Into<Expr>) -> Option<Val> {
        let margin = b.into() - a.into();
        if Expr::ONE.never_exceeds(&margin) {
            return Some(Val::boolean(true));
        }
        let (_, stride) = margin.linear_in(&self.lanes.var)?;
        let worst = if stride.as_const()? < 0 { self.lanes.count - 1 } else { 0 };
        Some(Val::index_below(0, self.lanes.in_lane(&margin, worst)))
    }

    /// Whether `a < b` holds in all lanes or in none.
    fn is_uniform(&self, a: impl Into<Expr>, b: impl Into<Expr>) -> bool {
        let (a, b) = (a.into(), b.into());
        a.never_exceeds(&b - 1) || b.never_exceeds(&a) || !self.lanes.vary(&(a - b).floor_div(self.lanes.count))
    }

    fn pad(&self, value: Value, index: &[Expr], inner: &[Expr]) -> Val {
        let (site, operands) = (self.site, self.site.graph.operands(value));
        let sizes = site.graph.shape(operands[0]);
        let mut bounds =
            inner.iter().zip(sizes).flat_map(|(at, size)| [self.all_below(-1, at), self.all_below(at, size)]);
        let Some(inside) = bounds.try_fold(Val::boolean(true), |all, bound| Some(all & bound?)) else {
            return self.scattered(value, index);
        };
        let uniform = inner.iter().zip(sizes).all(|(at, size)| self.is_uniform(at, 0) && self.is_uniform(at, size));
        if uniform && site.k.is_gpu() {
            return self.load_or(operands[0], inner, &inside, &self.load(operands[1], &[]));
        }
        let outside = || match uniform {
            true => self.branch().load(operands[1], &[]),
            false => self.at_edge(value, inner).unwrap_or_else(|| self.one_by_one(value, index)),
        };
        site.k.choose(inside, || self.branch().load(operands[0], inner), outside)
    }

    /// A CPU's vector that lies partly in padding: the nearest whole vector, shifted by way of memory. `None` unless the
    /// lanes go along one axis, which is long enough for that.
    fn at_edge(&self, pad: Value, inner: &[Expr]) -> Option<Val> {
        let (graph, k, count) = (self.site.graph, &self.site.k, self.lanes.count);
        let (&[x, fill], dtype) = (graph.operands(pad), graph.dtype(pad).computed_as()) else { return None };
        let sizes = graph.shape(x);
        let [axis] = (0..inner.len()).filter(|&axis| self.lanes.vary(&inner[axis])).collect::<Vec<_>>()[..] else {
            return None;
        };
        let first = self.lanes.consecutive(&inner[axis])?;
        if k.is_gpu()
            || dtype == DType::Bool
            || self.lanes.active.is_some()
            || !Expr::from(count).never_exceeds(&sizes[axis])
        {
            return None;
        }
        let start = k.index_of(Val::index(first.at_least(0).at_most(&sizes[axis] - count)), 0, &sizes[axis] - count);
        let mut nearest = inner.to_vec();
        nearest[axis] = &start + &self.lanes.var;
        let others = (0..inner.len()).filter(|&other| other != axis);
        let has_row =
            others.fold(Val::boolean(true), |all, other| all & Val::index_within(&inner[other], &sizes[other]));
        let (fill, line) = (self.branch().load(fill, &[]).splat(count), k.private(dtype, 3 * count));
        let elements = k.choose(has_row, || self.branch().load(x, &nearest).splat(count), || fill.clone());
        [fill.clone(), elements, fill].into_iter().enumerate().for_each(|(at, part)| k.store(line, at * count, part));
        Some(k.keep(k.load(line, (first - start + count).at_least(0).at_most(2 * count), count)))
    }

    /// Bisects the parts.
    fn concat(&self, value: Value, index: &[Expr], parts: &[(Value, Housing)]) -> Val {
        let (before, after) = parts.split_at(parts.len() / 2);
        let (part, Housing { axis, start, .. }) = &after[0];
        let at = &index[*axis];
        if before.is_empty() {
            let mut inner = index.to_vec();
            inner[*axis] = at - start;
            return self.load(*part, &inner);
        }
        let (Some(all_before), Some(all_after)) = (self.all_below(at, start), self.all_below(start - 1, at)) else {
            return self.scattered(value, index);
        };
        let k = &self.site.k;
        let all_after = if self.is_uniform(at, start) { Val::boolean(true) } else { all_after };
        let straddling = || self.branch().one_by_one(value, index);
        let later = || k.choose(all_after, || self.branch().concat(value, index, after), straddling);
        k.choose(all_before, || self.branch().concat(value, index, before), later)
    }

    fn branch(&self) -> Self {
        Self { guard: self.guard.clone(), ..Self::new(self.site, self.lanes) }
    }
}

/// An elementwise operator of the graph on operands that have been computed.
pub(crate) fn elementwise(k: &Builder, graph: &Graph, value: Value, operands: &[Val]) -> Val {
    let dtype = graph.dtype(value);
    match (graph.op(value), operands) {
        (Op::Unary(op), [x]) => maths::coarse::unary(k, dtype, *op, x),
        (Op::Binary(Binary::Div), [a, b]) => maths::coarse::divide(k, dtype, a, b),
        (Op::Binary(op), [a, b]) => maths::binary(k, *op, a, b),
        (Op::Compare(op), [a, b]) => maths::compare(k, *op, a, b),
        (Op::Select, [condition, a, b]) => k.keep(condition.select(a, b)),
        (Op::Cast, [x]) => convert::cast(k, x, graph.dtype(value)),
        (Op::Bitcast, [x]) => convert::bitcast(k, x, graph.dtype(graph.operands(value)[0]), graph.dtype(value)),
        (op, _) => unreachable!("the fusion pass inlined {op:?}"),
    }
}
