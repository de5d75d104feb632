//! One kernel's view of the graph: its loads, with inlined operators computed on the way, and its store.

mod codes;
mod evaluate;
mod indexed;
mod job;
mod nested;
mod probe;
mod summary;
mod width;

use crate::maths::convert;
use evaluate::Evaluator;
pub(crate) use evaluate::elementwise;
use graph::{Graph, Op, Value};
pub use job::{BufferInfo, Candidate, Decision, Generated, Job, Memory, Placement, Recipe};
use kernel::{Array, Builder, Element, Lanes, Scope, Ty, Val};
use passes::fusion::{Anchored, Role};
use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
pub(crate) use summary::Summary;
use tensor::{DType, Expr, Result, Scalar, shape};
pub use width::NARROW_LIMIT;

/// Stands for the buffer of a value that could not be placed.
const MISSING: plan::BufferId = plan::BufferId::MAX;

pub(crate) struct Site<'a> {
    pub k: Builder,
    pub graph: &'a Graph,
    pub job: &'a Job<'a>,
    arguments: RefCell<Vec<(plan::Argument, Array)>>,
    visited: RefCell<BTreeSet<Value>>,
    packed_bytes: RefCell<Expr>,
    scattered: probe::Scattered,
    nested: nested::Nested,
    /// Loads cannot fail, so an error in one waits here until the kernel is done.
    failure: RefCell<Option<tensor::Error>>,
}

impl<'a> Site<'a> {
    pub fn new(job: &'a Job<'a>) -> Self {
        let site = Self {
            k: Builder::default(),
            graph: job.graph,
            job,
            arguments: RefCell::default(),
            visited: RefCell::new(job.anchored().into_iter().flat_map(Anchored::members).collect()),
            packed_bytes: RefCell::new(Expr::ZERO),
            scattered: probe::Scattered::default(),
            nested: nested::Nested::default(),
            failure: RefCell::default(),
        };
        if !job.graph.op(job.value).has_results() {
            site.output();
        }
        site
    }

    pub fn generate(job: &'a Job<'a>, template: impl FnOnce(&Self) -> Result<Summary>) -> Result<Generated> {
        let site = Self::new(job);
        let Summary { title, flops } = template(&site)?;
        site.failure.take().map_or(Ok(()), Err)?;
        let (graph, visited) = (site.graph, site.visited.into_inner());
        let is_read = |value: &Value| job.role(*value) != Role::Inlined && (*value != job.value || job.copies);
        let is_scatter = matches!(graph.op(job.value), Op::Scatter { .. }) && !job.copies;
        let written = graph.ty(if is_scatter { graph.operands(job.value)[1] } else { job.value }).bytes();
        // A gather reads far less than its whole table, and a map or a scatter no more than it writes.
        let gathers = visited.iter().filter(|&&value| matches!(graph.op(value), Op::Gather(_)));
        let tables: Vec<_> = gathers.map(|&gather| graph.behind_views(graph.operands(gather)[0])).collect();
        let read = visited.iter().copied().filter(is_read).map(|value| {
            let (bytes, is_whole) =
                (graph.ty(value).bytes(), job.anchored().is_some() && !is_scatter && !tables.contains(&value));
            if is_whole || bytes.usual() <= written.usual() { bytes } else { written.clone() }
        });
        let bytes = read.fold(&written + site.packed_bytes.into_inner(), |sum, bytes| sum + bytes);
        let mut sources = Vec::new();
        for value in visited.iter().filter(|value| **value == job.value || !is_read(value)) {
            let source = graph.node(*value).source.to_string();
            if !job.fusion.is_constant(*value) && !sources.contains(&source) {
                sources.push(source);
            }
        }
        let (arguments, arrays): (Vec<_>, Vec<_>) = site.arguments.into_inner().into_iter().unzip();
        let lengths = arguments.iter().zip(arrays);
        let lengths =
            lengths.map(|(argument, array)| job.memory.buffer(argument.buffer).bytes.floor_div(array.dtype.size()));
        // Products never count through their operands' broadcasts, which can be far larger than any memory.
        let is_product = |value: &Value| matches!(graph.op(*value), Op::MatMul | Op::Attention(_));
        let counts_views = !visited.iter().any(is_product);
        let counted = visited.iter().filter(|value| counts_views || !matches!(graph.op(**value), Op::View(_)));
        let counts = counted.map(|&value| graph.ty(value).element_count()).chain(lengths).collect();
        let mut kernel = site.k.finish();
        let narrow_counts = width::choose(&mut kernel, counts);
        let kernel = kernel::verify(kernel).map_err(|error| error.within(format!("kernel {title}")))?;
        Ok(Generated {
            kernel,
            arguments,
            title,
            sources,
            flops,
            bytes,
            narrow_counts,
            starts_late: false,
            given: None,
        })
    }

