//! What the names of a model stand for, and what an operator's function gives back.

use crate::code;
use crate::ops::Stack;
use graph::{Builder, Value};
use tensor::{Error, Form, Result, shape};

/// What a name of the model stands for. An optional that holds something is the thing itself.
#[derive(Clone, Debug, PartialEq)]
pub enum Item {
    Tensor(Value),
    /// Code points along the last axis, padded with zeros.
    Strings(Value),
    Sequence(Vec<Value>),
    Stack(Stack),
    /// An optional that holds nothing.
    Nothing,
    /// A parameter that the call of a function left out.
    Omitted,
}

impl Item {
    pub fn tensor(&self) -> Result<Value> {
        match self {
            Self::Tensor(value) => Ok(*value),
            Self::Strings(_) => Err(Error::unsupported("strings are not supported here")
                .help("convert the strings to numbers outside the model")
                .coded(code::UNSUPPORTED_TYPE)),
            _ => Err(Error::invalid("a tensor is needed where the model has a sequence or an optional")),
        }
    }

    pub fn values(&self) -> &[Value] {
        match self {
            Self::Tensor(value) | Self::Strings(value) => std::slice::from_ref(value),
            Self::Stack(stack) => &stack.parts,
            Self::Sequence(values) => values,
            _ => &[],
        }
    }

    /// An item of the same form that holds the next of `values`.
    pub fn with_values(&self, values: &mut impl Iterator<Item = Value>) -> Self {
        match self {
            Self::Tensor(own) => Self::Tensor(values.next().unwrap_or(*own)),
            Self::Strings(own) => Self::Strings(values.next().unwrap_or(*own)),
            Self::Stack(own) => {
                Self::Stack(Stack { parts: own.parts.map(|part| values.next().unwrap_or(part)), ..*own })
            }
            Self::Sequence(own) => Self::Sequence(values.take(own.len()).collect()),
            _ => self.clone(),
        }
    }

    /// The ports that [`Self::values`] are.
    pub fn form(&self) -> Form {
        match self {
            Self::Tensor(_) => Form::Tensor,
            Self::Strings(_) => Form::Strings,
            Self::Sequence(values) => Form::Sequence(values.len()),
            Self::Stack(_) => Form::Stack,
            Self::Nothing | Self::Omitted => Form::Nothing,
        }
    }

    pub fn describe(&self, g: &Builder) -> String {
        match self {
            Self::Tensor(value) => g.ty(*value).to_string(),
            Self::Strings(codes) => format!("string{}", shape::display(&g.shape(*codes)[..g.rank(*codes) - 1])),
            Self::Sequence(values) => format!("sequence of {}", values.len()),
            Self::Stack(stack) => format!("sequence of {}", stack.length(g)),
            Self::Nothing | Self::Omitted => "none".into(),
        }
    }
}

impl From<Value> for Item {
    fn from(value: Value) -> Self {
        Self::Tensor(value)
    }
}

/// A node's results by position. One that the node does not ask for may be left out.
pub struct Outputs(pub Vec<Option<Item>>);

impl From<Value> for Outputs {
    fn from(value: Value) -> Self {
        Item::Tensor(value).into()
    }
}

impl From<Item> for Outputs {
    fn from(item: Item) -> Self {
        Self(vec![Some(item)])
    }
}

impl<T: Into<Option<Value>>, const N: usize> From<[T; N]> for Outputs {
    fn from(values: [T; N]) -> Self {
        Self(values.into_iter().map(|value| value.into().map(Item::Tensor)).collect())
    }
}

impl<T: Into<Item>> FromIterator<T> for Outputs {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self(items.into_iter().map(|item| Some(item.into())).collect())
    }
}
