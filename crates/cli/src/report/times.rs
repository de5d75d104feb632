//! The times that `profile --json` printed.

use plan::{Bindings, Plan};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::Path;
use tensor::{Error, Result};

const REMEDY: &str = "write it with `tilewright profile --json`, for the same model and with the same options";

#[derive(Deserialize)]
pub struct Profile {
    pub device: String,
    pub run_us: f64,
    pub peak_gflops: f64,
    peak_gbytes_per_s: f64,
    pub input_shapes: BTreeMap<String, Vec<usize>>,
    /// In order of launch.
    launches: Vec<Row>,
}

#[derive(Deserialize)]
struct Row {
    launch: usize,
    kernel: String,
    #[serde(flatten)]
    time: Time,
}

/// Of all a launch's calls in one run.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Time {
    calls: u32,
    median_us: f64,
    limit_us: f64,
    flops: f64,
    bytes: f64,
}

impl Profile {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path).map_err(|error| Error::io("read", path, error))?;
        let mut profile: Self = serde_json::from_slice(&bytes)
            .map_err(|error| Error::invalid(format!("{} is not a profile: {error}", path.display())).help(REMEDY))?;
        profile.launches.sort_by_key(|row| row.launch);
        Ok(profile)
    }

    /// Checks that it timed this plan's kernels, and takes the sizes that they ran with.
    pub(super) fn bind(&self, plan: &Plan, sizes: &mut Bindings) -> Result<()> {
        let symbols: Vec<_> = plan.launches().map(|launch| plan.callee(launch)).collect();
        if let Some(row) = self.launches.iter().find(|row| symbols.get(row.launch) != Some(&&*row.kernel)) {
            let cause = format!("the profile is of other kernels, from launch {} on", row.launch);
            return Err(Error::invalid(cause).help(REMEDY));
        }
        for port in &plan.inputs {
            for (dim, &size) in port.shape.iter().zip(self.input_shapes.get(&port.name).into_iter().flatten()) {
                dim.as_symbol().inspect(|&symbol| _ = sizes.set(symbol, size.try_into().unwrap_or(i64::MAX)));
            }
        }
        Ok(())
    }

    pub(super) fn time_of(&self, launch: usize) -> Option<Time> {
        self.launches.binary_search_by_key(&launch, |row| row.launch).ok().map(|row| self.launches[row].time)
    }

    pub(super) fn balance(&self) -> f64 {
        self.peak_gflops / self.peak_gbytes_per_s
    }
}
