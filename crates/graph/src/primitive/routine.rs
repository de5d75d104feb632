//! What a team of threads does to one row, within a kernel.

use super::{Combiner, Order, Primitive};
use crate::{Binary, Builder, Coordinate, Graph, Type, Value};
use tensor::{DType, Error, Expr, Result};

/// Values are rows of `threads * items` elements. They are numbered through the operands, then each step's results.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Routine {
    pub threads: usize,
    pub items: usize,
    /// Each with its operands.
    pub steps: Vec<(Collective, Vec<usize>)>,
    pub results: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Collective {
    /// A function.
    Map(Graph),
    /// Every item becomes the total.
    Reduce(Combiner),
    Scan {
        combiner: Combiner,
        exclusive: bool,
    },
    Sort(Order),
    /// `(bins)`: the `u32` count of the `u32`s that equal each position.
    Histogram,
    /// `(from, x)`: the element at each `u32` position, or else the last.
    Gather,
    /// `(to, x)`: zeros, with each element at its `u32` position if the row has it. The positions must differ.
    Scatter,
}

impl Routine {
    pub fn length(&self) -> usize {
        self.threads * self.items
    }

    pub(super) fn result_types(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        if operands[0].shape.len() != 2 || operands[0].shape[1] != self.length().into() {
            return Err(Error::invalid("it takes a row of its own length for each team"));
        }
        let mut g = Builder::new();
        let inputs: Vec<_> = operands.iter().map(|&ty| g.input("", ty.clone())).collect();
        Ok(g.expand_routine(self, &inputs)?.into_iter().map(|result| g.ty(result).clone()).collect())
    }
}

impl Builder {
    /// What a routine means, in operators that each take all rows.
    pub fn expand_routine(&mut self, routine: &Routine, operands: &[Value]) -> Result<Vec<Value>> {
        let mut values = operands.to_vec();
        let pick = |values: &[Value], numbers: &[usize]| {
            let picked: Option<Vec<_>> = numbers.iter().map(|&number| values.get(number).copied()).collect();
            picked.filter(|picked| !picked.is_empty()).ok_or_else(|| Error::invalid("a step lacks its values"))
        };
        for (collective, own) in &routine.steps {
            values.extend(self.collective(collective, &pick(&values, own)?, routine.length())?);
        }
        pick(&values, &routine.results)
    }

    fn collective(&mut self, collective: &Collective, x: &[Value], length: usize) -> Result<Vec<Value>> {
        let shape = self.shape(x[0]).to_vec();
        let types: Vec<_> = x.iter().map(|&x| self.dtype(x)).collect();
        let along = |at: &[Expr]| vec![Coordinate::Computed(at[0].clone()), Coordinate::Loaded];
        let mut positions = |last: usize| {
            let clamped = self.binary_with(Binary::Min, x[0], last as i64)?;
            self.cast(clamped, DType::I64)
        };
        match (collective, &types[..]) {
            (Collective::Map(function), _) if function.is_function() && function.input_dtypes() == types => {
                self.apply(function, x)
            }
            (Collective::Reduce(combiner), _) => {
                let totals = self.primitive(Primitive::Reduce(combiner.clone()), x)?;
                self.broadcast_each(&totals, &shape)
            }
            (Collective::Scan { combiner, exclusive }, _) => {
                self.primitive(Primitive::Scan { combiner: combiner.clone(), exclusive: *exclusive }, x)
            }
            (Collective::Sort(order), _) => {
                self.primitive(Primitive::Sort { order: order.clone(), segmented: false }, x)
            }
            (Collective::Histogram, _) => {
                let counts = self.primitive(Primitive::Histogram(length), x)?[0];
                Ok(vec![self.cast(counts, DType::U32)?])
            }
            (Collective::Gather, [DType::U32, _]) => {
                let from = positions(length - 1)?;
                Ok(vec![self.gather(x[1], &[from], &shape, along)?])
            }
            (Collective::Scatter, &[DType::U32, dtype]) => {
                let (to, zero) = (positions(length)?, self.scalar(dtype, 0));
                let spare = self.broadcast(zero, &[shape[0].clone(), (length + 1).into()])?;
                let filled = self.scatter(spare, x[1], &[to], None, along)?;
                Ok(vec![self.view(filled, &shape, <[Expr]>::to_vec)?])
            }
            _ => Err(Error::invalid("a step's operands have the wrong types")),
        }
    }
}
