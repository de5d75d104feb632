//! Describes operands to the tensor copy engine.

use crate::fused::Site;
use crate::gpu::stage::{CHUNK_BYTES, locate};
use crate::product::Product;
use graph::{Value, WindowAxis};
use kernel::{Array, Builder, Lanes, Scope, Ty, Val};
use plan::{Piece, TensorMap};
use tensor::{DType, Expr, shape};

/// The greatest distance between windows that the engine can take.
const MAX_STEP: i64 = 8;
const MAX_RANK: usize = 5;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Layout {
    /// Depth, rows and, unless every batch index reads the same matrix, the batch.
    Matrix,
    /// The same with the rows first.
    Transposed,
    /// Channels, spatial axes and images. See [`Piece::Windows`].
    Windows { lower: Vec<i32>, upper: Vec<i32>, steps: Vec<u32> },
}

/// An operand whose address is linear in each axis. Axes come innermost first, and numbers count elements.
pub(super) struct Mapping {
    array: Array,
    offset: Expr,
    sizes: Vec<Expr>,
    strides: Vec<Expr>,
    pub layout: Layout,
    /// For [`Self::matrices`]: the operand's axis that each of these is.
    axes: Vec<usize>,
}

impl Mapping {
    /// Rows of `width` elements, one after another.
    pub fn packed(array: Array, rows: Expr, width: usize) -> Self {
        let (sizes, strides) = (vec![width.into(), rows], vec![width.into()]);
        Self { array, offset: Expr::ZERO, sizes, strides, layout: Layout::Matrix, axes: Vec::new() }
    }

    /// An operand as a stack of matrices, leaving out the outer axes along which it repeats.
    pub fn matrices(site: &Site, value: Value) -> Option<Self> {
        let sizes = site.graph.shape(value);
        let any: Vec<_> = sizes.iter().map(|size| site.k.counter(size)).collect();
        let (_, address) =
            locate(site, value, site.graph.dtype(value), &any.iter().map(Expr::from).collect::<Vec<_>>())?;
        let counts = |&axis: &usize| axis + 2 >= sizes.len() || !sizes[axis].is(1) && address.mentions(&any[axis]);
        let axes: Vec<_> = (0..sizes.len()).rev().filter(counts).collect();
        let index = |at: &[Expr]| {
            let along = |axis| axes.iter().position(|&own| own == axis).map_or(Expr::ZERO, |own| at[own].clone());
            (0..sizes.len()).map(along).collect::<Vec<_>>()
        };
        let located = |at: &[Expr]| locate(site, value, site.graph.dtype(value), &index(at));
        let mapping =
            Self::linear(site, axes.iter().map(|&axis| sizes[axis].clone()).collect(), &located, Layout::Matrix)?;
        (axes.len() <= MAX_RANK).then_some(Self { axes, ..mapping })
    }

    /// Where an element of [`Self::matrices`] lies in its map.
    pub fn coordinates(&self, index: &[Expr]) -> Vec<Expr> {
        self.axes.iter().map(|&axis| index[axis].clone()).collect()
    }

    /// `staged` is the type that memory must hold.
    pub fn left(site: &Site, product: &Product, staged: DType) -> Option<Self> {
        let is_matrix = product.depth_count() == *product.channels() && !product.reads_padding(site.graph);
        let element = |batch: &[Expr], row: &Expr, depth: &Expr| {
            let (row, depth) = (shape::unflatten(row, &product.rows), shape::unflatten(depth, &product.depth));
            locate(site, product.left, staged, &product.left_index(batch, &row, &depth))
        };
        let as_matrix = || Self::either_way(site, product, [product.channels().clone(), product.row_count()], &element);
        is_matrix.then(as_matrix).flatten().or_else(|| Self::windows(site, product, staged))
    }

    pub fn right(site: &Site, product: &Product, staged: DType) -> Option<Self> {
        let element = |batch: &[Expr], column: &Expr, depth: &Expr| {
            let index = product.right_index(batch, &shape::unflatten(depth, &product.depth), column);
            locate(site, product.right, staged, &index)
        };
        (product.depth_count() == *product.channels())
            .then(|| Self::either_way(site, product, [product.channels().clone(), product.columns.clone()], &element))?
    }

    /// Where the product's results go after their epilogue.
    pub fn result(site: &Site, product: &Product) -> Option<Self> {
        let element = |batch: &[Expr], row: &Expr, column: &Expr| {
            let index = product.result_index(batch, &shape::unflatten(row, &product.rows), column);
            let any = Val::constant(Ty::new(product.dtype.computed_as(), 1), 0);
            let (_, (place, _)) = site.k.block(|| site.through_epilogue(&index, &Lanes::scalar(&site.k), any));
            Some((place.array, place.offset))
        };
        let fills_chunks = (&product.columns * site.output().dtype.size()).is_multiple_of(CHUNK_BYTES as i64);
        let sizes = [product.columns.clone(), product.row_count()];
        fills_chunks.then(|| Self::matrix(site, product, sizes, &element, Layout::Matrix))?
    }

    /// Only 16-bit operands can be multiplied transposed.
    fn either_way(site: &Site, product: &Product, [depth, rows]: [Expr; 2], element: MatrixElement) -> Option<Self> {
        let turned = |batch: &[Expr], depth: &Expr, row: &Expr| element(batch, row, depth);
        Self::matrix(site, product, [depth.clone(), rows.clone()], element, Layout::Matrix).or_else(|| {
            let mapping = Self::matrix(site, product, [rows, depth], &turned, Layout::Transposed);
            mapping.filter(|mapping| mapping.array.dtype.size() == 2)
        })
    }

