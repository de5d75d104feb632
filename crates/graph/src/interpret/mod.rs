//! The reference interpreter: the executable form of what [`Op`] says.

mod elementwise;
mod indexing;
mod limit;
mod movement;
mod numbers;
mod primitives;
mod products;
mod rows;
mod strided;

use crate::{Builder, Graph, Node, Op, Requirement, Rounds, Type, Value};
pub use limit::refuse_huge_constants;
use std::collections::{BTreeMap, HashMap};
use tensor::expr::Name;
use tensor::{DType, Error, Expr, Result, Tensor, Var};

/// Runs the graph on `inputs`, whose shapes bind its symbols.
pub fn interpret(graph: &Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    run(graph, inputs, Symbols::default())
}

/// Runs a graph without control flow, whose `symbols` may be bound outside it. `watch` sees each value in turn.
pub fn interpret_watched(
    graph: &Graph,
    inputs: &[Tensor],
    symbols: &HashMap<Var, i64>,
    watch: &mut dyn FnMut(&Tensor),
) -> Result<Vec<Tensor>> {
    run_watched(
        graph,
        inputs,
        Symbols(symbols.iter().map(|(var, &value)| (var.name().clone(), value)).collect()),
        watch,
    )
}

/// Computes a value that depends only on constants, in time proportional to what it depends on.
/// The result may decide what code is made, so a value that refitting could change is an error.
pub fn evaluate_constant(graph: &Graph, value: Value) -> Result<Tensor> {
    evaluate_where(graph, value, |node| node.is_closed() && !matches!(node.op, Op::Weight { .. }))
}

/// Like [`evaluate_constant`], but takes each [`Op::Weight`] at its present value. Beyond packing weights, the result
/// may serve only to judge whether they would stay finite, which refitting checks again.
pub fn evaluate_recipe(graph: &Graph, value: Value) -> Result<Tensor> {
    evaluate_where(graph, value, Node::is_closed)
}

fn evaluate_where(graph: &Graph, value: Value, is_known: fn(&Node) -> bool) -> Result<Tensor> {
    let mut uses = BTreeMap::from([(value, 1_usize)]);
    let mut pending = vec![value];
    while let Some(next) = pending.pop() {
        if !is_known(graph.node(next)) {
            return Err(Error::invalid("the value is not known until the model runs").within(graph.describe(next)));
        }
        for &operand in graph.operands(next) {
            let count = uses.entry(operand).or_default();
            *count += 1;
            pending.extend((*count == 1).then_some(operand));
        }
    }
    refuse_huge_constants(graph, uses.keys().copied())?;
    let mut alive: HashMap<Value, (Tensor, usize)> = HashMap::new();
    let take = |alive: &mut HashMap<Value, (Tensor, usize)>, value: Value| {
        let (tensor, uses) = alive.remove(&value).expect("operands come before their users");
        alive.extend((uses > 1).then(|| (value, (tensor.clone(), uses - 1))));
        tensor
    };
    for (next, uses) in uses {
        let operands: Vec<_> = graph.operands(next).iter().map(|&operand| take(&mut alive, operand)).collect();
        let tensor =
            evaluate_closed(graph.node(next), &operands).map_err(|error| error.within(graph.describe(next)))?;
        alive.insert(next, (tensor, uses));
    }
    Ok(take(&mut alive, value))
}

pub(crate) fn evaluate_closed(node: &Node, operands: &[Tensor]) -> Result<Tensor> {
    evaluate(node, operands, &Symbols::default())
}

#[derive(Clone, Default)]
struct Symbols(HashMap<Name, i64>);

impl Symbols {
    fn try_value(&self, expr: &Expr) -> Option<i64> {
        expr.evaluate(&|var| self.0.get(var.name()).copied())
    }

    fn value(&self, expr: &Expr) -> Result<i64> {
        self.try_value(expr).ok_or_else(|| Error::invalid(format!("{expr} overflows, or has a symbol without a value")))
    }

    fn sizes(&self, ty: &Type) -> Result<Vec<usize>> {
        let size = |dim| usize::try_from(self.value(dim)?).map_err(|_| Error::invalid(format!("{dim} is negative")));
        let sizes: Vec<_> = ty.shape.iter().map(size).collect::<Result<_>>()?;
        match sizes.iter().try_fold(size_of::<f64>() as isize, |bytes, &size| bytes.checked_mul(size as isize)) {
            Some(_) => Ok(sizes),
            None => Err(Error::invalid(format!("a tensor of shape {sizes:?} is too large to address"))),
        }
    }

    /// Leaves only the axis variables.
    fn substitute(&self, expr: &Expr) -> Expr {
        if self.0.is_empty() { expr.clone() } else { expr.substitute(&|var| Some((*self.0.get(var.name())?).into())) }
    }