    /// The array for any buffer, such as one from [`Memory::temporary`].
    pub fn argument(&self, buffer: plan::BufferId, dtype: DType, written: bool) -> Array {
        let mut arguments = self.arguments.borrow_mut();
        if let Some((_, array)) = arguments.iter().find(|(argument, _)| argument.buffer == buffer) {
            return *array;
        }
        let position = arguments.len();
        let array = self.k.array(convert::stored_as(dtype), Scope::Argument { position, written });
        if buffer != MISSING && self.job.memory.buffer(buffer).is_weight {
            self.k.settle(array);
        }
        arguments.push((plan::Argument { buffer, written }, array));
        array
    }

    pub fn output(&self) -> Array {
        self.argument(self.job.destination.buffer, self.graph.dtype(self.job.value), true)
    }

    pub fn is_constant(&self, value: Value) -> bool {
        self.job.fusion.is_constant(value)
    }

    /// Whether the value lies in memory behind nothing but views.
    pub fn is_stored(&self, value: Value) -> bool {
        self.job.fusion.role(self.graph.behind_views(value)) != Role::Inlined
    }

    /// A dense array of `dtype` that `recipe` makes at build time.
    pub fn packed(&self, source: Value, dtype: DType, recipe: Recipe) -> Result<Array> {
        Ok(self.packed_at(&self.job.memory.constant(source, recipe)?, dtype))
    }

    /// The array for what [`Memory::constant`] has made.
    pub fn packed_at(&self, placement: &Placement, dtype: DType) -> Array {
        let known = self.arguments.borrow().len();
        let array = self.argument(placement.buffer, dtype, false);
        if self.arguments.borrow().len() > known {
            self.packed_bytes.replace_with(|bytes| &*bytes + self.job.memory.buffer(placement.buffer).bytes);
        }
        array
    }

    /// The array and address of an element, if it lies in memory behind nothing but views.
    pub fn locate(&self, value: Value, index: &[Expr]) -> Option<(Array, Expr)> {
        self.locate_as(value, self.graph.dtype(value), index)
    }

    /// The same for what memory holds as `dtype`, which a cast may widen to the value.
    pub fn locate_as(&self, value: Value, dtype: DType, index: &[Expr]) -> Option<(Array, Expr)> {
        let (graph, is_wider) = (self.graph, self.graph.dtype(value) != dtype);
        self.visited.borrow_mut().insert(value);
        if let Some(home) = self.nested.locate(value, index) {
            return Some(home);
        }
        if self.job.role(value) != Role::Inlined {
            let placement = (!is_wider).then(|| self.job.memory.placement(value))?.unwrap_or_else(|error| {
                self.failure.replace(Some(error));
                Placement { buffer: MISSING, offset: Expr::ZERO, strides: Vec::new() }
            });
            return Some((self.argument(placement.buffer, dtype, false), placement.address(index)));
        }
        let &operand = graph.operands(value).first()?;
        let widens = is_wider && *graph.op(value) == Op::Cast && graph.dtype(operand) == dtype;
        self.locate_as(operand, dtype, &if widens { index.to_vec() } else { graph.operand_index(value, index)? })
    }

    /// The value's elements in the type that they are computed in; a scalar if all lanes agree.
    pub fn load(&self, value: Value, index: &[Expr], lanes: &Lanes) -> Val {
        Evaluator::new(self, lanes).load(value, index)
    }

    /// Like [`Self::load`] for each value, but what they have in common is computed once.
    pub fn load_each(&self, values: &[Value], index: &[Expr], lanes: &Lanes) -> Vec<Val> {
        self.load_mixed(values, values.len(), index, lanes)
    }

    /// The value's elements as memory would hold them. Those that lie there keep every bit, a NaN's too.
    pub fn load_stored(&self, value: Value, index: &[Expr], lanes: &Lanes) -> Val {
        self.load_mixed(&[value], 0, index, lanes).remove(0)
    }

    /// Gives the first values as they are `computed`, and the others as they are stored.
    pub fn load_mixed(&self, values: &[Value], computed: usize, index: &[Expr], lanes: &Lanes) -> Vec<Val> {
        let evaluator = Evaluator::new(self, lanes);
        let load = |(position, &value): (usize, &Value)| {
            let dtype = self.graph.dtype(value);
            if position < computed || convert::stored_as(dtype) == dtype.computed_as() && dtype.bits() >= 8 {
                return evaluator.load(value, index);
            }
            match self.graph.as_scalar(value).is_none().then(|| self.locate(value, index)).flatten() {
                Some((array, address)) => lanes.load(&self.k, array, &address),
                None => convert::encode(&self.k, dtype, &evaluator.load(value, index)),
            }
        };
        values.iter().enumerate().map(load).collect()
    }

    /// Like [`Self::load`] where the scalar `inside` holds. Elsewhere it gives `fill`, and `index` may be anything.
    pub fn load_or(&self, value: Value, index: &[Expr], lanes: &Lanes, inside: &Val, fill: impl Into<Scalar>) -> Val {
        let fill = Val::constant(Ty::new(self.graph.dtype(value).computed_as(), 1), fill);
        Evaluator::new(self, lanes).load_or(value, index, inside, &fill)
    }

