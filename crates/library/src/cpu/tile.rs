//! The register tile at the heart of every product, for any vector width and register count.

use super::{CHAINS, ceil_div};
use hardware::Cpu;
use kernel::{Builder, Mutable, Ty, Val};
use std::fmt;
use tensor::{DType, Expr};

/// Depth steps in one round of the inner loop.
pub(super) const UNROLL: i64 = 4;
/// A depth up to this is written out, and its addresses need follow no rule.
pub(super) const MAX_UNROLLED_DEPTH: i64 = 27;
/// Enough steps to pay for adding a second set of sums.
const LONG_DEPTH: i64 = 64;
/// More rows than this run out of address registers.
const MAX_ROWS: i64 = 8;
/// A last panel may repeat one in so many of all vectors.
const MOST_WASTED: i64 = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct TileShape {
    pub rows: i64,
    pub vectors: i64,
}

impl TileShape {
    /// The shape that covers `rows` by `vectors` in the fewest cycles, in panels of one width.
    pub fn choose(cpu: &Cpu, rows: &Expr, vectors: i64) -> Self {
        let cost = |tile: Self, rows| tile.column_cost(cpu, rows).saturating_mul(ceil_div(vectors, tile.vectors));
        Self::ranked_by(cpu, rows, cost)[0].1
    }

    /// Every shape with the cost of one depth step, the cheapest first. See [`Self::cost`].
    pub fn ranked(cpu: &Cpu, rows: &Expr, vectors: &Expr) -> [(i64, Self); 5] {
        Self::ranked_by(cpu, rows, |tile, rows| tile.cost(cpu, rows, vectors))
    }

    pub fn ranked_by(cpu: &Cpu, rows: &Expr, cost: impl Fn(Self, i64) -> i64) -> [(i64, Self); 5] {
        let registers = cpu.vector_registers as i64;
        let (usual, most) = (rows.usual().max(1), rows.range().1.max(1));
        let shape = |width: i64| {
            let fitting = ((registers - 1 - width) / width).clamp(1, MAX_ROWS);
            Self {
                rows: if most == usual { ceil_div(usual, ceil_div(usual, fitting)) } else { fitting },
                vectors: width,
            }
        };
        // A dynamic row count must stay fast when it is not the usual one.
        let planned = if most == usual { usual } else { usual.max(32) };
        let mut ranked = [1, 2, 3, 4, 6].map(shape).map(|tile| (cost(tile, planned), tile));
        ranked.sort_by_key(|&(cost, _)| cost);
        ranked
    }

    /// The width of the last panel of `vectors`, if it is worth code of its own.
    pub fn narrow_end(&self, vectors: &Expr) -> Option<i64> {
        let vectors = vectors.as_const().filter(|&vectors| vectors > self.vectors)?;
        let rest = vectors % self.vectors;
        (rest > 0 && (self.vectors - rest) * MOST_WASTED > vectors).then_some(rest)
    }

    /// One depth step of all the tiles that cover `rows` by `vectors`, with a narrow end if there is one.
    pub fn cost(&self, cpu: &Cpu, rows: i64, vectors: &Expr) -> i64 {
        let (panels, own) = (ceil_div(vectors.usual().clamp(1, 1 << 28), self.vectors), self.column_cost(cpu, rows));
        let Some(vectors) = self.narrow_end(vectors) else { return own.saturating_mul(panels) };
        // It takes longer to compile, so it must gain something.
        let cost = own.saturating_mul(panels - 1).saturating_add(Self { vectors, ..*self }.column_cost(cpu, rows));
        cost.saturating_add(cost / MOST_WASTED)
    }

    /// One depth step of all the tiles that cover `rows`, in hundredths of a cycle.
    pub fn column_cost(&self, cpu: &Cpu, rows: i64) -> i64 {
        let rows = rows.min(1 << 40);
        let count = ceil_div(rows, self.rows);
        let tall = (rows - count * (self.rows - 1)).max(0);
        tall * self.step_cost(cpu) + (count - tall) * Self { rows: self.rows - 1, ..*self }.step_cost(cpu)
    }

