//! The parallel primitives, one item after another.

use super::{Symbols, interpret};
use crate::{Builder, Combiner, Graph, Order, Primitive, Type};
use std::ops::Range;
use tensor::{Error, Result, Scalar, Tensor, shape};

type Item = Vec<Scalar>;

pub(super) fn evaluate(primitive: &Primitive, operands: &[Tensor], symbols: &Symbols) -> Result<Vec<Tensor>> {
    let types: Vec<_> = operands.iter().map(|x| Type::new(x.dtype(), shape::from_sizes(x.shape()))).collect();
    let (tables, fields) = operands.split_at(primitive.tables());
    let items =
        || (0..fields[0].len()).map(|at| fields.iter().map(|field| field.get(at)).collect()).collect::<Vec<Item>>();
    let (length, outer) = fields[0].shape().split_last().map_or((0, &[][..]), |(length, outer)| (*length, outer));
    let spans = || match tables {
        [offsets, ..] => segments(offsets, length..=length),
        _ => Ok((0..outer.iter().product()).map(|row: usize| row * length..(row + 1) * length).collect()),
    };
    let mut results: Vec<Item> = Vec::new();
    match primitive {
        Primitive::Reduce(combiner) | Primitive::ReduceSegments(combiner) => {
            let items = items();
            for span in spans()? {
                results.extend(running(combiner, &items[span])?.pop());
            }
        }
        Primitive::Scan { combiner, exclusive } => {
            let items = items();
            for span in spans()? {
                results.extend(running(combiner, &items[span])?.into_iter().skip((!exclusive).into()).take(length));
            }
        }
        Primitive::Sort { order, .. } => {
            let items = items();
            for span in spans()? {
                results.extend(sorted(order, &items[span])?);
            }
        }
        Primitive::Histogram(bins) => {
            for span in spans()? {
                let mut counts = vec![0_i64; *bins];
                let found = span.map(|at| fields[0].get(at).as_i64() as usize);
                found.filter(|bin| bin < bins).for_each(|bin| counts[bin] += 1);
                results.extend(counts.into_iter().map(|count| vec![count.into()]));
            }
        }
        Primitive::Suppress(excludes) => {
            let items = items();
            for (span, limit) in spans()?.into_iter().zip(tables[1].scalars()) {
                results.extend(suppress(excludes, &items[span], limit.as_i64())?);
            }
        }
        Primitive::Compact(combiner) => return compact(combiner, fields, &items()),
        Primitive::CopyRanges { length } => return copy_ranges(tables, fields, symbols.value(length)? as usize),
        Primitive::Routine(routine) => {
            let mut g = Builder::new();
            let inputs: Vec<_> = types.into_iter().map(|ty| g.input("", ty)).collect();
            g.expand_routine(routine, &inputs)?.into_iter().for_each(|result| g.output("", result));
            return interpret(&g.finish(), operands);
        }
    }
    let column = |(field, ty): (usize, &Type)| {
        Tensor::from_scalars(ty.dtype, &symbols.sizes(ty)?, results.iter().map(|item| item[field]))
    };
    primitive.result_types(&types.iter().collect::<Vec<_>>())?.iter().enumerate().map(column).collect()
}

/// `arguments` may go on past those that the function takes.
fn call<'a>(function: &Graph, arguments: impl IntoIterator<Item = &'a Scalar>) -> Result<Item> {
    let inputs = function.input_dtypes().into_iter().zip(arguments).map(|(dtype, &value)| Tensor::scalar(dtype, value));
    Ok(interpret(function, &inputs.collect::<Vec<_>>())?.iter().map(|result| result.get(0)).collect())
}

/// The identity, and the combination up to each item.
fn running(combiner: &Combiner, items: &[Item]) -> Result<Vec<Item>> {
    let mut totals = vec![combiner.identity.clone()];
    for item in items {
        totals.push(call(&combiner.function, totals[totals.len() - 1].iter().chain(item))?);
    }
    Ok(totals)
}

fn segments(offsets: &Tensor, end: std::ops::RangeInclusive<usize>) -> Result<Vec<Range<usize>>> {
    let offsets: Vec<_> = offsets.scalars().map(|offset| offset.as_i64() as usize).collect();
    if offsets.first() != Some(&0) || !offsets.is_sorted() || !end.contains(&offsets[offsets.len() - 1]) {
        return Err(Error::invalid(format!("the offsets do not ascend from 0 to {}", end.end())));
    }
    Ok(offsets.windows(2).map(|pair| pair[0]..pair[1]).collect())
}

fn sorted(order: &Order, items: &[Item]) -> Result<Vec<Item>> {
    if let Order::Key { function, .. } = order {
        let keyed = items.iter().map(|item| Ok((call(function, item)?[0].as_i64() as u64, item.clone())));
        let mut keyed = keyed.collect::<Result<Vec<_>>>()?;
        keyed.sort_by_key(|(key, _)| *key);
        return Ok(keyed.into_iter().map(|(_, item)| item).collect());
    }
    // The standard sorts may panic on what is no order.
    let mut result: Vec<Item> = Vec::new();
    for item in items {
        let precedes = |other: &Item| call(order.function(), item[..order.fields()].iter().chain(other));
        let place = result.partition_point(|other| precedes(other).is_ok_and(|holds| !holds[0].is_true()));
        result.insert(place, item.clone());
    }
    Ok(result)
}

fn suppress(excludes: &Graph, items: &[Item], limit: i64) -> Result<Vec<Item>> {
    let (mut kept, mut flags): (Vec<&Item>, _) = (Vec::new(), Vec::new());
    for item in items {
        let mut stays = (kept.len() as i64) < limit;
        for earlier in &kept {
            stays = stays && !call(excludes, earlier.iter().chain(item))?[0].is_true();
        }
        kept.extend(stays.then_some(item));
        flags.push(vec![stays.into()]);
    }
    Ok(flags)
}

fn compact(combiner: &Combiner, fields: &[Tensor], items: &[Item]) -> Result<Vec<Tensor>> {
    let totals = running(combiner, &items.iter().map(|item| item[1..].to_vec()).collect::<Vec<_>>())?;
    let kept: Vec<_> = (0..items.len()).filter(|&at| items[at][0].is_true()).collect();
    let column = |(field, tensor): (usize, &Tensor)| {
        let elements = kept.iter().map(|&at| *totals[at + 1].get(field).unwrap_or(&items[at][field + 1]));
        Tensor::from_scalars(
            tensor.dtype(),
            tensor.shape(),
            elements.chain(std::iter::repeat(0.into())).take(items.len()),
        )
    };
    [Tensor::new(&[], vec![kept.len() as i64])].into_iter().chain(fields[1..].iter().enumerate().map(column)).collect()
}

fn copy_ranges(tables: &[Tensor], fields: &[Tensor], length: usize) -> Result<Vec<Tensor>> {
    let (source, size) = (fields[0].bytes(), fields[0].dtype().size());
    let mut bytes = fields.get(1).map_or(vec![0; length * size], |base| base.bytes().to_vec());
    for (range, span) in segments(&tables[0], 0..=length)?.into_iter().enumerate() {
        let [from, to] = [&tables[1], &tables[2]].map(|starts| {
            let start = (starts.get(range).as_i64() as usize).saturating_mul(size);
            start..start.saturating_add(span.len() * size)
        });
        let pair = bytes.get_mut(to).zip(source.get(from));
        let (to, from) = pair.ok_or_else(|| Error::invalid(format!("range {range} lies outside its array")))?;
        to.copy_from_slice(from);
    }
    Ok(vec![Tensor::from_bytes(fields[0].dtype(), &[length], bytes)?])
}
