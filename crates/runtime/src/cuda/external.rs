//! A library's call, on a stream or within a CUDA graph. The card must have been entered.

use super::batch::Node;
use super::driver::{Card, Status, fetch};
use crate::external::{Invocation, Routines};
use cudarc::driver::sys;
use plan::ExternalCall;
use std::cell::RefCell;
use std::ptr::{null, null_mut};
use tensor::Result;

/// A prepared call with its buffers.
pub(super) struct External<'a> {
    routines: &'a RefCell<Routines>,
    step: usize,
    call: &'a ExternalCall,
    numbers: Vec<usize>,
    buffers: Vec<*mut u8>,
}

impl<'a> External<'a> {
    pub fn new(routines: &'a RefCell<Routines>, node: &Node, call: &'a ExternalCall) -> Self {
        let mut numbers: Vec<_> = node.words.iter().map(|&word| word as usize).collect();
        let buffers = numbers.drain(call.formulas().count()..).map(std::ptr::without_provenance_mut).collect();
        Self { routines, step: node.step, call, numbers, buffers }
    }

    /// # Safety
    /// The stream must be valid, and so must the buffers until the work is done.
    pub unsafe fn submit(&self, stream: sys::CUstream) -> Result<()> {
        let at = Invocation::new(self.step, self.call, &self.numbers, &self.buffers);
        // SAFETY: the caller promised it.
        unsafe { self.routines.borrow_mut().run(&Invocation { stream: stream.cast(), ..at }) }
    }

    /// Adds the library's nodes after some of the graph's, and gives the last of them, each with whether it is a kernel.
    ///
    /// # Safety
    /// The nodes must be the graph's, and whenever it is launched the conditions of [`Self::submit`] must hold.
    pub unsafe fn capture(
        &self,
        card: &'static Card,
        graph: sys::CUgraph,
        after: &[sys::CUgraphNode],
    ) -> Result<Vec<(sys::CUgraphNode, bool)>> {
        const ACTION: &str = "capture a library's call in a CUDA graph";
        let (owned, mode) = (card.stream()?, sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED);
        let (stream, first) = (owned.handle, if after.is_empty() { null() } else { after.as_ptr() });
        // SAFETY: the stream is ours, its capture is always ended, and its list of nodes is copied before that.
        unsafe {
            sys::cuStreamBeginCaptureToGraph(stream, graph, first, null(), after.len(), mode).or_cannot(ACTION)?;
            let last = self.submit(stream).and_then(|()| {
                let (mut nodes, mut edges, mut count) = (null(), null(), 0);
                let query = |status| {
                    sys::cuStreamGetCaptureInfo_v3(
                        stream,
                        status,
                        null_mut(),
                        null_mut(),
                        &mut nodes,
                        &mut edges,
                        &mut count,
                    )
                };
                fetch(ACTION, query)?;
                Ok((0..count).map(|position| *nodes.add(position)).collect::<Vec<_>>())
            });
            let ended = sys::cuStreamEndCapture(stream, &mut null_mut()).or_cannot(ACTION);
            let with_kind = |node| {
                let kind = fetch(ACTION, |kind| sys::cuGraphNodeGetType(node, kind))?;
                Ok((node, kind == sys::CUgraphNodeType::CU_GRAPH_NODE_TYPE_KERNEL))
            };
            last.and_then(|last| ended.map(|()| last))?.into_iter().map(with_kind).collect()
        }
    }
}
