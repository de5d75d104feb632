//! The options that choose a schedule.

use crate::{Failure, Outcome};
use clap::builder::RangedU64ValueParser;
use tilewright::Search;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Schedule {
    Sequential,
    Greedy,
    Search,
}

#[derive(clap::Args)]
pub struct Scheduling {
    /// Which kernels run at the same time, and which layers become one [default: search]
    #[arg(long, value_enum)]
    schedule: Option<Schedule>,
    /// Let the search merge layers, but overlap no kernels
    #[arg(long, conflicts_with_all = ["concurrent_only", "group_kernels", "stage_groups"])]
    merge_only: bool,
    /// Let the search overlap kernels, but merge no layers
    #[arg(long)]
    concurrent_only: bool,
    /// The most kernels in a group of a searched stage [default: 3]
    #[arg(long, value_name = "R", value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    group_kernels: Option<usize>,
    /// The most groups in a searched stage [default: 8]
    #[arg(long, value_name = "S", value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    stage_groups: Option<usize>,
}

impl Scheduling {
    /// Each option, and whether it was given. All but the first belong to the search.
    pub fn given(&self) -> [(&'static str, bool); 5] {
        [
            ("--schedule", self.schedule.is_some()),
            ("--merge-only", self.merge_only),
            ("--concurrent-only", self.concurrent_only),
            ("--group-kernels", self.group_kernels.is_some()),
            ("--stage-groups", self.stage_groups.is_some()),
        ]
    }

    pub fn options(&self) -> Outcome<(tilewright::Schedule, Search)> {
        let schedule = match self.schedule {
            Some(Schedule::Sequential) => tilewright::Schedule::Sequential,
            Some(Schedule::Greedy) => tilewright::Schedule::Greedy,
            Some(Schedule::Search) | None => tilewright::Schedule::Search,
        };
        if let Some((option, _)) = self.given()[1..].iter().find(|option| option.1)
            && schedule != tilewright::Schedule::Search
        {
            return Err(Failure::Usage(format!("{option} needs `--schedule search`")));
        }
        let mut search = Search::default();
        (search.merges, search.concurrent) = (!self.concurrent_only, !self.merge_only);
        search.group_kernels = self.group_kernels.unwrap_or(search.group_kernels);
        search.stage_groups = self.stage_groups.unwrap_or(search.stage_groups);
        Ok((schedule, search))
    }
}
