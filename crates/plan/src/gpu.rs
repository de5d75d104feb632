//! How a GPU kernel is launched.
//!
//! Its parameters are, in order:
//!
//! 1. a pointer for each buffer, aligned to 16 bytes and valid even for an empty buffer;
//! 2. each tensor map, by value;
//! 3. each dimension as an `i64`, of which a kernel may declare the low half only;
//! 4. if the launch has checks, a pointer to the status and a `u32` tag.
//!
//! The status is two `u64`, zero before a run. The first thread to fail a check sets them to `tag << 32 | check + 1`
//! and the offending value. The kernel then goes on, within its buffers.

use crate::Formula;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuGrid {
    /// Along x, like the threads. Nothing is launched if there are none. A cluster's size is in the kernel's code.
    pub blocks: Formula,
    pub threads: u32,
    /// Dynamic shared memory.
    pub shared_bytes: u32,
    pub tensor_maps: Vec<TensorMap<Formula>>,
    /// Whether the kernel itself waits for the steps before it, so that it may start while they still run.
    pub starts_early: bool,
    /// The type that it multiplies on tensor cores, if it uses them.
    pub tensor_operands: Option<tensor::DType>,
}

/// A strided array within a buffer, as the tensor copy engine reads it. What lies outside it reads as zero.
///
/// Axes come innermost first. `N` is the type of the numbers that may depend on symbols.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TensorMap<N> {
    /// A position in the launch's buffers.
    pub argument: u32,
    pub element_bytes: u32,
    /// Whether the elements are `f32` that the copy rounds to `tf32`.
    pub rounds_to_tf32: bool,
    /// In bytes.
    pub offset: N,
    /// None is zero.
    pub sizes: Vec<N>,
    /// In bytes, for each axis but the innermost.
    pub strides: Vec<N>,
    /// The bytes of a swizzled row in shared memory: 32, 64 or 128; or 0.
    pub swizzle: u32,
    pub piece: Piece,
}

/// What one copy moves.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Piece {
    /// This many elements along each axis.
    Tile(Vec<u32>),
    /// The im2col mode, over channels, then spatial axes, then images: one tap of `pixels` successive windows.
    /// Along each spatial axis, windows start at every `steps` positions from `lower` to `size - 1 + upper`.
    Windows { channels: u32, pixels: u32, lower: Vec<i32>, upper: Vec<i32>, steps: Vec<u32> },
}

impl<N> TensorMap<N> {
    pub fn numbers(&self) -> impl Iterator<Item = &N> {
        [&self.offset].into_iter().chain(&self.sizes).chain(&self.strides)
    }

    pub fn map<M>(&self, mut convert: impl FnMut(&N) -> M) -> TensorMap<M> {
        TensorMap {
            argument: self.argument,
            element_bytes: self.element_bytes,
            rounds_to_tf32: self.rounds_to_tf32,
            offset: convert(&self.offset),
            sizes: self.sizes.iter().map(&mut convert).collect(),
            strides: self.strides.iter().map(&mut convert).collect(),
            swizzle: self.swizzle,
            piece: self.piece.clone(),
        }
    }
}
