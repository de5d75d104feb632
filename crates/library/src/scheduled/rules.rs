//! What tensorising needs, and what a schedule must obey once all its steps are taken.

use super::arrange::{Arrangement, Role, refuse};
use graph::{Op, Unit, Value};
use hardware::{Gpu, Target};
use kernel::{Execution, Loop, Point};
use tensor::{DType, Expr, Result, shape};

/// Bounds the size of a kernel's source.
const MOST_UNROLLED: i64 = 1024;
/// A warp's tile then takes half of each thread's registers.
const MOST_WARP_SUMS: i64 = 4096;
const MOST_WARP_DEPTH: i64 = 128;

impl<'a> Arrangement<'a> {
    pub(super) fn tensorize(&mut self, names: &'a [String; 3]) -> Result<()> {
        let (stage, loops) = (self.nest.result(), self.find_each(names)?);
        if stage.factors().is_none() {
            return refuse("the stage is not a sum of products", "use `vectorize` and `unroll`");
        }
        if loops.iter().map(|&each| self.role(each)).ne([Role::Kept, Role::Kept, Role::Reduced]) {
            return refuse(
                "these are not two loops of the result and one of the reduction",
                "name rows, columns and depth",
            );
        }
        if self.tile.is_some() || self.schedule.lanes().count > 1 {
            return refuse("the schedule already has a tile or a vector", "keep one of the two steps");
        }
        let fixed = |each: Loop| match self.schedule.extent(each).as_const() {
            Some(count @ 1..) => Ok(count),
            _ => {
                refuse(format!("the loop {:?} has no fixed size", self.name(each)), "split it, and use the inner part")
            }
        };
        let (rows, columns, mut across) = (fixed(loops[0])?, fixed(loops[1])?, loops[1]);
        match self.target {
            Target::Cpu(cpu) => {
                let (lanes, registers) =
                    ((cpu.vector_bytes / stage.dtype().size().max(4)) as i64, cpu.vector_registers);
                if columns % lanes != 0 || (rows + 1).saturating_mul(columns / lanes) >= registers as i64 {
                    return refuse(
                        format!("a tile of {rows} by {columns} does not fit {registers} registers of {lanes} lanes"),
                        "take whole vectors of columns, and leave a register free for each and one more",
                    );
                }
                across = self.vectorize(&names[1], lanes)?;
            }
            Target::Cuda(gpu) | Target::Portable(_, gpu) => {
                if !gpu.is_cuda() {
                    return refuse(
                        format!("a tile needs NVIDIA's matrix instructions, which {} does not have", gpu.name),
                        "bind the loops to threads instead, or leave the GPU's schedule out",
                    );
                }
                let (depth, slice) = (fixed(loops[2])?, 32 / self.matrix_type(&gpu)?.size() as i64);
                let is_small = rows.saturating_mul(columns) <= MOST_WARP_SUMS && depth <= MOST_WARP_DEPTH;
                if rows % 16 != 0 || columns % 16 != 0 || depth % slice != 0 || !is_small {
                    return refuse(
                        format!("matrix instructions cannot make a tile of {rows} by {columns} by {depth}"),
                        format!(
                            "use multiples of 16, 16 and {slice}, with at most {MOST_WARP_SUMS} sums \
                             and a depth of {MOST_WARP_DEPTH}"
                        ),
                    );
                }
            }
        }
        self.tile = Some([loops[0], across, loops[2]]);
        self.schedule.unroll(loops[0]).and(self.schedule.unroll(across))
    }

    /// A factor as it was before a cast to `f32`, which matrix instructions do themselves.
    pub fn before_widening(&self, factor: Value) -> Value {
        let body = &self.nest.result().body;
        match (body.op(factor), body.operands(factor)) {
            (Op::Cast, &[x])
                if body.dtype(factor) == DType::F32 && matches!(body.dtype(x), DType::F16 | DType::BF16) =>
            {
                x
            }
            _ => factor,
        }
    }

    /// The type that matrix instructions multiply.
    pub fn matrix_type(&self, gpu: &Gpu) -> Result<DType> {
        let stage = self.nest.result();
        match stage.factors().map(|factors| factors.map(|factor| stage.body.dtype(self.before_widening(factor)))) {
            Some([a @ (DType::F16 | DType::BF16), b]) if a == b => Ok(a),
            _ if stage.dtype() == DType::F32 && gpu.uses_tf32 => Ok(DType::F32),
            _ => refuse(
                format!("matrix instructions cannot multiply these factors of {}", stage.dtype()),
                "cast both to f16 or bf16, or build f32 with the precision tf32",
            ),
        }
    }

    /// The point of any round.
    pub fn general_point(&self) -> Point {
        self.schedule.point(&|each| self.variables[&each].clone(), self.schedule.lanes(), &[])
    }