    fn matrix(
        site: &Site,
        product: &Product,
        sizes: [Expr; 2],
        element: MatrixElement,
        layout: Layout,
    ) -> Option<Self> {
        let mut sizes = [&sizes[..], &[product.batch_count()]].concat();
        let located =
            |at: &[Expr]| element(&shape::unflatten(at.get(2).unwrap_or(&Expr::ZERO), &product.batch), &at[1], &at[0]);
        let batch = site.k.counter(&sizes[2]);
        let (_, address) = located(&[Expr::ZERO, Expr::ZERO, (&batch).into()])?;
        if sizes[2].is(1) || !address.mentions(&batch) {
            sizes.pop();
        }
        Self::linear(site, sizes, &located, layout)
    }

    fn windows(site: &Site, product: &Product, staged: DType) -> Option<Self> {
        let (window, sizes) = (product.window?, site.graph.shape(product.left));
        // The engine has 16 bits for each corner and for the taps, which the spatial axes share.
        let bits = 16 / window.len().max(1);
        let corner = |value: i64| (value.unsigned_abs() < 1 << bits >> 1).then_some(value as i32);
        let (mut lower, mut upper, mut steps) = (Vec::new(), Vec::new(), Vec::new());
        for (axis, size) in window.iter().zip(&sizes[1..]).rev() {
            corner(axis.span()).filter(|_| axis.stride <= MAX_STEP)?;
            lower.push(corner(-axis.before.as_const()?)?);
            upper.push(corner(upper_corner(axis, size)?)?);
            steps.push(axis.stride as u32);
        }
        let sizes = sizes.iter().rev().cloned().collect();
        let located = |at: &[Expr]| locate(site, product.left, staged, &at.iter().rev().cloned().collect::<Vec<_>>());
        // The engine is slow to fill most of a row with zeros.
        let is_wide = product.channels().usual() * staged.size() as i64 >= 2 * CHUNK_BYTES as i64;
        ((1..=3).contains(&window.len()) && product.batch_count().is(1) && is_wide)
            .then(|| Self::linear(site, sizes, &located, Layout::Windows { lower, upper, steps }))?
    }

    fn linear(site: &Site, sizes: Vec<Expr>, located: Located, layout: Layout) -> Option<Self> {
        let vars: Vec<_> = sizes.iter().map(|size| site.k.counter(size)).collect();
        let at: Vec<_> = vars.iter().map(Expr::from).collect();
        let (array, mut offset) = located(&at)?;
        let chunk = (CHUNK_BYTES / array.dtype.size()) as i64;
        let mut strides: Vec<Expr> = Vec::new();
        for (var, size) in vars.iter().zip(&sizes) {
            let stride;
            (offset, stride) = offset.linear_in(var)?;
            let span = strides.last().map(|inner| (inner * &sizes[strides.len() - 1]).round_up(chunk));
            strides.push(if size.is(1) { span.unwrap_or(Expr::ONE) } else { stride });
        }
        let is_aligned = |number: &Expr| number.is_multiple_of(chunk) && !number.has_indices();
        let is_stride = |stride: &Expr| is_aligned(stride) && stride.is_nonnegative() && stride.usual() > 0;
        let fits = strides.remove(0).is(1) && is_aligned(&offset) && strides.iter().all(is_stride);
        fits.then_some(Self { array, offset, sizes, strides, layout, axes: Vec::new() })
    }

    pub fn rank(&self) -> usize {
        self.sizes.len()
    }

    /// Adds a map that copies `rows` rows of `line` bytes, and gives its position.
    pub fn declare(&self, k: &Builder, rows: usize, line: usize) -> usize {
        let Scope::Argument { position, written } = k.scope(self.array) else { unreachable!("operands are arguments") };
        let (size, pixels) = (self.array.dtype.size(), rows as u32);
        let channels = (line / size) as u32;
        let piece = match self.layout.clone() {
            Layout::Matrix | Layout::Transposed => Piece::Tile([channels, pixels, 1, 1, 1][..self.rank()].to_vec()),
            Layout::Windows { lower, upper, steps } => Piece::Windows { channels, pixels, lower, upper, steps },
        };
        k.tensor_map(TensorMap {
            argument: position as u32,
            element_bytes: size as u32,
            rounds_to_tf32: self.array.dtype == DType::F32 && !written,
            offset: &self.offset * size,
            sizes: self.sizes.iter().map(|size| size.at_least(1)).collect(),
            strides: self.strides.iter().map(|stride| (stride * size).at_least(CHUNK_BYTES)).collect(),
            swizzle: line as u32,
            piece,
        })
    }
}

/// Locates an element by its coordinates.
type Located<'a> = &'a dyn Fn(&[Expr]) -> Option<(Array, Expr)>;

/// Locates an element by its batch index, its row's number and its position in the row.
type MatrixElement<'a> = &'a dyn Fn(&[Expr], &Expr, &Expr) -> Option<(Array, Expr)>;

/// How far past the input's last position a window may start, so that there are just `axis.outputs` of them.
fn upper_corner(axis: &WindowAxis, size: &Expr) -> Option<i64> {
    let reach = axis.span().min(1 << 10);
    let gives_outputs = |&upper: &i64| (size - 1 + upper + &axis.before).floor_div(axis.stride) + 1 == axis.outputs;
    (1 - reach..=reach).find(gives_outputs)
}
