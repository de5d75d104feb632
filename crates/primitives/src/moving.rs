//! Sorts, selections and copies.

use crate::draft::Draft;
use custom::{Function, Order};
use graph::{Combiner, Coordinate, Primitive, Reduction, Unary, Value};
use tensor::{DType, Error, Result};

pub(crate) const DESTINATION: &str = "destination";

impl Draft {
    pub fn sort(&mut self, order: &Order) -> Result<Vec<Value>> {
        let (order, segmented) = (order.for_fields(&self.types(&self.fields))?, !self.leading.is_empty());
        self.g.primitive(Primitive::Sort { order, segmented }, &[&self.leading[..], &self.fields].concat())
    }

    pub fn first_sorted(&mut self, count: usize, descending: bool) -> Result<Vec<Value>> {
        let (x, g) = (self.only_field()?, &mut self.g);
        let positions = g.first_sorted(x, descending, &count.min(crate::MOST_ITEMS).into())?;
        let shape = g.shape(positions).to_vec();
        Ok(vec![g.gather(x, &[positions], &shape, |_| vec![Coordinate::Loaded])?, positions])
    }

    pub fn keep(&mut self, flags: Value) -> Result<Vec<Value>> {
        let results =
            self.g.primitive(Primitive::Compact(Combiner::default()), &[&[flags], &self.fields[..]].concat())?;
        self.counted(results)
    }

    pub fn partition(&mut self, keep: &Function) -> Result<Vec<Value>> {
        let flags = self.apply(keep)?[0];
        let kept = self.keep(flags)?;
        let others = self.g.unary(Unary::Not, flags)?;
        Ok([kept, self.keep(others)?].concat())
    }

    pub fn adjacent_difference(&mut self, difference: &Function) -> Result<Vec<Value>> {
        let (function, fields) = (difference.graph(&self.types(&self.fields))?, self.fields.clone());
        if fields.len() > difference.fields {
            return Err(Error::invalid(format!(
                "the function takes {} fields, but the items have {}",
                difference.fields,
                fields.len()
            ))
            .help("give one input for each field"));
        }
        let earlier = fields.iter().map(|&field| self.neighbours(field, -1)).collect::<Result<Vec<_>>>()?;
        let (differences, is_first) = (self.g.apply(&function, &[&fields[..], &earlier].concat())?, self.at_end(-1)?);
        fields.into_iter().zip(differences).map(|(own, difference)| self.g.select(is_first, own, difference)).collect()
    }

    pub fn copy_ranges(&mut self) -> Result<Vec<Value>> {
        let (source, &[from, to, lengths, destination]) = (self.only_field()?, &self.leading[..]) else {
            unreachable!("the call has been checked")
        };
        let (g, base) = (&mut self.g, (!self.is_in_place).then_some(destination));
        if !g.dtype(lengths).is_integer() || g.dtype(source) != g.dtype(destination) {
            let [lengths, source, destination] = [lengths, source, destination].map(|x| g.dtype(x));
            return Err(Error::invalid(format!(
                "the lengths are {lengths}, the source {source} and the destination {destination}"
            ))
            .help("give integers, and two arrays of one type"));
        }
        let (ranges, length) = (g.shape(lengths)[0].clone(), g.shape(destination)[0].clone());
        let [from, to] = [from, to].map(|starts| {
            g.conform(starts, std::slice::from_ref(&ranges), || "each length needs its two starts".into())
        });
        let (lengths, zero) = (g.cast(lengths, DType::I64)?, g.scalar(DType::I64, 0));
        let lengths = g.pad(lengths, zero, &[ranges + 1], |at| vec![&at[0] - 1])?;
        let operands: Vec<_> = [g.scan(Reduction::Sum, lengths)?, from?, to?, source].into_iter().chain(base).collect();
        g.primitive(Primitive::CopyRanges { length }, &operands)
    }
}
