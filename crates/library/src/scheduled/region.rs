//! Finds the box of a tensor that one round of a loop reads, for caches and for stages computed at that loop.

use super::MOST_SCRATCH_BYTES;
use super::arrange::{Arrangement, refuse};
use crate::maths::convert;
use graph::{Source, Type, Unit};
use kernel::{Array, Loop};
use tensor::{DType, Expr, Result, Shape, Var, shape};

/// Rows of shared memory are an odd number of these apart, so that the threads of a column meet different banks.
const BANK_GROUP_BYTES: i64 = 16;

/// For each of a stage's reads, the region that serves it, unless it goes to memory.
pub(super) type Servers = Vec<Option<usize>>;

pub(super) struct Region {
    pub source: Source,
    /// Each round of this loop fills it, or else the kernel does once.
    pub at: Option<Loop>,
    /// The first index, over the loops' variables. The box may reach outside the source.
    pub origin: Vec<Expr>,
    pub extents: Shape,
    pub strides: Vec<Expr>,
    pub array: Array,
    pub dtype: DType,
    /// For the reads of a stage.
    pub servers: Servers,
}

/// One read, as it is made for a region or for the result.
struct Use {
    source: Source,
    index: Vec<Expr>,
    reader: Option<usize>,
    read: usize,
}

/// The uses whose indices differ only by what varies within the round.
struct Group {
    base: Vec<Expr>,
    spans: Vec<(Expr, Expr)>,
    members: Vec<(Option<usize>, usize)>,
}

/// The terms of a sum that mention a variable which passes the test, and the others.
pub(super) fn partition(sum: &Expr, test: &dyn Fn(&Var) -> bool) -> (Expr, Expr) {
    let terms = sum.terms().iter().filter(|&term| Expr::from(term.clone()).any_var(&mut |var| test(var)));
    let passing = Expr::from_terms(terms.cloned().collect(), 0);
    (passing.clone(), sum - passing)
}

/// The regions, each before those that it reads, and those that serve the result.
pub(super) fn plan(loops: &Arrangement, operands: &[&Type]) -> Result<(Vec<Region>, Servers)> {
    let (nest, order) = (loops.nest, loops.schedule.loops());
    let depth = |at: Option<Loop>| order.iter().position(|&each| Some(each) == at).map_or(0, |position| position + 1);
    let uses_of = |stage: &graph::Stage, point: &[Expr], reader: Option<usize>| -> Vec<_> {
        let at_point = |read: &graph::Read| read.index.iter().map(|at| at.at(point)).collect();
        let reads = stage.reads.iter().enumerate();
        reads.map(|(read, own)| Use { source: own.source, index: at_point(own), reader, read }).collect()
    };
    let mut uses = uses_of(nest.result(), &loops.general_point().raw, None);
    let (mut regions, mut servers) = (Vec::<Region>::new(), vec![None; uses.len()]);
    for source in nest.sources().rev() {
        let Some((_, at)) = loops.placed.iter().find(|(own, _)| *own == source) else { continue };
        let (name, at) = (nest.name(source), at.map(|name| loops.find(name)).transpose()?);
        let own: Vec<_> = uses.extract_if(.., |each| each.source == source).collect();
        if own.is_empty() {
            return refuse(format!("the kernel does not read {name:?}"), "compute the stages between them in it too");
        }
        if let Some(reader) = own.iter().filter_map(|each| each.reader).find(|&by| depth(regions[by].at) < depth(at)) {
            let reader = nest.name(regions[reader].source);
            return refuse(
                format!("{reader:?} needs {name:?} before its loop"),
                "move it to the same loop or an outer one",
            );
        }
        // The threads of a block share a region.
        let is_fixed = |&(position, &each): &(usize, &Loop)| match loops.unit(each) {
            Some(unit) => matches!(unit, Unit::Task | Unit::Block),
            None => position < depth(at),
        };
        let fixed = order.iter().enumerate().filter(is_fixed).filter_map(|(_, each)| loops.variables[each].as_var());
        let within = |error: tensor::Error| error.within(format!("the cache of {name:?}"));
        for group in groups(own, &fixed.collect::<Vec<_>>()).map_err(within)? {
            let mut region = allocate(loops, source, at, &group, nest.source_type(source, operands)).map_err(within)?;
            for (reader, read) in group.members {
                let served = Some(regions.len());
                reader.map_or(&mut servers, |reader| &mut regions[reader].servers)[read] = served;
            }
            if let Source::Stage(position) = source {
                let stage = &nest.stages[position];
                let counters =
                    region.origin.iter().zip(&region.extents).map(|(first, size)| first + loops.k.counter(size));
                let reduced = stage.axes[stage.rank..].iter().map(|(_, extent)| loops.k.counter(extent).into());
                uses.extend(uses_of(stage, &counters.chain(reduced).collect::<Vec<_>>(), Some(regions.len())));
                region.servers = vec![None; stage.reads.len()];
            }
            regions.push(region);
        }
    }
    Ok((regions, servers))
}

