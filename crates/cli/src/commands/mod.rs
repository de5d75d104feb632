//! A module for each command.

pub mod bench;
pub mod build;
pub mod check;
pub mod devices;
pub mod export;
pub mod generate;
pub mod inspect;
pub mod kernels;
mod locate;
pub mod profile;
pub mod refit;
pub mod run;
#[cfg(feature = "serve")]
pub mod serve;
#[cfg(not(feature = "serve"))]
#[path = "serve_absent.rs"]
pub mod serve;
pub mod shell;
#[cfg(feature = "simulator")]
mod simulate;
mod timing;
pub mod verify;
