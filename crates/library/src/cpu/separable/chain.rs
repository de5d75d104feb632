//! Finds a depthwise convolution or a pool, with the pointwise convolutions that share its kernel.

use super::config::Config;
use crate::product::Product;
use crate::sliding::Sliding;
use graph::{Graph, Op, Value};
use hardware::Cpu;
use passes::fusion::{Fusion, Role};

pub(in crate::cpu) struct Chain<'a> {
    /// Makes the window's input.
    pub before: Option<Pointwise<'a>>,
    pub sliding: Sliding<'a>,
    /// What the window's epilogue gives.
    pub slid: Value,
    pub after: Option<Pointwise<'a>>,
}

pub(in crate::cpu) struct Pointwise<'a> {
    pub product: Product<'a>,
    /// What its epilogue gives.
    pub value: Value,
}

impl<'a> Pointwise<'a> {
    fn of(graph: &'a Graph, fusion: &Fusion, value: Value) -> Option<Self> {
        let anchor = fusion.anchored(value)?.anchor;
        let Op::Conv { window, groups: 1 } = graph.op(anchor) else { return None };
        let product = Product::of(graph, anchor);
        let is_pointwise =
            window.iter().all(|axis| axis.size == 1 && axis.stride == 1) && !product.reads_padding(graph);
        let keeps_pixels = graph.shape(product.left)[..product.rows.len()] == product.rows[..];
        (is_pointwise && keeps_pixels && fusion.is_constant(product.right)).then_some(Self { product, value })
    }
}

impl<'a> Chain<'a> {
    /// The chain that ends in a stored value, if it has more than one anchor.
    pub fn ending_in(graph: &'a Graph, fusion: &Fusion, value: Value) -> Option<Self> {
        let nested_input = |value| {
            let input = graph.operands(fusion.anchored(value)?.anchor)[0];
            fusion.is_nested(input).then_some(input)
        };
        let input = nested_input(value)?;
        let after = Pointwise::of(graph, fusion, value);
        let slid = if after.is_some() { input } else { value };
        let before = nested_input(slid).and_then(|value| Pointwise::of(graph, fusion, value));
        Some(Self { before, sliding: Sliding::of(graph, fusion.anchored(slid)?.anchor)?, slid, after })
    }

    pub fn pointwise(&self) -> impl Iterator<Item = &Pointwise<'a>> {
        self.before.iter().chain(&self.after)
    }
}

/// Nests the values between windows and pointwise convolutions, where that is estimated to save time.
pub(crate) fn nest(graph: &Graph, fusion: &mut Fusion, cpu: &Cpu) {
    let mut users = graph.users();
    graph.outputs().iter().for_each(|port| users[port.value.index()].clear());
    let mut results = vec![None; users.len()];
    for value in graph.values() {
        fusion.anchored(value).inspect(|anchored| results[anchored.anchor.index()] = Some(value));
    }
    for slid in graph.values() {
        let Some(anchor) = fusion.anchored(slid).map(|anchored| anchored.anchor) else { continue };
        let Some(sliding) = Sliding::of(graph, anchor).filter(|sliding| suits(graph, sliding, cpu)) else { continue };
        let can_nest = |value: Value| {
            let keeps_index = |member: &Value| graph.op(*member).is_elementwise();
            users[value.index()].len() == 1
                && graph.dtype(value) == sliding.dtype
                && fusion.anchored(value).is_some_and(|anchored| anchored.epilogue.iter().all(keeps_index))
        };
        let before = || {
            let before = Pointwise::of(graph, fusion, sliding.input).filter(|_| can_nest(sliding.input))?;
            let is_stored = fusion.role(graph.behind_views(before.product.left)) != Role::Inlined;
            (is_stored && before.product.dtype == sliding.dtype).then_some(before)
        };
        let after = || {
            let value = results[users[slid.index()].first().filter(|_| can_nest(slid))?.index()]?;
            Pointwise::of(graph, fusion, value).filter(|after| after.product.left == slid)
        };
        let chains = [(before(), None), (None, after()), (before(), after())].map(|(before, after)| Chain {
            before,
            sliding: sliding.clone(),
            slid,
            after,
        });
        let savings = chains.into_iter().map(|chain| (Config::saved_cycles(cpu, &chain), chain));
        if let Some((_, chain)) = savings.filter(|(saved, _)| *saved > 0.0).max_by(|a, b| a.0.total_cmp(&b.0)) {
            chain.before.iter().for_each(|before| fusion.nest(before.value));
            chain.after.iter().for_each(|_| fusion.nest(slid));
        }
    }
}

/// An image of floats, whose channels fill a vector and stay apart.
fn suits(graph: &Graph, sliding: &Sliding, cpu: &Cpu) -> bool {
    let (dtype, channels) = (sliding.dtype, sliding.channels());
    sliding.window.len() == 2
        && dtype.is_float()
        && dtype == dtype.computed_as()
        && sliding.weights != Some(sliding.input)
        && graph.shape(sliding.input).last() == Some(channels)
        && channels.as_const().is_some_and(|channels| channels as usize * dtype.size() >= cpu.vector_bytes)
}
