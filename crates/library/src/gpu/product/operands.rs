//! What a product's operands and its result allow.

use super::config::Config;
use super::sparse;
use crate::fused::Site;
use crate::gpu::maps::{Layout, Mapping};
use crate::gpu::stage::{Access, locate};
use crate::product::{Product, codes_behind};
use graph::{Graph, Value};
use hardware::Gpu;
use tensor::{DType, Expr, shape};

/// Smaller products end before a kernel that packs their operands would.
const LEAST_REPACKED_FLOPS: i64 = 1 << 22;
/// Packing a convolution's input repeats it for each tap.
const MOST_UNROLLED_BYTES: i64 = 1 << 28;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    /// Read where it lies.
    Graph,
    /// Packed at build time.
    Weights,
    /// Packed in the same way by an earlier kernel.
    Repacked,
}

#[derive(Clone)]
pub(super) struct Operand {
    pub value: Value,
    pub origin: Origin,
    pub access: Access,
    /// How the copy engine can read it.
    pub layout: Option<Layout>,
    /// Whether neighbours along the depth are neighbours in memory.
    pub lies_along_depth: bool,
}

impl Operand {
    pub fn is_packed(&self) -> bool {
        self.origin != Origin::Graph
    }

    pub fn is_transposed(&self) -> bool {
        self.layout == Some(Layout::Transposed)
    }

    /// As in `8`, `1r` or `8rt`: the elements of an access, whether through registers, and whether it is transposed.
    fn name(&self) -> String {
        format!("{}{}{}", self.access.run, flag(!self.access.is_async, "r"), flag(self.is_transposed(), "t"))
    }
}

fn flag(is_set: bool, letter: &str) -> &str {
    if is_set { letter } else { "" }
}

#[derive(Clone)]
pub(super) struct Problem<'a> {
    pub product: Product<'a>,
    /// The type of the tiles in shared memory.
    pub staged: DType,
    pub uses_tensor_cores: bool,
    /// Whether warpgroups can multiply that type.
    has_groups: bool,
    pub operands: [Operand; 2],
    /// Whether two of each four weights along the depth are zero, and warpgroups can skip them.
    pub is_sparse: bool,
    pub reads_padding: bool,
    pub has_long_epilogue: bool,
    /// What the epilogue reads and writes for each element of the result.
    pub epilogue_bytes: usize,
    /// The size of a stored result, if the copy engine can write them.
    pub mapped_result_bytes: Option<usize>,
}

/// The one-byte type that the left operand is cast from, if tensor cores multiply it by what the right one is cast from.
pub(in crate::gpu) fn bytes_of(graph: &Graph, anchor: Value, gpu: &Gpu) -> Option<DType> {
    let source = |side: usize| codes_behind(graph, graph.operands(anchor)[side]).map(|codes| graph.dtype(codes));
    source(0).filter(|&bytes| gpu.is_cuda() && source(1) == Some(kernel::right_factors(bytes))).filter(|&bytes| {
        match bytes {
            DType::I8 | DType::U8 => graph.dtype(anchor) == DType::I32,
            DType::F8E4M3FN | DType::F8E5M2 => {
                graph.dtype(anchor) == DType::F32 && gpu.capability >= Gpu::SM89.capability
            }
            _ => false,
        }
    })
}

impl<'a> Problem<'a> {
    /// Nothing that is added to `probe` is kept.
    pub fn new(probe: &Site<'a>, gpu: &Gpu, anchor: Value) -> Self {
        let (graph, product) = (probe.graph, Product::of(probe.graph, anchor));
        let (staged, uses_tensor_cores) = match (product.dtype, bytes_of(graph, anchor, gpu)) {
            (_, Some(bytes)) => (bytes, true),
            (DType::F16 | DType::BF16, _) if gpu.is_cuda() || gpu.has_matrix_cores => (product.dtype, gpu.is_cuda()),
            (DType::F32, _) => (DType::F32, gpu.uses_tf32),
            (DType::F64, _) => (DType::F64, gpu.is_hopper()),
            (narrow, _) if narrow.size() < 4 => (if narrow.is_float() { DType::F32 } else { DType::I32 }, false),
            (other, _) => (other, false),
        };
        let has_groups = gpu.is_hopper() && uses_tensor_cores && staged != DType::F64;
        let any = |sizes: &[Expr]| sizes.iter().map(|size| probe.k.counter(size).into()).collect::<Vec<Expr>>();
        let (batch, row, column) = (any(&product.batch), any(&product.rows), probe.k.counter(&product.columns).into());
        let (taps, channel) = (any(product.taps()), probe.k.counter(product.channels()));
        let depth = |channel: &Expr| [&taps[..], std::slice::from_ref(channel)].concat();
        let in_graph =
            |value, index: &dyn Fn(&Expr) -> Vec<Expr>, map: fn(&Site, &Product, DType) -> Option<Mapping>| {
                let address = locate(probe, value, staged, &index(&(&channel).into()));
                let stride = address.and_then(|(_, address)| address.linear_in(&channel));
                Operand {
                    value,
                    origin: Origin::Graph,
                    access: Access::choose(probe, value, staged, product.channels(), index),
                    layout: has_groups.then(|| map(probe, &product, staged)).flatten().map(|mapping| mapping.layout),
                    lies_along_depth: stride.is_none_or(|(_, stride)| stride.is(1)),
                }
            };
        let left = in_graph(product.left, &|channel| product.left_index(&batch, &row, &depth(channel)), Mapping::left);
        let right = match probe.is_constant(product.right) {
            true => packed(product.right, Origin::Weights, staged, has_groups),
            false => in_graph(product.right, &|at| product.right_index(&batch, &depth(at), &column), Mapping::right),
        };
        let result = has_groups.then(|| Mapping::result(probe, &product)).flatten();
        Self {
            staged,
            uses_tensor_cores,
            has_groups,
            is_sparse: has_groups && right.is_packed() && sparse::has_pattern(graph, &product),
            operands: [left, right],
            reads_padding: product.reads_padding(graph),
            has_long_epilogue: probe.has_long_epilogue(),
            epilogue_bytes: probe.epilogue_bytes(),
            mapped_result_bytes: result.map(|_| probe.output().dtype.size()),
            product,
        }
    }

