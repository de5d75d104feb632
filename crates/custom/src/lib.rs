//! Operators that users define as index expressions, and may schedule.
//!
//! A definition runs once for each node that uses it, and becomes a small graph: primitives for the stages without a
//! schedule, and a [`graph::Nest`] for each of the others.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod array;
mod definition;
mod function;
mod index;
mod layout;
mod lower;
mod operator;
mod reads;
mod schedule;
mod stages;
mod team;
mod term;

pub use array::Array;
pub use definition::Definition;
pub use function::{Combine, Function, Order};
pub use index::{Index, Operand};
pub use onnx::Attribute;
pub use operator::{Operator, Registered};
pub use schedule::{Schedule, Unit};
pub use team::Team;
pub use term::Term;
