//! Convolution by Winograd's method, which takes up to four times fewer multiplications.
//!
//! A thread transforms the inputs of a block of patches once, and keeps them for its following tasks. A task
//! multiplies them, point by point, with one panel of the transformed weights, and transforms the products back.
//! An infinity or a NaN in the input spoils every output of the patches that read it.

mod tiling;
mod transform;

use super::Panels;
use crate::cpu::tile::{RowTiles, Tile, UNROLL};
use crate::cpu::{CACHE_LINE, Core, share, with_last};
use crate::product::Product;
use graph::WindowAxis;
use kernel::{Array, Lanes, Ty, Val};
use tensor::{DType, Expr, Result, Tensor, shape};
pub(super) use tiling::Tiling;

/// How far ahead of the weights in use others are fetched, in elements.
const PREFETCH_DISTANCE: i64 = 1024;

struct Winograd<'a> {
    core: &'a Core<'a>,
    product: &'a Product<'a>,
    tiling: &'a Tiling,
    window: &'a [WindowAxis],
    /// The axes that have more than one tap.
    axes: Vec<usize>,
    panels: Panels<'a>,
    group: Expr,
}

/// Gives the floating-point operations of the products.
pub(super) fn generate(core: &Core, product: &Product, tiling: &Tiling) -> Result<Expr> {
    let (k, window, channels) = (core.k, product.window.unwrap_or_default(), product.channels());
    let (patches, points) = (shape::element_count(&tiling.patches), tiling.point_count());
    let tiles = RowTiles::new(&patches, tiling.tile.rows);
    let panels = Panels::new(core, DType::F32, &product.columns, tiling.tile.vectors);
    let tiles_per_block = tiling.tiles_per_block;
    let grid = [product.batch_count(), tiles.count.ceil_div(tiles_per_block), panels.count.clone()];
    let at = core.task_in(&grid);
    let (first_tile, end_tile) = share(k, &tiles.count, &grid[1], &at[1]);
    let (first, end) = (k.keep_within(tiles.start(&first_tile), &patches), tiles.start(&end_tile).at_most(&patches));

    let axes = (0..window.len()).filter(|&axis| window[axis].size > 1).collect();
    let this = Winograd { core, product, tiling, window, axes, panels, group: at[0].clone() };
    let (most_rows, width, lanes) = (tiles_per_block * tiling.tile.rows, this.panels.width(), this.panels.lanes.count);
    // Strides of an odd number of cache lines spread a patch's points over all cache sets.
    let point_stride = (channels * most_rows).round_up(CACHE_LINE / 2) + CACHE_LINE / 4;
    let (factors, products) =
        (k.scratch(DType::F32, &point_stride * points), k.scratch(DType::F32, most_rows * points * width));
    core.unless_cached(0, &(&at[0] * &grid[1] + &at[1]), || {
        k.range(&first, &end, |patch| this.spread(&patch, factors, &((&patch - &first) * channels), &point_stride));
    });

    let weights = this.weights()?;
    k.repeat(points, |point| {
        let start = ((&at[0] * &grid[2] + &at[2]) * points + &point) * channels * width;
        let upcoming = &start + (channels * width).at_least(PREFETCH_DISTANCE);
        k.range(&first_tile, &end_tile, |number| {
            tiles.with_rows(k, &number, &|rows| {
                let sums = Tile::zeroed(k, Ty::new(DType::F32, lanes), rows.len(), tiling.tile.vectors);
                let earlier_rounds = (&number - &first_tile) * channels.floor_div(UNROLL);
                sums.multiply(
                    channels,
                    &|row, step| k.load(factors, &point * &point_stride + (&rows[row] - &first) * channels + step, 1),
                    &|step, vector| k.load(weights, &start + step * width + vector * lanes, lanes),
                    &|round| this.panels.prefetch(weights, &upcoming, &(&earlier_rounds + round), tiles_per_block),
                );
                sums.for_each(|row, vector, sum| {
                    k.store(
                        products,
                        ((&rows[row] - &first) * points + &point) * width + vector * lanes,
                        Val::clone(sum),
                    );
                });
            });
        });
    });
    k.range(&first, &end, |patch| this.collect(&patch, products, &((&patch - &first) * points * width), &at[2]));
    Ok(product.batch_count() * patches * points * channels * &product.columns * 2)
}

