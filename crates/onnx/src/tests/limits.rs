use super::*;

#[track_caller]
fn assert_refused(model: &Model, code: &str, cause: &str) {
    let error = model.import(&ImportOptions::default()).unwrap_err();
    assert!(error.message().contains(cause), "{error}");
    assert_eq!(check(model).problems.iter().map(|problem| problem.code).collect::<Vec<_>>(), [code]);
}

fn function(name: &str, nodes: &[&str]) -> FunctionProto {
    let (name, domain, node) = (name.into(), "my".into(), graph(nodes).node);
    FunctionProto { name, domain, node, input: names("x"), output: names("y"), ..FunctionProto::default() }
}

#[test]
fn functions_may_not_recurse_or_explode() {
    let call = |depth: usize| graph(&[&format!("y = my:f{depth} x")]);
    assert_refused(&load(call(0), vec![function("f0", &["y = my:f0 x"])]), "invalid-graph", "calls itself");
    let doubling = |k: usize| function(&format!("f{}", k + 1), &[&format!("t = my:f{k} x"), &format!("y = my:f{k} t")]);
    let functions: Vec<_> = (0..40).map(doubling).chain([function("f0", &["y = Neg x"])]).collect();
    assert!(check(&load(call(5), functions.clone())).problems.is_empty());
    assert_refused(&load(call(25), functions.clone()), "past-limit", "nodes are past the limit of 2000000");
    assert_refused(&load(call(40), functions), "past-limit", "nested");
}

#[test]
fn branches_nest_up_to_the_limit() {
    let nested = |depth: usize| {
        let mut graph = (0..depth).fold(graph(&["y = Neg x"]), |inner, _| {
            let branch = |name: &str, body| {
                let g = Some(Box::new(GraphProto { input: Vec::new(), ..body }));
                AttributeProto { name: name.into(), g, ..AttributeProto::default() }
            };
            let mut outer = graph(&["y = If c"]);
            outer.node[0].attribute = vec![branch("then_branch", inner), branch("else_branch", graph(&["y = Abs x"]))];
            outer
        });
        graph.input.push(info("c", BOOL, &[]));
        Model::from_bytes(encode(graph, vec![]), &Weights::default())?.import(&ImportOptions::default())
    };
    nested(crate::limits::NESTING).unwrap();
    for depth in [crate::limits::NESTING + 1, 100] {
        assert!(nested(depth).unwrap_err().message().contains("limit of 30"));
    }
}

#[test]
fn a_tensor_past_the_limit_is_refused_unmade() {
    let mut graph = graph(&["y = ConstantOfShape shape"]);
    let shape = tensor::Tensor::new(&[2], vec![1_i64 << 30; 2]).unwrap();
    graph.initializer.push(TensorProto::from_tensor("shape", &shape));
    assert_refused(&load(graph, vec![]), "past-limit", "bytes in \"y\"");
}

#[test]
fn a_huge_constant_is_not_computed_to_find_a_shape() {
    let model = |nodes: &[&str]| {
        let mut graph = graph(nodes);
        let shape = tensor::Tensor::new(&[2], vec![100_000_i64; 2]).unwrap();
        graph.initializer.push(TensorProto::from_tensor("shape", &shape));
        load(graph, vec![])
    };
    let reduced = model(&["table = ConstantOfShape shape", "axes = ReduceSum table", "y = ReduceSum x axes"]);
    assert_refused(&reduced, "past-limit", "a computed constant of 40000000000 bytes");
    model(&["table = ConstantOfShape shape", "y = NonZero table"]).import(&ImportOptions::default()).unwrap();
}

#[test]
fn a_name_is_defined_once() {
    for nodes in [["x = Relu y", "y = Neg x"], ["y = Relu x", "y = Neg x"]] {
        assert_refused(&load(graph(&nodes), vec![]), "invalid-graph", "is defined twice");
    }
}
