//! Attention. A task takes a block of one head's queries, so only that block's scores ever exist.
//!
//! A thread packs a head's keys and values once, and keeps them for its following tasks. A decoder's step has too
//! few queries to pay for that, and reads them where they lie. A block leaves out the keys that a causal mask or a
//! sliding window hides from all its queries.
//!
//! A CPU that multiplies pairs of `bf16` takes two steps in each word. Any pairing will do that both operands share, so
//! the steps of a word lie a whole vector or more apart, and no lanes are shuffled.

use super::product::Panels;
use super::rows::Buffer;
use super::tile::{RowTiles, Tile, TileShape};
use super::vector::VectorProduct;
use super::{Core, ceil_div, share};
use crate::band::Band;
use crate::fused::Summary;
use graph::{Mask, Op, Value};
use kernel::{Array, Builder, Lanes, Ty, Val};
use tensor::{DType, Expr, Result, shape};

/// Row tiles in a task: they share each panel of keys while it is in the nearest cache.
const TILES_PER_TASK: i64 = 4;
/// Up to this many queries are taken one by one.
const FEW_QUERIES: i64 = 2;

pub(super) fn generate(core: &Core, anchor: Value) -> Result<Summary> {
    let (k, graph) = (core.k, core.graph);
    let (&Op::Attention(attention), &[q, keys, values, ref mask @ ..]) = (graph.op(anchor), graph.operands(anchor))
    else {
        unreachable!("dispatched on the operator")
    };
    let ([heads @ .., queries, width], [.., length, depth]) = (graph.shape(anchor), graph.shape(keys)) else {
        unreachable!("attention has at least two axes")
    };
    let dtype = graph.dtype(anchor).computed_as();
    let lanes = core.lane_count(dtype) as i64;
    let tile = TileShape::choose(core.cpu, queries, ceil_div(width.usual().max(1), lanes));
    let tiles = RowTiles::new(queries, tile.rows);
    let grid = [shape::element_count(heads), tiles.count.ceil_div(TILES_PER_TASK)];
    let at = shape::unflatten(&k.tasks(shape::element_count(&grid)), &grid);
    let head = shape::unflatten(&at[0], heads).into_iter().map(|at| k.keep_index(at)).collect();
    let tile_range = share(k, &tiles.count, &grid[1], &at[1]);
    let (first, end) =
        (k.keep_within(tiles.start(&tile_range.0), queries), tiles.start(&tile_range.1).at_most(queries));

    let in_words = graph.dtype(anchor) == DType::BF16 && core.cpu.has_bf16_dots && depth.is_multiple_of(2);
    // An extra vector keeps rows from sharing cache sets. Words end in two vectors of zeros.
    let score_stride = length.round_up(tile.vectors * lanes) + if in_words { 3 * lanes } else { lanes };
    let [packed_queries, scores, factors] =
        [depth, &score_stride, &Expr::ONE].map(|row| k.scratch(dtype, row * (TILES_PER_TASK * tile.rows)));
    let (mask, sizes) = (mask.first().copied(), Sizes { length, depth, width });
    let scratch = Scratch { packed_queries, scores, score_stride, factors };
    let task = Task { core, attention, keys, values, mask, dtype, in_words, sizes, head, first, end, scratch };
    k.range(&task.first, &task.end, |row| {
        core.for_vectors(dtype, depth, |lanes, step| {
            let query = core.site.load(q, &task.index(&row, step), lanes);
            lanes.store(k, packed_queries, &((&row - &task.first) * depth + step), query);
        });
    });
    let seen = task.seen_keys(&Band::of(graph, anchor), TILES_PER_TASK * tile.rows);
    // With as many keys as queries, few queries are little work either way.
    let is_few = if queries == length { Val::boolean(false) } else { Val::index_below(queries, FEW_QUERIES + 1) };
    k.branch(is_few, || task.one_by_one(&seen), || task.in_tiles(&at[0], &tiles, &tile_range, tile.vectors, &seen));

    Ok(Summary::of_attention(graph, anchor))
}

