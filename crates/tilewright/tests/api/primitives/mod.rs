//! The parallel primitives against plain Rust, on seeded items. `TILEWRIGHT_SEED` gives other items and configurations.

mod calls;
mod counting;
mod moving;
#[cfg(any(feature = "hip", feature = "opencl", feature = "webgpu"))]
mod queues;
mod reducing;
mod teams;
mod trial;

use hardware::Gpu;
use tilewright::Target;
use trial::{Device, Trial};

/// Lengths up to the first take a team for each row, and those up to the second the forms for long rows.
const CLASSES: [usize; 2] = [1 << 10, 1 << 22];

/// Each class with its default configurations, and the long one with `others` more at random.
fn check(family: fn(&mut Trial), device: Device, others: u64) {
    family(&mut Trial::new(device, CLASSES[0], 0));
    (0..=others).for_each(|attempt| family(&mut Trial::new(device, CLASSES[1], attempt)));
}

macro_rules! families {
    ($($module:ident::$family:ident),*) => {
        families!(@on cpu, "compiles many kernels", Device::Real(Target::Cpu), 1, $($module::$family),*);
        families!(@on width_32, "slow", Device::Simulated(Gpu::SM90), 2, $($module::$family),*);
        families!(@on width_64, "slow", Device::Simulated(Gpu::GFX90A), 1, $($module::$family),*);
        families!(@on no_subgroups, "slow", Device::Simulated(Gpu::WGSL), 0, $($module::$family),*);
        #[cfg(feature = "opencl")]
        families!(@on opencl, "needs a device", Device::Real(Target::OpenCl), 0, $($module::$family),*);
        #[cfg(feature = "webgpu")]
        families!(@on webgpu, "needs a device", Device::Real(Target::WebGpu), 0, $($module::$family),*);
        families!(@on on_card, "needs a card", Device::Real(Target::Cuda), 1, $($module::$family),*);
    };
    (@on $name:ident, $why:literal, $device:expr, $others:literal, $($module:ident::$family:ident),*) => {
        mod $name {
            use super::*;
            $(#[test]
            #[ignore = $why]
            fn $family() {
                check($module::$family, $device, $others);
            })*
        }
    };
}

families!(
    reducing::reductions,
    reducing::scans,
    reducing::runs,
    reducing::segments,
    moving::key_sorts,
    moving::pair_sorts,
    moving::merge_sorts,
    moving::segment_sorts,
    moving::top_few,
    moving::selections,
    moving::copies,
    counting::histograms,
    teams::collectives
);

/// What a plain `cargo test` has time for.
#[test]
fn the_cores_work() {
    for device in [Device::Real(Target::Cpu), Device::Simulated(Gpu::SM90), Device::Simulated(Gpu::GFX90A)] {
        let mut trial = Trial::new(device, 1 << 18, 0).briefly();
        reducing::ordered_scan(&mut trial);
        moving::float_pairs(&mut trial, true);
    }
}
