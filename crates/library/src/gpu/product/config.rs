//! One way to cut a product up, and what it takes of a multiprocessor.

use super::operands::Problem;
use super::{outbox, sparse};
use crate::gpu::fragments::{BAND, GROUP_WARPS};
use crate::gpu::ring::{Roles, registers_of};
use hardware::Gpu;
use kernel::BlockShape;
use std::fmt;
use tensor::{DType, Expr};

/// The warps that drive the copy engine: one for each operand.
pub(super) const PRODUCERS: usize = 2;
/// The largest cluster that every card can run.
const MAX_CLUSTER: usize = 8;
/// A transposed tile lies in squares with this side.
pub(super) const PANEL: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Method {
    /// Without tensor cores.
    Threads,
    Warps,
    /// AMD's matrix cores.
    Waves,
    /// Warpgroups, fed by the copy engine.
    Groups,
    /// The same, skipping the zeros of sparse weights.
    Sparse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Config {
    pub method: Method,
    pub rows: usize,
    pub columns: usize,
    /// The bytes of depth in one step.
    pub line: usize,
    pub stages: usize,
    /// How many blocks share a tile's depth.
    pub split: usize,
    /// How many blocks, whose tiles lie one above the other, fetch the right operand together.
    pub stack: usize,
    /// The warps that share a tile, down and across.
    pub warps: [usize; 2],
    /// How many tiles a block works on at once.
    pub teams: usize,
    /// How many blocks fit a multiprocessor.
    pub resident: usize,
    /// Whether earlier kernels pack the operands that are slow to read.
    pub repacks: bool,
    /// Whether the last round's tiles are cut along the depth.
    pub streams: bool,
    /// Whether the copy engine stores the results.
    pub has_outbox: bool,
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { rows, columns, line, stages, split, stack, warps: [down, across], teams, resident, .. } = self;
        let method = match self.method {
            Method::Threads => "fma",
            Method::Warps => "mma",
            Method::Waves => "mfma",
            Method::Groups => "wgmma",
            Method::Sparse => "sparse",
        };
        write!(
            f,
            "{method}_{rows}x{columns}x{line}b_w{down}x{across}x{teams}_s{stages}_k{split}_m{stack}_r{resident}"
        )?;
        let extras = [(self.repacks, "_pack"), (self.streams, "_stream"), (self.has_outbox, "_tma")];
        extras.iter().filter(|(is_on, _)| *is_on).try_for_each(|(_, name)| f.write_str(name))
    }
}

impl Config {
    pub fn is_specialised(&self) -> bool {
        matches!(self.method, Method::Groups | Method::Sparse)
    }

    /// Whether each step's products end before the next step begins, because it changes their registers.
    pub fn drains(&self, problem: &Problem) -> bool {
        self.method == Method::Sparse || problem.promotes(self)
    }

    /// Whether the blocks that split a depth add their sums within a cluster.
    pub fn exchanges(&self, gpu: &Gpu) -> bool {
        gpu.is_hopper() && (2..=MAX_CLUSTER).contains(&self.split)
    }

    /// The stacks of blocks that the device holds at once.
    pub fn seats(&self, gpu: &Gpu) -> usize {
        (gpu.multiprocessors * self.resident / self.stack).max(1)
    }

    /// Those that share a tile.
    pub fn team_warps(&self) -> usize {
        self.warps[0] * self.warps[1]
    }

    pub fn summing_threads(&self) -> usize {
        self.team_warps() * Gpu::WARP
    }

    /// Where it [is specialised](Self::is_specialised).
    pub fn roles(&self) -> Roles {
        Roles { consumers: self.team_warps() * self.teams, producers: PRODUCERS, resident: self.resident }
    }

    pub fn moves_registers(&self) -> bool {
        self.is_specialised() && self.roles().moved_registers().is_some()
    }

    pub fn block_shape(&self, gpu: &Gpu) -> BlockShape {
        let warps = if self.is_specialised() { self.roles().warps() } else { self.team_warps() };
        let cluster = if self.exchanges(gpu) { self.split } else { self.stack };
        BlockShape { threads: warps * Gpu::WARP, cluster, resident: Some(self.resident) }
    }

    /// For each thread that sums.
    pub fn registers(&self) -> usize {
        if self.is_specialised() { self.roles().registers() } else { registers_of(self.resident * self.team_warps()) }
    }

    pub fn needed_registers(&self, problem: &Problem) -> usize {
        let threads = self.summing_threads();
        let sums = self.rows * self.columns / threads * problem.summed().size() / 4;
        let fragments = 4 * self.bands();
        let copied_rows = self.rows * self.line / 16 / threads;
        // Behind guards or in pieces, a long epilogue's results wait for their stores while most sums are still held.
        let waits = self.has_outbox || !problem.product.row_count().is_multiple_of(self.rows as i64);
        let is_ragged = !problem.product.columns.is_multiple_of(self.columns as i64);
        let waiting = match problem.has_long_epilogue {
            true if is_ragged => sums / 2,
            true if waits && sums > 128 => 24,
            _ => 0,
        };
        sums + match self.method {
            Method::Groups | Method::Sparse => 32 + sums / 8 + sums * usize::from(problem.promotes(self)) + waiting,
            Method::Warps | Method::Waves => 44 + 2 * fragments + 4 * copied_rows,
            Method::Threads if problem.staged == DType::F32 && problem.has_weights() => {
                32 + sums / 4 + 2 * fragments + 4 * copied_rows
            }
            Method::Threads => 48 + sums / 2 + 4 * fragments + 4 * copied_rows,
        }
    }

    /// What a thread can use to load its epilogue's operands ahead.
    pub fn spare_registers(&self, problem: &Problem) -> usize {
        self.registers().saturating_sub(self.needed_registers(problem))
    }

    /// For each operand.
    pub fn tile_bytes(&self) -> [usize; 2] {
        let sparse = self.columns / sparse::BAND_COLUMNS * sparse::BAND_LINES * 2 * sparse::LINE;
        [self.rows * self.line, if self.method == Method::Sparse { sparse } else { self.columns * self.line }]
    }

    pub fn stage_bytes(&self) -> usize {
        self.tile_bytes().iter().sum()
    }

    pub fn outbox_bytes(&self, problem: &Problem) -> usize {
        let size = problem.mapped_result_bytes.filter(|_| self.has_outbox);
        size.map_or(0, |size| outbox::bytes(self.roles().consumers, self.columns, size))
    }

    /// How many warps make one matrix instruction together, each with a band of its rows.
    pub fn warps_together(&self) -> usize {
        if self.method == Method::Groups { GROUP_WARPS } else { 1 }
    }

    /// Of each warp.
    pub fn bands(&self) -> usize {
        if self.method == Method::Sparse { self.warp_columns() / BAND } else { self.rows / self.warps[0] / BAND }
    }

    pub fn warp_columns(&self) -> usize {
        self.columns / self.warps[1]
    }

    /// Of a warp and those that work together with it.
    pub fn first_row(&self, warp: &Expr) -> Expr {
        warp.modulo(self.warps[0]).floor_div(self.warps_together()) * (self.warps_together() * self.bands() * BAND)
    }

    pub fn first_column(&self, warp: &Expr) -> Expr {
        warp.floor_div(self.warps[0]) * self.warp_columns()
    }

    /// Beside barriers and alignment.
    pub fn shared_bytes(&self, gpu: &Gpu, problem: &Problem) -> usize {
        let inbox = if self.exchanges(gpu) { self.rows * self.columns * problem.summed().size() } else { 0 };
        self.stages * self.stage_bytes() + inbox + self.outbox_bytes(problem)
    }
}