    /// The factor that is the same along a tile's rows of results, and the one that is the same down its columns.
    pub fn tile_factors(&self, [rows, columns, _]: [Loop; 3]) -> Result<[Value; 2]> {
        let (stage, point) = (self.nest.result(), self.general_point());
        let varies = |factor: Value, each: Loop| {
            let is_own = |var: &tensor::Var| {
                self.variables[&each].as_var() == Some(var) || each == columns && *var == point.lanes.var
            };
            let mut indices = stage.reads_behind(factor).into_iter().flat_map(|read| &stage.reads[read].index);
            indices.any(|at| at.at(&point.raw).any_var(&mut |var| is_own(var)))
        };
        let mut orders = stage.factors().into_iter().flat_map(|[a, b]| [[a, b], [b, a]]);
        match orders.find(|&[left, right]| !varies(left, columns) && !varies(right, rows)) {
            Some(factors) => Ok(factors),
            None => {
                refuse("the tile is no matrix product", "one factor must ignore its columns, and the other its rows")
            }
        }
    }

    pub(super) fn check_whole(&mut self) -> Result<()> {
        if let Some(tile) = self.tile {
            self.check_tile(tile)?;
        }
        let order = self.schedule.loops();
        let is_spread = |each: &&Loop| matches!(self.unit(**each), Some(Unit::Task | Unit::Block));
        if let Some(&late) = order.iter().skip_while(is_spread).find(is_spread) {
            let name = self.name(late);
            return refuse(format!("the parallel loop {name:?} lies within one that is not"), "reorder it outwards");
        }
        let is_instruction = |each: &Loop| self.is_gpu() && self.tile.is_some_and(|tile| tile.contains(each));
        let unrolled: Vec<_> =
            order.iter().copied().filter(|each| self.is_unrolled(*each) && !is_instruction(each)).collect();
        let tile_copies = if self.is_gpu() && self.tile.is_some() { MOST_UNROLLED / 8 } else { 1 };
        let copies = shape::element_count(&self.extents(&unrolled)).constant();
        if copies.saturating_mul(tile_copies) > MOST_UNROLLED {
            let most = MOST_UNROLLED / tile_copies;
            return refuse(
                format!("the unrolled loops make {copies} copies of their body"),
                format!("make at most {most}"),
            );
        }
        if !self.general_point().is_maskable() {
            return refuse(
                "the vector's lanes are not neighbours in a loop that its split does not divide",
                "vectorise the inner part of the split, or split by a divisor",
            );
        }
        self.check_block()
    }

    fn check_tile(&mut self, tile: [Loop; 3]) -> Result<()> {
        let ([rows, columns, depth], order) = (tile, self.schedule.loops());
        let is_free = *self.schedule.execution(depth) == Execution::Serial && self.role(depth) == Role::Reduced;
        if !is_free || !tile.iter().all(|each| order[order.len().saturating_sub(3)..].contains(each)) {
            return refuse(
                "the tensorised loops are not the innermost, or another step changes them",
                "reorder them inwards",
            );
        }
        if self.placed.iter().any(|(_, at)| tile.iter().any(|&each| *at == Some(self.name(each)))) {
            return refuse("a cache lies within the tensorised loops", "put it at a loop around them");
        }
        let inner = order[..order.len() - 3]
            .iter()
            .skip_while(|&&each| self.unit(each).is_some() || self.role(each) == Role::Kept);
        let held = inner.copied().find(|&each| self.unit(each).is_none() && self.role(each) != Role::Reduced);
        if let Some(held) = held.filter(|_| self.is_gpu()) {
            return refuse(
                format!("the loop {:?} would need more sums than the warp's tile", self.name(held)),
                "bind it to warps, reorder it outside the reduction, or enlarge the tile",
            );
        }
        self.tile_factors(tile)?;
        self.reorder(&[depth, rows, columns])
    }

    fn check_block(&self) -> Result<()> {
        let (threads, warps) = (self.bound_to(Unit::Thread), self.bound_to(Unit::Warp));
        let misbound = if self.tile.is_some() { &threads } else { &warps };
        if !misbound.is_empty() {
            return refuse(
                "a tensorised tile belongs to a warp, and other work to a thread",
                "bind the loop to the other unit",
            );
        }
        let most = self.target.gpu().map_or(i64::MAX, |gpu| gpu.block_threads as i64);
        if self.threads() > most {
            return refuse(format!("a block would have {} threads", self.threads()), format!("use at most {most}"));
        }
        let is_factored = |each: &Loop| self.role(*each) == Role::Factored;
        let team = &threads[threads.iter().position(is_factored).unwrap_or(threads.len())..];
        let is_power = |extent: &Expr| (extent.constant() as u64).is_power_of_two();
        if warps.iter().chain(team.iter().skip(1)).any(is_factored) || !self.extents(team).iter().all(is_power) {
            return refuse(
                "these threads cannot combine their partial results",
                "bind one factored loop to threads; it and the thread loops within it need a power of two of rounds",
            );
        }
        Ok(())
    }

    /// The threads of a block that have work.
    pub fn threads(&self) -> i64 {
        match self.tile {
            Some(_) => self.count(Unit::Warp).constant().saturating_mul(Gpu::WARP as i64),
            None => self.count(Unit::Thread).constant(),
        }
    }
}
