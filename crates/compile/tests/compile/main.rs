//! Compiled graphs against the interpreter.

mod cases;
mod cpu;
mod gpu;
mod offload;
mod scheduled;
mod schedules;
