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
