//! The keywords that `tilewright._options` has checked and converted.

use crate::custom::Described;
use crate::errors::{choose, raise};
use crate::values::Crossing;
use crate::work::Interrupt;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use std::collections::BTreeMap;
use std::sync::Arc;
use tilewright::offload::{Library, vendors};
use tilewright::{Options, Target, Tensor, Tuning, Value};

const PARTS: &[(&str, Tuning)] = &[("kernels", Tuning::Kernels), ("schedule", Tuning::Schedule)];

type Feed = BTreeMap<String, Crossing<Value>>;

/// The options of one call, which its `interrupt` can stop.
pub struct Given {
    pub options: Options,
    pub interrupt: Interrupt,
}

impl Default for Given {
    fn default() -> Self {
        let (mut options, interrupt) = (Options::default(), Interrupt::default());
        (options.stop, options.progress) = (Some(interrupt.stop.clone()), Some(interrupt.reporter(None)));
        Self { options, interrupt }
    }
}

impl FromPyObject<'_, '_> for Given {
    type Error = PyErr;

    fn extract(object: Borrowed<PyAny>) -> PyResult<Self> {
        let (mut given, py) = (Self::default(), object.py());
        for (name, value) in object.cast::<PyDict>()?.iter() {
            given.set(&name.extract::<String>()?, &value).inspect_err(|error| {
                error.add_note(py, format!("in the option `{name}`")).ok();
            })?;
        }
        Ok(given)
    }
}

impl Given {
    fn set(&mut self, name: &str, value: &Bound<PyAny>) -> PyResult<()> {
        let options = &mut self.options;
        match name {
            "samples" => options.samples = value.extract::<Vec<_>>()?.into_iter().map(ports).collect(),
            "tune_only" => options.tune_only = Some(choose("part to tune", &value.extract::<String>()?, PARTS)?),
            "records" => options.records = value.extract()?,
            "cache_dir" => options.cache_dir = value.extract()?,
            // The package puts these two after the target.
            "libraries" | "offload" => {
                options.force_libraries = name == "offload";
                options.libraries = libraries(options.target, value.extract()?)?;
            }
            "shapes" | "dims" => {
                let one = name.trim_end_matches('s');
                value.extract::<Vec<String>>()?.iter().try_for_each(|text| options.set(one, text)).map_err(raise)?;
            }
            "variants" => options.without_variants = !value.extract::<bool>()?,
            "constants" => options.constants = ports(value.extract()?).into_iter().collect(),
            "examples" => value.extract::<Feed>()?.iter().for_each(|(name, value)| options.add_example(name, &value.0)),
            "operators" => options.operators = value.extract::<Vec<Described>>()?.into_iter().map(Into::into).collect(),
            "progress" => options.progress = Some(self.interrupt.reporter(Some(value.clone().unbind()))),
            _ => options.set(name, value.str()?.to_str()?).map_err(raise)?,
        }
        Ok(())
    }
}

fn ports(values: Feed) -> Vec<(String, Tensor)> {
    values.iter().flat_map(|(name, value)| value.0.ports(name)).collect()
}

fn libraries(target: Option<Target>, names: Vec<String>) -> PyResult<Vec<Arc<dyn Library>>> {
    let vendors = vendors(target.unwrap_or(Target::Cpu));
    let table: Vec<_> = vendors.iter().map(|library| (library.name(), library)).collect();
    names.iter().map(|name| choose("library for this target named", name, &table).cloned()).collect()
}
