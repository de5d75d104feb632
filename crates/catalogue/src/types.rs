//! The element types of a problem.

use crate::arguments::{Domain, Parameter};
use crate::problem::Problem;
use tensor::{DType, Error, Result};

pub(crate) const TYPE: Parameter = Parameter::word(
    "type",
    &["f32", "f64", "tf32", "bf16", "f16", "int8", "e4m3", "e5m2"],
    "The operands' type; e4m3 and e5m2 are the two kinds of fp8",
);

pub(crate) const RESULT: Parameter = Parameter::optional(
    "result",
    Domain::Word(&["f32", "f16", "bf16"]),
    "The result's type, for fp8 or 16-bit operands [default: the operands'; f32 for fp8, i32 for int8]",
);

#[derive(Clone, Copy)]
pub(crate) struct Types {
    pub operand: DType,
    /// That of the graph's product or sum, to which the operands are cast.
    pub summed: DType,
    pub result: DType,
    pub is_tf32: bool,
}

impl Types {
    pub fn of(problem: &Problem) -> Result<Self> {
        let operand = match problem.word("type") {
            "int8" => DType::I8,
            "e4m3" => DType::F8E4M3FN,
            "e5m2" => DType::F8E5M2,
            name => DType::from_name(name).unwrap_or(DType::F32),
        };
        let types = Self::new(operand, DType::from_name(problem.word("result")))?;
        Ok(Self { is_tf32: problem.word("type") == "tf32", ..types })
    }

    pub fn new(operand: DType, result: Option<DType>) -> Result<Self> {
        let results: &[DType] = match operand {
            DType::F32 | DType::F64 => &[operand],
            DType::F16 | DType::BF16 => &[operand, DType::F32],
            DType::I8 => &[DType::I32],
            DType::F8E4M3FN | DType::F8E5M2 => &[DType::F32, DType::F16, DType::BF16],
            _ => {
                return Err(Error::unsupported(format!("the catalogue has no kernels for {operand}"))
                    .help("use f64, f32, bf16, f16, i8, f8e4m3fn or f8e5m2"));
            }
        };
        let result = result.unwrap_or(results[0]);
        if !results.contains(&result) {
            let names: Vec<_> = results.iter().map(|result| result.name()).collect();
            return Err(Error::invalid(format!("operands of {operand} give {}, not {result}", names.join(" or ")))
                .help("ask for such a result, and convert it afterwards"));
        }
        let summed = if operand.size() == 1 { results[0] } else { result };
        Ok(Self { operand, summed, result, is_tf32: false })
    }

    /// The type of factors, and of the arithmetic after a product.
    pub fn scaled(self) -> DType {
        self.summed.computed_as()
    }
}
