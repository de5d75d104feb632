//! Gives each row of a problem to a team of threads.

use super::{Device, ceil_div, kernel, roomy};
use crate::collective::Team;
use crate::fused::{Generated, Job};
use crate::primitives::{Crew, Machine, Work, Worker};
use hardware::Gpu;
use kernel::{BlockShape, Val};
use tensor::{Expr, Result};

/// Small teams share a block of this many threads.
const SHARED_BLOCK: usize = 128;
/// Teams of up to this many threads may be any whole number of warps.
const LARGEST_ODD_TEAM: usize = 256;
/// Neighbouring rows that must lie in one warp for its accesses to fill their sectors.
const LEAST_STRIDE: usize = 8;

/// See [`Team`].
#[derive(Clone, Copy)]
pub(super) struct TeamShape {
    pub size: usize,
    pub stride: usize,
}

impl TeamShape {
    /// About `wanted` neighbouring threads, for rows that lie along memory.
    pub fn along(gpu: &Gpu, wanted: i64, most: usize) -> Self {
        let wanted = wanted.clamp(1, most.min(gpu.block_threads) as i64) as usize;
        let is_odd = gpu.subgroup.is_some_and(|lanes| (lanes..=LARGEST_ODD_TEAM).contains(&wanted));
        Self { size: if is_odd { wanted.next_multiple_of(gpu.lanes()) } else { wanted.next_power_of_two() }, stride: 1 }
    }

    /// About `wanted` threads, for rows that lie across memory: neighbouring threads take neighbouring rows.
    pub fn across(gpu: &Gpu, wanted: i64, most: usize, rows: i64) -> Self {
        let most = most.min(gpu.block_threads);
        let rows = (rows.clamp(1, Gpu::WARP as i64) as usize).next_power_of_two();
        let size = (wanted.clamp(1, (most / rows.min(LEAST_STRIDE)) as i64) as usize).next_power_of_two();
        Self { size, stride: (SHARED_BLOCK / size).max(LEAST_STRIDE).min(rows) }
    }

    fn shared_block(&self) -> usize {
        let span = self.size * self.stride;
        (SHARED_BLOCK / span).max(1) * span
    }

    /// How many rounds the team needs for `count` items.
    pub fn rounds(&self, count: i64) -> i64 {
        ceil_div(count, self.size as i64)
    }
}

/// A thread's place.
pub(super) struct Seat<'a> {
    pub team: Team<'a>,
    /// Teams past the last row repeat it, so that they can take part in the block's barriers.
    pub row: Expr,
    /// Whether the row is this team's to store.
    pub owns_row: Val,
}

impl<'a> Device<'a> {
    /// Declares a grid with a team for each of `rows`.
    pub(super) fn team_for_each(&self, rows: &Expr, team: TeamShape) -> Seat<'a> {
        self.seat(rows, team, roomy(team.shared_block()))
    }

    fn seat(&self, rows: &Expr, TeamShape { size, stride }: TeamShape, shape: BlockShape) -> Seat<'a> {
        let (span, block_threads) = (size * stride, shape.threads);
        let rows_in_block = block_threads / size;
        let (block, thread) = self.k.blocks(rows.ceil_div(rows_in_block), shape);
        let row = block * rows_in_block + thread.floor_div(span) * stride + thread.modulo(stride);
        let team = Team { k: self.k, subgroup: self.gpu.lanes(), block_threads, thread, size, stride };
        Seat { team, owns_row: Val::index_below(&row, rows), row: self.k.keep_within(row.at_most(rows - 1), rows) }
    }
}

impl Machine for Gpu {
    fn gpu(&self) -> Option<&Gpu> {
        Some(self)
    }

    fn breadth(&self) -> i64 {
        8 * self.multiprocessors as i64
    }

    fn grain(&self, _: i64, _: i64) -> i64 {
        1
    }

    fn kernel(&self, job: &Job, units: &Expr, crew: Crew, work: Work) -> Result<Generated> {
        let team = TeamShape { size: crew.threads, stride: 1 };
        let threads = if crew.shares { team.shared_block() } else { crew.threads };
        kernel(job, self, |device| {
            let seat =
                device.seat(units, team, BlockShape { resident: Some(crew.resident), ..BlockShape::of(threads) });
            device.await_inputs();
            Ok(work(Worker { site: device.site, k: device.k, team: seat.team, unit: seat.row, owns: seat.owns_row }))
        })
    }
}
