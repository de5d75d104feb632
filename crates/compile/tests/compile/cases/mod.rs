//! Seeded test graphs, for any target.
//!
//! A [`Batch`] holds many independent cases in one graph. Case `n` of a family is the same in every batch, so a
//! failure is reproduced by `family.batch(float, work, n..n + 1)`.

mod attention;
mod control;
mod draft;
mod elementwise;
mod judge;
mod movement;
mod networks;
mod patterns;
mod products;
mod quantised;
mod rows;
mod windows;

use draft::Draft;
use graph::Graph;
use judge::Closeness;
use std::ops::Range;
use std::sync::OnceLock;
use tensor::{DType, Result, Tensor};

#[derive(Clone, Copy)]
pub struct Family {
    pub name: &'static str,
    generate: fn(&mut Draft) -> Result<()>,
}

macro_rules! families {
    ($($constant:ident $module:ident::$function:ident,)*) => {
        impl Family {
            $(pub const $constant: Self = Self { name: stringify!($function), generate: $module::$function };)*
            pub const ALL: &[Self] = &[$(Self::$constant,)*];
        }
    };
}

families! {
    MATMUL products::matmul,
    CONV windows::conv,
    DENSE_LAYER products::dense_layer,
    GEMM products::gemm,
    SPARSE_LAYER products::sparse_layer,
    BANDED_ATTENTION attention::banded_attention,
    CONV_LAYER windows::conv_layer,
    HEADS attention::heads,
    WIDE_HEADS attention::wide_heads,
    WIDE_CONV windows::wide_conv,
    QUANTISED quantised::quantised,
    QUANTISED_NETWORK quantised::quantised_network,
    BLOCK_WEIGHTS quantised::block_weights,
    NARROW_CONV windows::narrow_conv,
    DEPTHWISE windows::depthwise,
    SEPARABLE windows::separable,
    THIN products::thin,
    FEW_ROWS products::few_rows,
    TRIANGULAR products::triangular,
    HEAT_MAP windows::heat_map,
    POOL windows::pool,
    ATTENTION attention::attention,
    SOFTMAX rows::softmax,
    NORMALIZE rows::normalize,
    IMAGE_NORM rows::image_norm,
    REDUCE rows::reduce,
    SCAN rows::scan,
    SORT rows::sort,
    SUPPRESS rows::suppress,
    LONG rows::long,
    GATHER movement::gather,
    SCATTER movement::scatter,
    PERIODIC movement::periodic,
    PAD movement::pad,
    CONCAT movement::concat,
    MAP elementwise::map,
    CAST elementwise::cast,
    CONTROL control::control,
    NETWORK networks::network,
    SCALED_PRODUCT patterns::scaled_product,
    BYTE_PRODUCT patterns::byte_product,
    DECODING patterns::decoding,
    GROUPED_ATTENTION patterns::grouped_attention,
    BRANCHES networks::branches,
}

impl Family {
    /// The cases with the given numbers. None takes many more than `work` multiplications.
    pub fn batch(&self, float: DType, work: i64, cases: Range<u64>) -> Batch {
        let mut draft = Draft::new(float, work);
        for number in cases {
            let name = format!("{} {number} ({float})", self.name);
            draft.begin(&name, number);
            (self.generate)(&mut draft).unwrap_or_else(|error| panic!("cannot generate {name}: {error}"));
        }
        draft.finish()
    }
}

pub struct Batch {
    /// As an importer would give it: not yet optimised.
    pub graph: Graph,
    /// Sets of inputs. The first has the usual sizes; there are more only if some size is dynamic.
    pub runs: Vec<Vec<Tensor>>,
    /// One for each output.
    closeness: Vec<Closeness>,
    /// The interpreter's outputs for each run.
    wanted: OnceLock<Vec<Vec<Tensor>>>,
}

impl Batch {
    /// Allows for sums whose `f32` operands are rounded to `tf32`.
    pub fn allow_tf32(&mut self) {
        let ports = self.graph.outputs().iter().zip(&mut self.closeness);
        ports.filter(|(port, _)| self.graph.ty(port.value).dtype == DType::F32).for_each(|(_, each)| each.allow_tf32());
    }

    /// A line for each output that is not the interpreter's, and for each set of inputs that `run` fails on.
    pub fn faults(&self, mut run: impl FnMut(&[Tensor]) -> Result<Vec<Tensor>>) -> Vec<String> {
        let interpret = |inputs: &Vec<_>| {
            graph::interpret(&self.graph, inputs).unwrap_or_else(|error| panic!("interpreter: {error}"))
        };
        let wanted = self.wanted.get_or_init(|| self.runs.iter().map(interpret).collect());
        let (ports, mut faults) = (self.graph.outputs(), Vec::new());
        for (number, (inputs, wanted)) in self.runs.iter().zip(wanted).enumerate() {
            let failed = |error| faults.push(format!("run {number} from {}: {error}", ports[0].name));
            let Ok(got) = run(inputs).map_err(failed) else { continue };
            assert_eq!(got.len(), wanted.len());
            for (((port, closeness), wanted), got) in ports.iter().zip(&self.closeness).zip(wanted).zip(&got) {
                let fault = closeness.fault(wanted, got);
                faults.extend(fault.map(|fault| format!("{}, run {number}: {fault}", port.name)));
            }
        }
        faults
    }

    /// Panics, naming every wrong case, unless `run` gives the interpreter's outputs on each set of inputs.
    #[track_caller]
    pub fn check(&self, run: impl FnMut(&[Tensor]) -> Result<Vec<Tensor>>) {
        let faults = self.faults(run);
        let text = if self.graph.outputs().len() <= 4 { self.graph.to_string() } else { String::new() };
        assert!(faults.is_empty(), "{}\n{text}", faults.join("\n"));
    }
}
