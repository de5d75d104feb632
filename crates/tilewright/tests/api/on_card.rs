//! The CUDA runtime. The models are within the program, so that it can be taken to a machine with a card.

use cudarc::driver::{CudaContext, CudaSlice, CudaStream, DevicePtr};
use std::sync::Arc;
use tilewright::{Blas, DType, DeviceMemory, DeviceTensor, Engine, ErrorKind, Gemm, Target, Tensor};

const DIGITS: &[u8] = include_bytes!("../../../../examples/digits/model.onnx");
/// Gives the `rows` of `x`, and the positions of the elements of `x` that are not zero.
const LOOKUP: &[u8] = include_bytes!("../../../cli/tests/data/lookup.onnx");

fn compile(model: &[u8]) -> Engine {
    let folder = tempfile::tempdir().unwrap();
    let (mut options, path) = (super::options(folder.path()), folder.path().join("model.onnx"));
    options.target = Some(Target::Cuda);
    std::fs::write(&path, model).unwrap();
    Engine::compile(path, &options).unwrap()
}

fn images(count: usize, seed: usize) -> Tensor {
    Tensor::new(&[count, 1, 8, 8], (0..count * 64).map(|at| ((at + seed) * 37 % 17) as f32 / 16.0).collect()).unwrap()
}

fn address<T>(memory: &CudaSlice<T>, stream: &Arc<CudaStream>) -> u64 {
    memory.device_ptr(stream).0
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn threads_and_shapes_share_one_engine() {
    let engine = &compile(DIGITS);
    let run = |count, seed| engine.run(&[("image", images(count, seed))]).unwrap().remove(0);
    std::thread::scope(|scope| {
        for seed in 0..4 {
            scope.spawn(move || {
                let all = run(80, seed);
                // More shapes than a context keeps graphs for; each is launched, then made a graph, then replayed.
                for count in (0..80).chain([3, 500, 3, 0, 3]).flat_map(|count| [count; 3]) {
                    let (got, common) = (run(count, seed), count.min(80) * 40);
                    assert_eq!((got.shape(), &got.bytes()[..common]), (&[count, 10][..], &all.bytes()[..common]));
                }
            });
        }
    });
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn a_bad_index_is_reported_and_sizes_follow_the_data() {
    let engine = compile(LOOKUP);
    let run = |filled: usize, row: i64| {
        let x = Tensor::new(&[300, 4], (1..=1200).map(|at| if at <= filled { at as f32 } else { 0.0 }).collect());
        engine.run(&[("x", x.unwrap()), ("rows", Tensor::new(&[2], vec![0, row]).unwrap())])
    };
    for filled in [8, 8, 0, 1200, 8, 9] {
        let error = run(filled, 300).unwrap_err();
        assert!(error.kind() == ErrorKind::Invalid && error.message().contains("300"), "{error}");
        let outputs = run(filled, 1).unwrap();
        let picked: Vec<_> = (1..=8).map(|at| if filled == 0 { 0.0 } else { at as f32 }).collect();
        let found: Vec<_> = (0..filled as i64).map(|at| at / 4).chain((0..filled as i64).map(|at| at % 4)).collect();
        assert_eq!(outputs, [Tensor::new(&[2, 4], picked).unwrap(), Tensor::new(&[2, filled], found).unwrap()]);
    }
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn runs_on_the_callers_memory_and_streams() {
    let (engine, card) = (compile(DIGITS), CudaContext::new(0).unwrap());
    let (mut context, streams) = (engine.device_context(), [(); 2].map(|()| card.new_stream().unwrap()));
    let mut buffers = streams.each_ref().map(|stream| [5 * 64, 50].map(|length| stream.alloc_zeros(length).unwrap()));
    for (seed, side) in [0, 0, 0, 1, 1, 0, 1, 1].into_iter().enumerate() {
        let (stream, [input, output], given) = (&streams[side], &mut buffers[side], images(5, seed));
        stream.memcpy_htod(&given.elements::<f32>().unwrap()[..], input).unwrap();
        let mut enqueue = |shift, bytes| {
            let image = DeviceTensor::new(address(input, stream) + shift, DType::F32, given.shape());
            let room = DeviceMemory::new(address(output, stream), bytes);
            // SAFETY: the memory and the stream are the primary context's, and outlive the runs that are not refused.
            unsafe { context.enqueue(&[("image", image)], &[room], stream.cu_stream().cast()) }
        };
        if seed == 7 {
            assert!(enqueue(4, 200).unwrap_err().message().contains("multiple of 16"));
            assert!(enqueue(0, 196).unwrap_err().message().contains("takes 200 bytes"));
        }
        assert_eq!(enqueue(0, 200).unwrap(), [[5, 10]]);
        let got = stream.clone_dtoh(output).unwrap();
        context.synchronize().unwrap();
        assert_eq!(Tensor::new(&[5, 10], got).unwrap(), engine.run(&[("image", given)]).unwrap()[0]);
    }
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn a_product_runs_on_the_callers_memory() {
    let (folder, card) = (tempfile::tempdir().unwrap(), CudaContext::new(0).unwrap());
    let (mut options, stream) = (super::options(folder.path()), card.new_stream().unwrap());
    options.target = Some(Target::Cuda);
    let (mut blas, values) = (Blas::new(&options).unwrap(), (0..96 * 40).map(|at| (at % 7) as f32).collect::<Vec<_>>());
    let [a, result] = [&values[..], &[0.0; 96 * 96]].map(|values| stream.clone_htod(values).unwrap());
    let on_device = |memory, shape: &[usize]| DeviceTensor::new(address(memory, &stream), DType::F32, shape);
    let alphas = [2.0_f32, -3.0].map(|alpha| (alpha, stream.clone_htod(&[alpha]).unwrap()));
    for (alpha, factor) in alphas.iter().cycle().take(6) {
        let gemm = Gemm::new(on_device(&a, &[96, 40]), on_device(&a, &[96, 40])).transposed(false, true);
        let (gemm, room) =
            (gemm.scaled(on_device(factor, &[])), DeviceMemory::new(address(&result, &stream), 96 * 96 * 4));
        // SAFETY: the memory and the stream are the primary context's, and outlive the run.
        assert_eq!(unsafe { blas.enqueue_gemm(&gemm, room, stream.cu_stream().cast()) }.unwrap(), [96, 96]);
        let rows = || values.chunks(40);
        let dot = |a: &[f32], b: &[f32]| alpha * a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
        let expected: Vec<_> = rows().flat_map(|a| rows().map(move |b| dot(a, b))).collect();
        assert_eq!(stream.clone_dtoh(&result).unwrap(), expected);
    }
}
