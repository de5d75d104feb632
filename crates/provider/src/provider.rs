//! The provider of one session: it claims nodes, and then compiles each group that ONNX Runtime has fused.
//!
//! ONNX Runtime calls each function here with the pointers that its header promises.

use crate::abi::{Opaque, OrtEp, OrtNodeComputeInfo, OrtNodeFusionOptions, VERSION};
use crate::claims::{self, Claims};
use crate::kernel::Kernel;
use crate::ort::{Ort, c_text, get, list, slice};
use crate::reader::Reader;
use ort_sys::{OrtGraph, OrtLogger, OrtLoggingLevel, OrtNode, OrtStatusPtr, os_char};
use std::ffi::{CStr, c_char};
use std::sync::OnceLock;
use tilewright::{Engine, Error, Options, Result};

pub const NAME: &CStr = c"TilewrightExecutionProvider";
/// Before this release, a fused node was not given the values that only its subgraphs read.
const FUSES_SUBGRAPHS_SINCE: u32 = 28;

#[repr(C)]
pub struct Provider {
    /// First, so that a pointer to it is one to the whole.
    functions: OrtEp,
    ort: Ort,
    logger: *const OrtLogger,
    options: Options,
    /// Why claiming failed.
    failure: OnceLock<Error>,
}

impl Provider {
    /// # Safety
    /// The logger must outlive the provider.
    pub unsafe fn new(ort: Ort, logger: *const OrtLogger, options: Options) -> Self {
        let functions = OrtEp {
            ort_version_supported: VERSION,
            GetName: name,
            GetCapability: claim,
            Compile: compile,
            ReleaseNodeComputeInfos: release_kernels,
            GetPreferredDataLayout: None,
            ShouldConvertDataLayoutForOp: None,
            SetDynamicOptions: None,
            OnRunStart: None,
            OnRunEnd: None,
            CreateAllocator: None,
            CreateSyncStreamForDevice: None,
            GetCompiledModelCompatibilityInfo: None,
            GetKernelRegistry: None,
            IsConcurrentRunSupported: None,
        };
        Self { functions, ort, logger, options, failure: OnceLock::new() }
    }

    fn log(&self, message: &str) -> Result<()> {
        let (level, message) = (OrtLoggingLevel::ORT_LOGGING_LEVEL_INFO, c_text(message));
        let file: Vec<_> = c"tilewright".to_bytes_with_nul().iter().map(|&byte| byte as os_char).collect();
        let log = self.ort.api.Logger_LogMessage;
        // SAFETY: the logger is alive, and the strings end in a zero.
        unsafe { self.ort.check(log(self.logger, level, message.as_ptr(), file.as_ptr(), 0, c"claim".as_ptr())) }
    }

    /// # Safety
    /// The graph must be alive.
    unsafe fn choose(&self, graph: *const OrtGraph) -> Result<Vec<Vec<*const OrtNode>>> {
        let ort = self.ort;
        // SAFETY: the caller promised it, and the fragment, which borrows the weights, ends with this call.
        unsafe {
            // A subgraph comes with the node that holds it, or not at all.
            if !get!(ort.Graph_GetParentNode(graph))?.is_null() {
                return Ok(Vec::new());
            }
            let (mut fragment, nodes) = Reader::read(ort, graph)?;
            for (position, node) in fragment.nodes.iter().enumerate() {
                if ort.release < FUSES_SUBGRAPHS_SINCE && node.subgraphs().next().is_some() {
                    let reason = format!("subgraphs need ONNX Runtime 1.{FUSES_SUBGRAPHS_SINCE} or later");
                    fragment.refused.insert(position, reason);
                }
            }
            fragment.require_fit(&self.options)?;
            let Claims { groups, refused } = claims::choose(&fragment, &self.options)?;
            for (&position, reason) in &refused {
                let (name, operator) = (fragment.nodes[position].label(), fragment.nodes[position].operator());
                self.log(&format!("Tilewright leaves node {name:?} ({operator}): {reason}"))?;
            }
            let (claimed, all) = (groups.iter().map(Vec::len).sum::<usize>(), nodes.len());
            self.log(&format!("Tilewright claims {claimed} of {all} nodes, in partitions: {}", groups.len()))?;
            Ok(groups.iter().map(|group| group.iter().map(|&position| nodes[position]).collect()).collect())
        }
    }

