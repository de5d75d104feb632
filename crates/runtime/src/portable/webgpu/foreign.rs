//! The caller's device and buffers.

use super::WebGpu;
use crate::portable::resident::{Buffer, Line, Queue};
use std::sync::{Mutex, PoisonError};
use tensor::{Error, Result};

impl Queue {
    /// Work goes to your own queue, and so lies in order with what you submit. The device stays open until the process ends.
    pub fn from_wgpu(device: &wgpu::Device, queue: &wgpu::Queue) -> Self {
        static KNOWN: Mutex<Vec<&'static WebGpu>> = Mutex::new(Vec::new());
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        let opened = (device.clone(), queue.clone());
        let found = known.iter().find(|known| known.open().is_ok_and(|known| *known == opened)).copied();
        let device = found.unwrap_or_else(|| {
            let own =
                WebGpu { opened: Ok(opened).into(), ..WebGpu::new(&device.adapter_info(), device.limits(), None) };
            known.push(Box::leak(own.into()));
            known[known.len() - 1]
        });
        Line { device, stream: () }.into_queue()
    }

    /// A buffer of the queue's device, with the usages `STORAGE`, `COPY_SRC` and `COPY_DST` and a multiple of 16 bytes.
    pub fn wgpu_buffer(&self, buffer: &wgpu::Buffer) -> Result<Buffer> {
        let (usage, bytes) = (buffer.usage(), usize::try_from(buffer.size()).unwrap_or(usize::MAX));
        if !usage.contains(super::USAGE) || !bytes.is_multiple_of(super::queue::WIDEST_UNIT) {
            return Err(Error::invalid(format!("the buffer has {bytes} bytes and {usage:?}"))
                .help("create it with a multiple of 16 bytes, and with STORAGE, COPY_SRC and COPY_DST"));
        }
        self.adopt::<WebGpu>(buffer.clone(), bytes)
    }
}
