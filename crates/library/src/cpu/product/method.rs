//! The ways to compute a product, and their estimated times.

use super::config::{Config, Pace, usual};
use super::dots::Dots;
use super::winograd::Tiling;
use super::{Layout, matrix};
use crate::cpu::tile::TileShape;
use crate::cpu::{Core, ceil_div};
use crate::product::Product;
use std::fmt;
use tensor::Expr;

/// What a core gets of the memory's bandwidth when all are busy.
const BYTES_PER_CYCLE: f64 = 4.5;
/// Winograd's method is less accurate and has larger weights, so it must be clearly quicker.
const WINOGRAD_HANDICAP: f64 = 1.11;
/// What each change to the analytic choice of blocks is expected to cost.
pub(in crate::cpu) const CHANGE_HANDICAP: f64 = 1.02;
/// A CPU with a matrix unit has few vector units for `bf16`.
const BF16_DOTS_HANDICAP: f64 = 3.0;
const TILES_OFFERED: usize = 3;
const PAGE_BYTES: i64 = 4096;
const MOST_ROWS_IN_A_SET: i64 = 6;
const CYCLES_PER_TRANSPOSED_VECTOR: f64 = 8.0;
/// To store an element apart from its neighbours.
const CYCLES_PER_SCATTER: f64 = 2.0;

pub(super) enum Method {
    Direct(Config),
    /// The direct method on the transposed product, so that vectors run along the rows.
    Transposed(Config),
    Matrix(Config),
    Dots(Dots),
    Winograd(Tiling),
}

impl Method {
    /// Each with its estimated cycles. The direct method takes the product as it is `packed`.
    pub fn candidates(core: &Core, product: &Product, packed: &Product) -> Vec<(f64, Self)> {
        let (layout, groups) = (Layout::of(core, product), product.batch_count().usual().max(1) as f64);
        let mut candidates = Vec::new();
        let mut offer =
            |cycles: f64, changes, method| candidates.push((groups * cycles * CHANGE_HANDICAP.powi(changes), method));
        let is_slowed = core.cpu.has_matrix_unit && packed.words.is_some() && product.dtype.is_float();
        for (cycles, changes, config) in direct(core, packed, TILES_OFFERED) {
            offer(cycles * if is_slowed { BF16_DOTS_HANDICAP } else { 1.0 }, changes, Self::Direct(config));
        }
        for (cycles, changes, config) in matrix::configurations(core, packed) {
            offer(cycles, changes, Self::Matrix(config));
        }
        if product.window.is_none() && layout.is_left_transposed() && packed.words.is_none() {
            let scattered =
                if product.columns.is(1) { 0 } else { usual(&product.row_count()) * usual(&product.columns) };
            for (cycles, changes, config) in direct(core, &product.transposed(), 2) {
                offer(cycles + scattered as f64 * CYCLES_PER_SCATTER, changes + 1, Self::Transposed(config));
            }
        }
        for (cycles, config) in
            Dots::all(core, product, &layout).into_iter().filter(|_| packed.words.is_none() || product.dtype.is_float())
        {
            offer(cycles, 1, Self::Dots(config));
        }
        for (cycles, tiling) in Tiling::all(core, product) {
            for (changes, tiling) in tiling.variants() {
                offer(cycles * WINOGRAD_HANDICAP, changes, Self::Winograd(tiling));
            }
        }
        candidates
    }

    pub fn parts(&self) -> i64 {
        match self {
            Self::Direct(Config { parts, .. }) | Self::Transposed(Config { parts, .. }) => *parts,
            Self::Dots(Dots { parts, .. }) => *parts,
            Self::Matrix(_) | Self::Winograd(_) => 1,
        }
    }
}

/// The direct method's configurations on its best few tiles, each with its cycles and its number of changes.
fn direct(core: &Core, product: &Product, tile_count: usize) -> Vec<(f64, i32, Config)> {
    let (layout, rows, depth) = (Layout::of(core, product), product.row_count(), usual(&product.depth_count()));
    let columns = vectors(core, product, &product.columns);
    let all_vectors = product.columns.ceil_div(core.lane_count(product.dtype));
    // Rows that lie whole pages apart fall into one set of the nearest cache, and leave too few ways for the panel.
    let row_bytes = product.channels() * product.dtype.computed_as().size();
    let share_a_set = layout.left.along_depth && layout.left.is_stored && row_bytes.is_multiple_of(PAGE_BYTES);
    let tiles = TileShape::ranked_by(core.cpu, &rows, |tile, rows| {
        let cost = tile.cost(core.cpu, rows, &all_vectors);
        if share_a_set && tile.rows > MOST_ROWS_IN_A_SET { cost.saturating_add(cost / 25) } else { cost }
    });
    let (least_cost, best_tile) = tiles[0];
    let transposed_vectors = i64::from(layout.is_left_transposed()) * vectors(core, product, &rows)
        + i64::from(layout.is_right_transposed()) * columns;
    let computing = best_tile.cost(core.cpu, usual(&rows), &columns.into()) as f64 / 100.0 * (depth as f64 + 3.0);
    let cycles = blend(computing, operand_bytes(product))
        + transposed_vectors as f64 * depth as f64 * CYCLES_PER_TRANSPOSED_VECTOR;
    let variants = |&(cost, tile): &(i64, TileShape)| {
        let variants = Config::variants(core, product, &layout, tile, Pace::of_vectors(core, tile)).into_iter();
        variants.map(move |(changes, config)| (cycles * cost as f64 / least_cost as f64, changes, config))
    };
    tiles[..tile_count].iter().flat_map(variants).collect()
}

