//! A warp's share of a matrix product, laid out as the matrix instructions have it.

use super::stage::CHUNK_BYTES;
use kernel::{Array, Builder, Element, GroupOperand, Instruction, Scope, Ty, Val, summed_as};
use tensor::{DType, Expr};

/// The rows of one matrix instruction, for each warp.
pub(super) const BAND: usize = 16;
/// The warps of a warpgroup.
pub(super) const GROUP_WARPS: usize = 4;
/// The depth of one matrix instruction.
pub(super) const SLICE_BYTES: usize = 32;
/// In each group of this many columns, a thread has [`RUN`] of each of its rows.
pub(super) const COLUMN_GROUP: usize = 32;
pub(super) const RUN: usize = 8;

/// The column that belongs at this position of a tile, if each thread's sums are to be neighbours in the result.
pub(super) fn interleaved(position: &Expr) -> Expr {
    let (pair, piece) = (position.floor_div(2).modulo(4), position.floor_div(RUN).modulo(4));
    position.floor_div(COLUMN_GROUP) * COLUMN_GROUP + pair * RUN + piece * 2 + position.modulo(2)
}

/// Bands of 16 rows. In each, a thread has two rows, and two of every eight columns.
pub(super) struct Sums<'a> {
    pub k: &'a Builder,
    factors: DType,
    pub lane: Expr,
    pub bands: Vec<Array>,
    pub columns: usize,
}

/// Rows of a shared array, each as long as its swizzle.
pub(super) struct Rows(pub Element);

impl Rows {
    fn width(&self, k: &Builder) -> usize {
        let Scope::Shared { swizzle, .. } = k.scope(self.0.array) else { unreachable!("tiles are in shared memory") };
        swizzle / self.0.array.dtype.size()
    }

    /// `chunk` counts 16 bytes.
    pub fn at(&self, k: &Builder, row: impl Into<Expr>, chunk: impl Into<Expr>) -> Element {
        let Element { array, offset } = &self.0;
        array.at(offset + row.into() * self.width(k) + chunk.into() * (CHUNK_BYTES / array.dtype.size()))
    }

    pub fn slices(&self, k: &Builder) -> usize {
        self.width(k) * self.0.array.dtype.size() / SLICE_BYTES
    }
}

impl<'a> Sums<'a> {
    /// Its contents are undefined.
    pub fn new(k: &'a Builder, factors: DType, lane: &Expr, bands: usize, columns: usize) -> Self {
        let bands = (0..bands).map(|_| k.private(summed_as(factors), columns / 2)).collect();
        Self { k, factors, lane: lane.clone(), bands, columns }
    }

    pub fn zeroed(k: &'a Builder, factors: DType, lane: &Expr, bands: usize, columns: usize) -> Self {
        let sums = Self::new(k, factors, lane, bands, columns);
        for &band in &sums.bands {
            (0..columns / 2).for_each(|slot| k.store(band, slot, Val::constant(Ty::new(band.dtype, 1), 0)));
        }
        sums
    }

    pub fn add(&self, other: &Self) {
        for (&own, &other) in self.bands.iter().zip(&other.bands) {
            (0..self.columns / 2)
                .for_each(|at| self.k.store(own, at, self.k.load(own, at, 1) + self.k.load(other, at, 1)));
        }
    }

    /// The thread's upper or lower row within a band.
    pub fn row(&self, half: usize) -> Expr {
        self.lane.floor_div(4) + 8 * half
    }

    /// Where the sum of a row and of the thread's column number `column` lies in its band.
    pub fn slot(half: usize, column: usize) -> usize {
        column / 2 * 4 + half * 2 + column % 2
    }

    /// The position in the tile of the thread's column number `column`.
    pub fn column(&self, column: usize) -> Expr {
        self.lane.modulo(4) * 2 + column / 2 * 8 + column % 2
    }

    /// The thread's rows, as a band and a half of it.
    pub fn rows(&self) -> impl Iterator<Item = (usize, usize)> + use<> {
        (0..self.bands.len()).flat_map(|band| [(band, 0), (band, 1)])
    }

    /// A row's sums as vectors of `run`, which alternate with those of the row's three other threads. A run of 8
    /// needs [`interleaved`] columns; otherwise it is 2.
    pub fn runs(&self, band: usize, half: usize, run: usize) -> impl Iterator<Item = Val> {
        (0..self.columns / 4 / run).map(move |number| {
            let sum = |at: usize| self.k.load(self.bands[band], Self::slot(half, number * run + at), 1);
            Val::pack((0..run).map(sum).collect())
        })
    }

