//! The instruction sets that multiply several narrow factors in each lane.

use super::{WORK, build, guarded, load};
use crate::cases::{Batch, Family};
use hardware::Cpu;
use tensor::DType;

/// Batches with the name of the words that some of their kernels must multiply.
fn batches(cpu: Cpu, count: u64) -> Vec<(Batch, String)> {
    let bytes = cpu.byte_dots.iter().flat_map(|bytes| {
        [Family::QUANTISED, Family::QUANTISED_NETWORK]
            .map(|family| (family.batch(DType::F32, WORK, 0..count), format!("{bytes}x4")))
            .into_iter()
            .chain([(Family::BLOCK_WEIGHTS.batch(DType::F32, WORK, 0..2 * count), "u4/".into())])
    });
    let floats = [Family::DENSE_LAYER, Family::CONV, Family::CONV_LAYER].into_iter().filter(|_| cpu.has_bf16_dots);
    bytes.chain(floats.map(|family| (family.batch(DType::BF16, WORK / 8, 0..count), "bf16x2".into()))).collect()
}

fn check(cpu: Cpu, count: u64) {
    for (batch, words) in batches(cpu, count) {
        let engine = build(&batch.graph, cpu, 0);
        assert!(engine.plan().launches().any(|launch| launch.about.title.contains(&words)), "{}: no {words}", cpu.name);
        if cpu.runs_here() {
            let mut context = load(&batch.graph, cpu, 0);
            batch.check(|inputs| context.run(inputs));
        }
    }
}

/// Without the instructions, the same kernels multiply lane by lane.
#[test]
fn words_give_right_answers_on_any_cpu() {
    let plain = super::native_cpus().next().unwrap();
    check(Cpu { byte_dots: Some(DType::U8), has_bf16_dots: true, ..plain }, 4);
}

#[test]
fn attention_in_words_gives_right_answers_on_any_cpu() {
    let cpu = Cpu { has_bf16_dots: true, ..super::native_cpus().next().unwrap() };
    let launcher = guarded::Launcher::new(cpu);
    for family in [Family::ATTENTION, Family::BANDED_ATTENTION, Family::HEADS] {
        let batch = family.batch(DType::BF16, WORK / 8, 0..4);
        let engine = build(&batch.graph, cpu, 0);
        batch.check(|inputs| launcher.run(&engine, inputs));
    }
}

/// So does the matrix unit, between guard pages.
fn check_matrix_unit(count: u64) {
    let plain = super::native_cpus().next().unwrap();
    let cpu = Cpu { name: plain.name, family: plain.family, features: plain.features, extensions: &[], ..Cpu::AMX };
    let launcher = guarded::Launcher::new(cpu);
    let mut titles = Vec::new();
    for (batch, _) in batches(cpu, count) {
        let engine = build(&batch.graph, cpu, 0);
        titles.extend(engine.plan().launches().map(|launch| launch.about.title.clone()));
        batch.check(|inputs| launcher.run(&engine, inputs));
    }
    titles.retain(|title| title.contains(" matrix_"));
    for parts in [["conv", "bf16x2"], ["matmul", "bf16x2"], ["", "u8x4"]] {
        assert!(titles.iter().any(|title| parts.iter().all(|part| title.contains(part))), "no {parts:?} in {titles:?}");
    }
}

#[test]
#[ignore = "takes half a minute"]
fn the_matrix_unit_in_plain_c() {
    check_matrix_unit(4);
}

#[test]
#[ignore = "takes minutes"]
fn long() {
    check_matrix_unit(40);
}

/// Compiles for each set of this machine's family, and runs those that it has.
#[test]
#[ignore = "takes a minute"]
fn each_dot_instruction() {
    let own = Cpu::ALL.iter().filter(|cpu| cpu.byte_dots.is_some() && cpu.family == std::env::consts::ARCH);
    own.for_each(|cpu| check(*cpu, if cpu.runs_here() { 24 } else { 3 }));
}

#[test]
#[ignore = "needs aarch64-linux-gnu-gcc and qemu-aarch64"]
fn neon() {
    [Family::QUANTISED, Family::QUANTISED_NETWORK]
        .into_iter()
        .for_each(|family| guarded::check(family, Cpu::NEON_DOT, 0..6));
}