    fn bind(&mut self, symbol: &Var, value: i64) -> Result<()> {
        let (min, max) = symbol.range();
        if !(min..=max).contains(&value) {
            return Err(Error::invalid(format!("{symbol} is {value}, outside its range of {min} to {max}")));
        }
        self.0.insert(symbol.name().clone(), value);
        Ok(())
    }

    /// Binds the dimensions that are symbols without a value.
    fn bind_shape(&mut self, ty: &Type, tensor: &Tensor) -> Result<()> {
        for (dim, &size) in ty.shape.iter().zip(tensor.shape()) {
            if let Some(symbol) = dim.as_var().filter(|symbol| !self.0.contains_key(symbol.name())) {
                self.bind(symbol, size as i64)?;
            }
        }
        Ok(())
    }

    fn check(&self, ty: &Type, tensor: &Tensor) -> Result<()> {
        if tensor.dtype() == ty.dtype && self.sizes(ty).is_ok_and(|sizes| sizes == tensor.shape()) {
            return Ok(());
        }
        Err(Error::invalid(format!("expected {ty}, but got {}{:?}", tensor.dtype(), tensor.shape())))
    }

    /// Checks and drops the requirements whose symbols have values.
    fn settle(&self, pending: &mut Vec<&Requirement>) -> Result<()> {
        let is_broken = |requirement: &&&Requirement| self.try_value(&requirement.nonnegative).is_some_and(|x| x < 0);
        if let Some(broken) = pending.iter().find(is_broken) {
            return Err(Error::invalid(&broken.message));
        }
        pending.retain(|requirement| self.try_value(&requirement.nonnegative).is_none());
        Ok(())
    }
}

fn run(graph: &Graph, inputs: &[Tensor], symbols: Symbols) -> Result<Vec<Tensor>> {
    run_watched(graph, inputs, symbols, &mut |_| ())
}

fn run_watched(
    graph: &Graph,
    inputs: &[Tensor],
    mut symbols: Symbols,
    watch: &mut dyn FnMut(&Tensor),
) -> Result<Vec<Tensor>> {
    if inputs.len() != graph.inputs().len() {
        return Err(Error::invalid(format!("expected {} inputs, but got {}", graph.inputs().len(), inputs.len())));
    }
    let ports = || graph.inputs().iter().zip(inputs);
    let within = |name: &str, error: Error| error.within(format!("input {name:?}"));
    for (port, tensor) in ports() {
        symbols.bind_shape(graph.ty(port.value), tensor).map_err(|error| within(&port.name, error))?;
    }
    for (port, tensor) in ports() {
        symbols.check(graph.ty(port.value), tensor).map_err(|error| within(&port.name, error))?;
    }
    let mut pending = graph.requirements().iter().collect();
    symbols.settle(&mut pending)?;

    let mut uses = vec![0_usize; graph.nodes.len()];
    let outputs = || graph.outputs().iter().map(|port| &port.value);
    graph.nodes.iter().flat_map(|node| &node.operands).chain(outputs()).for_each(|value| uses[value.index()] += 1);
    let mut results: Vec<Vec<Tensor>> = Vec::with_capacity(uses.len());
    for value in graph.values() {
        let node = graph.node(value);
        let operands: Vec<_> = node.operands.iter().flat_map(|operand| results[operand.index()].clone()).collect();
        for operand in &node.operands {
            uses[operand.index()] -= 1;
            if uses[operand.index()] == 0 {
                results[operand.index()].clear();
            }
        }
        results.push(step(node, operands, inputs, &mut symbols).map_err(|error| error.within(graph.describe(value)))?);
        results[value.index()].iter().take(1).for_each(&mut *watch);
        if matches!(node.op, Op::Bind(_) | Op::Result(_)) {
            symbols.settle(&mut pending)?;
        }
    }
    Ok(outputs().map(|value| results[value.index()][0].clone()).collect())
}