/// The register tile's rows and vectors; a task's tiles, panels and fetching ahead; a Winograd patch's size; the parts
/// of the depth.
impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Direct(config) | Self::Transposed(config) => {
                let Config { tile, tiles_per_task, panels_per_task, .. } = config;
                let order = if matches!(self, Self::Transposed(_)) { "transposed_" } else { "" };
                let (fetches, place) = (u8::from(config.prefetches), if config.copies { "" } else { "_inplace" });
                write!(f, "{order}{tile}_t{tiles_per_task}_p{panels_per_task}_f{fetches}{place}")?;
                if config.streams_rows {
                    write!(f, "_streamed")?;
                }
            }
            Self::Matrix(Config { tiles_per_task, panels_per_task, prefetches, .. }) => {
                write!(f, "matrix_t{tiles_per_task}_p{panels_per_task}_f{}", u8::from(*prefetches))?;
            }
            Self::Dots(Dots { tile, tiles_per_task, panels_per_task, .. }) => {
                write!(f, "dots_{tile}_t{tiles_per_task}_p{panels_per_task}")?;
            }
            Self::Winograd(tiling) => write!(f, "{}_t{}_w{}", tiling.tile, tiling.tiles_per_block, tiling.name())?,
        }
        if self.parts() > 1 { write!(f, "_k{}", self.parts()) } else { Ok(()) }
    }
}

/// Equal for products that one configuration suits alike.
pub(super) fn problem_name(core: &Core, product: &Product, packed: &Product) -> String {
    let (kind, layout) =
        (packed.words.map_or(product.dtype.name().into(), |words| words.name()), Layout::of(core, product));
    let marks = [
        (product.window.is_none() && layout.is_left_transposed(), " lt"),
        (layout.is_right_transposed(), " rt"),
        (layout.right.is_constant, " w"),
    ];
    let marks: String = marks.into_iter().filter_map(|(holds, mark)| holds.then_some(mark)).collect();
    format!("{} {kind}{marks} e{}", product.title(), core.site.epilogue_bytes())
}

/// `own`, half of it, and twice it up to `most`, each once.
pub(in crate::cpu) fn near(own: i64, most: i64) -> impl Iterator<Item = i64> {
    let (fewer, more) = (ceil_div(own, 2), own.saturating_mul(2).min(most));
    [Some(own), (fewer < own).then_some(fewer), (more > own).then_some(more)].into_iter().flatten()
}

/// The registers that `length` elements usually fill.
pub(super) fn vectors(core: &Core, product: &Product, length: &Expr) -> i64 {
    ceil_div(usual(length), core.lane_count(product.dtype) as i64)
}

/// The cycles of `count` products whose weights come from memory.
pub(super) fn multiplying(core: &Core, product: &Product, tile: TileShape, rows: &Expr, count: i64, depth: i64) -> f64 {
    let panels = ceil_div(vectors(core, product, &product.columns), tile.vectors);
    let steps = (count * panels) as f64 * (depth as f64 + 3.0);
    let computing = steps * tile.column_cost(core.cpu, rows.usual().max(1)) as f64 / 100.0;
    blend(computing, steps * (tile.vectors * core.cpu.vector_bytes as i64) as f64)
}

/// What comes from memory. Either operand of a matrix product may be the large one.
pub(super) fn operand_bytes(product: &Product) -> f64 {
    let rows = if product.window.is_none() { usual(&product.row_count()) } else { 0 };
    let lines = rows.max(usual(&product.columns)) * product.dtype.computed_as().size() as i64;
    lines as f64 * usual(&product.depth_count()) as f64
}

/// The cycles of arithmetic on bytes that come from memory, which overlaps it only in part.
pub(super) fn blend(computing: f64, bytes: f64) -> f64 {
    let waiting = bytes / BYTES_PER_CYCLE;
    computing.max(waiting) + 0.3 * computing.min(waiting)
}
