//! A plan's steps as one flat list, with what can be known of them before any run.

use crate::Excerpt;
use crate::device::failed_check;
use plan::{Action, BufferId, Formula, Home, Launch, Plan, Stage, Step, SymbolId};
use tensor::{Error, Result};

pub(crate) enum Instruction {
    Require {
        nonnegative: Formula,
        message: String,
    },
    Launch(Box<Site>),
    Copy {
        from: BufferId,
        to: BufferId,
        bytes: Formula,
    },
    ReadBack {
        symbol: SymbolId,
        buffer: BufferId,
        dtype: tensor::DType,
    },
    Define {
        symbol: SymbolId,
        value: Formula,
    },
    JumpIfZero {
        value: Formula,
        to: usize,
    },
    Jump {
        to: usize,
    },
    /// Ends a branch that no jump ends.
    Barrier,
}

#[derive(Clone)]
pub(crate) struct Site {
    /// A position in [`Plan::launches`].
    pub index: usize,
    pub launch: Launch,
    /// The launch's [`plan::Grid::formulas`].
    pub grid: Vec<Formula>,
    pub varies: Varies,
    /// Its place in a stage of several groups.
    pub member: Option<Member>,
}

#[derive(Clone, Copy)]
pub(crate) struct Member {
    pub starts_group: bool,
    pub ends_stage: bool,
    /// See [`Stage::most_tasks`].
    pub most_tasks: u64,
}

/// When the values of some formulas can change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Varies {
    WithShapes,
    WithSteps,
}

#[derive(Default)]
pub(crate) struct Program {
    pub instructions: Vec<Instruction>,
    /// For each instruction, the earlier ones that it waits for. Nothing moves across a jump or a barrier.
    pub after: Vec<Vec<usize>>,
    /// Whether the inputs' shapes alone decide what a run does.
    pub is_straight: bool,
    /// For each buffer, when its size and offset change.
    pub buffers: Vec<Varies>,
    /// The input and axis that bind each symbol that inputs bind.
    pub binders: Vec<(SymbolId, usize, usize)>,
    symbols: Vec<Varies>,
    launches: usize,
}

impl Program {
    pub fn new(plan: &Plan) -> Self {
        let mut symbols = vec![Varies::WithShapes; plan.symbols.len()];
        plan.step_symbols().into_iter().for_each(|symbol| symbols[symbol as usize] = Varies::WithSteps);
        let mut program = Self { binders: binders(plan), symbols, ..Self::default() };
        program.is_straight = !plan.actions().any(|action| matches!(action, Action::ReadBack { .. }));
        for buffer in &plan.buffers {
            let offset = if let Home::Arena { offset } = &buffer.home { Some(offset) } else { None };
            program.buffers.push(program.varies(offset.into_iter().chain([&buffer.bytes])));
        }
        program.append(&plan.steps);
        program.mark(&plan.stages.list);
        program
    }

    /// A program of some of this one's launches, or nothing if one calls a library or a step of the run can change it.
    pub fn excerpt(&self, excerpt: &Excerpt) -> Option<Self> {
        let (sites, mut program) = (self.sites().collect::<Vec<_>>(), Self::default());
        for (launch, after) in &excerpt.launches {
            let (_, site) = sites.get(*launch)?;
            let buffers = site.launch.buffers.iter().map(|argument| self.buffers[argument.buffer as usize]);
            let is_settled = buffers.chain([site.varies]).all(|varies| varies == Varies::WithShapes);
            if !is_settled
                || site.launch.external().is_some()
                || after.iter().any(|&earlier| earlier >= program.instructions.len())
            {
                return None;
            }
            program.push(Instruction::Launch(Box::new(Site { member: None, ..Site::clone(site) })), after.clone());
        }
        program.mark(&excerpt.stages);
        Some(program)
    }

    /// With their positions.
    fn sites(&self) -> impl Iterator<Item = (usize, &Site)> {
        let instructions = self.instructions.iter().enumerate();
        instructions.filter_map(
            |(at, instruction)| if let Instruction::Launch(site) = instruction { Some((at, &**site)) } else { None },
        )
    }

