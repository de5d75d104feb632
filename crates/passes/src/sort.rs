//! Turns the positions that sort a row into the primitive that sorts.
//!
//! Where only the first few are wanted, most of the row is ruled out beforehand. It is cut into groups, and the best
//! `k` elements all lie in the `k` groups with the best leaders.

use crate::rebuild::Rebuild;
use graph::{Binary, Builder, Compare, Coordinate, Graph, Op, Order, Primitive, Reduction, Type, Value};
use tensor::{DType, Expr, Result, Scalar};

/// Smaller groups rule out too little to pay for three sorts.
const LEAST_GROUP: i64 = 4;

/// A GPU sorts so short a row in less time than it takes to rule out most of it.
const SORTED_BY_ONE_BLOCK: i64 = 3584;
/// A CPU's template finds up to so many positions in a row of up to so many keys. It takes them as an `argsort`.
const INSERTED: [i64; 2] = [32, 4096];

pub fn expand_sorts(old: &Graph, is_gpu: bool) -> Result<Graph> {
    let (mut rebuild, constant) = (Rebuild::new(old), graph::constant_values(old));
    for value in old.values() {
        match old.op(value) {
            &Op::ArgSort { descending } if !constant[value.index()] => {
                rebuild.attribute_to(value);
                let keys = Keys { x: rebuild.operands(value)[0], descending };
                let positions = first_positions(&mut rebuild.new, &keys, &last_size(old, value), is_gpu)?;
                rebuild.set(value, positions);
            }
            _ if rebuild.is_set(value) => {}
            _ => drop(rebuild.copy(value, &|subgraph| expand_sorts(subgraph, is_gpu))?),
        }
    }
    Ok(rebuild.finish())
}

struct Keys {
    x: Value,
    descending: bool,
}

fn last_size(g: &Graph, x: Value) -> Expr {
    g.shape(x)[g.rank(x) - 1].clone()
}

/// The shape of `x` with other sizes in the place of its last.
fn ending_in(g: &Builder, x: Value, sizes: &[Expr]) -> Vec<Expr> {
    [&g.shape(x)[..g.rank(x) - 1], sizes].concat()
}

/// `kept` is at most the length of the rows.
fn first_positions(g: &mut Builder, &Keys { x, descending }: &Keys, kept: &Expr, is_gpu: bool) -> Result<Value> {
    let (length, last) = (last_size(g, x), g.rank(x) - 1);
    let group = 1_i64 << ((length.usual() / kept.usual().max(1)).max(1).ilog2() / 2);
    let (key, bits) = g.sort_key(x, descending)?;
    let worst = g.scalar(g.dtype(key), Scalar::Int((1 << bits) - 1));
    if !is_gpu && kept.never_exceeds(INSERTED[0]) && length.usual() <= INSERTED[1] {
        let ty = Type::new(DType::I64, ending_in(g, x, std::slice::from_ref(kept)));
        return g.add_node(Op::ArgSort { descending: false }, &[key], ty);
    }
    if group < LEAST_GROUP || is_gpu && length.usual() <= SORTED_BY_ONE_BLOCK {
        let positions = g.iota(&ending_in(g, x, std::slice::from_ref(&length)), |at| at[last].clone())?;
        return first_by(g, (key, bits), positions, &length, kept);
    }

    let groups = length.ceil_div(group);
    let grouped = |at: &[Expr]| [&at[..last], &[&at[last] * group + &at[last + 1]]].concat();
    let members = g.pad(key, worst, &ending_in(g, x, &[groups.clone(), group.into()]), grouped)?;
    let leaders = g.reduce(Reduction::Min, members, &[last + 1])?;
    let leaders = g.reshape(leaders, &ending_in(g, x, std::slice::from_ref(&groups)))?;
    let count = kept.at_most(&groups);
    let chosen = first_positions(g, &Keys { x: leaders, descending: false }, &count, is_gpu)?;
    // The groups go back in order, which keeps the sort stable.
    let order_bits = groups.range().1.max(1).ilog2() + 1;
    let numbers = g.cast(chosen, if order_bits > 32 { DType::U64 } else { DType::U32 })?;
    let order = Order::by_word(g.dtype(numbers), order_bits)?;
    let numbers = g.primitive(Primitive::Sort { order, segmented: false }, &[numbers])?[0];

    let (numbers, shape) = (g.cast(numbers, DType::I64)?, ending_in(g, x, &[count * group]));
    let numbers = g.view(numbers, &shape, |at| [&at[..last], &[at[last].floor_div(group)]].concat())?;
    let (starts, within) = (g.binary_with(Binary::Mul, numbers, group)?, g.iota(&shape, |at| at[last].modulo(group))?);
    let (positions, end) = (g.add(starts, within)?, g.symbolic(&[], vec![&length - 1])?);
    let (exists, clamped) = (g.compare(Compare::Le, positions, end)?, g.min(positions, end)?);
    let candidates = g.gather(x, &[clamped], &shape, |at| {
        at[..last].iter().cloned().map(Coordinate::Computed).chain([Coordinate::Loaded]).collect()
    })?;
    let key = g.sort_key(candidates, descending)?.0;
    let key = g.select(exists, key, worst)?;
    first_by(g, (key, bits), positions, &(groups * group), kept)
}

/// The first `kept` of `positions`, which lie below `end`, in the order of their keys.
fn first_by(g: &mut Builder, (key, bits): (Value, u32), positions: Value, end: &Expr, kept: &Expr) -> Result<Value> {
    let positions = g.cast(positions, if end.range().1 > u32::MAX.into() { DType::I64 } else { DType::U32 })?;
    let order = Order::by_word(g.dtype(key), bits)?;
    let sorted = g.primitive(Primitive::Sort { order, segmented: false }, &[key, positions])?[1];
    let first = g.view(sorted, &ending_in(g, key, std::slice::from_ref(kept)), <[Expr]>::to_vec)?;
    g.cast(first, DType::I64)
}
