//! The GPU's kernels. `TILEWRIGHT_CASES=FIRST..END` replaces the numbers of the cases that each test runs.

mod collectives;
mod constructs;
mod nvrtc;
mod on_card;
mod other_targets;
mod portable;
mod simulated;

use crate::cases::{Batch, Family};
use graph::Graph;
use hardware::{Api, Gpu, Target};
pub use simulated::simulate;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use tensor::{DType, Error, Result, Tensor};
use tilewright_compile::{Choices, Lowered};

/// A seeded case, and how it is compiled.
#[derive(Clone, Copy)]
struct Trial {
    family: Family,
    case: u64,
    float: DType,
    gpu: Gpu,
    /// `None` for CUDA.
    api: Option<Api>,
    /// Which of each kernel's configurations is taken.
    rank: usize,
}

impl Trial {
    /// Successive cases take turns through the precisions, and through sizes of device: on few multiprocessors, a small
    /// problem gets the persistent blocks that a large one gets on many. The first attempt at an even case takes the
    /// configurations that a build would; every other takes some at random.
    fn new(family: Family, case: u64, attempt: u64, gpu: Gpu) -> Self {
        use DType::*;
        let (float, uses_tf32) =
            [(F16, false), (F32, false), (BF16, false), (F32, true), (F16, false)][case as usize % 5];
        let multiprocessors = [gpu.multiprocessors, 2, 6][case as usize % 3];
        let is_default = attempt == 0 && case.is_multiple_of(2);
        let rank = if is_default { 0 } else { fastrand::Rng::with_seed(case << 16 | attempt).usize(..10_000) };
        Self { family, case, float, gpu: Gpu { uses_tf32, multiprocessors, ..gpu }, api: None, rank }
    }

    /// All the attempts at one case. Hopper has the most configurations.
    fn all(family: Family, case: u64, attempts: u64) -> Vec<Self> {
        let on = |gpu, attempts| (0..attempts).map(move |attempt| Self::new(family, case, attempt, gpu));
        on(Gpu::SM90, attempts).chain(on(Gpu::SM80, attempts.div_ceil(3))).collect()
    }

    fn batch(&self, work: i64) -> Batch {
        let mut batch = self.family.batch(self.float, work, self.case..self.case + 1);
        if self.gpu.uses_tf32 {
            batch.allow_tf32();
        }
        batch
    }

    /// Every kind of configuration is as likely, however few it has. A kind is a name without its numbers.
    fn choices(&self, graph: &Graph) -> Result<Choices> {
        let mut choices = Choices::default();
        for decision in if self.rank == 0 { Vec::new() } else { self.lower_choosing(graph, &choices)?.decisions } {
            let mut kinds = BTreeMap::<_, Vec<_>>::new();
            for candidate in decision.candidates {
                kinds.entry(candidate.name.replace(char::is_numeric, "")).or_default().push(candidate.name);
            }
            let names = kinds.values().nth(self.rank % kinds.len()).unwrap();
            choices.configurations.insert(decision.problem, names[self.rank / kinds.len() % names.len()].clone());
        }
        Ok(choices)
    }

    fn target(&self) -> Target {
        self.api.map_or(Target::Cuda(self.gpu), |api| Target::Portable(api, self.gpu))
    }

    fn lower_choosing(&self, graph: &Graph, choices: &Choices) -> Result<Lowered> {
        let target = self.target();
        let graph = tilewright_compile::optimize(graph.clone(), &target, None)?;
        tilewright_compile::lower_choosing(graph, &target, choices)
    }

    fn lower(&self, graph: &Graph) -> Result<Lowered> {
        self.lower_choosing(graph, &self.choices(graph)?)
    }

    /// Prints the faults that `check` finds, or its panic. Returns whether there were none.
    fn passes(&self, check: impl FnOnce() -> Result<Vec<String>>) -> bool {
        let faults = match catch_unwind(AssertUnwindSafe(check)) {
            Ok(faults) => faults.unwrap_or_else(|error| vec![error.to_string()]),
            Err(_) => vec!["it panicked".into()],
        };
        if let [first, others @ ..] = &faults[..] {
            println!("FAULT in {self}: {first}{}", if others.is_empty() { "" } else { "\n  (and more)" });
        }
        faults.is_empty()
    }
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { family, case, float, gpu: Gpu { name, multiprocessors, uses_tf32, .. }, rank, .. } = *self;
        let precision = if uses_tf32 { "tf32" } else { float.name() };
        write!(f, "{} {case} ({precision}, {name}, {multiprocessors} multiprocessors, rank {rank})", family.name)
    }
}

pub fn cases(count: u64) -> Range<u64> {
    let Ok(text) = std::env::var("TILEWRIGHT_CASES") else { return 0..count };
    let range = text.split_once("..").and_then(|(first, end)| Some(first.parse().ok()?..end.parse().ok()?));
    range.expect("TILEWRIGHT_CASES should be FIRST..END")
}

/// Fails unless both runs give the same bits.
fn run_twice(context: &mut runtime::Context, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let (first, second) = (context.run(inputs)?, context.run(inputs)?);
    if first == second { Ok(first) } else { Err(Error::internal("two runs gave different bits")) }
}

/// Adds the plan's kernels to each fault.
fn with_titles(faults: Vec<String>, plan: &plan::Plan) -> Vec<String> {
    let titles: Vec<_> = plan.launches().map(|launch| &launch.about.title).collect();
    faults.into_iter().map(|fault| format!("{fault}\n  launches: {titles:?}")).collect()
}
