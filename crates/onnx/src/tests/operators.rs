//! Cases that the suites in `conformance/` do not reach.

use super::*;
use tensor::Tensor;

fn import(graph: GraphProto) -> graph::Graph {
    load(graph, vec![]).import(&ImportOptions::default()).unwrap()
}

#[test]
fn a_slice_of_a_very_long_axis_ends_at_its_bound() {
    let mut graph = graph(&["y = Slice x starts ends"]);
    graph.input[0] = info("x", FLOAT, &[3 << 30]);
    for (name, bound) in [("starts", 0_i64), ("ends", 5 << 29)] {
        graph.initializer.push(TensorProto::from_tensor(name, &Tensor::new(&[1], vec![bound]).unwrap()));
    }
    let imported = import(graph);
    assert_eq!(imported.shape(imported.outputs()[0].value)[0].as_const(), Some(5 << 29));
}

#[test]
fn a_fused_activation_may_give_beta_alone() {
    let mut graph = graph(&["y = com.microsoft:FusedGemm x w"]);
    graph.initializer.push(TensorProto::from_tensor("w", &Tensor::new(&[2, 1], vec![1_f32; 2]).unwrap()));
    graph.node[0].attribute = vec![
        AttributeProto { name: "activation".into(), s: "HardSigmoid".into(), ..AttributeProto::default() },
        AttributeProto { name: "activation_beta".into(), f: 0.25, ..AttributeProto::default() },
    ];
    let outputs = graph::interpret(&import(graph), &[Tensor::new(&[2], vec![0_f32; 2]).unwrap()]).unwrap();
    assert_eq!(outputs, [Tensor::new(&[1], vec![0.25_f32]).unwrap()]);
}
