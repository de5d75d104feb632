//! Matrix products and convolutions.

mod blocks;
mod config;
mod depth;
mod direct;
mod dots;
mod halo;
mod layout;
mod left;
mod masks;
mod matrix;
mod method;
mod right;
mod stream;
mod winograd;
mod words;

use super::Core;
use super::split::Split;
use crate::fused::{Generated, Job, Summary};
use crate::product::Product;
pub(super) use config::usual;
use graph::{Reduction, Value};
use hardware::Cpu;
use layout::Layout;
use method::Method;
pub(super) use method::{CHANGE_HANDICAP, near};
use passes::quantized::Blocks;
pub(super) use right::Panels;
use tensor::Result;

/// One kernel, or two where tasks share the depth.
pub(super) fn generate(job: &Job, cpu: &Cpu, anchor: Value) -> Result<Vec<Generated>> {
    if let Some(weights) = Blocks::of(job.graph, anchor) {
        return Ok(vec![Core::generate(job, cpu, |core| {
            blocks::generate(core, &Product::of(core.graph, anchor), &weights)
        })?]);
    }
    let mut unfinished = None;
    let first = Core::generate(job, cpu, |core| {
        let product = Product::of(core.graph, anchor);
        let packed = words::pack(core, &product).unwrap_or_else(|| product.clone());
        let problem = method::problem_name(core, &product, &packed);
        let method = job.choose(problem.clone(), Method::candidates(core, &product, &packed));
        let split = Split::new(job, anchor, method.parts(), Reduction::Sum);
        let flops = match &method {
            Method::Direct(config) => direct::generate(core, &packed, *config, &split)?,
            Method::Transposed(config) => direct::generate(core, &product.transposed(), *config, &split)?,
            Method::Matrix(config) => matrix::generate(core, &packed, *config).map(|()| product.flops())?,
            Method::Dots(config) => dots::generate(core, &product, *config, &split).map(|()| product.flops())?,
            Method::Winograd(tiling) => winograd::generate(core, &product, tiling)?,
        };
        let title = format!("{problem} {method}");
        unfinished = Some(split);
        Ok(Summary { title, flops })
    })?;
    unfinished.expect("the template ran").finish(job, cpu, first)
}
