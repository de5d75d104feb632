//! Attention over `[batch, heads, tokens, head size]`.

use crate::arguments::{Domain, Parameter};
use crate::instance::require_room;
use crate::problem::{Definition, Method, Operand, Operation, Problem};
use crate::sum::{Elements, Sum};
use crate::types::{TYPE, Types};
use graph::{Builder, Compare, Mask, Value};
use tensor::{DType, Error, Result, shape};

pub(super) const ATTENTION: Operation = Operation {
    name: "attention",
    about: "softmax(Q Kᵀ / √head-size) V",
    parameters: &[
        Parameter::size("batch", "1", "The number of sequences"),
        Parameter::size("heads", "12", "The heads of the queries"),
        Parameter::optional(
            "kv-heads",
            Domain::Size,
            "The heads of the keys and values [default: those of the queries]",
        ),
        Parameter::size("queries", "512", "The queries of a sequence"),
        Parameter::optional("keys", Domain::Size, "The keys of a sequence [default: as many as queries]"),
        Parameter::size("head-size", "64", "The length of a query, a key and a value"),
        Parameter::flag("causal", "A query sees no later key; the last query sees them all"),
        TYPE,
    ],
    define: Attention::define,
};

struct Attention {
    batch: usize,
    /// Of the keys and values, each of which serves `group` heads of the queries.
    heads: usize,
    group: usize,
    queries: usize,
    keys: usize,
    width: usize,
    is_causal: bool,
    types: Types,
}

impl Attention {
    fn define(problem: &Problem) -> Result<Box<dyn Definition>> {
        let [batch, all_heads, queries, width] =
            ["batch", "heads", "queries", "head-size"].map(|name| problem.size(name));
        let heads = problem.optional_size("kv-heads").unwrap_or(all_heads);
        let (keys, is_causal) = (problem.optional_size("keys").unwrap_or(queries), problem.flag("causal"));
        if all_heads % heads != 0 {
            return Err(Error::invalid(format!("{heads} heads of keys do not divide {all_heads} heads of queries")));
        }
        if is_causal && keys < queries {
            return Err(Error::invalid("with fewer keys than queries, the first causal queries would see none"));
        }
        if is_causal {
            require_room("the mask", 1, &[queries, keys])?;
        }
        let types = match Types::of(problem)? {
            types if types.operand == DType::I8 => return Err(Error::unsupported("attention takes floats, not int8")),
            types if types.operand.size() == 1 => Types { summed: DType::F16, result: DType::F16, ..types },
            types => types,
        };
        Ok(Box::new(Self { batch, heads, group: all_heads / heads, queries, keys, width, is_causal, types }))
    }

    fn scale(&self) -> f64 {
        (self.width as f64).sqrt().recip()
    }

    fn query_shape(&self) -> [usize; 4] {
        [self.batch, self.heads * self.group, self.queries, self.width]
    }

    fn causal_mask(&self, g: &mut Builder) -> Result<Value> {
        let scores = shape::from_sizes(&[self.queries, self.keys]);
        let key = g.iota(&scores, |at| at[1].clone())?;
        let last_seen = g.iota(&scores, |at| &at[0] + (self.keys - self.queries))?;
        g.compare(Compare::Le, key, last_seen)
    }
}

impl Definition for Attention {
    fn types(&self) -> Types {
        self.types
    }

    fn operands(&self) -> Vec<Operand> {
        let keys = [self.batch, self.heads, self.keys, self.width];
        [("q", self.query_shape()), ("k", keys), ("v", keys)]
            .map(|(name, shape)| Operand::new(name, self.types.operand, shape))
            .into()
    }

    fn build(&self, g: &mut Builder, operands: &[Value]) -> Result<Vec<Value>> {
        // A group gets an axis of its own, along which the keys and values are broadcast.
        let mut grouped = |x: Value, group: usize, tokens: usize| {
            let group = (self.group > 1).then_some(group);
            let sizes = [&[self.batch, self.heads], group.as_slice(), &[tokens, self.width]].concat();
            let x = g.cast(x, self.types.summed)?;
            g.reshape(x, &shape::from_sizes(&sizes))
        };
        let q = grouped(operands[0], self.group, self.queries)?;
        let (k, v) = (grouped(operands[1], 1, self.keys)?, grouped(operands[2], 1, self.keys)?);
        let seen = self.is_causal.then(|| self.causal_mask(g)).transpose()?;
        let mask = if self.is_causal { Mask::Keep { otherwise: f64::NEG_INFINITY.into() } } else { Mask::None };
        let result =
            g.attention(graph::Attention { scale: self.scale().into(), mask, nan_to_zero: false }, [q, k, v], seen)?;
        Ok(vec![g.reshape(result, &shape::from_sizes(&self.query_shape()))?])
    }

    fn flops(&self) -> f64 {
        let hidden = if self.is_causal { (self.queries - 1) as f64 / 2.0 } else { 0.0 };
        self.query_shape().iter().fold(4.0 * (self.keys as f64 - hidden), |flops, &size| flops * size as f64)
    }

    fn depth(&self) -> usize {
        self.keys
    }

    fn run(&self) -> usize {
        self.width
    }

    fn expect(&self, operands: &[Elements], _: usize, index: &[usize]) -> Vec<Sum> {
        let (q, k, v) = (&operands[0], &operands[1], &operands[2]);
        let (query, first) = (q.position(index), k.position(&[index[0], index[1] / self.group, 0, 0]));
        let seen = if self.is_causal { index[2] + self.keys - self.queries + 1 } else { self.keys };
        let score = |key: usize| {
            let pairs = (0..self.width).map(|at| (q.get(query + at), k.get(first + key * self.width + at)));
            Sum::of_products(pairs).value * self.scale()
        };
        let scores: Vec<_> = (0..seen).map(score).collect();
        let greatest = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let weights: Vec<_> = scores.iter().map(|score| (score - greatest).exp()).collect();
        let total = Sum::of_products(weights.iter().map(|&weight| (weight, 1.0))).value;
        let element = |at: usize| {
            let pairs = weights.iter().enumerate().map(|(key, &weight)| (weight, v.get(first + key * self.width + at)));
            Sum::of_products(pairs).times(total.recip())
        };
        (0..self.width).map(element).collect()
    }

    fn method(&self) -> Method {
        Method::Softmax
    }
}
