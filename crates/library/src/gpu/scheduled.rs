//! A nest on a GPU: its blocks, and matrix instructions for tensorised loops.

use super::fragments::{BAND, SLICE_BYTES, Sums};
use super::{Device, generic, kernel, kernel_of_any_size, roomy};
use crate::collective::Team;
use crate::fused::{Generated, Job};
use crate::maths::convert;
use crate::scheduled::{Arrangement, Role, Round, Writer};
use graph::{Nest, Unit, Value};
use hardware::{Gpu, Target};
use kernel::{Array, Element, Grid, Instruction, Lanes, Loop, Val};
use tensor::{DType, Error, Expr, Result, shape};

pub(super) fn generate(job: &Job, gpu: &Gpu, anchor: Value, nest: &Nest) -> Result<Vec<Generated>> {
    let mut partials = None;
    let first = kernel_of_any_size(job, gpu, |device| {
        let loops = Arrangement::new(device.k, nest, Target::Cuda(*gpu))?;
        let team = start(device, &loops);
        let lane = team.thread.modulo(Gpu::WARP);
        let writer = Writer::new(device.site, anchor, &loops, Some(team))?;
        match loops.tile {
            Some(tile) => {
                let factors = loops.tile_factors(tile)?.map(|factor| loops.before_widening(factor));
                WarpTile { writer: &writer, loops: tile, factors, dtype: loops.matrix_type(gpu)?, lane }.write();
            }
            None => writer.write(&|_, _| false)?,
        }
        partials = writer.partials.clone();
        Ok(writer.summary())
    })?;
    if let (Grid::Gpu(grid), most) = (&first.kernel.grid, gpu.shared_for_each(1))
        && grid.shared_bytes > most
    {
        let (wanted, name) = (grid.shared_bytes, gpu.name);
        return Err(Error::invalid(format!("a block needs {wanted} bytes of shared memory, and {name} has {most}"))
            .help("use smaller tiles, or cache at a loop further in"));
    }
    let Some(partials) = partials else { return Ok(vec![first]) };
    let second = kernel(job, gpu, |device| {
        let shape = job.graph.shape(anchor);
        generic::map(device, shape, &|site, at, lanes| partials.total(site, at, lanes))?;
        Ok(partials.summary(shape))
    })?;
    Ok(vec![first, second])
}

/// Declares the grid, and gives the threads that share a reduction. Threads that fill up the last warp repeat another.
fn start<'a>(device: &Device<'a>, loops: &Arrangement) -> Team<'a> {
    let subgroup = device.gpu.lanes();
    let block_threads = (loops.threads() as usize).next_multiple_of(subgroup.max(Gpu::WARP));
    let (block, thread) = device.start(loops.count(Unit::Block), roomy(block_threads));
    loops.define(Unit::Block, &block);
    loops.define(Unit::Warp, &thread.floor_div(Gpu::WARP));
    loops.define(Unit::Thread, &thread.at_most(loops.threads() - 1));
    let threads = loops.bound_to(Unit::Thread);
    let factored = threads.iter().position(|&each| loops.role(each) == Role::Factored);
    let rounds = |part: &[Loop]| shape::element_count(&loops.extents(part)).constant() as usize;
    let (size, stride) = factored.map_or((1, 1), |at| (rounds(&threads[at..=at]), rounds(&threads[at + 1..])));
    Team { k: device.k, subgroup, block_threads, thread, size, stride }
}

struct WarpTile<'a> {
    writer: &'a Writer<'a>,
    /// Rows, columns and depth.
    loops: [Loop; 3],
    factors: [Value; 2],
    dtype: DType,
    lane: Expr,
}

