//! Groups of launches on threads of their own, and excerpts.

use crate::plans::*;
use crate::{allocations, only, vector};
use plan::{Home, Plan, Stage};
use tensor::DType::{F32, I64};
use tilewright_runtime::{Excerpt, Rig};

/// The square of `x` times the weights twice, beside a gather from the weights; then the product of both.
fn forked() -> Plan {
    let n = || symbol("n");
    let arena = |part: i64| buffer(Home::Arena { offset: formula(part * 4096) }, n() * 4);
    let (x, at, y) =
        (buffer(Home::Input(0), n() * 4), buffer(Home::Input(1), n() * 8), buffer(Home::Output(0), n() * 4));
    let actions = vec![
        launch("multiply", &[0, 0, 3], &[n()], n()),
        launch("multiply", &[3, 2, 4], &[3_i64.into()], n()),
        launch("gather", &[2, 1, 5], &[3_i64.into()], n()),
        launch("multiply", &[4, 5, 6], &[n()], n()),
    ];
    let inputs = vec![port("x", F32, &[n()]), port("at", I64, &[n()])];
    let mut plan =
        plan(inputs, port("y", F32, &[n()]), vec![x, at, weights(), arena(0), arena(1), arena(2), y], actions);
    plan.arena_bytes = formula(3 * 4096_i64);
    plan.stages.list = vec![Stage { groups: vec![0..2, 2..3], most_tasks: 100 }];
    plan
}

fn feed(n: usize, index: i64) -> [(&'static str, tensor::Tensor); 2] {
    [("x", vector(&Vec::from_iter((0..n).map(|i| i as f32)))), ("at", vector(&vec![index; n]))]
}

#[test]
fn a_stage_gives_its_answer_and_its_errors_at_any_size_on_any_threads() {
    for threads in 1..=3 {
        let mut context = load(&forked(), threads).context();
        for n in [0, 1, 2, 100, 101, 900].repeat(20) {
            let (expected, mut timings) = ((0..n).map(|i| (i * i) as f32 * WEIGHTS[i % 3] * WEIGHTS[1]), Vec::new());
            assert_eq!(only::<f32>(context.run_named(&feed(n, 1), Some(&mut timings))), expected.collect::<Vec<_>>());
            for (earlier, later) in [(0, 1), (1, 3), (2, 3)] {
                assert!(timings[earlier].start + timings[earlier].duration <= timings[later].start);
            }
            assert!(context.run_named(&feed(n + 1, 7), None).unwrap_err().message().contains("index 7"));
        }
        let inputs = feed(50, 0);
        assert!(allocations::during(|| drop(context.run_named(&inputs, None))) <= 5);
    }
}

#[test]
fn a_group_has_one_thread_unless_it_has_grown() {
    let count = |buffer| launch("count", &[buffer], &[8192_i64.into()], symbol("n"));
    let buffers =
        vec![buffer(Home::Arena { offset: formula(0_i64) }, symbol("n") * 8), buffer(Home::Output(0), symbol("n") * 8)];
    let mut plan =
        plan(vec![port("x", F32, &[symbol("n")])], port("y", I64, &[symbol("n")]), buffers, vec![count(0), count(1)]);
    plan.arena_bytes = formula(8000_i64);
    plan.stages.list = vec![Stage { groups: vec![0..1, 1..2], most_tasks: 900 }];
    let mut context = load(&plan, 2).context();
    for _ in 0..50 {
        assert!(only::<i64>(context.run(&[vector(&[0.0_f32; 900])])).into_iter().eq(0..900));
    }
    let mut timings = Vec::new();
    context.run_named(&[("x", vector(&[0.0_f32; 901]))], Some(&mut timings)).unwrap();
    assert!(timings[0].start + timings[0].duration <= timings[1].start);
}

#[test]
fn a_malformed_stage_is_refused() {
    for groups in [vec![], vec![0..1, 2..3], vec![0..2, 2..5], vec![0..2, 2..2]] {
        let mut plan = forked();
        plan.stages.list[0].groups = groups;
        assert!(load_with(&plan, &compile(""), 1).err().unwrap().message().contains("a stage is malformed"));
    }
}

#[test]
fn a_rig_repeats_launches_on_the_memory_of_its_run() {
    let mut rig = Rig::new(load(&forked(), 2), &feed(40, 2)).unwrap();
    let mut time =
        |launches: &[(usize, Vec<usize>)]| rig.time(&Excerpt { launches: launches.into(), stages: vec![] }, 3);
    assert_eq!(time(&[(3, vec![]), (2, vec![0])]).unwrap().len(), 3);
    assert!(time(&[(4, vec![])]).is_err() && time(&[(0, vec![0])]).is_err());
}
