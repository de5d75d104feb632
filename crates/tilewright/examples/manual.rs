//! The Rust examples of the README and of `docs/`, with what they leave out. `conformance/examples.py` checks that each
//! stands here as it does there, and runs this in a folder of small models.

use tilewright::custom::{Definition, Operator, Schedule, Unit};
use tilewright::primitives::{Combine, Order, Primitive, Runner};
use tilewright::{DType, DeviceMemory, DeviceTensor, Engine, Model, Options, Result, Target, Tensor, Weights};

fn main() -> Result<()> {
    readme()?;
    onnx(Options::default())?;
    blas()?;
    generation()?;
    custom_operators()?;
    teams()?;
    primitives(Options::default())?;
    if cfg!(feature = "opencl") {
        queues(on(Target::OpenCl))?;
    }
    if std::env::args().any(|argument| argument == "--card") { on_card() } else { Ok(()) }
}

fn on(target: Target) -> Options {
    let mut options = Options::default();
    options.target = Some(target);
    options
}

fn read(path: &str) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|error| tilewright::Error::io("read", path.as_ref(), error))
}

fn readme() -> Result<()> {
    use tilewright::{Engine, Options, Tensor};

    let engine = Engine::compile("examples/digits/model.onnx", &Options::default())?;
    let image = Tensor::new(&[1, 1, 8, 8], vec![0.5_f32; 64])?;
    let outputs = engine.run(&[("image", image)])?;
    println!("{:?}", outputs[0].elements::<f32>()?);
    assert!((outputs[0].elements::<f32>()?.iter().sum::<f32>() - 1.0).abs() < 1e-5);
    Ok(())
}

fn onnx(options: Options) -> Result<()> {
    let (bytes, data) = (read("external/model.onnx")?, read("external/model.onnx.data")?);
    let weights = Weights::default().with_file("model.onnx.data", data);
    let model = Model::from_bytes(bytes, &weights)?; // or Model::open(path)
    for problem in model.check(&options).problems {
        eprintln!("{}: {}", problem.code, problem.reason);
    }
    let engine = Engine::from_model(&model, &options)?;
    assert_eq!(engine.run(&[("x", Tensor::new(&[2, 6], vec![1.0_f32; 12])?)])?[0].shape(), [2, 5]);
    Ok(())
}

fn blas() -> Result<()> {
    use tilewright::{Blas, Gemm, Options};

    let (a, b) = (Tensor::new(&[1, 2], vec![1.0_f32, 2.0])?, Tensor::new(&[1, 2], vec![3.0_f32, 4.0])?);
    let c = Tensor::new(&[1, 1], vec![0.5_f32])?;
    let mut blas = Blas::new(&Options::default())?;
    let d = blas.gemm(&Gemm::new(a, b).transposed(false, true).scaled(2.0).plus(1.0, c))?; // 2 A Bᵀ + C
    assert_eq!(*d.elements::<f32>()?, [22.5]);
    Ok(())
}

fn generation() -> Result<()> {
    use tilewright::{Generator, GeneratorOptions, Options, Sampling};

    let mut generator = Generator::open("smollm2", &GeneratorOptions::default(), &Options::default())?;
    let prompt = generator.tokenizer().chat(&[("user", "Why is the sky blue?")])?;
    let sequence = generator.add(&prompt, &Sampling::default())?;
    while !generator.is_idle() {
        generator.step()?.iter().for_each(|token| print!("{}", token.text));
    }
    println!("\n{:.1} tokens/s", generator.speed(sequence)?.tokens_per_second);
    Ok(())
}

fn product(d: &Definition) -> Result<()> {
    let (a, b) = (d.input("a")?, d.input("b")?);
    let ([rows, depth], [length, columns]) = (a.sizes()?, b.sizes()?);
    d.require_equal(depth, length)?;
    let (i, j, k) = (d.axis("i", rows), d.axis("j", columns), d.axis("k", depth));
    d.output(d.sum("c", &[i, j], &[k], a.at(&[i, k]) * b.at(&[k, j]))?)
}

