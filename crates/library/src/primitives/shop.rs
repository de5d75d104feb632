//! Makes a primitive's kernels for any target. Work comes in units, and a team takes each: a GPU's block or a part of
//! one, or on a CPU a single thread.

use crate::collective::{Item, Team};
use crate::fused::{Generated, Job, Site, Summary};
use crate::maths::convert;
use graph::{Type, Value};
use hardware::Gpu;
use kernel::{Array, Builder, Lanes, Ty, Val};
use std::cell::RefCell;
use std::fmt::Display;
use tensor::{DType, Expr, Result, Var};

/// What one team does at one unit.
pub(crate) type Work<'a> = Box<dyn FnOnce(Worker) -> Summary + 'a>;

/// How a kind of device runs teams.
pub(crate) trait Machine {
    /// `None` for a CPU.
    fn gpu(&self) -> Option<&Gpu>;
    /// How many teams keep it busy.
    fn breadth(&self) -> i64;
    /// How many units, of so many items each, a team should take in turn.
    fn grain(&self, units: i64, items_each: i64) -> i64;
    /// A kernel with a team for each of `units`.
    fn kernel(&self, job: &Job, units: &Expr, crew: Crew, work: Work) -> Result<Generated>;
}

pub(crate) struct Shop<'a> {
    pub job: &'a Job<'a>,
    machine: &'a dyn Machine,
    /// `None` for a CPU.
    pub gpu: Option<&'a Gpu>,
    /// The problem that the kernels serve, and its configuration.
    title: RefCell<(String, String)>,
    /// A rough time, by which the tuner weighs problems.
    cycles: f64,
    kernels: RefCell<Vec<Generated>>,
}

/// The teams of one kernel.
#[derive(Clone, Copy)]
pub(crate) struct Crew {
    /// On a CPU there is always one.
    pub threads: usize,
    /// How many blocks must fit a multiprocessor's registers.
    pub resident: usize,
    /// Whether small teams may share a block. They must then all meet the same barriers.
    pub shares: bool,
    /// The consecutive units that a team takes in turn.
    pub grain: i64,
}

impl Crew {
    pub fn of(threads: usize) -> Self {
        Self { threads, resident: 1, shares: false, grain: 1 }
    }
}

/// One team at one unit.
pub(crate) struct Worker<'a> {
    pub site: &'a Site<'a>,
    pub k: &'a Builder,
    pub team: Team<'a>,
    pub unit: Expr,
    /// Teams that share a block repeat the last unit, and must store nothing.
    pub owns: Val,
}

/// A dense array in memory.
#[derive(Clone, Copy)]
pub(crate) struct Store {
    buffer: plan::BufferId,
    pub dtype: DType,
}

/// Gives the fields at a position of a row.
pub(crate) type Source<'a> = &'a dyn Fn(&Worker, &Expr, &Expr, &Lanes) -> Item;

impl Store {
    pub fn of_result(job: &Job, result: Value) -> Result<Self> {
        Ok(Self { buffer: job.memory.placement(result)?.buffer, dtype: job.graph.dtype(result) })
    }

    /// A kernel that reads and writes it must ask for it as `written` first.
    pub fn array(self, site: &Site, written: bool) -> Array {
        site.argument(self.buffer, self.dtype, written)
    }

    /// In the type that it is stored as.
    pub fn load(self, site: &Site, at: impl Into<Expr>) -> Val {
        site.k.load(self.array(site, false), at, 1)
    }

    pub fn store(self, site: &Site, at: impl Into<Expr>, stored: &Val) {
        site.k.store(self.array(site, true), at, stored.clone());
    }

    /// In the type that it is computed in.
    pub fn read(self, site: &Site, at: &Expr, lanes: &Lanes) -> Val {
        site.read(self.dtype, self.array(site, false), at, lanes)
    }

    pub fn write(self, site: &Site, at: &Expr, lanes: &Lanes, value: &Val) {
        lanes.store(&site.k, self.array(site, true), at, convert::encode(&site.k, self.dtype, value));
    }
}

/// The integer that counts up to `size`.
pub(crate) fn counter_for(size: &Expr) -> DType {
    if size.range().1 > i32::MAX.into() { DType::I64 } else { DType::I32 }
}

pub(crate) fn constant(dtype: DType, value: i64) -> Val {
    Val::constant(Ty::new(dtype, 1), value)
}

impl<'a> Shop<'a> {
    pub fn new(job: &'a Job<'a>, machine: &'a dyn Machine, name: &str, sizes: &[Expr]) -> Self {
        let gpu = machine.gpu();
        let title = RefCell::new((Summary::new(name, sizes, Expr::ZERO).title, String::new()));
        let items: f64 = sizes.iter().map(|size| size.usual() as f64).product();
        let cycles = 4000.0 + items * gpu.map_or(4.0, |gpu| 16.0 / gpu.memory_rate as f64);
        Self { job, machine, gpu, title, cycles, kernels: RefCell::default() }
    }

    pub fn finish(self) -> Vec<Generated> {
        self.kernels.into_inner()
    }

