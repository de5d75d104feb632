//! Why a kernel ends where it does.

use graph::Value;
use std::fmt;

/// Why a value has memory, and is not computed within its reader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Boundary {
    pub cause: Cause,
    /// The operator that was not fused with it.
    pub declined: Option<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Output,
    Controls,
    Exchanged,
    BufferLimit,
    Concatenated,
    ReadFromMemory,
    TooLong,
    Shared,
    ReadRepeatedly,
    NoEpilogue,
    NextIsAnchor,
    NextIsTaken,
    NextMovesElements,
    Codes,
    /// Not the fusion's: a launch before the last of its template.
    Preparation,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Output => "Its result is an output of the model, or of a branch or a loop.",
            Self::Controls => "Its result goes into a branch or a loop, or decides a size.",
            Self::Exchanged => "Its result goes to other ranks, or comes from them.",
            Self::BufferLimit => "Together they would bind more buffers than the device allows.",
            Self::Concatenated => "Its result is written straight into a concatenation.",
            Self::ReadFromMemory => "The next template needs this operand in memory, in its own layout.",
            Self::TooLong => "The chain of fused operators has reached its greatest length.",
            Self::Shared => "Its result is used in several places, and each would compute it again.",
            Self::ReadRepeatedly => {
                "The next operator reads each element several times, and would compute it each time."
            }
            Self::NoEpilogue => "The templates of scans, sorts and scatters store their results as they are.",
            Self::NextIsAnchor => "The next operator needs a template of its own, and a kernel has only one.",
            Self::NextIsTaken => "The next operator also reads a later template's result, and is fused into that one.",
            Self::NextMovesElements => "The next operator repeats, drops or reorders the elements of a row.",
            Self::Codes => "Its result stays in narrow codes, which its reader widens.",
            Self::Preparation => "It is one of several kernels of an operator, and the next needs all its results.",
        })
    }
}