    /// One depth step, in hundredths of a cycle: two FMAs or two loads a cycle, and an FMA takes four.
    pub fn step_cost(&self, cpu: &Cpu) -> i64 {
        let bound = (self.rows * self.vectors).max(self.rows + self.vectors).max(8) * 50;
        // With few sums, any delay leaves the FMA units idle.
        let delays = (12 - self.rows * self.vectors).clamp(0, 4) * 15;
        // The right operand streams from the second-level cache, which is never quite free.
        bound + delays + 2 * self.rows + self.vectors * cpu.vector_bytes.min(32) as i64 / 2
    }
}

impl fmt::Display for TileShape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "r{}_v{}", self.rows, self.vectors)
    }
}

/// Rows cut into tiles of a full height followed by tiles one row shorter, so that none is much too small.
pub(super) struct RowTiles {
    rows: Expr,
    pub height: i64,
    pub count: Expr,
    tall: Expr,
}

impl RowTiles {
    pub fn new(rows: &Expr, height: i64) -> Self {
        let count = rows.ceil_div(height);
        Self { rows: rows.clone(), height, tall: (rows - &count * (height - 1)).at_least(0), count }
    }

    /// The first row of a tile; for the tile past the last, at least the number of rows.
    pub fn start(&self, tile: &Expr) -> Expr {
        tile * (self.height - 1) + if self.tall == self.count { tile.clone() } else { tile.at_most(&self.tall) }
    }

    /// Calls `body` with a tile's rows, once for each height that the tile may have.
    /// Where few rows leave a tile too tall, it repeats the last.
    pub fn with_rows(&self, k: &Builder, tile: &Expr, body: &dyn Fn(&[Expr])) {
        let start = k.keep_within(self.start(tile), &self.rows);
        let exact = self.rows.as_const().is_some() && self.start(&self.count) == self.rows;
        let emit = |height: i64, clamped: bool| {
            let row = |offset| {
                if clamped {
                    k.keep_within((&start + offset).at_most(&self.rows - 1), &self.rows)
                } else {
                    &start + offset
                }
            };
            body(&(0..height).map(row).collect::<Vec<_>>());
        };
        let is_tall = if self.tall == self.count { Val::boolean(true) } else { Val::index_below(tile, &self.tall) };
        let usual = self.rows.usual().max(1);
        let is_tiny =
            if usual < self.height - 1 { Val::index_below(&self.rows, usual + 1) } else { Val::boolean(false) };
        let ordinary = || k.branch(is_tall, || emit(self.height, false), || emit(self.height - 1, !exact));
        k.branch(is_tiny, || emit(usual, true), ordinary);
    }
}

/// Sums of products, a register for each row and vector.
pub(super) struct Tile<'a> {
    k: &'a Builder,
    pub sums: Vec<Vec<Mutable>>,
    /// What each lane of the operands holds several of, if it does.
    pub factors: Option<[DType; 2]>,
}

impl<'a> Tile<'a> {
    pub fn zeroed(k: &'a Builder, ty: Ty, rows: usize, vectors: i64) -> Self {
        let sums = (0..rows).map(|_| (0..vectors).map(|_| k.mutable(Val::constant(ty, 0))).collect()).collect();
        Self { k, sums, factors: None }
    }

