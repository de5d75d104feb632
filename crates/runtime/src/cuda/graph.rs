//! CUDA graphs. The card must have been entered.

use super::driver::{Card, Owned, Status};
use super::work::Work;
use cudarc::driver::sys;
use tensor::Result;

const ACTION: &str = "make a CUDA graph";

pub(super) struct GraphBuilder {
    card: &'static Card,
    graph: Owned<sys::CUgraph>,
    /// The nodes that end each piece of work, and whether they are kernels. Only a library's call can have several.
    nodes: Vec<Vec<(sys::CUgraphNode, bool)>>,
}

impl GraphBuilder {
    pub fn new(card: &'static Card) -> Result<Self> {
        // SAFETY: the two functions are a pair.
        let graph = unsafe { card.own(ACTION, |made| sys::cuGraphCreate(made, 0), sys::cuGraphDestroy) }?;
        Ok(Self { card, graph, nodes: Vec::new() })
    }

    /// `after` are the positions of distinct earlier nodes.
    ///
    /// # Safety
    /// Whenever the graph is launched, the conditions of [`Work::submit`] must hold.
    pub unsafe fn add(&mut self, work: &Work, after: &[usize]) -> Result<()> {
        let mut after: Vec<_> = after.iter().flat_map(|&at| &self.nodes[at]).copied().collect();
        after.sort_unstable();
        after.dedup();
        if let Work::External(call) = work {
            let after: Vec<_> = after.iter().map(|earlier| earlier.0).collect();
            // SAFETY: the nodes are this graph's, and the caller vouches for the work.
            self.nodes.push(unsafe { call.capture(self.card, self.graph.handle, &after) }?);
            return Ok(());
        }
        // SAFETY: the graph is ours, and the caller vouches for the work.
        let node = unsafe { work.add_to(self.card, self.graph.handle) }?;
        let mut edge = sys::CUgraphEdgeData { from_port: 0, to_port: 0, type_: 0, reserved: [0; 5] };
        // Only kernels can release their successors early.
        if matches!(work, Work::Kernel(kernel) if kernel.starts_early) && after.iter().all(|earlier| earlier.1) {
            edge.from_port = sys::CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC as u8;
            edge.type_ = sys::CUgraphDependencyType::CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC as u8;
        }
        for (earlier, _) in &after {
            // SAFETY: both nodes are this graph's.
            unsafe { sys::cuGraphAddDependencies_v2(self.graph.handle, earlier, &node, &edge, 1) }.or_cannot(ACTION)?;
        }
        self.nodes.push(vec![(node, matches!(work, Work::Kernel(_)))]);
        Ok(())
    }

    pub fn finish(self) -> Result<Graph> {
        // SAFETY: the two functions are a pair, and the result does not need the graph that it was made from.
        unsafe {
            let instantiate = |made| sys::cuGraphInstantiateWithFlags(made, self.graph.handle, 0);
            self.card.own(ACTION, instantiate, sys::cuGraphExecDestroy).map(Graph)
        }
    }
}

/// It may be dropped while it runs.
pub(super) struct Graph(Owned<sys::CUgraphExec>);

impl Graph {
    /// # Safety
    /// The stream must be valid, and so must all that the graph's work uses, until it is done.
    pub unsafe fn launch(&self, stream: sys::CUstream) -> Result<()> {
        // SAFETY: the caller promised it.
        unsafe { sys::cuGraphLaunch(self.0.handle, stream) }.or_cannot("launch a CUDA graph")
    }
}
