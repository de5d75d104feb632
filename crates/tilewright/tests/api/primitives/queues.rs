//! Primitives on buffers that stay on a device of HIP, OpenCL or WebGPU.

use super::trial::{Trial, list, one};
use tilewright::DType::{I32, I64, U32};
use tilewright::primitives::{Buffer, Combine, Order, Primitive, Queue, Runner, queue};
use tilewright::{Result, Target};

const LENGTH: usize = 1000;
const BYTES: usize = 4 * LENGTH;

fn runner(queue: &Queue, primitive: Primitive) -> Result<Runner> {
    Runner::on(queue, primitive, &Trial::options(Target::Cpu))
}

fn words() -> Vec<u32> {
    let mut rng = fastrand::Rng::with_seed(1);
    (0..LENGTH).map(|_| rng.u32(..1000)).collect()
}

/// The running sums of the sorted [`words`].
fn sums() -> Vec<u32> {
    let mut sums = words();
    sums.sort_unstable();
    (1..LENGTH).for_each(|at| sums[at] += sums[at - 1]);
    sums
}

/// Two primitives with one workspace. Nothing waits between them, and the buffer between them is dropped at once.
fn sort_and_scan(queue: &Queue, from: &Buffer, to: &Buffer) -> Result<()> {
    let mut sort = runner(queue, Primitive::sort(Order::ascending()))?.for_lengths_up_to(1 << 14);
    let mut scan = runner(queue, Primitive::inclusive_scan(Combine::sum()))?.for_lengths_up_to(1 << 14);
    let types = [(U32, &[LENGTH][..])];
    let workspace = queue.allocate(sort.workspace_bytes(&types)?.max(scan.workspace_bytes(&types)?))?;
    let sorted = queue.allocate(BYTES)?;
    let too_small = sort.submit(&[(from, U32, &[LENGTH])], &[&sorted], Some(&queue.allocate(1)?));
    assert!(too_small.unwrap_err().message().contains("workspace"));
    assert_eq!(sort.submit(&[(from, U32, &[LENGTH])], &[&sorted], Some(&workspace))?, [[LENGTH]]);
    scan.submit(&[(&sorted, U32, &[LENGTH])], &[to], Some(&workspace)).map(drop)
}

fn buffers_stay_on(target: Target) -> Result<()> {
    let (queue, other) = (queue(&Trial::options(target))?, queue(&Trial::options(target))?);
    let (x, y, count) = (queue.upload(&list(words()))?, queue.allocate(BYTES)?, queue.allocate(8)?);
    sort_and_scan(&queue, &x, &y)?;
    assert_eq!(y.read(U32, &[LENGTH])?, list(sums()));

    let mut select = runner(&queue, Primitive::select(|[x]| x.lt(100)))?;
    for length in [LENGTH, 0, 77] {
        let kept: Vec<_> = words().into_iter().take(length).filter(|&word| word < 100).collect();
        select.submit(&[(&x, U32, &[length])], &[&count, &y], None)?;
        assert_eq!((count.read(I64, &[])?, y.read(U32, &[kept.len()])?), (one(kept.len() as i64), list(kept)));
    }
    assert_eq!(select.run(&[list([500_u32, 5])])?, [one(1_i64), list([5_u32])]);
    let mut refusal = |length, outputs: &[&Buffer]| select.submit(&[(&x, U32, &[length])], outputs, None).unwrap_err();
    let mut refusals = vec![
        (refusal(LENGTH + 1, &[&count, &y]), "its buffer has 4000"),
        (refusal(LENGTH, &[&count]), "for 1 outputs"),
        (refusal(LENGTH, &[&y, &count]), "its memory has 8"),
        (refusal(LENGTH, &[&count, &x]), "given twice"),
        (refusal(LENGTH, &[&y, &y]), "given twice"),
        (count.read(I64, &[2]).unwrap_err(), "its buffer has 8"),
        (queue.allocate(usize::MAX).unwrap_err(), "past the limit"),
    ];
    // A device of WebGPU has only one queue.
    if target != Target::WebGpu {
        refusals.push((refusal(LENGTH, &[&other.allocate(8)?, &y]), "another queue's"));
    }
    for (error, cause) in refusals {
        assert!(error.to_string().contains(cause) && error.remedy().is_some(), "{error}");
    }

    let (mut copy, destination) = (runner(&queue, Primitive::copy_ranges())?, queue.upload(&list([7_u32; 4]))?);
    let mut copy_in_place = |range: [i32; 3]| {
        let range = range.map(|number| queue.upload(&list([number])).unwrap());
        let mut inputs: Vec<_> = range.iter().map(|number| (number, I32, &[1][..])).collect();
        inputs.extend([(&destination, U32, &[4][..]), (&x, U32, &[LENGTH])]);
        copy.submit(&inputs, &[&destination], None)?;
        copy.synchronize()
    };
    assert!(copy_in_place([0, 9, 1]).unwrap_err().to_string().contains("range"));
    destination.write(&list([7_u32; 4]))?;
    copy_in_place([5, 1, 2])?;
    assert_eq!(destination.read(U32, &[4])?, list([7, words()[5], words()[6], 7]));
    Ok(())
}

#[cfg(feature = "hip")]
#[test]
#[ignore = "needs a card"]
fn buffers_stay_on_an_amd_card() -> Result<()> {
    buffers_stay_on(Target::Hip)
}

#[cfg(feature = "opencl")]
#[test]
#[ignore = "needs a device"]
fn buffers_stay_on_opencl() -> Result<()> {
    buffers_stay_on(Target::OpenCl)
}

