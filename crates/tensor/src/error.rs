//! The one error type of the workspace: a cause, where it arose, and the remedy.

use std::fmt;

/// A result that fails with an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Who can put an [`Error`] right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A model, an input or an option is wrong.
    Invalid,
    /// The request is valid, but Tilewright cannot do it.
    Unsupported,
    /// The machine lacks something: a file, a compiler, a driver, a CPU feature, memory.
    Environment,
    /// An invariant of Tilewright's own broke.
    Internal,
}

/// A failure, with its cause and, where one is known, its remedy.
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    kind: ErrorKind,
    message: String,
    /// Innermost first.
    places: Vec<String>,
    help: Option<String>,
    code: Option<&'static str>,
}

impl Error {
    fn new(kind: ErrorKind, message: String) -> Self {
        Self(Box::new(Details { kind, message, places: Vec::new(), help: None, code: None }))
    }

    /// An error of the kind [`ErrorKind::Invalid`].
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message.into())
    }

    /// An error of the kind [`ErrorKind::Unsupported`].
    pub fn unsupported(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unsupported, message.into())
    }

    /// An error of the kind [`ErrorKind::Environment`].
    pub fn environment(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Environment, message.into())
    }

    /// An error of the kind [`ErrorKind::Internal`], whose remedy is to report it.
    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Internal, message.into()).help("this is a bug in Tilewright; please report it")
    }

    /// A failed file operation, such as `Error::io("read", path, error)`.
    pub fn io(action: &str, path: &std::path::Path, error: std::io::Error) -> Self {
        use std::io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        let failure = Self::environment(format!("cannot {action} {}: {error}", path.display()));
        match error.kind() {
            StorageFull | QuotaExceeded | FileTooLarge => failure.help("make room there, or write somewhere else"),
            _ => failure,
        }
    }

    /// Sets the remedy.
    #[must_use]
    pub fn help(mut self, remedy: impl Into<String>) -> Self {
        self.0.help = Some(remedy.into());
        self
    }

    /// Adds the enclosing place: a node, a pass, a file.
    #[must_use]
    pub fn within(mut self, place: impl Into<String>) -> Self {
        self.0.places.push(place.into());
        self
    }

    /// Sets the code under which `check` reports this.
    #[doc(hidden)]
    #[must_use]
    pub fn coded(mut self, code: &'static str) -> Self {
        self.0.code = Some(code);
        self
    }

    #[doc(hidden)]
    pub fn code(&self) -> Option<&'static str> {
        self.0.code
    }

    /// Outermost first.
    #[doc(hidden)]
    pub fn places(&self) -> impl Iterator<Item = &str> {
        self.0.places.iter().rev().map(String::as_str)
    }

    /// Who can put it right.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The cause alone, without places or remedy.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// What to do about it, if that is known.
    pub fn remedy(&self) -> Option<&str> {
        self.0.help.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for place in self.places() {
            write!(f, "{place}\n  ")?;
        }
        f.write_str(&self.0.message)?;
        self.0.help.iter().try_for_each(|help| write!(f, "\n  help: {help}"))
    }
}

impl std::error::Error for Error {}
