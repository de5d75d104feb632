//! Operators of your own, written as index expressions.
//!
//! ```
//! use tilewright::custom::Operator;
//! use tilewright::{Options, Tensor};
//!
//! let norms = Operator::new("com.example", "SquaredNorms", |d| {
//!     let x = d.input("x")?;
//!     let [rows, columns] = x.sizes()?;
//!     let (i, k) = (d.axis("i", rows), d.axis("k", columns));
//!     d.output(d.sum("norms", &[i], &[k], x.at(&[i, k]) * x.at(&[i, k]))?)
//! })
//! .on_cpu("norms", |s| {
//!     let lanes = s.lanes();
//!     s.split("k", lanes, ["steps", "lane"]).factor("lane").vectorize("lane", lanes).parallel("i");
//! });
//!
//! let x = Tensor::new(&[1, 2], vec![3.0_f32, 4.0])?;
//! assert_eq!(*norms.interpret(&[x], &[])?[0].elements::<f32>()?, [25.0]);
//!
//! let mut options = Options::default();
//! options.operators.push(norms);
//! # Ok::<(), tilewright::Error>(())
//! ```
//!
//! `docs/custom-operators.md` has a tutorial, and the rules of each step.

pub use ::custom::{
    Array, Attribute, Combine, Definition, Index, Operand, Operator, Order, Schedule, Team, Term, Unit,
};