fn custom_operators() -> Result<()> {
    const SIZE: usize = 1024;
    fn vectors(s: &mut Schedule) {
        let lanes = s.lanes();
        s.reorder(&["i", "k", "j"]).vectorize("j", lanes);
    }
    fn registers(s: &mut Schedule) {
        let lanes = s.lanes();
        let width = s.registers() / 8 * lanes;
        s.split("i", 6, ["tiles", "i"]).split("j", width, ["panels", "j"]);
        s.reorder(&["panels", "tiles", "k", "i", "j"]).parallel("panels");
        s.vectorize("j", lanes).unroll("i").unroll("j");
    }
    fn tensorized(s: &mut Schedule) {
        let width = s.registers() / 8 * s.lanes();
        s.split("i", 6, ["tiles", "i"]).split("j", width, ["panels", "j"]);
        s.reorder(&["panels", "tiles", "k", "i", "j"]).parallel("panels");
        s.split_layout("b", 1, width).reorder_layout("b", &[1, 0, 2]).tensorize("i", "j", "k");
    }

    let ones = |shape: &[usize]| Tensor::new(shape, vec![1.0_f32; shape.iter().product()]);
    let weights = Weights::default().with_tensor("w", ones(&[SIZE, SIZE])?).with_tensor("bias", ones(&[SIZE])?);
    let model = Model::from_bytes(read("examples/custom/layer.onnx")?, &weights)?;
    for schedule in [vectors as fn(&mut Schedule), registers, tensorized] {
        let mut options = Options::default();
        options.shapes.insert("x".into(), vec![6, SIZE]);
        options.operators.push(Operator::new("com.example", "Product", product).on_cpu("c", schedule));
        let engine = Engine::from_model(&model, &options)?;
        assert!(engine.run(&[("x", ones(&[6, SIZE])?)])?[0].elements::<f32>()?.iter().all(|&y| y == 1025.0));
    }

    let narrow = |d: &Definition| {
        let (a, b) = (d.input("a")?, d.input("b")?);
        let (i, j, k) = (d.axis("i", a.shape()[0]), d.axis("j", b.shape()[1]), d.axis("k", a.shape()[1]));
        let [a, b] = [a.at(&[i, k]), b.at(&[k, j])].map(|factor| factor.cast(DType::F16).cast(DType::F32));
        d.output(d.sum("c", &[i, j], &[k], a * b)?)
    };
    let mut options = on(Target::Cuda);
    options.arch = Some("sm_80".into());
    options.shapes.insert("x".into(), vec![64, SIZE]);
    options.operators.push(Operator::new("com.example", "Product", narrow).on_gpu("c", |s| {
        s.split("i", 64, ["block rows", "i"]).split("i", 32, ["warp rows", "i"]);
        s.split("j", 64, ["block columns", "j"]).split("j", 32, ["warp columns", "j"]).split("k", 32, ["steps", "k"]);
        s.reorder(&["block rows", "block columns", "warp rows", "warp columns", "steps", "i", "j", "k"]);
        s.bind("block rows", Unit::Blocks).bind("block columns", Unit::Blocks);
        s.bind("warp rows", Unit::Warps).bind("warp columns", Unit::Warps);
        s.cache("a", "steps").cache("b", "steps").tensorize("i", "j", "k");
    }));
    let problems = model.check(&options).problems;
    assert!(problems.is_empty(), "{problems:?}");
    Ok(())
}

