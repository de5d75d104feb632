//! What the threads of a team do together within a kernel, for any operator and any width of subgroup.
//!
//! Every thread of the block must take part in each call. The order of the steps is fixed, so results repeat. Each call
//! has shared memory of its own: a loop around one needs a [`Team::sync`] before its next round.

mod memory;
mod merge;
mod rank;
mod tile;

use crate::maths::{self, convert};
use graph::Reduction;
use kernel::{Array, Builder, Instruction, Mutable, Ty, Val};
pub(crate) use memory::{Slice, from_word, to_word, word_for};
pub(crate) use merge::{Pair, Precedes, Runs};
pub(crate) use rank::{digit_bits, ranking_bytes};
use tensor::{DType, Expr};
pub use tile::{Prefixes, Tile};

/// With more partial results than this, a subgroup's threads share the work of combining them.
const MOST_SERIAL_PARTIALS: usize = 8;

/// The fields of one item.
pub type Item = Vec<Val>;

/// An associative operator.
pub trait Operator {
    fn combine_items(&self, k: &Builder, earlier: &[Val], later: &[Val]) -> Item;
    fn commutes(&self) -> bool;

    /// For items of one field.
    fn combine(&self, k: &Builder, earlier: &Val, later: &Val) -> Val {
        self.combine_items(k, std::slice::from_ref(earlier), std::slice::from_ref(later)).remove(0)
    }
}

/// It takes each field by itself.
impl Operator for Reduction {
    fn combine_items(&self, k: &Builder, earlier: &[Val], later: &[Val]) -> Item {
        earlier.iter().zip(later).map(|(a, b)| maths::binary(k, self.binary(), a, b)).collect()
    }

    fn commutes(&self) -> bool {
        true
    }
}

/// Combines those of the two that there are.
fn join(k: &Builder, operator: &dyn Operator, earlier: Option<Item>, later: Option<Item>) -> Option<Item> {
    match (earlier, later) {
        (Some(earlier), Some(later)) => Some(operator.combine_items(k, &earlier, &later)),
        (earlier, later) => earlier.or(later),
    }
}

/// One of two items, field by field.
pub(crate) fn pick(k: &Builder, condition: &Val, if_true: &[Val], if_false: &[Val]) -> Item {
    if_true.iter().zip(if_false).map(|(a, b)| k.keep(condition.select(a, b))).collect()
}

/// Whatever the fields hold when the result is evaluated.
pub(crate) fn current(fields: &[Mutable]) -> Item {
    fields.iter().map(|field| Val::clone(field)).collect()
}

/// The threads that work together: a part of a subgroup, a subgroup, or several.
#[derive(Clone)]
pub struct Team<'a> {
    pub k: &'a Builder,
    /// The threads that can read each other's registers: a power of two, and 1 on a device without shuffles.
    pub subgroup: usize,
    pub block_threads: usize,
    /// This thread's number in the block.
    pub thread: Expr,
    /// `size * stride` divides the block, and is a power of two or a whole number of subgroups.
    pub size: usize,
    /// The distance between members, a power of two. The threads between them belong to other teams.
    pub stride: usize,
}

