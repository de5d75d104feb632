//! Operators that rearrange, join or repeat whole tensors.

use super::*;

pub const OPS: &[OpDef] = &[
    op("Concat", 4, concat),
    op("DepthToSpace", 1, depth_to_space),
    op("Expand", 8, expand).limited("The length of the shape is fixed."),
    op("Flatten", 1, flatten),
    op("Identity", 1, |n, _| Ok(n.item(0)?.clone().into())),
    op("Reshape", 5, reshape).limited("The length of the shape is fixed."),
    op("SpaceToDepth", 1, space_to_depth),
    op("Squeeze", 1, squeeze).limited(FIXED_AXES),
    op("Tile", 6, tile),
    op("Transpose", 1, transpose),
    op("Unsqueeze", 1, unsqueeze).limited(FIXED_AXES),
];

fn reshape(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let (x, allow_zero) = (node.input(0)?, node.attr_or("allowzero", false)?);
    let (from, mut wanted) = (g.sizes(x), node.exprs(g, node.input(1)?, Sign::Any)?);
    crate::limits::enforce(wanted.len(), crate::limits::RANK, "axes")?;
    let is_data = |size: &Expr| size.any_var(&mut |var| var.range().0 == i64::MIN);
    let given = shape::display(&wanted);
    // For each axis, 1 if its size is to be inferred. An entry that is computed from shapes is a plain size.
    let mut inferred = Vec::new();
    for (axis, size) in wanted.iter_mut().enumerate() {
        let is_read = is_data(size);
        let is_special = is_read || size.as_const().is_some();
        inferred.push(if is_special { is_negative(size) } else { Expr::ZERO });
        if is_special {
            g.require(size.at_most(0) + 1, || format!("the shape {given} has a size below -1"))?;
            let magnitude = node.settle(g, size.at_least(0) + &inferred[axis])?;
            let copied = from.get(axis).filter(|_| !allow_zero).unwrap_or(&Expr::ZERO);
            *size = is_negative(&(&magnitude - 1)) * copied + &magnitude;
            // A size that a constant 0 copies stays what it is, and so needs no read-back.
            if is_read {
                *size = node.name_size(g, size.clone())?;
            }
        }
    }
    let count = inferred.iter().fold(Expr::ZERO, |count, flag| count + flag);
    g.require(Expr::ONE - count, || format!("the shape {given} has more than one -1"))?;
    let rest = quotient(&from, &wanted);
    for (size, flag) in wanted.iter_mut().zip(inferred) {
        *size = node.settle(g, &*size + flag * (&rest - 1))?;
    }
    Ok(g.reshape(x, &wanted)?.into())
}

/// The ratio of two element counts. Equal sizes cancel first, so that it is also defined where they are zero.
fn quotient(dividend: &[Expr], divisor: &[Expr]) -> Expr {
    let (mut dividend, mut divisor) = (dividend.to_vec(), divisor.to_vec());
    divisor.retain(|size| dividend.iter().position(|own| own == size).map(|at| dividend.remove(at)).is_none());
    let (dividend, divisor) = (shape::element_count(&dividend), shape::element_count(&divisor));
    dividend.exact_div(&divisor).unwrap_or_else(|| dividend.floor_div(divisor))
}

fn flatten(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let (x, given) = (node.input(0)?, node.attr_or("axis", 1)?);
    let sizes = g.sizes(x);
    let (outer, inner) = sizes.split_at(axis(given, sizes.len() + usize::from(given >= 0))?);
    Ok(g.reshape(x, &[outer, inner].map(shape::element_count))?.into())
}

