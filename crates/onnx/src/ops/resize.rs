//! Resize and Upsample. Source positions are exact fractions of integers, so no rounding error picks a wrong pixel.

use super::*;
use tensor::expr::MAX_SIZE;

pub const OPS: &[OpDef] = &[op("Resize", 10, resize), op("Upsample", 7, resize)];

/// The denominator of a scale that is read at run time.
const UNIT: i64 = 1 << 28;

struct Axis {
    axis: usize,
    input: Expr,
    output: Expr,
    /// The scale is `up / down`.
    up: Expr,
    down: Expr,
}

struct Method {
    mode: &'static str,
    transform: &'static str,
    rounding: &'static str,
    cubic: f64,
    antialias: bool,
    exclude_outside: bool,
}

fn resize(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let (x, is_old) = (node.input(0)?, node.opset < 11);
    let transforms = [
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_half_pixel_for_nn",
        "tf_crop_and_resize",
    ];
    let roundings = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"];
    let method = Method {
        mode: node.choice("mode", &["nearest", "linear", "bilinear", "cubic"])?,
        transform: if is_old { "asymmetric" } else { node.choice("coordinate_transformation_mode", &transforms)? },
        rounding: if is_old { "floor" } else { node.choice("nearest_mode", &roundings)? },
        cubic: node.attr_or("cubic_coeff_a", -0.75)?,
        antialias: node.attr_or("antialias", false)?,
        exclude_outside: node.attr_or("exclude_outside", false)?,
    };
    let (axes, outside_value) = (axes(node, g, x)?, node.attr_or("extrapolation_value", 0.0)?);
    let region = if is_old { None } else { node.optional_input(1)? };
    let (dtype, is_nearest) = (g.dtype(x), method.mode == "nearest");
    let real = if dtype.is_float() { dtype.computed_as() } else { DType::F32 };
    let mut result = if is_nearest { x } else { g.cast(x, real)? };
    // Lanes gather one by one along an inner axis, so that is done while the image is smallest.
    let mut steps: Vec<_> = axes.iter().enumerate().collect();
    steps.sort_by_key(|(_, each)| (each.output.usual() > each.input.usual()).then_some(std::cmp::Reverse(each.axis)));
    for (entry, axis) in steps {
        g.require(&axis.input - axis.output.at_most(1), || "an empty axis cannot be resized".into())?;
        if method.transform == "tf_crop_and_resize" {
            let region = g.reshape(region.ok_or_else(|| Error::invalid("roi is missing"))?, &dims![2, axes.len()])?;
            let bounds = g.pick(region, 1, entry)?;
            result = crop(g, result, axis, &method, bounds, outside_value)?;
        } else if axis.up == axis.down {
            continue;
        } else if is_nearest {
            result = nearest(g, result, axis, &method, is_old)?;
        } else {
            let shape = [axis.output.clone()];
            let (position, unit) = source(axis, &method, &shape::axes(&shape)[0]);
            let (whole, part) =
                (g.iota(&shape, |_| position.floor_div(&unit))?, g.iota(&shape, |_| position.modulo(&unit))?);
            let unit = g.size_value(&unit, real)?;
            let fraction = formula(g, [part], |[part]| part.cast(real) / unit)?;
            result = interpolate(g, result, axis, &method, whole, fraction)?;
        }
    }
    let rounds = !is_nearest && dtype.is_integer();
    Ok(formula(g, [result], |[x]| if rounds { x.round() } else { x }.cast(dtype))?.into())
}

fn axes(node: &Node, g: &mut Builder, x: Value) -> Result<Vec<Axis>> {
    let sizes = g.sizes(x);
    let axes = distinct_axes(&node.attr_or("axes", (0..sizes.len() as i64).collect::<Vec<_>>())?, sizes.len())?;
    let policy = node.choice("keep_aspect_ratio_policy", &["stretch", "not_larger", "not_smaller"])?;
    let given = |position| node.optional_input(position).map(|x| x.filter(|&x| !g.ty(x).element_count().is(0)));
    let (mut scales, wanted) = (given(if node.opset < 11 { 1 } else { 2 })?, given(3)?);
    if let Some(list) = node.optional_attr::<Vec<f64>>("scales")? {
        scales = Some(g.constant(Tensor::from_scalars(DType::F32, &[list.len()], list.into_iter().map(Scalar::from))?));
    }
    let list = wanted.or(scales).ok_or_else(|| Error::invalid("neither scales nor sizes are given"))?;
    let list = g.expect_shape(list, &dims![axes.len()])?;
    let mut result = Vec::new();
    for (entry, axis) in axes.into_iter().enumerate() {
        let (input, entry) = (sizes[axis].clone(), node.element(g, list, entry)?);
        let (output, up, down) = if wanted.is_some() {
            let output = node.expr(g, entry, Sign::Size)?;
            match output.exact_div(&input).filter(|factor| factor.as_const().is_some()) {
                Some(factor) => (output, factor, Expr::ONE),
                None => (output.clone(), output, input.clone()),
            }
        } else if let Some(scale) = g.as_scalar(entry) {
            let (up, down) = simplest_fraction(scale.as_f64() as f32)?;
            ((&input * up).floor_div(down), up.into(), down.into())
        } else {
            let size = g.size_value(&input, DType::F32)?;
            let [output, up] = formulas(g, [entry], |[x]| [x * size, x * UNIT as f64].map(|x| x.cast(DType::I64)))?;
            let output = node.read_back(g, output, "resized", [0, input.usual(), MAX_SIZE])?;
            (output, node.read_back(g, up, "scale", [1, UNIT, UNIT << 20])?, UNIT.into())
        };
        result.push(Axis { axis, input, output, up, down });
    }
    if wanted.is_some() && policy != "stretch" {
        keep_aspect_ratio(node, g, &mut result, if policy == "not_larger" { 1 } else { -1 })?;
    }
    Ok(result)
}

