//! Matrix products with weights of a few bits that have a scale for each block of the depth.
//!
//! A 32-bit lane holds several steps of one column. A row or two meet each code in its register: it is masked but not
//! shifted, and the row is scaled to make up for that, unless the CPU can take the row in [`limbs`]. More rows share a
//! panel that has been decoded once.

mod limbs;

use super::config::usual;
use super::left::{Block, Left};
use super::method::vectors;
use super::{Layout, Panels};
use crate::blocks::Unsigned;
use crate::cpu::split::Span;
use crate::cpu::tile::{RowTiles, Tile, TileShape};
use crate::cpu::{CACHE_LINE, Core, ceil_div, share};
use crate::fused::Summary;
use crate::maths;
use crate::product::Product;
use graph::Binary;
use kernel::{Array, Lanes, Ty, Val};
use passes::quantized::Blocks;
use tensor::{DType, Expr, Result, shape};

const FEW_ROWS: i64 = 2;
/// They share the cost of decoding a panel.
const ROWS_PER_TASK: i64 = 256;
/// The codes that one task streams.
const STREAMED_BYTES: i64 = 48 << 10;
/// Of codes. Decoding them takes longer than memory takes to answer.
const BYTES_AHEAD: i64 = 3072;
/// Enough sums to hide the latency of their FMAs.
const CHAINS: i64 = 8;

/// Takes a panel, a block and that block's number among the rows'. It gives addends for each vector, which together are
/// the row's product with the bare codes.
type BlockProducts<'a> = &'a dyn Fn(&Expr, &Expr, &Expr) -> Vec<Vec<Val>>;

#[derive(Clone, Copy)]
enum Zeros {
    Common(f64),
    /// Laid out as the scales are.
    PerBlock(Array),
}

struct Weights<'a> {
    core: &'a Core<'a>,
    product: &'a Product<'a>,
    panels: Panels<'a>,
    /// `[panel, word, width]`, in bytes.
    codes: Array,
    /// `[panel, block, width]`.
    scales: Array,
    zeros: Zeros,
    bits: i64,
    /// Of a block.
    size: i64,
    depth: i64,
}

pub(super) fn generate(core: &Core, product: &Product, blocks: &Blocks) -> Result<Summary> {
    let (k, rows) = (core.k, product.row_count());
    let planned = if rows.as_const().is_some() { rows.at_least(FEW_ROWS + 1) } else { ROWS_PER_TASK.into() };
    let tile = TileShape::choose(core.cpu, &planned, vectors(core, product, &product.columns));
    let weights = Weights::pack(core, product, blocks, tile)?;
    let (tiles, panels) = (RowTiles::new(&rows, tile.rows), &weights.panels);
    let panel_bytes = weights.depth * panels.width() * weights.bits / 8;
    let tiles_per_task = ceil_div(ROWS_PER_TASK, tile.rows);
    let column_blocks = (ceil_div(usual(&panels.count) * panel_bytes, STREAMED_BYTES) + 1) / 2 * 2;
    let grid = [tiles.count.ceil_div(tiles_per_task), panels.count.at_most(column_blocks)];
    let at = shape::unflatten(&k.tasks(shape::element_count(&grid)), &grid);
    let (tile_range, panel_range) =
        (share(k, &tiles.count, &grid[0], &at[0]), share(k, &panels.count, &grid[1], &at[1]));
    let many = || {
        let block = Block {
            key: at[0].clone(),
            first: k.keep_within(tiles.start(&tile_range.0), &rows),
            end: tiles.start(&tile_range.1).at_most(&rows),
            most_rows: rows.at_most(tiles_per_task * tile.rows),
            span: Span::whole(&product.depth_count()),
            line: None,
        };
        let left = Left::new(core, product, &Layout::of(core, product), &weights.batch(), &block);
        let decoded = k.scratch(DType::F32, weights.depth * panels.width());
        k.range(&panel_range.0, &panel_range.1, |panel| {
            weights.decode(&panel, decoded);
            k.range(&tile_range.0, &tile_range.1, |number| {
                tiles.with_rows(k, &number, &|rows| {
                    let starts: Vec<_> = rows.iter().map(|row| left.row_start(k, row)).collect();
                    let sums = Tile::zeroed(k, weights.ty(), rows.len(), tile.vectors);
                    sums.multiply(
                        &product.depth_count(),
                        &|row, step| left.load(k, &starts[row], &Expr::ZERO, step),
                        &|step, vector| k.load(decoded, weights.within(step, vector), panels.lanes.count),
                        &|_| {},
                    );
                    weights.finish(&sums, rows, &panel);
                });
            });
        });
    };
    let few = || match weights.suits_limbs() {
        true => weights.stream_limbs(&panel_range),
        false => weights.stream(&panel_range),
    };
    k.branch(Val::index_below(&rows, FEW_ROWS + 1), few, many);
    Ok(Summary { title: format!("{} {}", product.title(), weights.name()), flops: product.flops() })
}

