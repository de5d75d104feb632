//! How attention is cut up, and the estimated cycles of each way.

use super::Problem;
use super::softmax::Parts;
use crate::gpu::fragments::{BAND, GROUP_WARPS};
use crate::gpu::ring::Roles;
use hardware::Gpu;
use kernel::SWIZZLE_PERIOD;
use std::fmt;
use tensor::shape;

const ELEMENT_BYTES: usize = 2;

#[derive(Clone, Copy)]
pub(super) enum Config {
    Warps(Warps),
    Groups(Groups),
}

#[derive(Clone, Copy)]
pub(super) struct Warps {
    pub query_warps: usize,
    pub key_warps: usize,
    /// The keys that a warp takes at a time.
    pub span: usize,
    pub stages: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Groups {
    pub groups: usize,
    pub span: usize,
    pub resident: usize,
    pub query_stages: usize,
    /// What a thread can use to load the mask ahead.
    pub spare_registers: usize,
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Warps(warps) => write!(f, "mma_w{}x{}_n{}", warps.query_warps, warps.key_warps, warps.span),
            Self::Groups(groups) => write!(f, "wgmma_g{}_n{}_r{}", groups.groups, groups.span, groups.resident),
        }
    }
}

/// How many panels hold rows of this length, and their width.
pub(super) fn panels(length: usize) -> (usize, usize) {
    let width = length.next_power_of_two().clamp(16, 64);
    (length.div_ceil(width), width)
}

/// The usual sizes.
struct Sizes {
    heads: usize,
    queries: usize,
    keys: usize,
    /// Of a key's row and a value's in shared memory, in elements.
    widths: [usize; 2],
    is_masked: bool,
}

impl Config {
    /// `is_mapped` says whether the copy engine can read the operands.
    pub fn candidates(problem: &Problem, is_mapped: bool) -> Vec<(f64, Self)> {
        let [heads, queries, keys] = [&shape::element_count(problem.heads), problem.queries, problem.length]
            .map(|size| size.usual().clamp(1, 1 << 16) as usize);
        let widths = problem.widths.map(panels).map(|(count, width)| count * width);
        let (gpu, sizes) =
            (problem.device.gpu, Sizes { heads, queries, keys, widths, is_masked: problem.loads_mask() });
        let warps = [(1, 4), (2, 2), (2, 4), (4, 2), (2, 1), (4, 1), (5, 1), (6, 1), (7, 1), (8, 1)];
        let warps = warps.into_iter().flat_map(|(query_warps, key_warps)| {
            [16, 32, 48, 64, 80].map(|span| {
                let stages = if problem.length.never_exceeds(key_warps * span) { 1 } else { 2 };
                Warps { query_warps, key_warps, span, stages }
            })
        });
        let warps = warps.filter(|warps| warps.shared_bytes(&sizes) <= gpu.shared_for_each(1));
        let groups = [(1, 2), (1, 3), (2, 1), (3, 1)].into_iter().filter(|_| is_mapped);
        let groups = groups.flat_map(|(groups, resident)| (2..=13).map(move |slices| (groups, 16 * slices, resident)));
        let groups = groups.filter_map(|(groups, span, resident)| Groups::fitting(gpu, &sizes, groups, span, resident));
        let groups = groups.map(|groups| (groups.cycles(problem, &sizes) as f64, Self::Groups(groups)));
        warps.map(|warps| (warps.cycles(problem, &sizes) as f64, Self::Warps(warps))).chain(groups).collect()
    }
}

impl Warps {
    fn shared_bytes(&self, sizes: &Sizes) -> usize {
        let [depth, width] = sizes.widths;
        let (height, keys) = (self.query_warps * BAND, self.stages * self.key_warps * self.span);
        let parts = self.key_warps * height * (width + Parts::MARGIN) * 4;
        (height * depth + keys * (depth + width)) * ELEMENT_BYTES + parts + 4 * SWIZZLE_PERIOD
    }

    fn cycles(&self, problem: &Problem, sizes: &Sizes) -> usize {
        let gpu = problem.device.gpu;
        let (width, warps) = (sizes.widths[0] + sizes.widths[1], self.query_warps * self.key_warps);
        let load = (sizes.heads * sizes.queries.div_ceil(self.query_warps * BAND)).div_ceil(gpu.multiprocessors);
        let registers = 60 + self.span + sizes.widths[1] / 2;
        let resident =
            (gpu.shared_bytes / self.shared_bytes(sizes)).min(Gpu::REGISTERS / Gpu::WARP / warps / registers);
        let chunks = problem.usual_spans(self.query_warps * BAND, self.key_warps * self.span).ceil() as usize;
        // A scheduler's cycles for one warp and span, and the wait for a chunk to arrive.
        let work = self.span * (width / 16 + 5) + 60 + sizes.widths[1];
        let fetch = self.key_warps * self.span * width * ELEMENT_BYTES / 40;
        let alone = 1200 + fetch + chunks * (2 * work).max(if chunks > 1 { 700 + fetch } else { 0 });
        let busy = load * (chunks * (warps * work / 3).max(fetch) + warps * 60);
        let start = if resident < 2 { 800 } else { 0 };
        start + busy.max(alone * load.div_ceil(resident.max(1))) + busy.min(alone) / 2
    }
}

impl Groups {
    /// Of the keys, and of the values.
    pub const STAGES: usize = 2;

    pub fn height(&self) -> usize {
        self.groups * GROUP_WARPS * BAND
    }

    pub fn roles(&self) -> Roles {
        Roles { consumers: self.groups * GROUP_WARPS, producers: 1, resident: self.resident }
    }

    fn fitting(gpu: &Gpu, sizes: &Sizes, groups: usize, span: usize, resident: usize) -> Option<Self> {
        let (config, [depth, width]) =
            (Self { groups, span, resident, query_stages: 0, spare_registers: 0 }, sizes.widths);
        let needed = span * 3 / 4 + width / 2 + if sizes.is_masked { 16 + width.max(64) / 2 } else { 32 };
        let spare_registers = config.roles().registers().checked_sub(needed)?;
        let room = gpu
            .shared_for_each(resident)
            .checked_sub(Self::STAGES * span * (depth + width) * ELEMENT_BYTES + 3 * SWIZZLE_PERIOD)?;
        let query_stages = (room / (config.height() * depth * ELEMENT_BYTES)).min(2);
        (query_stages > 0 && span < sizes.keys.max(32) + 16).then_some(Self { query_stages, spare_registers, ..config })
    }

    fn cycles(&self, problem: &Problem, sizes: &Sizes) -> usize {
        let gpu = problem.device.gpu;
        let load = (sizes.heads * sizes.queries.div_ceil(self.height())).div_ceil(gpu.multiprocessors);
        let (scores, width) = (GROUP_WARPS * BAND * self.span, sizes.widths[0] + sizes.widths[1]);
        // The special function unit gives 16 exponentials a cycle, and about as many scores get through the rest.
        let (products, softmax) =
            (scores * width / gpu.tensor_rate, scores / if sizes.is_masked { 12 } else { 16 } + 100);
        let (spans, overlapping) =
            (problem.usual_spans(self.height(), self.span), self.groups * self.resident.min(load));
        let each = products.max(softmax) + (products.min(softmax) + 300) / overlapping;
        let fetch = self.span * width * ELEMENT_BYTES / 50;
        let main = (spans * (self.groups * each).max(fetch) as f64) as usize;
        2000 + load * (main + 1200 + self.groups * (450 + 900 / overlapping))
    }
}