    /// Reads an array that holds `dtype`.
    pub fn read(&self, dtype: DType, array: Array, address: &Expr, lanes: &Lanes) -> Val {
        self.note_access(address, lanes);
        convert::decode(&self.k, dtype, &lanes.load(&self.k, array, address))
    }

    /// Whether the epilogue is too long to repeat for every register of a tile.
    pub fn has_long_epilogue(&self) -> bool {
        let cost = |value: &Value| match self.graph.op(*value) {
            Op::Reshape | Op::View(_) => 0,
            Op::Unary(graph::Unary::Neg | graph::Unary::Abs) => 1,
            Op::Unary(graph::Unary::Round) => 3,
            Op::Unary(_) | Op::Binary(graph::Binary::Pow | graph::Binary::Rem) => 16,
            _ => 1,
        };
        self.anchored().is_some_and(|anchored| anchored.epilogue.iter().map(cost).sum::<u32>() > 8)
    }

    /// The bytes that the epilogue writes for each result, and reads from operands as large as the result.
    pub fn epilogue_bytes(&self) -> usize {
        let (graph, Some(anchored)) = (self.graph, self.job.anchored()) else { return 0 };
        let count = |value: Value| graph.ty(graph.behind_views(value)).element_count().usual();
        let is_large =
            |x: &Value| !anchored.members().any(|member| member == *x) && count(*x) >= count(anchored.anchor);
        let operands = anchored.epilogue.iter().flat_map(|&member| graph.operands(member)).copied().filter(is_large);
        // Codes are widened on the way.
        let earlier = |&x: &Value| graph.operands(x).first().copied().filter(|_| self.job.role(x) == Role::Inlined);
        let size = |x| std::iter::successors(Some(x), earlier).take(4).map(|x| graph.dtype(x).size()).min();
        operands.chain([self.job.value]).filter_map(size).sum()
    }

    /// Takes the anchor's result at `index` through the epilogue to memory.
    pub fn store(&self, index: &[Expr], lanes: &Lanes, result: Val) {
        self.store_where(Val::boolean(true), index, lanes, result);
    }

    /// Like [`Self::store`], but only the write itself depends on `wanted`, so no branch separates the loads.
    pub fn store_where(&self, wanted: Val, index: &[Expr], lanes: &Lanes, result: Val) {
        let (Element { array, offset: address }, stored) = self.through_epilogue(index, lanes, result);
        self.note_access(&address, lanes);
        self.k.when(wanted, || lanes.store(&self.k, array, &address, stored));
    }

    /// Where the anchor's result at `index` goes, and what it has become by then.
    pub fn through_epilogue(&self, index: &[Expr], lanes: &Lanes, result: Val) -> (Element, Val) {
        let (graph, evaluator) = (self.graph, Evaluator::new(self, lanes));
        let mut last = (index.to_vec(), self.k.keep(result));
        if let Some(anchored) = self.anchored() {
            let mut members = HashMap::from([(anchored.anchor, last.clone())]);
            for &member in &anchored.epilogue {
                let operands = graph.operands(member);
                let Some((index, value)) = operands.iter().find_map(|operand| members.get(operand)) else { continue };
                last = match graph.op(member) {
                    Op::Reshape | Op::View(_) => (result_index(graph, member, index), value.clone()),
                    _ => {
                        let load = |x| members.get(&x).map_or_else(|| evaluator.load(x, index), |own| own.1.clone());
                        (index.clone(), evaluator.apply(member, &load))
                    }
                };
                members.insert(member, last.clone());
            }
        }
        let (array, address) = (self.nested.locate(self.made(), &last.0))
            .unwrap_or_else(|| (self.output(), self.job.destination.address(&last.0)));
        (array.at(address), convert::encode(&self.k, graph.dtype(self.made()), &last.1))
    }

    /// What a job without an anchor stores at `index`.
    pub fn element(&self, index: &[Expr], lanes: &Lanes) -> Val {
        let evaluator = Evaluator::new(self, lanes);
        if self.job.copies { evaluator.load(self.job.value, index) } else { evaluator.compute(self.job.value, index) }
    }
}

/// Where a transpose or a reshape puts its operand's element.
pub(crate) fn result_index(graph: &Graph, value: Value, index: &[Expr]) -> Vec<Expr> {
    let Op::View(exprs) = graph.op(value) else {
        return shape::reshape_index(index, graph.shape(graph.operands(value)[0]), graph.shape(value));
    };
    let source = |axis: &Expr| exprs.iter().position(|expr| expr == axis).filter(|_| !axis.is(0));
    shape::axes(graph.shape(value))
        .iter()
        .map(|axis| source(axis).map_or(Expr::ZERO, |from| index[from].clone()))
        .collect()
}