/// The queries `first..end` of one head.
struct Task<'a> {
    core: &'a Core<'a>,
    attention: graph::Attention,
    keys: Value,
    values: Value,
    mask: Option<Value>,
    dtype: DType,
    in_words: bool,
    sizes: Sizes<'a>,
    head: Vec<Expr>,
    first: Expr,
    end: Expr,
    scratch: Scratch,
}

#[derive(Clone, Copy)]
struct Sizes<'a> {
    /// The number of keys.
    length: &'a Expr,
    /// The elements of a key.
    depth: &'a Expr,
    /// The elements of a value.
    width: &'a Expr,
}

/// Each array has a row for each of the task's queries.
struct Scratch {
    packed_queries: Array,
    scores: Array,
    score_stride: Expr,
    /// The reciprocal of each softmax's denominator.
    factors: Array,
}

/// The keys or the values, and the range of their panels that a task reads.
struct Packed<'a> {
    array: Array,
    panels: &'a Panels<'a>,
    depth: &'a Expr,
    range: (Expr, Expr),
}

/// Takes a row, a panel, a vector of that panel and its sum.
type Finish<'a> = &'a dyn Fn(&Expr, &Expr, usize, &Val);

/// Rounds each lane of two vectors to `bf16`, and joins them in the bits of an `f32`.
fn words(k: &Builder, [low, high]: [Val; 2]) -> Val {
    let [low, high] = [low, high].map(|x| k.keep(x.bitcast(DType::U32) + 0x8000_i64));
    k.keep((low >> 16_i64 | high & 0xffff_0000_i64).bitcast(DType::F32))
}

