//! A primitive that is ready to run, and the weights in the layout that it wants.

use super::api::{
    ALLOCATE, ARG_DST, ARG_SCRATCHPAD, ARG_SRC, Api, Argument, QUERY_SCRATCHPAD, SCRATCHPAD_OF_USER, check,
};
use crate::binding::{Handle, Owned};
use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use tensor::Result;

pub struct Primitive {
    api: &'static Api,
    primitive: Owned,
    /// The library's own would belong to the thread that made the primitive.
    scratchpad: Owned,
    stream: Owned,
}

/// Attributes that leave the scratchpad to [`Primitive`].
pub fn attributes(api: &Api) -> Result<Owned> {
    let f = &api.f;
    // SAFETY: the first two functions are a pair.
    unsafe {
        let made = Owned::new(|made| check((f.dnnl_primitive_attr_create)(made)), f.dnnl_primitive_attr_destroy)?;
        check((f.dnnl_primitive_attr_set_scratchpad_mode)(made.handle, SCRATCHPAD_OF_USER)).map(|()| made)
    }
}

impl Primitive {
    /// # Safety
    /// `descriptor` must be a primitive's descriptor.
    pub unsafe fn new(api: &'static Api, descriptor: &Owned) -> Result<Self> {
        let (f, descriptor) = (&api.f, descriptor.handle);
        // SAFETY: the caller vouches for the descriptor, which always has a scratchpad's, if only an empty one.
        unsafe {
            let primitive =
                Owned::new(|made| check((f.dnnl_primitive_create)(made, descriptor)), f.dnnl_primitive_destroy)?;
            let scratchpad = api.memory((f.dnnl_primitive_desc_query_md)(descriptor, QUERY_SCRATCHPAD, 0), ALLOCATE)?;
            Ok(Self { api, primitive, scratchpad, stream: api.stream()? })
        }
    }

    /// # Safety
    /// Both must be descriptors of memories.
    pub unsafe fn reorder(api: &'static Api, from: Handle, to: Handle) -> Result<Self> {
        let (f, engine, attributes) = (&api.f, api.engine, attributes(api)?);
        // SAFETY: the caller vouches for the descriptors, and the two functions are a pair.
        unsafe {
            let make =
                |made| check((f.dnnl_reorder_primitive_desc_create)(made, from, engine, to, engine, attributes.handle));
            Self::new(api, &Owned::new(make, f.dnnl_primitive_desc_destroy)?)
        }
    }

    /// Takes up to four memories by their roles.
    ///
    /// # Safety
    /// They must be those that the primitive was described with, and hold their bytes.
    pub unsafe fn run<'a>(&mut self, memories: impl IntoIterator<Item = (c_int, &'a Owned)>) -> Result<()> {
        let (mut arguments, mut count) = ([Argument { role: ARG_SCRATCHPAD, memory: self.scratchpad.handle }; 5], 1);
        for (role, memory) in memories {
            arguments[count] = Argument { role, memory: memory.handle };
            count += 1;
        }
        let (f, stream) = (&self.api.f, self.stream.handle);
        // SAFETY: the caller promised it.
        unsafe {
            check((f.dnnl_primitive_execute)(self.primitive.handle, stream, count as c_int, arguments.as_ptr()))?;
            check((f.dnnl_stream_wait)(stream))
        }
    }
}

/// Constant weights in a primitive's layout, which all routines that want the same share.
pub struct Reordered {
    /// With the address of its bytes. Whatever holds this keeps them in place.
    source: (Owned, usize),
    pub memory: Owned,
}

// SAFETY: the memories are only read once they are shared.
unsafe impl Sync for Reordered {}

impl Reordered {
    /// # Safety
    /// Both must be descriptors of memories, and `bytes` hold a constant as `from` describes it.
    pub unsafe fn shared(api: &'static Api, bytes: *const u8, from: Handle, to: Handle) -> Result<Arc<Self>> {
        static KNOWN: Mutex<Vec<Weak<Reordered>>> = Mutex::new(Vec::new());
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        known.retain(|weights| weights.strong_count() > 0);
        // SAFETY: the caller promised it, and a reorder does not write its source.
        unsafe {
            let has_layout = |memory: &Owned, wanted| {
                let mut own = null_mut();
                (api.f.dnnl_memory_get_memory_desc)(memory.handle, &mut own) == 0
                    && (api.f.dnnl_memory_desc_equal)(own, wanted) != 0
            };
            let is_same = |other: &Arc<Self>| {
                other.source.1 == bytes.addr() && has_layout(&other.source.0, from) && has_layout(&other.memory, to)
            };
            if let Some(weights) = known.iter().filter_map(Weak::upgrade).find(is_same) {
                return Ok(weights);
            }
            let (source, memory) = (api.memory(from, bytes.cast_mut().cast())?, api.memory(to, ALLOCATE)?);
            Primitive::reorder(api, from, to)?.run([(ARG_SRC, &source), (ARG_DST, &memory)])?;
            let weights = Arc::new(Self { source: (source, bytes.addr()), memory });
            known.push(Arc::downgrade(&weights));
            Ok(weights)
        }
    }
}