/// Gives all axes the least of their scales or, if `sign` is -1, the greatest.
fn keep_aspect_ratio(node: &Node, g: &mut Builder, axes: &mut [Axis], sign: i64) -> Result<()> {
    let Some(mut scale) = axes.first().map(|first| [first.up.clone(), first.down.clone()]) else { return Ok(()) };
    for axis in &axes[1..] {
        let replaces = is_negative(&((&axis.up * &scale[1] - &scale[0] * &axis.down) * sign));
        for (part, own) in scale.iter_mut().zip([&axis.up, &axis.down]) {
            *part = node.name_size(g, &*part + &replaces * (own - &*part))?;
        }
    }
    let [up, down] = scale;
    for axis in axes {
        axis.output = (&axis.input * &up * 2 + &down).floor_div(&down * 2);
        (axis.up, axis.down) = (up.clone(), down.clone());
    }
    Ok(())
}

/// The first convergent of the scale's continued fraction that rounds to it: what the model's author wrote, as in 3/5.
fn simplest_fraction(scale: f32) -> Result<(i64, i64)> {
    ensure((1e-6..=1e6).contains(&scale), || format!("the scale {scale} is not between 1e-6 and 1e6"))?;
    let (mut dividend, mut divisor) = ((f64::from(scale) * (1_i64 << 43) as f64) as i64, 1_i64 << 43);
    let (mut previous, mut current) = ((0, 1), (1, 0));
    while (current.0 as f64 / current.1 as f64) as f32 != scale {
        let whole = dividend / divisor;
        (dividend, divisor) = (divisor, dividend % divisor);
        (previous, current) = (current, (whole * current.0 + previous.0, whole * current.1 + previous.1));
    }
    Ok(current)
}

/// Where in the input the output `at` lies, as a numerator and a denominator.
fn source(Axis { input, output, up, down, .. }: &Axis, method: &Method, at: &Expr) -> (Expr, Expr) {
    let center = (at * 2 + 1) * down;
    match method.transform {
        "asymmetric" => (at * down, up.clone()),
        "align_corners" => (at * (input - 1), (output - 1).at_least(1)),
        "tf_half_pixel_for_nn" => (center, up * 2),
        "half_pixel_symmetric" => (center - output * down + (input - 1) * up, up * 2),
        "pytorch_half_pixel" => ((center - up) * (output - 1).at_most(1), up * 2),
        _ => (center - up, up * 2),
    }
}

fn nearest(g: &mut Builder, x: Value, axis: &Axis, method: &Method, is_old: bool) -> Result<Value> {
    let shape = replaced(g.shape(x), axis.axis, &axis.output);
    g.view(x, &shape, |at| {
        let (position, unit) = source(axis, method, &at[axis.axis]);
        let index = match method.rounding {
            // Before opset 11, shrinking rounds up.
            _ if is_old => (position + is_negative(&(&axis.up - &axis.down)) * (&unit - 1)).floor_div(unit),
            "floor" => position.floor_div(unit),
            "ceil" => position.ceil_div(unit),
            "round_prefer_ceil" => (position * 2 + &unit).floor_div(unit * 2),
            _ => (position * 2 - &unit).ceil_div(unit * 2),
        };
        replaced(at, axis.axis, index.at_least(0).at_most(&axis.input - 1))
    })
}

/// The weight of a sample at `distance` under cubic convolution with the coefficient `a`.
pub fn cubic_weight(distance: Term, a: f64) -> Term {
    let near = (distance * (a + 2.0) - (a + 3.0)) * distance * distance + 1.0;
    let far = (((distance - 5.0) * distance + 8.0) * distance - 4.0) * a;
    distance.le(1.0).select(near, distance.lt(2.0).select(far, 0.0))
}

