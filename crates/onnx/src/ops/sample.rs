//! Operators that read images at computed positions.

use super::*;
use tensor::expr::MAX_SIZE;

pub const OPS: &[OpDef] = &[
    op("AffineGrid", 20, affine_grid),
    op("DeformConv", 19, deform_conv),
    op("GridSample", 16, grid_sample).limited("At most four spatial axes."),
    op("MaxRoiPool", 1, max_roi_pool),
    op("RoiAlign", 10, roi_align),
];

/// Each combination of one tap an axis becomes a gather.
const MAX_AXES: usize = 4;

/// A pixel along one axis.
#[derive(Clone, Copy)]
struct Tap {
    /// Within the axis.
    index: Value,
    weight: Value,
    /// Where this is false, the pixel counts as zero.
    inside: Value,
}

/// The taps that interpolate at `position` along an axis of `size`, which is continued past its ends by `padding`.
fn taps(g: &mut Builder, position: Value, size: &Expr, mode: &str, padding: &str, aligned: bool) -> Result<Vec<Tap>> {
    let offsets: &[i64] = match mode {
        "nearest" => &[0],
        "cubic" | "bicubic" => &[-1, 0, 1, 2],
        _ => &[0, 1],
    };
    let (last, always) = (g.size_value(&(size - 1), DType::I64)?, g.scalar(DType::Bool, true));
    let tap = |&offset: &i64| {
        let [index, weight, inside] = formulas(g, [position, last], |[position, last]| {
            let position = position.clamp(-1e9, 1e9);
            let whole = if mode == "nearest" { position.round() } else { position.floor() };
            let (distance, at) = ((position - whole - offset).abs(), whole.cast(DType::I64) + offset);
            let weight = match offsets.len() {
                1 => position.constant(1.0),
                2 => 1.0 - distance,
                _ => resize::cubic_weight(distance, -0.75),
            };
            // The mirrors stand on the end pixels' centres if corners are aligned, and otherwise on their edges.
            let edge = i64::from(!aligned);
            let folded = at.lt(0).select(-at - edge, at) % ((last + edge) * 2);
            let index = if padding == "reflection" { folded.min(last * 2 + edge - folded) } else { at.clamp(0, last) };
            [index, weight, index.eq(at)]
        })?;
        Ok(Tap { index, weight, inside: if padding == "zeros" { inside } else { always } })
    };
    offsets.iter().map(tap).collect()
}

/// Combines the weighted pixels of `image` for every choice of a tap along each of its axes between the `leading` and
/// the `trailing` ones.
fn blend(
    g: &mut Builder,
    image: Value,
    shape: &[Expr],
    (leading, loaded, trailing): (&[Coordinate], &[Value], &[Coordinate]),
    axes: &[Vec<Tap>],
    combine: Binary,
) -> Result<Value> {
    crate::limits::enforce(axes.len(), MAX_AXES, "interpolated axes")?;
    let mut choices = vec![Vec::<Tap>::new()];
    for axis in axes {
        choices =
            choices.iter().flat_map(|choice| axis.iter().map(move |&tap| [choice, &[tap][..]].concat())).collect();
    }
    let (image, mut result) = (g.widen(image)?, None);
    for choice in choices {
        let indices: Vec<_> = loaded.iter().copied().chain(choice.iter().map(|tap| tap.index)).collect();
        let pixels =
            g.gather(image, &indices, shape, |_| [leading, &vec![Coordinate::Loaded; axes.len()], trailing].concat())?;
        let term = formula(g, [pixels], |[pixel]| {
            let inside = choice.iter().fold(pixel.constant(1).cast(DType::Bool), |inside, tap| inside & tap.inside);
            inside.select(pixel, 0.0) * choice.iter().fold(pixel.constant(1.0), |weight, tap| weight * tap.weight)
        })?;
        result = Some(result.map_or(Ok(term), |result| g.binary(combine, result, term))?);
    }
    Ok(result.unwrap_or(image))
}

fn grid_sample(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let ([x, grid], aligned) = (node.inputs()?, node.attr_or("align_corners", false)?);
    let mode = node.choice("mode", &["linear", "bilinear", "nearest", "cubic", "bicubic"])?;
    let padding = node.choice("padding_mode", &["zeros", "border", "reflection"])?;
    let (sizes, image) = (g.sizes_from_rank(x, 3)?, reduce::real(g, x)?);
    let (rank, points) = (sizes.len() - 2, g.sizes_from_rank(grid, sizes.len())?);
    let grid = g.expect_shape(grid, &[&sizes[..1], &points[1..=rank], &[rank.into()]].concat())?;
    let (grid, mut axes) = (g.cast_like(grid, image)?, Vec::new());
    for (axis, size) in sizes[2..].iter().enumerate() {
        let operands = [g.narrow(grid, rank + 1, rank - 1 - axis, 1)?, g.size_value(size, g.dtype(image))?];
        let position = formula(g, operands, |[at, size]| match aligned {
            true => (at + 1.0) / 2.0 * (size - 1.0),
            false => ((at + 1.0) * size - 1.0) / 2.0,
        })?;
        axes.push(taps(g, position, size, mode, padding, aligned)?);
    }
    // With the channels last, a vector shares its position.
    let shape = [&sizes[..1], &points[1..=rank], &sizes[1..2]].concat();
    let (image, at) = (g.move_axis(x, 1, rank + 1)?, computed(&shape::axes(&shape)));
    let result = blend(g, image, &shape, (&at[..1], &[], &at[rank + 1..]), &axes, Binary::Add)?;
    Ok(g.cast_like(result, x).and_then(|result| g.move_axis(result, rank + 1, 1))?.into())
}

