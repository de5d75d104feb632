//! Vectorisation by a lane variable.
//!
//! An index mentions the lane variable wherever it differs from lane to lane. It passes through any index arithmetic,
//! and only the final address decides between a scalar access, a vector access and one access for each lane.

use crate::{Array, Builder, Kind, Stmt, Ty, Val};
use tensor::{DType, Expr, Var};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Lanes {
    pub var: Var,
    pub count: usize,
    /// How many leading lanes stand for real elements, if perhaps not all do. At least one.
    pub active: Option<Expr>,
}

impl Lanes {
    pub fn new(k: &Builder, count: usize) -> Self {
        Self { var: k.counter(&count.into()), count, active: None }
    }

    pub fn scalar(k: &Builder) -> Self {
        Self::new(k, 1)
    }

    /// The lanes of vector number `vector` along an axis, and their positions. Lanes past `extent` are inactive.
    pub fn exact(&self, vector: &Expr, extent: &Expr) -> (Self, Expr) {
        let start = vector * self.count;
        let whole = extent.is_multiple_of(self.count as i64) || (&start + self.count).never_exceeds(extent);
        let active = (!whole).then(|| (extent - &start).at_most(self.count));
        (Self { active, ..self.clone() }, start + &self.var)
    }

    /// Like [`Self::exact`], but a last vector moves back to overlap its neighbour if the axis is long enough.
    /// That needs no masks, and suits work that may be done twice.
    pub fn overlapping(&self, vector: &Expr, extent: &Expr) -> (Self, Expr) {
        if extent.is_multiple_of(self.count as i64) || !Expr::from(self.count).never_exceeds(extent) {
            return self.exact(vector, extent);
        }
        (self.clone(), (vector * self.count).at_most(extent - self.count) + &self.var)
    }

    /// Positions that are not negative, moved into `0..extent`, with the lanes that stand for themselves there.
    /// Consecutive positions stay consecutive, and aligned ones aligned.
    pub fn clamped(&self, position: &Expr, extent: &Expr) -> (Self, Expr) {
        let count = self.count as i64;
        match self.consecutive(position).filter(|_| self.vary(position)) {
            _ if position.never_exceeds(extent - 1) => (self.clone(), position.clone()),
            None => (self.clone(), position.at_most(extent - 1)),
            Some(start) if start.is_multiple_of(count) => {
                let start = start.floor_div(count).at_most(extent.ceil_div(count) - 1) * count;
                let lanes = if extent.is_multiple_of(count) { self.clone() } else { self.first(&(extent - &start)) };
                (lanes, start + &self.var)
            }
            Some(start) => {
                let start = start.at_most(extent - 1);
                (self.first(&(extent - &start)), start + &self.var)
            }
        }
    }

    /// These lanes, of which at most `count` are active.
    pub fn first(&self, count: &Expr) -> Self {
        let active = self.active_count().at_most(count);
        Self { active: (!active.is(self.count as i64)).then_some(active), ..self.clone() }
    }

    pub fn vary(&self, index: &Expr) -> bool {
        index.mentions(&self.var)
    }

    pub fn active_count(&self) -> Expr {
        self.active.clone().unwrap_or(self.count.into())
    }

    /// The first lane's address, if the lanes' addresses are consecutive.
    pub fn consecutive(&self, address: &Expr) -> Option<Expr> {
        let (base, stride) = address.linear_in(&self.var)?;
        (stride.is(1) || self.count == 1).then_some(base)
    }

    /// `index` in one lane. An inactive lane repeats the last active one, so that it is safe to read.
    pub fn in_lane(&self, index: &Expr, lane: usize) -> Expr {
        index.with(&self.var, (self.active_count() - 1).at_most(lane))
    }

    /// An index as an `i64` value.
    pub fn value(&self, index: &Expr) -> Val {
        let lanes = if self.vary(index) { self.count } else { 1 };
        Val::pack((0..lanes).map(|lane| Val::index(index.with(&self.var, lane))).collect())
    }

    /// `value` in the active lanes, and `filler` in the others.
    pub fn masked(&self, value: &Val, filler: Val) -> Val {
        let Some(active) = &self.active else { return value.splat(self.count) };
        let numbers = self.value(&(&self.var).into());
        let narrow = Val::pack(numbers.kind().operands().into_iter().map(|lane| lane.cast(DType::I32)).collect());
        narrow.lt(Val::index(active).cast(DType::I32)).select(value, filler)
    }

    /// Gives a scalar if the address is the same in all lanes.
    pub fn load(&self, k: &Builder, array: Array, address: &Expr) -> Val {
        if !self.vary(address) {
            return k.load(array, address, 1);
        }
        k.keep(match self.consecutive(address) {
            Some(offset) => {
                Val::new(Ty::new(array.dtype, self.count), Kind::Load { array, offset, active: self.active.clone() })
            }
            None => Val::pack((0..self.count).map(|lane| k.load(array, self.in_lane(address, lane), 1)).collect()),
        })
    }

    pub fn store(&self, k: &Builder, array: Array, address: &Expr, value: Val) {
        if !self.vary(address) {
            return k.store(array, address, value.lane(0));
        }
        if let Some(offset) = self.consecutive(address) {
            return k.push(Stmt::Store { array, offset, value: value.splat(self.count), active: self.active.clone() });
        }
        let value = k.keep(value);
        for lane in 0..self.count {
            k.when(Val::index_below(lane, self.active_count()), || {
                k.store(array, address.with(&self.var, lane), value.lane(lane));
            });
        }
    }

    /// Builds a vector from a scalar computation for each of the active lanes.
    pub fn one_by_one(&self, k: &Builder, dtype: DType, element: impl Fn(&Expr) -> Val) -> Val {
        if k.is_gpu() {
            // An array that a loop indexes would leave the registers.
            let lanes = (0..self.count).map(|lane| element(&self.in_lane(&(&self.var).into(), lane)));
            return k.keep(Val::pack(lanes.collect()));
        }
        let stored = if dtype == DType::Bool { DType::I32 } else { dtype };
        let gathered = k.private(stored, self.count);
        if self.active.is_some() {
            k.store(gathered, 0, Val::constant(Ty::new(stored, self.count), 0));
        }
        k.repeat(self.active_count(), |lane| k.store(gathered, &lane, element(&lane).cast(stored)));
        k.keep(k.load(gathered, 0, self.count).cast(dtype))
    }
}
