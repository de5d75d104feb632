//! Makes one rank's graph of a model whose weights are divided among several.

mod cut;
mod forms;

use crate::rebuild::Rebuild;
use cut::Cut;
use forms::{Form, LEAST_WEIGHTS};
use graph::{Coordinate, Graph, Op, Type, Value};
use std::cell::Cell;
use std::collections::HashMap;
use tensor::{DType, Error, Expr, Result, Shape, shape};
use xxhash_rust::xxh3::Xxh3;

/// Each rank takes all of the inputs and gives all of the outputs, and so it is with each branch and loop.
pub fn shard(graph: &Graph, rank: usize, ranks: usize) -> Result<Graph> {
    let mut hasher = Xxh3::new();
    hash_weights(graph, &mut hasher);
    let first_tag = hasher.digest() >> 32;
    let tag = Cell::new(first_tag);
    let part = part_of(graph, rank, ranks, &tag)?;
    if tag.get() == first_tag {
        return Err(Error::unsupported(format!(
            "the model has nothing to shard: no matrix product or table has {LEAST_WEIGHTS} weights or more, and a \
             column for each of {ranks} ranks"
        ))
        .help("build and run it as one process, without `--shards` and `mpiexec`"));
    }
    Ok(part)
}

fn part_of(graph: &Graph, rank: usize, ranks: usize, tag: &Cell<u64>) -> Result<Graph> {
    let mut sharding = Sharding { old: graph, rebuild: Rebuild::new(graph), shares: HashMap::new(), rank, ranks, tag };
    for (value, form) in graph.values().zip(forms::choose(graph, ranks)) {
        sharding.make(value, form).map_err(|error| error.within(graph.describe(value)))?;
    }
    Ok(sharding.rebuild.finish())
}

/// Tells models apart by samples of their large weights, without reading them all.
fn hash_weights(graph: &Graph, hasher: &mut Xxh3) {
    const SAMPLES: usize = 8;
    const SAMPLE_BYTES: usize = 64;
    let constants = graph.values().filter_map(|value| graph.as_constant(value));
    for bytes in constants.filter(|tensor| tensor.len() as i64 >= LEAST_WEIGHTS).map(|tensor| tensor.bytes()) {
        bytes.chunks(bytes.len().div_ceil(SAMPLES)).for_each(|run| hasher.update(&run[..SAMPLE_BYTES.min(run.len())]));
    }
    graph.values().flat_map(|value| graph.op(value).subgraphs()).for_each(|subgraph| hash_weights(subgraph, hasher));
}

struct Sharding<'a> {
    old: &'a Graph,
    /// Has the values that this rank holds whole.
    rebuild: Rebuild<'a>,
    /// The shares that it computes.
    shares: HashMap<(Value, Cut), Value>,
    rank: usize,
    ranks: usize,
    /// That of the model's last exchange so far.
    tag: &'a Cell<u64>,
}

