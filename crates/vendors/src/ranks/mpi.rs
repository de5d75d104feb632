//! The calls of MPI, in MPICH's binary interface and in Open MPI's.

use super::launcher::Launched;
use crate::binding::{Status, Vendor, functions, symbol};
use hardware::SharedLibrary;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;
use tensor::{DType, Error, Result};

/// An `int` in MPICH and an address in Open MPI. Either is passed in the low end of a register or a stack slot.
type Handle = usize;

const THREAD_SERIALIZED: c_int = 2;

functions!(Functions {
    fn MPI_Initialized(*mut c_int) -> Status;
    fn MPI_Init_thread(*mut c_int, *mut c_void, c_int, *mut c_int) -> Status;
    fn MPI_Finalize() -> Status;
    fn MPI_Abort(Handle, c_int) -> Status;
    fn MPI_Comm_rank(Handle, *mut c_int) -> Status;
    fn MPI_Comm_size(Handle, *mut c_int) -> Status;
    fn MPI_Allreduce(*const u8, *mut u8, c_int, Handle, Handle, Handle) -> Status;
    fn MPI_Allgather(*const u8, c_int, Handle, *mut u8, c_int, Handle, Handle) -> Status;
});

struct Api {
    call: Functions,
    world: Handle,
    sum: Handle,
    byte: Handle,
    numbers: [(DType, Handle); 4],
}

impl Api {
    fn bind(library: &'static libloading::Library, is_open_mpi: bool) -> Result<Self, String> {
        // SAFETY: only the symbol's address is taken.
        let address = |name| unsafe { symbol::<*mut c_void>(library, name) }.map(|at| at.expose_provenance());
        if address("ompi_mpi_comm_world").is_ok() != is_open_mpi {
            return Err("it is another kind of MPI than the `mpiexec` that started this process".into());
        }
        let handle = |open_mpi, mpich| if is_open_mpi { address(open_mpi) } else { Ok(mpich) };
        Ok(Self {
            call: Functions::load(library)?,
            world: handle("ompi_mpi_comm_world", 0x4400_0000)?,
            sum: handle("ompi_mpi_op_sum", 0x5800_0003)?,
            byte: handle("ompi_mpi_byte", 0x4c00_010d)?,
            numbers: [
                (DType::F32, handle("ompi_mpi_float", 0x4c00_040a)?),
                (DType::F64, handle("ompi_mpi_double", 0x4c00_080b)?),
                (DType::I32, handle("ompi_mpi_int32_t", 0x4c00_0439)?),
                (DType::I64, handle("ompi_mpi_int64_t", 0x4c00_083a)?),
            ],
        })
    }
}

const VARIABLE: &str = "TILEWRIGHT_MPI";
const REMEDY: &str = "put the folder of `mpiexec` on PATH";

static MPICH: Vendor<Api> = Vendor {
    title: "MPICH's library",
    files: SharedLibrary { variable: VARIABLE, names: &["libmpi.so.12", "libmpich.so.12"], packages: &[] },
    remedy: REMEDY,
    bind: |library| Api::bind(library, false),
    loaded: OnceLock::new(),
};

static OPEN_MPI: Vendor<Api> = Vendor {
    title: "Open MPI's library",
    files: SharedLibrary { variable: VARIABLE, names: &["libmpi.so.40"], packages: &[] },
    remedy: REMEDY,
    bind: |library| Api::bind(library, true),
    loaded: OnceLock::new(),
};

fn check(status: Status, action: &str) -> Result<()> {
    if status == 0 { Ok(()) } else { Err(Error::environment(format!("MPI cannot {action}: error {status}"))) }
}

fn count(count: usize) -> Result<c_int> {
    count
        .try_into()
        .map_err(|_| Error::unsupported(format!("MPI cannot send {count} elements at once")).help("use smaller inputs"))
}

/// MPI, once it has started. Its methods take `&mut self` because only one thread may call it at a time.
pub(super) struct Mpi {
    api: &'static Api,
    /// Whether it was started here, and not by the program that uses Tilewright.
    is_ours: bool,
}

impl Mpi {
    /// A process may do this once.
    pub fn start(launched: Launched) -> Result<Self> {
        let api = if launched.is_open_mpi { &OPEN_MPI } else { &MPICH }.api()?;
        let (mut was_started, mut provided, mut rank, mut size) = (0, 0, 0, 0);
        // SAFETY: each call writes one integer, and MPI has started before its world is asked about.
        unsafe {
            check((api.call.MPI_Initialized)(&mut was_started), "start")?;
            if was_started == 0 {
                check((api.call.MPI_Init_thread)(null_mut(), null_mut(), THREAD_SERIALIZED, &mut provided), "start")?;
            }
            check((api.call.MPI_Comm_rank)(api.world, &mut rank), "find this rank")?;
            check((api.call.MPI_Comm_size)(api.world, &mut size), "count the ranks")?;
        }
        if (rank as usize, size as usize) != (launched.rank, launched.count) {
            let Launched { rank: own, count, .. } = launched;
            return Err(Error::environment(format!(
                "`mpiexec` started this process as rank {own} of {count}, but MPI takes it for rank {rank} of {size}"
            ))
            .help(format!("set {VARIABLE} to the library that belongs to this `mpiexec`")));
        }
        Ok(Self { api, is_ours: was_started == 0 })
    }

    /// # Safety
    /// Both pointers must hold so many elements, and not overlap.
    pub unsafe fn all_reduce(&mut self, from: *const u8, to: *mut u8, elements: usize, dtype: DType) -> Result<()> {
        let Api { call, world, sum, numbers, .. } = self.api;
        let number = numbers.iter().find(|(known, _)| *known == dtype);
        let (_, number) = number.ok_or_else(|| Error::unsupported(format!("MPI cannot add {dtype}")))?;
        // SAFETY: the caller promised it.
        check(unsafe { (call.MPI_Allreduce)(from, to, count(elements)?, *number, *sum, *world) }, "add across ranks")
    }

    /// # Safety
    /// `from` must hold so many bytes, and `to` as many for each rank. They must not overlap.
    pub unsafe fn all_gather(&mut self, from: *const u8, to: *mut u8, bytes: usize) -> Result<()> {
        let (Api { call, world, byte, .. }, bytes) = (self.api, count(bytes)?);
        // SAFETY: the caller promised it.
        check(unsafe { (call.MPI_Allgather)(from, bytes, *byte, to, bytes, *byte, *world) }, "gather across ranks")
    }

    pub fn finish(self) -> Result<()> {
        // SAFETY: MPI has started, and nothing calls it once `self` is gone.
        if self.is_ours { check(unsafe { (self.api.call.MPI_Finalize)() }, "finish") } else { Ok(()) }
    }

    pub fn abort(&mut self, status: u8) {
        // SAFETY: MPI has started.
        unsafe { (self.api.call.MPI_Abort)(self.api.world, status.into()) };
    }
}
