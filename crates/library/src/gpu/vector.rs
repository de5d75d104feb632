//! Products with so few rows that reading the right operand is all that takes time. Each column is a reduction.

use super::Device;
use super::coded::Coded;
use super::estimate::Direction;
use super::reduce::{Layout, Outcome, Reducer, Term};
use crate::fused::{Generated, Job, Summary};
use crate::maths::convert;
use crate::product::{Product, codes_behind};
use graph::{Graph, Op, Reduction, Value};
use hardware::Gpu;
use kernel::{Mutable, Ty, Val};
use passes::quantized::Blocks;
use tensor::{Expr, Result, shape};

const MOST_ROWS: i64 = 4;

pub(super) fn handles(graph: &Graph, anchor: Value) -> bool {
    matches!(graph.op(anchor), Op::MatMul | Op::Conv { .. }) && {
        let product = Product::of(graph, anchor);
        product.row_count().usual() <= MOST_ROWS && !product.reads_padding(graph)
    }
}

pub(super) fn generate(job: &Job, gpu: &Gpu, anchor: Value) -> Result<Vec<Generated>> {
    let product = &Product::of(job.graph, anchor);
    let (dtype, rows, depth) = (product.dtype, product.row_count(), product.depth_count());
    // More rows than usual are taken in several tiles.
    let width = rows.range().1.clamp(1, MOST_ROWS) as usize;
    let columns = [&product.batch[..], &[rows.ceil_div(width), product.columns.clone()]].concat();
    let locate = |number: &Expr| {
        let mut batch = shape::unflatten(number, &columns);
        let within = batch.split_off(product.batch.len());
        Column { batch, first_row: &within[0] * width, column: within[1].clone() }
    };
    let row_index = |row: Expr| shape::unflatten(&row.at_most(&rows - 1), &product.rows);
    let summary = Summary { title: product.title(), flops: product.flops() };
    let (reduction, count) = (Reduction::Sum, shape::element_count(&columns));
    let reducer = Reducer { reduction, dtype, rows: count, length: depth.clone(), width, summary };

    let load_right = |device: &Device, at: &Term| {
        let Column { batch, column, .. } = locate(at.row);
        let index = product.right_index(&batch, &shape::unflatten(at.step, &product.depth), &column);
        device.site.load_or(product.right, &index, at.lanes, at.inside, 0)
    };
    let is_packed = job.fusion.is_constant(product.right);
    let stored = codes_behind(job.graph, product.right).map_or(dtype, |codes| job.graph.dtype(codes));
    let coded = Blocks::of(job.graph, anchor).map(|blocks| Coded::pack(job, &blocks)).transpose()?;
    let layout = if coded.is_some() {
        Layout { direction: Direction::Along, lanes: Coded::LANES }
    } else if is_packed {
        let lanes = [16, 8, 4, 2].map(|bytes| bytes / stored.size()).into_iter();
        let lanes = lanes.filter(|&lanes| lanes > 0).find(|&lanes| product.channels().is_multiple_of(lanes as i64));
        Layout { direction: Direction::Along, lanes: lanes.unwrap_or(1) }
    } else {
        reducer.survey(job, gpu, &load_right)
    };
    let packed_shape = [&product.batch[..], std::slice::from_ref(&product.columns), &product.depth].concat();
    let pack = |g: &mut graph::Builder, right| {
        let right = g.cast(right, stored)?;
        g.view(right, &packed_shape, |at| {
            let (batch, rest) = at.split_at(product.batch.len());
            product.right_index(batch, &rest[1..], &rest[0])
        })
    };
    let packed = (is_packed && coded.is_none()).then(|| job.memory.constant(product.right, &pack)).transpose()?;

    let add = |device: &Device, at: &Term, sums: &[Mutable]| {
        let (site, Column { batch, first_row, column }) = (device.site, locate(at.row));
        let step = shape::unflatten(at.step, &product.depth);
        let right = match (&coded, &packed) {
            (Some(coded), _) => coded.load(site, &column, at),
            (_, Some(packed)) => {
                let array = site.packed_at(packed, stored);
                let address = packed.address(&[&batch[..], &[column], &step].concat());
                let zero = || Val::constant(Ty::new(array.dtype, 1), 0);
                let loaded = site.k.choose(at.inside.clone(), || at.lanes.load(&site.k, array, &address), zero);
                convert::decode(&site.k, stored, &loaded).cast(dtype.computed_as())
            }
            _ => load_right(device, at),
        };
        for (offset, sum) in sums.iter().enumerate() {
            let index = product.left_index(&batch, &row_index(&first_row + offset), &step);
            let left = site.load_or(product.left, &index, at.lanes, at.inside, 0);
            site.k.set(sum, left.fma(&right, &**sum));
        }
    };
    let finish = |device: &Device, outcome: &Outcome| {
        let Column { batch, first_row, column } = locate(outcome.row);
        for (offset, sum) in outcome.totals.iter().enumerate() {
            let wanted = Val::index_below(&first_row + offset, &rows) & outcome.wanted;
            let index = product.result_index(&batch, &row_index(&first_row + offset), &column);
            device.site.store_where(wanted, &index, outcome.lanes, sum.clone());
        }
    };
    // A vector must not straddle two tiles of rows.
    let fits = layout.direction == Direction::Along || product.columns.is_multiple_of(layout.lanes as i64);
    reducer.generate(job, gpu, Layout { lanes: if fits { layout.lanes } else { 1 }, ..layout }, &add, &finish)
}

/// One column of a tile of rows.
struct Column {
    batch: Vec<Expr>,
    first_row: Expr,
    column: Expr,
}
