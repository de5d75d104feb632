//! Checks that every position in a plan exists, so that the runtime can index without checking again.

use crate::{Action, BufferId, Code, ConstantInput, Formula, Home, Plan, Step, Token};
use serde::{Deserialize, Deserializer};
use std::cell::Cell;

/// How deep branches and loops may nest.
const MAX_NESTING: usize = 128;

type Verdict = Result<(), String>;

/// Reads the steps of a branch or a loop, refusing a depth that would overflow the stack.
pub(crate) fn nested_steps<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Step>, D::Error> {
    thread_local!(static DEPTH: Cell<usize> = const { Cell::new(0) });
    let depth = DEPTH.get();
    if depth == MAX_NESTING {
        return Err(serde::de::Error::custom("steps nest too deeply"));
    }
    DEPTH.set(depth + 1);
    let steps = Vec::deserialize(deserializer);
    DEPTH.set(depth);
    steps
}

fn exists<T>(what: &str, position: u32, list: &[T]) -> Verdict {
    if (position as usize) < list.len() { Ok(()) } else { Err(format!("{what} {position} does not exist")) }
}

impl Plan {
    /// Says what is wrong with the plan, or with one that some code brings along, if anything.
    pub(crate) fn validate_with(&self, constants: &[ConstantInput], code: &[Code]) -> Verdict {
        [self].into_iter().chain(code.iter().filter_map(Code::own_plan)).try_for_each(|plan| plan.validate(constants))
    }

    fn validate(&self, constants: &[ConstantInput]) -> Verdict {
        constants.iter().try_for_each(|constant| exists("input", constant.input, &self.inputs))?;
        let shapes = self.inputs.iter().chain(&self.outputs).flat_map(|port| &port.shape);
        self.check_formulas(shapes.chain([&self.arena_bytes]))?;
        for (symbol, value) in &self.derived {
            exists("symbol", *symbol, &self.symbols)?;
            self.check_formulas([value])?;
        }
        for buffer in &self.buffers {
            self.check_formulas([&buffer.bytes])?;
            match &buffer.home {
                Home::Input(input) => exists("input", *input, &self.inputs)?,
                Home::Output(output) => exists("output", *output, &self.outputs)?,
                Home::Arena { offset } => self.check_formulas([offset])?,
                Home::Weights { .. } | Home::Heap => {}
            }
        }
        self.check_steps(&self.steps, 0).and(self.check_stages())
    }

    fn check_stages(&self) -> Verdict {
        let (mut end, launches) = (0, self.launches().count());
        for stage in &self.stages.list {
            let are_adjacent = stage.groups.windows(2).all(|pair| pair[0].end == pair[1].start);
            let span = stage.launches();
            let is_within = end <= span.start && span.end as usize <= launches;
            if !are_adjacent || !is_within || span.is_empty() || stage.groups.iter().any(|group| group.is_empty()) {
                return Err("a stage is malformed".into());
            }
            end = span.end;
        }
        Ok(())
    }

    fn check_steps(&self, steps: &[Step], depth: usize) -> Verdict {
        if depth > MAX_NESTING {
            return Err(format!("branches and loops nest more than {MAX_NESTING} deep"));
        }
        for (position, step) in steps.iter().enumerate() {
            step.after.iter().try_for_each(|&earlier| exists("earlier step", earlier, &steps[..position]))?;
            self.check_action(&step.action, depth).map_err(|fault| format!("step {position}: {fault}"))?;
        }
        Ok(())
    }

    fn check_action(&self, action: &Action, depth: usize) -> Verdict {
        match action {
            Action::Require { nonnegative, .. } => self.check_formulas([nonnegative]),
            Action::Launch(launch) => {
                match launch.external() {
                    Some(call) => call.validate(launch)?,
                    None => exists("kernel", launch.kernel, &self.kernels)?,
                }
                launch.buffers.iter().try_for_each(|argument| self.check_use(argument.buffer, argument.written))?;
                let others = [&launch.about.flops, &launch.about.bytes];
                self.check_formulas(launch.dims.iter().chain(launch.grid.formulas()).chain(others))
            }
            Action::Copy { from, to, bytes } => {
                self.check_use(*from, false).and(self.check_use(*to, true)).and(self.check_formulas([bytes]))
            }
            Action::ReadBack { symbol, buffer, .. } => {
                exists("symbol", *symbol, &self.symbols).and(self.check_use(*buffer, false))
            }
            Action::Define { symbol, value } => {
                exists("symbol", *symbol, &self.symbols).and(self.check_formulas([value]))
            }
            Action::If { nonzero, then, otherwise } => {
                self.check_formulas([nonzero])?;
                self.check_steps(then, depth + 1).and(self.check_steps(otherwise, depth + 1))
            }
            Action::While { nonzero, body } => self.check_formulas([nonzero]).and(self.check_steps(body, depth + 1)),
        }
    }

    fn check_use(&self, buffer: BufferId, written: bool) -> Verdict {
        exists("buffer", buffer, &self.buffers)?;
        match self.buffers[buffer as usize].home {
            Home::Input(_) | Home::Weights { .. } if written => Err(format!("buffer {buffer} is read-only")),
            _ => Ok(()),
        }
    }

    fn check_formulas<'a>(&self, formulas: impl IntoIterator<Item = &'a Formula>) -> Verdict {
        formulas.into_iter().try_for_each(|formula| {
            formula.symbols().try_for_each(|symbol| exists("symbol", symbol, &self.symbols))?;
            let depth = formula.0.iter().try_fold(0_usize, |depth, token| match token {
                Token::Constant(_) | Token::Symbol(_) => Some(depth + 1),
                _ => (depth >= 2).then(|| depth - 1),
            });
            if depth == Some(1) { Ok(()) } else { Err("a formula is malformed".into()) }
        })
    }
}
