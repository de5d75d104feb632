//! Attention. A task takes a block of one head's queries, so only that block's scores ever exist.
//!
//! A thread packs a head's keys and values once, and keeps them for its following tasks. A decoder's step has too
//! few queries to pay for that, and reads them where they lie. A block leaves out the keys that a causal mask or a
//! sliding window hides from all its queries.

use super::product::Panels;
use super::rows::Buffer;
use super::tile::{RowTiles, Tile, TileShape};
use super::vector::VectorProduct;
use super::{Core, ceil_div, share};
use crate::band::Band;
use crate::fused::Summary;
use graph::{Mask, Op, Value};
use kernel::{Array, Ty, Val};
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

    // The extra vector keeps rows from sharing cache sets.
    let score_stride = length.round_up(tile.vectors * lanes) + lanes;
    let [packed_queries, scores, factors] =
        [depth, &score_stride, &Expr::ONE].map(|row| k.scratch(dtype, row * (TILES_PER_TASK * tile.rows)));
    let (mask, sizes) = (mask.first().copied(), Sizes { length, depth, width });
    let scratch = Scratch { packed_queries, scores, score_stride, factors };
    let task = Task { core, attention, keys, values, mask, dtype, sizes, head, first, end, scratch };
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

impl Task<'_> {
    fn index(&self, row: &Expr, column: &Expr) -> Vec<Expr> {
        [&self.head[..], &[row.clone(), column.clone()]].concat()
    }

    fn score_start(&self, row: &Expr) -> Expr {
        (row - &self.first) * &self.scratch.score_stride
    }

    /// The first key that any of the task's queries may see, which starts a vector, and the number of keys from there.
    fn seen_keys(&self, band: &Band, most_queries: i64) -> (Expr, Expr) {
        let (k, length, lanes) = (self.core.k, self.sizes.length, self.core.lane_count(self.dtype));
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
        let [packed_keys, packed_values] = [(&key_panels, depth), (&value_panels, length)]
            .map(|(panels, steps)| k.scratch(self.dtype, &panels.count * panels.width() * steps));
        core.unless_cached(0, head_number, || {
            let all = |panels: &Panels| (Expr::ZERO, panels.count.clone());
            key_panels.copy_transposed(packed_keys, &all(&key_panels), [depth; 2], &|step, key, lanes| {
                site.load(self.keys, &self.index(&key.at_most(length - 1), step), lanes)
            });
            value_panels.copy(packed_values, &all(&value_panels), [length; 2], &|key, column, lanes| {
                site.load(self.values, &self.index(key, column), lanes)
            });
        });

        // Multiplies some steps of the block's rows in `left` by a range of the panels in `right`.
        let product = |(left, stride): (Array, &Expr), right: Packed, steps: &(Expr, Expr), finish: Finish| {
            let (lanes, width) = (right.panels.lanes.count, right.panels.width());
            k.range(&right.range.0, &right.range.1, |panel| {
                k.range(&tile_range.0, &tile_range.1, |number| {
                    tiles.with_rows(k, &number, &|rows| {
                        let sums = Tile::zeroed(k, Ty::new(self.dtype, lanes), rows.len(), vectors);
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
        let keys = Packed { array: packed_keys, panels: &key_panels, depth, range };
        product((packed_queries, depth), keys, &(Expr::ZERO, depth.clone()), &|row, panel, vector, sum| {
            let address = self.score_start(row) + panel * key_panels.width() + vector as i64 * lanes;
            k.store(scores, address, sum * self.attention.scale);
        });
        k.range(first, &self.end, |row| self.exponentiate(&row, seen));
        let range = (Expr::ZERO, value_panels.count.clone());
        let values = Packed { array: packed_values, panels: &value_panels, depth: length, range };
        product((scores, score_stride), values, seen, &|row, panel, vector, sum| {
            let (lanes, column) = value_panels.columns(panel, vector);
            site.store(&self.index(row, &column), &lanes, sum * k.load(factors, row - first, 1));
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