/// Gives one tensor, or all the results of a node that has several, which are then the operands of each `Result`.
fn step(node: &Node, mut operands: Vec<Tensor>, inputs: &[Tensor], symbols: &mut Symbols) -> Result<Vec<Tensor>> {
    let tensor = match &node.op {
        Op::Input(position) => inputs[*position].clone(),
        Op::Bind(symbol) => {
            symbols.bind(symbol, operands[0].get(0).as_i64())?;
            operands.swap_remove(0)
        }
        Op::Primitive(primitive) => return primitives::evaluate(primitive, &operands, symbols),
        Op::If { then, otherwise } => {
            return run(if operands[0].get(0).is_true() { then } else { otherwise }, &operands[1..], symbols.clone());
        }
        Op::While { body, rounds: Some(Rounds { index, count }) } => {
            for round in 0..symbols.value(count)? {
                let mut within = symbols.clone();
                within.bind(index, round)?;
                let carried = run(body, &operands, within)?;
                operands.splice(..carried.len(), carried);
            }
            return Ok(operands);
        }
        Op::While { body, rounds: None } => {
            while operands[0].get(0).is_true() {
                let carried = run(body, &operands, symbols.clone())?;
                operands.splice(..carried.len(), carried);
            }
            return Ok(operands);
        }
        Op::Result(position) => {
            symbols.bind_shape(&node.ty, &operands[*position])?;
            symbols.check(&node.ty, &operands[*position])?;
            operands.swap_remove(*position)
        }
        _ => evaluate(node, &operands, symbols)?,
    };
    Ok(vec![tensor])
}

fn evaluate(node: &Node, operands: &[Tensor], symbols: &Symbols) -> Result<Tensor> {
    let (dtype, sizes) = (node.ty.dtype, &symbols.sizes(&node.ty)?[..]);
    if sizes.contains(&0) {
        return Tensor::from_bytes(dtype, sizes, Vec::new());
    }
    let substituted = |index: &[Expr]| index.iter().map(|at| symbols.substitute(at)).collect::<Vec<_>>();
    match (&node.op, operands) {
        (Op::Constant(tensor) | Op::Weight { tensor, .. }, _) => Ok(tensor.clone()),
        (Op::Symbolic(elements), _) => {
            Tensor::new(sizes, elements.iter().map(|element| symbols.value(element)).collect::<Result<Vec<_>>>()?)
        }
        (Op::Iota(element), _) => Tensor::new(sizes, indexing::tabulate(&symbols.substitute(element), sizes)?),
        (Op::Unary(op), [x]) => elementwise::unary(*op, x),
        (Op::Binary(op), [a, b]) => elementwise::binary(*op, a, b),
        (Op::Compare(op), [a, b]) => elementwise::compare(*op, a, b),
        (Op::Select, [condition, a, b]) => elementwise::select(condition, a, b),
        (Op::Cast, [x]) => elementwise::cast(x, dtype),
        (Op::Bitcast, [x]) if dtype.bits() < 8 || dtype == DType::Bool => elementwise::narrow_bitcast(x, dtype),
        (Op::Bitcast | Op::Reshape, [x]) => Tensor::from_bytes(dtype, sizes, x.bytes().clone()),
        (Op::View(index), [x]) => movement::view(x, None, &substituted(index), sizes),
        (Op::Pad(index), [x, fill]) => movement::view(x, Some(fill), &substituted(index), sizes),
        (Op::Concat(axis), _) => movement::concat(operands, *axis, sizes),
        (Op::Gather(coordinates), [data, indices @ ..]) => {
            movement::take(data, &movement::positions(coordinates, data, indices, sizes, symbols)?, None, sizes)
        }
        (Op::Scatter { coordinates, combine }, [data, updates, indices @ ..]) => {
            let positions = movement::positions(coordinates, data, indices, updates.shape(), symbols)?;
            movement::scatter(data, updates, &positions, *combine)
        }
        (Op::Reduce { reduction, .. }, [x]) => rows::reduce(*reduction, x, sizes),
        (Op::Scan(reduction), [x]) => rows::scan(*reduction, x),
        (Op::ArgSort { descending }, [x]) => rows::arg_sort(x, *descending, sizes),
        (Op::Softmax, [x]) => rows::map_rows(x, rows::softmax),
        (Op::Normalize { centered, epsilon }, [x]) => {
            rows::map_rows(x, |row| rows::normalize(row, *centered, epsilon.as_f64()))
        }
        (Op::MatMul, [a, b]) => products::matmul(a, b, sizes),
        (Op::Conv { window, groups }, [x, weights]) => {
            products::conv(x, weights, &products::Taps::new(window, x, sizes, symbols)?, *groups, sizes)
        }
        (Op::Pool { window, reduction }, [x]) => {
            products::pool(*reduction, x, &products::Taps::new(window, x, sizes, symbols)?, sizes)
        }
        (Op::Attention(attention), [q, k, v, mask @ ..]) => {
            products::attention(attention, [q, k, v], mask.first(), sizes)
        }
        (Op::Nest(nest), _) => {
            let mut g = Builder::new();
            let constants: Vec<_> = operands.iter().map(|operand| g.constant(operand.clone())).collect();
            let result = g.expand(&nest.map_exprs(|expr| symbols.substitute(expr)), &constants)?;
            evaluate_constant(&g, result)
        }
        (op, _) => Err(Error::internal(format!("{} cannot be evaluated on its own", op.name()))),
    }
}