fn affine_grid(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let (theta, sizes) = (node.input(0)?, node.exprs(g, node.input(1)?, Sign::Size)?);
    ensure(matches!(sizes.len(), 4 | 5), || "the size must have 4 or 5 entries".into())?;
    let (rank, aligned, [batch, ..]) = (sizes.len() - 2, node.attr_or("align_corners", false)?, g.dims::<3>(theta)?);
    let matrix = g.reshape(theta, &[&[batch][..], &vec![Expr::ONE; rank], &dims![rank, rank + 1]].concat())?;
    let matrix = g.widen(matrix)?;
    let mut grid = g.pick(matrix, rank + 2, rank)?;
    for (axis, size) in sizes[2..].iter().enumerate() {
        let steps = g.positions(size, g.dtype(matrix)).and_then(|steps| g.along(steps, axis, rank + 1))?;
        let operands = [steps, g.size_value(size, g.dtype(matrix))?, g.pick(matrix, rank + 2, rank - 1 - axis)?];
        grid = formula(g, operands, |[step, size, column]| {
            let at = if aligned { step * 2.0 / (size - 1.0).max(1.0) } else { (step * 2.0 + 1.0) / size };
            (at - 1.0) * column + grid
        })?;
    }
    Ok(g.cast_like(grid, theta)?.into())
}

fn deform_conv(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let ([x, weights, offsets], groups, sets) =
        (node.inputs()?, node.count("group", 1)?, node.count("offset_group", 1)?);
    let (sizes, filters) = conv::operand_shapes(g, x, weights)?;
    let window = window::sliding(node, g, &sizes[2..], &window::kernel_of(node, &filters)?, false)?.axes;
    let outputs: Shape = window.iter().map(|axis| axis.outputs.clone()).collect();
    let (kernel, points, batch) = (shape::element_count(&filters[2..]), shape::element_count(&outputs), &sizes[0]);
    let (per_set, rank) = (g.divide(&sizes[1], sets)?, window.len());
    let (offsets, mut axes) = (g.reshape(offsets, &dims![batch, sets, 1, kernel, rank, points])?, Vec::new());
    for (at, axis) in window.iter().enumerate() {
        let regular = g.iota(&dims![kernel, points], |index| {
            axis.position(&shape::unflatten(&index[1], &outputs)[at], &shape::unflatten(&index[0], &filters[2..])[at])
        })?;
        let offset = g.pick(offsets, 4, at).and_then(|offset| g.widen(offset))?;
        let position = formula(g, [offset, regular], |[offset, regular]| offset + regular.cast(offset.dtype()))?;
        axes.push(taps(g, position, &sizes[at + 2], "linear", "zeros", false)?);
    }
    let shape = dims![batch, sets, per_set, kernel, points];
    let at = shape::axes(&shape);
    let leading = computed(&[at[0].clone(), &at[1] * &per_set + &at[2]]);
    let mut columns = blend(g, x, &shape, (&leading, &[], &[]), &axes, Binary::Add)?;
    if let Some(mask) = node.optional_input(4)? {
        let mask = g.reshape(mask, &replaced(&shape, 2, 1)).and_then(|mask| g.widen(mask))?;
        columns = g.mul(columns, mask)?;
    }
    let (depth, features, weights) = (&filters[1] * kernel, g.divide(&filters[0], groups)?, g.widen(weights)?);
    let (weights, columns) = (
        g.reshape(weights, &dims![groups, features, depth])?,
        g.reshape(columns, &dims![batch, groups, depth, points])?,
    );
    let sums = g.matmul(weights, columns)?;
    let sums = g.reshape(sums, &[&dims![batch, filters[0]][..], &outputs].concat())?;
    let bias = node.optional_input(3)?.map(|bias| g.along(bias, 1, sizes.len())).transpose()?;
    Ok(g.add_optional(sums, bias).and_then(|result| g.cast_like(result, x))?.into())
}

