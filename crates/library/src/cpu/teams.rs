//! Runs the parallel primitives, with a task for each team and one thread in it.

use super::{PLENTY_OF_TASKS, grain};
use crate::collective::Team;
use crate::fused::{Generated, Job, Site};
use crate::primitives::{Crew, Machine, Work, Worker};
use hardware::{Cpu, Gpu};
use kernel::Val;
use tensor::{DType, Expr, Result};

const CYCLES_AN_ITEM: i64 = 4;

impl Machine for Cpu {
    fn gpu(&self) -> Option<&Gpu> {
        None
    }

    fn breadth(&self) -> i64 {
        PLENTY_OF_TASKS
    }

    fn grain(&self, units: i64, items_each: i64) -> i64 {
        grain(units, items_each.saturating_mul(CYCLES_AN_ITEM)).max(1)
    }

    fn kernel(&self, job: &Job, units: &Expr, _: Crew, work: Work) -> Result<Generated> {
        Site::generate(job, |site| {
            let k = &site.k;
            k.scratch(DType::I64, plan::SCRATCH_HEADER / 8);
            let team = Team { k, subgroup: 1, block_threads: 1, thread: Expr::ZERO, size: 1, stride: 1 };
            Ok(work(Worker { site, k, team, unit: k.tasks(units), owns: Val::boolean(true) }))
        })
    }
}
