//! The transpose of a convolution, which is also the gradient for its input.

use crate::{Builder, Value, WindowAxis};
use tensor::{Expr, Result, Shape, shape};

impl Builder {
    /// `x [N, S…, C]` and weights `[C, M / groups, K…]` give `[N, O…, M]`. `axes` is the window that is undone, with the
    /// result's sizes as its `outputs`. The groups divide `C`.
    ///
    /// Outputs whose positions leave the same remainder by the stride, their phase, use the same taps. One dense
    /// convolution computes each phase as further channels, and a view interleaves them.
    pub fn conv_transposed(&mut self, x: Value, weights: Value, axes: &[WindowAxis], groups: usize) -> Result<Value> {
        let (rank, filters) = (axes.len(), self.shape(weights).to_vec());
        let (inputs, features) = (filters[0].floor_div(groups), &filters[1]);
        let dense_axis = |axis: &WindowAxis| {
            let (size, dilation) =
                if axis.stride == 1 { (axis.size, axis.dilation) } else { ((axis.span() - 1) / axis.stride + 1, 1) };
            let before = Expr::from((size - 1) * dilation) - axis.before.floor_div(axis.stride);
            let outputs = (&axis.outputs + axis.before.modulo(axis.stride)).ceil_div(axis.stride);
            WindowAxis { size, stride: 1, dilation, before, outputs }
        };
        let dense: Vec<_> = axes.iter().map(dense_axis).collect();

        let strides = axes.iter().map(|axis| axis.stride.into());
        let channels: Shape = [groups.into()].into_iter().chain(strides).chain([features.clone()]).collect();
        let outer: Shape = dense.iter().map(|axis| axis.size.into()).chain([inputs.clone()]).collect();
        let zero = self.scalar(self.dtype(weights), 0);
        let spread = self.pad(weights, zero, &[&outer[..], &channels].concat(), |at| {
            let (taps, channel) = at.split_at(rank + 1);
            let tap = |at: usize| {
                let (axis, reversed) = (&axes[at], Expr::from(dense[at].size - 1) - &taps[at]);
                let offset = reversed * (axis.stride * dense[at].dilation) + &channel[at + 1];
                // An offset between two dilated taps is sent past the kernel's end.
                offset.floor_div(axis.dilation) + offset.modulo(axis.dilation) * axis.size
            };
            [&channel[0] * &inputs + &taps[rank], channel[rank + 1].clone()]
                .into_iter()
                .chain((0..rank).map(tap))
                .collect()
        })?;
        let spread = self.reshape(spread, &[&outer[..], &[shape::element_count(&channels)]].concat())?;
        let phases = self.conv(x, spread, dense, groups)?;

        let spatial = axes.iter().map(|axis| axis.outputs.clone());
        let shape: Shape = [self.shape(x)[0].clone()].into_iter().chain(spatial).chain([features * groups]).collect();
        self.view(phases, &shape, |at| {
            let (mut index, mut channel) = (vec![at[0].clone()], vec![at[rank + 1].floor_div(features)]);
            for (axis, at) in axes.iter().zip(&at[1..]) {
                let position = at + axis.before.modulo(axis.stride);
                index.push(position.floor_div(axis.stride));
                channel.push(position.modulo(axis.stride));
            }
            channel.push(at[rank + 1].modulo(features));
            index.push(shape::flatten(&channel, &channels));
            index
        })
    }
}
