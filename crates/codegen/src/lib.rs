//! Source printers and compiler drivers.

pub mod cc;
mod jobs;
pub mod nvrtc;
mod print;

pub use jobs::{ObjectStore, in_parallel};
pub use print::print;
