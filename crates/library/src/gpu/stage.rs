//! Copies tiles of an operand into shared memory, with all of a block's threads.

use super::Device;
use crate::fused::Site;
use crate::maths::convert;
use graph::Value;
use kernel::{Array, Builder, Element, Instruction, Lanes, Ty, Val};
use tensor::{DType, Expr};

/// The widest access.
pub(super) const CHUNK_BYTES: usize = 16;
/// The narrowest asynchronous copy.
const LEAST_COPY_BYTES: usize = 4;

/// How a row's elements are fetched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Access {
    /// What the elements are in shared memory.
    pub staged: DType,
    /// The elements in each access. They are all inside the operand, or all outside.
    pub run: usize,
    /// Whether they lie side by side in memory just as they are wanted, and so need not pass through registers.
    pub is_async: bool,
}

impl Access {
    pub fn packed(staged: DType) -> Self {
        Self { staged, run: CHUNK_BYTES / staged.size(), is_async: true }
    }

    /// The best access to rows of `length` elements. `index` gives an arbitrary row's element at a position.
    pub fn choose(site: &Site, value: Value, staged: DType, length: &Expr, index: &dyn Fn(&Expr) -> Vec<Expr>) -> Self {
        let widest = Self::packed(staged).run;
        let runs = (0..=widest.ilog2()).rev().map(|power| 1 << power).filter(|&run| length.is_multiple_of(run as i64));
        let is_copied = |&run: &usize| {
            let lanes = Lanes::new(&site.k, run);
            let position = Expr::from(site.k.counter(&length.floor_div(run))) * run + &lanes.var;
            let address = locate(site, value, staged, &index(&position)).map(|(_, address)| address);
            let start = address.and_then(|address| lanes.consecutive(&address));
            run * staged.size() >= LEAST_COPY_BYTES && start.is_some_and(|start| start.is_multiple_of(run as i64))
        };
        let copied = runs.clone().find(is_copied);
        Self { staged, run: copied.or(runs.max()).unwrap_or(1), is_async: copied.is_some() }
    }
}

/// Where an element lies, if memory holds it as `staged`.
pub(super) fn locate(site: &Site, value: Value, staged: DType, index: &[Expr]) -> Option<(Array, Expr)> {
    site.graph.as_scalar(value).is_none().then(|| site.locate_as(value, staged, index))?
}

/// A run of elements as memory would hold them in `staged`, or zeros unless it `exists`.
pub(super) fn load_run(site: &Site, value: Value, staged: DType, index: &[Expr], lanes: &Lanes, exists: &Val) -> Val {
    let k = &site.k;
    let run = match locate(site, value, staged, index) {
        Some((array, address)) => {
            k.choose(exists.clone(), || lanes.load(k, array, &address), || Val::constant(Ty::new(array.dtype, 1), 0))
        }
        None => convert::encode(k, staged, &site.load_or(value, index, lanes, exists, 0).cast(staged.computed_as())),
    };
    run.splat(lanes.count)
}

/// What one access reads.
pub(super) enum Source {
    /// The index mentions the share's lane variable.
    Value(Value, Vec<Expr>),
    Packed(Element),
}

/// The runs of a tile that one thread copies: the same columns of several rows.
pub(super) struct Share<'a> {
    device: &'a Device<'a>,
    access: Access,
    width: usize,
    pub lanes: Lanes,
    pub rows: Vec<Expr>,
    height: usize,
    /// The first of the run.
    pub column: Expr,
}

impl<'a> Share<'a> {
    /// `width` is a power of two, with no more runs than there are threads.
    pub fn new(
        device: &'a Device<'a>,
        access: Access,
        [height, width]: [usize; 2],
        thread: &Expr,
        threads: usize,
    ) -> Self {
        let (across, down) = (width / access.run, threads / (width / access.run));
        let (first_row, run) = if access.is_async || access.run == 1 {
            (thread.floor_div(across), thread.modulo(across))
        } else {
            // Such an operand is most likely transposed, so that neighbouring rows lie side by side.
            (thread.modulo(down), thread.floor_div(down))
        };
        let rows = (0..height.div_ceil(down)).map(|round| &first_row + round * down).collect();
        Self { device, access, width, lanes: Lanes::new(device.k, access.run), rows, height, column: run * access.run }
    }

    /// Copies to the tile that starts at `to`. `source` takes a position in [`Self::rows`], and also says whether the
    /// run exists; if not, it becomes zeros.
    pub fn copy(&self, to: &Element, source: &dyn Fn(usize) -> (Source, Val)) {
        self.start(to, source).store(self.device.k);
    }

    /// Like [`Self::copy`], but what goes through registers stays there.
    pub fn start(&self, to: &Element, source: &dyn Fn(usize) -> (Source, Val)) -> Held {
        let Device { site, k, gpu, .. } = self.device;
        let staged = self.access.staged;
        let place = |row: &Expr| to.array.at(&to.offset + row * self.width + &self.column);
        let mut loaded = Vec::new();
        for (position, row) in self.rows.iter().enumerate() {
            let (source, exists) = source(position);
            let (in_tile, to) = (Val::index_below(row, self.height), place(row));
            let from = match source {
                Source::Packed(from) if gpu.is_cuda() => from,
                Source::Packed(Element { array, offset }) => {
                    let zero = || Val::constant(Ty::new(array.dtype, 1), 0);
                    loaded.push((in_tile, to, k.choose(exists, || k.load(array, offset, self.access.run), zero)));
                    continue;
                }
                Source::Value(value, index) if self.access.is_async && gpu.is_cuda() => {
                    let located = locate(site, value, staged, &index);
                    let (array, address) = located.expect("the access was chosen for this operand");
                    array.at(address.with(&self.lanes.var, 0))
                }
                Source::Value(value, index) => {
                    loaded.push((in_tile, to, load_run(site, value, staged, &index, &self.lanes, &exists)));
                    continue;
                }
            };
            let bytes = self.access.run * staged.size();
            k.when(in_tile, || k.issue(Instruction::CopyAsync { to, from, bytes, valid: exists }));
        }
        Held(loaded)
    }
}

/// Runs in registers, each with whether it belongs to its tile, and its place there.
#[must_use]
pub(super) struct Held(Vec<(Val, Element, Val)>);

impl Held {
    pub fn store(self, k: &Builder) {
        for (in_tile, to, run) in self.0 {
            k.when(in_tile, || k.store(to.array, to.offset, run));
        }
    }
}
