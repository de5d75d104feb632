//! An engine's code and weights on a device.

use super::driver::{Driver, Image, Queue};
use super::memory::AddressSpace;
use super::resident::Line;
use super::runner::Runner;
use super::trains::Trains;
use super::{Adapter, AnyDevice, AnyKernels, AnyRunner};
use crate::Limits;
use crate::device::Span;
use crate::engine::Loaded;
use crate::inputs::Inputs;
use crate::loaders::load_in_shares;
use crate::repeater::Track;
use plan::{EngineFile, Home};
use std::ops::Range;
use std::sync::Arc;
use tensor::Result;

/// Bounds the memory that a driver takes to stage an upload.
const UPLOAD_BYTES: usize = 32 << 20;
/// Starting OpenCL's compiler takes as long as several kernels do.
const LEAST_SHARE: usize = 4;

pub(super) struct Kernels<D: Driver> {
    /// In the order of [`plan::Plan::kernels`].
    pub functions: Vec<D::Kernel>,
    /// Holds the weights.
    pub memory: AddressSpace<D>,
    /// If given, all runs go to it. Otherwise each context makes its own.
    pub stream: Option<D::Stream>,
    weight_bytes: usize,
}

impl<D: Driver> Kernels<D> {
    pub fn weights(&self) -> Span {
        Span::at(AddressSpace::<D>::START, self.weight_bytes)
    }
}

/// Cuts `0..end` at some of the `starts`, into as few pieces of at most `limit` as they allow.
fn pieces(mut starts: Vec<usize>, end: usize, limit: usize) -> Vec<Range<usize>> {
    starts.retain(|&start| start < end);
    starts.sort_unstable();
    let mut pieces: Vec<Range<usize>> = Vec::new();
    for next in starts.into_iter().chain([end]).filter(|&next| next > 0) {
        match pieces.last_mut() {
            Some(last) if next - last.start <= limit || next == last.end => last.end = next,
            last => {
                let start = last.map_or(0, |last| last.end);
                pieces.push(start..next);
            }
        }
    }
    pieces
}

/// The weights may be more than one buffer can hold, so they take several, with neighbouring addresses.
fn upload_weights<D: Driver>(device: &'static D, file: &EngineFile) -> Result<AddressSpace<D>> {
    let (mut memory, mut queue) = (AddressSpace::new(device), device.queue()?);
    let start =
        |buffer: &plan::Buffer| if let Home::Weights { offset } = buffer.home { Some(offset as usize) } else { None };
    let starts = file.plan().buffers.iter().filter_map(start).collect();
    for piece in pieces(starts, file.weights().len(), memory.largest_buffer()) {
        let block = memory.allocate(piece.len())?;
        for (at, bytes) in file.weights()[piece].chunks(UPLOAD_BYTES).enumerate() {
            queue.write(memory.part(block.0.part(at * UPLOAD_BYTES, bytes.len())?)?, bytes)?;
            queue.wait()?;
        }
    }
    Ok(memory)
}

pub(super) fn load<'a, D: Driver>(
    device: &'static D,
    stream: Option<D::Stream>,
    file: &'a EngineFile,
    images: &[&'a [u8]],
    jobs: usize,
) -> Result<Arc<dyn AnyKernels>> {
    let plan = file.plan();
    let unused = |(&bytes, name): (_, &'a String)| Image { bytes, name, ..Image::default() };
    let mut images: Vec<_> = images.iter().zip(&plan.kernels).map(unused).collect();
    for launch in plan.launches() {
        let image = &mut images[launch.kernel as usize];
        (image.title, image.buffers) = (&launch.about.title, launch.buffers.len());
        image.has_checks = !launch.checks.is_empty();
    }
    let length = images.len().div_ceil(jobs.max(1)).max(LEAST_SHARE);
    let (functions, ()) = load_in_shares(&images, length, |share| <D as Driver>::load(device, share), || ())?;
    Ok(Arc::new(Kernels {
        functions,
        memory: upload_weights(device, file)?,
        stream,
        weight_bytes: file.weights().len(),
    }))
}

impl<D: Driver> AnyDevice for D {
    fn adapter(&self) -> &Adapter {
        Driver::adapter(self)
    }

    fn load<'a>(&'static self, file: &'a EngineFile, images: &[&'a [u8]], jobs: usize) -> Result<Arc<dyn AnyKernels>> {
        load(self, None, file, images, jobs)
    }

    fn open_queue(&'static self) -> Result<super::Queue> {
        Ok(Line { device: self, stream: self.stream()? }.into_queue())
    }
}

impl<D: Driver> AnyKernels for Kernels<D> {
    fn adapter(&self) -> &'static Adapter {
        Driver::adapter(self.memory.device)
    }

    fn runner(self: Arc<Self>, engine: &Loaded) -> Result<Box<dyn AnyRunner>> {
        Ok(Box::new(Runner::new(engine, self)?))
    }

    fn trains(self: Arc<Self>, engine: &Loaded, inputs: Inputs, bytes: usize) -> Result<Box<dyn Track>> {
        Ok(Box::new(Trains::new(engine, self, inputs, bytes)?))
    }

    fn measure_limits(&self) -> Result<Limits> {
        self.memory.device.measure_limits()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weights_are_cut_only_between_tensors() {
        assert_eq!(pieces(vec![6, 0, 2, 4, 4, 20], 22, 5), [0..4, 4..6, 6..20, 20..22]);
        assert_eq!(pieces(vec![0, 0], 0, 5), []);
    }
}
