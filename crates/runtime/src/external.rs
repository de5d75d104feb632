//! Calling outside libraries.

use offload::{Call, Library, Routine};
use plan::{ExternalCall, Plan};
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Arc;
use tensor::{Error, Result};

/// A context keeps a launch's routines for this many sets of sizes.
const MOST_PREPARED: usize = 64;

/// The libraries that an engine calls, by name.
pub(crate) type Libraries = Arc<BTreeMap<String, Arc<dyn Library>>>;

/// Finds each of the plan's libraries among those given, or else among the vendors', and opens it.
pub(crate) fn open_libraries(plan: &Plan, given: &[Arc<dyn Library>]) -> Result<Libraries> {
    let open = |name: &str| {
        let library = given.iter().find(|library| library.name() == name).cloned().or_else(|| vendors::named(name));
        let library = library.ok_or_else(|| {
            Error::environment(format!("the engine calls the library {name:?}, which this program does not have"))
                .help("add it to `Options::libraries` when loading, or build the engine without it")
        })?;
        library.open().map_err(|error| error.within(format!("the engine's calls of {name}")))?;
        Ok((name.to_owned(), library))
    };
    plan.libraries().into_iter().map(open).collect::<Result<_>>().map(Arc::new)
}

/// One execution of an external call.
#[derive(Clone, Copy)]
pub(crate) struct Invocation<'a> {
    pub step: usize,
    pub call: &'a ExternalCall,
    /// The values of [`ExternalCall::formulas`].
    pub numbers: &'a [usize],
    pub buffers: &'a [*mut u8],
    pub stream: *mut c_void,
    pub threads: usize,
    /// Tells apart the copies of the weights that a [`crate::Repeater`] rotates through. Each gets its own routine,
    /// so that a library's rearranged weights leave the caches too.
    pub copy: usize,
}

impl<'a> Invocation<'a> {
    /// On one thread, without a stream.
    pub fn new(step: usize, call: &'a ExternalCall, numbers: &'a [usize], buffers: &'a [*mut u8]) -> Self {
        Self { step, call, numbers, buffers, stream: std::ptr::null_mut(), threads: 1, copy: 0 }
    }

    fn sizes(&self) -> &[usize] {
        &self.numbers[1 + self.buffers.len()..]
    }
}

struct Prepared {
    sizes: Box<[usize]>,
    routine: Box<dyn Routine>,
}

/// A context's routines.
pub(crate) struct Routines {
    libraries: Libraries,
    /// By step and copy, the oldest first.
    prepared: BTreeMap<(usize, usize), Vec<Prepared>>,
    /// Kept between calls, so that they allocate nothing.
    pointers: Vec<*const u8>,
}

impl Routines {
    pub fn new(libraries: &Libraries) -> Self {
        Self { libraries: libraries.clone(), prepared: BTreeMap::new(), pointers: Vec::new() }
    }

    pub fn is_prepared(&self, at: &Invocation) -> bool {
        self.prepared
            .get(&(at.step, at.copy))
            .is_some_and(|known| known.iter().any(|known| *known.sizes == *at.sizes()))
    }

    /// Whether preparing this step again drops one of its routines.
    pub fn is_full(&self, at: &Invocation) -> bool {
        self.prepared.get(&(at.step, at.copy)).is_some_and(|known| known.len() == MOST_PREPARED)
    }

    pub fn clear(&mut self) {
        self.prepared.clear();
    }

    /// # Safety
    /// The buffers must be placed for these numbers, and the steps before must be done or on the stream.
    pub unsafe fn prepare(&mut self, at: &Invocation) -> Result<()> {
        let mut sizes = at.sizes().iter().copied();
        let (pattern, name) = (at.call.pattern.map(|_| sizes.next().unwrap_or_default()), &at.call.library);
        if pattern.operands().any(|operand| operand.sizes.contains(&0)) {
            return Err(Error::unsupported(format!("{name} would be called with an empty operand"))
                .help("build the engine without this library, or give larger inputs"));
        }
        // SAFETY: the caller promised it.
        let routine = unsafe { self.libraries[name].prepare(&pattern, &arguments(at, &mut self.pointers)) }?;
        let dropped = usize::from(self.is_full(at));
        let known = self.prepared.entry((at.step, at.copy)).or_default();
        known.drain(..dropped);
        known.push(Prepared { sizes: at.sizes().into(), routine });
        Ok(())
    }

    /// # Safety
    /// As for [`Self::prepare`].
    pub unsafe fn prepare_and_run(&mut self, at: &Invocation) -> Result<()> {
        // SAFETY: the caller promised it.
        unsafe {
            if !self.is_prepared(at) {
                self.prepare(at)?;
            }
            self.run(at)
        }
    }

    /// # Safety
    /// As for [`Self::prepare`], which must have been called.
    pub unsafe fn run(&mut self, at: &Invocation) -> Result<()> {
        let mut known = self.prepared.get_mut(&(at.step, at.copy)).into_iter().flatten();
        let prepared = known.rfind(|known| *known.sizes == *at.sizes());
        let prepared = prepared.ok_or_else(|| Error::internal("a library is called before it is prepared"))?;
        // SAFETY: the caller promised it, and the routine was prepared for these sizes.
        unsafe { prepared.routine.run(&arguments(at, &mut self.pointers)) }
    }
}

fn arguments<'a>(at: &Invocation, pointers: &'a mut Vec<*const u8>) -> Call<'a> {
    pointers.clear();
    pointers.extend(
        at.buffers.iter().zip(&at.numbers[1..]).map(|(start, &offset)| start.wrapping_add(offset).cast_const()),
    );
    let mut call = Call::new(&at.call.pattern, pointers, at.call.workspace_bytes as usize);
    (call.stream, call.threads) = (at.stream, at.threads);
    call
}
