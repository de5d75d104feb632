//! Follows a plan at given sizes: which launches it reaches, what each reads, and when the arena's buffers are in use.

use plan::{Action, Bindings, BufferId, Formula, Home, Plan, Step, SymbolId};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Range;
use tensor::Result;

#[derive(Clone, Copy)]
pub enum Kind {
    Input(usize),
    Output(usize),
    /// A buffer that several launches have written, as they do the parts of a concatenation.
    Join,
    Launch {
        number: usize,
        within: Option<&'static str>,
    },
}

pub struct Node {
    pub kind: Kind,
    /// Earlier nodes.
    pub reads: Vec<usize>,
    /// Given if its stage has several groups.
    pub concurrent_stage: Option<usize>,
}

/// A buffer of the arena, from the node that first uses it to the last.
#[derive(Serialize)]
pub struct Lifetime {
    first: usize,
    last: usize,
    offset: i64,
    bytes: i64,
}

/// An input comes just before its first reader, and an output just after its last writer.
pub struct Flow {
    pub nodes: Vec<Node>,
    pub buffers: Vec<Lifetime>,
}

struct Walk<'a> {
    plan: &'a Plan,
    sizes: &'a mut Bindings,
    unknown: HashSet<SymbolId>,
    /// By launch.
    concurrent_stages: Vec<Option<usize>>,
    next_launch: usize,
    nodes: Vec<Node>,
    writers: BTreeMap<BufferId, BTreeSet<usize>>,
    uses: BTreeMap<BufferId, Range<usize>>,
}

impl Flow {
    pub fn new(plan: &Plan, sizes: &mut Bindings) -> Result<Self> {
        let (unknown, mut concurrent_stages) = (plan.step_symbols(), vec![None; plan.launches().count()]);
        for (number, stage) in plan.stages.list.iter().enumerate().filter(|(_, stage)| stage.groups.len() > 1) {
            stage.launches().for_each(|launch| concurrent_stages[launch as usize] = Some(number));
        }
        let (nodes, writers, uses) = Default::default();
        let mut walk = Walk { plan, sizes, unknown, concurrent_stages, next_launch: 0, nodes, writers, uses };
        walk.steps(&plan.steps, None)?;
        walk.finish()
    }
}

impl Walk<'_> {
    fn steps(&mut self, steps: &[Step], within: Option<&'static str>) -> Result<()> {
        let count = |steps: &[Step]| steps.iter().map(|step| step.action.launch_count()).sum::<usize>();
        for Step { action, .. } in steps {
            match action {
                Action::Launch(launch) => {
                    let read = launch.buffers.iter().filter(|argument| !argument.written);
                    let reads: BTreeSet<_> = read.flat_map(|argument| self.writers_of(argument.buffer)).collect();
                    let (node, number) = (self.nodes.len(), self.next_launch);
                    let (kind, concurrent_stage) = (Kind::Launch { number, within }, self.concurrent_stages[number]);
                    self.nodes.push(Node { kind, reads: reads.into_iter().collect(), concurrent_stage });
                    self.next_launch += 1;
                    for argument in &launch.buffers {
                        self.touch(argument.buffer);
                        self.writers.entry(argument.buffer).or_default().extend(argument.written.then_some(node));
                    }
                }
                Action::Copy { from, to, .. } => {
                    let writers = self.writers_of(*from);
                    self.writers.entry(*to).or_default().extend(writers);
                    [from, to].into_iter().for_each(|buffer| self.touch(*buffer));
                }
                Action::If { nonzero, then, otherwise } if self.is_known(nonzero) => {
                    let is_taken = self.sizes.evaluate(nonzero)? != 0;
                    for (branch, is_taken) in [(then, is_taken), (otherwise, !is_taken)] {
                        if is_taken { self.steps(branch, within)? } else { self.next_launch += count(branch) }
                    }
                }
                Action::If { then, otherwise, .. } => {
                    [then, otherwise]
                        .into_iter()
                        .try_for_each(|branch| self.steps(branch, within.or(Some("branch"))))?;
                }
                Action::While { body, .. } => {
                    let start = self.nodes.len();
                    self.steps(body, Some("loop"))?;
                    // What a loop takes from outside is needed again in its next round.
                    let from_outside = self.uses.values_mut().filter(|uses| uses.start < start && uses.end > start);
                    from_outside.for_each(|uses| uses.end = self.nodes.len());
                }
                Action::Require { .. } | Action::Define { .. } | Action::ReadBack { .. } => {}
            }
        }
        Ok(())
    }

    fn is_known(&self, formula: &Formula) -> bool {
        !formula.symbols().any(|symbol| self.unknown.contains(&symbol))
    }

    fn touch(&mut self, buffer: BufferId) {
        let now = self.nodes.len().saturating_sub(1);
        self.uses.entry(buffer).or_insert(now..now).end = now + 1;
    }

    fn writers_of(&mut self, buffer: BufferId) -> BTreeSet<usize> {
        let writers = self.writers.entry(buffer).or_default();
        let kind = match (&self.plan.buffers[buffer as usize].home, writers.len()) {
            (Home::Input(position), 0) => Kind::Input(*position as usize),
            (_, 2..) => Kind::Join,
            _ => return writers.clone(),
        };
        let reads = std::mem::replace(writers, BTreeSet::from([self.nodes.len()])).into_iter().collect();
        self.nodes.push(Node { kind, reads, concurrent_stage: None });
        writers.clone()
    }

    fn finish(self) -> Result<Flow> {
        let mut outputs: BTreeMap<Option<usize>, Vec<Node>> = BTreeMap::new();
        for (buffer, writers) in &self.writers {
            if let Home::Output(position) = self.plan.buffers[*buffer as usize].home {
                let (kind, reads) = (Kind::Output(position as usize), writers.iter().copied().collect());
                outputs.entry(writers.last().copied()).or_default().push(Node { kind, reads, concurrent_stage: None });
            }
        }
        let (mut nodes, mut places) = (outputs.remove(&None).unwrap_or_default(), Vec::new());
        for (position, node) in self.nodes.into_iter().enumerate() {
            places.push(nodes.len());
            nodes.extend([node].into_iter().chain(outputs.remove(&Some(position)).into_iter().flatten()));
        }
        nodes.iter_mut().flat_map(|node| &mut node.reads).for_each(|read| *read = places[*read]);
        let mut buffers = Vec::new();
        for (buffer, uses) in self.uses {
            if let (plan::Buffer { home: Home::Arena { offset }, bytes }, Some(&last)) =
                (&self.plan.buffers[buffer as usize], places.get(uses.end - 1))
            {
                let (offset, bytes) = (self.sizes.evaluate(offset)?, self.sizes.evaluate(bytes)?.max(0));
                buffers.push(Lifetime { first: places[uses.start], last, offset, bytes });
            }
        }
        Ok(Flow { nodes, buffers })
    }
}
