//! The caller's memory for a run, and what the run gives.

use crate::tensor::{View, number_of, tw_tensor};
use std::ffi::c_void;
use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};
use std::sync::Arc;
use tilewright::{DeviceContext, DeviceMemory, DeviceTensor, Engine, Error, Port, Result, Tensor};

#[derive(Clone, Copy)]
pub struct Room {
    pub address: usize,
    pub bytes: usize,
}

/// By the positions of the engine's ports.
#[derive(Clone)]
pub struct Bindings {
    pub engine: Arc<Engine>,
    inputs: Vec<Option<View>>,
    outputs: Vec<Option<Room>>,
}

/// The results of a run, by the positions of the engine's ports.
pub struct Outputs {
    engine: Arc<Engine>,
    results: Vec<Output>,
}

struct Output {
    shape: Vec<i64>,
    address: usize,
    /// The memory at the address, unless that is the caller's.
    owner: Option<Tensor>,
}

impl Output {
    fn new(shape: &[usize], address: usize, owner: Option<Tensor>) -> Self {
        Self { shape: shape.iter().map(|&size| size as i64).collect(), address, owner }
    }
}

fn position(ports: &[Port], kind: &str, name: &str) -> Result<usize> {
    ports.iter().position(|port| port.name == name).ok_or_else(|| {
        let names: Vec<_> = ports.iter().map(|port| &port.name).collect();
        Error::invalid(format!("the model has no {kind} named {name:?}")).help(format!("its {kind}s are {names:?}"))
    })
}

impl Bindings {
    pub fn new(engine: Arc<Engine>) -> Self {
        Self { inputs: vec![None; engine.inputs().len()], outputs: vec![None; engine.outputs().len()], engine }
    }

    pub fn bind_input(&mut self, name: &str, view: View) -> Result<()> {
        self.inputs[position(self.engine.inputs(), "input", name)?] = Some(view);
        Ok(())
    }

    pub fn bind_output(&mut self, name: &str, room: Option<Room>) -> Result<()> {
        self.outputs[position(self.engine.outputs(), "output", name)?] = room;
        Ok(())
    }

    /// The engine itself names any input that is missing.
    fn bound_inputs(&self) -> impl Iterator<Item = (&str, &View)> {
        let inputs = self.engine.inputs().iter().zip(&self.inputs);
        inputs.filter_map(|(port, view)| Some((port.name.as_str(), view.as_ref()?)))
    }

    /// Whether an input lies within these outputs' own memory.
    pub fn reads(&self, outputs: &Outputs) -> bool {
        let mut owned = outputs.results.iter().filter_map(|output| Some(output.owner.as_ref()?.bytes().as_ptr_range()));
        owned.any(|range| self.bound_inputs().any(|(_, view)| range.contains(&with_exposed_provenance(view.address))))
    }

    /// Writes every bound output or none.
    ///
    /// # Safety
    /// All that is bound must be the host's memory, which nothing else changes during the call.
    pub unsafe fn run(&self) -> Result<Outputs> {
        // SAFETY: the caller promised it, and an engine keeps no input.
        let inputs = self.bound_inputs().map(|(name, view)| Ok((name, unsafe { view.borrowed() }?)));
        let tensors = self.engine.run(&inputs.collect::<Result<Vec<_>>>()?)?;
        for ((port, tensor), room) in self.engine.outputs().iter().zip(&tensors).zip(&self.outputs) {
            let (name, shape, needed) = (&port.name, tensor.shape(), tensor.bytes().len());
            if let Some(Room { bytes, .. }) = room.filter(|room| room.bytes < needed) {
                let cause =
                    format!("output {name:?} is {}{shape:?} of {needed} bytes, but has room for {bytes}", port.dtype);
                return Err(Error::invalid(cause).help("bind more memory to it, or none"));
            }
        }
        let results = tensors.into_iter().zip(&self.outputs).map(|(tensor, room)| {
            let bytes = tensor.bytes();
            let Some(Room { address, .. }) = *room else {
                return Output::new(tensor.shape(), bytes.as_ptr().expose_provenance(), Some(tensor.clone()));
            };
            // SAFETY: the room is large enough, and is none of the engine's own memory.
            unsafe { with_exposed_provenance_mut::<u8>(address).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
            Output::new(tensor.shape(), address, None)
        });
        Ok(Outputs { engine: self.engine.clone(), results: results.collect() })
    }

    /// # Safety
    /// As for [`DeviceContext::enqueue`], of all that is bound.
    pub unsafe fn enqueue(&self, device: &mut DeviceContext, stream: *mut c_void) -> Result<Outputs> {
        let on_card = |view: &View| DeviceTensor::new(view.address as u64, view.dtype, &view.shape);
        let inputs: Vec<_> = self.bound_inputs().map(|(name, view)| (name, on_card(view))).collect();
        let rooms = self.engine.outputs().iter().zip(&self.outputs).map(|(port, room)| {
            room.map(|room| DeviceMemory::new(room.address as u64, room.bytes)).ok_or_else(|| {
                Error::invalid(format!("output {:?} is not bound", port.name))
                    .help("bind device memory to every output")
            })
        });
        let rooms = rooms.collect::<Result<Vec<_>>>()?;
        // SAFETY: the caller's promises are the same.
        let shapes = unsafe { device.enqueue(&inputs, &rooms, stream) }?;
        let results = shapes.iter().zip(&rooms).map(|(shape, room)| Output::new(shape, room.address() as usize, None));
        Ok(Outputs { engine: self.engine.clone(), results: results.collect() })
    }
}

impl Outputs {
    pub fn get(&self, name: &str) -> Result<tw_tensor> {
        let position = position(self.engine.outputs(), "output", name)?;
        let (dtype, Output { shape, address, .. }) = (self.engine.outputs()[position].dtype, &self.results[position]);
        let data = with_exposed_provenance(*address);
        Ok(tw_tensor { dtype: number_of(dtype), rank: shape.len(), shape: shape.as_ptr(), data })
    }
}