#[cfg(feature = "webgpu")]
#[test]
#[ignore = "needs a device"]
fn buffers_stay_on_webgpu() -> Result<()> {
    buffers_stay_on(Target::WebGpu)
}

/// The device has only the limits that WebGPU promises.
#[cfg(feature = "webgpu")]
#[test]
#[ignore = "needs a device"]
fn the_callers_own_device_of_webgpu_serves() -> Result<()> {
    use tilewright::primitives::wgpu::{self, BufferUsages as Usage};
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle());
    let adapter = pollster::block_on(instance.request_adapter(&Default::default())).unwrap();
    let (device, own) = pollster::block_on(adapter.request_device(&Default::default())).unwrap();
    let make = |size, usage| {
        device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false })
    };
    let (usage, queue) = (Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST, Queue::from_wgpu(&device, &own));
    let [x, y, staging] = [usage, usage, Usage::MAP_READ | Usage::COPY_DST].map(|usage| make(BYTES as u64, usage));
    own.write_buffer(&x, 0, list(words()).bytes());
    sort_and_scan(&queue, &queue.wgpu_buffer(&x)?, &queue.wgpu_buffer(&y)?)?;
    let mut encoder = device.create_command_encoder(&Default::default());
    encoder.copy_buffer_to_buffer(&y, 0, &staging, 0, BYTES as u64);
    own.submit([encoder.finish()]);
    staging.map_async(wgpu::MapMode::Read, .., |mapped| mapped.unwrap());
    device.poll(wgpu::PollType::wait_indefinitely()).unwrap();
    assert_eq!(*staging.get_mapped_range(..).unwrap(), *list(sums()).bytes());
    for unfit in [make(20, usage), make(16, Usage::STORAGE)] {
        assert!(queue.wgpu_buffer(&unfit).unwrap_err().remedy().is_some_and(|help| help.contains("multiple of 16")));
    }

    let columns = |rows: [u32; 3]| (0..9).map(move |field| list(rows.map(|row| row + 10 * field)));
    let (fields, sorted): (Vec<_>, Vec<_>) = (columns([3, 1, 2]).collect(), columns([1, 2, 3]).collect());
    for order in [Order::ascending(), Order::by(|[a], [b]| a.lt(b))] {
        let mut sort = runner(&queue, Primitive::sort(order.clone()))?.for_lengths_up_to(1 << 22);
        assert_eq!(sort.run(&fields)?, sorted);
        let mut sort = runner(&queue, Primitive::sort_segments(order))?.for_lengths_up_to(1 << 22);
        assert_eq!(sort.run(&[&[list([0, 3])], &fields[..]].concat())?, sorted);
    }
    Ok(())
}

#[cfg(feature = "opencl")]
#[test]
#[ignore = "needs a device"]
fn the_callers_own_queue_of_opencl_serves() -> Result<()> {
    use std::ffi::c_void;
    use std::ptr::null_mut;
    type Handle = *mut c_void;
    const OUT_OF_ORDER: u64 = 1;
    const COPY_FROM_HOST: u64 = 1 << 5;

    let name = std::path::Path::new(&std::env::var_os("TILEWRIGHT_OPENCL").unwrap_or_default()).join("libOpenCL.so.1");
    let (none, mut words, mut sums_got) = (null_mut::<c_void>(), words(), vec![0_u32; LENGTH]);
    // SAFETY: the types are those of OpenCL's header, and each object outlives its uses, since none is released.
    unsafe {
        let loader = Box::leak(Box::new(libloading::Library::new(name).unwrap()));
        macro_rules! call {
            ($name:ident($($argument:expr => $type:ty),*) -> $result:ty) => {
                loader.get::<unsafe extern "C" fn($($type),*) -> $result>(stringify!($name)).unwrap()($($argument),*)
            };
        }
        let (mut platform, mut device) = (none, none);
        call!(clGetPlatformIDs(1 => u32, &mut platform => *mut Handle, none => Handle) -> i32);
        call!(clGetDeviceIDs(platform => Handle, u32::MAX.into() => u64, 1 => u32, &mut device => *mut Handle, none => Handle) -> i32);
        let [context, other] = [(); 2].map(|()| {
            call!(clCreateContext(none => Handle, 1 => u32, &device => *const Handle, none => Handle, none => Handle, none => Handle) -> Handle)
        });
        let [own, unordered] = [0, OUT_OF_ORDER].map(|flags| {
            call!(clCreateCommandQueue(context => Handle, device => Handle, flags => u64, none => Handle) -> Handle)
        });
        let [x, y, foreign] = [context, context, other].map(|context| {
            let from = words.as_mut_ptr();
            call!(clCreateBuffer(context => Handle, COPY_FROM_HOST => u64, BYTES => usize, from => *mut u32, none => Handle) -> Handle)
        });
        let queue = Queue::from_opencl(own)?;
        sort_and_scan(&queue, &queue.opencl_buffer(x)?, &queue.opencl_buffer(y)?)?;
        let to = sums_got.as_mut_ptr();
        call!(clEnqueueReadBuffer(
            own => Handle, y => Handle, 1 => u32, 0 => usize, BYTES => usize, to => *mut u32, 0 => u32, none => Handle, none => Handle
        ) -> i32);
        assert!(Queue::from_opencl(unordered).unwrap_err().message().contains("out of order"));
        assert!(queue.opencl_buffer(foreign).unwrap_err().message().contains("another context's"));
    }
    assert_eq!(sums_got, sums());
    Ok(())
}
