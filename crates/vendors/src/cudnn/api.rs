//! cuDNN 9's backend interface, in which everything is a descriptor with numbered attributes.

use crate::binding::{Handle, Owned, Status, Vendor, functions};
use hardware::SharedLibrary;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;
use tensor::{Error, Result};

functions!(Api {
    fn cudnnGetVersion() -> usize;
    fn cudnnGetErrorString(Status) -> *const c_char;
    fn cudnnGetLastErrorString(*mut u8, usize);
    fn cudnnCreate(*mut Handle) -> Status;
    fn cudnnDestroy(Handle) -> Status;
    fn cudnnSetStream(Handle, Handle) -> Status;
    fn cudnnBackendCreateDescriptor(c_int, *mut Handle) -> Status;
    fn cudnnBackendDestroyDescriptor(Handle) -> Status;
    fn cudnnBackendSetAttribute(Handle, c_int, c_int, i64, *const c_void) -> Status;
    fn cudnnBackendGetAttribute(Handle, c_int, c_int, i64, &mut i64, *mut c_void) -> Status;
    fn cudnnBackendFinalize(Handle) -> Status;
    fn cudnnBackendExecute(Handle, Handle, Handle) -> Status;
});

pub static VENDOR: Vendor<Api> = Vendor {
    title: "cuDNN 9",
    files: SharedLibrary { variable: "TILEWRIGHT_CUDNN", names: &["libcudnn.so.9"], packages: &["nvidia/cudnn/lib"] },
    remedy: "run `pip install nvidia-cudnn-cu13`",
    bind: |library| {
        let api = Api::load(library)?;
        // SAFETY: it takes nothing.
        let version = unsafe { (api.cudnnGetVersion)() };
        if version / 10_000 == 9 { Ok(api) } else { Err(format!("its version number is {version}")) }
    },
    loaded: OnceLock::new(),
};

/// `cudnnBackendDescriptorType_t`.
#[derive(Clone, Copy)]
pub enum Kind {
    Pointwise = 0,
    Convolution = 1,
    Engine = 2,
    Configuration = 3,
    Heuristics = 4,
    Plan = 5,
    ConvolutionOperation = 10,
    PointwiseOperation = 13,
    Graph = 15,
    Pack = 16,
    Tensor = 17,
    Matmul = 18,
    MatmulOperation = 19,
    Reduction = 21,
    ReductionOperation = 22,
}

/// `cudnnBackendAttributeName_t`.
#[derive(Clone, Copy)]
pub enum Name {
    PointwiseMode = 0,
    PointwiseType = 1,
    PointwiseAxis = 9,
    ConvolutionType = 100,
    ConvolutionMode = 101,
    Dilations = 102,
    WindowStrides = 103,
    ZerosAfter = 104,
    ZerosBefore = 105,
    SpatialAxes = 106,
    HeuristicsMode = 200,
    HeuristicsGraph = 201,
    HeuristicsResults = 202,
    ConfigurationEngine = 300,
    PlanHandle = 400,
    PlanConfiguration = 401,
    PlanWorkspace = 402,
    ConvolutionAlpha = 700,
    ConvolutionBeta = 701,
    ConvolutionSettings = 702,
    ConvolutionW = 703,
    ConvolutionX = 704,
    ConvolutionY = 705,
    PointwiseSettings = 750,
    PointwiseX = 751,
    PointwiseB = 752,
    PointwiseY = 753,
    PointwiseT = 758,
    GraphHandle = 800,
    GraphOperations = 801,
    TensorAlignment = 900,
    TensorType = 901,
    TensorSizes = 902,
    TensorStrides = 903,
    TensorId = 906,
    TensorIsVirtual = 907,
    TensorIsByValue = 908,
    PackIds = 1000,
    PackPointers = 1001,
    PackWorkspace = 1003,
    EngineNumerics = 1303,
    MatmulType = 1500,
    MatmulA = 1520,
    MatmulB = 1521,
    MatmulC = 1522,
    MatmulSettings = 1523,
    ReductionMode = 1600,
    ReductionType = 1601,
    ReductionX = 1610,
    ReductionY = 1611,
    ReductionSettings = 1612,
}

/// The members of `cudnnBackendAttributeType_t` that are C enums.
#[derive(Clone, Copy)]
pub enum Choice {
    DataType = 1,
    ConvolutionMode = 7,
    HeuristicsMode = 8,
    NumericalNote = 11,
    PointwiseMode = 14,
    ReductionMode = 18,
}

const NOT_SUPPORTED: std::ops::Range<Status> = 3000..4000;

// The other members of `cudnnBackendAttributeType_t`.
const HANDLE: c_int = 0;
const BOOLEAN: c_int = 2;
const INTEGER: c_int = 3;
const FLOAT: c_int = 4;
const DOUBLE: c_int = 5;
const POINTER: c_int = 6;
const DESCRIPTOR: c_int = 15;