/// A weighted sum of gathers around the positions `whole + fraction`.
fn interpolate(
    g: &mut Builder,
    x: Value,
    axis: &Axis,
    method: &Method,
    whole: Value,
    fraction: Value,
) -> Result<Value> {
    let is_cubic = method.mode == "cubic";
    let (reach, real, rank) = (if is_cubic { 2_i64 } else { 1 }, g.dtype(fraction), g.rank(x));
    let last = g.size_value(&(&axis.input - 1), DType::I64)?;
    // The index and the weight of the sample at `offset`, under a filter that is widened by `1 / shrink`.
    let tap = |g: &mut Builder, operands: [Value; 4]| {
        formulas(g, operands, |[whole, fraction, offset, shrink]| {
            let (index, distance) = ((whole + offset).clamp(0, last), (fraction - offset.cast(real)).abs() * shrink);
            let weight = if is_cubic { cubic_weight(distance, method.cubic) } else { (1.0 - distance).max(0.0) };
            [index, if method.exclude_outside { index.eq(whole + offset).select(weight, 0.0) } else { weight }]
        })
    };
    if method.antialias {
        // The number of taps follows the scale, so they lie along an axis of their own.
        let reach = (&axis.down * reach).ceil_div(&axis.up).at_least(reach);
        let offsets = g.iota(&[&reach * 2], |at| &at[0] + 1 - &reach)?;
        let scale = [g.size_value(&axis.up, real)?, g.size_value(&axis.down, real)?];
        let shrink = formula(g, scale, |[up, down]| (up / down).min(1.0))?;
        let operands = [g.unsqueeze(whole, 1)?, g.unsqueeze(fraction, 1)?, offsets, shrink];
        let [indices, weights] = tap(g, operands)?;
        let mut weights = g.reduce(Reduction::Sum, weights, &[1]).and_then(|total| g.div(weights, total))?;
        for later in 2..rank - axis.axis + 1 {
            weights = g.unsqueeze(weights, later)?;
        }
        let terms = g.take(x, axis.axis, indices).and_then(|samples| g.mul(samples, weights))?;
        return g.fold(Reduction::Sum, terms, &[axis.axis + 1]);
    }
    let (mut total, mut taps) = (g.scalar(real, 0), Vec::new());
    for offset in 1 - reach..=reach {
        let operands = [whole, fraction, g.scalar(DType::I64, offset), g.scalar(real, 1)];
        let [index, weight] = tap(g, operands)?;
        total = g.add(total, weight)?;
        taps.push((index, weight));
    }
    let mut sum = None;
    for (index, weight) in taps {
        let weight = if method.exclude_outside { g.div(weight, total)? } else { weight };
        let (samples, weight) = (g.take(x, axis.axis, index)?, g.along(weight, axis.axis, rank)?);
        let term = g.mul(samples, weight)?;
        sum = Some(g.add_optional(term, sum)?);
    }
    Ok(sum.unwrap_or(x))
}

/// Resizes the part of the axis between two `bounds`, which are fractions of it.
fn crop(g: &mut Builder, x: Value, axis: &Axis, method: &Method, bounds: Value, outside_value: f64) -> Result<Value> {
    let (bounds, steps) = (g.cast(bounds, DType::F64)?, g.positions(&axis.output, DType::F64)?);
    let ([start, end], dtype) = (g.chunks(bounds, 0)?, g.dtype(x));
    let (last, gaps) = (g.size_value(&(&axis.input - 1), DType::F64)?, g.size_value(&(&axis.output - 1), DType::F64)?);
    let [whole, fraction, outside] = formulas(g, [steps, start, end, gaps], |[step, start, end, gaps]| {
        let at = (start + (step / gaps).except(gaps.eq(0.0), step + 0.5) * (end - start)) * last;
        let whole = match method.rounding {
            _ if method.mode != "nearest" => at.floor(),
            "floor" => at.floor(),
            "ceil" => at.ceil(),
            "round_prefer_ceil" => (at + 0.5).floor(),
            _ => (at - 0.5).ceil(),
        };
        [whole.clamp(0.0, last).cast(DType::I64), (at - whole).cast(dtype), at.lt(0.0) | at.gt(last)]
    })?;
    let result = match method.mode {
        "nearest" => g.take(x, axis.axis, whole)?,
        _ => interpolate(g, x, axis, method, whole, fraction)?,
    };
    let outside = g.along(outside, axis.axis, g.rank(x))?;
    formula(g, [result, outside], |[x, outside]| x.except(outside, outside_value))
}

#[cfg(test)]
mod tests {
    #[test]
    fn scales_become_the_fractions_that_they_were_written_as() {
        for (scale, fraction) in
            [(2.0, (2, 1)), (0.6, (3, 5)), (0.7, (7, 10)), (1.0 / 3.0, (1, 3)), (1e-6, (1, 1_000_000))]
        {
            assert_eq!(super::simplest_fraction(scale).unwrap(), fraction);
        }
    }
}
