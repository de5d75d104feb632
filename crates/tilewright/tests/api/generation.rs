//! Generation from the tiny decoders that `bench/llama.py` writes, against the interpreter on the same files.

use crate::options;
use generate::{Batch, Limits, Stream};
use graph::Graph;
use std::path::Path;
use tilewright::compiler::Goal;
use tilewright::{ErrorKind, Generator, GeneratorOptions, Options, Precision, Sampling, Target, Tensor, Tokenizer};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../cli/tests/cases/decoder");
const PROMPTS: [&[u8]; 3] = [b"a", b"The quick brown fox jumps over", b"over a dog"];

fn open(file: &str) -> onnx::Model {
    onnx::Model::open(Path::new(FOLDER).join(file)).unwrap()
}

fn tokens(text: &[u8]) -> Vec<u32> {
    text.iter().map(|&byte| byte.into()).collect()
}

fn up_to(max_tokens: usize) -> Sampling {
    let mut sampling = Sampling::default();
    (sampling.max_tokens, sampling.ignore_end) = (max_tokens, true);
    sampling
}

/// Each token from `first` on must be the likeliest, or nearly, when the model takes them all at once with no past.
#[track_caller]
fn assert_greedy(graph: &Graph, tokens: &[u32], first: usize, tolerance: f32) {
    let row = |elements: Vec<i64>| Tensor::new(&[1, tokens.len()], elements).unwrap();
    let input = |port: &graph::Port| match port.name.as_str() {
        "input_ids" => row(tokens.iter().map(|&token| token.into()).collect()),
        "attention_mask" => row(vec![1; tokens.len()]),
        "position_ids" => row((0..tokens.len() as i64).collect()),
        _ => Tensor::new::<f32>(&[1, 2, 0, 8], Vec::new()).unwrap(),
    };
    let outputs = graph::interpret(graph, &graph.inputs().iter().map(input).collect::<Vec<_>>()).unwrap();
    let logits = outputs[0].elements::<f32>().unwrap();
    assert!(first < tokens.len());
    for (position, logits) in (1..tokens.len()).zip(logits.chunks(outputs[0].shape()[2])).skip(first - 1) {
        let shortfall = logits.iter().copied().fold(f32::MIN, f32::max) - logits[tokens[position] as usize];
        assert!(shortfall <= tolerance, "token {position} of {tokens:?} is {shortfall} below the likeliest");
    }
}

#[test]
fn sequences_that_come_and_go_follow_the_model() {
    let cache = tempfile::tempdir().unwrap();
    for file in ["model.onnx", "grouped.onnx", "counting.onnx"] {
        let (mut sizes, graph) = (GeneratorOptions::default(), open(file).import(&Default::default()).unwrap());
        (sizes.model, sizes.chunk, sizes.cache_tokens) = (Some(file.into()), 12, Some(176));
        let mut options = options(cache.path());
        options.without_variants = file != "model.onnx";
        let mut generator = Generator::open(FOLDER, &sizes, &options).unwrap();
        let mut started = Vec::new();
        for prompt in PROMPTS {
            started.push((generator.add(&tokens(prompt), &up_to(20)).unwrap(), prompt.len()));
            (0..4).for_each(|_| drop(generator.step().unwrap()));
        }
        let (parent, length) = (started[1].0, generator.tokens(started[1].0).unwrap().len());
        started.push((generator.fork(parent, &[33], &up_to(12)).unwrap(), length + 1));
        for (prompt, cause) in [(60, "the cache is full"), (64, "context of 64")] {
            assert!(generator.add(&vec![1; prompt], &up_to(9)).unwrap_err().message().contains(cause));
        }
        generator.trim(parent, 25).unwrap();
        generator.extend(parent, &tokens(b"!!"), &up_to(20)).unwrap();
        started[1].1 = 27;
        while !generator.is_idle() {
            generator.step().unwrap();
        }
        for (sequence, first) in started {
            assert_greedy(&graph, generator.tokens(sequence).unwrap(), first, 1e-4);
            generator.remove(sequence).unwrap();
        }
        assert_eq!(generator.free_tokens(), 176);
    }
}

fn on_cuda(cache: &Path, arch: &str, precision: Precision) -> Options {
    let mut options = options(cache);
    (options.target, options.arch, options.precision) = (Some(Target::Cuda), Some(arch.into()), precision);
    options
}

const LIMITS: Limits = Limits { context: 64, batch: 3, chunk: 16 };

