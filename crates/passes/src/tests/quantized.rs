use super::{assert_agree, parse, sample_inputs};
use crate::quantized::{Blocks, Bytes, Layers, Level, keep_blocks, keep_integers, weights_to_nibbles};
use graph::{Graph, Op};
use tensor::DType;

const LAYERS: &str = "graph(%x: f32[5, 256], %A: f32[256, 96], %B: f32[96, 8]) {
    %a: f32[5, 96] = matmul %x, %A
    %h: f32[5, 96] = abs %a
    %y: f32[5, 8] = matmul %h, %B
    return %y
}";

fn products(graph: &Graph) -> impl Iterator<Item = graph::Value> {
    graph.values().filter(|&value| *graph.op(value) == Op::MatMul)
}

#[test]
fn each_level_is_as_close_as_its_digits_allow() {
    let (graph, mut layers) = (parse(LAYERS), Layers::new(parse(LAYERS)));
    let inputs = sample_inputs(&graph);
    assert_eq!(layers.observe(&graph::interpret(&layers.probe().unwrap(), &inputs).unwrap()[0]), None);
    for (level, dtype, tolerance) in
        [(Level::Half, DType::F16, 2e-3), (Level::Shorts, DType::I32, 5e-4), (Level::Bytes, DType::I32, 2e-2)]
    {
        let codings: Vec<_> = layers.list.iter().map(|layer| layers.coding(layer, level)).collect();
        let lowered = keep_integers(&layers.lowered(&codings).unwrap(), Bytes::Signed).unwrap();
        assert_eq!(products(&lowered).map(|product| lowered.dtype(product)).collect::<Vec<_>>(), [dtype; 2]);
        assert_agree(&graph, &lowered, &inputs, tolerance);
    }
}

#[test]
fn attention_takes_only_its_own_level() {
    let text = "graph(%q: f32[2, 5, 8], %k: f32[2, 7, 8], %v: f32[2, 7, 4]) {
        %y: f32[2, 5, 4] = attention %q, %k, %v scale 0.25
        return %y
    }";
    let (graph, mut layers) = (parse(text), Layers::new(parse(text)));
    let inputs = sample_inputs(&graph);
    layers.observe(&graph::interpret(&layers.probe().unwrap(), &inputs).unwrap()[0]);
    for (level, dtype) in [(Level::Bytes, DType::F32), (Level::Brain, DType::BF16)] {
        let lowered = layers.lowered(&[layers.coding(&layers.list[0], level)]).unwrap();
        let attention = lowered.values().find(|&value| matches!(lowered.op(value), Op::Attention(_))).unwrap();
        assert_eq!(lowered.dtype(attention), dtype);
        assert_agree(&graph, &lowered, &inputs, 2e-2);
    }
}

#[test]
fn only_large_weights_become_nibbles() {
    let graph = parse(LAYERS);
    let rounded = keep_blocks(&weights_to_nibbles(&graph).unwrap()).unwrap();
    let blocks =
        products(&rounded).map(|product| Blocks::of(&rounded, product).map(|own| (rounded.dtype(own.codes), own.size)));
    assert_eq!(blocks.collect::<Vec<_>>(), [Some((DType::U4, 32)), None]);
    assert_agree(&graph, &rounded, &sample_inputs(&graph), 0.15);
}
