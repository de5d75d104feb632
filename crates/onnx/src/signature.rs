//! The types that the caller's options make of what a model declares about its inputs.

use crate::{Declaration, Dim, code, limits};
use graph::Type;
use std::collections::BTreeMap;
use tensor::expr::MAX_SIZE;
use tensor::{Error, Expr, Form, Result, Tensor, Var, shape};

/// The usual size of an axis, other than the first, of which nothing is known.
pub const USUAL_SIZE: i64 = 128;

#[derive(Clone, Default)]
pub struct ImportOptions {
    /// Fixed shapes, by input.
    pub shapes: BTreeMap<String, Vec<usize>>,
    /// The sizes that dynamic dimensions may take, by the dimension's name.
    pub dims: BTreeMap<String, DimRange>,
    /// Shapes, by input, that give the usual sizes and leave the dimensions dynamic.
    pub examples: BTreeMap<String, Vec<usize>>,
    /// Shapes in the caller's own symbols, by input. They take the place of the declared ones.
    pub symbolic_shapes: BTreeMap<String, Vec<Expr>>,
    /// Values that inputs are taken to have.
    pub constants: BTreeMap<String, Tensor>,
    /// Those of [`crate::Contents::tensors`] that become [`graph::Op::Weight`]s.
    pub replaceable: std::collections::BTreeSet<String>,
    pub registry: Option<std::sync::Arc<dyn crate::Registry>>,
}

/// The sizes that a dynamic dimension may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DimRange {
    /// The least.
    pub min: i64,
    /// The one for which the code is tuned.
    pub usual: i64,
    /// The greatest.
    pub max: i64,
}

/// The dimension that gives the length of an input that is a sequence.
pub fn length_dimension(input: &str) -> String {
    format!("{input}.length")
}

/// The dimension that is 0 where an optional input holds nothing.
pub fn presence_dimension(input: &str) -> String {
    format!("{input}.present")
}

impl ImportOptions {
    /// The ports that stand for `input`, each of which is checked to have a type.
    pub(crate) fn form_of(&self, input: &Declaration) -> Result<Form> {
        let (size, length) = (|name: &str| self.dims.get(name).map(|range| range.usual), length_dimension(&input.name));
        input.dtype().map_err(|error| error.within(format!("input {:?}", input.name)))?;
        let form = match self.dims.get(&length).filter(|range| range.min == range.max) {
            _ if input.wrapping.optional && size(&presence_dimension(&input.name)) == Some(0) => Form::Nothing,
            _ if input.holds_strings() => Form::Strings,
            _ if !input.wrapping.sequence => Form::Tensor,
            Some(range) => Form::Sequence(range.usual as usize),
            None => {
                return Err(Error::unsupported(format!(
                    "the length of input {:?} must be known when the engine is built",
                    input.name
                ))
                .help(format!("give it with `--dim {length}=SIZE`"))
                .coded(code::NEEDS_SHAPE));
            }
        };
        limits::enforce(form.port_count(), limits::LIST, "elements of a sequence")?;
        input.ports(form).try_for_each(|port| self.dims_of(&port).map(drop))?;
        Ok(form)
    }

    /// The tensors that stand for `inputs`.
    pub fn ports(&self, inputs: &[Declaration]) -> Result<Vec<Declaration>> {
        inputs.iter().try_fold(Vec::new(), |mut ports, input| {
            ports.extend(input.ports(self.form_of(input)?));
            Ok(ports)
        })
    }

