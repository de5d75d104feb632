//! The folder of `--calibrate`.

use crate::files;
use crate::inputs::{Feed, InputArgs};
use std::path::Path;
use tensor::{Error, Result, Wrapping};

const MOST_SAMPLES: usize = 4096;

/// Each subfolder and each tensor file is one sample. They are taken in the order of their names.
pub fn read(folder: &Path, inputs: &[(String, Wrapping)], options: &tilewright::Options) -> Result<Vec<Feed>> {
    let entries = std::fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<_> = entries.map_err(|error| Error::io("read", folder, error))?;
    paths.retain(|path: &std::path::PathBuf| {
        let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        !is_hidden && if path.is_dir() { path.join("input_0.pb").exists() } else { files::is_named_as_tensors(path) }
    });
    paths.sort();
    if folder.join("input_0.pb").exists() {
        paths = vec![folder.into()];
    }
    if !(1..=MOST_SAMPLES).contains(&paths.len()) {
        return Err(Error::invalid(format!(
            "{} holds {} samples, not 1 to {MOST_SAMPLES}",
            folder.display(),
            paths.len()
        ))
        .help(
            "a sample is a .npy, .npz or .safetensors file, or a folder with input_0.pb and so on; about 32 will do",
        ));
    }
    let one = |path: &Path| {
        let given = if path.is_dir() { InputArgs::from_folder(path) } else { InputArgs::from_file(path) };
        given.feed(inputs, &mut options.clone()).map_err(|error| error.within(format!("sample {}", path.display())))
    };
    paths.iter().map(|path| one(path)).collect()
}
