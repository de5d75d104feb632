//! Items in a team's registers: loading, storing, exchanging and scanning them.

use super::{Item, Operator, Slice, Team, join, pick};
use kernel::{Lanes, Mutable, Val};
use tensor::Expr;

/// The most partial results that each thread combines between two barriers.
const FAN_IN: usize = 16;

/// Each member holds `chunks` runs of `lanes` consecutive items. A subgroup's runs lie side by side, chunk after chunk,
/// so its accesses coalesce and its items are consecutive.
#[derive(Clone)]
pub struct Tile<'a> {
    pub team: Team<'a>,
    pub chunks: usize,
    pub lanes: usize,
}

/// Gives the fields at a position of the tile, which may differ from lane to lane.
pub type Read<'a> = &'a dyn Fn(&Expr, &Lanes) -> Item;
pub type Write<'a> = &'a dyn Fn(&Expr, &Lanes, &[Val]);

/// The combinations that precede a member's items. `None` stands for that of no items.
pub struct Prefixes {
    /// Of the earlier subgroups.
    group: Option<Item>,
    /// Within the subgroup, before each chunk.
    chunks: Vec<Option<Item>>,
    /// Of the whole tile.
    pub total: Item,
}

impl Tile<'_> {
    pub fn size(&self) -> usize {
        self.team.size * self.items()
    }

    /// Of one member.
    pub fn items(&self) -> usize {
        self.chunks * self.lanes
    }

    /// Where one of this member's items lies.
    pub fn position(&self, item: usize) -> Expr {
        let (near, rank) = (self.team.near(), self.team.rank());
        ((rank.floor_div(near) * self.chunks + item / self.lanes) * near + rank.modulo(near)) * self.lanes
            + item % self.lanes
    }

    /// How many items the tile has, if `left` are left from its start on. That must be at least one.
    pub fn count(&self, left: &Expr) -> Expr {
        let step = if left.is_multiple_of(self.lanes as i64) { self.lanes } else { 1 };
        let (steps, most) = (left.floor_div(step), self.size() / step);
        match steps.at_most(most) {
            _ if most == 1 => step.into(),
            known if known.as_const().is_some() => known * step,
            varying => self.team.k.index_of(Val::index(varying), 1, most) * step,
        }
    }

    /// The lanes that lie wholly within `count` items or beyond them, and whether wider ones need the whole tile.
    fn ragged(&self, count: &Expr) -> (Lanes, Val) {
        let is_even = count.is_multiple_of(self.lanes as i64);
        let is_whole = Val::index_below(self.size() - 1, count);
        (Lanes::new(self.team.k, if is_even { self.lanes } else { 1 }), is_whole)
    }

    /// This member's items. Those past `count` have `fills` as their first fields, and the last item's as their others.
    pub fn load(&self, count: &Expr, fills: &[Val], read: Read) -> Vec<Item> {
        let (k, (narrow, is_whole)) = (self.team.k, self.ragged(count));
        let gather = |lanes: &Lanes, count: &Expr| {
            let mut items = Vec::new();
            for first in (0..self.items()).step_by(lanes.count).map(|item| self.position(item)) {
                let (inside, last) = (k.keep(Val::index_below(&first, count)), count.floor_div(lanes.count) - 1);
                let mut fields = read(&(first.floor_div(lanes.count).at_most(last) * lanes.count + &lanes.var), lanes);
                fields.iter_mut().zip(fills).for_each(|(field, fill)| *field = k.keep(inside.select(field, fill)));
                items
                    .extend((0..lanes.count).map(|lane| fields.iter().map(|field| field.lane(lane)).collect::<Item>()));
            }
            items
        };
        let whole = || gather(&Lanes::new(k, self.lanes), &self.size().into());
        match is_whole.as_const() {
            Some(known) if known.is_true() => return whole(),
            Some(_) => return gather(&narrow, count),
            None => {}
        }
        let (statements, items) = k.block(whole);
        let slot = |field: &Val| k.mutable(field.like(0));
        let slots: Vec<Vec<Mutable>> = items.iter().map(|item| item.iter().map(slot).collect()).collect();
        let assign = |items: Vec<Item>| slots.iter().flatten().zip(items.concat()).for_each(|(slot, x)| k.set(slot, x));
        let replay = || {
            statements.into_iter().for_each(|stmt| k.push(stmt));
            assign(items);
        };
        k.branch(is_whole, replay, || assign(gather(&narrow, count)));
        slots.iter().map(|item| super::current(item)).collect()
    }

    /// Writes those of this member's items that lie within `count`.
    pub fn store(&self, count: &Expr, items: &[Item], write: Write) {
        let (k, (narrow, is_whole)) = (self.team.k, self.ragged(count));
        let scatter = |lanes: &Lanes, count: &Expr| {
            for (number, run) in items.chunks(lanes.count).enumerate() {
                let first = self.position(number * lanes.count);
                k.when(Val::index_below(&first, count), || {
                    let field = |at: usize| k.keep(Val::pack(run.iter().map(|item| item[at].clone()).collect()));
                    write(&(&first + &lanes.var), lanes, &(0..run[0].len()).map(field).collect::<Item>());
                });
            }
        };
        k.branch(is_whole, || scatter(&Lanes::new(k, self.lanes), &self.size().into()), || scatter(&narrow, count));
    }

    /// Puts each value at its position in `to`, and gives those at the positions in `from`.
    pub fn exchange(&self, through: &Slice, values: &[Val], to: &[Expr], from: &[Expr]) -> Vec<Val> {
        self.team.sync();
        values.iter().zip(to).for_each(|(value, at)| through.store(at, value));
        self.team.sync();
        from.iter().map(|at| through.load(at, values[0].dtype())).collect()
    }

    /// The first half of a scan. The operator takes the items' first fields, as many as `identity` has.
    pub fn prefixes(&self, operator: &dyn Operator, identity: &[Val], items: &[Item]) -> Prefixes {
        let (team, k, near) = (&self.team, self.team.k, self.team.near());
        let (place, mut total, mut chunks) = (team.rank().modulo(near), None, Vec::new());
        let from = |item: &Item, lane: Val| item.iter().map(|field| team.read_lane(field, &lane)).collect::<Item>();
        let behind = |distance: usize| (team.lane() - (distance * team.stride) as i64) & (team.subgroup as i64 - 1);
        for run in items.chunks(self.lanes) {
            let own = run.iter().map(|item| item[..identity.len()].to_vec());
            let mut running = own.reduce(|a, b| operator.combine_items(k, &a, &b)).expect("a run has an item");
            for distance in (0..near.ilog2()).map(|bit| 1 << bit) {
                let joined = operator.combine_items(k, &from(&running, behind(distance)), &running);
                running = pick(k, &Val::index_below(&place, distance), &running, &joined);
            }
            let earlier =
                (near > 1).then(|| pick(k, &Val::index_below(0, &place), &from(&running, behind(1)), identity));
            let last = if near > 1 { from(&running, team.lane() | ((near - 1) * team.stride) as i64) } else { running };
            chunks.push(join(k, operator, total.clone(), earlier));
            total = join(k, operator, total, Some(last));
        }

        let (mut span, mut group, mut total) = (near, None, total.expect("a tile has a chunk"));
        while span < team.size {
            let spans = team.size / span;
            let fan = (2..=FAN_IN).rfind(|&fan| spans.is_multiple_of(fan)).unwrap_or(spans);
            let (board, own) = (team.publish(&total, span), team.rank().floor_div(span));
            let mut before = identity.to_vec();
            total = board.read(own.floor_div(fan) * fan);
            for other in 1..fan {
                before = pick(k, &Val::index_below(other - 1, own.modulo(fan)), &total, &before);
                total = operator.combine_items(k, &total, &board.read(own.floor_div(fan) * fan + other));
            }
            (span, group) = (span * fan, join(k, operator, Some(before), group));
        }
        Prefixes { group, chunks, total }
    }

    /// The second half: for each item, `start` combined with the items before it, and with those up to it.
    pub fn running(
        &self,
        operator: &dyn Operator,
        start: &[Val],
        prefixes: &Prefixes,
        items: &[Item],
    ) -> Vec<[Item; 2]> {
        let k = self.team.k;
        let after = |start: &[Val], more: &Option<Item>| {
            more.as_ref().map_or(start.to_vec(), |more| operator.combine_items(k, start, more))
        };
        let (start, mut results) = (after(start, &prefixes.group), Vec::new());
        for (run, earlier) in items.chunks(self.lanes).zip(&prefixes.chunks) {
            run.iter().fold(after(&start, earlier), |before, item| {
                let through = operator.combine_items(k, &before, &item[..before.len()]);
                results.push([before, through.clone()]);
                through
            });
        }
        results
    }
}
