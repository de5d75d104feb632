//! Reductions and scans.

use crate::draft::Draft;
use custom::Combine;
use graph::{Combiner, Compare, Coordinate, Graph, Primitive, Reduction, Value};
use tensor::{DType, Error, Expr, Result, Scalar};

/// A built-in reduction of a long array is one of this many rows, each of whole vectors, so that every thread has work.
const ROWS: i64 = 64;
const VECTOR: i64 = 64;
const LEAST_IN_ROWS: i64 = 1 << 16;

impl Draft {
    fn without_axes(&mut self, results: &[Value]) -> Result<Vec<Value>> {
        results.iter().map(|&result| self.g.reshape(result, &[])).collect()
    }

    pub fn reduce(&mut self, combine: &Combine) -> Result<Vec<Value>> {
        let combiner = combine.combiner(&self.types(&self.fields))?;
        let totals = match combine.as_reduction() {
            Some(reduction) => vec![self.reduce_in_any_order(reduction)?],
            None => self.g.primitive(Primitive::Reduce(combiner), &self.fields)?,
        };
        self.without_axes(&totals)
    }

    fn reduce_in_any_order(&mut self, reduction: Reduction) -> Result<Value> {
        let (length, dtype, g) = (self.length(), self.g.dtype(self.fields[0]), &mut self.g);
        if length.usual() < LEAST_IN_ROWS {
            return g.reduce(reduction, self.fields[0], &[0]);
        }
        let (each, rest) = (length.floor_div(ROWS * VECTOR) * VECTOR, length.modulo(ROWS * VECTOR));
        let rows = self.reread(|g, x| g.view(x, &[ROWS.into(), each.clone()], |at| vec![&at[0] * &each + &at[1]]))?;
        let rest = self.reread(|g, x| g.slice(x, 0, &(&each * ROWS), &rest, 1))?;
        let g = &mut self.g;
        let [rows, rest] = [rows, rest].map(|x| g.cast(x, dtype.computed_as()));
        let (totals, rest) = (g.reduce(reduction, rows?, &[1])?, g.reduce(reduction, rest?, &[0])?);
        let total = g.reduce(reduction, totals, &[0])?;
        let total = g.binary(reduction.binary(), total, rest)?;
        g.cast(total, dtype)
    }

    /// The only field through a view. Its transforms come after that, since what two views share would be stored.
    fn reread(&mut self, view: impl Fn(&mut graph::Builder, Value) -> Result<Value>) -> Result<Value> {
        let (g, root) = (&mut self.g, self.fields[0]);
        let mut copies = std::collections::HashMap::new();
        for value in g.behind(root, &|value| !g.op(value).is_elementwise()) {
            let (op, dtype) = (g.op(value).clone(), g.dtype(value));
            let copy = match op.is_elementwise() {
                true => g.elementwise(op, &g.operands(value).iter().map(|x| copies[x]).collect::<Vec<_>>(), dtype)?,
                false if g.rank(value) == 0 => value,
                false => view(g, value)?,
            };
            copies.insert(value, copy);
        }
        Ok(copies[&root])
    }

    /// The first element of a sort, and its position.
    pub fn best(&mut self, descending: bool) -> Result<Vec<Value>> {
        let (x, is_long) = (self.only_field()?, self.length().range().1 > i32::MAX.into());
        let [unsigned, signed] = if is_long { [DType::U64, DType::I64] } else { [DType::U32, DType::I32] };
        let dtype = self.g.dtype(x);
        let function = Graph::function(&[dtype, unsigned].repeat(2), |g, both| {
            let (earlier, later) = (g.sort_key(both[0], descending)?.0, g.sort_key(both[2], descending)?.0);
            let (is_better, ties) = (g.compare(Compare::Lt, later, earlier)?, g.compare(Compare::Eq, later, earlier)?);
            let is_first = g.compare(Compare::Lt, both[3], both[1])?;
            let wins_tie = g.and(ties, is_first)?;
            let wins = g.or(is_better, wins_tie)?;
            (0..2).map(|field| g.select(wins, both[field + 2], both[field])).collect()
        })?;
        let worst = match (descending, dtype.is_float()) {
            (true, _) => Scalar::lowest(dtype),
            (false, true) => f64::NAN.into(),
            (false, false) => Scalar::highest(dtype),
        };
        let positions = self.g.iota(&self.shape(), |at| at[0].clone())?;
        let fields = [x, self.g.cast(positions, unsigned)?];
        let combiner = Combiner { function, identity: vec![worst, Scalar::highest(unsigned)] };
        let best = self.g.primitive(Primitive::Reduce(combiner), &fields)?;
        let position = self.g.cast(best[1], signed)?;
        let position = self.g.cast(position, DType::I64)?;
        self.without_axes(&[best[0], position])
    }