    /// The type of each port. Dimensions of one name share a symbol, unless the shapes that were given differ there.
    pub(crate) fn port_types(&self, declared: &[Declaration]) -> Result<Vec<Type>> {
        let inputs = &self.ports(declared)?;
        let names: Vec<_> = inputs.iter().map(|input| input.name.as_str()).collect();
        refuse_unknown("input", self.shapes.keys().chain(self.constants.keys()), &names)?;
        let shapes = inputs.iter().map(|input| self.dims_of(input)).collect::<Result<Vec<_>>>()?;
        // For each name, whether its size is fixed, and that size or the usual one.
        let mut sizes = BTreeMap::new();
        for fixed in [true, false] {
            for (input, dims) in inputs.iter().zip(&shapes) {
                let given = if fixed { self.fixed_shape(&input.name) } else { self.example(&input.name, dims) };
                for (dim, &size) in dims.iter().zip(given.unwrap_or_default()) {
                    if let Dim::Named(name) = dim {
                        sizes.entry(name.as_str()).or_insert((fixed, size as i64));
                    }
                }
            }
        }
        for (axis, dim) in shapes.iter().flat_map(|dims| dims.iter().enumerate()) {
            if let Dim::Named(name) = dim {
                sizes.entry(name).or_insert((false, if axis == 0 { 1 } else { USUAL_SIZE }));
            }
        }
        let lengths =
            declared.iter().filter(|input| input.wrapping.sequence).map(|input| length_dimension(&input.name));
        let presences =
            declared.iter().filter(|input| input.wrapping.optional).map(|input| presence_dimension(&input.name));
        let counts: Vec<_> = lengths.chain(presences).collect();
        let known: Vec<_> = sizes.keys().copied().chain(counts.iter().map(String::as_str)).collect();
        refuse_unknown("dynamic dimension", self.dims.keys(), &known)?;
        let input_type = |(input, dims): (&Declaration, &Vec<Dim>)| {
            let dtype = input.dtype()?;
            if let Some(shape) = self.symbolic_shapes.get(&input.name) {
                return Ok(Type::new(dtype, shape.clone()));
            }
            if let Some(fixed) = self.fixed_shape(&input.name) {
                return Ok(Type::new(dtype, shape::from_sizes(fixed)));
            }
            let example = self.example(&input.name, dims);
            let size = |(axis, dim): (usize, &Dim)| match dim {
                Dim::Fixed(size) => Ok((*size).into()),
                Dim::Named(name) => match (sizes[name.as_str()], example.map(|example| example[axis] as i64)) {
                    ((_, shared), Some(own)) if own != shared => Ok(Var::size(&format!("{name}.{own}"), own).into()),
                    ((fixed, size), _) => self.symbol(name, fixed, size),
                },
            };
            Ok(Type::new(dtype, dims.iter().enumerate().map(size).collect::<Result<Vec<_>>>()?))
        };
        inputs.iter().zip(&shapes).map(input_type).collect()
    }

    fn symbol(&self, name: &str, fixed: bool, size: i64) -> Result<Expr> {
        match self.dims.get(name) {
            Some(&DimRange { min, usual, max }) if !(0 <= min && min <= usual && usual <= max && max <= MAX_SIZE) => {
                Err(Error::invalid(format!("{name}={min}:{usual}:{max} is not a range of sizes"))
                    .help(format!("give MIN:USUAL:MAX in ascending order, between 0 and {MAX_SIZE}")))
            }
            _ if fixed => Ok(size.into()),
            Some(range) => Ok(Var::symbol(name, range.min, range.usual, range.max).into()),
            None => Ok(Var::size(name, size).into()),
        }
    }

    fn fixed_shape(&self, input: &str) -> Option<&[usize]> {
        self.constants.get(input).map(Tensor::shape).or(self.shapes.get(input).map(Vec::as_slice))
    }

    fn example(&self, input: &str, dims: &[Dim]) -> Option<&[usize]> {
        self.examples.get(input).map(Vec::as_slice).filter(|example| example.len() == dims.len())
    }

    /// The declared dimensions, checked against what the options fix.
    fn dims_of(&self, input: &Declaration) -> Result<Vec<Dim>> {
        let (name, fixed) = (&input.name, self.fixed_shape(&input.name));
        let dims = match (&input.shape, fixed.or(self.examples.get(name).map(Vec::as_slice))) {
            (Some(dims), _) => dims.clone(),
            (None, Some(given)) => (0..given.len()).map(|axis| Dim::unnamed(name, axis)).collect(),
            (None, None) => {
                return Err(Error::invalid(format!("the model does not declare the rank of input {name:?}"))
                    .help(format!("give its shape with `--shape {name}=1x3x224x224`"))
                    .coded(code::NEEDS_SHAPE));
            }
        };
        limits::enforce(dims.len(), limits::RANK, "axes")?;
        let allows = |(dim, size): (&Dim, &usize)| !matches!(dim, Dim::Fixed(own) if own != size);
        if let Some(fixed) = fixed.filter(|fixed| fixed.len() != dims.len() || !dims.iter().zip(*fixed).all(allows)) {
            let declared = Dim::list(&dims);
            return Err(Error::invalid(format!(
                "input {name:?} has the shape {declared}, which {fixed:?} does not fit"
            ))
            .help("only dynamic dimensions can be set"));
        }
        match (self.constants.get(name).map(Tensor::dtype), input.dtype()?) {
            (Some(given), own) if given != own => {
                Err(Error::invalid(format!("input {name:?} has the type {own}, but its value is {given}"))
                    .help(format!("convert the value to {own}")))
            }
            _ => Ok(dims),
        }
    }
}

fn refuse_unknown<'a>(what: &str, mut given: impl Iterator<Item = &'a String>, known: &[&str]) -> Result<()> {
    match given.find(|name| !known.contains(&name.as_str())) {
        Some(name) => {
            Err(Error::invalid(format!("the model has no {what} {name:?}")).help(format!("its {what}s are {known:?}")))
        }
        None => Ok(()),
    }
}
