//! Takes a nest's steps with the schedule primitives, and refuses those that are illegal.

use graph::{Nest, Source, Step, Unit};
use hardware::Target;
use kernel::{Builder, Execution, Loop, Schedule, Stmt, Val};
use std::collections::HashMap;
use tensor::{Error, Expr, Result, shape};

const MOST_LANES: i64 = 16;
const LARGEST_FACTOR: i64 = 1 << 20;

/// What the rounds of a loop do to the result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// Each makes other elements.
    Kept,
    /// All add to the same elements.
    Reduced,
    /// Each has partial results of its own, which are combined at the end.
    Factored,
}

pub(crate) struct Arrangement<'a> {
    pub k: &'a Builder,
    pub nest: &'a Nest,
    pub target: Target,
    pub schedule: Schedule<'a>,
    /// Of the loops that run.
    names: Vec<(&'a str, Loop)>,
    roles: HashMap<Loop, Role>,
    units: HashMap<Loop, Unit>,
    /// A variable for each running loop, or 0 if it has one round. Only those of bound loops are ever defined.
    pub variables: HashMap<Loop, Expr>,
    /// Whether the lanes of a vector hold partial results.
    pub lanes_reduce: bool,
    /// The tensorised loops over rows, columns and depth.
    pub tile: Option<[Loop; 3]>,
    /// What is cached or computed within the kernel, and at which loop.
    pub placed: Vec<(Source, Option<&'a str>)>,
}

pub(super) fn refuse<T>(reason: impl Into<String>, remedy: impl Into<String>) -> Result<T> {
    Err(Error::invalid(reason).help(remedy))
}

impl<'a> Arrangement<'a> {
    pub fn new(k: &'a Builder, nest: &'a Nest, target: Target) -> Result<Self> {
        let stage = nest.result();
        let schedule = Schedule::new(k, &stage.domain());
        let role = |(axis, each)| (each, if axis < stage.rank { Role::Kept } else { Role::Reduced });
        let mut this = Self {
            k,
            nest,
            target,
            names: stage.axes.iter().map(|(name, _)| name.as_str()).zip(schedule.loops()).collect(),
            roles: schedule.loops().into_iter().enumerate().map(role).collect(),
            schedule,
            units: HashMap::new(),
            variables: HashMap::new(),
            lanes_reduce: false,
            tile: None,
            placed: Vec::new(),
        };
        for step in &nest.steps {
            this.take(step).map_err(|error| error.within(format!("step `{step}`")))?;
        }
        for each in this.schedule.loops() {
            let counter = k.counter(&this.schedule.extent(each)).into();
            this.variables.entry(each).or_insert(counter);
        }
        this.check_whole()?;
        Ok(this)
    }

    fn take(&mut self, step: &'a Step) -> Result<()> {
        match step {
            Step::Split { whole, factor, outer, inner } => {
                if *factor > LARGEST_FACTOR {
                    return refuse("the factor is too large", format!("split by at most {LARGEST_FACTOR}"));
                }
                let whole = self.find(whole)?;
                let new = self.schedule.split(whole, *factor)?;
                self.rename(&[whole], &[(outer, new.0), (inner, new.1)])
            }
            Step::Fuse { parts, whole } => {
                let parts = self.find_each(parts)?;
                if parts.is_empty() || parts.iter().any(|&part| self.role(part) != self.role(parts[0])) {
                    return refuse(
                        "the loops are not all of one kind",
                        "fuse loops of the result, or of the reduction, or factored ones",
                    );
                }
                let new = self.schedule.fuse(&parts)?;
                self.rename(&parts, &[(whole, new)])
            }
            Step::Reorder(names) => self.reorder(&self.find_each(names)?),
            Step::Vectorize { elements, lanes } => self.vectorize(elements, *lanes).map(drop),
            Step::Unroll(name) => self.schedule.unroll(self.find(name)?),
            Step::Bind(name, unit) => self.bind(self.find(name)?, *unit),
            Step::Factor(name) => {
                let each = self.find(name)?;
                if self.role(each) != Role::Reduced {
                    return refuse(
                        "the loop is not one of the reduction, or is already factored",
                        "leave the step out",
                    );
                }
                self.roles.insert(each, Role::Factored);
                Ok(())
            }
            Step::Cache { tensor, at } => self.place(tensor, at, false),
            Step::ComputeAt { stage, at } => self.place(stage, at, true),
            Step::Layout(_) => Ok(()),
            Step::Tensorize(names) => self.tensorize(names),
        }
    }

    pub fn find(&self, name: &str) -> Result<Loop> {
        self.names.iter().find(|(own, _)| *own == name).map(|&(_, each)| each).ok_or_else(|| {
            let running: Vec<_> = self.schedule.loops().into_iter().map(|each| self.name(each)).collect();
            Error::invalid(format!("there is no loop {name:?}")).help(format!("the loops are {running:?}"))
        })
    }

    pub(super) fn find_each(&self, names: &[String]) -> Result<Vec<Loop>> {
        match names.iter().enumerate().find(|&(at, name)| names[..at].contains(name)) {
            Some((_, name)) => refuse(format!("the loop {name:?} is named twice"), "name each loop once"),
            None => names.iter().map(|name| self.find(name)).collect(),
        }
    }

    pub fn name(&self, each: Loop) -> &str {
        self.names.iter().find(|(_, own)| *own == each).map_or("", |(name, _)| name)
    }

    /// Names the loops that replace `old`, and gives them its role.
    fn rename(&mut self, old: &[Loop], new: &[(&'a String, Loop)]) -> Result<()> {
        self.names.retain(|(_, each)| !old.contains(each));
        for &(name, each) in new {
            if self.find(name).is_ok() {
                return refuse(format!("there is already a loop {name:?}"), "choose another name");
            }
            self.names.push((name, each));
            self.roles.insert(each, self.role(old[0]));
        }
        Ok(())
    }

    pub(super) fn reorder(&mut self, moved: &[Loop]) -> Result<()> {
        let (mut order, mut next) = (self.schedule.loops(), moved.iter());
        order.iter_mut().filter(|each| moved.contains(each)).zip(&mut next).for_each(|(slot, &each)| *slot = each);
        self.schedule.reorder(&order)
    }

    fn require_independent(&self, each: Loop) -> Result<()> {
        match self.role(each) {
            Role::Reduced => {
                refuse("the loop's rounds add to the same elements", "give each a partial result with `factor` first")
            }
            _ => Ok(()),
        }
    }

    pub(super) fn vectorize(&mut self, name: &'a String, lanes: i64) -> Result<Loop> {
        let elements = self.find(name)?;
        self.require_independent(elements)?;
        if !(2..=MOST_LANES).contains(&lanes) {
            return refuse(format!("a vector cannot have {lanes} lanes"), "use 2, 4, 8 or 16");
        }
        let vectors = self.schedule.vectorize(elements, lanes as usize)?;
        self.lanes_reduce = self.role(elements) == Role::Factored;
        self.rename(&[elements], &[(name, vectors)]).map(|()| vectors)
    }

    fn bind(&mut self, each: Loop, unit: Unit) -> Result<()> {
        if (unit == Unit::Task) == self.is_gpu() {
            let remedy = if self.is_gpu() { "use `bind` on a GPU" } else { "use `parallel` on a CPU" };
            return refuse(format!("this target has no {}", unit.name()), remedy);
        }
        self.require_independent(each)?;
        let extent = self.schedule.extent(each);
        if matches!(unit, Unit::Warp | Unit::Thread) && extent.as_const().is_none_or(|count| count < 1) {
            return refuse(
                format!("a block cannot have {extent} {}", unit.name()),
                "split the loop, and bind the inner part",
            );
        }
        let position = Expr::from(self.k.counter(&extent));
        self.schedule.bind(each, position.clone())?;
        self.units.insert(each, unit);
        self.variables.insert(each, position);
        Ok(())
    }

    fn place(&mut self, name: &str, at: &'a Option<String>, is_stage: bool) -> Result<()> {
        let nest = self.nest;
        let candidates = || nest.sources().filter(move |source| matches!(source, Source::Stage(_)) == is_stage);
        let sources: Vec<_> = candidates().filter(|&source| nest.name(source) == name).collect();
        if sources.is_empty() {
            let known: Vec<_> = candidates().map(|source| nest.name(source)).filter(|name| !name.is_empty()).collect();
            return refuse(
                format!("the kernel reads no tensor {name:?} by index expressions"),
                format!("it reads {known:?}"),
            );
        }
        if self.placed.iter().any(|(source, _)| sources.contains(source)) {
            return refuse(format!("{name:?} already has a place"), "keep one of the two steps");
        }
        at.iter().try_for_each(|at| self.find(at).map(drop))?;
        self.placed.extend(sources.into_iter().map(|source| (source, at.as_deref())));
        Ok(())
    }

    pub fn is_gpu(&self) -> bool {
        self.target.gpu().is_some()
    }

    pub fn role(&self, each: Loop) -> Role {
        self.roles[&each]
    }

    pub fn unit(&self, each: Loop) -> Option<Unit> {
        self.units.get(&each).copied()
    }

    /// Whether each round is written out.
    pub fn is_unrolled(&self, each: Loop) -> bool {
        *self.schedule.execution(each) == Execution::Unrolled
            || self.unit(each).is_none() && self.extents(&[each])[0].is(1)
    }

    pub fn extents(&self, loops: &[Loop]) -> Vec<Expr> {
        loops.iter().map(|&each| self.schedule.extent(each)).collect()
    }

    /// Outermost first.
    pub fn bound_to(&self, unit: Unit) -> Vec<Loop> {
        self.schedule.loops().into_iter().filter(|&each| self.unit(each) == Some(unit)).collect()
    }

    pub fn count(&self, unit: Unit) -> Expr {
        shape::element_count(&self.extents(&self.bound_to(unit)))
    }

    /// Gives the loops that are bound to `unit` their positions, from its number in `0..self.count(unit)`.
    pub fn define(&self, unit: Unit, number: &Expr) {
        let loops = self.bound_to(unit);
        for (each, position) in loops.iter().zip(shape::unflatten(number, &self.extents(&loops))) {
            if let Some(var) = self.variables[each].as_var() {
                self.k.push(Stmt::Define { var: var.clone(), value: Val::index(position) });
            }
        }
    }
}
