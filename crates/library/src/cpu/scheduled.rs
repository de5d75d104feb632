//! A nest on the CPU: its tasks, and the register tile for tensorised loops.

use super::tile::Tile;
use super::{Core, generic};
use crate::fused::{Generated, Summary};
use crate::scheduled::{Arrangement, Registers, Round, Writer};
use graph::{Nest, Unit, Value};
use hardware::Target;
use kernel::{Loop, Ty};
use std::cell::Cell;
use tensor::{Expr, Result};

type Template<'a> = &'a dyn Fn(&Core) -> Result<Summary>;

pub(super) fn generate(
    kernel: &dyn Fn(Template) -> Result<Generated>,
    anchor: Value,
    nest: &Nest,
) -> Result<Vec<Generated>> {
    let partials = Cell::new(None);
    let mut kernels = vec![kernel(&|core| {
        let loops = Arrangement::new(core.k, nest, Target::Cpu(*core.cpu))?;
        loops.define(Unit::Task, &core.k.tasks(loops.count(Unit::Task)));
        let writer = Writer::new(core.site, anchor, &loops, None)?;
        let tile = loops.tile.map(|tile| loops.tile_factors(tile).map(|factors| (tile, factors))).transpose()?;
        writer
            .write(&|round, sums| tile.is_some_and(|(tile, factors)| multiply(&writer, tile, factors, round, sums)))?;
        partials.set(writer.partials.clone());
        Ok(writer.summary())
    })?];
    if let Some(partials) = partials.take() {
        let shape = nest.result().ty().shape;
        kernels.push(kernel(&|core| {
            generic::map(core, anchor, &shape, &|site, at, lanes| partials.total(site, at, lanes))?;
            Ok(partials.summary(&shape))
        })?);
    }
    Ok(kernels)
}

/// Declines where stopping the depth early is not enough to skip the steps past the reduction's end.
fn multiply(writer: &Writer, tile: [Loop; 3], [left, right]: [Value; 2], round: &Round, sums: &Registers) -> bool {
    let [rows, columns, steps] = tile;
    let (depth, round) = writer.trimmed(steps, round);
    if !writer.is_term(&writer.point(&round)).as_const().is_some_and(|known| known.is_true()) {
        return false;
    }
    let [height, vectors] = [rows, columns].map(|each| writer.loops.schedule.extent(each).constant());
    let at = |row: usize, vector: usize| round.with(rows, row).with(columns, vector);
    let factor = |value: Value, round: Round| writer.value(value, &writer.point(&round), &round);
    let ty = Ty::new(writer.stage.dtype().computed_as(), writer.lanes().count);
    let product = Tile::zeroed(writer.k, ty, height as usize, vectors);
    product.for_each(|row, vector, sum| writer.k.set(sum, kernel::Val::clone(sums.at(&at(row, vector)))));
    product.multiply(
        &depth,
        &|row, step: &Expr| factor(left, at(row, 0).with(steps, step)),
        &|step: &Expr, vector| factor(right, at(0, vector).with(steps, step)),
        &|_| {},
    );
    product.for_each(|row, vector, sum| writer.k.set(sums.at(&at(row, vector)), kernel::Val::clone(sum)));
    true
}
