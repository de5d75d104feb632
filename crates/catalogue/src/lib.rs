//! The templates' kernels as a library of operations, and the profiler that verifies and times them.
//!
//! There is no kernel in this crate. A [`Problem`] becomes a small graph, which the ordinary pipeline compiles, and an
//! [`Entry`] is the [`compile::Choices`] that name one configuration of a template for it.
#![forbid(unsafe_code)]

mod arguments;
mod blas;
mod data;
mod entries;
mod instance;
mod operations;
mod problem;
mod profiler;
mod providers;
mod reference;
mod refusal;
mod report;
mod sum;
mod timing;
mod types;

pub use arguments::{Argument, Domain, Parameter};
pub use blas::GemmCall;
pub use data::Distribution;
pub use entries::{Demands, Entry, Selection, build};
pub use instance::Instance;
pub use operations::OPERATIONS;
pub use problem::{Operation, Problem};
pub use profiler::{Action, Profiler, Simulator};
pub use reference::{Coverage, Mismatch, Reference, Verdict};
pub use report::{Outcome, Report, Row};
pub use timing::{Peak, Time, Timer};