fn squeeze(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let x = node.input(0)?;
    let ty = g.ty(x).clone();
    let Some(axes) = node.integers_at(g, 1, "axes")?.filter(|axes| !axes.is_empty()) else {
        for size in ty.shape.iter().filter(|size| !size.is(1)) {
            g.require(size.at_least(Expr::from(2) - size) - 2, || {
                format!(
                    "without axes, squeezing {ty} gives another rank when {size} is 1; fix that size with `--shape`"
                )
            })?;
        }
        return Ok(g.reshape(x, &ty.shape.into_iter().filter(|size| !size.is(1)).collect::<Shape>())?.into());
    };
    let mut shape = ty.shape.clone();
    let axes = axes.iter().map(|&each| axis(each, shape.len())).collect::<Result<Vec<_>>>()?;
    axes.iter().for_each(|&axis| shape[axis] = Expr::ONE);
    let x = g.expect_shape(x, &shape)?;
    Ok(g.squeeze(x, &axes)?.into())
}

fn unsqueeze(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let x = node.input(0)?;
    let axes = node.integers_at(g, 1, "axes")?.ok_or_else(|| Error::invalid("the axes are missing"))?;
    let mut sizes = g.sizes(x);
    crate::limits::enforce(sizes.len() + axes.len(), crate::limits::RANK, "axes")?;
    let mut axes = distinct_axes(&axes, sizes.len() + axes.len())?;
    axes.sort_unstable();
    axes.into_iter().for_each(|axis| sizes.insert(axis, Expr::ONE));
    Ok(g.reshape(x, &sizes)?.into())
}

fn transpose(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let x = node.input(0)?;
    let order = node.attr_or("perm", (0..g.rank(x) as i64).rev().collect::<Vec<_>>())?;
    Ok(g.transpose(x, &distinct_axes(&order, g.rank(x))?)?.into())
}

fn concat(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let parts = node.all_inputs()?;
    Ok(g.concat(&parts, axis(node.attr("axis")?, g.rank(parts[0]))?)?.into())
}

fn expand(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let (x, wanted) = (node.input(0)?, node.exprs(g, node.input(1)?, Sign::Size)?);
    crate::limits::enforce(wanted.len(), crate::limits::RANK, "axes")?;
    let shape = Builder::common_shape(g.shape(x), &wanted);
    // Each side must broadcast to the result.
    let other = g.filled(DType::Bool, false, &wanted)?;
    g.broadcast(other, &shape)?;
    Ok(g.broadcast(x, &shape)?.into())
}

fn tile(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let (x, repeats) = (node.input(0)?, node.exprs(g, node.input(1)?, Sign::Size)?);
    let sizes = g.sizes(x);
    ensure(repeats.len() == sizes.len(), || "there must be one count of repeats for each axis".into())?;
    let shape: Shape = sizes.iter().zip(&repeats).map(|(size, count)| size * count).collect();
    Ok(g.view(x, &shape, |at| at.iter().zip(&sizes).map(|(at, size)| at.modulo(size)).collect())?.into())
}

/// The block size, and whether the channel is the outer part of the depth.
fn blocks(node: &Node) -> Result<(i64, bool)> {
    Ok((node.count("blocksize", None)?, node.choice("mode", &["DCR", "CRD"])? == "CRD"))
}

fn depth_to_space(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let (x, (block, channel_first)) = (node.input(0)?, blocks(node)?);
    let [batch, depth, height, width] = g.dims(x)?;
    let channels = g.divide(&depth, block * block)?;
    let result = g.view(x, &dims![batch, channels, &height * block, &width * block], |at| {
        let cell = at[2].modulo(block) * block + at[3].modulo(block);
        let depth = if channel_first { &at[1] * (block * block) + cell } else { cell * &channels + &at[1] };
        vec![at[0].clone(), depth, at[2].floor_div(block), at[3].floor_div(block)]
    })?;
    Ok(result.into())
}

fn space_to_depth(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let (x, (block, channel_first)) = (node.input(0)?, blocks(node)?);
    let [batch, channels, height, width] = g.dims(x)?;
    let (height, width) = (g.divide(&height, block)?, g.divide(&width, block)?);
    let split = g.reshape(x, &dims![batch, channels, height, block, width, block])?;
    let moved = g.transpose(split, if channel_first { &[0, 1, 3, 5, 2, 4] } else { &[0, 3, 5, 1, 2, 4] })?;
    Ok(g.reshape(moved, &[batch, channels * (block * block), height, width])?.into())
}