impl Winograd<'_> {
    /// The transformed weights, as `[group, panel, point, channel, width]`.
    fn weights(&self) -> Result<Array> {
        let (product, transforms) = (self.product, &self.tiling.transforms);
        let (points, taps) = (self.tiling.points(), &product.depth[..transforms.len()]);
        let sizes = [&points[..], taps].map(|shape| shape::element_count(shape).usual() as usize);
        let share = |at: usize| {
            let index = shape::unflatten(&at.into(), &[&points[..], taps].concat());
            let own = |axis: usize| index[axis].usual() as usize;
            let factors = transforms.iter().enumerate().map(|(axis, t)| t.filter(own(axis), own(taps.len() + axis)));
            factors.product::<f64>() as f32
        };
        let matrix = Tensor::new(&sizes, (0..sizes[0] * sizes[1]).map(share).collect())?;
        self.core.site.packed(product.right, DType::F32, &|g, right| {
            let (filters, channels) = (product.batch_count() * &product.columns, product.channels());
            let (matrix, right) = (g.constant(matrix.clone()), g.cast(right, DType::F32)?);
            let right = g.reshape(right, &[sizes[1].into(), channels * &filters])?;
            let transformed = g.matmul(matrix, right)?;
            self.panels.arrange(
                g,
                transformed,
                [&product.batch, &[sizes[0].into(), channels.clone()]],
                &|group, at, column| vec![at[0].clone(), &at[1] * &filters + &group[0] * &product.columns + column],
            )
        })
    }

    /// A patch's image, and its first output along each axis. Its other outputs follow a dilation apart.
    fn origin(&self, patch: &Expr) -> Vec<Expr> {
        let mut index = shape::unflatten(patch, &self.tiling.patches);
        for ((at, axis), transform) in index[1..].iter_mut().zip(self.window).zip(&self.tiling.transforms) {
            *at = at.floor_div(axis.dilation) * (axis.dilation * transform.outputs() as i64) + at.modulo(axis.dilation);
        }
        index.into_iter().map(|at| self.core.k.keep_index(at)).collect()
    }

    /// Runs `body` on each line of a box along one axis, giving it the index of each element of the line.
    fn for_lines(&self, sizes: &[Expr], axis: usize, body: &dyn Fn(&[Vec<Expr>])) {
        let mut others = sizes.to_vec();
        let length = std::mem::replace(&mut others[axis], Expr::ONE).usual();
        self.core.k.nest(&others, &|start| {
            let element = |at: i64| [&start[..axis], &[at.into()], &start[axis + 1..]].concat();
            body(&(0..length).map(element).collect::<Vec<_>>());
        });
    }

    /// The output at `offsets` within a patch, or if `padded` the input, and whether it lies within `sizes`.
    fn pixel(&self, origin: &[Expr], offsets: &[Expr], padded: bool, sizes: &[Expr]) -> (Vec<Expr>, Val) {
        let along = self.window.iter().zip(&origin[1..]).zip(offsets);
        let along =
            along.map(|((axis, first), at)| if padded { axis.position(first, at) } else { first + at * axis.dilation });
        let pixel: Vec<_> = [origin[0].clone()].into_iter().chain(along).collect();
        let within = pixel.iter().zip(sizes).skip(1).map(|(at, size)| Val::index_within(at, size));
        let within = within.fold(Val::boolean(true), |all, one| all & one);
        (pixel, self.core.k.keep(within))
    }

    /// Transforms one patch's inputs, an axis at a time, and leaves them at `start + point * stride + channel`.
    fn spread(&self, patch: &Expr, factors: Array, start: &Expr, stride: &Expr) {
        let (core, k, product) = (self.core, self.core.k, self.product);
        let (origin, points, channels) = (self.origin(patch), self.tiling.points(), product.channels());
        let address = |point: &[Expr], channel: &Expr| start + shape::flatten(point, &points) * stride + channel;
        for (pass, &axis) in self.axes.iter().enumerate() {
            self.for_lines(&points, axis, &|line| {
                let pixels: Vec<_> =
                    line.iter().map(|point| self.pixel(&origin, point, true, core.graph.shape(product.left))).collect();
                // A pass in place must not meet an element twice, so its vectors do not overlap.
                let lanes = Lanes::new(k, core.lane_count(DType::F32));
                k.repeat(channels.ceil_div(lanes.count), |vector| {
                    let (lanes, channel) =
                        if pass == 0 { lanes.overlapping(&vector, channels) } else { lanes.exact(&vector, channels) };
                    let input = |(point, (pixel, within)): (&Vec<Expr>, &(Vec<Expr>, Val))| {
                        if pass > 0 {
                            return lanes.load(k, factors, &address(point, &channel));
                        }
                        let index = with_last(pixel, &(&self.group * channels + &channel));
                        let zero = || Val::constant(Ty::new(DType::F32, lanes.count), 0);
                        k.choose(
                            within.clone(),
                            || core.site.load(product.left, &index, &lanes).splat(lanes.count),
                            zero,
                        )
                    };
                    let inputs: Vec<_> = line.iter().zip(&pixels).map(input).collect();
                    for (point, factor) in line.iter().zip(self.tiling.transforms[axis].spread(k, &inputs)) {
                        lanes.store(k, factors, &address(point, &channel), factor);
                    }
                });
            });
        }
    }

    /// Transforms one patch's products, which lie at `start + point * width + column`, and stores its outputs.
    fn collect(&self, patch: &Expr, products: Array, start: &Expr, panel: &Expr) {
        let (k, lanes) = (self.core.k, self.panels.lanes.count);
        let (origin, points) = (self.origin(patch), self.tiling.points());
        let mut sizes = points.clone();
        for &axis in &self.axes {
            let transform = &self.tiling.transforms[axis];
            self.for_lines(&sizes, axis, &|line| {
                k.repeat(self.panels.vectors, |vector| {
                    let address =
                        |at: &[Expr]| start + shape::flatten(at, &points) * self.panels.width() + &vector * lanes;
                    let inputs: Vec<_> = line.iter().map(|point| k.load(products, address(point), lanes)).collect();
                    for (offsets, output) in line.iter().zip(transform.collect(k, &inputs)) {
                        if Some(&axis) != self.axes.last() {
                            k.store(products, address(offsets), output);
                            continue;
                        }
                        let (pixel, within) = self.pixel(&origin, offsets, false, &self.product.rows);
                        let (lanes, column) = self.panels.columns(panel, &vector);
                        let index = self.product.result_index(std::slice::from_ref(&self.group), &pixel, &column);
                        k.when(within, || self.core.site.store(&index, &lanes, output));
                    }
                });
            });
            sizes[axis] = transform.outputs().into();
        }
    }
}