fn groups(uses: Vec<Use>, fixed: &[&Var]) -> Result<Vec<Group>> {
    let mut groups: Vec<Group> = Vec::new();
    for Use { index, reader, read, .. } in uses {
        let (mut base, mut spans) = (Vec::new(), Vec::new());
        for at in &index {
            let (_, outer) = partition(at, &|var| !var.is_symbol() && !fixed.contains(&var));
            let (moving, _) = partition(&outer, &|var| !var.is_symbol());
            let Some(span) = (at - &moving).interval() else {
                return refuse("an index has no bounds within the loop", "divide only by what is never negative");
            };
            base.push(moving);
            spans.push(span);
        }
        match groups.iter_mut().find(|group| group.base == base) {
            Some(group) => {
                let joined = group.spans.iter().zip(spans).map(|(a, b)| (a.0.at_most(b.0), a.1.at_least(b.1)));
                group.spans = joined.collect();
                group.members.push((reader, read));
            }
            None => groups.push(Group { base, spans, members: vec![(reader, read)] }),
        }
    }
    Ok(groups)
}

fn allocate(loops: &Arrangement, source: Source, at: Option<Loop>, group: &Group, ty: Type) -> Result<Region> {
    let origin = group.base.iter().zip(&group.spans).map(|(base, (least, _))| base + least).collect();
    let extents: Shape = group.spans.iter().map(|(least, most)| (most - least + 1).at_least(0)).collect();
    let (dtype, mut padded) = (if loops.is_gpu() { ty.dtype } else { ty.dtype.computed_as() }, extents.clone());
    let size = dtype.size() as i64;
    if let ([_, .., row], true) = (&mut padded[..], loops.is_gpu())
        && let Some(bytes @ BANK_GROUP_BYTES..) = (&*row * size).as_const()
    {
        *row = (Expr::from(crate::ceil_div(bytes, BANK_GROUP_BYTES) | 1) * BANK_GROUP_BYTES).floor_div(size);
    }
    let (length, shown) = (shape::element_count(&padded), shape::display(&extents));
    let array = match length.as_const() {
        _ if (&length * size).usual() > MOST_SCRATCH_BYTES => {
            return refuse(format!("a box of {shown} is too large"), "use a loop further in");
        }
        _ if !loops.is_gpu() => loops.k.scratch(convert::stored_as(dtype), length),
        Some(length) => loops.k.shared(convert::stored_as(dtype), length as usize),
        None => {
            let remedy = "split the dynamic loops, and use a loop within their outer parts";
            return refuse(format!("shared memory cannot hold a box of {shown}"), remedy);
        }
    };
    Ok(Region { source, at, origin, extents, strides: shape::strides(&padded), array, dtype, servers: Vec::new() })
}
