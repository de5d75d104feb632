//! What only GPUs have: blocks of threads, shared memory, asynchronous copies and matrix instructions.
//!
//! Nearly every instruction is one of PTX's, whose manual gives the fragment layouts. Fragments lie in private arrays at
//! constant offsets: operands as `u32` words or as `f64`, and sums in the type that [`summed_as`] gives.

use crate::{Array, Builder, Scope, Stmt, Ty, Val};
use plan::TensorMap;
use tensor::{DType, Expr, Var};

#[derive(Clone, Debug, PartialEq)]
pub struct GpuGrid {
    pub block: Var,
    pub blocks: Expr,
    pub thread: Var,
    pub shape: BlockShape,
    pub shared_bytes: usize,
    pub tensor_maps: Vec<TensorMap<Expr>>,
    /// Whether indices need 64 bits.
    pub wide: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockShape {
    /// A whole number of warps.
    pub threads: usize,
    /// How many consecutive blocks run together and reach each other's shared memory.
    pub cluster: usize,
    /// How many blocks must fit a multiprocessor's registers, if that matters.
    pub resident: Option<usize>,
}

impl BlockShape {
    pub fn of(threads: usize) -> Self {
        Self { threads, cluster: 1, resident: None }
    }
}

/// A place in an array.
#[derive(Clone, Debug, PartialEq)]
pub struct Element {
    pub array: Array,
    pub offset: Expr,
}

impl Array {
    pub fn at(self, offset: impl Into<Expr>) -> Element {
        Element { array: self, offset: offset.into() }
    }
}

/// Whether a kernel that is not [wide](GpuGrid::wide) computes this index in 32 bits even as an `i64` value.
pub fn fits_32_bits(expr: &Expr) -> bool {
    let (min, max) = expr.range();
    i32::try_from(min).is_ok() && i32::try_from(max).is_ok()
}

/// The type of the sums of a matrix instruction.
pub fn summed_as(factors: DType) -> DType {
    if factors.is_integer() && factors.size() < 4 { DType::I32 } else { factors.computed_as() }
}

/// The right operand's type in a matrix instruction whose left one has this type. Weights are always signed.
pub fn right_factors(left: DType) -> DType {
    if left == DType::U8 { DType::I8 } else { left }
}

/// An operand of a warpgroup's product. In shared memory, its rows are as long as their array's swizzle.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupOperand {
    pub first: Element,
    pub form: Form,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Form {
    /// Rows run along the depth. A private left operand is a fragment.
    Plain,
    /// For 16-bit elements: each row is a step of the depth, and goes on `panel` elements later.
    Transposed { panel: usize },
    /// For a 16-bit left operand: two of each four elements, which doubles the product's depth. The private word
    /// `positions` says which, in the pair of each four lanes that has the number `selector`.
    Sparse { positions: Element, selector: usize },
}

impl From<Element> for GroupOperand {
    fn from(first: Element) -> Self {
        Self { first, form: Form::Plain }
    }
}

/// An `mbarrier` is a `u64` of a shared array. "All lanes" instructions must be reached by a whole warp together, and
/// those of warpgroups by four.
#[derive(Clone, Debug, PartialEq)]
pub enum Instruction {
    /// `bar.sync` of all the block's threads.
    SyncBlock,
    /// `bar.warp.sync` of all lanes.
    SyncWarp,
    /// `barrier.cluster.arrive`, by every thread of the cluster. It publishes the thread's barrier initialisations and
    /// no other write.
    ClusterArrive,
    /// `barrier.cluster.wait.acquire`, once after each arrival.
    ClusterWait,
    /// All lanes: assigns to the local `into` the scalar `value` of the lane whose number is the `i32` `lane`.
    Shuffle { into: u32, value: Val, lane: Val },
    /// All lanes: assigns to the local `into` a bit for each lane where `condition` holds. It is a `u64` if the warp has
    /// more than 32 lanes, and otherwise a `u32`.
    Ballot { into: u32, condition: Val },
    /// Adds to a `u32` of an argument or of shared memory in one step, and assigns what it held to the local `into`.
    /// It orders no other access.
    AtomicAdd { into: Option<u32>, to: Element, value: Val },
    /// `st.relaxed.gpu` of a `u32` or a `u64` to an argument. Running blocks come to see it, whole, through
    /// [`Self::Poll`]. It orders no other access.
    Post { to: Element, value: Val },
    /// `ld.relaxed.gpu` into the local `into`, which may give any value that was posted there, or the first.
    Poll { into: u32, from: Element },
    /// All lanes: `elect.sync`, which assigns true to the local `into` in one lane, and false in the others.
    Elect { into: u32 },
    /// `st.async` of 4, 8 or 16 aligned bytes to the shared memory of the cluster's block of this rank. It reports
    /// them to `barrier` there, as the copy engine does.
    StoreRemote { rank: Expr, to: Element, value: Val, barrier: Element },

