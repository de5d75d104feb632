//! Runs the command in a folder of its own, which holds the example model, the test data and a cache.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

/// What `run` prints for `seven.npy`.
pub const SEVEN: &str = "largest  [0, 7] = 0.9";

pub struct Sandbox(tempfile::TempDir);

fn copy_contents(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in from.read_dir().unwrap().map(Result::unwrap) {
        if entry.path().is_dir() {
            copy_contents(&entry.path(), &to.join(entry.file_name()));
        } else {
            fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
        }
    }
}

impl Sandbox {
    pub fn new() -> Self {
        let sandbox = Self(tempfile::Builder::new().prefix("modèles d'été ").tempdir().unwrap());
        for source in ["../../examples/digits", "tests/data"] {
            copy_contents(&Path::new(env!("CARGO_MANIFEST_DIR")).join(source), sandbox.0.path());
        }
        fs::create_dir(sandbox.path("tmp")).unwrap();
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tilewright"));
        command.args(line.split(' ')).current_dir(self.0.path()).env_remove("TILEWRIGHT_CACHE_LIMIT");
        command.env("TILEWRIGHT_CACHE", self.path("cache")).env("TMPDIR", self.path("tmp"));
        command
    }

    pub fn run(&self, line: &str) -> Finished {
        Finished(self.command(line).output().unwrap())
    }

    /// Adds paths, which may hold spaces, to the line.
    pub fn run_on(&self, line: &str, paths: &[PathBuf]) -> Finished {
        Finished(self.command(line).args(paths).output().unwrap())
    }

    pub fn run_without_compiler(&self, line: &str) -> Finished {
        Finished(self.command(line).env("PATH", self.path("tmp")).env_remove("CC").output().unwrap())
    }

    /// As if the disk were full once any one file has so many blocks of 512 bytes.
    pub fn run_with_room(&self, blocks: usize, line: &str) -> Finished {
        let (inner, mut shell) = (self.command(line), Command::new("sh"));
        shell.args(["-c", &format!("trap '' XFSZ; ulimit -f {blocks}; exec \"$@\""), "sh"]);
        shell.arg(inner.get_program()).args(inner.get_args()).current_dir(self.0.path());
        shell.envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
        Finished(shell.output().unwrap())
    }

    pub fn cached(&self, kind: &str) -> Vec<PathBuf> {
        self.path("cache").join(kind).read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
    }
}

pub struct Finished(pub Output);

impl Finished {
    #[track_caller]
    fn check(&self, status: i32, stream: &[u8], parts: &[&str]) -> &Self {
        let [stdout, stderr, text] = [&self.0.stdout[..], &self.0.stderr, stream].map(String::from_utf8_lossy);
        assert_eq!(self.0.status.code(), Some(status), "{stdout}{stderr}");
        for part in parts {
            assert!(text.contains(part), "{part:?} is not in:\n{text}");
        }
        self
    }

    #[track_caller]
    pub fn prints(&self, parts: &[&str]) -> &Self {
        self.check(0, &self.0.stdout, parts)
    }

    #[track_caller]
    pub fn fails(&self, parts: &[&str]) -> &Self {
        self.check(1, &self.0.stderr, parts)
    }

    #[track_caller]
    pub fn fails_and_prints(&self, parts: &[&str]) -> &Self {
        self.check(1, &self.0.stdout, parts)
    }

    #[track_caller]
    pub fn is_misuse(&self, parts: &[&str]) -> &Self {
        self.check(2, &self.0.stderr, parts)
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.0.stdout).unwrap()
    }
}
