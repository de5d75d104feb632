//! Finding a rank's part of a sharded model, and checking that the ranks' parts belong together.

use crate::open_engine;
use plan::{EngineFile, Launch, Plan, Shard};
use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};
use tensor::{Error, Result};
use vendors::ranks;
use xxhash_rust::xxh3::Xxh3;

/// Rank 0's file has the engine's name, and the others lie beside it.
pub fn path_of_rank(engine: &Path, rank: usize) -> PathBuf {
    if rank == 0 { engine.into() } else { engine.with_added_extension(format!("rank{rank}")) }
}

/// The file that this process loads for `engine`. A machine needs only the files of its own ranks.
pub fn own_path(engine: &Path) -> Result<PathBuf> {
    let place = ranks::place();
    let own = path_of_rank(engine, place.rank);
    let is_first = |file: EngineFile| file.plan().shard() == Some(Shard { rank: 0, ..place });
    let is_sharded = || if engine.exists() { open_engine(engine).is_ok_and(is_first) } else { own.exists() };
    if place.rank == 0 || !is_sharded() {
        return Ok(engine.into());
    }
    if !own.exists() {
        return Err(Error::environment(format!("{} is missing", own.display()))
            .help("`build --shards` wrote it; keep it under that name on this rank's machine"));
    }
    Ok(own)
}

/// Checks that the job has a rank for each of so many shards.
pub fn require_ranks(count: usize) -> Result<()> {
    match ranks::place().count {
        started if started == count => Ok(()),
        started => Err(Error::invalid(format!("the number of shards is {count}, but that of ranks is {started}"))
            .help(format!("start the program with `mpiexec -n {count}`"))),
    }
}

/// Returns once all ranks have shown their parts of the same model. A whole model waits for nobody.
pub(crate) fn meet_other_ranks(plan: &Plan) -> Result<()> {
    let Some(shard) = plan.shard() else { return Ok(()) };
    require_ranks(shard.count)?;
    if shard != ranks::place() {
        return Err(Error::invalid(format!(
            "rank {} was given the engine of rank {}",
            ranks::place().rank,
            shard.rank
        ))
        .help("give all ranks the name that `build -o` was given, and keep the files' names"));
    }
    let mut hasher = Xxh3::new();
    plan.inputs.iter().for_each(|port| plan.type_text(port).hash(&mut hasher));
    for call in plan.launches().filter_map(Launch::external) {
        let Some((exchange, dtype)) = call.exchange() else { continue };
        (&call.library, exchange.collective, exchange.tag, dtype).hash(&mut hasher);
    }
    let all = ranks::gather(hasher.finish().to_le_bytes())?;
    match all.iter().position(|other| *other != all[0]) {
        None => Ok(()),
        Some(rank) => Err(Error::invalid(format!("ranks 0 and {rank} hold parts of different models or builds"))
            .help("give all ranks the files of one build")),
    }
}