    /// `cp.async` of 4, 8 or 16 aligned bytes from an argument to shared memory. Unless `valid`, it reads nothing and
    /// writes zeros.
    CopyAsync { to: Element, from: Element, bytes: usize, valid: Val },
    /// `cp.async.commit_group`.
    CommitCopies,
    /// `cp.async.wait_group`.
    AwaitCopies { pending: usize },
    /// All lanes: `ldmatrix` of 1, 2 or 4 matrices of 8 rows of 16 bytes. Lane `8 m + r` names row `r` of matrix `m`.
    LoadMatrices { into: Element, count: usize, row: Element, transposed: bool },
    /// All lanes: `mma.sync` of 16 rows, 8 columns and 32 bytes of depth. `F32` operands stand for `tf32`.
    Mma { dtype: DType, sums: Element, left: Element, right: Element },
    /// All of a [`WAVE`]: AMD's `v_mfma` of 16 rows and 16 columns. Lane `16 s + n` gives part `s` of the depth of the
    /// left's row `n` and of the right's column `n`: one exact `f32`, or two words of `f16` or `bf16`. Its four `f32`
    /// sums are those of column `n`, from row `4 s` on.
    WaveMma { dtype: DType, sums: Element, left: Element, right: Element },

    /// `mbarrier.init`. Others may use it after a [`Self::FenceAsync`] and a barrier.
    InitBarrier { barrier: Element, arrivals: usize },
    /// `mbarrier.arrive`, first adding `bytes` to the transfers that the phase waits for.
    Arrive { barrier: Element, bytes: usize },
    /// `mbarrier.arrive` in the cluster's block of this rank.
    ArriveRemote { barrier: Element, rank: Expr },
    /// Loops on `mbarrier.try_wait.parity`: waits until the current phase's parity is not `parity`.
    AwaitPhase { barrier: Element, parity: Expr },
    /// `cp.async.bulk.tensor` of one piece of a tensor map, which reports its bytes to `barrier`. `taps` are the
    /// im2col offsets. With `multicast`, the piece and the report go to every block of the cluster.
    CopyPiece { to: Element, map: usize, coordinates: Vec<Expr>, taps: Vec<Expr>, barrier: Element, multicast: bool },
    /// `cp.async.bulk.tensor` of one piece from shared memory, as a group of its own. What lies outside the map is
    /// not written.
    StorePiece { from: Element, map: usize, coordinates: Vec<Expr> },
    /// `cp.async.bulk.wait_group.read`: all but the thread's last `pending` pieces have left shared memory.
    AwaitPieces { pending: usize },
    /// `prefetch.tensormap`.
    PrefetchMap { map: usize },
    /// `fence.proxy.async`: orders ordinary shared-memory accesses before those of the copy engine and of warpgroups.
    FenceAsync,

    /// `wgmma.fence`, before a warpgroup's products touch registers that other instructions have.
    GroupFence,
    /// `wgmma.mma_async` of 64 rows and 32 bytes of depth. Unless the product `adds` to the sums, it replaces them.
    GroupMma { dtype: DType, columns: usize, sums: Element, left: GroupOperand, right: GroupOperand, adds: bool },
    /// `wgmma.commit_group`.
    GroupCommit,
    /// `wgmma.wait_group`. The `settled` private arrays may be read after it.
    GroupAwait { pending: usize, settled: Vec<Array> },
    /// `setmaxnreg`, by a warpgroup.
    SetRegisters { count: usize, increases: bool },

    /// `griddepcontrol.wait`. Before it, a kernel that has one may touch no argument but the settled ones.
    AwaitInputs,
    /// `griddepcontrol.launch_dependents`.
    ReleaseNext,
}

impl Instruction {
    pub fn values(&self) -> Vec<&Val> {
        match self {
            Self::Shuffle { value, lane, .. } => vec![value, lane],
            Self::StoreRemote { value, .. }
            | Self::CopyAsync { valid: value, .. }
            | Self::Ballot { condition: value, .. }
            | Self::AtomicAdd { value, .. }
            | Self::Post { value, .. } => vec![value],
            _ => Vec::new(),
        }
    }

    pub fn elements(&self) -> Vec<&Element> {
        match self {
            Self::CopyAsync { to, from, .. } => vec![to, from],
            Self::LoadMatrices { into, row, .. } => vec![into, row],
            Self::Mma { sums, left, right, .. } | Self::WaveMma { sums, left, right, .. } => vec![sums, left, right],
            Self::GroupMma { sums, left, right, .. } => vec![sums, &left.first, &right.first],
            Self::StorePiece { from, .. } | Self::Poll { from, .. } => vec![from],
            Self::AtomicAdd { to, .. } | Self::Post { to, .. } => vec![to],
            Self::CopyPiece { to, barrier, .. } | Self::StoreRemote { to, barrier, .. } => vec![to, barrier],
            Self::InitBarrier { barrier, .. }
            | Self::Arrive { barrier, .. }
            | Self::ArriveRemote { barrier, .. }
            | Self::AwaitPhase { barrier, .. } => vec![barrier],
            _ => Vec::new(),
        }
    }

