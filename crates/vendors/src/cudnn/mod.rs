//! cuDNN: channels-last convolutions and fused attention on a GPU, by the fastest of the plans that it suggests.

mod api;
mod graph;
mod patterns;

use crate::binding::{Handle, Owned, unclaimed};
use crate::card::{PerCard, Timer};
use crate::layout::has_epilogue;
use api::{Api, Choice, Is, Kind, Name, VENDOR};
use graph::{Graph, Home};
use offload::{Activation, Call, Claim, Device, Library, Operand, Operation, Pattern, Routine};
use std::collections::HashMap;
use std::ffi::c_int;
use tensor::{DType, Result};

/// A convolution gets this much workspace, and twice its operands' bytes for transformed copies.
const WORKSPACE_BYTES: usize = 32 << 20;
/// Its heuristics by rules, and then the engines that take almost anything.
const HEURISTICS: [c_int; 2] = [3, 2];
const MOST_SUGGESTIONS: usize = 64;
const MOST_TIMED: usize = 16;
const WIDEST_HEAD: usize = 128;

const USES_TENSOR_CORES: c_int = 0;
const NARROWS_INPUTS: c_int = 1;
const NARROWS_SUMS: c_int = 2;
const IS_NONDETERMINISTIC: c_int = 4;

struct Card {
    handle: Owned,
    /// The position among the suggestions of each pattern's fastest plan, so that equal layers are timed once.
    winners: HashMap<String, usize>,
}

fn with_card<R>(api: &Api, work: impl FnOnce(&mut Card) -> Result<R>) -> Result<R> {
    static CARDS: PerCard<Card> = PerCard::new();
    // SAFETY: the two functions are a pair.
    let make = || unsafe { Owned::new(|made| api.check((api.cudnnCreate)(made)), api.cudnnDestroy) };
    CARDS.with(|| Ok(Card { handle: make()?, winners: HashMap::new() }), work)
}

pub struct Cudnn;

impl Library for Cudnn {
    fn name(&self) -> &str {
        "cudnn"
    }

    fn claim(&self, pattern: &Pattern) -> Option<Claim> {
        let (dtype, inputs) = (pattern.output.dtype, &pattern.inputs);
        let is_narrow = matches!(dtype, DType::F16 | DType::BF16);
        if !matches!(pattern.device, Device::Cuda { .. }) || pattern.operands().any(|operand| operand.dtype != dtype) {
            return None;
        }
        let has_wide_rows = |x: &Operand| {
            x.strides.iter().all(|&stride| stride == 1 || stride % 8 == 0) && x.sizes[x.sizes.len() - 1] % 8 == 0
        };
        let accepts = match &pattern.operation {
            Operation::Convolution { windows, groups } => {
                let fuses = (is_narrow || dtype == DType::F32 && pattern.allows_tf32)
                    && (windows.len(), *groups, pattern.scale, pattern.addend_scale) == (2, 1, 1.0, 1.0)
                    && matches!(pattern.activation, None | Some(Activation::Relu | Activation::Gelu))
                    && pattern.operands().all(has_wide_rows);
                (is_narrow || matches!(dtype, DType::F32 | DType::F64))
                    && (1..=3).contains(&windows.len())
                    && is_dense(&inputs[1])
                    && (fuses || !has_epilogue(pattern))
            }
            Operation::Attention { .. } => {
                is_narrow
                    && inputs[1].sizes[2] > 1
                    && pattern.operands().all(|x| has_wide_rows(x) && x.sizes[3] <= WIDEST_HEAD)
            }
            _ => false,
        };
        let copies = pattern
            .operands()
            .map(|x| x.sizes.iter().fold(2 * dtype.size(), |bytes, &size| bytes.saturating_mul(size)));
        let copies = copies.filter(|_| matches!(pattern.operation, Operation::Convolution { .. }));
        accepts.then(|| Claim::with_workspace(copies.fold(WORKSPACE_BYTES, usize::saturating_add)))
    }

    fn open(&self) -> Result<()> {
        VENDOR.api().map(drop)
    }

    unsafe fn prepare(&self, pattern: &Pattern, call: &Call) -> Result<Box<dyn Routine>> {
        let api = VENDOR.api()?;
        let graph = patterns::describe(api, pattern)?;
        with_card(api, |card| {
            let (handle, key) = (card.handle.handle, format!("{pattern:?} {}", call.workspace_bytes));
            let attributes =
                [(Name::GraphHandle, Is::Library(handle)), (Name::GraphOperations, Is::Descriptors(&graph.operations))];
            let whole = api.make(Kind::Graph, &attributes)?;
            let search = Search { api, handle, pattern, call, suggestions: suggestions(api, &whole)?, graph: &graph };
            let (position, plan) = match card.winners.get(&key) {
                Some(&position) => (position, search.plan(position)?),
                // SAFETY: the caller vouches for the call.
                None => unsafe { search.fastest() }?,
            };
            card.winners.insert(key, position);
            let sources = search.suggestions.into_iter().chain([whole]).collect();
            Ok(Box::new(Prepared { api, plan, _sources: sources, graph }) as Box<dyn Routine>)
        })
    }
}

