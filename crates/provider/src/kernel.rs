//! An engine as the kernel of a fused node.

use crate::abi::{Opaque, OrtNodeComputeInfo, VERSION};
use crate::ort::{Ort, get};
use onnx::proto::TensorProto;
use ort_sys::{OrtKernelContext, OrtStatusPtr};
use tilewright::{Engine, Error, Result};

#[repr(C)]
pub struct Kernel {
    /// First, so that a pointer to it is one to the whole.
    functions: OrtNodeComputeInfo,
    ort: Ort,
    engine: Engine,
    /// For each of the engine's inputs, its position among the node's.
    positions: Vec<usize>,
}

impl Kernel {
    /// `inputs` are those of the node. Its outputs are the engine's.
    pub fn new(ort: Ort, engine: Engine, inputs: &[String]) -> Result<Self> {
        let positions = engine.inputs().iter().map(|port| inputs.iter().position(|name| *name == port.name));
        let positions = positions.collect::<Option<_>>();
        let positions = positions.ok_or_else(|| Error::internal("the fused node lacks an input of its engine"))?;
        let functions = OrtNodeComputeInfo {
            ort_version_supported: VERSION,
            CreateState: create_state,
            Compute: compute,
            ReleaseState: release_state,
        };
        Ok(Self { functions, ort, engine, positions })
    }

    /// # Safety
    /// The context must be that of a run of this kernel's node.
    unsafe fn run(&self, context: *mut OrtKernelContext) -> Result<()> {
        let ort = self.ort;
        let inputs = self.engine.inputs().iter().zip(&self.positions).map(|(port, &position)| {
            // SAFETY: the inputs live until the run ends, and an engine keeps none of them.
            let tensor = unsafe { ort.borrow_tensor(get!(ort.KernelContext_GetInput(context, position))?) }?;
            Ok((port.name.as_str(), tensor.to_tensor()?))
        });
        for (position, output) in self.engine.run(&inputs.collect::<Result<Vec<_>>>()?)?.iter().enumerate() {
            let TensorProto { dims, data_type, raw_data, .. } = TensorProto::from_tensor("", output);
            // SAFETY: the value is the run's own, and its room is compared with what is written.
            unsafe {
                let value = get!(ort.KernelContext_GetOutput(context, position, dims.as_ptr(), dims.len()))?;
                let room = ort.borrow_tensor(value).map(|room| (room.data_type, room.raw_data.len()))?;
                if room != (data_type, raw_data.len()) {
                    let name = &self.engine.outputs()[position].name;
                    return Err(Error::internal(format!("ONNX Runtime expects another type of output {name:?}")));
                }
                if !raw_data.is_empty() {
                    let data = get!(ort.GetTensorMutableData(value))?;
                    data.cast::<u8>().copy_from_nonoverlapping(raw_data.as_ptr(), raw_data.len());
                }
            }
        }
        Ok(())
    }
}

/// The engine keeps the memory of its runs itself.
unsafe extern "system" fn create_state(_: *mut OrtNodeComputeInfo, _: Opaque, state: *mut Opaque) -> OrtStatusPtr {
    // SAFETY: the place for the result is ONNX Runtime's.
    unsafe { *state = std::ptr::null_mut() };
    OrtStatusPtr::default()
}

unsafe extern "system" fn compute(
    kernel: *mut OrtNodeComputeInfo,
    _state: Opaque,
    context: *mut OrtKernelContext,
) -> OrtStatusPtr {
    // SAFETY: the arguments are ONNX Runtime's, and the kernel is one of ours.
    unsafe {
        let kernel = &*kernel.cast::<Kernel>();
        kernel.ort.answer(|| kernel.run(context))
    }
}

extern "system" fn release_state(_: *mut OrtNodeComputeInfo, _: Opaque) {}