impl WarpTile<'_> {
    fn size(&self, which: usize) -> usize {
        self.writer.loops.schedule.extent(self.loops[which]).constant() as usize
    }

    fn write(&self) {
        let writer = self.writer;
        writer.around_reduction(&|round, inner| {
            let sums = Sums::zeroed(writer.k, self.dtype, &self.lane, self.size(0) / BAND, self.size(1));
            writer.walk(&inner[..inner.len() - self.loops.len()], round, true, &|round| {
                let (whole, part) = (|| self.multiply(&sums, round, true), || self.multiply(&sums, round, false));
                writer.k.branch(self.is_whole(round), whole, part);
            });
            self.store(&sums, round);
        });
    }

    /// Holds only if every step of the tile's depth is a term of the reduction.
    fn is_whole(&self, round: &Round) -> Val {
        let (writer, depth) = (self.writer, self.loops[2]);
        let rises = |limit: &kernel::Limit| {
            let linear = writer.loops.variables[&depth].as_var().and_then(|step| limit.position.linear_in(step));
            writer.loops.role(limit.of) == Role::Kept || linear.is_some_and(|(_, stride)| stride.is_nonnegative())
        };
        let last = writer.point(&round.with(depth, self.size(2) - 1));
        Val::boolean(writer.point(round).limits.iter().all(rises)) & writer.is_term(&last)
    }

    fn multiply(&self, sums: &Sums, round: &Round, is_whole: bool) {
        for depth in (0..self.size(2)).step_by(SLICE_BYTES / self.dtype.size()) {
            let fragment = |side: usize, first: usize| {
                let corner = Corner { side, first, depth, round };
                is_whole
                    .then(|| self.load_matrices(&corner))
                    .flatten()
                    .unwrap_or_else(|| self.gather(&corner, is_whole))
            };
            let left: Vec<_> = (0..sums.bands.len()).map(|band| fragment(0, band * BAND).at(0)).collect();
            (0..sums.columns / BAND).for_each(|pair| sums.add_pair(&left, fragment(1, pair * BAND), pair));
        }
    }

    /// The round at an element of one of a fragment's four matrices, which have 8 lines of 16 bytes of depth.
    fn round_at(&self, corner: &Corner, matrix: &Expr, line: Expr, step: Expr) -> Round {
        let mut halves = [matrix.modulo(2), matrix.floor_div(2)];
        halves.rotate_left(corner.side);
        let depth = &halves[1] * (SLICE_BYTES / 2 / self.dtype.size()) + step + corner.depth;
        let round = corner.round.with(self.loops[1 - corner.side], 0).with(self.loops[2], depth);
        round.with(self.loops[corner.side], &halves[0] * 8 + line + corner.first)
    }

    /// A fragment in one instruction, if the factor lies in shared memory in aligned runs along a line or across lines.
    fn load_matrices(&self, corner: &Corner) -> Option<Array> {
        let (writer, run) = (self.writer, SLICE_BYTES / 2 / self.dtype.size());
        let (matrix, own, along) = (self.lane.floor_div(8), self.lane.modulo(8), Lanes::new(writer.k, run));
        let start = |transposed: bool| {
            let (line, step) =
                if transposed { ((&along.var).into(), own.clone()) } else { (own.clone(), (&along.var).into()) };
            let round = self.round_at(corner, &matrix, line, step);
            let Element { array, offset } = writer.cached(self.factors[corner.side], &writer.point(&round), &round)?;
            let first = along.consecutive(&offset).filter(|first| first.is_multiple_of(run as i64))?;
            (array.dtype == self.dtype).then(|| (array.at(first), transposed))
        };
        let (row, transposed) = start(false).or_else(|| (run == 8).then(|| start(true))?)?;
        let fragment = writer.k.private(DType::U32, 4);
        writer.k.issue(Instruction::LoadMatrices { into: fragment.at(0), count: 4, row, transposed });
        Some(fragment)
    }

    /// A fragment element by element, with zeros past the reduction's end.
    fn gather(&self, corner: &Corner, is_whole: bool) -> Array {
        let (writer, k, in_word) = (self.writer, self.writer.k, 4 / self.dtype.size());
        let fragment = k.private(DType::U32, 4);
        for matrix in 0..4_usize {
            let element = |at: usize| {
                let step = self.lane.modulo(4) * in_word + at;
                let round = self.round_at(corner, &matrix.into(), self.lane.floor_div(4), step);
                let point = writer.point(&round);
                let counts = Val::boolean(is_whole) | writer.is_term(&point);
                convert::encode(
                    k,
                    self.dtype,
                    &counts.select(&writer.value(self.factors[corner.side], &point, &round), 0.0),
                )
            };
            k.store(fragment, matrix, Val::pack((0..in_word).map(element).collect()).bitcast(DType::U32));
        }
        fragment
    }

    fn store(&self, sums: &Sums, round: &Round) {
        let (writer, pair) = (self.writer, Lanes::new(self.writer.k, 2));
        for (band, half) in sums.rows() {
            let round = round.with(self.loops[0], sums.row(half) + band * BAND);
            for (number, values) in sums.runs(band, half, 2).enumerate() {
                let column = |offset: Expr| round.with(self.loops[1], sums.column(2 * number) + offset);
                match writer.point_in(&column((&pair.var).into()), &pair) {
                    point if point.is_maskable() => writer.store(&point, values),
                    _ => (0..2).for_each(|at| writer.store(&writer.point(&column(at.into())), values.lane(at))),
                }
            }
        }
    }
}

/// Where a fragment starts.
struct Corner<'a> {
    /// 0 for the left factor, whose lines are rows, and 1 for the right, whose lines are columns.
    side: usize,
    first: usize,
    depth: usize,
    round: &'a Round,
}
