//! A task's depth as chunks of segments of steps.
//!
//! A chunk's partial sums go through memory, so that its part of the right operand stays in the cache. Within a
//! segment the left operand's addresses are regular.

use super::left::Left;
use crate::cpu::ceil_div;
use crate::cpu::split::Span;
use crate::cpu::tile::{MAX_UNROLLED_DEPTH, UNROLL};
use kernel::Builder;
use tensor::Expr;

pub(super) struct Depth {
    pub chunks: Expr,
    /// In each chunk.
    pub segments: Expr,
    /// The task's steps in each segment.
    span: Span,
    /// The pieces that a segment is cut into, and their greatest length.
    pieces: Expr,
    most_steps: Expr,
    whole_segment: Expr,
}

pub(super) struct Chunk {
    pub number: Expr,
    pub first_segment: Expr,
    /// In each of its segments.
    pub steps: Span,
    /// Among all the steps of the depth.
    pub positions: Span,
}

impl Depth {
    /// `span` counts within a segment. A chunk has at most about `limit` steps.
    pub fn new(left: &Left, span: Span, limit: i64) -> Self {
        let (whole_segment, segments, usual) = (left.steps.clone(), left.segments.clone(), span.most.usual());
        let (most_steps, chunks, pieces) = (span.most.clone(), Expr::ONE, Expr::ONE);
        let whole = Self { chunks, segments, span, pieces, most_steps, whole_segment };
        if whole.segments.usual().saturating_mul(usual) <= limit {
            return whole;
        }
        if usual <= limit.max(MAX_UNROLLED_DEPTH) {
            return Self { chunks: whole.segments.clone(), segments: Expr::ONE, ..whole };
        }
        let most = ceil_div(ceil_div(usual, ceil_div(usual, limit)), UNROLL) * UNROLL;
        // Even an empty depth has a chunk, which stores the zeros.
        let pieces = whole.span.length.ceil_div(most).at_least(1);
        Self { chunks: &whole.segments * &pieces, segments: Expr::ONE, pieces, most_steps: most.into(), ..whole }
    }

    pub fn chunk(&self, k: &Builder, number: Expr) -> Chunk {
        let first_segment = if self.chunks == self.pieces { Expr::ZERO } else { number.floor_div(&self.pieces) };
        let steps = if self.most_steps == self.span.most {
            self.span.clone()
        } else {
            self.span.piece(k, &(&number - &first_segment * &self.pieces), &self.most_steps)
        };
        let positions = Span {
            first: &first_segment * &self.whole_segment + &steps.first,
            length: &self.segments * &steps.length,
            most: self.most_positions(),
        };
        Chunk { number, first_segment, steps, positions }
    }

    /// The steps of the longest chunk.
    pub fn most_positions(&self) -> Expr {
        &self.segments * &self.most_steps
    }
}
