//! The graph IR.
//!
//! A [`Graph`] is a list of nodes in which every operand comes before its user, and a [`Value`] is a position in it.
//! Operands of elementwise operators have equal shapes: broadcasting is an explicit [`Op::View`]. Convolution and
//! pooling are channels-last. Graphs are made and rewritten only through a [`Builder`], which checks types, shares
//! equal nodes and folds what is known.
#![forbid(unsafe_code)]

mod builder;
mod excerpt;
mod interpret;
mod ir;
mod nest;
mod op;
mod positional;
mod primitive;
mod prune;
mod query;
#[cfg(test)]
mod tests;
mod text;
mod typing;
mod verify;

pub use builder::Builder;
pub use interpret::{evaluate_constant, evaluate_recipe, interpret, interpret_watched, refuse_huge_constants};
pub use ir::{Graph, Node, Port, Requirement, Type, Value};
pub use nest::{Nest, Read, Source, Stage, Step, Unit, hides_axis};
pub use op::*;
pub use positional::Margins;
pub use primitive::{Collective, Combiner, Order, Primitive, Routine};
pub use query::constant_values;
pub use verify::verify;
