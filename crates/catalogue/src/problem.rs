//! Operations, and the problems that their arguments make.

use crate::arguments::{Argument, MOST_PROBLEMS, Parameter};
use crate::sum::{Elements, Sum};
use crate::types::Types;
use graph::{Builder, Value};
use std::fmt;
use tensor::{DType, Error, Result};

pub struct Operation {
    pub name: &'static str,
    pub about: &'static str,
    pub parameters: &'static [Parameter],
    /// Refuses arguments that do not go together.
    pub(crate) define: fn(&Problem) -> Result<Box<dyn Definition>>,
}

/// What a problem computes: once as a graph for the compiler, and once as sums for the reference.
pub(crate) trait Definition: Send + Sync {
    fn types(&self) -> Types;

    fn operands(&self) -> Vec<Operand>;

    /// Gives the results.
    fn build(&self, g: &mut Builder, operands: &[Value]) -> Result<Vec<Value>>;

    /// Those that the result needs, so none for what a mask hides.
    fn flops(&self) -> f64;

    /// The most terms in one element of a result.
    fn depth(&self) -> usize;

    /// How many successive elements [`Definition::expect`] gives at once.
    fn run(&self) -> usize {
        1
    }

    /// The run of elements that starts at an index of a result.
    fn expect(&self, operands: &[Elements], result: usize, index: &[usize]) -> Vec<Sum>;

    fn method(&self) -> Method {
        Method::Products
    }

    fn suits_tensor_cores(&self) -> bool {
        self.method() != Method::Sums && (self.types().is_tf32 || self.types().operand.size() < 4)
    }
}

/// How kernels may go about a problem, which decides their rounding errors.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Method {
    Sums,
    Products,
    /// Products, perhaps by Winograd's method or a Fourier transform.
    Transforms,
    /// Products with rounded probabilities.
    Softmax,
}

pub(crate) struct Operand {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// Whether it is known at build time.
    pub is_packed: bool,
    /// The axis along which two of each four elements are zero.
    pub sparse_along: Option<usize>,
}

impl Operand {
    pub fn new(name: impl Into<String>, dtype: DType, shape: impl Into<Vec<usize>>) -> Self {
        Self { name: name.into(), dtype, shape: shape.into(), is_packed: false, sparse_along: None }
    }
}

#[derive(Clone)]
pub struct Problem {
    pub operation: &'static Operation,
    /// One for each parameter.
    arguments: Vec<Option<Argument>>,
}

impl Operation {
    /// Every combination of the values that `given` has for the parameters, by name. The last one varies fastest.
    pub fn sweep(&'static self, given: impl Fn(&str) -> Option<Vec<Argument>>) -> Result<Vec<Problem>> {
        let mut problems = vec![Problem { operation: self, arguments: Vec::new() }];
        for parameter in self.parameters {
            let values = given(parameter.name).or_else(|| parameter.domain.sweep(parameter.default?).ok());
            let values = values.map_or(vec![None], |values| values.into_iter().map(Some).collect());
            Problem::limit(problems.len().saturating_mul(values.len()))?;
            let extend = |problem: &Problem, value: &Option<Argument>| Problem {
                operation: self,
                arguments: [&problem.arguments[..], std::slice::from_ref(value)].concat(),
            };
            problems = problems.iter().flat_map(|problem| values.iter().map(|value| extend(problem, value))).collect();
        }
        Ok(problems)
    }
}

impl Problem {
    /// Refuses so many problems, if they are too many for one call.
    pub fn limit(count: usize) -> Result<()> {
        if count > MOST_PROBLEMS {
            return Err(Error::invalid(format!("the sweep has more than {MOST_PROBLEMS} problems"))
                .help("give fewer values, or larger steps"));
        }
        Ok(())
    }

    /// Those that have a value.
    pub fn arguments(&self) -> impl Iterator<Item = (&'static Parameter, &Argument)> {
        let pairs = self.operation.parameters.iter().zip(&self.arguments);
        pairs.filter_map(|(parameter, argument)| Some((parameter, argument.as_ref()?)))
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Argument> {
        self.arguments().find(|(parameter, _)| parameter.name == name).map(|(_, argument)| argument)
    }

    pub(crate) fn optional_size(&self, name: &str) -> Option<usize> {
        if let Some(&Argument::Size(size)) = self.get(name) { Some(size) } else { None }
    }

    pub(crate) fn size(&self, name: &str) -> usize {
        self.optional_size(name).expect("the operation has this size, with a default")
    }

    /// Empty if there is none.
    pub(crate) fn word(&self, name: &str) -> &'static str {
        if let Some(Argument::Word(word)) = self.get(name) { word } else { "" }
    }

    pub(crate) fn flag(&self, name: &str) -> bool {
        self.get(name) == Some(&Argument::Flag(true))
    }
}

/// As the command line spells it, with the sizes and the type, and whatever else is not the default.
impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.operation.name)?;
        for (&Parameter { name, default, .. }, argument) in self.arguments() {
            let text = argument.to_string();
            let is_size = matches!(argument, Argument::Size(_) | Argument::Extents(_) | Argument::Products(_));
            match argument {
                _ if Some(&*text) == default && name != "type" && (!is_size || text == "1") => {}
                Argument::Flag(true) => write!(f, " --{name}")?,
                _ => write!(f, " --{name} {text}")?,
            }
        }
        Ok(())
    }
}