#[test]
fn cuda_kernels_follow_the_model_in_the_simulator() {
    let cache = tempfile::tempdir().unwrap();
    for (file, arch, precision) in [("model.onnx", "sm_90", Precision::F16), ("grouped.onnx", "sm_80", Precision::F32)]
    {
        let (model, options) = (open(file), on_cuda(cache.path(), arch, precision));
        let Goal { target, narrow, choices, .. } = Goal::new(&options).unwrap();
        let imported = tilewright::decoder::import(&model, &options, LIMITS, narrow).unwrap();
        let graph = compile::optimize_choosing(imported.graph, &target, narrow, &choices).unwrap();
        let variants = compile::optimize_variants(&imported.variants, &target, narrow, &choices).unwrap();
        let lowered = compile::lower_variants(graph, &variants, &target, &choices).unwrap();
        let (plan, weights) = (lowered.plan.clone(), lowered.packed_weights().unwrap());
        assert_reads_pools_in_place(&plan);

        // Kernels cannot go to another thread, so the batch does.
        let (ask, asked) = std::sync::mpsc::channel();
        let (answer, answered) = std::sync::mpsc::channel();
        let run =
            Box::new(move |inputs: &[Tensor]| ask.send(inputs.to_vec()).map(|()| answered.recv().unwrap()).unwrap());
        let mut batch = Batch::new(tilewright::decoder::decoder(&plan, LIMITS, 96, true, run).unwrap(), Vec::new());
        let generating = std::thread::spawn(move || {
            let sequences = PROMPTS.map(|prompt| batch.add(&tokens(prompt), &up_to(4)).unwrap());
            while !batch.is_idle() {
                batch.step().unwrap();
            }
            sequences.map(|sequence| batch.tokens(sequence).unwrap().to_vec())
        });
        let (kernels, mut context) =
            (Vec::from_iter(lowered.kernels.iter().map(|k| &k.ir)), simulator::Context::default());
        for inputs in asked {
            let outputs = context.run(&plan, &kernels, &weights, &inputs, target.gpu().unwrap().into());
            answer.send(outputs.map(|mut outputs| outputs.swap_remove(0))).unwrap();
        }
        let graph = model.import(&Default::default()).unwrap();
        for (tokens, prompt) in generating.join().unwrap().iter().zip(PROMPTS) {
            assert_greedy(&graph, tokens, prompt.len(), if narrow.is_some() { 0.05 } else { 1e-4 });
        }
    }
}

/// In each of the three variants, each of the four pools meets one kernel that writes it and one attention.
fn assert_reads_pools_in_place(plan: &plan::Plan) {
    let is_pool = |argument: &&plan::Argument| plan.buffers[argument.buffer as usize].home == plan::Home::Heap;
    let uses = plan.launches().flat_map(|launch| launch.buffers.iter().filter(is_pool).map(|_| &launch.about.title));
    let uses: Vec<_> = uses.collect();
    let count = |kind: &str| uses.iter().filter(|title| title.starts_with(kind)).count();
    assert_eq!([count("scatter"), count("attention"), uses.len()], [12, 12, 24], "{uses:?}");
}

#[test]
#[ignore = "needs NVRTC"]
fn paged_kernels_compile_in_nvrtc() {
    let cache = tempfile::tempdir().unwrap();
    let options = on_cuda(cache.path(), "sm_90", Precision::F16);
    assert_reads_pools_in_place(
        tilewright::decoder::cached_engine(&open("model.onnx"), &options, LIMITS).unwrap().plan(),
    );
}

#[test]
fn text_goes_through_the_template_and_streams_in_whole_characters() {
    let tokenizer = Tokenizer::open(FOLDER).unwrap();
    let expected = [tokens(b"USER: {{ 1 }}"), vec![256], tokens(b"\n> ")].concat();
    assert_eq!(tokenizer.chat(&[("user", "{{ 1 }}")]).unwrap(), expected);
    let (all, mut stream) = (tokenizer.encode("añb€€€c").unwrap(), Stream::after(1));
    let pieces: Vec<_> = (2..=all.len()).map(|end| stream.advance(&tokenizer, &all[..end], false).unwrap()).collect();
    assert_eq!(pieces, ["", "ñ", "b", "", "", "€", "", "", "€", "", "", "€", "c"]);
}

#[test]
fn other_models_are_refused() {
    let (cache, mut sizes) = (tempfile::tempdir().unwrap(), GeneratorOptions::default());
    sizes.model = Some(Path::new(crate::DIGITS).join("model.onnx"));
    let error = Generator::open(FOLDER, &sizes, &options(cache.path())).unwrap_err();
    assert_eq!((error.kind(), error.message()), (ErrorKind::Unsupported, "generation cannot feed input \"image\""));
}
