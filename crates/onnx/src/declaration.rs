//! What a model declares about a value.

use crate::file::proto::{Dimension, ValueInfo};
use crate::file::tensors::{self, STRING};
use std::fmt;
use tensor::{DType, Error, Form, Result, Wrapping};

/// An input or an output as the model declares it. The type and the shape of a sequence are those of its elements.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Declaration {
    pub name: String,
    pub wrapping: Wrapping,
    /// ONNX's number for the element type, unless the value is a map or the like.
    pub element: Option<i32>,
    /// `None` if the rank is not declared.
    pub shape: Option<Vec<Dim>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dim {
    Fixed(usize),
    /// A dimension that the model leaves without a name is called `INPUT.AXIS`.
    Named(String),
}

impl Declaration {
    pub fn new(info: &ValueInfo) -> Self {
        let (mut ty, mut wrapping) = (info.ty.as_ref(), Wrapping::default());
        if let Some(optional) = ty.and_then(|ty| ty.optional.as_ref()) {
            (ty, wrapping.optional) = (optional.element.as_ref(), true);
        }
        if let Some(sequence) = ty.and_then(|ty| ty.sequence.as_ref()) {
            (ty, wrapping.sequence) = (sequence.element.as_ref(), true);
        }
        let tensor = ty.and_then(|ty| ty.tensor.as_ref());
        let dim = |(axis, dim): (usize, &Dimension)| match dim.value.map(usize::try_from) {
            Some(Ok(size)) => Dim::Fixed(size),
            _ if matches!(dim.param.as_str(), "" | "?" | "*" | "-1" | "None") => Dim::unnamed(&info.name, axis),
            _ => Dim::Named(dim.param.clone()),
        };
        Self {
            name: info.name.clone(),
            wrapping,
            element: tensor.map(|tensor| tensor.elem_type),
            shape: tensor.and_then(|tensor| Some(tensor.shape.as_ref()?.dim.iter().enumerate().map(dim).collect())),
        }
    }

    pub(crate) fn holds_strings(&self) -> bool {
        self.element == Some(STRING)
    }

    /// The element type of the value's ports.
    pub(crate) fn dtype(&self) -> Result<DType> {
        match self.element {
            Some(STRING) if !self.wrapping.sequence => Ok(DType::U32),
            Some(code) => tensors::dtype(code),
            None => Err(Error::unsupported("only tensors, and sequences and optionals of them, are supported")
                .help("export the model with tensors as its inputs")
                .coded(crate::code::UNSUPPORTED_TYPE)),
        }
    }

    /// The tensors that stand for the value in `form`. Those of a sequence do not share their dynamic dimensions.
    pub(crate) fn ports(&self, form: Form) -> impl Iterator<Item = Self> {
        form.ports(&self.name).map(move |name| {
            let own = |(axis, dim): (usize, &Dim)| match dim {
                Dim::Named(_) if self.wrapping.sequence => Dim::unnamed(&name, axis),
                _ => dim.clone(),
            };
            let width = (form == Form::Strings).then(|| Dim::Named(format!("{name}.width")));
            let shape = self.shape.as_ref().map(|dims| dims.iter().enumerate().map(own).chain(width).collect());
            Self { name, shape, ..self.clone() }
        })
    }
}

impl fmt::Display for Declaration {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (applies, word) in [(self.wrapping.optional, "optional "), (self.wrapping.sequence, "sequence of ")] {
            f.write_str(if applies { word } else { "" })?;
        }
        f.write_str(&self.element.map_or("?".into(), tensors::type_name))?;
        self.shape.iter().try_for_each(|dims| f.write_str(&Dim::list(dims)))
    }
}

impl Dim {
    pub fn unnamed(input: &str, axis: usize) -> Self {
        Self::Named(format!("{input}.{axis}"))
    }

    pub(crate) fn list(dims: &[Self]) -> String {
        let text = |dim: &Self| match dim {
            Self::Fixed(size) => size.to_string(),
            Self::Named(name) => name.escape_debug().to_string(),
        };
        format!("[{}]", dims.iter().map(text).collect::<Vec<_>>().join(", "))
    }
}