impl Sharding<'_> {
    fn make(&mut self, value: Value, form: Form) -> Result<()> {
        self.rebuild.attribute_to(value);
        let whole = match form {
            Form::Whole if self.rebuild.is_set(value) => return Ok(()),
            Form::Whole => self.rebuild.copy(value, &|inner| part_of(inner, self.rank, self.ranks, self.tag))?,
            Form::Shares(cuts) => return cuts.into_iter().try_for_each(|cut| self.compute_share(value, cut).map(drop)),
            Form::Gathered(cut) => self.compute_share(value, cut).and_then(|share| self.gather(value, cut, share))?,
            Form::Summed(cuts) => self.sum(value, cuts)?,
        };
        self.rebuild.set(value, whole);
        Ok(())
    }

    fn next_tag(&self) -> u64 {
        self.tag.update(|tag| tag + 1);
        self.tag.get()
    }

    fn start(&self, cut: Cut) -> i64 {
        cut.share(self.rank, self.ranks).start
    }

    fn share_shape(&self, value: Value, cut: Cut, rank: usize) -> Shape {
        let (mut shape, share) = (self.old.shape(value).to_vec(), cut.share(rank, self.ranks));
        shape[cut.axis] = (share.end - share.start).into();
        shape
    }

    /// This rank's share of an earlier value. One that it has not computed is a slice of the whole.
    fn share(&mut self, value: Value, cut: Cut) -> Result<Value> {
        if let Some(&share) = self.shares.get(&(value, cut)) {
            return Ok(share);
        }
        let (whole, share) = (self.rebuild.get(value), cut.share(self.rank, self.ranks));
        self.rebuild.new.slice(whole, cut.axis, &share.start.into(), &(share.end - share.start).into(), 1)
    }

    fn compute_share(&mut self, value: Value, cut: Cut) -> Result<Value> {
        let (node, shape) = (self.old.node(value), self.share_shape(value, cut, self.rank));
        let cuts = cut.of_operands(self.old, value).expect("its form was chosen so");
        let mut operands = Vec::new();
        for (&operand, cut) in node.operands.iter().zip(&cuts) {
            operands.push(if let &Some(cut) = cut { self.share(operand, cut)? } else { self.rebuild.get(operand) });
        }
        let mut in_whole = shape::axes(&shape);
        in_whole[cut.axis] = &in_whole[cut.axis] + self.start(cut);
        let index = |axis: usize, at: &Expr| {
            at.at(&in_whole) - cuts[0].filter(|cut| cut.axis == axis).map_or(0, |cut| self.start(cut))
        };
        let coordinate = |(axis, coordinate): (usize, &Coordinate)| match coordinate {
            Coordinate::Computed(at) => Coordinate::Computed(index(axis, at)),
            Coordinate::Loaded => Coordinate::Loaded,
        };
        let op = match &node.op {
            Op::View(exprs) => Op::View(exprs.iter().enumerate().map(|(axis, at)| index(axis, at)).collect()),
            Op::Gather(coordinates) => Op::Gather(coordinates.iter().enumerate().map(coordinate).collect()),
            other => other.clone(),
        };
        let share = self.rebuild.new.add_node(op, &operands, Type::new(node.ty.dtype, shape))?;
        self.shares.insert((value, cut), share);
        Ok(share)
    }

    fn sum(&mut self, product: Value, cuts: [Cut; 2]) -> Result<Value> {
        let (node, tag) = (self.old.node(product), self.next_tag());
        let operands = [self.share(node.operands[0], cuts[0])?, self.share(node.operands[1], cuts[1])?];
        // MPI adds no narrow floats, and each addition would round again. Integers wrap alike in a wider type.
        let wide = match node.ty.dtype {
            dtype if dtype.is_float() => dtype.computed_as(),
            dtype if dtype.size() <= 4 => DType::I32,
            _ => DType::I64,
        };
        let g = &mut self.rebuild.new;
        let term = g.add_node(Op::MatMul, &operands, node.ty.clone()).and_then(|term| g.cast(term, wide))?;
        let sum = g.add_node(Op::AllReduce(tag), &[term], Type::new(wide, &node.ty.shape[..]))?;
        g.cast(sum, node.ty.dtype)
    }

    /// All ranks send as much as the first, so a shorter share is padded.
    fn gather(&mut self, value: Value, cut: Cut, share: Value) -> Result<Value> {
        let shapes: Vec<_> = (0..self.ranks).map(|rank| self.share_shape(value, cut, rank)).collect();
        let (ty, tag) = (self.old.ty(value), self.next_tag());
        let g = &mut self.rebuild.new;
        let zero = g.scalar(ty.dtype, 0_i64);
        let padded = g.pad(share, zero, &shapes[0], <[Expr]>::to_vec)?;
        let stacked = Type::new(ty.dtype, [&[self.ranks.into()], &shapes[0][..]].concat());
        let stack = g.add_node(Op::AllGather(tag), &[padded], stacked)?;
        if shapes.iter().all(|shape| *shape == shapes[0]) {
            return g.move_axis(stack, 0, cut.axis).and_then(|moved| g.reshape(moved, &ty.shape));
        }
        let part = |(rank, shape): (usize, &Shape)| g.view(stack, shape, |at| [&[rank.into()], at].concat());
        let parts = shapes.iter().enumerate().map(part).collect::<Result<Vec<_>>>()?;
        g.concat(&parts, cut.axis)
    }
}