impl Task<'_> {
    fn index(&self, row: &Expr, column: &Expr) -> Vec<Expr> {
        [&self.head[..], &[row.clone(), column.clone()]].concat()
    }

    fn score_start(&self, row: &Expr) -> Expr {
        (row - &self.first) * &self.scratch.score_stride
    }

    /// The first key that any of the task's queries may see, which starts a vector of steps, and the number of keys from there.
    fn seen_keys(&self, band: &Band, most_queries: i64) -> (Expr, Expr) {
        let (k, length) = (self.core.k, self.sizes.length);
        let lanes = self.core.lane_count(self.dtype) * if self.in_words { 2 } else { 1 };
        if !band.is_bounded() {
            return (Expr::ZERO, length.clone());
        }
        let [first, last] = band.keys(&self.first, most_queries as usize, length);
        let first = k.keep_index(first.floor_div(lanes)) * lanes;
        let count = k.index_of(Val::index(last + 1 - &first), 0, length);
        (first, count)
    }

    fn one_by_one(&self, seen @ (first_key, length): &(Expr, Expr)) {
        let (core, k, Sizes { depth, width, .. }) = (self.core, self.core.k, self.sizes);
        let among_all = |key: &Expr| first_key + key;
        let Scratch { packed_queries, scores, factors, .. } = self.scratch;
        k.range(&self.first, &self.end, |row| {
            let (start, first_score) = ((&row - &self.first) * depth, self.score_start(&row) + first_key);
            VectorProduct { core, vector: packed_queries, start, depth, columns: length }.multiply(
                &|site, step, key, lanes| site.load(self.keys, &self.index(&among_all(key), step), lanes),
                &|lanes, key, sum| lanes.store(k, scores, &(&first_score + key), sum * self.attention.scale),
            );
            self.exponentiate(&row, seen);
            VectorProduct { core, vector: scores, start: first_score, depth: length, columns: width }.multiply(
                &|site, key, column, lanes| site.load(self.values, &self.index(&among_all(key), column), lanes),
                &|lanes, column, sum| {
                    core.site.store(&self.index(&row, column), lanes, sum * k.load(factors, &row - &self.first, 1));
                },
            );
        });
    }

    fn in_tiles(
        &self,
        head_number: &Expr,
        tiles: &RowTiles,
        tile_range: &(Expr, Expr),
        vectors: i64,
        seen: &(Expr, Expr),
    ) {
        let (core, k, site, first) = (self.core, self.core.k, self.core.site, &self.first);
        let (Sizes { length, depth, width }, lanes) = (self.sizes, core.lane_count(self.dtype) as i64);
        let Scratch { packed_queries, scores, ref score_stride, factors } = self.scratch;
        // Scores must lie in their own columns, so these panels cover whole vectors of keys and never move back.
        let key_panels = Panels::new(core, self.dtype, &length.round_up(vectors * lanes), vectors);
        let value_panels = Panels::new(core, self.dtype, width, vectors);
        let in_steps = |keys: &Expr| if self.in_words { keys.ceil_div(2 * lanes) * lanes } else { keys.clone() };
        let (key_steps, value_steps) = (&depth.floor_div(if self.in_words { 2 } else { 1 }), &in_steps(length));
        let [packed_keys, packed_values] = [(&key_panels, key_steps), (&value_panels, value_steps)]
            .map(|(panels, steps)| k.scratch(self.dtype, &panels.count * panels.width() * steps));
        core.unless_cached(0, head_number, || {
            let all = |panels: &Panels| (Expr::ZERO, panels.count.clone());
            key_panels.copy_transposed(packed_keys, &all(&key_panels), [key_steps; 2], &|step, key, lanes| {
                let load = |step: &Expr| site.load(self.keys, &self.index(&key.at_most(length - 1), step), lanes);
                match self.in_words {
                    true => words(k, [step, &(step + key_steps)].map(|step| load(step).splat(lanes.count))),
                    false => load(step),
                }
            });
            value_panels.copy(packed_values, &all(&value_panels), [value_steps; 2], &|step, column, lanes| {
                self.load_values(step, column, lanes)
            });
        });
        let queries = if self.in_words { self.query_words(key_steps, tiles.height) } else { packed_queries };

        // Multiplies some steps of the block's rows in `left` by a range of the panels in `right`.
        let product = |(left, stride): (Array, &Expr), right: Packed, steps: &(Expr, Expr), finish: Finish| {
            let (lanes, width) = (right.panels.lanes.count, right.panels.width());
            k.range(&right.range.0, &right.range.1, |panel| {
                k.range(&tile_range.0, &tile_range.1, |number| {
                    tiles.with_rows(k, &number, &|rows| {
                        let mut sums = Tile::zeroed(k, Ty::new(self.dtype, lanes), rows.len(), vectors);
                        sums.factors = self.in_words.then_some([DType::BF16; 2]);
                        let left =
                            |row: usize, step: &Expr| k.load(left, (&rows[row] - first) * stride + &steps.0 + step, 1);
                        let right = |step: &Expr, vector: usize| {
                            k.load(
                                right.array,
                                (&panel * right.depth + &steps.0 + step) * width + vector * lanes,
                                lanes,
                            )
                        };
                        sums.multiply(&steps.1, &left, &right, &|_| {});
                        sums.for_each(|row, vector, sum| finish(&rows[row], &panel, vector, sum));
                    });
                });
            });
        };
        let range = (seen.0.floor_div(key_panels.width()), (&seen.0 + &seen.1).ceil_div(key_panels.width()));
        let keys = Packed { array: packed_keys, panels: &key_panels, depth: key_steps, range };
        product((queries, key_steps), keys, &(Expr::ZERO, key_steps.clone()), &|row, panel, vector, sum| {
            let address = self.score_start(row) + panel * key_panels.width() + vector as i64 * lanes;
            k.store(scores, address, sum * self.attention.scale);
        });
        k.range(first, &self.end, |row| {
            self.exponentiate(&row, seen);
            if self.in_words {
                self.join_scores(&row, seen);
            }
        });
        let range = (Expr::ZERO, value_panels.count.clone());
        let values = Packed { array: packed_values, panels: &value_panels, depth: value_steps, range };
        let steps = (seen.0.floor_div(if self.in_words { 2 } else { 1 }), in_steps(&seen.1));
        product((scores, score_stride), values, &steps, &|row, panel, vector, sum| {
            let (lanes, column) = value_panels.columns(panel, vector);
            site.store(&self.index(row, &column), &lanes, sum * k.load(factors, row - first, 1));
        });
    }

    /// A key's values, or the words of two keys' that lie a vector apart.
    fn load_values(&self, step: &Expr, column: &Expr, lanes: &Lanes) -> Val {
        let (k, length, count) = (self.core.k, self.sizes.length, self.core.lane_count(self.dtype));
        let load = |key: &Expr| self.core.site.load(self.values, &self.index(key, column), lanes);
        if !self.in_words {
            return load(step);
        }
        let first = k.keep_index(step + step.floor_div(count) * count);
        // A score of zero would not clear an infinity.
        let or_zero = |key: Expr| {
            let values = load(&k.keep_within(key.at_most(length - 1), length)).splat(lanes.count);
            Val::index_below(key, length).splat(lanes.count).select(&values, 0.0)
        };
        words(k, [first.clone(), first + count].map(or_zero))
    }

    /// Joins the halves of each query.
    fn query_words(&self, half: &Expr, tile_rows: i64) -> Array {
        let k = self.core.k;
        let joined = k.scratch(self.dtype, half * (TILES_PER_TASK * tile_rows));
        k.range(&self.first, &self.end, |row| {
            let start = (row - &self.first) * half;
            self.core.for_vectors(self.dtype, half, |lanes, step| {
                let load = |at: Expr| lanes.load(k, self.scratch.packed_queries, &(&start * 2 + at)).splat(lanes.count);
                lanes.store(k, joined, &(&start + step), words(k, [step.clone(), step + half].map(load)));
            });
        });
        joined
    }

    /// Turns a row's numerators into words where they lie.
    fn join_scores(&self, row: &Expr, (first_key, length): &(Expr, Expr)) {
        let (k, scores, lanes) = (self.core.k, self.scratch.scores, self.core.lane_count(self.dtype));
        let (source, target) = (self.score_start(row) + first_key, self.score_start(row) + first_key.floor_div(2));
        for offset in [0, lanes] {
            k.store(scores, &source + length + offset, Val::constant(Ty::new(self.dtype, lanes), 0));
        }
        k.repeat(length.ceil_div(2 * lanes), |pair| {
            let halves = [0, lanes].map(|offset| k.load(scores, &source + &pair * (2 * lanes) + offset, lanes));
            k.store(scores, &target + pair * lanes, words(k, halves));
        });
    }

    /// Masks a row's scores, turns them into the softmax's numerators, and sets its factor.
    fn exponentiate(&self, row: &Expr, (first_key, length): &(Expr, Expr)) {
        let (core, k, attention) = (self.core, self.core.k, self.attention);
        let buffer = Buffer { core, array: self.scratch.scores, start: self.score_start(row) + first_key, length };
        let sum = buffer.exponentiate(&|lanes, key| {
            let score = buffer.load(lanes, key);
            match (
                attention.mask,
                self.mask.map(|mask| core.site.load(mask, &self.index(row, &(first_key + key)), lanes)),
            ) {
                (Mask::Additive, Some(mask)) => score + mask,
                (Mask::Keep { otherwise }, Some(mask)) => mask.select(&score, otherwise),
                _ => score,
            }
        });
        if attention.nan_to_zero {
            k.when(sum.is_nan(), || k.repeat(length, |key| k.store(buffer.array, &buffer.start + key, sum.like(0.0))));
        }
        // Without keys the sum is zero, and so is the result.
        let empty = sum.equals(0.0) | Val::boolean(attention.nan_to_zero) & sum.is_nan();
        k.store(self.scratch.factors, row - &self.first, empty.select(&sum.like(1.0), sum.like(1.0) / &sum));
    }
}
