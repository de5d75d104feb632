//! The transforms and blocks with which Winograd's method can serve a convolution.

use super::transform::Transform;
use crate::cpu::product::method::{multiplying, near, vectors};
use crate::cpu::tile::TileShape;
use crate::cpu::{Core, ceil_div};
use crate::product::Product;
use graph::WindowAxis;
use tensor::{DType, Shape, shape};

/// Keeps the error within about ten times that of a direct sum.
const MAX_ROUGHNESS: u32 = 4;
/// To load, transform and store one vector at one point. Its traffic counts for more than the number of axes.
const CYCLES_PER_VECTOR: f64 = 5.5;
/// The fewest patches in a block, so that each weight is used often enough to hide its arrival.
const MIN_BLOCK_ROWS: i64 = 24;
const MAX_BLOCK_ROWS: i64 = 96;
const FEWEST_BLOCKS: i64 = 8;
/// With few patches the wait for the weights eats most of the gain, which is then worth only this much more memory.
const MAX_ADDED_BYTES: i64 = 6 << 20;

/// The outputs cut into patches, each of which is one row of the products.
#[derive(Clone)]
pub(in crate::cpu::product) struct Tiling {
    pub(super) transforms: Vec<Transform>,
    /// The batch, and the number of patches along each axis.
    pub(super) patches: Shape,
    pub tile: TileShape,
    pub tiles_per_block: i64,
}

impl Tiling {
    /// Every way, with its estimated cycles.
    pub fn all(core: &Core, product: &Product) -> Vec<(f64, Self)> {
        let Some(window) = product.window.filter(|window| window.iter().all(|axis| axis.stride == 1)) else {
            return Vec::new();
        };
        let is_float = product.dtype.computed_as() == DType::F32;
        if !is_float || !core.site.is_constant(product.right) || product.channels().usual() < 8 {
            return Vec::new();
        }
        let combinations = window.iter().fold(vec![Vec::new()], |partial: Vec<Vec<_>>, axis| {
            let extend = |next| partial.iter().map(move |chosen| [chosen, &[next][..]].concat());
            let extended = Transform::all(axis.size).into_iter().flat_map(extend);
            extended.filter(|chosen| chosen.iter().map(|t| t.roughness).sum::<u32>() <= MAX_ROUGHNESS).collect()
        });
        let tilings = combinations.into_iter().map(|transforms| Self::new(core, product, window, transforms));
        let tilings = tilings.filter(|tiling| tiling.point_count() > 1 && tiling.is_worth_its_room(product));
        tilings.map(|tiling| (tiling.cycles(core, product), tiling)).collect()
    }

    /// This tiling, and then the same with other blocks, each with its number of changes.
    pub fn variants(&self) -> impl Iterator<Item = (i32, Self)> {
        near(self.tiles_per_block, self.usual_tiles()).map(|tiles_per_block| {
            (i32::from(tiles_per_block != self.tiles_per_block), Self { tiles_per_block, ..self.clone() })
        })
    }

    /// The outputs of a patch along each axis, as digits.
    pub fn name(&self) -> String {
        self.transforms.iter().map(|transform| transform.outputs().to_string()).collect()
    }

    fn usual_tiles(&self) -> i64 {
        ceil_div(shape::element_count(&self.patches).usual().max(1), self.tile.rows)
    }

    fn new(core: &Core, product: &Product, window: &[WindowAxis], transforms: Vec<Transform>) -> Self {
        let along = window
            .iter()
            .zip(&transforms)
            .map(|(axis, transform)| axis.outputs.ceil_div(transform.outputs() as i64 * axis.dilation) * axis.dilation);
        let patches: Shape = [product.rows[0].clone()].into_iter().chain(along).collect();
        let tile =
            TileShape::choose(core.cpu, &shape::element_count(&patches), vectors(core, product, &product.columns));
        let tiling = Self { transforms, patches, tile, tiles_per_block: 1 };
        Self { tiles_per_block: tiling.fitting_tiles(core, product), ..tiling }
    }

    pub(super) fn points(&self) -> Shape {
        self.transforms.iter().map(|transform| transform.points().into()).collect()
    }

    pub(super) fn point_count(&self) -> i64 {
        shape::element_count(&self.points()).usual()
    }

    fn is_worth_its_room(&self, product: &Product) -> bool {
        let added_depth = self.point_count() * product.channels().usual() - product.depth_count().usual();
        let is_used_often = shape::element_count(&self.patches).usual() >= MIN_BLOCK_ROWS;
        is_used_often || added_depth * product.columns.usual() * 4 <= MAX_ADDED_BYTES
    }

    /// A block's transformed inputs should leave most of the cache to the weights.
    fn fitting_tiles(&self, core: &Core, product: &Product) -> i64 {
        let (l2, patch_bytes) = (core.cpu.l2_bytes as i64, self.point_count() * product.channels().usual() * 4);
        let weights_are_near = patch_bytes * product.columns.usual() <= l2 * 3 / 2;
        let least = if weights_are_near { MIN_BLOCK_ROWS / 2 } else { MIN_BLOCK_ROWS };
        let (rows, count) = ((l2 / 6 / patch_bytes).clamp(least, MAX_BLOCK_ROWS), self.usual_tiles());
        // Threads can share small weights at no cost, and otherwise each would transform the same inputs.
        let fewest = if patch_bytes * product.columns.usual() <= l2 / 2 { FEWEST_BLOCKS } else { 1 };
        ceil_div(count, (count * self.tile.rows / rows).max(fewest))
    }

    fn cycles(&self, core: &Core, product: &Product) -> f64 {
        let patches = shape::element_count(&self.patches);
        let per_patch = (vectors(core, product, product.channels()) + vectors(core, product, &product.columns))
            * self.point_count();
        multiplying(core, product, self.tile, &patches, self.point_count(), product.channels().usual())
            + patches.usual() as f64 * per_patch as f64 * CYCLES_PER_VECTOR
    }
}
