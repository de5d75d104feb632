//! Convolutions and pools.

use super::draft::{Draft, Fill};
use graph::{Binary, Reduction, Unary, Value, WindowAxis};
use tensor::{DType, Expr, Result, Shape};

/// The geometry of a sliding window.
pub struct Image {
    /// The batch and the spatial axes.
    pub sizes: Shape,
    pub window: Vec<WindowAxis>,
}

impl Image {
    pub fn new(d: &mut Draft, pixels: i64, most_stride: i64) -> Self {
        let rank = d.pick(&[1, 2, 2, 2, 2, 3]);
        let side = (pixels as f64).powf(1.0 / f64::from(rank)) as i64;
        let (is_plain, common) = (d.rng.bool(), d.pick(&[1, 1, 3, 3, 3, 5]));
        let (mut sizes, mut window) = (vec![if d.one_in(3) { d.size(3) } else { Expr::ONE }], Vec::new());
        for _ in 0..rank {
            let size = if is_plain { common } else { d.pick(&[1, 2, 3, 3, 4, 7, 9]) };
            let size = size.min(if rank == 3 { 3 } else { size });
            let stride = if is_plain { d.pick(&[1, 1, 1, 2]) } else { d.pick(&[1, 1, 2, 3]) };
            let stride = stride.min(most_stride);
            let dilation = if is_plain { 1 } else { d.pick(&[1, 1, 2, 3]) };
            let span = (size - 1) * dilation + 1;
            let [before, after] = [(); 2].map(|()| if is_plain { size / 2 } else { d.rng.i64(0..=span / 2 + 1) });
            let length = d.size_between((span - before - after).max(1), side);
            let outputs = (&length + before + after - span).floor_div(stride) + 1;
            window.push(WindowAxis { size, stride, dilation, before: before.into(), outputs });
            sizes.push(length);
        }
        Self { sizes, window }
    }

    /// Channels first, as models have them, or last.
    fn input(&self, d: &mut Draft, dtype: DType, channels: i64) -> Result<Value> {
        let mut shape = self.sizes.clone();
        if d.rng.bool() {
            shape.push(channels.into());
            return d.operand(dtype, &shape);
        }
        shape.insert(1, channels.into());
        let x = d.input(dtype, &shape, Fill::Within(1.0));
        d.g.move_axis(x, 1, shape.len() - 1)
    }

    fn convolve(self, d: &mut Draft, groups: i64, channels: i64, filters: i64) -> Result<()> {
        let dtype = if d.one_in(10) { DType::I32 } else { d.float };
        let x = self.input(d, dtype, groups * channels)?;
        let sizes: Vec<_> = self.window.iter().map(|axis| axis.size).chain([channels]).collect();
        let shape: Shape = sizes.iter().chain([&(groups * filters)]).map(|&size| size.into()).collect();
        let weights =
            if d.one_in(8) { d.operand(dtype, &shape)? } else { d.weights(dtype, &shape, sizes.iter().product()) };
        let y = d.g.conv(x, weights, self.window, groups as usize)?;
        d.output_with_epilogue(y)
    }
}

pub fn conv(d: &mut Draft) -> Result<()> {
    let (groups, channels) = (d.pick(&[1, 1, 1, 1, 2, 3]), d.pick(&[3, 40, 130, 600]));
    let [_, pixels, channels, filters] = d.budget([4 * groups, 1600, channels, 130]);
    let (image, channels, filters) = (Image::new(d, pixels, 3), d.count(channels), d.count(filters));
    image.convolve(d, groups, channels, filters)
}

/// Unstrided and with many channels, where Winograd's method pays.
pub fn wide_conv(d: &mut Draft) -> Result<()> {
    let groups = d.pick(&[1, 1, 1, 2]);
    let [_, pixels] = d.budget([20_000 * groups, 2000]);
    let mut image = Image::new(d, pixels, 1);
    while image.window.iter().all(|axis| axis.size == 1) {
        image = Image::new(d, pixels, 1);
    }
    let (channels, filters) = (d.count(48) + 16, d.count(48) + 16);
    image.convolve(d, groups, channels, filters)
}

pub fn conv_layer(d: &mut Draft) -> Result<()> {
    let (float, [pixels, channels, filters]) = (d.float, d.budget([1600, 130, 260]));
    let (image, [channels, filters]) =
        (Image::new(d, pixels, 3), [channels, filters].map(|most| d.whole_vectors(most)));
    let x = d.input(float, &[&image.sizes[..], &[channels.into()]].concat(), Fill::Within(1.0));
    let sizes: Vec<_> = image.window.iter().map(|axis| axis.size).chain([channels]).collect();
    let shape: Shape = sizes.iter().chain([&filters]).map(|&size| size.into()).collect();
    let weights = d.weights(float, &shape, sizes.iter().product());
    let y = d.g.conv(x, weights, image.window, 1)?;
    d.output_with_epilogue(y)
}

