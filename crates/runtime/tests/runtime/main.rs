mod allocations;
mod plans;
mod stages;

use plan::{Action, CodeKind, Home, Plan};
use plans::*;
use std::hint::black_box;
use tensor::DType::{F32, I64};
use tensor::{Element, ErrorKind, Expr, Result, Tensor};

fn vector<T: Element>(elements: &[T]) -> Tensor {
    Tensor::new(&[elements.len()], elements.to_vec()).unwrap()
}

fn only<T: Element>(outputs: Result<Vec<Tensor>>) -> Vec<T> {
    outputs.unwrap()[0].elements().unwrap().into()
}

/// `x` times the repeated weights, `repeats` times over into the arena, and times the weights again.
fn scaling(repeats: usize) -> Plan {
    let n = || symbol("n");
    let buffers = [Home::Input(0), Home::Arena { offset: formula(256_i64) }, Home::Output(0)];
    let buffers = buffers.into_iter().map(|home| buffer(home, n() * 4)).chain([weights()]).collect();
    let multiply = |from, to| launch("multiply", &[from, 3, to], &[3_i64.into()], n());
    let mut actions = vec![multiply(0, 1); repeats];
    actions.push(multiply(1, 2));
    plan(vec![port("x", F32, &[n()])], port("y", F32, &[n()]), buffers, actions)
}

fn check_scaling(context: &mut tilewright_runtime::Context, n: usize) {
    let x: Vec<_> = (0..n).map(|i| (i + n) as f32).collect();
    let expected: Vec<_> = x.iter().zip(WEIGHTS.iter().cycle()).map(|(x, w)| x * w * w).collect();
    assert_eq!(only::<f32>(context.run(&[vector(&x)])), expected);
}

#[test]
fn one_engine_serves_several_threads_and_shapes() {
    let engine = load(&scaling(3), 4);
    std::thread::scope(|scope| {
        for caller in 0..3 {
            let mut context = engine.context();
            scope.spawn(move || (0..200).for_each(|run| check_scaling(&mut context, (run * 37 + caller) % 1001)));
        }
    });
}

#[test]
fn shapes_already_seen_allocate_only_the_output() {
    let count = |repeats| {
        let mut context = load(&scaling(repeats), 2).context();
        let inputs = [900, 7].map(|n| [("x", vector(&vec![1.0_f32; n]))]);
        let mut run_both = || inputs.iter().for_each(|input| drop(context.run_named(input, None).unwrap()));
        run_both();
        allocations::during(run_both) / 2
    };
    assert_eq!(count(1), count(50));
    // The list of outputs, and the one output's elements, their owner and its shape twice.
    assert!(count(1) <= 5);
}

#[test]
fn an_outputs_memory_is_used_again_only_once_it_is_dropped() {
    let mut context = load(&scaling(1), 1).context();
    let mut run = |x: f32| context.run(&[vector(&[x; 500])]).unwrap().remove(0);
    let (kept, dropped) = (run(1.0), run(2.0));
    let address = dropped.bytes().as_ptr();
    drop(dropped);
    assert_eq!(run(3.0).bytes().as_ptr(), address);
    drop(context);
    assert_eq!(kept.elements::<f32>().unwrap()[0], 4.0);
}

#[test]
fn an_unaligned_input_is_read() {
    let bytes = bytes::Bytes::from([[0].as_slice(), &1.5_f32.to_le_bytes()].concat()).slice(1..);
    let x = Tensor::from_bytes(F32, &[1], bytes).unwrap();
    assert_eq!(only::<f32>(load(&scaling(1), 1).context().run(&[x])), [6.0]);
}

#[test]
fn kernels_flush_denormals_and_the_caller_does_not() {
    let tiny = f32::MIN_POSITIVE / 8.0;
    assert_eq!(only::<f32>(load(&scaling(1), 3).context().run(&[vector(&[tiny; 999])])), [0.0; 999]);
    assert_eq!((black_box(tiny) * 2.0).to_bits(), tiny.to_bits() * 2);
}

#[test]
fn wrong_inputs_are_named_with_a_remedy() {
    let mut plan = scaling(1);
    plan.derived.push((id("k"), formula(symbol("n") * 2)));
    plan.inputs.push(port("z", F32, &[symbol("k") + 1, 1_i64.into()]));
    let too_short = Action::Require { nonnegative: formula(symbol("n") - 1), message: "x is empty".into() };
    plan.steps.splice(..0, steps(vec![too_short]));
    let mut context = load(&plan, 1).context();
    let floats = |shape: &[usize]| Tensor::new(shape, vec![1.0_f32; shape.iter().product()]).unwrap();
    let (x, z) = (|n| ("x", floats(&[n])), |rows, columns| ("z", floats(&[rows, columns])));
    for (inputs, cause, remedy) in [
        (vec![x(1), ("Z", floats(&[]))], "no input named \"Z\"", "\"z\" (f32[k + 1, 1])"),
        (vec![x(1)], "\"z\" is missing", "\"x\" (f32[n])"),
        (vec![x(1), x(1)], "\"x\" is given twice", "\"z\""),
        (vec![("x", vector(&[1_i64])), z(3, 1)], "is i64[1], but the model takes f32[n]", "from i64 to f32"),
        (vec![("x", floats(&[1, 1])), z(3, 1)], "2 axes instead of 1", "reshape"),
        (vec![x(1001), z(3, 1)], "n must be from 0 to 1000", "--dim n="),
        (vec![x(2), z(3, 1)], "axis 0 must have size 5", "resize"),
        (vec![x(1), z(3, 2)], "axis 1 must have size 1", "--shape"),
        (vec![x(0), z(1, 1)], "x is empty", "shapes"),
    ] {
        let error = context.run_named(&inputs, None).unwrap_err();
        assert!(error.message().contains(cause) && error.remedy().unwrap().contains(remedy), "{error}");
    }
    assert_eq!(only::<f32>(context.run_named(&[z(3, 1), x(1)], None)), [4.0]);
}

