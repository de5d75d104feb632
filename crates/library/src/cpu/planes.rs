//! Pools and depthwise convolutions of very few channels, such as a heat map's or a picture's.
//!
//! Vectors run along a line of one channel, which is first copied and padded.

use super::Core;
use crate::fused::Summary;
use crate::sliding::Sliding;
use kernel::{Array, Lanes, Ty, Val};
use tensor::{Expr, Result};

pub(super) fn handles(sliding: &Sliding, lanes: usize) -> bool {
    let line = sliding.line();
    sliding.channels().never_exceeds(lanes / 2 - 1)
        && sliding.dtype != tensor::DType::Bool
        && line.stride == 1
        && line.outputs.usual() >= lanes as i64
        && line.before.is_nonnegative()
}

pub(super) fn generate(core: &Core, sliding: &Sliding) -> Result<Summary> {
    let (k, site, line, dtype) = (core.k, core.site, sliding.line(), sliding.dtype);
    let (input, lines) = (core.graph.shape(sliding.input), &sliding.result[..sliding.window.len()]);
    let (count, length) = (core.lane_count(dtype), &line.outputs + line.span() - 1);
    let [padded, sums] = [&length, &line.outputs].map(|length| k.scratch(dtype.computed_as(), length + count));
    let clear = |array: Array, length: &Expr| {
        let identity = Val::constant(Ty::new(array.dtype, count), sliding.reduction.identity(dtype));
        k.repeat(length.ceil_div(count), |vector| k.store(array, vector * count, identity.clone()));
    };
    let copied = (&length - &line.before).at_most(&input[lines.len()]).at_least(0);
    let cycles = line.outputs.usual() * (sliding.taps() + 8) / count as i64;
    core.parallel(&[lines, std::slice::from_ref(sliding.channels())].concat(), cycles, &|index| {
        let index: Vec<_> = index.iter().map(|at| k.keep_index(at.clone())).collect();
        let (index, channel) = (&index[..lines.len()], &index[lines.len()]);
        clear(padded, &length);
        clear(sums, &line.outputs);
        let add_line = |pixel: &[Expr], taps: &[Expr]| {
            core.for_vectors(dtype, &copied, |lanes, at| {
                let x =
                    site.load(sliding.input, &[pixel, &[at.clone(), sliding.input_channel(channel)]].concat(), lanes);
                lanes.store(k, padded, &(at + &line.before), x);
            });
            k.repeat(line.outputs.ceil_div(count), |vector| {
                let sum = k.mutable(k.load(sums, &vector * count, count));
                k.repeat(line.size, |tap| {
                    let at = [taps, &[tap.clone(), Expr::ZERO, channel.clone()]].concat();
                    let weight = sliding.weights.map(|weights| site.load(weights, &at, &Lanes::scalar(k)));
                    let x = k.load(padded, &vector * count + tap * line.dilation, count);
                    sliding.accumulate(k, &sum, &x, weight.as_ref());
                });
                k.store(sums, &vector * count, Val::clone(&sum));
            });
        };
        k.nest(&sliding.outer().iter().map(|axis| axis.size.into()).collect::<Vec<_>>(), &|taps| {
            let pixel = sliding.input_line(index, taps);
            k.when(sliding.has_line(core.graph, &pixel), || add_line(&pixel, taps));
        });
        core.for_vectors(dtype, &line.outputs, |lanes, at| {
            site.store(&[index, &[at.clone(), channel.clone()]].concat(), lanes, lanes.load(k, sums, at));
        });
    })?;
    let Summary { title, flops } = sliding.summary();
    Ok(Summary { title: format!("{title} planes"), flops })
}