    /// The index expressions outside [`Self::values`].
    pub fn exprs(&self) -> Vec<&Expr> {
        let mut exprs: Vec<_> = self.elements().into_iter().map(|element| &element.offset).collect();
        match self {
            Self::StoreRemote { rank, .. } | Self::ArriveRemote { rank, .. } => exprs.push(rank),
            Self::AwaitPhase { parity, .. } => exprs.push(parity),
            Self::CopyPiece { coordinates, taps, .. } => exprs.extend(coordinates.iter().chain(taps)),
            Self::StorePiece { coordinates, .. } => exprs.extend(coordinates),
            _ => {}
        }
        exprs
    }

    /// The local that it assigns.
    pub fn assigns(&self) -> Option<u32> {
        match *self {
            Self::Shuffle { into, .. } | Self::Elect { into } | Self::Ballot { into, .. } | Self::Poll { into, .. } => {
                Some(into)
            }
            Self::AtomicAdd { into, .. } => into,
            _ => None,
        }
    }
}

/// The lanes of an [`Instruction::WaveMma`], and the side of its result.
pub const WAVE: usize = 64;
pub const WAVE_SIDE: usize = 16;

/// A swizzle's pattern repeats after this many bytes at most.
pub const SWIZZLE_PERIOD: usize = 1024;

impl Builder {
    /// Makes this a GPU kernel, and gives the block's number and the thread's within it.
    pub fn blocks(&self, count: impl Into<Expr>, shape: BlockShape) -> (Expr, Expr) {
        let blocks = count.into();
        let (block, thread) = (self.counter(&blocks), self.counter(&shape.threads.into()));
        let position = ((&block).into(), (&thread).into());
        let grid = GpuGrid { block, blocks, thread, shape, shared_bytes: 0, tensor_maps: Vec::new(), wide: false };
        self.gpu.replace(Some(grid));
        position
    }

    /// Whether [`Self::blocks`] has been called.
    pub fn is_gpu(&self) -> bool {
        self.gpu.borrow().is_some()
    }

    fn with_grid<T>(&self, change: impl FnOnce(&mut GpuGrid) -> T) -> T {
        change(self.gpu.borrow_mut().as_mut().expect("the grid is declared first"))
    }

    /// The next part of the block's shared memory.
    pub fn shared(&self, dtype: DType, length: usize) -> Array {
        self.swizzled(dtype, length, 0)
    }

    /// Shared memory in rows of `swizzle` bytes. See [`Scope::Shared`].
    pub fn swizzled(&self, dtype: DType, length: usize, swizzle: usize) -> Array {
        let offset = self.with_grid(|grid| {
            let offset = grid.shared_bytes.next_multiple_of(if swizzle == 0 { 16 } else { SWIZZLE_PERIOD });
            grid.shared_bytes = offset + length * dtype.size();
            offset
        });
        self.array(dtype, Scope::Shared { offset, length, swizzle })
    }

    /// Gives the map's position in [`GpuGrid::tensor_maps`].
    pub fn tensor_map(&self, map: TensorMap<Expr>) -> usize {
        self.with_grid(|grid| {
            grid.tensor_maps.push(map);
            grid.tensor_maps.len() - 1
        })
    }

    pub fn issue(&self, instruction: Instruction) {
        self.push(Stmt::Gpu(instruction));
    }

    /// Runs `body` in one lane of the warp. Its compiler then knows that the copy engine's operands need no loop.
    pub fn in_one_lane(&self, body: impl FnOnce()) {
        let elected = self.mutable(Val::boolean(false));
        self.issue(Instruction::Elect { into: elected.local });
        self.when(Val::clone(&elected), body);
    }

    /// The scalar `value` of the warp's lane number `lane`, an integer. All lanes must ask together.
    pub fn from_lane(&self, value: &Val, lane: &Val) -> Val {
        self.assigned(value.dtype(), |into| Instruction::Shuffle {
            into,
            value: value.clone(),
            lane: lane.cast(DType::I32),
        })
    }

    /// See [`Instruction::Ballot`].
    pub fn ballot(&self, condition: Val, lanes: usize) -> Val {
        self.assigned(if lanes > 32 { DType::U64 } else { DType::U32 }, |into| Instruction::Ballot { into, condition })
    }

    /// See [`Instruction::AtomicAdd`].
    pub fn fetch_add(&self, to: Element, value: Val) -> Val {
        self.assigned(DType::U32, |into| Instruction::AtomicAdd { into: Some(into), to, value })
    }

    /// See [`Instruction::Poll`].
    pub fn poll(&self, from: Element) -> Val {
        self.assigned(from.array.dtype, |into| Instruction::Poll { into, from })
    }

    fn assigned(&self, dtype: DType, instruction: impl FnOnce(u32) -> Instruction) -> Val {
        let result = self.mutable(Val::constant(Ty::new(dtype, 1), 0));
        self.issue(instruction(result.local));
        Val::clone(&result)
    }
}
