//! Copies many ranges at once. Threads share the elements evenly, whatever the ranges' lengths.

use super::segments::{Segment, Segments};
use super::shop::{Crew, Shop, Store, Worker};
use graph::Value;
use kernel::{Lanes, Val};
use tensor::{DType, Expr, Result};

const THREADS: usize = 256;
const ELEMENTS: usize = 16 * THREADS;

pub(super) fn copy(shop: &Shop, operands: &[Value], length: &Expr, result: Store) -> Result<()> {
    let &[offsets, from, to, source, ref base @ ..] = operands else { unreachable!("the graph is typed") };
    let available = &shop.job.graph.shape(source)[0];
    let element =
        |w: &Worker, x: Value, at: &Expr| w.site.load_stored(x, std::slice::from_ref(at), &Lanes::scalar(w.k));
    let starts =
        |w: &Worker, range: &Expr| [from, to].map(|starts| w.k.keep(element(w, starts, range).cast(DType::I64)));
    for &base in base {
        shop.for_each("base", length, |w| result.store(w.site, &w.unit, &element(w, base, &w.unit)))?;
    }
    let ranges = Segments::new(shop, offsets, length, false, &|w, range, count| {
        for (start, (name, size)) in starts(w, range).iter().zip([("source", available), ("result", length)]) {
            let is_outside = start.lt(0_i64) | start.gt(Val::index(size) - count);
            w.k.when(is_outside, || w.k.fail(format!("range {{}} lies outside the {name}"), Val::index(range)));
        }
    })?;
    let tiles = length.ceil_div(ELEMENTS);
    shop.launch("copy", &tiles, Crew { grain: shop.grain(&tiles, ELEMENTS as i64), ..Crew::of(THREADS) }, |w| {
        let (k, cursor, first) = (w.k, ranges.cursor(w), &w.unit * ELEMENTS);
        let total = ranges.offset(w, &ranges.count, DType::I64).max(0_i64).min(Val::index(length));
        w.spread(&(k.index_of(total, 0, length) - &first).at_most(ELEMENTS), ELEMENTS, |at| {
            let Segment { number, start, .. } = cursor.seek(&(&first + at));
            let [from, to] = starts(w, &number).map(|own| k.keep(own + Val::index(&first + at - &start)));
            let is_within = |position: &Val, size: &Expr| position.gt(-1_i64) & position.lt(Val::index(size));
            // A GPU goes on after a failed check.
            k.when(is_within(&from, available) & is_within(&to, length), || {
                let value = element(w, source, &k.index_of(from.clone(), 0, available - 1));
                result.store(w.site, k.index_of(to.clone(), 0, length - 1), &value);
            });
        });
    })
}