    /// The first configuration is the best guess. Only the first choice of a job is offered for tuning.
    pub fn choose<C: Display>(&self, mut configurations: Vec<C>) -> C {
        let (problem, chosen) = &mut *self.title.borrow_mut();
        if !chosen.is_empty() {
            return configurations.swap_remove(0);
        }
        let ranked = (0..).map(|place| self.cycles * (1.0 + f64::from(place) / 16.0)).zip(configurations);
        let configuration = self.job.choose(problem.clone(), ranked);
        *chosen = format!("{configuration}:");
        configuration
    }

    pub fn subgroup(&self) -> usize {
        self.gpu.map_or(1, Gpu::lanes)
    }

    /// Whether blocks can wait for each other's results.
    pub fn looks_back(&self) -> bool {
        self.gpu.is_some_and(|gpu| gpu.guarantees_progress && gpu.has_i64 && gpu.subgroup.is_some())
    }

    pub fn breadth(&self) -> i64 {
        self.machine.breadth()
    }

    /// Whether so many blocks of this size fit a multiprocessor.
    pub fn fits(&self, threads: usize, resident: usize, shared_bytes: usize) -> bool {
        self.gpu.is_none_or(|gpu| {
            threads <= gpu.block_threads.min(gpu.threads / resident) && shared_bytes <= gpu.shared_for_each(resident)
        })
    }

    pub fn temporary(&self, dtype: DType, length: impl Into<Expr>) -> Store {
        Store { buffer: self.job.memory.temporary(&Type::new(dtype, [length.into()])).buffer, dtype }
    }

    pub fn grain(&self, units: &Expr, items_each: i64) -> i64 {
        self.machine.grain(units.usual(), items_each)
    }

    /// Adds a kernel.
    pub fn launch(&self, phase: &str, units: &Expr, crew: Crew, body: impl FnOnce(&Worker)) -> Result<()> {
        self.launch_if(phase, units, crew, |_| Val::boolean(true), body)
    }

    /// Adds a kernel whose teams first ask, once for all their units, whether it has anything to do.
    pub fn launch_if(
        &self,
        phase: &str,
        units: &Expr,
        crew: Crew,
        is_needed: impl FnOnce(&Worker) -> Val,
        body: impl FnOnce(&Worker),
    ) -> Result<()> {
        let (problem, configuration) = self.title.borrow().clone();
        let turns = units.ceil_div(crew.grain);
        let work = |mut w: Worker| {
            let (k, first) = (w.k, &w.unit * crew.grain);
            k.when(is_needed(&w), || {
                if crew.grain == 1 {
                    return body(&w);
                }
                k.range(&first, (&first + crew.grain).at_most(units), |unit| {
                    w.unit = unit;
                    body(&w);
                    w.team.sync();
                });
            });
            Summary { title: format!("{problem} {configuration}{phase}"), flops: Expr::ZERO }
        };
        let mut generated = self.machine.kernel(self.job, &turns, crew, Box::new(work))?;
        let sizes = generated.arguments.iter().map(|argument| self.job.memory.buffer(argument.buffer).bytes);
        generated.bytes = sizes.fold(Expr::ZERO, |sum, bytes| sum + bytes);
        self.kernels.borrow_mut().push(generated);
        Ok(())
    }

    /// Adds a kernel with a thread for each of `count` units.
    pub fn for_each(&self, phase: &str, count: &Expr, body: impl FnOnce(&Worker)) -> Result<()> {
        let crew = Crew { shares: true, grain: self.grain(count, 1), ..Crew::of(1) };
        self.launch(phase, count, crew, |w| w.k.when(w.owns.clone(), || body(w)))
    }

    /// Adds a kernel that zeroes arrays of these lengths. The first is the longest.
    pub fn clear(&self, stores: &[(Store, Expr)]) -> Result<()> {
        const LANES: usize = 4;
        self.for_each("clear", &stores[0].1.ceil_div(LANES).at_least(1), |w| {
            for (store, length) in stores {
                let (lanes, at) = Lanes::new(w.k, LANES).exact(&w.unit, length);
                let zero = constant(store.dtype, 0);
                w.k.when(Val::index_below(&w.unit * LANES, length), || store.write(w.site, &at, &lanes, &zero));
            }
        })
    }

    /// Runs the kernels that `build` adds once for each value of `symbol`, which they take as an argument.
    pub fn for_values(&self, symbol: &Var, values: &[i64], build: impl FnOnce() -> Result<()>) -> Result<()> {
        let first = self.kernels.borrow().len();
        build()?;
        let round = self.kernels.borrow_mut().split_off(first);
        for (&value, kernel) in values.iter().flat_map(|value| round.iter().map(move |kernel| (value, kernel))) {
            self.kernels.borrow_mut().push(Generated { given: Some((symbol.clone(), value)), ..kernel.clone() });
        }
        Ok(())
    }
}

impl Worker<'_> {
    /// Shares `0..count` among the members. `count` is at most `most`.
    pub fn spread(&self, count: &Expr, most: usize, body: impl FnOnce(&Expr)) {
        if self.team.size == 1 {
            return self.k.repeat(count, |at| body(&at));
        }
        self.k.repeat(most.div_ceil(self.team.size), |round| {
            let at = round * self.team.size + self.team.rank();
            self.k.when(Val::index_below(&at, count), || body(&at));
        });
    }
}
