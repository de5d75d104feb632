//! Cuts rows into parts, each of which a team goes along in tiles.

use super::shop::Worker;
use crate::collective::Tile;
use tensor::Expr;

#[derive(Clone)]
pub(super) struct Parts {
    pub rows: Expr,
    pub length: Expr,
    /// In each row. The last ones may be empty.
    pub count: i64,
    each: Expr,
}

impl Parts {
    /// Each part starts at a multiple of `step`.
    pub fn new(rows: &Expr, length: &Expr, count: i64, step: usize) -> Self {
        let each = length.ceil_div(count * step as i64) * step;
        Self { rows: rows.clone(), length: length.clone(), count, each }
    }

    pub fn units(&self) -> Expr {
        &self.rows * self.count
    }

    pub fn usual_items(&self) -> i64 {
        self.each.usual()
    }

    /// The worker's row, and its part within that.
    pub fn place(&self, w: &Worker) -> (Expr, Expr) {
        (w.k.keep_within(w.unit.floor_div(self.count), &self.rows), w.unit.modulo(self.count))
    }

    /// Runs `body` on each tile of a part, with its first position and its number of items.
    pub fn rounds(&self, tile: &Tile, part: &Expr, body: impl FnOnce(&Expr, &Expr)) {
        let (k, start) = (tile.team.k, part * &self.each);
        let left = &self.length - &start;
        let own = if self.count == 1 { left.clone() } else { left.at_most(&self.each) };
        let (rounds, is_even) = (own.ceil_div(tile.size()), left.is_multiple_of(tile.lanes as i64));
        let step = if is_even { tile.lanes } else { 1 };
        let own = k.keep_index(own.floor_div(step)) * step;
        k.repeat(&rounds, |round| {
            let done = round * tile.size();
            body(&(start + &done), &tile.count(&(own - done)));
            if !rounds.is(1) {
                tile.team.sync();
            }
        });
    }
}
