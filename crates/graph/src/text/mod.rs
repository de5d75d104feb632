//! The text form: `Display` writes it and `str::parse` reads it back.
//!
//! ```text
//! graph<N = 1:8:64>(%x: f32[N, 3]) {
//!   require N - 2 "needs two rows"
//!   %1: f32[3, N] = view %x [i1, i0]
//!   %2: f32[3, 1] = reduce %1 sum [1] from "node name"
//!   return %2 "y"
//! }
//! ```
//!
//! A symbol is declared as `least:usual:greatest`; one that is not declared is any size, usually 1. `i0` is the
//! position along axis 0 of the result. `{}` leaves out the elements of large constants, and `{:#}` writes them all.
//!
//! Text written by hand may be shorter: an elementwise operator broadcasts its operands and takes numbers for them,
//! `transpose %x [1, 0]` is a view, and these, `matmul`, `reduce` and `concat` need no type.

mod cursor;
mod nest;
mod parse;
mod primitive;
mod print;

use std::collections::HashMap;
use tensor::Var;

/// The symbols declared by a graph and the graphs around it.
#[derive(Clone, Default)]
struct Scope(HashMap<String, Var>);

impl Scope {
    fn symbol(&self, name: &str) -> Var {
        self.0.get(name).cloned().unwrap_or_else(|| Var::size(name, 1))
    }
}
