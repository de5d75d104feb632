//! Lowers one graph or subgraph: gives its stored values memory, and makes the launches that fill it.

use super::bound::Bound;
use super::order::HORIZON;
use super::{Lowering, Origin, Trace, units};
use crate::stages::{Company, Unit};
use graph::{Graph, Op, Requirement, Type, Value};
use library::{BufferInfo, Decision, Job, Memory, NARROW_LIMIT, Piece, Placement, Recipe};
use passes::fusion::{Fusion, Housing, MOST_PARTS, Role};
use plan::{Action, BufferId, Home};
use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use tensor::{Expr, Result, Var};

pub(super) struct Scope<'a> {
    pub lowering: &'a Lowering<'a>,
    pub graph: &'a Graph,
    pub bound: Bound<'a>,
    pub actions: Vec<Action>,
    fusion: Fusion,
    placements: RefCell<HashMap<Value, Placement>>,
    /// The last launches that write each value, as positions in [`plan::Plan::launches`].
    producers: HashMap<Value, Vec<usize>>,
    /// The values whose memory the present job has asked for.
    requested: RefCell<Vec<Value>>,
    copied_constants: RefCell<HashMap<Value, Value>>,
    /// By a symbol that each waits for.
    unchecked: HashMap<Var, Vec<&'a Requirement>>,
    /// The sizes that the plan has already checked against [`NARROW_LIMIT`].
    narrow_counts: HashSet<Expr>,
}

impl<'a> Scope<'a> {
    pub fn new(lowering: &'a Lowering<'a>, graph: &'a Graph, bound: Bound<'a>) -> Self {
        let reads = |graph: &Graph, anchor, position| library::reads(graph, anchor, position, lowering.target);
        let mut fusion = Fusion::within(graph, &reads, library::most_operands(lowering.target));
        // A library takes one anchor at a time.
        if !lowering.choices.libraries.are_forced {
            library::nest(graph, &mut fusion, lowering.target);
        }
        Self {
            lowering,
            graph,
            bound,
            actions: Vec::new(),
            fusion,
            placements: RefCell::default(),
            producers: HashMap::new(),
            requested: RefCell::default(),
            copied_constants: RefCell::default(),
            unchecked: HashMap::new(),
            narrow_counts: HashSet::new(),
        }
    }

    /// The actions that fill `outputs` from `inputs`. All of these buffers are dense.
    pub fn lower(mut self, inputs: &[BufferId], outputs: &[BufferId]) -> Result<Vec<Action>> {
        let graph = self.graph;
        graph.inputs().iter().zip(inputs).for_each(|(port, &buffer)| self.place(port.value, buffer));
        let mut copies = Vec::new();
        for (port, &buffer) in graph.outputs().iter().zip(outputs) {
            let made_here = matches!(self.fusion.role(port.value), Role::Computed | Role::Assembled)
                || graph.primitive_behind(port.value).is_some();
            if made_here && !self.placements.borrow().contains_key(&port.value) {
                self.place(port.value, buffer);
            } else {
                copies.push((port.value, buffer));
            }
        }
        graph.requirements().iter().for_each(|requirement| self.check_or_wait(requirement));
        let mut results = HashMap::new();
        for value in graph.values() {
            self.lower_value(value, &mut results).map_err(|error| error.within(graph.describe(value)))?;
        }
        for (value, to) in copies {
            self.copy(value, to)?;
        }
        Ok(self.actions)
    }

    fn lower_value(&mut self, value: Value, results: &mut super::control::Results) -> Result<()> {
        match self.fusion.role(value) {
            Role::Inlined | Role::Constant => {}
            Role::Computed if self.graph.op(value).has_results() => {
                let results = self.graph.results_of(value);
                let last = self.run_job(value, self.placement(results[results.len() - 1].1)?, false)?;
                self.producers.extend(results.into_iter().map(|(_, result)| (result, last.into_iter().collect())));
            }
            Role::Computed => {
                let destination = match self.fusion.housing(value) {
                    Some(housing) => self.destination(housing.clone())?,
                    None => self.placement(value)?,
                };
                let last = self.run_job(value, destination, false)?;
                self.producers.insert(value, last.into_iter().collect());
            }
            Role::Assembled => {
                let mut writers = Vec::new();
                for (part, housing) in Housing::of_parts(self.graph, value) {
                    if self.fusion.housing(part).is_none() || self.placement(part)? != self.housed(&housing)? {
                        let destination = self.destination(housing)?;
                        writers.extend(self.run_job(part, destination, true)?);
                    } else {
                        writers.extend(self.producers.get(&part).into_iter().flatten());
                    }
                }
                writers.sort_unstable();
                self.producers.insert(value, writers.split_off(writers.len().saturating_sub(HORIZON)));
            }
            Role::External if matches!(self.graph.op(value), Op::Input(_)) => {}
            Role::External if self.graph.primitive_behind(value).is_some() => {}
            Role::External => self.lower_control(value, results)?,
        }
        Ok(())
    }