impl<'a> Weights<'a> {
    fn pack(core: &'a Core<'a>, product: &'a Product<'a>, blocks: &Blocks, tile: TileShape) -> Result<Self> {
        let (unsigned, depth) = (Unsigned::new(core.graph, blocks), usual(&product.depth_count()));
        let (panels, bits) = (Panels::new(core, DType::F32, &product.columns, tile.vectors), unsigned.bits);
        let codes = core.site.packed(blocks.codes, DType::U8, &|g, codes| {
            let bytes = unsigned.bytes(g, codes)?;
            let words = [(depth * bits / 32).into()];
            panels.arrange_runs(g, bytes, [&[], &words], 4, &|_, at, column| vec![&at[0] * 4 + &at[1], column.clone()])
        })?;
        let per_block = |source, read: &dyn Fn(&mut graph::Builder, graph::Value) -> Result<graph::Value>| {
            core.site.packed(source, DType::F32, &|g, source| {
                let table = read(g, source)?;
                panels.arrange(g, table, [&[], &[(depth / blocks.size).into()]], &|_, at, column| {
                    vec![at[0].clone(), column.clone()]
                })
            })
        };
        let scales = per_block(blocks.scale, &|g, scale| unsigned.per_block(g, scale))?;
        let zeros = match unsigned.common_zero {
            Some(zero) => Zeros::Common(zero),
            None => Zeros::PerBlock(per_block(blocks.zero, &|g, zero| unsigned.zeros(g, zero))?),
        };
        Ok(Self { core, product, panels, codes, scales, zeros, bits, size: blocks.size, depth })
    }

    fn name(&self) -> String {
        format!("u{}/{}", self.bits, self.size)
    }

    fn batch(&self) -> Vec<Expr> {
        vec![Expr::ZERO; self.product.batch.len()]
    }

    fn ty(&self) -> Ty {
        Ty::new(DType::F32, self.panels.lanes.count)
    }

    fn per_word(&self) -> i64 {
        32 / self.bits
    }

    fn within(&self, line: &Expr, vector: usize) -> Expr {
        line * self.panels.width() + vector * self.panels.lanes.count
    }

    fn each_vector<T>(&self, make: impl FnMut(usize) -> T) -> Vec<T> {
        (0..self.panels.vectors as usize).map(make).collect()
    }

    /// A block's scale and zero point, for each vector.
    fn parameters(&self, panel: &Expr, block: &Expr) -> Vec<[Val; 2]> {
        let (k, line) = (self.core.k, panel * (self.depth / self.size) + block);
        let ahead = BYTES_AHEAD * 8 / (self.bits * self.size);
        let zeros = if let Zeros::PerBlock(array) = self.zeros { Some(array) } else { None };
        for array in [self.scales].into_iter().chain(zeros) {
            for column in (0..self.panels.width()).step_by(CACHE_LINE as usize / 4) {
                k.prefetch(array, self.within(&line, 0) + column + ahead);
            }
        }
        self.each_vector(|vector| {
            let load = |array| k.load(array, self.within(&line, vector), self.panels.lanes.count);
            match self.zeros {
                Zeros::Common(zero) => [load(self.scales), Val::constant(self.ty(), zero)],
                Zeros::PerBlock(zeros) => [load(self.scales), load(zeros)],
            }
        })
    }

    /// Calls `body` with the first step of each of a block's words, and the word for each vector.
    fn for_words(&self, panel: &Expr, block: &Expr, body: &dyn Fn(&Expr, &[Val])) {
        let (k, count) = (self.core.k, self.size / self.per_word());
        let together = count.min(4);
        k.repeat(count / together, |round| {
            for word in 0..together {
                let step = block * self.size + (&round * together + word) * self.per_word();
                let line = (panel * self.depth + &step).floor_div(self.per_word());
                for byte in (0..4 * self.panels.width()).step_by(CACHE_LINE as usize) {
                    k.prefetch(self.codes, self.within(&line, 0) * 4 + byte + BYTES_AHEAD);
                }
                let load = |vector| k.load(self.codes, self.within(&line, vector) * 4, 4 * self.panels.lanes.count);
                body(&step, &self.each_vector(|vector| k.keep(load(vector).bitcast(DType::U32))));
            }
        });
    }

    fn decode(&self, panel: &Expr, target: Array) {
        let k = self.core.k;
        k.repeat(self.depth / self.size, |block| {
            let parameters = self.parameters(panel, &block);
            self.for_words(panel, &block, &|step, words| {
                for at in 0..self.per_word() {
                    for (vector, (word, [scale, zero])) in words.iter().zip(&parameters).enumerate() {
                        let code = (word >> (self.bits * at) & ((1 << self.bits) - 1_i64)).bitcast(DType::I32);
                        k.store(target, self.within(&(step + at), vector), (code.cast(DType::F32) - zero) * scale);
                    }
                }
            });
        });
    }

