//! Starting the command again, for work that needs a process of its own.

use std::ffi::OsString;
use std::process::Command;

/// How this command was started.
pub enum Launcher {
    /// The process's executable is the command.
    Executable,
    /// Another program runs it when given these arguments, as in `python -m tilewright`.
    Through { program: OsString, arguments: Vec<OsString> },
}

impl Launcher {
    pub(crate) fn command(&self) -> std::io::Result<Command> {
        match self {
            Self::Executable => std::env::current_exe().map(Command::new),
            Self::Through { program, arguments } => {
                let mut command = Command::new(program);
                command.args(arguments);
                Ok(command)
            }
        }
    }
}
