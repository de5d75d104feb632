//! Turns an optimised graph into a plan, kernel sources and recipes for the weights.

mod arena;
mod bound;
mod control;
mod exchange;
mod external;
mod gaps;
mod order;
mod origin;
mod scope;
mod staging;
mod state;
mod symbols;
mod trace;
mod units;
mod variants;
mod weights;

use crate::stages::{Companies, Survey, Unit};
use crate::{Choices, Purpose};
use graph::{Graph, Type, Value};
use hardware::Target;
use library::{Decision, Generated};
use order::{Demand, in_places, in_sequence};
pub use origin::Origin;
use plan::{About, Action, Buffer, BufferId, Formula, Home, Launch, Plan, Port};
use staging::Staged;
use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use symbols::Symbols;
pub use symbols::input_symbols;
use tensor::{Expr, Result, Tensor};
pub(crate) use trace::Trace;
pub use variants::Variant;
use weights::Weights;

pub struct Lowered {
    pub plan: Plan,
    pub kernels: Vec<LoweredKernel>,
    /// The same graph for another target, within the same weights.
    pub(crate) alternative: Option<(Plan, Vec<LoweredKernel>)>,
    /// Holds the weights' recipes.
    pub graph: Graph,
    /// In order of offset.
    pub(crate) weights: Vec<Weight>,
    pub weight_bytes: u64,
    /// One for each problem that has several configurations.
    pub decisions: Vec<Decision>,
    pub survey: Survey,
    /// One for each launch.
    pub origins: Vec<Origin>,
    /// In order of launch, if they were asked for.
    pub(crate) traces: Vec<Trace>,
}

impl Lowered {
    pub(crate) fn evaluate(&self, weight: &Weight) -> Result<Tensor> {
        let tensor = graph::evaluate_recipe(&self.graph, weight.value);
        tensor.map_err(|error| error.within(format!("weight {:?}", self.graph.node(weight.value).source)))
    }

    /// All of the weights in memory at once, as an engine holds them.
    pub fn packed_weights(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.weight_bytes as usize];
        for weight in &self.weights {
            let tensor = self.evaluate(weight)?;
            bytes[weight.offset as usize..][..tensor.bytes().len()].copy_from_slice(tensor.bytes());
        }
        Ok(bytes)
    }
}

pub struct LoweredKernel {
    /// The entry point.
    pub name: String,
    pub source: String,
    pub ir: kernel::Kernel,
}

/// The bytes at `offset` are those of the constant `value`.
pub(crate) struct Weight {
    pub offset: u64,
    pub value: Value,
}

pub fn lower(graph: Graph, target: &Target) -> Result<Lowered> {
    lower_choosing(graph, target, &Choices::default())
}

pub fn lower_choosing(graph: Graph, target: &Target, choices: &Choices) -> Result<Lowered> {
    lower_variants(graph, &[], target, choices)
}

/// The variants' graphs are optimised too.
pub fn lower_variants(graph: Graph, variants: &[Variant], target: &Target, choices: &Choices) -> Result<Lowered> {
    lower_with(graph, variants, target, choices, None, false)
}

pub(crate) fn lower_with(
    graph: Graph,
    variants: &[Variant],
    target: &Target,
    choices: &Choices,
    alternative: Option<&Target>,
    traced: bool,
) -> Result<Lowered> {
    choices.libraries.check_names()?;
    let decisions = RefCell::new(BTreeMap::new());
    let noting = |decision: &Decision| {
        if decision.candidates.len() > 1 {
            decisions.borrow_mut().entry(decision.problem.clone()).or_insert_with(|| decision.clone());
        }
        choices.pick(decision)
    };
    let model = (&graph, variants);
    let (weights, none) = (RefCell::<Weights>::default(), Companies::new());
    let given = if let Purpose::TimingStages(companies) = &choices.purpose { companies } else { &none };
    let mut planned = plan_for(model, target, choices, given, &noting, &weights, traced)?;
    // Only the kernels show what the blocks are, whose records may then ask for other kernels.
    if !planned.companies.is_empty() {
        weights.take();
        decisions.take();
        planned = plan_for(model, target, choices, &planned.companies, &noting, &weights, traced)?;
    }
    let plain = |target| plan_for(model, target, choices, &none, &|decision| choices.pick(decision), &weights, false);
    let alternative = alternative.map(plain).transpose()?.map(|planned| (planned.plan, planned.kernels));
    let (graph, weights, weight_bytes) = weights.into_inner().finish()?;
    let Planned { plan, kernels, survey, origins, traces, .. } = planned;
    let decisions = decisions.into_inner().into_values().collect();
    Ok(Lowered { plan, kernels, alternative, graph, weights, weight_bytes, decisions, survey, origins, traces })
}