    pub fn scan(&mut self, combine: &Combine, exclusive: bool) -> Result<Vec<Value>> {
        self.g.primitive(
            Primitive::Scan { combiner: combine.combiner(&self.types(&self.fields))?, exclusive },
            &self.fields,
        )
    }

    /// An exclusive scan is an inclusive one of the items before.
    pub fn scan_runs(&mut self, combine: &Combine, exclusive: bool) -> Result<Vec<Value>> {
        let (combiner, keys) = (combine.combiner(&self.types(&self.fields))?, self.keys()?);
        let mut fields = [vec![self.ends_of_runs(keys, -1)?], self.fields.clone()].concat();
        for (field, &identity) in combiner.identity.iter().enumerate().filter(|_| exclusive) {
            let before = self.neighbours(fields[field + 1], -1)?;
            let identity = self.g.scalar(self.g.dtype(before), identity);
            fields[field + 1] = self.g.select(fields[0], identity, before)?;
        }
        Ok(self
            .g
            .primitive(Primitive::Scan { combiner: combiner.segmented()?, exclusive: false }, &fields)?
            .split_off(1))
    }

    pub fn reduce_runs(&mut self, keys: Value, combine: &Combine, fields: &[Value]) -> Result<Vec<Value>> {
        let combiner = combine.combiner(&self.types(fields))?.segmented()?;
        let ends = [self.ends_of_runs(keys, 1)?, self.ends_of_runs(keys, -1)?];
        let results = self.g.primitive(Primitive::Compact(combiner), &[&ends, fields, &[keys]].concat())?;
        let (totals, keys) = results[2..].split_at(fields.len());
        self.counted([&results[..1], keys, totals].concat())
    }

    pub fn run_lengths(&mut self) -> Result<Vec<Value>> {
        let one = self.g.scalar(DType::I64, 1);
        let ones = self.g.broadcast(one, &self.shape())?;
        self.reduce_runs(self.only_field()?, &Combine::sum(), &[ones])
    }

    pub fn reduce_segments(&mut self, combine: &Combine, fields: &[Value]) -> Result<Vec<Value>> {
        let combiner = combine.combiner(&self.types(fields))?;
        self.g.primitive(Primitive::ReduceSegments(combiner), &[&self.leading[..1], fields].concat())
    }

    pub fn sparse_product(&mut self) -> Result<Vec<Value>> {
        let (values, columns) = (self.only_field()?, self.beside_fields(self.leading[1], "the columns")?);
        if !self.g.dtype(columns).is_integer() {
            return Err(Error::invalid(format!("the columns are {}", self.g.dtype(columns))).help("give integers"));
        }
        let (length, size) = (self.length(), self.g.shape(self.leading[2])[0].clone());
        self.g.require((size - Expr::ONE).at_least(-&length), || {
            "the matrix has elements, but the vector is empty".into()
        })?;
        let columns = self.g.cast(columns, DType::I64)?;
        let factors = self.g.gather(self.leading[2], &[columns], &[length], |_| vec![Coordinate::Loaded])?;
        let products = self.g.mul(values, factors)?;
        self.reduce_segments(&Combine::sum(), &[products])
    }
}
