//! Chooses each layer's precision from samples of the model's inputs.

mod bench;
mod mix;
mod moves;
mod search;

pub use bench::{Bench, Sample};
pub use mix::{LayerPrecision, Mix, PrecisionReport};
pub use search::search;
