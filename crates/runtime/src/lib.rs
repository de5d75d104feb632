//! The plan executor, memory and devices.
//!
//! An [`Engine`] is immutable and shared between threads. Each thread runs it through a [`Context`] of its own.

mod buffers;
mod context;
mod cpu;
pub mod cuda;
mod device;
mod engine;
mod executor;
mod external;
mod inputs;
mod limits;
mod loaders;
pub mod portable;
mod program;
pub mod remote;
mod repeater;
mod rig;
pub mod shards;
mod symbols;

pub use context::{Context, Timing};
pub use cpu::MAX_THREADS;
#[doc(hidden)]
pub use cpu::copy_of;
pub use engine::{Engine, map_engine, open_engine};
pub use inputs::MISFIT;
pub use limits::{Gauge, Limits};
pub use repeater::Repeater;
pub use rig::{Excerpt, Rig};
#[cfg(feature = "webgpu")]
pub use wgpu;
