//! The plan's instructions and the engine file.
#![forbid(unsafe_code)]

mod bindings;
mod display;
mod external;
mod file;
mod formula;
mod gpu;
mod instructions;
mod stages;
mod validate;
mod watch;
mod writer;

pub use bindings::Bindings;
pub use external::ExternalCall;
pub use file::{Code, CodeKind, ConstantInput, EngineFile, FORMAT_VERSION, MAGIC};
pub use formula::{Formula, Token};
pub use gpu::{GpuGrid, Piece, TensorMap};
pub use instructions::*;
pub use offload::{Collective, Shard};
pub use stages::{Effort, Stage, Stages};
pub use watch::{Halted, Watcher};
pub use writer::{EngineWriter, PendingFile};
