//! Exchanges of a card's memory, through NCCL. MPI only hands round the name of its communicator.

use super::{Message, world};
use crate::binding::{Handle, Status, Vendor, functions};
use crate::card::PerCard;
use hardware::SharedLibrary;
use offload::{Call, Claim, Collective, Library, Pattern, Routine};
use std::ffi::{CStr, c_char, c_int};
use std::sync::OnceLock;
use tensor::{DType, Error, Result};

const SUM: c_int = 0;
const BYTE: c_int = 1;
const NUMBERS: [(DType, c_int); 4] = [(DType::I32, 2), (DType::I64, 4), (DType::F32, 7), (DType::F64, 8)];

#[repr(C)]
pub struct UniqueId([u8; 128]);

functions!(Api {
    fn ncclGetErrorString(Status) -> *const c_char;
    fn ncclGetUniqueId(*mut UniqueId) -> Status;
    fn ncclCommInitRank(*mut Handle, c_int, UniqueId, c_int) -> Status;
    fn ncclAllReduce(*const u8, *mut u8, usize, c_int, c_int, Handle, Handle) -> Status;
    fn ncclAllGather(*const u8, *mut u8, usize, c_int, Handle, Handle) -> Status;
});

static VENDOR: Vendor<Api> = Vendor {
    title: "NCCL",
    files: SharedLibrary { variable: "TILEWRIGHT_NCCL", names: &["libnccl.so.2"], packages: &["nvidia/nccl/lib"] },
    remedy: "install pip's nvidia-nccl-cu12 or nvidia-nccl-cu13",
    bind: Api::load,
    loaded: OnceLock::new(),
};

static COMMUNICATORS: PerCard<Communicator> = PerCard::new();

struct Communicator(Handle);

// SAFETY: any one thread at a time may use a communicator, and `PerCard` sees to that.
unsafe impl Send for Communicator {}

impl Api {
    fn check(&self, status: Status, action: &str) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: it gives a static C string for any status.
        let cause = unsafe { CStr::from_ptr((self.ncclGetErrorString)(status)) }.to_string_lossy();
        Err(Error::environment(format!("NCCL cannot {action}: {cause}"))
            .help("give each rank a GPU of its own; NCCL_DEBUG=WARN shows more"))
    }

    /// All ranks do this together, each with its card's context current.
    fn connect(&self) -> Result<Communicator> {
        let (place, mut id, mut handle) = (world::place(), UniqueId([0; 128]), std::ptr::null_mut());
        if place.rank == 0 {
            // SAFETY: it only writes the name.
            self.check(unsafe { (self.ncclGetUniqueId)(&mut id) }, "name a communicator")?;
        }
        let id = UniqueId(world::gather(id.0)?[0]);
        // SAFETY: it only writes the handle.
        let status = unsafe { (self.ncclCommInitRank)(&mut handle, place.count as c_int, id, place.rank as c_int) };
        self.check(status, "connect the ranks").map(|()| Communicator(handle))
    }
}

pub(super) struct Nccl;

impl Library for Nccl {
    fn name(&self) -> &str {
        "nccl"
    }

    fn claim(&self, _: &Pattern) -> Option<Claim> {
        None
    }

    fn open(&self) -> Result<()> {
        VENDOR.api().map(drop)
    }

    unsafe fn prepare(&self, pattern: &Pattern, _: &Call) -> Result<Box<dyn Routine>> {
        Ok(Box::new(Prepared(Message::of(pattern)?)))
    }
}

struct Prepared(Message);

impl Routine for Prepared {
    unsafe fn run(&mut self, call: &Call) -> Result<()> {
        let (api, message, from, to) = (VENDOR.api()?, self.0, call.inputs[0], call.output);
        let submit = |&mut Communicator(ranks): &mut Communicator| match message.collective {
            Collective::AllReduce => {
                let number = NUMBERS.iter().find(|(known, _)| *known == message.dtype);
                let (_, number) = number.ok_or_else(|| Error::unsupported(format!("cannot add {}", message.dtype)))?;
                // SAFETY: the caller vouches for the stream and the pattern's memory, whose sizes are the message's.
                let status =
                    unsafe { (api.ncclAllReduce)(from, to, message.elements, *number, SUM, ranks, call.stream) };
                api.check(status, "add across ranks")
            }
            Collective::AllGather => {
                // SAFETY: the same.
                let status = unsafe { (api.ncclAllGather)(from, to, message.bytes(), BYTE, ranks, call.stream) };
                api.check(status, "gather across ranks")
            }
        };
        COMMUNICATORS.with(|| api.connect(), submit)
    }
}
