//! Models that are named as `hf:OWNER/REPO[@REVISION][/FILE]`. Any other path stands for itself.
#![cfg_attr(not(feature = "hub"), allow(dead_code, unused_variables))]

#[cfg(feature = "hub")]
mod mirror;
mod reference;
#[cfg(feature = "hub")]
mod snapshot;

use crate::{Options, Result};
use reference::Reference;
use std::path::{Path, PathBuf};

/// An ONNX file on this machine, with its external data beside it.
pub fn model_file(path: &Path, options: &Options) -> Result<PathBuf> {
    let Some(reference) = Reference::parse(path)? else { return Ok(path.into()) };
    let (folder, file) =
        download(&reference, &[], options).map_err(|error| error.within(path.display().to_string()))?;
    Ok(folder.join(file))
}

/// A language model's folder on this machine. `model` names its ONNX file, and is set to the one that was downloaded.
#[cfg(feature = "generate")]
pub fn decoder_folder(path: &Path, model: &mut Option<PathBuf>, options: &Options) -> Result<PathBuf> {
    let Some(mut reference) = Reference::parse(path)? else { return Ok(path.into()) };
    if let Some(model) = model {
        reference.choose(&model.to_string_lossy())?;
    }
    let downloaded = download(&reference, &generate::Folder::TEXT_FILES, options);
    let (folder, file) = downloaded.map_err(|error| error.within(path.display().to_string()))?;
    *model = Some(file.into());
    Ok(folder)
}

/// Gives the folder, and the ONNX file's name within it. Those of `others` that the repository has come along.
#[cfg(feature = "hub")]
fn download(reference: &Reference, others: &[&str], options: &Options) -> Result<(PathBuf, String)> {
    let (snapshot, file) = snapshot::Snapshot::with_model(reference, options)?;
    let fetch = &mut |location: &str| snapshot.require(&reference::beside(&file, location)?);
    onnx::Model::open_fetching(&snapshot.folder.join(&file), fetch)?;
    others.iter().try_for_each(|other| snapshot.fetch_if_present(other))?;
    Ok((snapshot.folder, file))
}

#[cfg(not(feature = "hub"))]
fn download(reference: &Reference, others: &[&str], options: &Options) -> Result<(PathBuf, String)> {
    Err(crate::Error::unsupported("this build of Tilewright cannot download models")
        .help("build it with the feature `hub`, or download the file yourself"))
}
