//! The steps of a schedule, as data. Loops are named; those of the last stage's axes exist at the start.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    Split {
        whole: String,
        factor: i64,
        outer: String,
        inner: String,
    },
    Fuse {
        parts: Vec<String>,
        whole: String,
    },
    /// The named loops trade places.
    Reorder(Vec<String>),
    /// The loop then counts vectors.
    Vectorize {
        elements: String,
        lanes: i64,
    },
    Unroll(String),
    Bind(String, Unit),
    /// Each round of a reduction's loop gets a partial result of its own.
    Factor(String),
    /// Each round of a loop, or else the kernel, starts by copying what it will read of an operand.
    Cache {
        tensor: String,
        at: Option<String>,
    },
    /// The same for a stage, which is computed there.
    ComputeAt {
        stage: String,
        at: Option<String>,
    },
    /// The operand has been rearranged, and must lie in memory or in its cache in that form.
    Layout(String),
    /// The loops over rows, columns and depth become matrix instructions or a register tile.
    Tensorize([String; 3]),
}

/// What the rounds of a loop are spread over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unit {
    Task,
    Block,
    Warp,
    Thread,
}

impl Unit {
    pub const ALL: [Self; 4] = [Self::Task, Self::Block, Self::Warp, Self::Thread];

    pub fn name(self) -> &'static str {
        match self {
            Self::Task => "tasks",
            Self::Block => "blocks",
            Self::Warp => "warps",
            Self::Thread => "threads",
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let place = |at: &Option<String>| at.as_ref().map_or("top".into(), |name| format!("{name:?}"));
        match self {
            Self::Split { whole, factor, outer, inner } => {
                write!(f, "split {whole:?} by {factor} into [{outer:?}, {inner:?}]")
            }
            Self::Fuse { parts, whole } => write!(f, "fuse {parts:?} into {whole:?}"),
            Self::Reorder(order) => write!(f, "reorder {order:?}"),
            Self::Vectorize { elements, lanes } => write!(f, "vectorize {elements:?} by {lanes}"),
            Self::Unroll(name) => write!(f, "unroll {name:?}"),
            Self::Bind(name, unit) => write!(f, "spread {name:?} over {}", unit.name()),
            Self::Factor(name) => write!(f, "factor {name:?}"),
            Self::Cache { tensor, at } => write!(f, "cache {tensor:?} at {}", place(at)),
            Self::ComputeAt { stage, at } => write!(f, "compute {stage:?} at {}", place(at)),
            Self::Layout(tensor) => write!(f, "layout {tensor:?}"),
            Self::Tensorize(loops) => write!(f, "tensorize {loops:?}"),
        }
    }
}
