//! What `mpiexec` tells a process through its environment.

/// A process's place in a job.
#[derive(Clone, Copy, Debug)]
pub struct Launched {
    pub rank: usize,
    pub count: usize,
    /// The same among the ranks on this machine, or 0 and 1 if the launcher does not say.
    pub local_rank: usize,
    pub local_count: usize,
    pub(super) is_open_mpi: bool,
}

const OPEN_MPI: [&str; 4] =
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"];
const MPICH: [&str; 4] = ["PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"];

/// Gives nothing unless `mpiexec` started this process. It loads no library.
pub fn launched() -> Option<Launched> {
    [OPEN_MPI, MPICH].into_iter().find_map(|names| {
        let [rank, count, local_rank, local_count] = names.map(|name| std::env::var(name).ok()?.parse::<usize>().ok());
        let (local_rank, local_count) = (local_rank.unwrap_or(0), local_count.unwrap_or(1).max(1));
        Some(Launched { rank: rank?, count: count?, local_rank, local_count, is_open_mpi: names == OPEN_MPI })
    })
}