struct Planned {
    plan: Plan,
    kernels: Vec<LoweredKernel>,
    survey: Survey,
    /// What its schedule asks for.
    companies: Companies,
    origins: Vec<Origin>,
    traces: Vec<Trace>,
}

fn plan_for(
    (graph, variants): (&Graph, &[Variant]),
    target: &Target,
    choices: &Choices,
    companies: &Companies,
    pick: &dyn Fn(&Decision) -> usize,
    weights: &RefCell<Weights>,
    traced: bool,
) -> Result<Planned> {
    weights.borrow_mut().start_plan();
    let lowering = Lowering {
        target,
        choices,
        companies,
        pick,
        symbols: Symbols::new(graph),
        buffers: RefCell::default(),
        weights,
        kernels: RefCell::default(),
        launches: RefCell::default(),
        units: RefCell::default(),
        origins: RefCell::default(),
        traces: traced.then(RefCell::default),
    };
    let (mut kept_inputs, mut kept_outputs) = (HashMap::new(), HashMap::new());
    for (input, output) in state::states(graph) {
        let buffer = lowering.add_buffer(Some(Home::Heap), graph.ty(graph.inputs()[input].value).bytes());
        kept_inputs.insert(input, buffer);
        kept_outputs.insert(output, buffer);
    }
    let (inputs, input_buffers) = lowering.ports(graph, graph.inputs(), Home::Input, &kept_inputs);
    let (outputs, output_buffers) = lowering.ports(graph, graph.outputs(), Home::Output, &kept_outputs);
    let bodies = lowering.lower_bodies(graph, variants, [&input_buffers, &output_buffers])?;
    let Staged { steps, stages, places, survey, companies } = staging::stage(&lowering, bodies, variants);

    let Lowering { symbols, buffers, kernels, origins, traces, .. } = lowering;
    let shares_memory = !matches!(choices.purpose, Purpose::TimingStages(_));
    let (buffers, arena_bytes) = arena::place(buffers.into_inner(), &steps, &symbols, shares_memory);
    let kernels = kernels.into_inner().list;
    let (symbols, derived) = symbols.finish();
    let names = kernels.iter().map(|kernel| kernel.name.clone()).collect();
    let plan = Plan {
        symbols,
        inputs,
        outputs,
        signature: Default::default(),
        derived,
        buffers,
        arena_bytes,
        kernels: names,
        steps,
        stages,
    };
    let traces = Trace::moved(traces.unwrap_or_default().into_inner(), &places);
    let origins = in_places(origins.into_inner(), &places);
    Ok(Planned { plan, kernels, survey, companies, origins, traces })
}

/// What a graph and its subgraphs add to.
struct Lowering<'a> {
    target: &'a Target,
    choices: &'a Choices,
    companies: &'a Companies,
    pick: &'a dyn Fn(&Decision) -> usize,
    symbols: Symbols,
    buffers: RefCell<Vec<Request>>,
    weights: &'a RefCell<Weights>,
    kernels: RefCell<Kernels>,
    /// They are made in the order that [`Plan::launches`] has until the stages change it.
    launches: RefCell<Vec<Demand>>,
    units: RefCell<Vec<Unit>>,
    origins: RefCell<Vec<Origin>>,
    traces: Option<RefCell<Vec<Trace>>>,
}

/// A buffer, which the arena's planner places if it has no home.
struct Request {
    home: Option<Home>,
    bytes: Expr,
}

