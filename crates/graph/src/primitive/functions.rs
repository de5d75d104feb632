//! Makes and applies functions.

use super::{Combiner, Order};
use crate::{Binary, Builder, Compare, Graph, Op, Reduction, Type, Unary, Value};
use tensor::{DType, Result, Scalar};

impl Graph {
    /// A function of scalars of these types.
    pub fn function(types: &[DType], body: impl FnOnce(&mut Builder, &[Value]) -> Result<Vec<Value>>) -> Result<Self> {
        let mut g = Builder::new();
        let inputs: Vec<_> = types.iter().map(|&dtype| g.input("", Type::new(dtype, []))).collect();
        body(&mut g, &inputs)?.into_iter().for_each(|value| g.output("", value));
        Ok(g.finish())
    }

    pub(crate) fn is_function(&self) -> bool {
        self.values().all(|value| {
            let op = self.op(value);
            self.rank(value) == 0 && (op.is_elementwise() || matches!(op, Op::Input(_) | Op::Constant(_)))
        })
    }

    pub fn input_dtypes(&self) -> Vec<DType> {
        self.inputs().iter().map(|port| self.dtype(port.value)).collect()
    }

    pub fn output_dtypes(&self) -> Vec<DType> {
        self.outputs().iter().map(|port| self.dtype(port.value)).collect()
    }
}

impl Builder {
    /// A function's results for each element of operands that have one shape.
    pub fn apply(&mut self, function: &Graph, operands: &[Value]) -> Result<Vec<Value>> {
        let mut copies: Vec<Value> = Vec::new();
        for node in &function.nodes {
            let own: Vec<_> = node.operands.iter().map(|operand| copies[operand.index()]).collect();
            copies.push(match &node.op {
                Op::Input(position) => operands[*position],
                Op::Constant(number) => self.constant(number.clone()),
                op => self.elementwise(op.clone(), &own, node.ty.dtype)?,
            });
        }
        let shape = operands.first().map_or(Vec::new(), |&first| self.shape(first).to_vec());
        function.outputs().iter().map(|port| self.broadcast(copies[port.value.index()], &shape)).collect()
    }

    /// A `u32` or `u64` in the order of `x`, and how many bits it takes. The zeros are equal, and NaN is the greatest.
    pub fn sort_key(&mut self, x: Value, descending: bool) -> Result<(Value, u32)> {
        let x = if self.dtype(x).bits() <= 8 { self.cast(x, self.dtype(x).computed_as())? } else { x };
        let dtype = self.dtype(x);
        let (bits, word) = (8 * dtype.size() as u32, if dtype.size() == 8 { DType::U64 } else { DType::U32 });
        let (sign, all) = (Scalar::Int(1 << (bits - 1)), Scalar::Int((1 << bits) - 1));
        let key = if dtype.is_float() {
            let raw = self.bitcast(x, if bits == 16 { DType::U16 } else { word })?;
            let (raw, middle) = (self.cast(raw, word)?, self.scalar(word, sign));
            let size = self.binary_with(Binary::And, raw, Scalar::Int((1 << (bits - 1)) - 1))?;
            let infinity = self.scalar(word, Scalar::Int(Scalar::highest(dtype).to_bits(dtype).into()));
            let (is_positive, is_nan) =
                (self.compare(Compare::Lt, raw, middle)?, self.compare(Compare::Lt, infinity, size)?);
            let (above, below, last) = (self.add(middle, size)?, self.sub(middle, size)?, self.scalar(word, all));
            let number = self.select(is_positive, above, below)?;
            self.select(is_nan, last, number)?
        } else if dtype.is_signed_integer() {
            let raw = self.cast(x, word)?;
            self.binary_with(Binary::Add, raw, sign)?
        } else {
            self.cast(x, word)?
        };
        Ok((if descending { self.binary_with(Binary::Xor, key, all)? } else { key }, bits))
    }
}

impl Combiner {
    pub fn of(reduction: Reduction, dtype: DType) -> Result<Self> {
        let function = Graph::function(&[dtype; 2], |g, x| Ok(vec![g.binary(reduction.binary(), x[0], x[1])?]))?;
        Ok(Self { function, identity: vec![reduction.identity(dtype)] })
    }

    pub fn dtypes(&self) -> Vec<DType> {
        self.function.output_dtypes()
    }

    /// With a boolean first field, which holds in the items that start anew.
    pub fn segmented(&self) -> Result<Self> {
        let fields = [vec![DType::Bool], self.dtypes()].concat();
        let function = Graph::function(&fields.repeat(2), |g, items| {
            let (earlier, later) = items.split_at(fields.len());
            let mut item = vec![g.or(earlier[0], later[0])?];
            for (joined, &own) in
                g.apply(&self.function, &[&earlier[1..], &later[1..]].concat())?.into_iter().zip(&later[1..])
            {
                item.push(g.select(later[0], own, joined)?);
            }
            Ok(item)
        })?;
        Ok(Self { function, identity: [&[false.into()], &self.identity[..]].concat() })
    }

    /// Whether the result is the same to the bit however the items are grouped, since it only compares and picks floats.
    pub fn is_exact(&self) -> bool {
        let rounds = |op: &Op| {
            !matches!(
                op,
                Op::Input(_)
                    | Op::Constant(_)
                    | Op::Select
                    | Op::Unary(Unary::Neg | Unary::Abs)
                    | Op::Binary(Binary::Min | Binary::Max)
            )
        };
        !self.function.nodes.iter().any(|node| node.ty.dtype.is_float() && rounds(&node.op))
    }
}

impl Order {
    /// By the [`Builder::sort_key`] of what a function makes of an item.
    pub fn by(key: &Graph, descending: bool) -> Result<Self> {
        let mut bits = 0;
        let function = Graph::function(&key.input_dtypes(), |g, item| {
            let word;
            let own = g.apply(key, item)?[0];
            (word, bits) = g.sort_key(own, descending)?;
            Ok(vec![word])
        })?;
        Ok(Self::Key { function, bits })
    }

    /// By the first field, which is such a key already.
    pub fn by_word(dtype: DType, bits: u32) -> Result<Self> {
        Ok(Self::Key { function: Graph::function(&[dtype], |_, key| Ok(key.into()))?, bits })
    }
}
