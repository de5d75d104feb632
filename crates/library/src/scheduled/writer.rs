//! Writes the arranged loops.

use super::arrange::{Arrangement, Role};
use super::partials::Partials;
use super::region::{self, Region, Servers, partition};
use crate::collective::Team;
use crate::fused::{Site, Summary};
use graph::{Stage, Unit, Value};
use kernel::{Builder, Lanes, Loop, Point, Val};
use std::collections::HashMap;
use tensor::{Expr, Result, Var, shape};

/// How far the loops have got.
#[derive(Clone)]
pub(crate) struct Round {
    /// A loop that has not started has its variable.
    at: HashMap<Loop, Expr>,
    /// The replaced loops that the bounds of running ones keep within their extents.
    settled: Vec<Loop>,
}

impl Round {
    pub fn with(&self, each: Loop, position: impl Into<Expr>) -> Self {
        let mut round = self.clone();
        round.at.insert(each, position.into());
        round
    }

    pub fn positions(&self, loops: &[Loop]) -> Vec<Expr> {
        loops.iter().map(|each| self.at[each].clone()).collect()
    }
}

pub(crate) struct Writer<'a> {
    pub site: &'a Site<'a>,
    pub k: &'a Builder,
    pub loops: &'a Arrangement<'a>,
    pub stage: &'a Stage,
    /// On a GPU, the threads that combine their partial results. It may be one alone.
    pub team: Option<Team<'a>>,
    /// Where the results go if tasks or blocks make only partial ones.
    pub partials: Option<Partials>,
    pub(super) operands: &'a [Value],
    pub(super) regions: Vec<Region>,
    pub(super) servers: Servers,
}

impl<'a> Writer<'a> {
    /// The grid has been declared, and the bound loops have their positions.
    pub fn new(site: &'a Site<'a>, anchor: Value, loops: &'a Arrangement<'a>, team: Option<Team<'a>>) -> Result<Self> {
        let operands = site.graph.operands(anchor);
        let (regions, servers) = region::plan(loops, &operands.iter().map(|&x| site.graph.ty(x)).collect::<Vec<_>>())?;
        let (stage, partials) = (loops.nest.result(), Partials::new(site.job, loops));
        Ok(Self { site, k: &site.k, loops, stage, team, partials, operands, regions, servers })
    }

    pub fn summary(&self) -> Summary {
        let (domain, each) = (self.stage.domain(), if self.stage.factors().is_some() { 2 } else { 1 });
        Summary::new("custom", &domain, shape::element_count(&domain) * each)
    }

    /// Writes the loops outside the reduction, and calls `body` with those that are left.
    pub fn around_reduction(&self, body: &dyn Fn(&Round, &[Loop])) {
        let (order, round) =
            (self.loops.schedule.loops(), Round { at: self.loops.variables.clone(), settled: Vec::new() });
        let (outer, inner) = order.split_at(self.reduction_start());
        self.fill_regions(None, &round);
        self.walk(outer, &round, true, &|round| body(round, inner));
    }

    /// The position of the first loop that a task or a thread reduces over by itself.
    pub(super) fn reduction_start(&self) -> usize {
        let is_outside = |each: &&Loop| self.loops.unit(**each).is_some() || self.loops.role(**each) == Role::Kept;
        self.loops.schedule.loops().iter().take_while(is_outside).count()
    }

    /// Runs `body` within `loops`. Each round `fills` its regions first, or leaves them.
    pub fn walk(&self, loops: &[Loop], round: &Round, fills: bool, body: &dyn Fn(&Round)) {
        let Some((&next, inner)) = loops.split_first() else { return body(round) };
        let enter = |round: Round| {
            if fills {
                self.fill_regions(Some(next), &round);
            }
            self.walk(inner, &round, fills, body);
        };
        if self.loops.unit(next).is_some() {
            enter(round.clone());
        } else if self.loops.is_unrolled(next) {
            (0..self.loops.schedule.extent(next).constant()).for_each(|position| enter(round.with(next, position)));
        } else {
            let (end, round) = self.trimmed(next, round);
            self.k.repeat(end, |position| enter(round.with(next, position)));
        }
    }

    /// How many rounds of a loop have anything to do, and what follows from stopping there.
    pub fn trimmed(&self, each: Loop, round: &Round) -> (Expr, Round) {
        let (loops, mut trimmed) = (self.loops, round.clone());
        let is_of = |var: &Var, test: &dyn Fn(Loop) -> bool| {
            loops.variables.iter().any(|(&each, own)| own.as_var() == Some(var) && test(each))
        };
        let has_barriers = self.team.as_ref().is_some_and(|team| team.size > 1 || !self.regions.is_empty());
        let parts_threads = |var: &Var| is_of(var, &|each| matches!(loops.unit(each), Some(Unit::Warp | Unit::Thread)));
        let is_later = |var: &Var| *var == self.lanes().var || is_of(var, &|each| loops.unit(each).is_none());
        let mut end = loops.schedule.extent(each);
        for limit in self.point(round).limits {
            let linear = loops.variables[&each].as_var().and_then(|var| limit.position.linear_in(var));
            let Some((base, Some(stride @ 1..))) = linear.map(|(base, stride)| (base, stride.as_const())) else {
                continue;
            };
            let (later, known) = partition(&base, &is_later);
            if later.is_nonnegative() && !(has_barriers && known.any_var(&mut |var| parts_threads(var))) {
                end = end.at_most((limit.extent - known).ceil_div(stride));
                trimmed.settled.extend(later.is(0).then_some(limit.of));
            }
        }
        (end, trimmed)
    }

    pub fn lanes(&self) -> &Lanes {
        self.loops.schedule.lanes()
    }

    pub fn point(&self, round: &Round) -> Point {
        self.point_in(round, self.lanes())
    }

    pub fn point_in(&self, round: &Round, lanes: &Lanes) -> Point {
        self.loops.schedule.point(&|each| round.at[&each].clone(), lanes, &round.settled)
    }

    /// Whether the point is one of the reduction's terms, and not past their end.
    pub fn is_term(&self, point: &Point) -> Val {
        point.is_inside(|each| self.loops.role(each) != Role::Kept)
    }

    /// An expression of the loops' variables in this round.
    pub(super) fn resolve(&self, expr: &Expr, round: &Round) -> Expr {
        expr.substitute(&|var| {
            let (each, _) = self.loops.variables.iter().find(|(_, own)| own.as_var() == Some(var))?;
            Some(round.at[each].clone())
        })
    }

    /// Stores the result at a point, unless that lies past the end or is another thread's to store.
    pub fn store(&self, point: &Point, result: Val) {
        let mut wanted = point.is_inside(|each| self.loops.role(each) == Role::Kept);
        if let Some(team) = &self.team {
            wanted = wanted & team.leads() & Val::index_below(&team.thread, self.loops.threads());
        }
        let scalar = Lanes::scalar(self.k);
        let (index, lanes) =
            (&point.safe[..self.stage.rank], if self.loops.lanes_reduce { &scalar } else { &point.lanes });
        match &self.partials {
            Some(partials) => self.k.when(wanted, || partials.store(self.site, index, lanes, &result)),
            None => self.site.store_where(wanted, index, lanes, result),
        }
    }
}
