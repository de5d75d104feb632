//! Gathering a model's inputs from files.

use crate::files;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use tensor::{Error, Result, Tensor, Value, Wrapping};

/// Tensors by the names of the ports that they are for. The runtime reports those that are missing or unknown.
pub type Feed = Vec<(String, Tensor)>;

#[derive(clap::Args)]
pub struct InputArgs {
    /// An input as .npy, .npz, .pb or .safetensors. NAME= may be left out for an archive, or a model's only input
    #[arg(long, value_name = "NAME=FILE")]
    input: Vec<String>,
    /// A folder with the other inputs as input_0.pb, input_1.pb and so on
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
}

impl InputArgs {
    pub fn from_folder(folder: &Path) -> Self {
        Self { input: Vec::new(), data: Some(folder.into()) }
    }

    pub fn from_file(file: &Path) -> Self {
        Self { input: vec![file.display().to_string()], data: None }
    }

    /// Reads `inputs`, which are the model's in order, and makes them the examples of `options`.
    pub fn feed(&self, inputs: &[(String, Wrapping)], options: &mut tilewright::Options) -> Result<Feed> {
        let values = self.read(inputs, &options.constants)?;
        values.iter().for_each(|(name, value)| options.add_example(name, value));
        Ok(values.iter().flat_map(|(name, value)| value.ports(name)).collect())
    }

    /// `constants` stand in for the inputs that no file gives.
    fn read(
        &self,
        inputs: &[(String, Wrapping)],
        constants: &BTreeMap<String, Tensor>,
    ) -> Result<Vec<(String, Value)>> {
        let mut values = Vec::new();
        for argument in &self.input {
            values.extend(read_argument(argument, inputs)?);
        }
        for (position, (name, wrapping)) in inputs.iter().enumerate() {
            if values.iter().any(|(given, _)| given == name) {
                continue;
            }
            let value = match &self.data {
                Some(folder) => Some(files::read_value(&folder.join(format!("input_{position}.pb")), name, *wrapping)?),
                None => constants.get(name).cloned().map(Value::Tensor).or(wrapping.optional.then_some(Value::Nothing)),
            };
            values.extend(value.map(|value| (name.clone(), value)));
        }
        Ok(values)
    }
}

fn read_argument(argument: &str, inputs: &[(String, Wrapping)]) -> Result<Vec<(String, Value)>> {
    let wrapping = |name: &str| inputs.iter().find(|input| input.0 == name).map(|input| input.1);
    // Both names and paths may hold `=`, so the model's names decide where to split.
    let splits = || argument.match_indices('=').map(|(at, _)| (&argument[..at], &argument[at + 1..]));
    let named = splits().rfind(|(name, _)| wrapping(name).is_some());
    let named = named.or_else(|| splits().next().filter(|_| !Path::new(argument).exists()));
    let only = if let [(name, _)] = inputs { Some(name.as_str()) } else { None };
    if let Some((name, path)) = named.or(only.zip((files::extension(argument.as_ref()) == "pb").then_some(argument))) {
        return Ok(vec![(name.into(), files::read_value(Path::new(path), name, wrapping(name).unwrap_or_default())?)]);
    }
    let tensors = files::read(Path::new(argument))?;
    match (&tensors[..], only) {
        ([(_, tensor)], Some(name)) => Ok(vec![(name.into(), tensor.clone().into())]),
        ([(name, _)], _) if name.is_empty() => {
            let names: Vec<_> = inputs.iter().map(|input| &input.0).collect();
            Err(Error::invalid(format!("nothing says which input {argument} is for"))
                .help(format!("write `--input NAME={argument}`, with one of the names {names:?}")))
        }
        _ => Ok(tensors.into_iter().map(|(name, tensor)| (name, tensor.into())).collect()),
    }
}
