//! What each primitive takes and gives.

use super::{Combiner, Order, Primitive};
use crate::Type;
use tensor::{DType, Error, Expr, Result};

fn need(holds: bool, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::invalid(otherwise)) }
}

fn dtypes(fields: &[&Type]) -> Vec<DType> {
    fields.iter().map(|ty| ty.dtype).collect()
}

fn names(types: &[DType]) -> String {
    format!("({})", types.iter().map(|dtype| dtype.name()).collect::<Vec<_>>().join(", "))
}

fn takes(function: &crate::Graph, given: &[DType], gives: &[DType]) -> Result<()> {
    let (inputs, outputs) = (function.input_dtypes(), function.output_dtypes());
    if function.is_function() && inputs == given && outputs == gives {
        return Ok(());
    }
    let [inputs, outputs, given, gives] = [&inputs[..], &outputs, given, gives].map(names);
    Err(Error::invalid(format!("its function turns {inputs} into {outputs}, but must turn {given} into {gives}")))
}

impl Combiner {
    fn check(&self, fields: &[&Type]) -> Result<()> {
        need(self.identity.len() == fields.len(), "its operator is for another number of fields")?;
        takes(&self.function, &dtypes(fields).repeat(2), &dtypes(fields))
    }
}

impl Order {
    fn check(&self, fields: &[&Type]) -> Result<()> {
        let deciding = dtypes(&fields[..self.fields().min(fields.len())]);
        need(!deciding.is_empty(), "its order depends on no field")?;
        match self {
            Self::Key { function, bits } => {
                need((1..=64).contains(bits), "a key takes 1 to 64 bits")?;
                let is_long = *bits > 32 || function.output_dtypes() == [DType::U64];
                takes(function, &deciding, &[if is_long { DType::U64 } else { DType::U32 }])
            }
            Self::Comparison(function) => takes(function, &deciding.repeat(2), &[DType::Bool]),
        }
    }
}

impl Primitive {
    pub fn result_types(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        self.infer(operands).map_err(|error| {
            let operands: Vec<_> = operands.iter().map(|ty| ty.to_string()).collect();
            error.within(format!("{} of ({})", self.name(), operands.join(", ")))
        })
    }

    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        need(operands.len() > self.tables(), "it has too few operands")?;
        let (tables, fields) = operands.split_at(self.tables());
        let is_list = |ty: &&Type| ty.shape.len() == 1;
        need(tables.iter().all(|ty| is_list(ty) && ty.dtype.is_integer()), "offsets must be a list of integers")?;
        let is_flat = !tables.is_empty() || matches!(self, Self::Compact(_));
        need(!is_flat || fields.iter().all(is_list), "its items must have one axis")?;
        let [outer @ .., _] = &fields[0].shape[..] else { return Err(Error::invalid("it needs at least one axis")) };
        let is_copy = matches!(self, Self::CopyRanges { .. });
        need(is_copy || fields.iter().all(|ty| ty.shape == fields[0].shape), "the fields differ in shape")?;

        let of_length = |dtype, length: Expr| Type::new(dtype, [outer, &[length]].concat());
        let alike = |fields: &[&Type]| fields.iter().map(|&ty| ty.clone()).collect();
        let segments = || (&tables[0].shape[0] - 1).at_least(0);
        match self {
            Self::Reduce(combiner) => {
                combiner.check(fields).map(|()| fields.iter().map(|ty| of_length(ty.dtype, Expr::ONE)).collect())
            }
            Self::Scan { combiner, .. } => combiner.check(fields).map(|()| alike(fields)),
            Self::ReduceSegments(combiner) => {
                combiner.check(fields).map(|()| fields.iter().map(|ty| of_length(ty.dtype, segments())).collect())
            }
            Self::Compact(combiner) => {
                need(fields[0].dtype == DType::Bool, "what is kept must be said by booleans")?;
                combiner.check(&fields[1..fields.len().min(1 + combiner.identity.len())])?;
                Ok([vec![Type::new(DType::I64, [])], alike(&fields[1..])].concat())
            }
            Self::Sort { order, .. } => order.check(fields).map(|()| alike(fields)),
            Self::Histogram(bins) => {
                need(dtypes(fields) == [DType::U32], "bins must be u32")?;
                need((1..=1 << 30).contains(bins), "it takes 1 to 2^30 bins")?;
                Ok(vec![of_length(DType::I64, (*bins).into())])
            }
            Self::CopyRanges { length } => {
                let result = of_length(fields[0].dtype, length.clone());
                need(tables[1..].iter().all(|ty| ty.shape[0] == segments()), "each range needs one start")?;
                need(fields.len() <= 2 && fields[1..].iter().all(|&base| *base == result), "the base does not fit")?;
                Ok(vec![result])
            }
            Self::Suppress(excludes) => {
                need(tables[1].shape[0] == segments(), "each segment needs one limit")?;
                need(fields.iter().all(|ty| ty.dtype == fields[0].dtype), "the fields differ in type")?;
                takes(excludes, &dtypes(fields).repeat(2), &[DType::Bool])?;
                Ok(vec![Type::new(DType::Bool, fields[0].shape.clone())])
            }
            Self::Routine(routine) => routine.result_types(fields),
        }
    }
}
