//! The positions of the few least keys of each row, by insertion. Most keys meet only the last of those so far.

use super::{Core, with_last};
use crate::fused::Summary;
use graph::Value;
use kernel::{Lanes, Val};
use tensor::{DType, Expr, Result, shape};

/// The keys are unsigned, and the order ascends.
pub(super) fn generate(core: &Core, anchor: Value) -> Result<Summary> {
    let (k, input, result) = (core.k, core.graph.operands(anchor)[0], core.graph.shape(anchor));
    let ((kept, outer), dtype) = (result.split_last().expect("a sort has an axis"), core.graph.dtype(input));
    let length = &core.graph.shape(input)[outer.len()];
    let (row, keys, positions) = (k.scratch(dtype, length), k.scratch(dtype, kept), k.scratch(DType::I64, kept));
    core.parallel(outer, 3 * length.usual() + 100 * kept.usual(), &|outer| {
        core.for_vectors(dtype, length, |lanes, at| {
            lanes.store(k, row, at, core.site.load(input, &with_last(outer, at), lanes));
        });
        k.repeat(length * kept.at_most(1), |position| {
            let key = k.load(row, &position, 1);
            let is_before = |slot: &Expr| key.lt(k.load(keys, slot, 1));
            let enters = k.choose(Val::index_below(&position, kept), || Val::boolean(true), || is_before(&(kept - 1)));
            k.when(enters, || {
                let hole = k.mutable(Val::index(position.at_most(kept - 1)));
                let slot = || k.index_of(Val::clone(&hole), 0, kept - 1);
                let passes = || k.choose(hole.gt(0_i64), || is_before(&(slot() - 1)), || Val::boolean(false));
                let goes_on = k.mutable(passes());
                k.repeat_while(Val::clone(&goes_on), || {
                    let slot = slot();
                    [keys, positions].into_iter().for_each(|array| k.store(array, &slot, k.load(array, &slot - 1, 1)));
                    k.set(&hole, Val::index(slot - 1));
                    k.set(&goes_on, passes());
                });
                let slot = slot();
                k.store(keys, &slot, key.clone());
                k.store(positions, slot, Val::index(&position));
            });
        });
        k.repeat(kept, |at| core.site.store(&with_last(outer, &at), &Lanes::scalar(k), k.load(positions, &at, 1)));
    })?;
    Ok(Summary::new("first", result, shape::element_count(core.graph.shape(input))))
}
