//! oneDNN: products and convolutions on the CPU, with their epilogues as post-ops.

mod api;
mod primitive;

use crate::binding::{Owned, unclaimed};
use crate::layout::{channels_second, copy_addend, has_epilogue, signed, window_lists};
use api::*;
use offload::{Activation, Call, Claim, Device, Library, Operand, Operation, Pattern, Routine};
use primitive::{Primitive, Reordered};
use std::ptr::null_mut;
use std::sync::Arc;
use tensor::{DType, Result};

pub struct OneDnn;

impl Library for OneDnn {
    fn name(&self) -> &str {
        "onednn"
    }

    /// Which 16-bit types it has depends on the CPU and the version, so it is asked about them if it is installed.
    fn claim(&self, pattern: &Pattern) -> Option<Claim> {
        let is_described = || VENDOR.api().ok().is_none_or(|api| Description::new(api, pattern).is_ok());
        (is_expressible(pattern) && (pattern.inputs[0].dtype == DType::F32 || is_described())).then(Claim::default)
    }

    fn open(&self) -> Result<()> {
        VENDOR.api().map(drop)
    }

    unsafe fn prepare(&self, pattern: &Pattern, call: &Call) -> Result<Box<dyn Routine>> {
        if !is_expressible(pattern) {
            return Err(unclaimed(VENDOR.title));
        }
        let api = VENDOR.api()?;
        let _threads = api.limit_threads(call.threads);
        let Description { primitive, source, weights, bias, output } = Description::new(api, pattern)?;
        // SAFETY: the descriptors are those that were just made, and the caller vouches for the weights.
        unsafe {
            let empty = |descriptor: &Owned| api.memory(descriptor.handle, null_mut());
            let (given, wanted) =
                (weights.handle, (api.f.dnnl_primitive_desc_query_md)(primitive.handle, QUERY_WEIGHTS, 0));
            let arranged = match (api.f.dnnl_memory_desc_equal)(given, wanted) {
                0 if pattern.inputs[1].is_constant => {
                    Arranged::Once(Reordered::shared(api, call.inputs[1], given, wanted)?)
                }
                0 => Arranged::EachTime(Primitive::reorder(api, given, wanted)?, api.memory(wanted, ALLOCATE)?),
                _ => Arranged::Already,
            };
            Ok(Box::new(Prepared {
                api,
                pattern: pattern.clone(),
                primitive: Primitive::new(api, &primitive)?,
                source: empty(&source)?,
                weights: empty(&weights)?,
                arranged,
                bias: bias.as_ref().map(empty).transpose()?,
                output: empty(&output)?,
            }))
        }
    }
}

fn is_expressible(pattern: &Pattern) -> bool {
    use DType::*;
    let ([source, weights], output) = ([0, 1].map(|input| pattern.inputs[input].dtype), pattern.output.dtype);
    let is_typed = match (source, weights) {
        // Without VNNI its sums of pairs saturate at 16 bits.
        (I8 | U8, I8) => output == I32 && !has_epilogue(pattern) && has_exact_bytes(),
        _ => matches!(source, F32 | BF16 | F16) && [source, F32].contains(&output),
    };
    let is_known = match &pattern.operation {
        Operation::Product => true,
        Operation::Convolution { windows, .. } => (1..=3).contains(&windows.len()),
        _ => false,
    };
    // The scale is a post-op, and those follow the bias.
    pattern.device == Device::Cpu
        && is_known
        && is_typed
        && pattern.bias.iter().all(|bias| pattern.scale == 1.0 && [F32, source].contains(&bias.dtype))
        && pattern.addend.iter().all(|addend| addend.dtype == output)
        && matches!(pattern.activation, None | Some(Activation::Relu | Activation::Gelu))
}

fn has_exact_bytes() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx512vnni") || is_x86_feature_detected!("avxvnni");
    #[cfg(not(target_arch = "x86_64"))]
    true
}

/// The descriptors of a primitive, and of its operands as the engine has them.
struct Description {
    primitive: Owned,
    source: Owned,
    weights: Owned,
    bias: Option<Owned>,
    output: Owned,
}