    /// The same product after earlier kernels have packed the operands that are slow to read, if there are any.
    pub fn repacked(&self) -> Option<Self> {
        let (product, [left, right]) = (&self.product, &self.operands);
        let is_narrow = |operand: &Operand| operand.layout.is_none() && operand.access != Access::packed(self.staged);
        let unrolled = product.batch_count() * product.row_count() * product.depth_count() * self.staged.size();
        let fits = product.depth_count() == *product.channels() || unrolled.never_exceeds(MOST_UNROLLED_BYTES);
        let packs_left = is_narrow(left) && fits;
        let holds_left_back = self.has_groups && right.layout.is_none() && (packs_left || left.layout.is_some());
        let packs = [packs_left, is_narrow(right) || holds_left_back];
        let operands = std::array::from_fn(|side| match packs[side] {
            true => packed(self.operands[side].value, Origin::Repacked, self.staged, self.has_groups),
            false => self.operands[side].clone(),
        });
        let pays = packs.contains(&true) && product.flops().usual() >= LEAST_REPACKED_FLOPS;
        pays.then(|| Self { operands, ..self.clone() })
    }

    /// Whether the copy engine can feed warpgroups.
    pub fn is_mapped(&self) -> bool {
        self.operands.iter().all(|operand| operand.layout.is_some())
    }

    pub fn has_weights(&self) -> bool {
        self.operands[1].origin == Origin::Weights
    }

    /// As in `conv 3x3 784x128x1152 f16 c128 a8p b8w e4`: the channels; each operand's name, and whether it is padded,
    /// weights or sparse; and the epilogue's bytes, `l` if it is long.
    pub fn name(&self) -> String {
        let kind = match self.staged {
            DType::F32 if self.uses_tensor_cores => "tf32",
            bytes if bytes.size() == 1 => bytes.name(),
            _ => self.product.dtype.name(),
        };
        format!(
            "{} {kind} c{} a{}{} b{}{}{} e{}{}",
            self.product.title(),
            self.product.channels().usual(),
            self.operands[0].name(),
            flag(self.reads_padding, "p"),
            self.operands[1].name(),
            flag(self.has_weights(), "w"),
            flag(self.is_sparse, "s"),
            self.epilogue_bytes,
            flag(self.has_long_epilogue, "l"),
        )
    }

    pub fn summed(&self) -> DType {
        kernel::summed_as(self.staged)
    }

    /// A warpgroup sums 8-bit floats with too few digits, so it starts anew at each step.
    pub fn promotes(&self, config: &Config) -> bool {
        config.is_specialised() && self.staged.is_float() && self.staged.size() == 1
    }

    /// The copy engine takes one tap at a time, so for it each tap is padded to whole steps.
    pub fn pitch(&self, config: &Config) -> Expr {
        let channels = self.product.channels();
        if config.is_specialised() && matches!(self.operands[0].layout, Some(Layout::Windows { .. })) {
            channels.round_up((config.line / self.staged.size()) as i64)
        } else {
            channels.clone()
        }
    }

    pub fn step_count(&self, config: &Config) -> Expr {
        (shape::element_count(self.product.taps()) * self.pitch(config)).ceil_div(config.line / self.staged.size())
    }

    /// The tiles of the result, counting a stack as one.
    pub fn stack_count(&self, config: &Config) -> Expr {
        let product = &self.product;
        product.batch_count()
            * product.row_count().ceil_div(config.rows * config.stack)
            * product.columns.ceil_div(config.columns)
    }
}

fn packed(value: Value, origin: Origin, staged: DType, has_groups: bool) -> Operand {
    let layout = has_groups.then_some(Layout::Matrix);
    Operand { value, origin, access: Access::packed(staged), layout, lies_along_depth: true }
}
