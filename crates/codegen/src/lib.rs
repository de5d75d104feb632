//! Source printers and compiler drivers.

pub mod cc;
pub mod hiprtc;
mod jobs;
pub mod nvrtc;
mod print;
mod rtc;

pub use jobs::{ObjectStore, in_parallel};
pub use print::print;
