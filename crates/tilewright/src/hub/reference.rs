//! The name of a model on the hub. Its parts become a URL and paths in the cache, so each is checked.

use crate::{Error, Result};
use std::path::Path;

#[derive(Debug, PartialEq)]
pub struct Reference {
    /// `OWNER/REPO`.
    pub repository: String,
    pub revision: String,
    pub file: Option<String>,
}

impl Reference {
    /// Nothing for an ordinary path.
    pub fn parse(path: &Path) -> Result<Option<Self>> {
        let text = path.to_string_lossy();
        let Some(rest) = text.strip_prefix("hf:") else { return Ok(None) };
        let mut parts = rest.splitn(3, '/');
        let (owner, name) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        let (name, revision) = name.split_once('@').unwrap_or((name, "main"));
        if ![owner, name, revision].into_iter().all(is_plain) {
            return Err(Error::invalid(format!("{text:?} does not name a repository on the Hugging Face Hub"))
                .help("write hf:OWNER/REPO or hf:OWNER/REPO/FILE, with @REVISION after REPO to choose one"));
        }
        let mut reference = Self { repository: format!("{owner}/{name}"), revision: revision.into(), file: None };
        parts.next().filter(|file| !file.is_empty()).map(|file| reference.choose(file)).transpose()?;
        Ok(Some(reference))
    }

    /// Only an ONNX file may be chosen, since an engine would run code from the hub.
    pub fn choose(&mut self, file: &str) -> Result<()> {
        if let Some(chosen) = self.file.as_ref().filter(|chosen| *chosen != file) {
            return Err(Error::invalid(format!("both {chosen:?} and {file:?} are given as the ONNX file"))
                .help("name it only once"));
        }
        if !is_onnx(file) {
            return Err(Error::invalid(format!("{file:?} is not an ONNX file")).help("name a file that ends in .onnx"));
        }
        self.file = Some(beside("", file)?);
        Ok(())
    }
}

pub fn is_onnx(file: &str) -> bool {
    file.to_lowercase().ends_with(".onnx")
}

/// The name within the repository of what lies at `location` from the folder of `file`.
pub fn beside(file: &str, location: &str) -> Result<String> {
    let parts: Vec<_> = location.split('/').filter(|part| *part != ".").collect();
    if parts.is_empty() || !parts.iter().copied().all(is_plain) {
        return Err(Error::invalid(format!("the file name {location:?} is not one that can be downloaded"))
            .help("a name must stay within its folder, and hold only letters, digits and any of ._-+=,()"));
    }
    let folder = file.rsplit_once('/').map(|(folder, _)| folder);
    Ok(folder.into_iter().chain(parts).collect::<Vec<_>>().join("/"))
}

pub fn is_plain(part: &str) -> bool {
    !matches!(part, "" | "." | "..") && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-+=,()".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_part() {
        for (text, revision, file) in [
            ("hf:a/b", "main", None),
            ("hf:a/b/", "main", None),
            ("hf:a/b@v1.0", "v1.0", None),
            ("hf:a/b@0f3c/onnx/./m.onnx", "0f3c", Some("onnx/m.onnx")),
        ] {
            let expected =
                Reference { repository: "a/b".into(), revision: revision.into(), file: file.map(Into::into) };
            assert_eq!(Reference::parse(Path::new(text)).unwrap(), Some(expected));
        }
        assert_eq!(Reference::parse(Path::new("./hf:a/b")).unwrap(), None);
    }

    #[test]
    fn refuses_what_would_leave_the_repository() {
        for text in ["hf:", "hf:a", "hf:../b", "hf:a/b@..", "hf:a/b@", "hf:a/b/../m.onnx", "hf:a/b//m.onnx", "hf:a/b?x"]
        {
            assert!(Reference::parse(Path::new(text)).is_err(), "{text}");
        }
        assert_eq!(beside("onnx/m.onnx", "./m.data").unwrap(), "onnx/m.data");
        for location in ["../m.data", "/m.data", "", "a\\b", "m.data#x"] {
            assert!(beside("onnx/m.onnx", location).is_err(), "{location}");
        }
    }
}
