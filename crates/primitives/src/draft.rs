//! From a call's types and lengths to its graph.

use crate::{Primitive, counting, moving};
use custom::Function;
use graph::{Builder, Compare, Graph, Type, Value};
use tensor::{DType, Error, Expr, Result, Var};

#[doc(hidden)]
pub const MOST_ITEMS: usize = 1 << 38;
/// Lengths up to each of these share their kernels. Below the last, indices and counts take 32 bits.
const CLASSES: [usize; 7] = [1 << 10, 1 << 14, 1 << 18, 1 << 22, 1 << 26, (1 << 30) - 1, MOST_ITEMS];

/// What a primitive's kernels depend on.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    /// With each length that may vary replaced by the most of its class.
    inputs: Vec<(DType, Vec<usize>)>,
    /// Whether the outputs are the caller's memory. They are then not cut to their counts, which needs a wait.
    is_lent: bool,
    /// The input that the output is a changed copy of, if the output already holds it.
    pub in_place: Option<usize>,
}

pub(crate) struct Draft {
    pub g: Builder,
    pub leading: Vec<Value>,
    /// They have one shape.
    pub fields: Vec<Value>,
    pub is_in_place: bool,
    is_lent: bool,
    counts: usize,
}

impl Primitive {
    /// `least` is a length that the kernels should serve however short the inputs are. `lent` says for each input
    /// whether it lies where the first output does, unless the outputs are to be allocated.
    #[doc(hidden)]
    pub fn call<'a>(
        &self,
        inputs: impl IntoIterator<Item = (DType, &'a [usize])>,
        least: usize,
        lent: Option<&dyn Fn(usize) -> bool>,
    ) -> Result<Call> {
        let mut classed = Vec::new();
        for (position, (dtype, shape)) in inputs.into_iter().enumerate() {
            let (name, mut sizes) = (self.input_name(position), shape.to_vec());
            let most_axes = if [counting::EVEN, counting::RANGED].contains(&self.name) { 2 } else { 1 };
            let count = shape.iter().try_fold(1_usize, |count, &size| count.checked_mul(size.max(1)));
            if !(1..=most_axes).contains(&shape.len()) || count.is_none_or(|count| count > MOST_ITEMS) {
                return Err(Error::invalid(format!("{}: input {name:?} has the shape {shape:?}", self.name))
                    .help("give it one axis, of at most 2^38 elements"));
            }
            if self.varies(position) {
                let holds = |&most: &usize| most >= shape[0].max(least);
                sizes[0] = CLASSES.into_iter().find(holds).unwrap_or(MOST_ITEMS);
            }
            classed.push((dtype, sizes));
        }
        if classed.len() <= self.leading.len() {
            let names = self.leading.iter().map(|name| format!("{name}, ")).collect::<String>();
            return Err(Error::invalid(format!("{} is given {} inputs", self.name, classed.len()))
                .help(format!("give it {names}and an array for each field").replace("it and ", "it ")));
        }
        let destination = self.leading.iter().position(|&name| name == moving::DESTINATION);
        let in_place = destination.filter(|&position| lent.is_some_and(|is_output| is_output(position)));
        Ok(Call { inputs: classed, is_lent: lent.is_some(), in_place })
    }

    fn varies(&self, position: usize) -> bool {
        self.leading.get(position) != Some(&"levels")
    }

    fn input_name(&self, position: usize) -> String {
        self.leading
            .get(position)
            .map_or_else(|| format!("field {}", position - self.leading.len()), |&name| name.into())
    }

    #[doc(hidden)]
    pub fn graph(&self, call: &Call) -> Result<Graph> {
        let mut g = Builder::new();
        let input = |(position, (dtype, sizes)): (usize, &(DType, Vec<usize>))| {
            let (name, mut shape) = (self.input_name(position), tensor::shape::from_sizes(sizes));
            if self.varies(position) {
                let (most, usual) = (sizes[0] as i64, (sizes[0] as i64 + 1).min(1 << 34) / 4);
                shape[0] = Var::symbol(&format!("length of {name}"), 0, usual, most).into();
            }
            g.input(&name, Type::new(*dtype, shape))
        };
        let inputs: Vec<_> = call.inputs.iter().enumerate().map(input).collect();
        self.add_to(g, &inputs, call.is_lent, call.in_place.is_some()).map(|(mut g, results)| {
            results
                .into_iter()
                .enumerate()
                .for_each(|(position, result)| g.output(&format!("output {position}"), result));
            g.finish()
        })
    }

