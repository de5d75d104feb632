//! Gathers work into a command buffer, and submits it when the host must wait or write.

use super::{WebGpu, buffer, cannot, guarded};
use crate::portable::driver::{self, Dispatch};
use std::collections::HashMap;
use std::time::Duration;
use tensor::{Error, Result};
use wgpu::{Buffer, BufferUsages};

type Part<'a> = driver::Part<'a, Buffer>;

/// Bounds what a loop whose sizes never recur leaves behind.
const MOST_GROUPS: usize = 1 << 13;
/// Bounds a command buffer, so that the device starts while the host still works on a long run.
const MOST_PENDING: usize = 256;
const MOST_MARKS: u32 = 1024;
/// Copies move whole words, and a binding must hold whole elements of its array.
const WORD: usize = 4;
pub const WIDEST_UNIT: usize = 16;
const RUN: &str = "run the engine's kernels";

pub(in crate::portable) struct Queue {
    owner: &'static WebGpu,
    device: &'static wgpu::Device,
    queue: &'static wgpu::Queue,
    /// It comes first so that it ends before its encoder is dropped.
    pass: Option<wgpu::ComputePass<'static>>,
    encoder: Option<wgpu::CommandEncoder>,
    pending: usize,
    /// By a launch's uniform words, and its buffers' addresses and lengths.
    groups: HashMap<Vec<u64>, wgpu::BindGroup>,
    download: Option<Buffer>,
    /// One buffer cannot be both ends of a copy.
    stopover: Option<Buffer>,
    /// With how many have been written.
    stamps: Option<(wgpu::QuerySet, u32)>,
    marks: Vec<Duration>,
}

fn in_words(bytes: usize) -> u64 {
    bytes.next_multiple_of(WORD) as u64
}

/// The buffer in `slot`, which is replaced if it is too small.
fn holding(device: &wgpu::Device, slot: &mut Option<Buffer>, bytes: usize, usage: BufferUsages) -> Result<Buffer> {
    let kept = slot.take().filter(|kept| kept.size() >= in_words(bytes));
    let kept = kept.map_or_else(|| buffer(device, in_words(bytes) as usize, usage | BufferUsages::COPY_DST), Ok)?;
    Ok(slot.insert(kept).clone())
}

impl Queue {
    pub fn new(owner: &'static WebGpu) -> Result<Self> {
        let (device, queue) = owner.open()?;
        let (groups, marks) = Default::default();
        Ok(Self {
            owner,
            device,
            queue,
            pass: None,
            encoder: None,
            pending: 0,
            groups,
            download: None,
            stopover: None,
            stamps: None,
            marks,
        })
    }

    /// Outside any pass.
    fn encoder(&mut self) -> &mut wgpu::CommandEncoder {
        self.pass = None;
        self.encoder.get_or_insert_with(|| self.device.create_command_encoder(&Default::default()))
    }

    fn bind(&self, dispatch: &Dispatch<WebGpu>, uniform: &[u64]) -> Result<wgpu::BindGroup> {
        let most = self.owner.limits.max_storage_buffer_binding_size;
        let length = |part: &Part| part.bytes.next_multiple_of(WIDEST_UNIT) as u64;
        if let Some(part) = dispatch.buffers.iter().find(|part| length(part) > most) {
            let (bytes, name) = (part.bytes, &self.owner.about.name);
            return Err(Error::unsupported(format!(
                "a tensor of {bytes} bytes is past the {most} that {name} can bind"
            ))
            .help("use smaller inputs, or another device or target"));
        }
        let mut bytes: Vec<_> = uniform.iter().flat_map(|word| word.to_le_bytes()).collect();
        bytes.resize(bytes.len().next_multiple_of(WIDEST_UNIT), 0);
        let uniform = buffer(self.device, bytes.len(), BufferUsages::UNIFORM | BufferUsages::COPY_DST)?;
        let parts = dispatch.buffers.iter().chain(&dispatch.status).map(|part| {
            let size = wgpu::BufferSize::new(length(part));
            wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer: part.buffer, offset: part.offset as u64, size })
        });
        let resources = [uniform.as_entire_binding()].into_iter().chain(parts);
        let entries: Vec<_> =
            (0..).zip(resources).map(|(binding, resource)| wgpu::BindGroupEntry { binding, resource }).collect();
        guarded(self.device, "bind its buffers", || {
            self.queue.write_buffer(&uniform, 0, &bytes);
            self.device.create_bind_group(&wgpu::BindGroupDescriptor {
                label: None,
                layout: &dispatch.kernel.layout,
                entries: &entries,
            })
        })
    }

    fn collect_stamps(&mut self) -> Result<()> {
        let Some((set, count @ 1..)) = self.stamps.clone() else { return Ok(()) };
        let mut bytes = vec![0; 8 * count as usize];
        let resolved = buffer(self.device, bytes.len(), BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC)?;
        self.encoder().resolve_query_set(&set, 0..count, &resolved, 0);
        self.stamps = Some((set, 0));
        driver::Queue::read(self, Part { buffer: &resolved, offset: 0, bytes: bytes.len(), address: 0 }, &mut bytes)?;
        // The period has few digits, so it multiplies the ticks as an integer: a float would drop their low bits.
        let period = (f64::from(self.queue.get_timestamp_period()) * 65536.0) as u128;
        let ticks = bytes.as_chunks().0.iter().map(|&ticks| u128::from(u64::from_le_bytes(ticks)));
        self.marks.extend(ticks.map(|ticks| Duration::from_nanos(((ticks * period) >> 16) as u64)));
        Ok(())
    }
}

