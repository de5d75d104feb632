//! WebGPU through `wgpu`, on Vulkan, Metal or Direct3D 12. The WGSL dialect of `codegen` describes the bindings.

mod foreign;
mod queue;

use super::driver::{Driver, Image, load_each};
use super::{Adapter, limits};
use crate::Limits;
use hardware::{Api, Gpu};
use pollster::block_on;
use std::sync::OnceLock;
use tensor::{Error, Result};
use wgpu::{BufferUsages, DeviceType};

const USAGE: BufferUsages = BufferUsages::STORAGE.union(BufferUsages::COPY_SRC).union(BufferUsages::COPY_DST);

pub(super) struct WebGpu {
    about: Adapter,
    /// `None` if the caller opened the device.
    adapter: Option<wgpu::Adapter>,
    limits: wgpu::Limits,
    opened: OnceLock<Result<(wgpu::Device, wgpu::Queue)>>,
}

pub(super) struct Kernel {
    pipeline: wgpu::ComputePipeline,
    layout: wgpu::BindGroupLayout,
}

fn cannot(action: &str, cause: impl std::fmt::Display) -> Error {
    let cause = cause.to_string();
    let lines: Vec<_> = cause.lines().map(str::trim).filter(|line| !line.is_empty()).take(12).collect();
    Error::environment(format!("WebGPU cannot {action}: {}", lines.join("\n  ")))
        .help("check the device's driver and its free memory")
}

/// Catches what `wgpu` reports while `work` runs, which would otherwise be a panic.
fn guarded<T>(device: &wgpu::Device, action: &str, work: impl FnOnce() -> T) -> Result<T> {
    use wgpu::ErrorFilter::{Internal, OutOfMemory, Validation};
    let scopes = [Validation, Internal, OutOfMemory].map(|filter| device.push_error_scope(filter));
    let result = work();
    let errors: Vec<_> = scopes.into_iter().rev().filter_map(|scope| block_on(scope.pop())).collect();
    errors.first().map_or(Ok(result), |error| Err(cannot(action, error)))
}

fn buffer(device: &wgpu::Device, bytes: usize, usage: BufferUsages) -> Result<wgpu::Buffer> {
    let descriptor = wgpu::BufferDescriptor { label: None, size: bytes as u64, usage, mapped_at_creation: false };
    guarded(device, &format!("allocate {bytes} bytes"), || device.create_buffer(&descriptor))
}

impl WebGpu {
    fn new(info: &wgpu::AdapterInfo, limits: wgpu::Limits, adapter: Option<wgpu::Adapter>) -> Self {
        let about = Adapter {
            api: Api::WebGpu,
            name: format!("{} through {:?}", info.name, info.backend),
            arch: Gpu::WGSL.name.into(),
            largest_buffer: usize::try_from(limits.max_buffer_size).unwrap_or(usize::MAX),
        };
        Self { about, adapter, limits, opened: OnceLock::new() }
    }

    /// It asks for the adapter's own limits, which are often far above those that WebGPU promises.
    fn open(&self) -> Result<&(wgpu::Device, wgpu::Queue)> {
        let request = || {
            let adapter = self.adapter.as_ref().expect("a device without an adapter is open");
            let required_features = adapter.features() & wgpu::Features::TIMESTAMP_QUERY;
            let wanted = wgpu::DeviceDescriptor {
                required_features,
                required_limits: self.limits.clone(),
                ..Default::default()
            };
            block_on(adapter.request_device(&wanted)).map_err(|error| cannot("open the device", error))
        };
        self.opened.get_or_init(request).as_ref().map_err(Error::clone)
    }

    fn load_one(&self, image: &Image) -> Result<Kernel> {
        let (count, most) =
            (image.buffers as u32 + u32::from(image.has_checks), self.limits.max_storage_buffers_per_shader_stage);
        if count > most {
            return Err(Error::unsupported(format!("it binds {count} buffers, and {} allows {most}", self.about.name))
                .help("use another device or target"));
        }
        let entry = |binding| {
            let ty = if binding == 0 {
                wgpu::BufferBindingType::Uniform
            } else {
                wgpu::BufferBindingType::Storage { read_only: false }
            };
            let ty = wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None };
            wgpu::BindGroupLayoutEntry { binding, visibility: wgpu::ShaderStages::COMPUTE, ty, count: None }
        };
        let (entries, device) = (&(0..=count).map(entry).collect::<Vec<_>>(), &self.open()?.0);
        let module = wgpu::ShaderModuleDescriptor {
            label: None,
            source: wgpu::ShaderSource::Wgsl(String::from_utf8_lossy(image.bytes)),
        };
        // SAFETY: an engine is trusted as a program is. Its kernels end, and check the indices that come from data.
        let compile = || unsafe { device.create_shader_module_trusted(module, wgpu::ShaderRuntimeChecks::unchecked()) };
        let module = &guarded(device, "compile it", compile)?;
        guarded(device, "compile it", || {
            let layout = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries });
            let groups = wgpu::PipelineLayoutDescriptor { bind_group_layouts: &[Some(&layout)], ..Default::default() };
            let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: None,
                layout: Some(&device.create_pipeline_layout(&groups)),
                module,
                entry_point: Some(image.name),
                compilation_options: wgpu::PipelineCompilationOptions {
                    constants: &[],
                    zero_initialize_workgroup_memory: false,
                },
                cache: None,
            });
            Kernel { pipeline, layout }
        })
    }
}

impl Driver for WebGpu {
    type Buffer = wgpu::Buffer;
    type Kernel = Kernel;
    /// A device has one.
    type Stream = ();
    type Queue = queue::Queue;

    fn all() -> Result<&'static [Self]> {
        static ALL: OnceLock<Vec<WebGpu>> = OnceLock::new();
        Ok(ALL.get_or_init(|| {
            let plain = wgpu::InstanceDescriptor::new_without_display_handle();
            let wanted = wgpu::InstanceDescriptor { flags: wgpu::InstanceFlags::empty(), ..plain }.with_env();
            let backends = wanted.backends;
            let mut adapters = block_on(wgpu::Instance::new(wanted).enumerate_adapters(backends));
            let order = [DeviceType::Cpu, DeviceType::Other, DeviceType::VirtualGpu, DeviceType::IntegratedGpu];
            adapters.sort_by_key(|adapter| order.iter().rev().position(|kind| *kind == adapter.get_info().device_type));
            adapters
                .into_iter()
                .map(|adapter| Self::new(&adapter.get_info(), adapter.limits(), Some(adapter)))
                .collect()
        }))
    }

    fn adapter(&self) -> &Adapter {
        &self.about
    }

    fn allocate(&self, bytes: usize) -> Result<wgpu::Buffer> {
        buffer(&self.open()?.0, bytes, USAGE)
    }

    fn load(&self, images: &[Image]) -> Result<Vec<Kernel>> {
        load_each(images, |image| self.load_one(image))
    }

    fn stream(&self) -> Result<()> {
        Ok(())
    }

    fn queue_on(&'static self, (): ()) -> Result<queue::Queue> {
        queue::Queue::new(self)
    }

    fn measure_limits(&'static self) -> Result<Limits> {
        limits::probe(self, include_str!("probe.wgsl"))
    }
}