impl Request {
    fn housed(&self, home: Home, symbols: &Symbols) -> Buffer {
        Buffer { home, bytes: symbols.formula(&self.bytes) }
    }
}

#[derive(Default)]
struct Kernels {
    list: Vec<LoweredKernel>,
    by_source: HashMap<String, u32>,
}

impl Lowering<'_> {
    fn formula(&self, expr: &Expr) -> Formula {
        self.symbols.formula(expr)
    }

    fn add_buffer(&self, home: Option<Home>, bytes: Expr) -> BufferId {
        let mut buffers = self.buffers.borrow_mut();
        buffers.push(Request { home, bytes });
        buffers.len() as BufferId - 1
    }

    /// The plan's ports, and a buffer for each of the graph's. Those that are `kept` between runs have theirs already.
    fn ports(
        &self,
        graph: &Graph,
        ports: &[graph::Port],
        home: fn(u32) -> Home,
        kept: &HashMap<usize, BufferId>,
    ) -> (Vec<Port>, Vec<BufferId>) {
        let (mut listed, mut buffers) = (Vec::new(), Vec::new());
        for (position, port) in ports.iter().enumerate() {
            buffers.push(kept.get(&position).copied().unwrap_or_else(|| {
                let (ty, home) = (graph.ty(port.value), home(listed.len() as u32));
                let shape = ty.shape.iter().map(|size| self.formula(size)).collect();
                listed.push(Port { name: port.name.clone(), dtype: ty.dtype, shape });
                self.add_buffer(Some(home), ty.bytes())
            }));
        }
        (listed, buffers)
    }

    fn temporary(&self, ty: &Type) -> BufferId {
        let bytes = ty.bytes();
        self.add_buffer((!self.symbols.known_from_inputs(&bytes)).then_some(Home::Heap), bytes)
    }

    fn launch(&self, generated: Generated, producers: Vec<usize>) -> Action {
        let Generated { kernel, arguments, title, sources, flops, bytes, starts_late, given, .. } = generated;
        let formula = |expr: &Expr| {
            self.formula(&given.as_ref().map_or(expr.clone(), |(symbol, value)| expr.with(symbol, *value)))
        };
        let grid = match &kernel.grid {
            kernel::Grid::Cpu { tasks, scratch_bytes, .. } => plan::Grid::Cpu {
                tasks: formula(tasks),
                scratch_bytes: formula(scratch_bytes),
                speed_up: kernel.cpu_speed_up(),
            },
            kernel::Grid::Gpu(grid) => plan::Grid::Gpu(plan::GpuGrid {
                blocks: formula(&grid.blocks),
                threads: grid.shape.threads as u32,
                shared_bytes: grid.shared_bytes as u32,
                tensor_maps: grid.tensor_maps.iter().map(|map| map.map(|number| formula(number))).collect(),
                starts_early: kernel.starts_early() && !starts_late,
                tensor_operands: kernel.tensor_operands(),
            }),
        };
        self.launches.borrow_mut().push(Demand { producers, bytes: bytes.usual() });
        Action::Launch(Launch {
            kernel: self.intern(&kernel),
            buffers: arguments,
            dims: kernel.symbols.iter().map(|symbol| formula(&symbol.into())).collect(),
            grid,
            checks: kernel.checks.clone(),
            about: About { title, sources, flops: formula(&flops), bytes: formula(&bytes) },
        })
    }

    /// Equal kernels are compiled once. A name depends on the code alone, so that other models find it in the cache.
    fn intern(&self, kernel: &kernel::Verified) -> u32 {
        const UNNAMED: &str = "unnamed_kernel";
        let Kernels { list, by_source } = &mut *self.kernels.borrow_mut();
        *by_source.entry(codegen::print(kernel, UNNAMED, self.target)).or_insert_with_key(|source| {
            let name = format!("k{:016x}", xxhash_rust::xxh3::xxh3_64(source.as_bytes()));
            list.push(LoweredKernel {
                source: source.replace(UNNAMED, &name),
                name,
                ir: kernel::Kernel::clone(kernel),
            });
            list.len() as u32 - 1
        })
    }
}
