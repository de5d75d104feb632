//! Users' functions of items: operators that combine them, and orders. An item has one term for each of its fields.

use crate::Term;
use crate::definition::Definition;
use graph::{Combiner, Graph, Reduction, Type};
use onnx::Call;
use std::fmt;
use std::sync::Arc;
use tensor::{DType, Error, Result, Scalar};

type Body = dyn for<'d> Fn(&[Term<'d>]) -> Result<Vec<Term<'d>>> + Send + Sync;

/// A function of one item's first fields, or of two items'.
#[doc(hidden)]
#[derive(Clone)]
pub struct Function {
    pub fields: usize,
    items: usize,
    body: Arc<Body>,
}

fn item<'d, const N: usize>(terms: &[Term<'d>], number: usize) -> [Term<'d>; N] {
    std::array::from_fn(|field| terms[number * N + field])
}

impl Function {
    /// For fronts that learn the number of fields at run time. `body` gets the items' fields one item after another.
    pub fn new(
        items: usize,
        fields: usize,
        body: impl for<'d> Fn(&[Term<'d>]) -> Result<Vec<Term<'d>>> + Send + Sync + 'static,
    ) -> Self {
        Self { fields, items, body: Arc::new(body) }
    }

    pub fn of_one<const N: usize, const M: usize>(
        body: impl for<'d> Fn([Term<'d>; N]) -> [Term<'d>; M] + Send + Sync + 'static,
    ) -> Self {
        Self::new(1, N, move |terms| Ok(body(item(terms, 0)).into()))
    }

    pub fn of_two<const N: usize, const M: usize>(
        body: impl for<'d> Fn([Term<'d>; N], [Term<'d>; N]) -> [Term<'d>; M] + Send + Sync + 'static,
    ) -> Self {
        Self::new(2, N, move |terms| Ok(body(item(terms, 0), item(terms, 1)).into()))
    }

    /// For items with fields of these types.
    pub fn graph(&self, types: &[DType]) -> Result<Graph> {
        let Some(types) = types.get(..self.fields).filter(|types| !types.is_empty()) else {
            return Err(Error::invalid(format!(
                "a function takes {} fields, but the items have {}",
                self.fields,
                types.len()
            ))
            .help("give an input for each field, and at least one"));
        };
        let call = Call { label: String::new(), inputs: Vec::new(), attributes: Vec::new() };
        let d = Definition { call: &call, state: Default::default() };
        let input = |dtype: DType| d.add_term(|terms| Ok(terms.input("", Type::new(dtype, []))));
        let results = (self.body)(&types.repeat(self.items).into_iter().map(input).collect::<Vec<_>>())?;
        d.settle()?;
        let mut terms = std::mem::take(&mut d.state.borrow_mut().terms);
        results.iter().for_each(|result| terms.output("", result.value));
        Ok(terms.finish())
    }
}

/// An associative operator with an identity. It need not commute.
#[derive(Clone)]
pub struct Combine(Combination);

#[derive(Clone)]
enum Combination {
    Builtin(Reduction),
    Own(Function, Vec<f64>),
}

impl Combine {
    /// Integers wrap.
    pub fn sum() -> Self {
        Self(Combination::Builtin(Reduction::Sum))
    }

    /// Integers wrap.
    pub fn product() -> Self {
        Self(Combination::Builtin(Reduction::Product))
    }

    /// NaN if any item is.
    pub fn min() -> Self {
        Self(Combination::Builtin(Reduction::Min))
    }

    /// NaN if any item is.
    pub fn max() -> Self {
        Self(Combination::Builtin(Reduction::Max))
    }

    /// `function` combines an earlier item with a later one. `identity` is cast to the fields' types, so an infinity
    /// stands for the end of an integer's range.
    pub fn new<const N: usize>(
        identity: [f64; N],
        function: impl for<'d> Fn([Term<'d>; N], [Term<'d>; N]) -> [Term<'d>; N] + Send + Sync + 'static,
    ) -> Self {
        Self::of(identity.into(), Function::of_two(function))
    }

    #[doc(hidden)]
    pub fn of(identity: Vec<f64>, function: Function) -> Self {
        Self(Combination::Own(function, identity))
    }

    #[doc(hidden)]
    pub fn as_reduction(&self) -> Option<Reduction> {
        if let Combination::Builtin(reduction) = self.0 { Some(reduction) } else { None }
    }

    #[doc(hidden)]
    pub fn combiner(&self, types: &[DType]) -> Result<Combiner> {
        let fields = if let Combination::Own(function, _) = &self.0 { function.fields } else { 1 };
        if types.len() != fields {
            return Err(Error::invalid(format!(
                "the operator takes {fields} fields, but the items have {}",
                types.len()
            ))
            .help("give one input for each field"));
        }
        match &self.0 {
            &Combination::Builtin(reduction) => Combiner::of(reduction, types[0]),
            Combination::Own(function, identity) => Ok(Combiner {
                function: function.graph(types)?,
                identity: identity.iter().zip(types).map(|(&value, &dtype)| Scalar::from(value).cast(dtype)).collect(),
            }),
        }
    }
}

/// What a stable sort goes by. Keys may have any type. Their zeros are equal, and NaN is the greatest.
#[derive(Clone)]
pub struct Order {
    function: Function,
    descending: bool,
}

impl Order {
    /// By the first field.
    pub fn ascending() -> Self {
        Self::by_key(|[key]| key)
    }

    /// By the first field.
    pub fn descending() -> Self {
        Self::ascending().reversed()
    }

    /// Ascending by a key that is computed from an item's first fields. Long arrays are sorted by the key's digits.
    pub fn by_key<const N: usize>(key: impl for<'d> Fn([Term<'d>; N]) -> Term<'d> + Send + Sync + 'static) -> Self {
        Self::of(Function::of_one(move |item| [key(item)]))
    }

    /// By merging. `precedes` says whether one item belongs strictly before another. Unless it is a strict weak order,
    /// as `lt` is not among NaNs, items may be lost or repeated.
    pub fn by<const N: usize>(
        precedes: impl for<'d> Fn([Term<'d>; N], [Term<'d>; N]) -> Term<'d> + Send + Sync + 'static,
    ) -> Self {
        Self::of(Function::of_two(move |a, b| [precedes(a, b)]))
    }

    /// A function of one item gives its key, and one of two compares them.
    #[doc(hidden)]
    pub fn of(function: Function) -> Self {
        Self { function, descending: false }
    }

    /// The other way round. Equal items still keep their order.
    #[must_use]
    pub fn reversed(self) -> Self {
        Self { descending: !self.descending, ..self }
    }

    #[doc(hidden)]
    pub fn for_fields(&self, types: &[DType]) -> Result<graph::Order> {
        let function = self.function.graph(types)?;
        if self.function.items == 1 {
            return graph::Order::by(&function, self.descending);
        }
        let turned = Graph::function(&function.input_dtypes(), |g, both| {
            let mut both = both.to_vec();
            both.rotate_left(if self.descending { self.function.fields } else { 0 });
            g.apply(&function, &both)
        });
        turned.map(graph::Order::Comparison)
    }
}

impl fmt::Debug for Combine {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Combine").finish_non_exhaustive()
    }
}

impl fmt::Debug for Order {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Order").field("descending", &self.descending).finish_non_exhaustive()
    }
}
