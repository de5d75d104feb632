//! Where a vendor's shared library may be installed.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

static SITE_PACKAGES: OnceLock<Vec<PathBuf>> = OnceLock::new();

/// Names the folders of packages of the Python that this process is. Only the first call counts.
pub fn set_site_packages(folders: Vec<PathBuf>) {
    SITE_PACKAGES.get_or_init(|| folders);
}

/// A shared library that is loaded at run time.
pub struct SharedLibrary {
    /// The environment variable that names the library, or its folder.
    pub variable: &'static str,
    /// Its file names, newest first.
    pub names: &'static [&'static str],
    /// Where pip puts it, within `site-packages`.
    pub packages: &'static [&'static str],
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

impl SharedLibrary {
    /// Loads the library that the variable names, or else the first in the usual places that `load` accepts.
    /// An error is a sentence about the library, which it calls `title`.
    pub fn find<T>(&self, title: &str, load: impl Fn(&Path) -> Result<T, String>) -> Result<T, String> {
        if let Some(path) = variable(self.variable) {
            let loaded = self.at(&path).first().map_or(Err("it is not there".into()), |file| load(file));
            let (path, variable) = (path.display(), self.variable);
            return loaded.map_err(|cause| format!("cannot use {title} at {path}, which {variable} names: {cause}"));
        }
        let mut refusal = None;
        for file in self.usual() {
            match load(&file) {
                Ok(loaded) => return Ok(loaded),
                Err(cause) if file.is_absolute() => refusal = refusal.or(Some((file, cause))),
                Err(_) => {}
            }
        }
        Err(match refusal {
            Some((file, cause)) => format!("cannot use {title} at {}: {cause}", file.display()),
            None => format!("{title} is needed, and none was found"),
        })
    }

    /// The library at a path, or those in a folder.
    fn at(&self, path: &Path) -> Vec<PathBuf> {
        let files =
            if path.is_dir() { self.names.iter().map(|name| path.join(name)).collect() } else { vec![path.into()] };
        files.into_iter().filter(|file| file.is_file()).flat_map(std::path::absolute).collect()
    }

    /// The bare names, for the system's loader; then this Python's packages; then CUDA toolkits and ROCm;
    /// then what pip or conda installed elsewhere.
    fn usual(&self) -> impl Iterator<Item = PathBuf> {
        let toolkits = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(variable).chain(["/usr/local/cuda".into()]);
        let toolkits = toolkits.flat_map(|toolkit| ["lib64", "bin"].map(|folder| toolkit.join(folder)));
        let rocm = variable("ROCM_PATH").into_iter().chain(["/opt/rocm".into()]).map(|rocm| rocm.join("lib"));
        let programs: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
        let prefixes = (["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(variable))
            .chain(programs.into_iter().filter_map(|folder| Some(folder.parent()?.to_owned())))
            .chain(env::home_dir().map(|home| home.join(".local")))
            .filter(|prefix| prefix.is_absolute());
        let sites = SITE_PACKAGES.get().into_iter().flatten();
        let own = sites.flat_map(|site| self.packages.iter().map(|package| site.join(package)));
        let folders = own.chain(toolkits).chain(rocm).chain(prefixes.flat_map(|prefix| self.python_folders(&prefix)));
        self.names.iter().map(PathBuf::from).chain(folders.flat_map(|folder| self.at(&folder)))
    }

    fn python_folders(&self, prefix: &Path) -> Vec<PathBuf> {
        let mut folders = vec![prefix.join("lib")];
        for python in entries_starting(&prefix.join("lib"), "python3") {
            for site in ["site-packages", "dist-packages"] {
                folders.extend(self.packages.iter().map(|package| python.join(site).join(package)));
            }
        }
        folders
    }
}

/// What a folder holds whose name has this start, in order.
pub fn entries_starting(folder: &Path, start: &str) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let matching = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(start));
    let mut paths: Vec<_> = matching.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn finds_the_library_that_pip_installed() {
        let prefix = tempfile::tempdir().unwrap();
        let folder = prefix.path().join("lib/python3.12/site-packages/nvidia/cu13/lib");
        std::fs::create_dir_all(&folder).unwrap();
        let files = ["libnvrtc.so.13", "libnvrtc-builtins.so.13.0", "libnvrtc-builtins.alt.so.13.0"];
        let [library, helper, _] = files.map(|name| folder.join(name)).map(|path| {
            std::fs::write(&path, "").unwrap();
            path
        });
        assert_eq!(entries_starting(&folder, "libnvrtc-builtins.so."), [helper]);
        let wanted = SharedLibrary { variable: "", names: &["libnvrtc.so.13"], packages: &["nvidia/cu13/lib"] };
        let folders = wanted.python_folders(prefix.path());
        assert_eq!(folders.iter().flat_map(|folder| wanted.at(folder)).collect::<Vec<_>>(), [library]);
    }
}