/// Every bin is sampled on the grid that the largest region needs, and the samples that a region lacks are masked.
fn roi_align(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let ([x, regions, images], scale) = (node.inputs()?, node.attr_or("spatial_scale", 1.0)?);
    let bins = [node.count("output_height", 1)?, node.count("output_width", 1)?];
    let (ratio, is_max) = (node.attr_or("sampling_ratio", 0_i64)?, node.choice("mode", &["avg", "max"])? == "max");
    let transform = node.choice("coordinate_transformation_mode", &["half_pixel", "output_half_pixel"])?;
    let shift = if node.opset >= 16 && transform == "half_pixel" { 0.5 } else { 0.0 };
    let (sizes, [count, _], real) = (g.dims::<4>(x)?, g.dims(regions)?, g.dtype(x).computed_as());
    let regions = g.reshape(regions, &dims![count, 4, 1, 1, 1, 1]).and_then(|regions| g.cast(regions, real))?;
    let (corners, mut axes) = (g.chunks::<4>(regions, 1)?, Vec::new());
    let mut shape = dims![count, bins[0], bins[1], 1, 1, sizes[1]];
    let (mut sampled, mut samples) = (g.scalar(DType::Bool, true), g.scalar(real, 1));
    for axis in 0..2 {
        let [start, bin, grid] = formulas(g, [corners[1 - axis], corners[3 - axis]], |corners| {
            let [start, end] = corners.map(|corner| corner * scale - shift);
            let bin = if shift == 0.0 { (end - start).max(1.0) } else { end - start } / bins[axis];
            [start, bin, if ratio > 0 { bin.constant(ratio) } else { bin.ceil().max(0.0) }]
        })?;
        shape[3 + axis] = if ratio > 0 {
            ratio.into()
        } else {
            let most = g.fold(Reduction::Max, grid, &[0, 1, 2, 3, 4, 5])?;
            let most = formula(g, [most], |[most]| most.max(1.0).cast(DType::I64))?;
            node.read_back(g, most, "samples", [1, 2, MAX_SIZE])?
        };
        let [cell, sample] =
            [1 + axis, 3 + axis].map(|at| g.positions(&shape[at], real).and_then(|x| g.along(x, at, 6)));
        let operands = [cell?, sample?, g.size_value(&sizes[2 + axis], real)?];
        let [position, exists, near] = formulas(g, operands, |[cell, sample, size]| {
            let at = cell * bin + start + (sample + 0.5) * bin / grid;
            [at.clamp(0.0, size - 1.0), sample.lt(grid), at.ge(-1.0) & at.le(size)]
        })?;
        let taps = taps(g, position, &sizes[2 + axis], "linear", "border", false)?;
        axes.push(taps.into_iter().map(|tap| Tap { inside: near, ..tap }).collect());
        (sampled, samples) = (g.and(sampled, exists)?, g.mul(samples, grid)?);
    }
    let images = g.reshape(images, &dims![count, 1, 1, 1, 1, 1]).and_then(|images| g.indices(images))?;
    let reduction = if is_max { Reduction::Max } else { Reduction::Sum };
    let (image, channel) = (g.move_axis(x, 1, 3)?, computed(&shape::axes(&shape)[5..]));
    let values = blend(g, image, &shape, (&[Coordinate::Loaded], &[images], &channel), &axes, reduction.binary())?;
    let values = formula(g, [sampled, values], |[sampled, x]| sampled.select(x, reduction.identity(real).as_f64()))?;
    let pooled = g.reduce(reduction, values, &[3, 4])?;
    let result = formula(g, [pooled, samples], |[x, n]| n.gt(0.0).select(if is_max { x } else { x / n }, 0.0))?;
    let result = g.squeeze(result, &[3, 4]).and_then(|result| g.cast_like(result, x))?;
    Ok(g.move_axis(result, 3, 1)?.into())
}

/// A masked maximum over the rows, and then one over the columns.
fn max_roi_pool(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let ([x, regions], scale) = (node.inputs()?, node.attr_or("spatial_scale", 1.0)?);
    let (sizes, [count, _], bins) = (g.dims::<4>(x)?, g.dims(regions)?, node.list("pooled_shape", 2, 1)?);
    let regions = g.reshape(regions, &dims![count, 5, 1, 1, 1]).and_then(|regions| g.cast(regions, DType::F32))?;
    let fields = g.chunks::<5>(regions, 1)?;
    let images = g.flat(fields[0]).and_then(|images| g.cast(images, DType::I64))?;
    let mut result = g.take(x, 0, images)?;
    for axis in 0..2 {
        let cells = g.positions(&bins[axis].into(), DType::F32).and_then(|cells| g.along(cells, 2 + axis, 5))?;
        let pixels = g.positions(&sizes[2 + axis], DType::F32).and_then(|pixels| g.along(pixels, 3 + axis, 5))?;
        let operands = [fields[2 - axis], fields[4 - axis], cells, pixels, g.unsqueeze(result, 2 + axis)?];
        let masked = formula(g, operands, |[start, end, cell, pixel, x]| {
            let [start, end] =
                [start * scale, end * scale].map(|at| at.lt(0.0).select((at - 0.5).ceil(), (at + 0.5).floor()));
            let (bin, pixel) = ((end - start + 1.0).max(1.0) / bins[axis], pixel - start);
            (pixel.ge((cell * bin).floor()) & pixel.lt(((cell + 1.0) * bin).ceil())).select(x, f64::NEG_INFINITY)
        })?;
        result = g.fold(Reduction::Max, masked, &[3 + axis])?;
    }
    Ok(formula(g, [result], |[x]| x.except(x.eq(f64::NEG_INFINITY), 0.0))?.into())
}
