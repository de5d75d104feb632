//! From a graph to an engine.
#![forbid(unsafe_code)]

mod assemble;
mod cache;
mod choices;
mod locate;
mod lower;
mod pipeline;
mod refit;
mod toolchain;

pub use assemble::{Progress, Settings, build, build_deciding, build_traced};
pub use cache::{Cache, Key};
pub use choices::{Choices, Schedule};
pub use library::Libraries;
pub use locate::{Finding, Locator};
pub use lower::{Lowered, LoweredKernel, Variant, Weight, input_symbols, lower, lower_choosing, lower_variants};
pub use pipeline::{optimize, optimize_variants, pipeline};
pub use refit::{Original, refit};
