//! The operators, a file for each family.

mod activation;
mod arithmetic;
mod attention;
mod boxes;
mod cast;
mod compose;
mod control;
mod conv;
mod digits;
mod einsum;
mod experimental;
mod formula;
mod generate;
mod index;
mod loss;
mod matmul;
mod microsoft;
mod norm;
mod packed;
mod pool;
mod quantize;
mod random;
mod recurrent;
mod reduce;
mod reshape;
mod resize;
mod sample;
mod select;
mod sequence;
mod signal;
mod slice;
mod stateful;
mod text;
mod window;

use crate::code;
use crate::import::{Item, Node, Outputs, Sign};
pub use compose::fixed;
use compose::*;
use formula::{Term, float_formula, formula, formulas};
use graph::{Binary, Builder, Coordinate, Reduction, Unary, Value};
pub use sequence::Stack;
use std::collections::BTreeMap;
use std::sync::LazyLock;
use tensor::{DType, Error, Expr, Result, Scalar, Shape, Tensor, shape};
pub use text::apply;

pub struct OpDef {
    pub name: &'static str,
    /// The oldest opset whose spelling is read.
    pub since: i64,
    /// What is refused, or must be known at build time, as sentences for the table of operators.
    pub limits: Option<&'static str>,
    import: fn(&Node, &mut Builder) -> Result<Outputs>,
}

const fn op(name: &'static str, since: i64, import: fn(&Node, &mut Builder) -> Result<Outputs>) -> OpDef {
    OpDef { name, since, limits: None, import }
}

const FIXED_AXES: &str = "The axes must be known at build time.";
const FIXED_AXIS: &str = "The axis must be known at build time.";

impl OpDef {
    const fn limited(self, limits: &'static str) -> Self {
        Self { limits: Some(limits), ..self }
    }
}

pub struct Domain {
    pub name: &'static str,
    pub newest: i64,
    families: &'static [&'static [OpDef]],
}

pub const STANDARD: &str = "ai.onnx";

const DOMAINS: &[Domain] = &[
    Domain {
        name: STANDARD,
        newest: 29,
        families: &[
            activation::OPS,
            arithmetic::OPS,
            attention::OPS,
            boxes::OPS,
            cast::OPS,
            control::OPS,
            conv::OPS,
            digits::OPS,
            einsum::OPS,
            experimental::OPS,
            generate::OPS,
            index::OPS,
            loss::OPS,
            matmul::OPS,
            norm::OPS,
            packed::OPS,
            pool::OPS,
            quantize::OPS,
            random::OPS,
            recurrent::OPS,
            reduce::OPS,
            reshape::OPS,
            resize::OPS,
            sample::OPS,
            select::OPS,
            sequence::OPS,
            signal::OPS,
            slice::OPS,
            stateful::OPS,
            text::OPS,
        ],
    },
    Domain { name: "ai.onnx.preview", newest: 1, families: &[attention::PREVIEW_OPS] },
    Domain {
        name: "com.microsoft",
        newest: 1,
        families: &[microsoft::OPS, microsoft::attention::OPS, microsoft::quantized::OPS],
    },
];

type Table = BTreeMap<(&'static str, &'static str), (&'static Domain, &'static OpDef)>;

/// Every operator, by domain and name.
pub static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let rows = |domain: &'static Domain| {
        domain.families.iter().copied().flatten().map(move |op| ((domain.name, op.name), (domain, op)))
    };
    DOMAINS.iter().flat_map(rows).collect()
});

pub fn canonical(domain: &str) -> &str {
    if domain.is_empty() { STANDARD } else { domain }
}

/// The operator `name`, for a model that declares `opset` for its domain.
pub fn find(domain: &str, name: &str, opset: Option<i64>) -> Result<&'static OpDef> {
    let Some(&(known, op)) = TABLE.get(&(domain, name)) else {
        let (domain, name) = (domain.escape_debug(), name.escape_debug());
        return Err(Error::unsupported(format!("the operator {name} of {domain} is not supported"))
            .help("export the model with operators that `tilewright check --operators` lists")
            .coded(code::UNKNOWN_OPERATOR));
    };
    let (since, newest) = (op.since, known.newest);
    let message = match opset {
        None if domain == STANDARD => format!("the model declares no opset for {domain}"),
        Some(opset) if opset > newest => format!("opset {opset} of {domain} is newer than the newest known, {newest}"),
        Some(opset) if opset < since => format!("{name} is not supported at opset {opset}, only from opset {since}"),
        _ => return Ok(op),
    };
    let remedy = format!("export or convert the model to an opset from {since} to {newest}");
    Err(Error::unsupported(message).help(remedy).coded(code::UNSUPPORTED_OPSET))
}
