mod cache;
mod commands;
mod cuda;
#[cfg(unix)]
mod durability;
mod engines;
mod export;
mod formats;
mod generate;
mod hub;
mod kernels;
mod libraries;
mod locate;
mod models;
mod precision;
mod refit;
#[cfg(feature = "remote")]
mod remote;
mod report;
mod sandbox;
mod schedules;
mod targets;
mod tuning;