    /// Gives the job's last launch. Each of its launches waits for the one before.
    fn run_job(&mut self, value: Value, destination: Placement, copies: bool) -> Result<Option<usize>> {
        let results = if self.graph.op(value).has_results() { self.graph.results_of(value) } else { vec![(0, value)] };
        if results.iter().all(|&(_, result)| self.graph.ty(result).element_count().is(0)) {
            return Ok(None);
        }
        let (lowering, decided, mut variants) = (self.lowering, RefCell::new(None), Vec::new());
        let companies = lowering.companies.get(&lowering.units.borrow().len());
        for &company in companies.map_or(&[Company::Alone][..], Vec::as_slice) {
            let pick = |decision: &Decision| {
                let pick = if company.takes_whole_card() { (lowering.pick)(decision) } else { 0 };
                decided.borrow_mut().get_or_insert_with(|| (decision.clone(), pick));
                pick
            };
            variants.push((company, self.launch_job(value, destination.clone(), copies, company, &pick)?));
        }
        let last = variants.iter().flat_map(|(_, launches)| launches.clone()).last();
        let anchor = self.fusion.anchored(value).filter(|_| !copies).map(|anchored| anchored.anchor);
        let unit = units::unit(self.graph, value, anchor, decided.into_inner());
        lowering.units.borrow_mut().extend(last.map(|_| Unit { variants, ..unit }));
        Ok(last)
    }

    fn launch_job(
        &mut self,
        value: Value,
        destination: Placement,
        copies: bool,
        company: Company,
        pick: &dyn Fn(&Decision) -> usize,
    ) -> Result<Range<usize>> {
        self.requested.get_mut().clear();
        let job = Job {
            graph: self.graph,
            fusion: &self.fusion,
            memory: self,
            pick,
            value,
            destination,
            copies,
            supplied: None,
        };
        let target = company.share_of(self.lowering.target);
        let kernels = match self.graph.op(value).is_exchange() && !copies {
            true => vec![Piece::Call(self.lowering.exchange(&job)?.into())],
            false => library::generate_or_offload(&job, &target, &self.lowering.choices.libraries)?,
        };
        let first = self.lowering.launches.borrow().len();
        let (launches, requested) = (first..first + kernels.len(), self.requested.take());
        let mut producers: Vec<_> =
            requested.iter().filter_map(|value| self.producers.get(value)).flatten().copied().collect();
        self.lowering.origins.borrow_mut().extend(launches.clone().map(|at| Origin::of(&job, at + 1 == launches.end)));
        if let Some(traces) = &self.lowering.traces {
            traces.borrow_mut().extend(Trace::of(&job, launches.clone(), &self.lowering.symbols)?);
        }
        for (launch, piece) in (first..).zip(kernels) {
            let producers = std::mem::replace(&mut producers, vec![launch]);
            let mut action = match piece {
                Piece::Kernel(kernel) => {
                    kernel.narrow_counts.iter().for_each(|count| self.require_narrow(count));
                    self.lowering.launch(*kernel, producers)
                }
                Piece::Call(call) => self.lowering.call(*call, producers),
            };
            company.adjust(&mut action);
            self.actions.push(action);
        }
        Ok(launches)
    }

    fn require_narrow(&mut self, count: &Expr) {
        if self.narrow_counts.insert(count.clone()) {
            let nonnegative = self.lowering.formula(&(Expr::from(NARROW_LIMIT) - count));
            let message = format!(
                "a tensor of {count} elements is past this engine's limit of {NARROW_LIMIT}; \
                 build it with larger usual sizes (`--dim`)"
            );
            self.actions.push(Action::Require { nonnegative, message });
        }
    }

