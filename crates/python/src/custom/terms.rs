//! Arithmetic on terms and on indices.

use super::frames::{Held, HeldIndex, HeldTerm};
use crate::errors::choose;
use crate::values::dtype;
use custom::Operand;
use pyo3::prelude::*;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Rem, Sub};

type Term = custom::Term<'static>;
type Index = custom::Index<'static>;
type Unary = fn(Term) -> Term;
type Binary<T> = fn(T, T) -> T;

/// Methods of a type, each under its own name.
macro_rules! by_name {
    ($of:ty: $($method:ident)*) => { &[$((stringify!($method), <$of>::$method)),*] };
}

const UNARY: &[(&str, Unary)] =
    by_name!(Term: neg not abs floor ceil round sqrt exp exp_m1 ln ln_1p sin cos atan tanh erf sigmoid);
const BINARY: &[(&str, Binary<Term>)] =
    by_name!(Term: add sub mul div rem bitand bitor bitxor pow min max equals lt le);
const OF_INDICES: &[(&str, Binary<Index>)] = by_name!(Index: add sub mul div rem min max);

#[derive(FromPyObject)]
enum Number {
    Int(i64),
    Float(f64),
}

#[pyfunction]
fn term_type(term: HeldTerm) -> &'static str {
    term.0.dtype().name()
}

/// A number with the type of a term.
#[pyfunction]
fn term_beside(term: HeldTerm, value: Number) -> HeldTerm {
    Held(match value {
        Number::Int(value) => value.beside(term.0),
        Number::Float(value) => value.beside(term.0),
    })
}

#[pyfunction]
fn term_unary(name: &str, term: HeldTerm) -> PyResult<HeldTerm> {
    Ok(Held(choose("function", name, UNARY)?(term.0)))
}

#[pyfunction]
fn term_binary(name: &str, a: HeldTerm, b: HeldTerm) -> PyResult<HeldTerm> {
    Ok(Held(choose("function", name, BINARY)?(a.0, b.0)))
}

#[pyfunction]
fn term_cast(term: HeldTerm, to: &str) -> PyResult<HeldTerm> {
    Ok(Held(term.0.cast(dtype(to)?)))
}

#[pyfunction]
fn term_select(condition: HeldTerm, if_true: HeldTerm, if_false: HeldTerm) -> HeldTerm {
    Held(condition.0.select(if_true.0, if_false.0))
}

#[pyfunction]
fn term_to_index(term: HeldTerm) -> HeldIndex {
    Held(term.0.to_index())
}

#[pyfunction]
fn index_binary(name: &str, a: HeldIndex, b: HeldIndex) -> PyResult<HeldIndex> {
    Ok(Held(choose("function", name, OF_INDICES)?(a.0, b.0)))
}

#[pyfunction]
fn index_fixed(index: HeldIndex) -> Option<i64> {
    index.0.fixed()
}

#[pyfunction]
fn index_to_term(index: HeldIndex) -> HeldTerm {
    Held(index.0.to_term())
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    [
        wrap_pyfunction!(term_type, module),
        wrap_pyfunction!(term_beside, module),
        wrap_pyfunction!(term_unary, module),
        wrap_pyfunction!(term_binary, module),
        wrap_pyfunction!(term_cast, module),
        wrap_pyfunction!(term_select, module),
        wrap_pyfunction!(term_to_index, module),
        wrap_pyfunction!(index_binary, module),
        wrap_pyfunction!(index_fixed, module),
        wrap_pyfunction!(index_to_term, module),
    ]
    .into_iter()
    .try_for_each(|function| module.add_function(function?))
}