/// An attribute's value.
#[derive(Clone, Copy)]
pub enum Is<'a> {
    Library(Handle),
    Flag(bool),
    Integers(&'a [i64]),
    Float(f32),
    Double(f64),
    Pointers(&'a [*const u8]),
    One(Choice, c_int),
    Descriptor(&'a Owned),
    Descriptors(&'a [Owned]),
}

impl Api {
    pub fn check(&self, status: Status) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        let mut detail = [0; 512];
        // SAFETY: one writes a C string within the length that it is given, and the other gives a static one.
        let name = unsafe {
            (self.cudnnGetLastErrorString)(detail.as_mut_ptr(), detail.len());
            CStr::from_ptr((self.cudnnGetErrorString)(status)).to_string_lossy()
        };
        let detail = CStr::from_bytes_until_nul(&detail).unwrap_or_default().to_string_lossy();
        let error: fn(String) -> Error =
            if NOT_SUPPORTED.contains(&status) { Error::unsupported } else { Error::environment };
        Err(error(format!("cuDNN failed: {name} {}", detail.trim()))
            .help("set CUDNN_LOGLEVEL_DBG=2 and CUDNN_LOGDEST_DBG=stderr to see more"))
    }

    fn blank(&self, kind: Kind) -> Result<Owned> {
        let (create, destroy) = (self.cudnnBackendCreateDescriptor, self.cudnnBackendDestroyDescriptor);
        // SAFETY: the two functions are a pair.
        unsafe { Owned::new(|made| self.check(create(kind as c_int, made)), destroy) }
    }

    /// A finalised descriptor. Those that it names should outlive it.
    pub fn make(&self, kind: Kind, attributes: &[(Name, Is)]) -> Result<Owned> {
        let made = self.blank(kind)?;
        for &(name, value) in attributes {
            match value {
                Is::Library(handle) => self.set(&made, name, HANDLE, &[handle]),
                Is::Flag(flag) => self.set(&made, name, BOOLEAN, &[flag]),
                Is::Integers(list) => self.set(&made, name, INTEGER, list),
                Is::Float(number) => self.set(&made, name, FLOAT, &[number]),
                Is::Double(number) => self.set(&made, name, DOUBLE, &[number]),
                Is::Pointers(list) => self.set(&made, name, POINTER, list),
                Is::One(choice, code) => self.set(&made, name, choice as c_int, &[code]),
                Is::Descriptor(other) => self.set(&made, name, DESCRIPTOR, &[other.handle]),
                Is::Descriptors(list) => self.set(&made, name, DESCRIPTOR, &handles(list)),
            }?;
        }
        // SAFETY: it is a descriptor.
        self.check(unsafe { (self.cudnnBackendFinalize)(made.handle) }).map(|()| made)
    }

    fn set<T>(&self, of: &Owned, name: Name, code: c_int, list: &[T]) -> Result<()> {
        let (set, count) = (self.cudnnBackendSetAttribute, list.len() as i64);
        // SAFETY: each caller gives the code of `T`, which the library compares with the attribute's.
        self.check(unsafe { set(of.handle, name as c_int, code, count, list.as_ptr().cast()) })
    }

    /// Gives how many it wrote.
    fn get<T>(&self, of: &Owned, name: Name, code: c_int, list: &mut [T]) -> Result<usize> {
        let (get, mut count) = (self.cudnnBackendGetAttribute, 0);
        // SAFETY: as in `set`, and it writes no more than the list's length.
        self.check(unsafe {
            get(of.handle, name as c_int, code, list.len() as i64, &mut count, list.as_mut_ptr().cast())
        })?;
        Ok(list.len().min(count as usize))
    }

    pub fn integer(&self, of: &Owned, name: Name) -> Result<i64> {
        let mut value = [0];
        self.get(of, name, INTEGER, &mut value).map(|_| value[0])
    }

    pub fn choices(&self, of: &Owned, name: Name, choice: Choice) -> Result<Vec<c_int>> {
        let mut list = [0; 32];
        self.get(of, name, choice as c_int, &mut list).map(|count| list[..count].to_vec())
    }

    pub fn descriptors(&self, of: &Owned, name: Name, kind: Kind, most: usize) -> Result<Vec<Owned>> {
        let mut list = (0..most).map(|_| self.blank(kind)).collect::<Result<Vec<_>>>()?;
        list.truncate(self.get(of, name, DESCRIPTOR, &mut handles(&list))?);
        Ok(list)
    }
}

fn handles(descriptors: &[Owned]) -> Vec<Handle> {
    descriptors.iter().map(|descriptor| descriptor.handle).collect()
}
