//! The patterns that a job can be offered as.

use super::access::{Access, Axes, Layout};
use super::anchor::Anchor;
use super::epilogue::Prefix;
use crate::Job;
use graph::Value;
use hardware::Target;
use offload::{Device, Operation, Pattern};
use tensor::{DType, Expr, Result};

/// What a GPU's pointers are a multiple of.
const GPU_ALIGNMENT: usize = 16;

pub(super) struct Offer {
    pub pattern: Pattern<Expr>,
    /// For each operand but the output, with its layout in its root unless it is copied into the plain one.
    pub reads: Vec<(Access, Option<Layout>)>,
    pub output: Output,
    /// The values that the call computes, in order.
    pub members: Vec<Value>,
    pub flops: Expr,
}

pub(super) enum Output {
    /// Within the job's destination.
    Final(Layout),
    /// In the plain layout, for a kernel that does the rest.
    Temporary,
}

/// Decides which layouts a pattern may have.
struct Rules<'a> {
    job: &'a Job<'a>,
    operation: &'a Operation,
    device: Device,
}

impl Offer {
    /// The one that leaves the least to kernels comes first.
    pub fn all(job: &Job, anchor: &Anchor, target: &Target) -> Result<Vec<Self>> {
        let (device, allows_tf32) = match target {
            Target::Cpu(_) => (Device::Cpu, false),
            Target::Cuda(gpu) => (Device::Cuda { capability: gpu.capability }, gpu.uses_tf32),
            Target::Portable(..) => return Ok(Vec::new()),
        };
        let (rules, prefixes) = (Rules { job, operation: &anchor.operation, device }, Prefix::all(job, anchor));
        let mut offers = Vec::new();
        for inputs in anchor.narrow_inputs.iter().chain([&anchor.inputs]) {
            for is_plain in [false, true] {
                let read = |(position, input): (usize, &Access)| rules.read(input, position == 1, is_plain);
                let reads = inputs.iter().enumerate().map(read).collect::<Result<Vec<_>>>()?;
                for prefix in &prefixes {
                    offers.extend(rules.offer(anchor, prefix, reads.clone(), is_plain)?);
                }
            }
        }
        offers.iter_mut().for_each(|offer| offer.pattern.allows_tf32 = allows_tf32);
        Ok(offers)
    }

    pub fn usual(&self) -> Pattern {
        self.pattern.map(|number| number.usual().max(0) as usize)
    }
}

impl Rules<'_> {
    fn is_aligned(&self, layout: &Layout, dtype: DType) -> bool {
        self.device == Device::Cpu || layout.offset.is_multiple_of((GPU_ALIGNMENT / dtype.size()) as i64)
    }

    /// Whether the layout is one that [`Operation`] promises. Only an input of a product can be `transposable`.
    fn admits(&self, axes: &Axes, layout: &Layout, is_transposable: bool) -> bool {
        let (sizes, strides) = (axes.sizes(), &layout.strides);
        let runs = |along: usize, across: usize| strides[along].is(1) && sizes[along].never_exceeds(&strides[across]);
        match self.operation {
            Operation::Product if sizes.len() == 3 => runs(2, 1) || is_transposable && runs(1, 2),
            Operation::Attention { .. } => runs(3, 2) && strides.iter().all(|stride| !stride.is(0)),
            _ => *strides == axes.plain().strides,
        }
    }

    /// A constant is always stored in the plain layout, which costs nothing.
    fn read(&self, access: &Access, is_weights: bool, is_plain: bool) -> Result<(Access, Option<Layout>)> {
        let is_free = is_weights && matches!(self.operation, Operation::Convolution { .. });
        let is_usable = |layout: &Layout| {
            let fits = match is_plain {
                true => layout.strides == access.axes.plain().strides,
                false if is_free => layout.strides.iter().all(|stride| !stride.is(0)),
                false => self.admits(&access.axes, layout, true),
            };
            fits && self.is_aligned(layout, access.dtype) && !access.is_packed(self.job)
        };
        Ok((access.clone(), access.layout_in_root(self.job)?.filter(is_usable)))
    }

    fn offer(
        &self,
        anchor: &Anchor,
        prefix: &Prefix,
        mut reads: Vec<(Access, Option<Layout>)>,
        is_plain: bool,
    ) -> Result<Option<Offer>> {
        let (job, axes, dtype) = (self.job, &anchor.output, self.job.graph.dtype(prefix.last()));
        let operand = |(access, layout): &(Access, Option<Layout>)| {
            let layout = layout.clone().unwrap_or_else(|| access.axes.plain());
            access.axes.operand(access.dtype, &layout, access.is_packed(job))
        };
        let inputs = reads.iter().map(operand).collect();
        let is_usable = |layout: &Layout, dtype| {
            let fits = if is_plain { layout.strides == axes.plain().strides } else { self.admits(axes, layout, false) };
            fits && self.is_aligned(layout, dtype)
        };
        let is_whole = prefix.last() == job.value;
        let direct = is_whole.then(|| axes.layout(&job.destination.address(&prefix.index))).flatten();
        let direct = direct.filter(|layout| is_usable(layout, dtype));
        // A temporary is dense in the anchor's order, which only members in that order can stand for.
        let position = tensor::shape::flatten(&prefix.index, job.graph.shape(prefix.last()));
        if direct.is_none() && axes.layout(&position).is_none_or(|layout| layout.strides != axes.plain().strides) {
            return Ok(None);
        }
        let output = axes.operand(dtype, direct.as_ref().unwrap_or(&axes.plain()), false);
        let mut pattern = Pattern::new(self.device, anchor.operation.clone(), inputs, output);
        (pattern.scale, pattern.activation) = (prefix.scale, prefix.activation);
        if let Some(bias) = &prefix.bias {
            reads.push(self.read(bias, false, true)?);
            pattern.bias = reads.last().map(operand);
        }
        if let Some((addend, scale)) = &prefix.addend {
            let layout = addend.layout_in_root(job)?.filter(|layout| is_usable(layout, addend.dtype));
            if layout.is_none() {
                return Ok(None);
            }
            reads.push((addend.clone(), layout));
            (pattern.addend, pattern.addend_scale) = (reads.last().map(operand), *scale);
        }
        let is_dynamic = pattern.numbers().any(|number| number.as_const().is_none());
        pattern.is_dynamic = is_dynamic;
        let (output, members) = (direct.map_or(Output::Temporary, Output::Final), prefix.members.clone());
        Ok(Some(Offer { pattern, reads, output, members, flops: anchor.flops.clone() }))
    }
}
