//! From a graph to an engine.
#![forbid(unsafe_code)]

mod assemble;
mod cache;
mod choices;
mod locate;
mod lower;
mod merging;
mod pipeline;
mod refit;
pub mod stages;
mod toolchain;

pub use assemble::{Progress, Settings, build, build_deciding, build_surveying, build_traced};
pub use cache::{Cache, Key};
pub use choices::{Choices, Purpose, Schedule, Search};
pub use codegen::ObjectStore;
pub use library::Libraries;
pub use locate::{Finding, Locator};
pub use lower::{Lowered, LoweredKernel, Origin, Variant, input_symbols, lower, lower_choosing, lower_variants};
pub use merging::Merging;
pub use pipeline::{optimize, optimize_choosing, optimize_variants, pipeline};
pub use refit::{Original, refit};