    /// Whether the output at a position is the input at that position, updated by a scatter that alone reads it.
    pub fn updates_input(&self, position: usize) -> bool {
        let (input, output) = (self.graph.inputs()[position].value, self.graph.outputs()[position].value);
        let is_first = || self.graph.outputs()[..position].iter().all(|port| port.value != output);
        self.fusion.overwriter(input) == Some(output) && is_first()
    }

    /// Copies a value that lies densely in a buffer of its own.
    pub fn copy(&mut self, value: Value, to: BufferId) -> Result<()> {
        let bytes = self.lowering.formula(&self.graph.ty(value).bytes());
        self.actions.push(Action::Copy { from: self.placement(value)?.buffer, to, bytes });
        Ok(())
    }

    pub fn place(&self, value: Value, buffer: BufferId) {
        self.placements.borrow_mut().insert(value, Placement::dense(buffer, self.graph.shape(value)));
    }

    /// Where a kernel writes a part. In a wide concatenation its start is an argument, so that parts can share code.
    fn destination(&mut self, mut housing: Housing) -> Result<Placement> {
        if self.graph.operands(housing.concat).len() > MOST_PARTS {
            let start = Var::size("start of the part", 0);
            let value = self.lowering.formula(&std::mem::replace(&mut housing.start, (&start).into()));
            self.actions.push(Action::Define { symbol: self.lowering.symbols.id(&start), value });
        }
        self.housed(&housing)
    }

    fn housed(&self, housing: &Housing) -> Result<Placement> {
        let mut placement = self.placement(housing.concat)?;
        placement.offset = placement.offset + &housing.start * &placement.strides[housing.axis];
        Ok(placement)
    }

    /// Checks the requirements that waited for a symbol which has just been bound.
    pub fn check_requirements_on(&mut self, symbol: &Var) {
        self.unchecked.remove(symbol).into_iter().flatten().for_each(|requirement| self.check_or_wait(requirement));
    }

    fn check_or_wait(&mut self, requirement: &'a Requirement) {
        let Requirement { nonnegative, message } = requirement;
        match self.bound.lacks(nonnegative) {
            Some(symbol) => self.unchecked.entry(symbol).or_default().push(requirement),
            None => self
                .actions
                .push(Action::Require { nonnegative: self.lowering.formula(nonnegative), message: message.clone() }),
        }
    }
}

impl Memory for Scope<'_> {
    fn placement(&self, value: Value) -> Result<Placement> {
        self.requested.borrow_mut().push(value);
        if let Some(known) = self.placements.borrow().get(&value) {
            return Ok(known.clone());
        }
        // A chain of scatters shares the memory of its last.
        let chain: Vec<_> = std::iter::successors(Some(value), |&data| self.fusion.overwriter(data)).collect();
        let placement = match (self.fusion.housing(value), &chain[..]) {
            (Some(housing), _) => self.housed(housing)?,
            (None, [_, .., last]) => self.placement(*last)?,
            _ if self.fusion.is_constant(value) => self.constant(value, &|_, constant| Ok(constant))?,
            _ => self.temporary(self.graph.ty(value)),
        };
        self.placements.borrow_mut().extend(chain.into_iter().map(|member| (member, placement.clone())));
        Ok(placement)
    }

    fn temporary(&self, ty: &Type) -> Placement {
        Placement::dense(self.lowering.temporary(ty), &ty.shape)
    }

    fn buffer(&self, id: BufferId) -> BufferInfo {
        let request = &self.lowering.buffers.borrow()[id as usize];
        BufferInfo { bytes: request.bytes.clone(), is_weight: matches!(request.home, Some(Home::Weights { .. })) }
    }

    fn constant(&self, source: Value, recipe: Recipe) -> Result<Placement> {
        let weights = &mut *self.lowering.weights.borrow_mut();
        let source = weights.import(self.graph, source, &mut self.copied_constants.borrow_mut())?;
        let value = recipe(&mut weights.recipes, source)?;
        let buffer = weights
            .store(value, |offset, bytes| self.lowering.add_buffer(Some(Home::Weights { offset }), bytes.into()));
        Ok(Placement::dense(buffer, weights.recipes.shape(value)))
    }
}
