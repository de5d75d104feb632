//! Users' functions in kernels.

use crate::collective::{Item, Operator};
use crate::fused::elementwise;
use crate::maths::convert;
use graph::{Combiner, Graph, Op, Order};
use kernel::{Builder, Ty, Val};
use tensor::{DType, Expr};

/// Arguments and results have the types that they are computed in.
pub(super) fn call(k: &Builder, function: &Graph, arguments: &[Val]) -> Item {
    let mut known: Vec<Val> = Vec::new();
    for value in function.values() {
        let operands: Item = function.operands(value).iter().map(|operand| known[operand.index()].clone()).collect();
        known.push(match function.op(value) {
            &Op::Input(position) => k.keep(arguments[position].clone()),
            Op::Constant(number) => Val::constant(Ty::new(number.dtype().computed_as(), 1), number.get(0)),
            _ => elementwise(k, function, value, &operands),
        });
    }
    function.outputs().iter().map(|port| known[port.value.index()].clone()).collect()
}

/// Like [`call`], for arguments as they are stored. There may be more than it takes.
fn call_on_stored<'a>(k: &Builder, function: &Graph, arguments: impl IntoIterator<Item = &'a Val>) -> Val {
    let decoded = function.input_dtypes().into_iter().zip(arguments).map(|(dtype, x)| convert::decode(k, dtype, x));
    call(k, function, &decoded.collect::<Item>()).remove(0)
}

/// The key of a stored item, in an order that has keys.
pub(super) fn key(k: &Builder, order: &Order, item: &[Val]) -> Val {
    call_on_stored(k, order.function(), item)
}

/// The `u32` digit of a stored item's key that has this position, counted from the lowest.
pub(super) fn digit(k: &Builder, order: &Order, item: &[Val], position: &Expr, bits: u32) -> Val {
    let key = key(k, order, item);
    let shifted = &key >> Val::index(position * bits as usize).cast(key.dtype());
    k.keep(shifted.cast(DType::U32) & ((1_i64 << bits) - 1))
}

/// Of stored items.
pub(super) fn precedes(k: &Builder, order: &Order, a: &[Val], b: &[Val]) -> Val {
    match order {
        Order::Key { .. } => key(k, order, a).lt(key(k, order, b)),
        Order::Comparison(function) => call_on_stored(k, function, a[..order.fields()].iter().chain(b)),
    }
}

pub(super) fn identity(combiner: &Combiner) -> Item {
    let fields = combiner.dtypes().into_iter().zip(&combiner.identity);
    fields.map(|(dtype, &value)| Val::constant(Ty::new(dtype.computed_as(), 1), value)).collect()
}

impl Operator for Combiner {
    fn combine_items(&self, k: &Builder, earlier: &[Val], later: &[Val]) -> Item {
        call(k, &self.function, &[earlier, later].concat())
    }

    fn commutes(&self) -> bool {
        false
    }
}