fn teams() -> Result<()> {
    let nucleus = Operator::new("com.example", "Nucleus", |d| {
        let x = d.input("x")?; // [rows, 512]
        let team = d.teams(x.shape()[0], 128, 4)?;
        let weight = x.at(&[team.row(), team.position()]).exp();
        let [sorted, origin] = team.sort(&Order::descending(), [weight, team.position().to_term()])?;
        let [before] = team.exclusive_scan(&Combine::sum(), [sorted])?;
        let [total] = team.reduce(&Combine::sum(), [sorted])?;
        let [nucleus] = team.scatter(origin, [before.lt(total * 0.9)])?;
        d.output(team.store([("nucleus", nucleus)])?[0])
    });
    let logits = Tensor::new(&[1, 512], (0..512).map(|at| if at == 7 { 20.0_f32 } else { 0.0 }).collect())?;
    let kept = nucleus.interpret(&[logits], &[])?;
    assert!(kept[0].bytes().iter().enumerate().all(|(at, &is_kept)| (is_kept == 1) == (at == 7)));
    Ok(())
}

fn primitives(options: Options) -> Result<()> {
    use tilewright::primitives::{Combine, Order, Primitive, Runner};

    let (keys, values) = (Tensor::new(&[3], vec![1.0_f32, 3.0, -2.0])?, Tensor::new(&[3], vec![4.0_f32, 5.0, 6.0])?);
    let mut sort = Runner::new(Primitive::sort(Order::descending()), &options)?;
    let [keys, values] = &sort.run(&[keys, values])?[..] else { unreachable!() };

    let positive = Primitive::select(|[x]| !x.le(0.0));
    let dot = Primitive::reduce(Combine::sum()).transformed(|[x, y]| [x * y]);
    let recurrence = Primitive::inclusive_scan(Combine::new([1.0, 0.0], |[a, b], [c, d]| [a * c, b * c + d]));
    for (primitive, wanted) in [(positive, &[5.0, 4.0][..]), (dot, &[7.0]), (recurrence, &[5.0, 9.0, -12.0])] {
        let outputs = Runner::new(primitive, &options)?.run(&[keys.clone(), values.clone()])?;
        assert_eq!(*outputs[outputs.len() - 1].elements::<f32>()?, *wanted);
    }
    Ok(())
}

fn queues(options: Options) -> Result<()> {
    let keys = Tensor::new(&[3], vec![4_u32, 1, 2])?;
    let queue = tilewright::primitives::queue(&options)?;
    let mut sort = Runner::on(&queue, Primitive::sort(Order::ascending()), &options)?;
    let mut sums = Runner::on(&queue, Primitive::inclusive_scan(Combine::sum()), &options)?;
    let (x, y) = (queue.upload(&keys)?, queue.allocate(keys.bytes().len())?);
    sort.submit(&[(&x, DType::U32, keys.shape())], &[&y], None)?;
    sums.submit(&[(&y, DType::U32, keys.shape())], &[&x], None)?;
    let result = x.read(DType::U32, keys.shape())?;
    assert_eq!(*result.elements::<u32>()?, [1, 3, 7]);
    Ok(())
}

#[rustfmt::skip]
fn on_card() -> Result<()> {
    use cudarc::driver::{CudaContext, DevicePtr};

    let engine = Engine::compile("model.onnx", &on(Target::Cuda))?;
    let own = CudaContext::new(0).and_then(|card| card.new_stream()).expect("the engine has opened the card");
    let [image_memory, digit_memory] = [8 * 64, 8 * 10].map(|length| own.alloc_zeros::<f32>(length).expect("they are small"));
    let ([image_pointer, digit_pointer], stream) = ([&image_memory, &digit_memory].map(|x| x.device_ptr(&own).0), own.cu_stream().cast());
    #[allow(clippy::undocumented_unsafe_blocks, reason = "the memory and the stream are the primary context's, and outlive the run")]
    {
        let mut context = engine.device_context();
        let image = DeviceTensor::new(image_pointer, DType::F32, &[8, 1, 8, 8]);
        let digit = DeviceMemory::new(digit_pointer, 8 * 10 * 4);
        let shapes = unsafe { context.enqueue(&[("image", image)], &[digit], stream) }?;
        // More work on the same stream may read the result at once.
        context.synchronize()?; // reports an index that was out of range
        assert_eq!(shapes, [[8, 10]]);
    }
    Ok(())
}