impl Team<'_> {
    /// This thread's position among the members.
    pub fn rank(&self) -> Expr {
        self.thread.floor_div(self.stride).modulo(self.size)
    }

    /// Holds in the first member only.
    pub fn leads(&self) -> Val {
        Val::index_below(self.rank(), 1)
    }

    /// Orders the members' accesses to shared memory.
    pub fn sync(&self) {
        if self.size > 1 {
            self.k.issue(if self.size > self.near() { Instruction::SyncBlock } else { Instruction::SyncWarp });
        }
    }

    /// Gives every member the combination of all members' values.
    pub fn reduce(&self, operator: &dyn Operator, value: &Val) -> Val {
        self.reduce_each(operator, std::slice::from_ref(value)).remove(0)
    }

    /// The same for items of several fields.
    pub fn reduce_each(&self, operator: &dyn Operator, item: &[Val]) -> Item {
        let (near, groups) = (self.near(), self.size / self.near());
        let item = self.butterfly(operator, item, near);
        if groups == 1 {
            return item;
        }
        if self.subgroup == 1 && groups > 2 * MOST_SERIAL_PARTIALS && groups.is_power_of_two() {
            return self.reduce_in_two_rounds(operator, &item);
        }
        let sharers = if groups > MOST_SERIAL_PARTIALS && groups.is_power_of_two() { near.min(groups) } else { 1 };
        let (each, board) = (groups / sharers, self.publish(&item, near));
        let partial = |at: usize| board.read(self.rank().modulo(sharers) * each + at);
        let share = (1..each).fold(partial(0), |total, at| operator.combine_items(self.k, &total, &partial(at)));
        self.butterfly(operator, &share, sharers)
    }

    /// Without shuffles, runs of members are combined first and then their totals, so that none reads every item.
    fn reduce_in_two_rounds(&self, operator: &dyn Operator, item: &[Val]) -> Item {
        let span = 1 << self.size.ilog2().div_ceil(2);
        let combine = |board: Board, first: Expr, count: usize| {
            let partial = |at: usize| board.read(&first + at);
            (1..count).fold(partial(0), |total, at| operator.combine_items(self.k, &total, &partial(at)))
        };
        let run = combine(self.publish(item, 1), self.rank().floor_div(span) * span, span);
        combine(self.publish(&run, span), Expr::ZERO, self.size / span)
    }

    /// How many members lie in one subgroup.
    pub fn near(&self) -> usize {
        self.size.min((self.subgroup / self.stride).max(1))
    }

    /// This thread's `i32` number in its subgroup.
    pub fn lane(&self) -> Val {
        Val::index(self.thread.modulo(self.subgroup)).cast(DType::I32)
    }

    fn read_lane(&self, value: &Val, lane: &Val) -> Val {
        self.k.keep(Val::pack((0..value.lanes()).map(|at| self.k.from_lane(&value.lane(at), lane)).collect()))
    }

    /// Combines each run of `count` members, which lie in one subgroup.
    fn butterfly(&self, operator: &dyn Operator, item: &[Val], count: usize) -> Item {
        let (k, item) = (self.k, item.iter().map(|field| self.k.keep(field.clone())).collect());
        (0..count.ilog2()).map(|bit| (self.stride << bit) as i64).fold(item, |own: Item, distance| {
            let other: Item = own.iter().map(|field| self.read_lane(field, &(self.lane() ^ distance))).collect();
            let is_first = Val::boolean(operator.commutes()) | (self.lane() & distance).equals(0_i64);
            operator.combine_items(k, &pick(k, &is_first, &own, &other), &pick(k, &is_first, &other, &own))
        })
    }

    /// Puts the item of the last of each `span` members in shared memory.
    fn publish(&self, item: &[Val], span: usize) -> Board<'_> {
        let k = self.k;
        let array =
            |field: &Val| k.shared(convert::stored_as(field.dtype()), self.block_threads / span * field.lanes());
        let board = Board { team: self, span, fields: item.iter().map(|field| (array(field), field.ty())).collect() };
        k.when(Val::index_below(span as i64 - 2, self.rank().modulo(span)), || {
            for (field, (array, _)) in item.iter().zip(&board.fields) {
                k.store(*array, board.slot(self.rank().floor_div(span)) * field.lanes(), field.cast(array.dtype));
            }
        });
        k.issue(Instruction::SyncBlock);
        board
    }
}

/// An item from each `span` of a team's members.
struct Board<'a> {
    team: &'a Team<'a>,
    span: usize,
    fields: Vec<(Array, Ty)>,
}

impl Board<'_> {
    fn slot(&self, number: Expr) -> Expr {
        let Team { thread, size, stride, .. } = self.team;
        (thread.floor_div(size * stride) * (size / self.span) + number) * *stride + thread.modulo(*stride)
    }

    fn read(&self, number: Expr) -> Item {
        let (k, slot) = (self.team.k, self.slot(number));
        self.fields
            .iter()
            .map(|&(array, ty)| k.keep(k.load(array, &slot * ty.lanes, ty.lanes).cast(ty.dtype)))
            .collect()
    }
}
