//! What an engine does, as data. Engine files store these types, so a change needs a new format version.

use crate::{ExternalCall, Formula, GpuGrid};
use serde::{Deserialize, Serialize};
use tensor::DType;

/// A position in [`Plan::symbols`].
pub type SymbolId = u32;
/// A position in [`Plan::buffers`].
pub type BufferId = u32;

/// Buffers that the runtime places, and each thread's scratch memory, start at a multiple of this.
pub const ALIGNMENT: usize = 256;

/// The leading bytes of a CPU thread's scratch memory, which are zero when it starts on a launch.
///
/// A kernel that fails leaves the offending value in the first `i64`. The other words let a task see what the
/// thread's previous task left in the rest of the scratch memory.
pub const SCRATCH_HEADER: usize = 64;

/// A CPU kernel. It returns 0, or one more than the position in [`Launch::checks`] of the check that failed.
pub type CpuKernel =
    unsafe extern "C" fn(buffers: *const *mut u8, dims: *const i64, task: i64, scratch: *mut u8) -> i32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub symbols: Vec<Symbol>,
    /// A dimension that is a lone symbol binds it, if it is the first to name it. Every other is checked.
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// Which ports hold strings, or together make up a sequence.
    pub signature: tensor::Signature,
    /// Symbols computed from earlier ones, in order, once the inputs have bound theirs.
    pub derived: Vec<(SymbolId, Formula)>,
    pub buffers: Vec<Buffer>,
    pub arena_bytes: Formula,
    /// The names of the kernels' entry points in the engine's code.
    pub kernels: Vec<String>,
    pub steps: Vec<Step>,
    pub stages: crate::Stages,
}

impl Plan {
    /// Every action, with those of a branch or a loop after the action that holds them.
    pub fn actions(&self) -> impl Iterator<Item = &Action> {
        let mut pending: Vec<&Step> = self.steps.iter().rev().collect();
        std::iter::from_fn(move || {
            let action = &pending.pop()?.action;
            match action {
                Action::If { then, otherwise, .. } => pending.extend(then.iter().chain(otherwise).rev()),
                Action::While { body, .. } => pending.extend(body.iter().rev()),
                _ => {}
            }
            Some(action)
        })
    }

    pub fn launches(&self) -> impl Iterator<Item = &Launch> {
        self.actions().filter_map(|action| if let Action::Launch(launch) = action { Some(launch) } else { None })
    }

    /// The name of a launch's kernel, or of the library that it calls.
    pub fn callee<'a>(&'a self, launch: &'a Launch) -> &'a str {
        let kernel = || self.kernels.get(launch.kernel as usize).map_or("?", String::as_str);
        launch.external().map_or_else(kernel, |call| &call.library)
    }

    /// The symbols in the inputs' shapes.
    pub fn input_symbols(&self) -> std::collections::BTreeSet<SymbolId> {
        self.inputs.iter().flat_map(|port| &port.shape).flat_map(Formula::symbols).collect()
    }

    /// The symbols that steps bind, whose values only a run knows.
    pub fn step_symbols(&self) -> std::collections::HashSet<SymbolId> {
        let bound = |action: &Action| match action {
            Action::ReadBack { symbol, .. } | Action::Define { symbol, .. } => Some(*symbol),
            _ => None,
        };
        self.actions().filter_map(bound).collect()
    }

    /// The outside libraries that it calls.
    pub fn libraries(&self) -> std::collections::BTreeSet<&str> {
        self.launches().filter_map(Launch::external).map(|call| call.library.as_str()).collect()
    }

    /// What it does together with other ranks, each with the type of its elements.
    pub fn exchanges(&self) -> impl Iterator<Item = (offload::Exchange, DType)> {
        self.launches().filter_map(Launch::external).filter_map(ExternalCall::exchange)
    }

