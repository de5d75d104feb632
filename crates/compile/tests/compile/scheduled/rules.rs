//! What is refused of definitions and schedules, and what they become.

use super::definitions::{BLUR, HALF_PRODUCT, PRODUCT, Subject};
use super::{Model, call, dynamic};
use custom::{Definition, Operator, Schedule, Unit};
use graph::Graph;
use hardware::{Api, Cpu, Gpu, Target};
use tensor::{DType, ErrorKind, Result, Tensor};

const CPU: Target = Target::Cpu(Cpu::AVX2);
const GPU: Target = Target::Cuda(Gpu::SM80);
const WEB: Target = Target::Portable(Api::WebGpu, Gpu::WGSL);

type Steps = fn(&mut Schedule) -> &mut Schedule;

fn instantiate(subject: &Subject, target: Target, steps: Steps) -> Result<Graph> {
    let operator = subject.operator().on_cpu("y", move |s| _ = steps(s)).on_gpu("y", move |s| _ = steps(s));
    operator.instantiate(&call(subject, [dynamic(), 2048.into(), 64.into()]), Some(target))
}

#[test]
fn illegal_steps_are_refused_with_the_reason() {
    fn tile(s: &mut Schedule, [rows, columns]: [i64; 2]) -> &mut Schedule {
        s.split("i", rows, ["io", "i"]).split("j", columns, ["jo", "j"]).reorder(&["io", "jo", "i", "j"])
    }
    let table: &[(&Subject, Target, Steps, &str)] = &[
        (&PRODUCT, CPU, |s| s.unroll("x"), r#"the loops are ["i", "j", "k"]"#),
        (&PRODUCT, CPU, |s| s.split("i", 0, ["a", "b"]), "cannot be split by 0"),
        (&PRODUCT, CPU, |s| s.split("i", 4, ["a", "j"]), r#"already a loop "j""#),
        (&PRODUCT, CPU, |s| s.unroll("k").split("k", 4, ["a", "b"]), "already been"),
        (&PRODUCT, CPU, |s| s.fuse(&["j", "k"], "a"), "not all of one kind"),
        (&PRODUCT, CPU, |s| s.reorder(&["j", "j"]), "named twice"),
        (&PRODUCT, CPU, |s| s.unroll("i"), "N rounds cannot be unrolled"),
        (&PRODUCT, CPU, |s| s.unroll("j"), "2048 copies"),
        (&PRODUCT, CPU, |s| s.vectorize("j", 6), "power of two"),
        (&PRODUCT, CPU, |s| s.vectorize("j", 8).vectorize("i", 8), "only one loop"),
        (&PRODUCT, CPU, |s| s.vectorize("k", 8), "`factor` first"),
        (&PRODUCT, CPU, |s| s.split("j", 3, ["a", "b"]).vectorize("a", 8), "not neighbours"),
        (&PRODUCT, CPU, |s| s.parallel("k"), "add to the same elements"),
        (&PRODUCT, CPU, |s| s.parallel("j"), "lies within one that is not"),
        (&PRODUCT, CPU, |s| s.factor("i"), "not one of the reduction"),
        (&PRODUCT, CPU, |s| s.bind("i", Unit::Blocks), "has no blocks"),
        (&PRODUCT, CPU, |s| s.cache("c", "i"), r#"it reads ["a", "b"]"#),
        (&PRODUCT, CPU, |s| s.reorder_layout("b", &[0, 0]), "not an order"),
        (&PRODUCT, CPU, |s| s.split_layout("b", 2, 8), "cannot be split"),
        (&PRODUCT, CPU, |s| s.compute_at("a", "i"), "no stage that it can use"),
        (&PRODUCT, CPU, |s| s.tensorize("i", "j", "k"), "no fixed size"),
        (&PRODUCT, CPU, |s| tile(s, [8, 16]).tensorize("i", "j", "k"), "does not fit 16 registers"),
        (&PRODUCT, CPU, |s| tile(s, [4, 16]).reorder(&["k", "jo"]).tensorize("i", "j", "k"), "not the innermost"),
        (&BLUR, CPU, |s| s.compute_at("edged", "i"), r#"does not read "edged""#),
        (&BLUR, CPU, |s| s.compute_at("across", "i").compute_at("edged", "j"), "before its loop"),
        (&BLUR, CPU, |s| s.split("i", 2, ["a", "b"]).tensorize("a", "b", "j"), "not a sum of products"),
        (&PRODUCT, GPU, |s| s.parallel("i"), "has no tasks"),
        (&PRODUCT, GPU, |s| s.bind("i", Unit::Threads), "cannot have N threads"),
        (&PRODUCT, GPU, |s| s.bind("j", Unit::Threads), "2048 threads"),
        (&PRODUCT, GPU, |s| s.cache("a", None), "cannot hold a box of [N, 64]"),
        (&PRODUCT, GPU, |s| s.cache("b", None), "bytes of shared memory"),
        (&PRODUCT, GPU, |s| s.reorder(&["k", "i"]), "running results"),
        (&PRODUCT, GPU, |s| s.split("k", 3, ["a", "b"]).factor("b").bind("b", Unit::Threads), "power of two"),
        (&PRODUCT, GPU, |s| tile(s, [16, 16]).tensorize("i", "j", "k"), "precision tf32"),
        (&HALF_PRODUCT, GPU, |s| tile(s, [8, 16]).tensorize("i", "j", "k"), "multiples of 16"),
        (&HALF_PRODUCT, WEB, |s| tile(s, [16, 16]).tensorize("i", "j", "k"), "which wgsl does not have"),
        (&PRODUCT, WEB, |s| s.split("j", 512, ["a", "b"]).bind("b", Unit::Threads), "at most 256"),
    ];
    for &(subject, target, steps, reason) in table {
        let error = instantiate(subject, target, steps).expect_err(reason);
        assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains(reason), "{error}\nlacks {reason}");
    }
}

#[test]
fn faulty_definitions_are_refused() {
    type Define = fn(&Definition) -> Result<()>;
    fn map<'d>(d: &'d Definition, term: fn(custom::Array<'d>, custom::Index<'d>) -> custom::Term<'d>) -> Result<()> {
        let (x, i) = (d.input("x")?, d.axis("i", 4));
        d.output(d.compute("y", &[i], term(x, i))?)
    }
    let table: &[(Define, &str)] = &[
        (|d| map(d, |x, i| x.at(&[i + 1])), "read from 1 to 4 along axis 0, whose size is 4"),
        (|d| map(d, |x, i| x.at(&[2 - i])), "read from -1 to 2"),
        (|d| map(d, |x, i| x.at(&[i / (i - 2)])), "no known bounds"),
        (|d| map(d, |x, i| x.at(&[i, i])), "gives it 2 axes"),
        (|d| map(d, |x, i| x.at(&[i]) + i.to_term()), "element types differ"),
        (|d| map(d, |x, i| x.at(&[x.at(&[i]).to_index()])), "f32 cannot be an index"),
        (|d| map(d, |x, i| x.at(&[i.to_term().to_index() + 1])), "call `to_index` last"),
        (|d| map(d, |x, i| x.at(&[(x.at(&[i]) * 9.0).cast(DType::I32).to_index()])), "out of range"),
        (|d| d.output(d.compute("y", &[], d.input("x")?.at(&[d.axis("i", 4)]))?), r#"depends on the axis "i""#),
        (|d| d.output(d.compute("y", &[d.index(2)], d.number(DType::F32, 1.0))?), "not an axis"),
        (|d| d.output(d.compute("y", &[d.axis("i", -1)], d.input("x")?.at(&[d.index(0)]))?), "negative size"),
        (|d| d.output(d.compute("y", &[], d.number(DType::F32, 1.0))?), "does not read input 0"),
        (|d| d.input("x").and(d.input("z")).map(drop), r#""z" is missing"#),
        (|d| d.input("x").map(drop), "no output"),
    ];
    for &(define, reason) in table {
        let x = Tensor::new(&[4], vec![1.0_f32; 4]).unwrap();
        let error = Operator::new("test", "Faulty", define).interpret(&[x], &[]).expect_err(reason);
        assert!(error.to_string().contains(reason), "{error}\nlacks {reason}");
    }
}

#[test]
fn a_nest_reads_back_from_its_text_and_means_its_definition() {
    let operator = BLUR.operator().on_cpu("y", |s| {
        s.split("j", 8, ["jo", "j \"inner\""]).fuse(&["i", "jo"], "task").parallel("task").vectorize("j \"inner\"", 4);
        s.compute_at("across", "task").cache("edged", None).reorder_layout("edged", &[1, 0]).unroll("j \"inner\"");
    });
    let mut model = Model::default();
    model.add("blur", &operator, &call(&BLUR, [dynamic(), 9.into(), 1.into()]), CPU, false).unwrap();
    let graph: Graph = format!("{:#}", *model.scheduled).parse().unwrap();
    assert_eq!(graph.to_string().parse::<Graph>().unwrap(), graph);
    assert!(graph.to_string().contains(r#"compute "across" at "task""#));
    model.check(|inputs| graph::interpret(&graph, inputs));
}

#[test]
fn an_unscheduled_sum_of_products_reaches_the_product_template() {
    let mut model = Model::default();
    model.add("product", &PRODUCT.operator(), &call(&PRODUCT, [dynamic(), 64.into(), 48.into()]), CPU, true).unwrap();
    let titles: Vec<_> = model.lower(CPU).plan.launches().map(|launch| launch.about.title.clone()).collect();
    assert!(titles.len() == 1 && titles[0].starts_with("matmul"), "{titles:?}");
}