impl driver::Queue<WebGpu> for Queue {
    fn write(&mut self, to: Part, bytes: &[u8]) -> Result<()> {
        // A write takes effect before all that is submitted after it.
        self.flush()?;
        let (whole, rest) = bytes.split_at(bytes.len() / WORD * WORD);
        let last = &[rest, &[0; WORD]].concat()[..in_words(rest.len()) as usize];
        guarded(self.device, "copy to the device", || {
            self.queue.write_buffer(to.buffer, to.offset as u64, whole);
            self.queue.write_buffer(to.buffer, (to.offset + whole.len()) as u64, last);
        })
    }

    fn read(&mut self, from: Part, to: &mut [u8]) -> Result<()> {
        const ACTION: &str = "copy from the device";
        let (staging, length) =
            (holding(self.device, &mut self.download, from.bytes, BufferUsages::MAP_READ)?, in_words(from.bytes));
        self.encoder().copy_buffer_to_buffer(from.buffer, from.offset as u64, &staging, 0, length);
        self.flush()?;
        let (sender, mapped) = std::sync::mpsc::channel();
        guarded(self.device, ACTION, || {
            staging.map_async(wgpu::MapMode::Read, ..length, move |result| drop(sender.send(result)))
        })?;
        self.wait()?;
        mapped.recv().map_err(|error| cannot(ACTION, error))?.map_err(|error| cannot(ACTION, error))?;
        let copied = staging.get_mapped_range(..length).map(|view| to.copy_from_slice(&view[..from.bytes]));
        staging.unmap();
        copied.map_err(|error| cannot(ACTION, error))
    }

    fn copy(&mut self, from: Part, to: Part) -> Result<()> {
        let (mut source, mut offset, length) = (from.buffer.clone(), from.offset as u64, in_words(from.bytes));
        if from.buffer == to.buffer {
            source = holding(self.device, &mut self.stopover, from.bytes, BufferUsages::COPY_SRC)?;
            self.encoder().copy_buffer_to_buffer(from.buffer, std::mem::take(&mut offset), &source, 0, length);
        }
        self.encoder().copy_buffer_to_buffer(&source, offset, to.buffer, to.offset as u64, length);
        Ok(())
    }

    unsafe fn launch(&mut self, dispatch: Dispatch<WebGpu>) -> Result<()> {
        let head = [u64::from(dispatch.tag) << 32 | u64::from(dispatch.blocks), 0];
        let dims = dispatch.dims.iter().map(|&dim| dim as u64);
        let places = dispatch.buffers.iter().flat_map(|part| [part.address as u64, part.bytes as u64]);
        let key: Vec<_> = head.into_iter().chain(dims).chain(places).collect();
        if !self.groups.contains_key(&key) {
            if self.groups.len() >= MOST_GROUPS {
                self.forget();
            }
            self.groups.insert(key.clone(), self.bind(&dispatch, &key[..head.len() + dispatch.dims.len()])?);
        }
        let begun = self
            .pass
            .take()
            .unwrap_or_else(|| self.encoder().begin_compute_pass(&Default::default()).forget_lifetime());
        let (pass, rows) =
            (self.pass.insert(begun), dispatch.blocks.div_ceil(self.owner.limits.max_compute_workgroups_per_dimension));
        pass.set_pipeline(&dispatch.kernel.pipeline);
        pass.set_bind_group(0, &self.groups[&key], &[]);
        pass.dispatch_workgroups(dispatch.blocks.div_ceil(rows), rows, 1);
        self.pending += 1;
        if self.pending >= MOST_PENDING { self.flush() } else { Ok(()) }
    }

    fn mark(&mut self) -> Result<()> {
        if !self.device.features().contains(wgpu::Features::TIMESTAMP_QUERY) {
            return Err(Error::unsupported(format!("{} has no clock for timing kernels", self.owner.about.name))
                .help("time it on a device that has timestamp queries, or with another target"));
        }
        if matches!(self.stamps, Some((_, MOST_MARKS))) {
            self.collect_stamps()?;
        }
        let wanted = wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: MOST_MARKS };
        let make = || guarded(self.device, "time the device", || (self.device.create_query_set(&wanted), 0));
        let (set, count) = self.stamps.take().map_or_else(make, Ok)?;
        let timestamp_writes = Some(wgpu::ComputePassTimestampWrites {
            query_set: &set,
            beginning_of_pass_write_index: Some(count),
            end_of_pass_write_index: None,
        });
        let pass = self.encoder().begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
        (self.pass, self.stamps) = (Some(pass.forget_lifetime()), Some((set, count + 1)));
        Ok(())
    }

    fn take_marks(&mut self) -> Result<Vec<Duration>> {
        let collected = self.collect_stamps();
        collected.map(|()| std::mem::take(&mut self.marks)).inspect_err(|_| self.marks.clear())
    }

    fn flush(&mut self) -> Result<()> {
        guarded(self.device, RUN, || {
            (self.pass, self.pending) = (None, 0);
            self.encoder.take().map(|encoder| self.queue.submit([encoder.finish()]));
        })
    }

    fn wait(&mut self) -> Result<()> {
        // Writes wait for a submission, even an empty one.
        self.encoder();
        self.flush()?;
        guarded(self.device, RUN, || self.device.poll(wgpu::PollType::wait_indefinitely()))?
            .map(drop)
            .map_err(|error| cannot(RUN, error))
    }

    fn forget(&mut self) {
        self.groups.clear();
    }
}
