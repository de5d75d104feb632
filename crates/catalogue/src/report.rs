//! What the profiler finds.

use crate::entries::{Demands, Entry, OWN};
use crate::problem::Problem;
use crate::reference::Verdict;
use crate::timing::{Peak, Time};
use tensor::Tensor;

pub struct Report {
    pub problem: Problem,
    pub flops: f64,
    pub bytes: f64,
    /// A card's name or a number of threads, if anything ran.
    pub device: Option<String>,
    pub peak: Option<Peak>,
    pub rows: Vec<Row>,
    /// If a kernel was wrong: the operands, the reference, and the first wrong kernel's results.
    pub evidence: Vec<(String, Tensor)>,
}

pub struct Row {
    pub provider: String,
    pub kernel: String,
    pub cycles: Option<f64>,
    pub demands: Option<Demands>,
    pub outcome: Outcome,
    pub time: Option<Time>,
}

pub enum Outcome {
    /// It can run the problem, and was not asked to.
    Listed,
    /// It cannot, for this reason.
    Refused(String),
    /// It ran, and was not checked.
    Ran,
    Checked(Verdict),
    /// It should have run, but building or running it gave this error.
    Broke(String),
}

impl Row {
    pub(crate) fn new(entry: &Entry, outcome: Outcome) -> Self {
        let Entry { provider, name, cycles, .. } = entry;
        Self { provider: provider.clone(), kernel: name.clone(), cycles: *cycles, demands: None, outcome, time: None }
    }

    pub(crate) fn is_own(&self) -> bool {
        self.provider == OWN
    }
}

impl Outcome {
    pub fn is_failure(&self) -> bool {
        matches!(self, Self::Broke(_) | Self::Checked(Verdict { wrong: 1.., .. }))
    }

    pub fn status(&self) -> &'static str {
        match self {
            Self::Listed => "runnable",
            Self::Refused(_) => "skipped",
            Self::Ran => "unchecked",
            Self::Checked(Verdict { wrong: 0, .. }) => "passed",
            Self::Checked(_) => "wrong",
            Self::Broke(_) => "error",
        }
    }

    pub fn reason(&self) -> Option<String> {
        match self {
            Self::Refused(reason) | Self::Broke(reason) => Some(reason.clone()),
            Self::Checked(Verdict { wrong, mismatch: Some(first), .. }) => Some(format!("{first} ({wrong} wrong)")),
            _ => None,
        }
    }
}