    /// A stage that anything interrupts, or that calls a library, runs launch by launch.
    fn mark(&mut self, stages: &[Stage]) {
        let (positions, are_calls): (Vec<_>, Vec<_>) =
            self.sites().map(|(position, site)| (position, site.launch.external().is_some())).unzip();
        for stage in stages.iter().filter(|stage| stage.groups.len() > 1) {
            let (launches, most_tasks) = (stage.launches(), stage.most_tasks);
            let range = launches.start as usize..launches.end as usize;
            let own = positions.get(range.clone()).filter(|_| !are_calls[range].contains(&true));
            let own = own.filter(|own| own.windows(2).all(|pair| pair[0] + 1 == pair[1]));
            for (launch, &position) in launches.clone().zip(own.unwrap_or_default()) {
                if let Instruction::Launch(site) = &mut self.instructions[position] {
                    let starts_group = stage.groups.iter().any(|group| group.start == launch);
                    site.member = Some(Member { starts_group, ends_stage: launch + 1 == launches.end, most_tasks });
                }
            }
        }
    }

    pub fn launch_at(&self, step: usize) -> Result<&Launch> {
        match self.instructions.get(step) {
            Some(Instruction::Launch(site)) => Ok(&site.launch),
            _ => Err(Error::internal(format!("step {step} is not a launch"))),
        }
    }

    /// What a GPU's status says went wrong, if anything. A launch's tag is its step.
    pub fn failure(&self, status: &[u8]) -> Option<Error> {
        let words = status.as_chunks().0;
        let (failure, value) = (u64::from_le_bytes(words[0]), i64::from_le_bytes(words[1]));
        let error = |launch| failed_check(launch, failure as u32 as usize, value);
        (failure != 0).then(|| self.launch_at((failure >> 32) as usize).map_or_else(|unknown| unknown, error))
    }

    pub fn varies<'a>(&self, formulas: impl Iterator<Item = &'a Formula>) -> Varies {
        let symbols = formulas.flat_map(Formula::symbols);
        symbols.map(|symbol| self.symbols[symbol as usize]).max().unwrap_or(Varies::WithShapes)
    }

    fn append(&mut self, steps: &[Step]) {
        let mut positions = Vec::with_capacity(steps.len());
        for step in steps {
            positions.push(self.instructions.len());
            let instruction = match step.action.clone() {
                Action::Require { nonnegative, message } => Instruction::Require { nonnegative, message },
                Action::Copy { from, to, bytes } => Instruction::Copy { from, to, bytes },
                Action::ReadBack { symbol, buffer, dtype } => Instruction::ReadBack { symbol, buffer, dtype },
                Action::Define { symbol, value } => Instruction::Define { symbol, value },
                Action::Launch(launch) => {
                    let varies = self.varies(launch.dims.iter().chain(launch.grid.formulas()));
                    self.launches += 1;
                    let grid = launch.grid.formulas().into_iter().cloned().collect();
                    Instruction::Launch(Box::new(Site { index: self.launches - 1, launch, grid, varies, member: None }))
                }
                Action::If { nonzero, then, otherwise } => {
                    let (_, leave) = self.append_guarded(nonzero, &then);
                    self.append(&otherwise);
                    self.push(Instruction::Barrier, Vec::new());
                    self.instructions[leave] = Instruction::Jump { to: self.instructions.len() };
                    continue;
                }
                Action::While { nonzero, body } => {
                    let (test, leave) = self.append_guarded(nonzero, &body);
                    self.instructions[leave] = Instruction::Jump { to: test };
                    continue;
                }
            };
            self.push(instruction, step.after.iter().map(|&earlier| positions[earlier as usize]).collect());
        }
    }

    fn push(&mut self, instruction: Instruction, after: Vec<usize>) {
        self.instructions.push(instruction);
        self.after.push(after);
    }

    /// Appends a test, `steps` and a jump for the caller to aim. Returns the positions of the test and the jump.
    fn append_guarded(&mut self, value: Formula, steps: &[Step]) -> (usize, usize) {
        let test = self.instructions.len();
        self.push(Instruction::Jump { to: test }, Vec::new());
        self.append(steps);
        self.push(Instruction::Jump { to: test }, Vec::new());
        self.instructions[test] = Instruction::JumpIfZero { value, to: self.instructions.len() };
        (test, self.instructions.len() - 1)
    }
}

fn binders(plan: &Plan) -> Vec<(SymbolId, usize, usize)> {
    let mut bound = vec![false; plan.symbols.len()];
    let mut binders = Vec::new();
    for (input, port) in plan.inputs.iter().enumerate() {
        for (axis, dim) in port.shape.iter().enumerate() {
            if let Some(symbol) = dim.as_symbol()
                && !std::mem::replace(&mut bound[symbol as usize], true)
            {
                binders.push((symbol, input, axis));
            }
        }
    }
    binders
}