    /// # Safety
    /// The graph must be alive, and `support` the place for the answer about it.
    unsafe fn claim(&self, graph: *const OrtGraph, support: Opaque) -> Result<()> {
        let ort = self.ort;
        // SAFETY: the caller promised it.
        unsafe {
            // ONNX Runtime would only log an error from here, and run the model itself. One from compiling ends the
            // session, so a node is claimed to get there.
            let groups = tilewright::catch_panic(|| self.choose(graph)).or_else(|error| {
                self.failure.set(error).ok();
                let nodes = list!(ort.Graph_GetNumNodes.Graph_GetNodes(graph))?;
                Ok::<_, Error>(nodes.first().map(|&node| vec![node]).into_iter().collect())
            })?;
            let fusion = OrtNodeFusionOptions { ort_version_supported: VERSION, drop_constant_initializers: true };
            let fuse = ort.plugin_api().EpGraphSupportInfo_AddNodesToFuse;
            groups.iter().try_for_each(|group| ort.check(fuse(support, group.as_ptr(), group.len(), &fusion)))
        }
    }

    /// # Safety
    /// The graph must be alive, and `fused` the node that takes its place.
    unsafe fn compile(&self, graph: *const OrtGraph, fused: *const OrtNode) -> Result<Kernel> {
        self.failure.get().cloned().map_or(Ok(()), Err)?;
        let ort = self.ort;
        // SAFETY: the caller promised it. The model borrows the weights, but an engine has its own in a file.
        unsafe {
            let inputs = Reader::names(ort, &list!(ort.Node_GetNumInputs.Node_GetInputs(fused))?)?;
            let outputs = Reader::names(ort, &list!(ort.Node_GetNumOutputs.Node_GetOutputs(fused))?)?;
            let (fragment, _) = Reader::read(ort, graph)?;
            let (model, options) = fragment.model(fragment.nodes.clone(), &inputs, &outputs, &self.options)?;
            Kernel::new(ort, Engine::from_model(&model, &options)?, &inputs)
        }
    }
}

extern "system" fn name(_: *const OrtEp) -> *const c_char {
    NAME.as_ptr()
}

unsafe extern "system" fn claim(provider: *mut OrtEp, graph: *const OrtGraph, support: Opaque) -> OrtStatusPtr {
    // SAFETY: the arguments are ONNX Runtime's, and the provider is one of ours.
    unsafe {
        let provider = &*provider.cast::<Provider>();
        provider.ort.answer(|| provider.claim(graph, support))
    }
}

unsafe extern "system" fn compile(
    provider: *mut OrtEp,
    graphs: *const *const OrtGraph,
    fused: *const *const OrtNode,
    count: usize,
    kernels: *mut *mut OrtNodeComputeInfo,
    _context_nodes: Opaque,
) -> OrtStatusPtr {
    // SAFETY: the arguments are ONNX Runtime's, each array has `count` entries, and the provider is one of ours.
    unsafe {
        let provider = &*provider.cast::<Provider>();
        provider.ort.answer(|| {
            let groups = slice(graphs, count).iter().zip(slice(fused, count));
            let compiled = groups.map(|(&graph, &fused)| provider.compile(graph, fused)).collect::<Result<Vec<_>>>()?;
            for (position, kernel) in compiled.into_iter().enumerate() {
                *kernels.add(position) = Box::into_raw(Box::new(kernel)).cast();
            }
            Ok(())
        })
    }
}

unsafe extern "system" fn release_kernels(_: *mut OrtEp, kernels: *mut *mut OrtNodeComputeInfo, count: usize) {
    // SAFETY: each that is not null is a box that `compile` gave.
    let release = || unsafe {
        let kernels = slice(kernels, count).iter().filter(|kernel| !kernel.is_null());
        kernels.for_each(|kernel| drop(Box::from_raw(kernel.cast::<Kernel>())));
        Ok(())
    };
    tilewright::catch_panic(release).ok();
}
