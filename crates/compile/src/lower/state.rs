//! Tensors that a context keeps from one run to the next.

use graph::{Graph, Op};

/// The positions of each input and output that are one such tensor, and so no ports of the plan.
///
/// The output has the input's name, and is a scatter that alone reads it. No ONNX model can spell that. Its elements
/// are undefined until a run has written them.
pub(super) fn states(graph: &Graph) -> Vec<(usize, usize)> {
    let users = graph.users();
    let state = |(output, port): (usize, &graph::Port)| {
        let Op::Scatter { .. } = graph.op(port.value) else { return None };
        let data = graph.operands(port.value)[0];
        let &Op::Input(input) = graph.op(data) else { return None };
        (graph.inputs()[input].name == port.name && users[data.index()] == [port.value]).then_some((input, output))
    };
    graph.outputs().iter().enumerate().filter_map(state).collect()
}
