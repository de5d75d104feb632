//! Evaluates stages at a point, reading from memory or from regions, and fills the regions.

use super::region::{Region, Servers};
use super::writer::{Round, Writer};
use crate::fused::{Site, elementwise};
use crate::maths::convert;
use graph::{Op, Source, Stage, Value};
use hardware::Target;
use kernel::{Element, Instruction, Lanes, Loop, Point, Ty, Val};
use std::collections::HashMap;
use tensor::{Expr, Shape, shape};

/// Up to this many of a small reduction's terms, or of a thread's vectors in a region, are written out.
const MOST_WRITTEN_OUT: i64 = 9;

impl Writer<'_> {
    /// A value of the last stage's body.
    pub fn value(&self, value: Value, point: &Point, round: &Round) -> Val {
        self.evaluate(self.stage, &self.servers, value, point, round)
    }

    /// Where a value of the last stage's body lies, if it is a read that a region serves.
    pub fn cached(&self, value: Value, point: &Point, round: &Round) -> Option<Element> {
        let Op::Input(read) = *self.stage.body.op(value) else { return None };
        let region = &self.regions[self.servers[read]?];
        Some(region.array.at(self.address(region, &self.stage.reads[read].index, point, round)))
    }

    fn address(&self, region: &Region, index: &[Expr], point: &Point, round: &Round) -> Expr {
        let inner = index.iter().zip(&region.origin).map(|(at, first)| at.at(&point.raw) - self.resolve(first, round));
        shape::offset(&inner.collect::<Vec<_>>(), &region.strides)
    }

    fn evaluate(&self, stage: &Stage, servers: &Servers, root: Value, point: &Point, round: &Round) -> Val {
        let (body, mut known) = (&stage.body, HashMap::<Value, Val>::new());
        for value in body.behind(root, &|_| false) {
            let result = match body.op(value) {
                &Op::Input(read) => match (servers[read].map(|region| &self.regions[region]), &stage.reads[read]) {
                    (Some(region), read) => {
                        let address = self.address(region, &read.index, point, round);
                        self.site.read(region.dtype, region.array, &address, &point.raw_lanes)
                    }
                    (None, read) => self.load(read, point),
                },
                Op::Constant(number) => Val::constant(Ty::new(number.dtype().computed_as(), 1), number.get(0)),
                _ => {
                    let operands: Vec<_> = body.operands(value).iter().map(|operand| known[operand].clone()).collect();
                    elementwise(self.k, body, value, &operands)
                }
            };
            known.insert(value, result);
        }
        known[&root].clone()
    }

    /// A raw index is simpler than a safe one, and will do where the operand is padded far enough.
    fn load(&self, read: &graph::Read, point: &Point) -> Val {
        let Source::Operand(position) = read.source else { unreachable!("an inner stage has a region") };
        let (operand, mut lanes) = (self.operands[position], &point.raw_lanes);
        let along = |(at, size): (&Expr, &Expr)| match at.at(&point.raw) {
            raw if raw.is_within(size) => raw,
            _ => {
                let safe = at.at(&point.safe);
                lanes = if point.lanes.vary(&safe) { &point.lanes } else { lanes };
                safe
            }
        };
        let index: Vec<_> = read.index.iter().zip(self.site.graph.shape(operand)).map(along).collect();
        self.site.load(operand, &index, lanes)
    }

    /// Fills the regions that lie at a loop, or at the top of the kernel.
    pub(super) fn fill_regions(&self, at: Option<Loop>, round: &Round) {
        let sync = || self.team.iter().for_each(|_| self.k.issue(Instruction::SyncBlock));
        let mut filled = 0;
        for region in self.regions.iter().rev().filter(|region| region.at == at) {
            // The last round may still be reading the first, and a stage may read those before it.
            if filled == 0 || region.servers.iter().any(Option::is_some) {
                sync();
            }
            let sizes = self.source_shape(region.source);
            let exists = sizes.iter().fold(Val::boolean(true), |all, size| all & Val::index_below(0, size));
            self.k.when(exists, || self.fill(region, &sizes, round));
            filled += 1;
        }
        if filled > 0 {
            sync();
        }
    }

    fn source_shape(&self, source: Source) -> Shape {
        match source {
            Source::Operand(position) => self.site.graph.shape(self.operands[position]).to_vec(),
            Source::Stage(position) => self.loops.nest.stages[position].ty().shape,
        }
    }

    /// The axis along which a region is filled, and how many elements at a time.
    fn vectors(&self, region: &Region, sizes: &[Expr]) -> Option<(usize, usize)> {
        let scattered = |&axis: &usize| {
            let Source::Operand(position) = region.source else { return 0 };
            self.site.count_scattered(|probe: &Site| {
                let (lanes, mut index) = (Lanes::new(&probe.k, 2), vec![Expr::ZERO; sizes.len()]);
                index[axis] = (&lanes.var).into();
                probe.load(self.operands[position], &index, &lanes);
            })
        };
        let is_long = |&axis: &usize| region.extents[axis].usual() > 1 && sizes[axis].usual() > 1;
        let axis = (0..sizes.len()).rev().filter(is_long).min_by_key(scattered)?;
        let most = match self.loops.target {
            Target::Cpu(cpu) => cpu.vector_bytes / region.dtype.size().max(4),
            Target::Cuda(_) | Target::Portable(..) => 16 / region.dtype.size().max(2),
        };
        let fitting = 1 << region.extents[axis].usual().ilog2();
        Some((axis, if region.origin[axis].is_nonnegative() { most.min(fitting) } else { 1 }))
    }

    /// Where the box reaches outside the source, it gets values that no stored result depends on.
    fn fill(&self, region: &Region, sizes: &[Expr], round: &Round) {
        let (k, vectors) = (self.k, self.vectors(region, sizes));
        let lanes = Lanes::new(k, vectors.map_or(1, |(_, count)| count));
        let mut counts = region.extents.clone();
        if let Some((axis, count)) = vectors {
            let along = counts.remove(axis);
            counts.push(along.ceil_div(count));
        }
        self.for_each_shared(&counts, &|at| {
            let (mut inner, mut raw_lanes) = (at.to_vec(), lanes.clone());
            if let Some((axis, _)) = vectors {
                inner[axis..].rotate_right(1);
                if lanes.count > 1 {
                    (raw_lanes, inner[axis]) = lanes.exact(&inner[axis], &region.extents[axis]);
                }
            }
            let raw: Vec<_> =
                region.origin.iter().zip(&inner).map(|(first, at)| self.resolve(first, round) + at).collect();
            let mut point = Point { safe: raw.clone(), raw, lanes: raw_lanes.clone(), raw_lanes, limits: Vec::new() };
            for (at, size) in point.safe.iter_mut().zip(sizes) {
                let nonnegative = if lanes.vary(at) { at.clone() } else { at.at_least(0) };
                (point.lanes, *at) = point.lanes.clamped(&nonnegative, size);
            }
            let element = match region.source {
                Source::Operand(position) => self.site.load(self.operands[position], &point.safe, &point.lanes),
                Source::Stage(position) => {
                    self.element(&self.loops.nest.stages[position], &region.servers, &point, round)
                }
            };
            let stored = convert::encode(k, region.dtype, &element);
            point.raw_lanes.store(k, region.array, &shape::offset(&inner, &region.strides), stored);
        });
    }

    /// Runs `body` once for each index, in whichever thread of the block.
    fn for_each_shared(&self, shape: &[Expr], body: &dyn Fn(&[Expr])) {
        let Some(team) = &self.team else { return self.k.nest(shape, body) };
        let (k, count) = (self.k, shape::element_count(shape));
        self.written_out_if_few(&[count.ceil_div(team.block_threads)], &|pass| {
            let number = &pass[0] * team.block_threads + &team.thread;
            k.when(Val::index_below(&number, &count), || {
                let number =
                    if number.is_within(&count) { number.clone() } else { k.keep_within(number.clone(), &count) };
                body(&shape::unflatten(&number, shape));
            });
        });
    }

    fn written_out_if_few(&self, shape: &[Expr], body: &dyn Fn(&[Expr])) {
        match shape::element_count(shape).as_const() {
            Some(count @ ..=MOST_WRITTEN_OUT) => (0..count).for_each(|at| body(&shape::unflatten(&at.into(), shape))),
            _ => self.k.nest(shape, body),
        }
    }

    /// An element of an inner stage.
    fn element(&self, stage: &Stage, servers: &Servers, point: &Point, round: &Round) -> Val {
        if !stage.reduces() {
            return self.evaluate(stage, servers, stage.term(), point, round);
        }
        let sum = self.k.mutable(self.identity(stage, point.lanes.count));
        self.written_out_if_few(&stage.domain()[stage.rank..], &|reduced| {
            let mut point = point.clone();
            point.raw.extend_from_slice(reduced);
            point.safe.extend_from_slice(reduced);
            self.k.set(&sum, self.combined(stage, &sum, &|value| self.evaluate(stage, servers, value, &point, round)));
        });
        self.k.keep(Val::clone(&sum))
    }
}
