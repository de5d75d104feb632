//! Where sharding meets the options of a build.

use crate::compiler::Goal;
use crate::{Error, Options, Result};
use plan::Shard;
use runtime::shards::path_of_rank;
use std::path::Path;

impl Goal {
    /// For one rank's part of the model, or for all of it without [`Options::shards`].
    pub(crate) fn of_rank(options: &Options, rank: usize) -> Result<Self> {
        refuse_other_options(options)?;
        let mut goal = Self::new(options)?;
        goal.choices.shard = options.shards.map(|count| Shard { rank, count });
        Ok(goal)
    }

    /// For the part that this process runs. Outside a job of that many ranks it is the first.
    pub fn of_own_rank(options: &Options) -> Result<Self> {
        let place = vendors::ranks::place();
        Self::of_rank(options, if options.shards == Some(place.count) { place.rank } else { 0 })
    }
}

pub(crate) fn refuse_other_options(options: &Options) -> Result<()> {
    let Some(count) = options.shards else { return Ok(()) };
    if count == 0 {
        return Err(Error::invalid("a model cannot have 0 shards").help("give the number of ranks"));
    }
    let given = [
        (options.target.is_some_and(|target| target.api().is_some()), "this target", "use `--target cpu` or `cuda`"),
        (options.tune.is_some(), "`--tune`", "leave it out"),
        (options.refittable, "`--refittable`", "build the shards again when the weights change"),
        (!options.remotes.is_empty(), "`--remote`", "let `mpiexec` start the ranks on those machines"),
    ];
    given.iter().find(|(is_given, ..)| *is_given).map_or(Ok(()), |(_, option, remedy)| {
        Err(Error::unsupported(format!("sharding does not go with {option}")).help(*remedy))
    })
}

/// Writes each rank's file, the one with the engine's own name last. After an error none of the new ones is left.
pub(crate) fn build_each(engine: &Path, count: usize, build: impl Fn(usize, &Path) -> Result<()>) -> Result<()> {
    (0..count).rev().try_for_each(|rank| {
        build(rank, &path_of_rank(engine, rank)).inspect_err(|_| {
            (rank + 1..count).for_each(|written| drop(std::fs::remove_file(path_of_rank(engine, written))));
        })
    })
}