pub fn depthwise(d: &mut Draft) -> Result<()> {
    let [_, pixels, groups] = d.budget([100, 1600, 150]);
    let (image, groups, multiplier) = (Image::new(d, pixels, 3), d.count(groups), d.pick(&[1, 1, 1, 2, 3]));
    image.convolve(d, groups, 1, multiplier)
}

/// Groups of a few channels, or a few filters over many channels.
pub fn narrow_conv(d: &mut Draft) -> Result<()> {
    let [_, pixels, channels] = d.budget([200, 1600, 100]);
    let (image, few) = (Image::new(d, pixels, 2), d.pick(&[1, 2, 2, 3, 4, 4, 8]));
    let many = d.count(channels) + 16;
    if d.rng.bool() { image.convolve(d, many / few, few, few) } else { image.convolve(d, 1, many, few) }
}

/// A depthwise convolution or a pool, with a pointwise convolution before it, after it, or both.
pub fn separable(d: &mut Draft) -> Result<()> {
    let (float, sides, mut image) = (d.float, d.rng.u8(1..4), Image::new(d, 2500, 3));
    while image.window.len() != 2 || image.window[0].outputs.usual() < 16 && !d.one_in(4) {
        image = Image::new(d, 2500, 3);
    }
    let pointwise = |d: &mut Draft, x: Value, filters: i64| {
        let shape = d.g.shape(x).to_vec();
        let along =
            |size: &Expr| WindowAxis { size: 1, stride: 1, dilation: 1, before: Expr::ZERO, outputs: size.clone() };
        let weights = d.weights(float, &[Expr::ONE, Expr::ONE, shape[3].clone(), filters.into()], shape[3].usual());
        d.g.conv(x, weights, shape[1..3].iter().map(along).collect(), 1)
    };
    let activate = |d: &mut Draft, x: Value| {
        let channels = d.g.shape(x)[3].clone();
        let bias = d.weights(float, &[channels], 4);
        let x = d.g.binary(Binary::Add, x, bias)?;
        if d.one_in(3) { d.g.unary(Unary::Tanh, x) } else { d.g.binary_with(Binary::Max, x, 0) }
    };
    let (inputs, channels, filters) = (d.count(40), d.count(140) + 15, d.count(70));
    let mut x = image.input(d, float, if sides & 1 == 0 { channels } else { inputs })?;
    if sides & 1 != 0 {
        x = pointwise(d, x, channels)?;
        x = activate(d, x)?;
    }
    let taps: Vec<_> = image.window.iter().map(|axis| axis.size).collect();
    x = if d.one_in(5) {
        d.g.pool(Reduction::Sum, x, image.window)?
    } else {
        let weights = d.weights(float, &[taps[0], taps[1], 1, channels].map(Expr::from), taps[0] * taps[1]);
        d.g.conv(x, weights, image.window, channels as usize)?
    };
    if sides & 2 != 0 {
        x = activate(d, x)?;
        x = pointwise(d, x, filters)?;
    }
    d.output_with_epilogue(x)
}

/// Long lines of very few channels, and large windows.
pub fn heat_map(d: &mut Draft) -> Result<()> {
    let [_, pixels] = d.budget([300, 4000]);
    let (mut image, channels) = (Image::new(d, pixels, 1), d.count(3));
    while image.window.last().is_some_and(|line| line.outputs.usual() < 8) {
        image = Image::new(d, pixels.max(200), 1);
    }
    if channels > 1 && d.rng.bool() {
        return image.convolve(d, channels, 1, 1);
    }
    let (x, reduction) = (image.input(d, d.float, channels)?, d.pick(&[Reduction::Max, Reduction::Sum]));
    let y = d.g.pool(reduction, x, image.window)?;
    d.output_with_epilogue(y)
}

pub fn pool(d: &mut Draft) -> Result<()> {
    let [_, pixels, channels] = d.budget([100, 1600, 150]);
    let (image, channels, dtype) = (Image::new(d, pixels, 3), d.count(channels), d.number_type());
    let (x, reduction) = (image.input(d, dtype, channels)?, d.pick(&[Reduction::Max, Reduction::Sum]));
    let y = d.g.pool(reduction, x, image.window)?;
    d.output_with_epilogue(y)
}