    /// Once a launch, gives `copy` each block of the few rows as vectors, with its number. Returns each block's plain sum.
    fn copy_rows(&self, copy: &dyn Fn(&Expr, &[Val])) -> Array {
        let (core, k, product, blocks) = (self.core, self.core.k, self.product, self.depth / self.size);
        let (totals, lanes) = (k.scratch(DType::F32, FEW_ROWS * blocks), Lanes::new(k, core.lane_count(DType::F32)));
        core.unless_cached(1, &Expr::ZERO, || {
            k.nest(&[product.row_count().at_most(FEW_ROWS), blocks.into()], &|at| {
                let row = shape::unflatten(&k.keep_within(at[0].clone(), &product.row_count()), &product.rows);
                let load = |first: usize| {
                    let index = product.left_index(&self.batch(), &row, &[&at[1] * self.size + first + &lanes.var]);
                    k.keep(core.site.load(product.left, &index, &lanes).splat(lanes.count))
                };
                let vectors: Vec<_> = (0..self.size as usize).step_by(lanes.count).map(load).collect();
                let (number, sum) =
                    (&at[0] * blocks + &at[1], vectors.iter().cloned().reduce(|sum, x| k.keep(sum + x)));
                sum.inspect(|sum| k.store(totals, &number, maths::across_lanes(k, Binary::Add, sum)));
                copy(&number, &vectors);
            });
        });
        totals
    }

    fn stream_with(&self, panels: &(Expr, Expr), totals: Array, products: BlockProducts) {
        let (k, rows, blocks) = (self.core.k, self.product.row_count(), self.depth / self.size);
        k.range(&panels.0, &panels.1, |panel| {
            k.repeat(rows.at_most(FEW_ROWS), |row| {
                let (row, sums) = (k.keep_within(row, &rows), Tile::zeroed(k, self.ty(), 1, self.panels.vectors));
                k.repeat(blocks, |block| {
                    let number = &row * blocks + &block;
                    let (parts, total) = (products(&panel, &block, &number), k.load(totals, &number, 1));
                    for (vector, [scale, zero]) in self.parameters(&panel, &block).into_iter().enumerate() {
                        let centered = parts[vector].iter().fold(-(zero * &total), |sum, part| sum + part);
                        k.set(&sums.sums[0][vector], centered.fma(scale, &*sums.sums[0][vector]));
                    }
                });
                self.finish(&sums, &[row], &panel);
            });
        });
    }

    fn stream(&self, panels: &(Expr, Expr)) {
        let (k, chains) = (self.core.k, ceil_div(CHAINS, self.panels.vectors) as usize);
        let scaled = k.scratch(DType::F32, FEW_ROWS * self.depth);
        // Each step is scaled for its code's place in a word.
        let factor = |step: usize| {
            let at = step as i64 % self.per_word();
            Val::constant(
                Ty::new(DType::F32, 1),
                if at + 1 == self.per_word() { 1.0 } else { 0.5_f64.powi((self.bits * at) as i32) },
            )
        };
        let totals = self.copy_rows(&|number, vectors| {
            for (first, x) in (0..).step_by(vectors[0].lanes()).zip(vectors) {
                let factors = Val::pack((first..first + x.lanes()).map(factor).collect());
                k.store(scaled, number * self.size + first, x * factors);
            }
        });
        self.stream_with(panels, totals, &|panel, block, number| {
            let parts = Tile::zeroed(k, self.ty(), chains, self.panels.vectors);
            self.for_words(panel, block, &|step, words| {
                for at in 0..self.per_word() {
                    let (x, shift) = (k.load(scaled, (number - block) * self.size + step + at, 1), self.bits * at);
                    for (word, part) in words.iter().zip(&parts.sums[at as usize % chains]) {
                        // The top code would be a negative number.
                        let code = if at + 1 == self.per_word() {
                            word >> shift
                        } else {
                            word & (((1_i64 << self.bits) - 1) << shift)
                        };
                        k.set(part, code.bitcast(DType::I32).cast(DType::F32).fma(&x, &**part));
                    }
                }
            });
            self.each_vector(|vector| parts.sums.iter().map(|part| Val::clone(&part[vector])).collect())
        });
    }

    fn finish(&self, sums: &Tile, rows: &[Expr], panel: &Expr) {
        sums.finish(self.core.site.has_long_epilogue(), rows, &|row, vector, sum| {
            let (lanes, column) = self.panels.columns(panel, vector);
            let index = self.product.result_index(&self.batch(), &shape::unflatten(row, &self.product.rows), &column);
            self.core.site.store(&index, &lanes, sum);
        });
    }
}
