//! Binding memory, and running.

use crate::arguments::{create, destroy, give, object, object_mut, text};
use crate::bindings::{Bindings, Outputs, Room};
use crate::engine::tw_engine;
use crate::event::tw_event;
use crate::queue::Queue;
use crate::status::{answer, tw_status};
use crate::tensor::{View, tw_tensor};
use std::ffi::{c_char, c_void};
use tilewright::{DeviceContext, Error};

/// The memory that is bound to an engine's inputs and outputs, and a queue of runs. Its runs follow each other, so make
/// one context for each that is to go on at the same time.
pub struct tw_context {
    /// Made by the first asynchronous run.
    queue: Option<Queue>,
    /// Made by the first run on a stream.
    device: Option<DeviceContext>,
    has_used_stream: bool,
    bindings: Bindings,
    outputs: Option<Outputs>,
}

impl tw_context {
    /// Dropping the last outputs lends their memory to the next run.
    fn begin_run(&mut self) {
        self.queue.iter().for_each(Queue::finish);
        self.outputs = None;
    }
}

/// Makes a context with nothing bound. It keeps the engine's code and weights alive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_context_create(engine: *const tw_engine, context: *mut *mut tw_context) -> tw_status {
    // SAFETY: the caller's pointers.
    unsafe {
        create(context, "context", || {
            let bindings = Bindings::new(object(engine, "engine")?.engine.clone());
            Ok(tw_context { queue: None, device: None, has_used_stream: false, bindings, outputs: None })
        })
    }
}

/// Binds an input until it is bound again. The type and the shape are copied, and checked by each run. The data is not
/// copied: each run reads it, and it must not change during one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_context_bind_input(
    context: *mut tw_context,
    name: *const c_char,
    tensor: *const tw_tensor,
) -> tw_status {
    // SAFETY: the caller's pointers.
    answer(|| unsafe { object_mut(context, "context")?.bindings.bind_input(text(name, "name")?, View::of(tensor)?) })
}

/// Has each run write an output to this memory, which has room for `size` bytes. Null unbinds it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_context_bind_output(
    context: *mut tw_context,
    name: *const c_char,
    data: *mut c_void,
    size: usize,
) -> tw_status {
    let room = (!data.is_null()).then(|| Room { address: data.expose_provenance(), bytes: size });
    // SAFETY: the caller's pointers.
    answer(|| unsafe { object_mut(context, "context")?.bindings.bind_output(text(name, "name")?, room) })
}

/// Waits for the context's asynchronous runs, and then runs on the host's memory. A run that fails writes no output, and
/// the context stays usable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_context_run(context: *mut tw_context) -> tw_status {
    // SAFETY: the caller's pointer, and the memory that it has bound.
    answer(|| unsafe {
        let context = object_mut(context, "context")?;
        let _fed_back = context.outputs.take_if(|outputs| context.bindings.reads(outputs));
        context.begin_run();
        context.outputs = Some(context.bindings.run()?);
        Ok(())
    })
}

/// An output of the last tw_context_run or tw_context_enqueue. Its shape, and its data unless that is in bound memory,
/// last until the next of those calls, which may take it as an input.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_context_output(
    context: *const tw_context,
    name: *const c_char,
    tensor: *mut tw_tensor,
) -> tw_status {
    let none =
        || Error::invalid("the context has no outputs").help("run it first; an asynchronous run's are in its event");
    // SAFETY: the caller's pointers.
    unsafe {
        give(tensor, "tensor", || {
            object(context, "context")?.outputs.as_ref().ok_or_else(none)?.get(text(name, "name")?)
        })
    }
}

/// Queues a run on the host's memory as it is bound now, and returns at once. The run starts when the context's earlier
/// ones have ended and `after` has happened, which may be null. It fails if `after` is the end of a run that failed.
/// The bound memory must stay valid until `done` happens, and no input is read before `after` does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_context_run_async(
    context: *mut tw_context,
    after: *const tw_event,
    done: *mut *mut tw_event,
) -> tw_status {
    // SAFETY: the caller's pointers, and the memory that it has bound.
    unsafe {
        create(done, "done", || {
            let context = object_mut(context, "context")?;
            let queue = match &mut context.queue {
                Some(queue) => queue,
                none => none.insert(Queue::start()?),
            };
            let after = after.as_ref().map(|after| after.event.clone());
            queue.push(context.bindings.clone(), after).map(tw_event::of_run)
        })
    }
}

/// Puts a run of a CUDA engine on a CUstream or cudaStream_t, and returns before it has ended. Every input and output
/// must be bound to memory of the device's primary context, at a multiple of 16. An output may overlap nothing else.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_context_enqueue(context: *mut tw_context, stream: *mut c_void) -> tw_status {
    // SAFETY: the caller's pointers, and the memory that it has bound.
    answer(|| unsafe {
        let context = object_mut(context, "context")?;
        context.begin_run();
        let device = context.device.get_or_insert_with(|| context.bindings.engine.device_context());
        context.outputs = Some(context.bindings.enqueue(device, stream)?);
        context.has_used_stream = true;
        Ok(())
    })
}

/// Waits for all of the context's runs. Fails if one on a stream has met an index out of range since the last call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_context_synchronize(context: *mut tw_context) -> tw_status {
    answer(|| {
        // SAFETY: the caller's pointer.
        let context = unsafe { object_mut(context, "context") }?;
        context.queue.iter().for_each(Queue::finish);
        context.device.as_mut().filter(|_| context.has_used_stream).map_or(Ok(()), DeviceContext::synchronize)
    })
}

/// Waits for the context's asynchronous runs, but fails those whose `after` has not happened.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_context_destroy(context: *mut tw_context) {
    // SAFETY: the caller's pointer.
    unsafe { destroy(context) }
}
