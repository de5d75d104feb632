//! The loop IR, and the schedule primitives that arrange loops.
//!
//! A [`Kernel`] is a tree of [`Stmt`]s over pure [`Val`] expressions. Addresses and loop bounds are [`tensor::Expr`]s,
//! which simplify as they are built. Every operation is one that hardware has: maths functions, saturation and
//! checked division are written on top of these in the kernel library. Floats narrower than `f32` may only be moved,
//! bit-cast and converted, and `Bool` never lies in memory.
#![forbid(unsafe_code)]

mod builder;
mod defer;
mod display;
mod gpu;
mod ir;
mod lanes;
mod matrix;
mod schedule;
mod tidy;
mod value;
mod verify;

pub use builder::{Builder, Mutable};
pub use defer::Deferred;
pub use gpu::{
    BlockShape, Element, Form, GpuGrid, GroupOperand, Instruction, SWIZZLE_PERIOD, WAVE, WAVE_SIDE, fits_32_bits,
    right_factors, summed_as,
};
pub use ir::{Array, ArrayInfo, Grid, Kernel, Scope, Stmt};
pub use lanes::Lanes;
pub use matrix::{Matrix, MatrixAction};
pub use schedule::{Execution, Limit, Loop, Point, Schedule};
pub use value::{Binary, Compare, Kind, Ty, Unary, Val};
pub use verify::{Verified, verify};