    /// Adds `left(row, step) * right(step, vector)` over `depth` steps. `each_round` sees each unrolled round's number.
    pub fn multiply(
        &self,
        depth: &Expr,
        left: &dyn Fn(usize, &Expr) -> Val,
        right: &dyn Fn(&Expr, usize) -> Val,
        each_round: &dyn Fn(&Expr),
    ) {
        let k = self.k;
        let step_into = |tile: &Self, at: Expr| {
            let vectors: Vec<_> = (0..self.sums[0].len()).map(|vector| right(&at, vector)).collect();
            for (row, sums) in tile.sums.iter().enumerate() {
                let factor = k.keep(left(row, &at).splat(sums[0].lanes()));
                let added = |vector: &Val, sum: &Val| match self.factors {
                    Some([left, right]) => factor.bitcast(left).add_dot_products(&vector.bitcast(right), sum),
                    None => factor.fma(vector, sum),
                };
                sums.iter().zip(&vectors).for_each(|(sum, vector)| k.set(sum, added(vector, sum)));
            }
        };
        let step = |at: Expr| step_into(self, at);
        if let Some(depth @ ..=MAX_UNROLLED_DEPTH) = depth.as_const()
            && depth % UNROLL != 0
        {
            return (0..depth).for_each(|at| step(at.into()));
        }
        // For WebAssembly's stack, clang gathers all of a round's steps sum by sum, and their operands then spill.
        if !k.keeps_order.get() {
            return k.repeat(depth, step);
        }
        let rounds = depth.floor_div(UNROLL);
        // So few sums would wait for each other, so every other step goes to a second set.
        let (rows, vectors) = (self.sums.len(), self.sums[0].len());
        let is_small = rows * vectors < CHAINS as usize && depth.usual() >= LONG_DEPTH;
        let twin = is_small.then(|| Self::zeroed(k, self.sums[0][0].ty(), rows, vectors as i64));
        k.repeat(&rounds, |round| {
            each_round(&round);
            for offset in 0..UNROLL {
                step_into(twin.as_ref().filter(|_| offset % 2 == 1).unwrap_or(self), &round * UNROLL + offset);
            }
        });
        if let Some(twin) = twin {
            self.for_each(|row, vector, sum| k.set(sum, &**sum + &*twin.sums[row][vector]));
        }
        k.range(rounds * UNROLL, depth, step);
    }

    /// Gives `store` each sum with its row and vector, perhaps twice. A long `store` is written out only a few times,
    /// in a loop over the tile in memory.
    pub fn finish(&self, is_long: bool, rows: &[Expr], store: &dyn Fn(&Expr, usize, Val)) {
        if !is_long {
            return self.for_each(|row, vector, sum| store(&rows[row], vector, Val::clone(sum)));
        }
        let (k, vectors, Ty { dtype, lanes }) = (self.k, self.sums[0].len(), self.sums[0][0].ty());
        let count = (&rows[rows.len() - 1] - &rows[0] + 1).at_most(rows.len());
        let sums = k.private(dtype, rows.len() * vectors * lanes);
        self.for_each(|row, vector, sum| k.store(sums, (row * vectors + vector) * lanes, Val::clone(sum)));
        let together = (CHAINS as usize / vectors).clamp(1, rows.len());
        k.repeat(count.ceil_div(together), |group| {
            let offsets: Vec<_> = (0..together).map(|at| (&group * together + at).at_most(&count - 1)).collect();
            k.interleave(offsets.iter().flat_map(|at| (0..vectors).map(move |vector| (at, vector))), |(at, vector)| {
                store(&(&rows[0] + at), vector, k.load(sums, (at * vectors + vector) * lanes, lanes));
            });
        });
    }

    pub fn for_each(&self, mut visit: impl FnMut(usize, usize, &Mutable)) {
        for (row, sums) in self.sums.iter().enumerate() {
            sums.iter().enumerate().for_each(|(vector, sum)| visit(row, vector, sum));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_instruction_set_gets_a_tile_that_fills_its_registers() {
        for (cpu, rows, vectors) in [(Cpu::AVX2, 6, 2), (Cpu::AVX512, 8, 3), (Cpu::NEON, 8, 3)] {
            assert_eq!(TileShape::choose(&cpu, &960.into(), 48), TileShape { rows, vectors });
        }
    }

    #[test]
    fn row_tiles_cover_the_rows_exactly() {
        for rows in 1..200_i64 {
            let tiles = RowTiles::new(&rows.into(), TileShape::choose(&Cpu::AVX2, &rows.into(), 8).rows);
            assert_eq!(tiles.start(&tiles.count), rows.into());
        }
    }
}
