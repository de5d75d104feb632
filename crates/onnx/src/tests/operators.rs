//! Cases that the suites in `conformance/` do not reach.

use super::*;
use tensor::{DType, Tensor};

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

#[test]
fn a_branch_keeps_dimensions_with_similar_names_apart() {
    let dynamic = |name: &str, param: &str| {
        let mut port = info(name, FLOAT, &[1]);
        let dim = vec![Dimension { value: None, param: param.into() }];
        port.ty.as_mut().unwrap().tensor.as_mut().unwrap().shape = Some(TensorShape { dim });
        port
    };
    let branch = |name: &str| {
        let body = GraphProto { input: Vec::new(), ..graph(&["unused = Neg z", "y = Neg x"]) };
        AttributeProto { name: name.into(), g: Some(Box::new(body)), ..AttributeProto::default() }
    };
    let mut outer = graph(&["y = If c"]);
    outer.node[0].attribute = vec![branch("then_branch"), branch("else_branch")];
    outer.input = vec![dynamic("x", "length|x"), dynamic("z", "length|z"), info("c", BOOL, &[])];
    let [x, z] = [2, 3].map(|length| Tensor::new(&[length], vec![1_f32; length]).unwrap());
    let outputs = graph::interpret(&import(outer), &[x, z, Tensor::scalar(DType::Bool, true)]).unwrap();
    assert_eq!(outputs, [Tensor::new(&[2], vec![-1_f32; 2]).unwrap()]);
}

#[test]
fn sums_of_powers_of_integers_are_exact() {
    let large = (1_i64 << 27) + 1;
    for (operator, elements, sum) in
        [("ReduceL1", [-large * large, 2], large * large + 2), ("ReduceSumSquare", [-large, 2], large * large + 4)]
    {
        let mut graph = graph(&[&format!("y = {operator} w")]);
        graph.initializer.push(TensorProto::from_tensor("w", &Tensor::new(&[2], elements.to_vec()).unwrap()));
        let outputs = graph::interpret(&import(graph), &[Tensor::new(&[2], vec![0_f32; 2]).unwrap()]).unwrap();
        assert_eq!(outputs, [Tensor::new(&[1], vec![sum]).unwrap()]);
    }
}