fn is_dense(operand: &Operand) -> bool {
    (0..operand.sizes.len()).all(|axis| operand.strides[axis] == operand.sizes[axis + 1..].iter().product())
}

/// Configurations of engines, the most promising first.
fn suggestions(api: &Api, graph: &Owned) -> Result<Vec<Owned>> {
    let [ranked, others] = HEURISTICS.map(|mode| {
        let attributes = [
            (Name::HeuristicsGraph, Is::Descriptor(graph)),
            (Name::HeuristicsMode, Is::One(Choice::HeuristicsMode, mode)),
        ];
        api.descriptors(
            &api.make(Kind::Heuristics, &attributes)?,
            Name::HeuristicsResults,
            Kind::Configuration,
            MOST_SUGGESTIONS,
        )
    });
    match (ranked, others) {
        (Err(error), Err(_)) => Err(error),
        (ranked, others) => Ok(ranked.into_iter().chain(others).flatten().collect()),
    }
}

struct Search<'a> {
    api: &'a Api,
    handle: Handle,
    pattern: &'a Pattern,
    call: &'a Call<'a>,
    graph: &'a Graph,
    suggestions: Vec<Owned>,
}

impl Search<'_> {
    /// Refuses one that would lower the precision, give other bits in each run, or need more workspace.
    fn plan(&self, position: usize) -> Result<Owned> {
        let (api, refused) = (self.api, || unclaimed("cuDNN"));
        let configuration = self.suggestions.get(position).ok_or_else(refused)?;
        let engine =
            api.descriptors(configuration, Name::ConfigurationEngine, Kind::Engine, 1)?.pop().ok_or_else(refused)?;
        let is_exact = self.pattern.output.dtype == DType::F32 && !self.pattern.allows_tf32;
        let is_unwanted = |&note: &c_int| {
            matches!(note, NARROWS_INPUTS | NARROWS_SUMS | IS_NONDETERMINISTIC) || note == USES_TENSOR_CORES && is_exact
        };
        if api.choices(&engine, Name::EngineNumerics, Choice::NumericalNote)?.iter().any(is_unwanted) {
            return Err(refused());
        }
        let attributes =
            [(Name::PlanHandle, Is::Library(self.handle)), (Name::PlanConfiguration, Is::Descriptor(configuration))];
        let plan = api.make(Kind::Plan, &attributes)?;
        if api.integer(&plan, Name::PlanWorkspace)? as usize > self.call.workspace_bytes {
            Err(refused())
        } else {
            Ok(plan)
        }
    }

    /// # Safety
    /// As for [`Routine::run`].
    unsafe fn fastest(&self) -> Result<(usize, Owned)> {
        // SAFETY: the caller promised it.
        let (timer, mut refusal) = (unsafe { Timer::after(self.call.stream) }?, unclaimed("cuDNN"));
        let timed = (0..self.suggestions.len()).filter_map(|position| {
            let trial = self.plan(position).and_then(|plan| {
                // SAFETY: as above.
                let time = timer
                    .time(|stream| unsafe { execute(self.api, self.handle, self.graph, &plan, self.call, stream) })?;
                Ok((time, position, plan))
            });
            trial.map_err(|error| refusal = error).ok()
        });
        // They are kept until the timer has awaited them all.
        let mut timed: Vec<_> = timed.take(MOST_TIMED).collect();
        drop(timer);
        timed.sort_by(|a, b| b.0.total_cmp(&a.0));
        timed.pop().map(|(_, position, plan)| (position, plan)).ok_or(refusal)
    }
}

/// # Safety
/// As for [`Routine::run`], and no other thread may be using the handle.
unsafe fn execute(api: &Api, handle: Handle, graph: &Graph, plan: &Owned, call: &Call, stream: Handle) -> Result<()> {
    let given = (0..).zip(&graph.homes).filter_map(|(id, home)| {
        let pointer = match home {
            Home::Input(position) => call.inputs[*position],
            Home::Bias => call.bias,
            Home::Addend => call.addend,
            Home::Output => call.output,
            Home::Number(number) => std::ptr::from_ref(number).cast(),
            Home::Virtual => return None,
        };
        Some((id, pointer))
    });
    let (ids, pointers): (Vec<i64>, Vec<_>) = given.unzip();
    let attributes = [
        (Name::PackIds, Is::Integers(&ids)),
        (Name::PackPointers, Is::Pointers(&pointers)),
        (Name::PackWorkspace, Is::Pointers(&[call.workspace.cast_const()])),
    ];
    let pack = api.make(Kind::Pack, &attributes)?;
    // SAFETY: the caller promised it.
    unsafe {
        api.check((api.cudnnSetStream)(handle, stream))?;
        api.check((api.cudnnBackendExecute)(handle, plan.handle, pack.handle))
    }
}

/// Its descriptors are dropped before those that they name.
struct Prepared {
    api: &'static Api,
    plan: Owned,
    _sources: Vec<Owned>,
    graph: Graph,
}

impl Routine for Prepared {
    unsafe fn run(&mut self, call: &Call) -> Result<()> {
        // SAFETY: the caller vouches for the call, and the card's state is locked.
        with_card(self.api, |card| unsafe {
            execute(self.api, card.handle.handle, &self.graph, &self.plan, call, call.stream)
        })
    }
}