    /// One slice of a band's left operand.
    pub fn left_fragment(&self, left: &Rows, band: usize, slice: usize) -> Element {
        let row = left.at(self.k, self.lane.modulo(BAND) + band * BAND, self.lane.floor_div(BAND) + 2 * slice);
        self.load_matrices(row, false).at(0)
    }

    fn load_matrices(&self, row: Element, transposed: bool) -> Array {
        let fragment = self.k.private(DType::U32, 4);
        self.k.issue(Instruction::LoadMatrices { into: fragment.at(0), count: 4, row, transposed });
        fragment
    }

    /// Adds the product of a fragment for each band and one slice of `right`, which has a row for each column.
    pub fn add_slice(&self, left: &[Element], right: &Rows, slice: usize) {
        let (row, chunk) = (self.lane.modulo(8) + self.lane.floor_div(16) * 8, self.lane.floor_div(8).modulo(2));
        for pair in 0..self.columns / 16 {
            let fragment = self.load_matrices(right.at(self.k, &row + 16 * pair, &chunk + 2 * slice), false);
            self.add_pair(left, fragment, pair);
        }
    }

    /// Like [`Self::add_slice`] for 16-bit operands whose rows run along the columns. `right` holds as many columns
    /// as fit its rows, from number `first` on.
    pub fn add_transposed_slice(&self, left: &[Element], right: &Rows, slice: usize, first: usize) {
        let (row, chunk) = (self.lane.modulo(16) + 16 * slice, self.lane.floor_div(16));
        for pair in 0..right.slices(self.k).min((self.columns - first) / 16) {
            let fragment = self.load_matrices(right.at(self.k, &row, &chunk + 2 * pair), true);
            self.add_pair(left, fragment, first / 16 + pair);
        }
    }

    /// Adds the products with a fragment that holds one slice of 16 columns, the pair of eights with this number.
    pub fn add_pair(&self, left: &[Element], right: Array, pair: usize) {
        for (band, left) in self.bands.iter().zip(left) {
            for half in 0..2 {
                let (sums, right) = (band.at(8 * pair + 4 * half), right.at(2 * half));
                self.k.issue(Instruction::Mma { dtype: self.factors, sums, left: left.clone(), right });
            }
        }
    }

    /// Adds the product of two tiles with a warp's matrix instructions.
    pub fn add_by_warp(&self, left: &Rows, right: &Rows) {
        if self.factors == DType::F64 {
            return self.add_doubles(left, right);
        }
        for slice in 0..left.slices(self.k) {
            let fragments: Vec<_> = (0..self.bands.len()).map(|band| self.left_fragment(left, band, slice)).collect();
            self.add_slice(&fragments, right, slice);
        }
    }

    /// A lane reads two steps of the depth at once, and gives each to another instruction. Rows have 64 bytes or more.
    fn add_doubles(&self, left: &Rows, right: &Rows) {
        let (k, rounds) = (self.k, left.slices(self.k) / 2);
        for round in 0..rounds {
            let fragment = |rows: &Rows, first: usize, halves: usize| {
                let fragment = k.private(DType::F64, 2 * halves);
                for half in 0..halves {
                    let at = rows.at(k, self.row(half) + first, self.lane.modulo(4) * rounds + round);
                    let steps = k.load(at.array, at.offset, 2);
                    (0..2).for_each(|step| k.store(fragment, step * halves + half, steps.lane(step)));
                }
                fragment
            };
            let lefts: Vec<_> = (0..self.bands.len()).map(|band| fragment(left, band * BAND, 2)).collect();
            for eight in 0..self.columns / 8 {
                let right = fragment(right, 8 * eight, 1);
                for (step, (band, left)) in
                    (0..2).flat_map(|step| self.bands.iter().zip(&lefts).map(move |pair| (step, pair)))
                {
                    let (sums, left, right) = (band.at(4 * eight), left.at(2 * step), right.at(step));
                    k.issue(Instruction::Mma { dtype: DType::F64, sums, left, right });
                }
            }
        }
    }

    /// Starts one product as one of a warpgroup, whose bands have 64 rows. Unless it `adds`, it replaces the sums.
    pub fn start(&self, band: usize, [left, right]: [GroupOperand; 2], adds: bool) {
        let (dtype, columns, sums) = (self.factors, self.columns, self.bands[band].at(0));
        self.k.issue(Instruction::GroupMma { dtype, columns, sums, left, right, adds });
    }
}