impl Description {
    fn new(api: &Api, pattern: &Pattern) -> Result<Self> {
        let (f, is_product) = (&api.f, pattern.operation == Operation::Product);
        // One matrix has better kernels than a batch of one.
        let skipped = usize::from(pattern.output.sizes[0] == 1);
        let axes = |x: &Operand| {
            let [mut sizes, mut strides] = [&x.sizes, &x.strides]
                .map(|list| if is_product { signed(&list[skipped..]) } else { channels_second(list) });
            if is_product && strides[0] == 0 {
                (sizes[0], strides[0]) = (1, (sizes[1] * strides[1]).max(sizes[2] * strides[2]));
            }
            [sizes, strides]
        };
        let describe = |x: &Operand, [sizes, strides]: &[Vec<i64>; 2]| api.describe(x.dtype, sizes, Some(strides));
        let (left, right, mut weight_axes) = (&pattern.inputs[0], &pattern.inputs[1], axes(&pattern.inputs[1]));
        if let Operation::Convolution { groups: groups @ 2.., .. } = pattern.operation {
            let [sizes, strides] = &mut weight_axes;
            sizes[0] /= groups as i64;
            strides.insert(0, strides[0] * sizes[0]);
            sizes.insert(0, groups as i64);
        }
        let (source, output) = (describe(left, &axes(left))?, describe(&pattern.output, &axes(&pattern.output))?);
        let is_free = right.is_constant || !is_product;
        let wanted = api.describe(right.dtype, &weight_axes[0], (!is_free).then_some(&weight_axes[1]))?;
        let bias = pattern.bias.as_ref().map(|bias| {
            let (outer, length) = (if is_product { 2 - skipped } else { 0 }, bias.sizes[0] as i64);
            describe(bias, &[[vec![1; outer], vec![length]].concat(), [vec![length; outer], vec![1]].concat()])
        });
        let (bias, attributes) = (bias.transpose()?, attributes(api, pattern)?);
        let (x, w, b, y) =
            (source.handle, wanted.handle, bias.as_ref().map_or(null_mut(), |bias| bias.handle), output.handle);
        // SAFETY: the descriptors live until the call returns, and it copies them.
        let primitive = unsafe {
            let make = |made| match &pattern.operation {
                Operation::Convolution { windows, .. } => {
                    let [strides, dilations, before, after] = window_lists(pattern, windows).map(|list| dims(&list));
                    let (gaps, kind) = (dilations.map(|dilation| (dilation - 1).max(0)), CONVOLUTION_DIRECT);
                    let create = f.dnnl_convolution_forward_primitive_desc_create;
                    create(
                        made,
                        api.engine,
                        FORWARD_INFERENCE,
                        kind,
                        x,
                        w,
                        b,
                        y,
                        &strides,
                        &gaps,
                        &before,
                        &after,
                        attributes.handle,
                    )
                }
                _ => (f.dnnl_matmul_primitive_desc_create)(made, api.engine, x, w, b, y, attributes.handle),
            };
            Owned::new(|made| check(make(made)), f.dnnl_primitive_desc_destroy)?
        };
        Ok(Self { primitive, source, weights: describe(right, &weight_axes)?, bias, output })
    }
}

fn attributes(api: &Api, pattern: &Pattern) -> Result<Owned> {
    let (f, attributes) = (&api.f, primitive::attributes(api)?);
    // SAFETY: the first two functions are a pair, and the attributes copy the list.
    unsafe {
        let list = Owned::new(|made| check((f.dnnl_post_ops_create)(made)), f.dnnl_post_ops_destroy)?;
        if pattern.scale != 1.0 {
            check((f.dnnl_post_ops_append_eltwise)(list.handle, ELTWISE_LINEAR, pattern.scale as f32, 0.0))?;
        }
        if pattern.addend.is_some() {
            check((f.dnnl_post_ops_append_sum)(list.handle, pattern.addend_scale as f32, 0, 0))?;
        }
        if let Some(activation) = pattern.activation {
            let kind = if activation == Activation::Relu { ELTWISE_RELU } else { ELTWISE_GELU_ERF };
            check((f.dnnl_post_ops_append_eltwise)(list.handle, kind, 0.0, 0.0))?;
        }
        check((f.dnnl_primitive_attr_set_post_ops)(attributes.handle, list.handle)).map(|()| attributes)
    }
}

/// How the weights get into the primitive's layout.
enum Arranged {
    Already,
    Once(Arc<Reordered>),
    EachTime(Primitive, Owned),
}

struct Prepared {
    api: &'static Api,
    pattern: Pattern,
    primitive: Primitive,
    source: Owned,
    weights: Owned,
    arranged: Arranged,
    bias: Option<Owned>,
    output: Owned,
}

impl Routine for Prepared {
    unsafe fn run(&mut self, call: &Call) -> Result<()> {
        let _threads = self.api.limit_threads(call.threads);
        let given =
            [(&self.source, call.inputs[0]), (&self.weights, call.inputs[1]), (&self.output, call.output.cast_const())];
        // SAFETY: the caller vouches for the memory, of which only the output's is written.
        unsafe {
            for (memory, bytes) in given.into_iter().chain(self.bias.iter().map(|bias| (bias, call.bias))) {
                check((self.api.f.dnnl_memory_set_data_handle)(memory.handle, bytes.cast_mut().cast()))?;
            }
            let weights = match &mut self.arranged {
                Arranged::Already => &self.weights,
                Arranged::Once(shared) => &shared.memory,
                Arranged::EachTime(reorder, copy) => {
                    reorder.run([(ARG_SRC, &self.weights), (ARG_DST, &*copy)])?;
                    copy
                }
            };
            copy_addend(&self.pattern, call);
            let memories = [(ARG_SRC, &self.source), (ARG_WEIGHTS, weights), (ARG_DST, &self.output)];
            self.primitive.run(memories.into_iter().chain(self.bias.iter().map(|bias| (ARG_BIAS, bias))))
        }
    }
}
