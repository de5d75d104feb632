//! Lets Python hold terms, indices and arrays, which borrow a definition that lasts only for one call.
//!
//! Python gets handles. The things themselves lie in a frame on this thread's stack of calls, which is gone before the
//! definition is. Only the top frame can be reached, so all that one native function takes and gives is of one
//! definition, and that outlives the function. Their lifetimes are `'static` only within this module's parent.

use crate::errors::raise;
use custom::{Array, Definition, Index, Team, Term};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use std::any::Any;
use std::cell::RefCell;
use std::mem::transmute;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};
use tilewright::Error;

pub type HeldDefinition = Held<&'static Definition<'static>>;
pub type HeldArray = Held<Array<'static>>;
pub type HeldIndex = Held<Index<'static>>;
pub type HeldTerm = Held<Term<'static>>;
pub type HeldTeam = Held<Rc<Team<'static>>>;

struct Frame {
    number: u64,
    things: Vec<Box<dyn Any>>,
}

thread_local! {
    static FRAMES: RefCell<Vec<Frame>> = const { RefCell::new(Vec::new()) };
}

struct Entered(u64);

impl Entered {
    fn new() -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        FRAMES.with_borrow_mut(|frames| frames.push(Frame { number, things: Vec::new() }));
        Self(number)
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        FRAMES.with_borrow_mut(|frames| frames.retain(|frame| frame.number != self.0));
    }
}

pub fn define<T>(definition: &Definition, call: impl FnOnce(HeldDefinition) -> T) -> T {
    let _frame = Entered::new();
    // SAFETY: it is kept only in the frame, which is gone when this returns.
    call(Held(unsafe { transmute::<&Definition, &'static Definition<'static>>(definition) }))
}

pub fn apply<'d>(
    terms: &[Term<'d>],
    call: impl FnOnce(Vec<HeldTerm>) -> PyResult<Vec<HeldTerm>>,
) -> PyResult<Vec<Term<'d>>> {
    let _frame = Entered::new();
    // SAFETY: they are kept only in the frame, which is gone when this returns.
    let results =
        call(terms.iter().map(|&term| Held(unsafe { transmute::<Term<'d>, Term<'static>>(term) })).collect())?;
    // The results come from that frame, so they are of the same definition.
    Ok(bare(results))
}

#[pyclass(frozen, module = "tilewright._native")]
pub struct Handle {
    frame: u64,
    position: usize,
}

/// What crosses as a [`Handle`].
pub struct Held<T>(pub T);

pub fn bare<T>(held: Vec<Held<T>>) -> Vec<T> {
    held.into_iter().map(|held| held.0).collect()
}

fn out_of_reach() -> PyErr {
    raise(
        Error::invalid("a term, an index or an array is used outside the function that made it")
            .help("make it anew in each call, and use it on that thread"),
    )
}

impl<T: Clone + 'static> FromPyObject<'_, '_> for Held<T> {
    type Error = PyErr;

    fn extract(object: Borrowed<PyAny>) -> PyResult<Self> {
        let handle = object.cast::<Handle>()?;
        let &Handle { frame, position } = handle.get();
        let thing = FRAMES.with_borrow(|frames| {
            frames.last().filter(|top| top.number == frame).map(|top| top.things[position].downcast_ref().cloned())
        });
        thing.ok_or_else(out_of_reach)?.map(Self).ok_or_else(|| PyTypeError::new_err("the handle is of another kind"))
    }
}

impl<'py, T: 'static> IntoPyObject<'py> for Held<T> {
    type Target = Handle;
    type Output = Bound<'py, Handle>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let handle = FRAMES.with_borrow_mut(|frames| {
            let top = frames.last_mut()?;
            top.things.push(Box::new(self.0));
            Some(Handle { frame: top.number, position: top.things.len() - 1 })
        });
        Bound::new(py, handle.ok_or_else(out_of_reach)?)
    }
}
