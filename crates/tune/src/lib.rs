//! Finds the fastest schedule and kernel configurations by timing them, and keeps the records. It also chooses each
//! layer's precision from samples.
//!
//! Candidates are timed within whole runs of the model, where caches and neighbouring kernels are as they will be. Each
//! trial engine tries one candidate for every problem at once.
#![forbid(unsafe_code)]

mod building;
mod inputs;
mod kernels;
mod learner;
mod machines;
mod precision;
mod records;
mod search;
mod session;
mod stages;
mod trial;

pub use inputs::make_up_missing;
pub use machines::Machines;
pub use precision::{Bench, LayerPrecision, Mix, PrecisionReport, Sample, search};
pub use records::Records;
pub use session::{Session, Tuning, tune};
