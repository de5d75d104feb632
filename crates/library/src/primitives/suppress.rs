//! Greedy suppression. A team takes a segment's items in order, and tests each against those that it has kept.
//!
//! The kept items are dealt out to the members, and each reads back only its own, so no barrier is needed.

use super::function::call;
use super::shop::{Crew, Shop, Store, constant};
use crate::maths;
use graph::{Binary, Graph, Reduction, Value};
use kernel::{Lanes, Val};
use tensor::{DType, Expr, Result};

/// Every CPU has vectors of so many `f32`.
const CPU_LANES: usize = 4;

pub(super) fn run(shop: &Shop, excludes: &Graph, operands: &[Value], flags: Store) -> Result<()> {
    let &[offsets, limits, ref fields @ ..] = operands else { unreachable!("the graph is typed") };
    let graph = shop.job.graph;
    let (segments, length) = (&graph.shape(limits)[0], &graph.shape(fields[0])[0]);
    let width = if shop.gpu.is_some() { 1 } else { CPU_LANES };
    // Each segment has room for a whole vector after its last item.
    let pitch = length + segments * width;
    let kept = shop.temporary(graph.dtype(fields[0]).computed_as(), &pitch * fields.len());
    shop.clear(&[(flags, length.clone())])?;
    let crew = Crew { shares: true, grain: shop.grain(segments, length.usual()), ..Crew::of(shop.subgroup()) };
    shop.launch("keep", segments, crew, |w| {
        let (k, team, scalar, lanes) = (w.k, &w.team, Lanes::scalar(w.k), Lanes::new(w.k, width));
        let entry = |table: Value, at: Expr| {
            let number = w.site.load(table, &[at], &scalar).cast(DType::I64);
            k.index_of(number.max(0_i64).min(Val::index(length)), 0, length)
        };
        let [start, end] = [0, 1].map(|next| entry(offsets, &w.unit + next));
        let limit = k.keep(w.owns.select(&Val::index(entry(limits, w.unit.clone())), 0_i64));
        let place = |field: usize, slot: &Expr| &pitch * field + &start + &w.unit * width + slot + &lanes.var;
        kept.array(w.site, true);

        let (next, count) = (k.mutable(Val::index(&start)), k.mutable(Val::index(0)));
        k.repeat_while(next.lt(Val::index(&end)) & count.lt(&limit), || {
            let [at, slot] = [&next, &count].map(|counter| k.index_of(Val::clone(counter), 0, length - 1));
            let item = w.site.load_each(fields, std::slice::from_ref(&at), &scalar);
            let hits = k.mutable(constant(DType::I32, 0).splat(width));
            k.repeat((&slot - team.rank()).at_least(0).ceil_div(team.size * width), |round| {
                let own = (round * team.size + team.rank()) * width;
                let earlier = (0..fields.len()).map(|field| kept.read(w.site, &place(field, &own), &lanes));
                let pair: Vec<_> = earlier.chain(item.iter().cloned()).collect();
                k.set(&hits, &*hits | call(k, excludes, &pair)[0].cast(DType::I32));
            });
            let hits = team.reduce(&Reduction::Max, &maths::across_lanes(k, Binary::Max, &hits));
            k.when(hits.equals(0_i64), || {
                k.when(Val::index(slot.modulo(team.size)).equals(Val::index(team.rank())), || {
                    // Copies fill the rest of a vector, which then needs no mask.
                    for (field, value) in item.iter().enumerate() {
                        kept.write(w.site, &place(field, &slot), &lanes, value);
                    }
                    flags.write(w.site, &at, &scalar, &Val::boolean(true));
                });
                k.set(&count, Val::index(&slot + 1));
            });
            k.set(&next, Val::index(&at + 1));
        });
    })
}
