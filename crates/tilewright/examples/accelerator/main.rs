//! Gives a model's dense layers to a simulated accelerator: `cargo run --example accelerator`.

mod device;

use device::{CAPACITY, Counters, Unit};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use tilewright::offload::{Call, Claim, Device, Library, Operation, Pattern, Routine};
use tilewright::{DType, Engine, Options, Result, Tensor};

struct Accelerator(Arc<Counters>);

impl Library for Accelerator {
    fn name(&self) -> &str {
        "accelerator"
    }

    /// One matrix of `f32` weights that fits, with a bias or none. The engine's own kernels add any activation, and
    /// copy an input whose rows are not dense.
    fn claim(&self, pattern: &Pattern) -> Option<Claim> {
        let (Device::Cpu, Operation::Product, [input, weights]) =
            (pattern.device, &pattern.operation, &pattern.inputs[..])
        else {
            return None;
        };
        let accepts = pattern.operands().all(|operand| operand.dtype == DType::F32)
            && weights.is_constant
            && weights.sizes[0] == 1
            && weights.sizes[1] * weights.sizes[2] <= CAPACITY
            && input.strides[2] == 1
            && (pattern.scale, &pattern.addend, pattern.activation) == (1.0, &None, None);
        accepts.then(Claim::default)
    }

    /// The weights are constant, so they go to the device once.
    unsafe fn prepare(&self, pattern: &Pattern, call: &Call) -> Result<Box<dyn Routine>> {
        let (weights, start) = (&pattern.inputs[1], call.inputs[1].cast::<f32>());
        // SAFETY: `upload` stays within the sizes that it is given.
        let weight = |k, column| unsafe { *start.add(k * weights.strides[1] + column * weights.strides[2]) };
        let unit = Unit::upload(&self.0, [weights.sizes[1], weights.sizes[2]], weight);
        Ok(Box::new(Layer { unit, pattern: pattern.clone(), counters: self.0.clone() }))
    }
}

struct Layer {
    unit: Unit,
    pattern: Pattern,
    counters: Arc<Counters>,
}

impl Routine for Layer {
    unsafe fn run(&mut self, call: &Call) -> Result<()> {
        let (input, output) = (&self.pattern.inputs[0], &self.pattern.output);
        let (depth, columns) = (input.sizes[2], output.sizes[2]);
        let mut sums = vec![0.0; columns];
        for row in 0..output.sizes[1] {
            // SAFETY: the rows and the bias are dense, and lie within their operands.
            unsafe {
                match self.pattern.bias {
                    Some(_) => sums.copy_from_slice(std::slice::from_raw_parts(call.bias.cast(), columns)),
                    None => sums.fill(0.0),
                }
                let given = std::slice::from_raw_parts(call.inputs[0].cast::<f32>().add(row * input.strides[1]), depth);
                self.unit.accumulate(&self.counters, given, &mut sums);
                call.output.cast::<f32>().add(row * output.strides[1]).copy_from(sums.as_ptr(), columns);
            }
        }
        Ok(())
    }
}

/// Runs the model in `examples/digits` with and without the accelerator. Gives the sum of the differences.
fn compare(mut options: Options, counters: &Arc<Counters>, runs: usize) -> Result<f32> {
    let model = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits/model.onnx");
    let plain = Engine::compile(model, &options)?;
    options.libraries.push(Arc::new(Accelerator(counters.clone())));
    options.force_libraries = true;
    let offloaded = Engine::compile(model, &options)?;

    let mut difference = 0_f32;
    for run in 0..runs {
        let pixels = (0..3 * 64).map(|pixel| ((pixel * 7 + run) % 11) as f32 / 10.0).collect();
        let inputs = [("image", Tensor::new(&[3, 1, 8, 8], pixels)?)];
        let (wanted, got) = (plain.run(&inputs)?, offloaded.run(&inputs)?);
        let (wanted, got) = (wanted[0].elements::<f32>()?, got[0].elements::<f32>()?);
        difference += wanted.iter().zip(got.iter()).map(|(a, b)| (a - b).abs()).sum::<f32>();
    }
    Ok(difference)
}

fn main() -> Result<()> {
    let counters = Arc::default();
    let difference = compare(Options::default(), &counters, 1)?;
    let [uploads, cycles] = [&counters.uploads, &counters.cycles].map(|counter| counter.load(Ordering::Relaxed));
    println!("{uploads} layers took {cycles} cycles, and the outputs differ by {difference:e} in all");
    Ok(())
}

#[test]
fn the_accelerator_gives_the_engines_answer_and_keeps_its_weights() {
    let (folder, mut options) = (tempfile::tempdir().unwrap(), Options::default());
    options.cache_dir = Some(folder.path().into());
    let [[uploads, cycles], thrice] = [1, 3].map(|runs| {
        let counters = Arc::default();
        assert!(compare(options.clone(), &counters, runs).unwrap() < 1e-4);
        [&counters.uploads, &counters.cycles].map(|counter| counter.load(Ordering::Relaxed))
    });
    assert!(cycles > 0);
    assert_eq!(thrice, [uploads, 3 * cycles]);
}
