//! Runs and times engines on another machine.
//!
//! A session is one gRPC call, and one child process on that machine. The server checks the token, starts the child,
//! and passes bytes between the two; only the child reads an engine or runs its code.
#![cfg(all(feature = "grpc", unix))]
#![forbid(unsafe_code)]

mod client;
mod command;
#[cfg(test)]
mod guards;
mod messages;
mod proxy;
mod relay;
mod server;
mod wire;
mod worker;

pub use client::Client;
pub use command::Command;
pub use wire::Token;