    /// Which part of a sharded model it is, if any.
    pub fn shard(&self) -> Option<offload::Shard> {
        self.exchanges().next().map(|(exchange, _)| exchange.shard)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Symbol {
    pub name: String,
    pub min: i64,
    pub usual: i64,
    pub max: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Port {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<Formula>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Buffer {
    pub home: Home,
    pub bytes: Formula,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Home {
    /// The caller's tensor, aligned at least to its element. Never written.
    Input(u32),
    /// A result. Its memory is obtained by the first step that names it, since a read-back may decide its size.
    Output(u32),
    /// Within the engine's weights. Never written.
    Weights {
        offset: u64,
    },
    Arena {
        offset: Formula,
    },
    /// Sized by a symbol that a step binds. The context grows it, keeping its contents, at each step that writes it.
    Heap,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub action: Action,
    /// Earlier steps of the same list that must have finished, for their data or for their memory. The host
    /// still takes all steps in order, so one that only computes or checks symbols needs no edge.
    pub after: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Action {
    /// Fails with `message` if `nonnegative` is below zero.
    Require {
        nonnegative: Formula,
        message: String,
    },
    Launch(Launch),
    Copy {
        from: BufferId,
        to: BufferId,
        bytes: Formula,
    },
    /// Binds a symbol to the integer or boolean at the start of a buffer, and checks its range.
    ReadBack {
        symbol: SymbolId,
        buffer: BufferId,
        dtype: DType,
    },
    /// Binds a symbol to a formula's value.
    Define {
        symbol: SymbolId,
        value: Formula,
    },
    If {
        nonzero: Formula,
        #[serde(deserialize_with = "crate::validate::nested_steps")]
        then: Vec<Step>,
        #[serde(deserialize_with = "crate::validate::nested_steps")]
        otherwise: Vec<Step>,
    },
    /// Repeats `body` until `nonzero` is zero, which is tested before each round.
    While {
        nonzero: Formula,
        #[serde(deserialize_with = "crate::validate::nested_steps")]
        body: Vec<Step>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    /// A position in [`Plan::kernels`]. It means nothing in an external call.
    pub kernel: u32,
    pub buffers: Vec<Argument>,
    pub dims: Vec<Formula>,
    pub grid: Grid,
    /// A message for each check in the kernel, with `{}` where the offending value goes.
    pub checks: Vec<String>,
    pub about: About,
}

impl Launch {
    pub fn external(&self) -> Option<&ExternalCall> {
        if let Grid::External(call) = &self.grid { Some(call) } else { None }
    }
}

/// One of [`Launch::checks`] with the offending value. Only the last `{}` stands for it, since a name may hold one too.
pub fn check_message(check: &str, value: i64) -> String {
    check.rsplit_once("{}").map_or_else(|| check.to_owned(), |(before, after)| format!("{before}{value}{after}"))
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Argument {
    pub buffer: BufferId,
    pub written: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Grid {
    /// Independent tasks `0..tasks`. Neighbouring tasks share data, so a thread should take a run of them in order.
    /// `scratch_bytes` is for each thread and includes the [`SCRATCH_HEADER`].
    Cpu {
        tasks: Formula,
        scratch_bytes: Formula,
        /// How many times as fast as `f32` FMAs its instructions can multiply.
        speed_up: u32,
    },
    Gpu(GpuGrid),
    External(Box<ExternalCall>),
}

impl Grid {
    /// The number of tasks, blocks or calls comes first.
    pub fn formulas(&self) -> Vec<&Formula> {
        match self {
            Self::Cpu { tasks, scratch_bytes, .. } => vec![tasks, scratch_bytes],
            Self::Gpu(grid) => {
                [&grid.blocks].into_iter().chain(grid.tensor_maps.iter().flat_map(|map| map.numbers())).collect()
            }
            Self::External(call) => call.formulas().collect(),
        }
    }
}

/// What `inspect` and `profile` say of a launch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct About {
    /// The template and its configuration.
    pub title: String,
    /// The names of the model's nodes that the launch computes.
    pub sources: Vec<String>,
    pub flops: Formula,
    /// Bytes read and written, each counted once.
    pub bytes: Formula,
}