    /// Adds it to a graph, and gives its outputs.
    fn add_to(
        &self,
        mut g: Builder,
        inputs: &[Value],
        is_lent: bool,
        is_in_place: bool,
    ) -> Result<(Builder, Vec<Value>)> {
        g.set_source(self.name);
        let (leading, fields) = inputs.split_at(self.leading.len());
        let mut d = Draft { g, leading: leading.into(), fields: vec![fields[0]], is_in_place, is_lent, counts: 0 };
        let mut build = || {
            for &field in &fields[1..] {
                let field = d.beside_fields(field, "every field")?;
                d.fields.push(field);
            }
            for transform in &self.transforms {
                let replacements = d.apply(transform)?;
                d.fields.splice(..transform.fields, replacements);
                d.require_fields(1..usize::MAX)?;
            }
            (self.build)(&mut d)
        };
        let advised = |error: Error| match error.remedy() {
            Some(_) => error,
            None => error.help("check the inputs' types, and those of the functions' terms"),
        };
        let results = build().map_err(|error| advised(error).within(self.name))?;
        Ok((d.g, results))
    }
}

impl Draft {
    pub fn shape(&self) -> Vec<Expr> {
        self.g.shape(self.fields[0]).to_vec()
    }

    pub fn length(&self) -> Expr {
        self.shape().remove(0)
    }

    pub fn types(&self, values: &[Value]) -> Vec<DType> {
        values.iter().map(|&value| self.g.dtype(value)).collect()
    }

    fn require_fields(&self, allowed: std::ops::Range<usize>) -> Result<()> {
        if allowed.contains(&self.fields.len()) {
            return Ok(());
        }
        Err(Error::invalid(format!("the items have {} fields", self.fields.len())).help("give it one"))
    }

    pub fn only_field(&self) -> Result<Value> {
        self.require_fields(1..2).map(|()| self.fields[0])
    }

    /// An input that has an element for each item.
    pub fn beside_fields(&mut self, x: Value, what: &str) -> Result<Value> {
        self.g.conform(x, &self.shape(), || format!("{what} must be as long as the first field"))
    }

    /// The first input.
    pub fn keys(&mut self) -> Result<Value> {
        self.beside_fields(self.leading[0], "the first input")
    }

    pub fn apply(&mut self, function: &Function) -> Result<Vec<Value>> {
        self.g.apply(&function.graph(&self.types(&self.fields))?, &self.fields)
    }

    /// Each element's neighbour, `step` further on. At the end it is the element itself.
    pub fn neighbours(&mut self, x: Value, step: i64) -> Result<Value> {
        let last = self.length() - 1;
        self.g.view(x, &self.shape(), |at| {
            vec![if step < 0 { (&at[0] + step).at_least(0) } else { (&at[0] + step).at_most(last) }]
        })
    }

    /// Whether each item has no neighbour `step` further on.
    pub fn at_end(&mut self, step: i64) -> Result<Value> {
        let last = self.length() - 1;
        let distance = self.g.iota(&self.shape(), |at| if step < 0 { at[0].clone() } else { last - &at[0] })?;
        let one = self.g.scalar(DType::I64, 1);
        self.g.compare(Compare::Lt, distance, one)
    }

    /// Whether each key is the first of its run, for a `step` of −1, or the last, for 1.
    pub fn ends_of_runs(&mut self, keys: Value, step: i64) -> Result<Value> {
        let (others, at_end) = (self.neighbours(keys, step)?, self.at_end(step)?);
        let differs = self.g.compare(Compare::Ne, keys, others)?;
        self.g.or(at_end, differs)
    }

    /// Cuts the results of a compaction to their count, which comes first.
    pub fn counted(&mut self, results: Vec<Value>) -> Result<Vec<Value>> {
        if self.is_lent {
            return Ok(results);
        }
        let length = self.length();
        self.counts += 1;
        let symbol = Var::symbol(&format!("count {}", self.counts), 0, length.usual() / 2, length.range().1);
        let count = self.g.bind(results[0], symbol)?;
        let cut = results[1..].iter().map(|&x| self.g.slice(x, 0, &Expr::ZERO, &count, 1));
        [Ok(results[0])].into_iter().chain(cut).collect()
    }
}