#[test]
fn the_first_bad_index_is_reported_and_the_context_lives_on() {
    let n = || symbol("n");
    let buffers = vec![weights(), buffer(Home::Input(0), n() * 8), buffer(Home::Output(0), n() * 4)];
    let gather = launch("gather", &[0, 1, 2], &[3_i64.into()], n());
    let plan = plan(vec![port("at", I64, &[n()])], port("y", F32, &[n()]), buffers, vec![gather]);
    let mut context = load(&plan, 3).context();
    let error = context.run(&[vector(&(0..1000_i64).collect::<Vec<_>>())]).unwrap_err();
    assert_eq!(error.message(), "node \"a{}b\": index 3 is out of range");
    assert_eq!(only::<f32>(context.run(&[vector(&[2_i64, 0])])), [5.0, 2.0]);
}

#[test]
fn the_scratch_header_is_zero_at_each_launch_and_kept_between_tasks() {
    let count = launch("count", &[0], &[8192_i64.into()], 500_i64.into());
    let output = port("y", I64, &[500_i64.into()]);
    let plan = plan(vec![], output, vec![buffer(Home::Output(0), 4000_i64)], vec![count.clone(), count]);
    assert!(only::<i64>(load(&plan, 1).context().run(&[])).into_iter().eq(0..500));
    let shared = only::<i64>(load(&plan, 4).context().run(&[]));
    assert!(shared[0] == 0 && shared.iter().all(|&earlier| earlier < 500));
}

#[test]
fn a_loop_grows_a_buffer_to_a_length_that_is_read_back() {
    let (k, i) = (symbol("k"), symbol("i"));
    let define = |value: Expr| Action::Define { symbol: id("i"), value: formula(value) };
    let store = |value| steps(vec![launch("store", &[1], &[i.clone(), value], Expr::ONE)]);
    let odd = formula(i.modulo(2_i64));
    let body = vec![Action::If { nonzero: odd, then: store(&i * -1), otherwise: store(&i * &i) }, define(&i + 1)];
    let actions = vec![
        Action::ReadBack { symbol: id("k"), buffer: 0, dtype: tensor::DType::I64 },
        define(Expr::ZERO),
        Action::While { nonzero: formula(&k - &i), body: steps(body) },
        Action::Copy { from: 1, to: 2, bytes: formula(&k * 8) },
    ];
    let buffers = vec![buffer(Home::Input(0), 8_i64), buffer(Home::Heap, &i * 8 + 8), buffer(Home::Output(0), &k * 8)];
    let plan = plan(vec![port("k", I64, &[Expr::ONE])], port("y", I64, &[k]), buffers, actions);
    let mut context = load(&plan, 2).context();
    for k in [0_i64, 300, 3] {
        let mut timings = Vec::new();
        let expected: Vec<_> = (0..k).map(|i| if i % 2 == 1 { -i } else { i * i }).collect();
        assert_eq!(only::<i64>(context.run_named(&[("k", vector(&[k]))], Some(&mut timings))), expected);
        assert!(timings.iter().map(|timing| timing.launch).eq((0..k as usize).map(|i| 1 - i % 2)));
    }
    assert_eq!(context.run(&[vector(&[-1_i64])]).unwrap_err().message(), "k is -1, but must be from 0 to 1000");
}

#[test]
fn too_much_memory_is_an_error() {
    let mut plan = scaling(1);
    plan.arena_bytes = formula((symbol("n") - 3) * (1_i64 << 55) + 512);
    let mut context = load(&plan, 1).context();
    let error = context.run(&[vector(&[1.0_f32; 4])]).unwrap_err();
    assert!(error.kind() == ErrorKind::Environment && error.message().contains("out of memory"), "{error}");
    check_scaling(&mut context, 3);
}

#[test]
fn a_buffer_beyond_its_memory_is_not_used() {
    let mut plan = scaling(1);
    plan.buffers[3].home = Home::Weights { offset: 260 };
    assert_eq!(load(&plan, 1).context().run(&[vector(&[1.0_f32])]).unwrap_err().kind(), ErrorKind::Internal);
}

#[test]
fn each_engine_runs_its_own_code() {
    let run = |operator| {
        let code = compile(&include_str!("kernels.c").replace("] * F32", operator));
        let engine = load_with(&scaling(1), &code, 1).unwrap();
        (only::<f32>(engine.context().run(&[vector(&[8.0_f32])])), engine)
    };
    let (sum, _kept) = run("] + F32");
    assert_eq!([sum, run("] - F32").0, run("] / F32").0], [[12.0], [4.0], [2.0]]);
}

#[test]
fn code_for_another_cpu_is_refused() {
    let mut code = compile("");
    code.kind = CodeKind::Cpu { family: std::env::consts::ARCH.into(), features: vec!["avx1024".into()] };
    assert!(load_with(&scaling(1), &code, 1).err().unwrap().message().contains("avx1024"));
}
