//! The ranks' graphs are joined into one, in which exchanges are sums and concatenations, and that is interpreted.

use super::{assert_agree, parse, sample_inputs};
use crate::{lower_precision, optimize, shard};
use graph::{Builder, Graph, Op, Type, Value};
use tensor::{DType, Expr, Result};

/// Copies a rank's nodes up to its next exchange, and gives that.
fn advance(g: &mut Builder, rank: &Graph, copies: &mut Vec<Value>) -> Option<Value> {
    for value in rank.values().skip(copies.len()) {
        let node = rank.node(value);
        let operands: Vec<_> = node.operands.iter().map(|operand| copies[operand.index()]).collect();
        if node.op.is_exchange() {
            return Some(value);
        }
        copies.push(g.add_node(node.op.clone(), &operands, node.ty.clone()).unwrap());
    }
    None
}

/// Has the last rank's outputs. All ranks must come to the same exchanges in the same order.
fn joined(ranks: &[Graph]) -> Result<Graph> {
    let (mut g, mut copies, last) = (Builder::new(), vec![Vec::new(); ranks.len()], ranks.len() - 1);
    for port in ranks[0].inputs() {
        g.input(&port.name, ranks[0].ty(port.value).clone());
    }
    loop {
        let stops: Vec<_> = ranks.iter().zip(&mut copies).map(|(rank, own)| advance(&mut g, rank, own)).collect();
        let nodes: Vec<_> = ranks.iter().zip(stops).filter_map(|(rank, stop)| Some(rank.node(stop?))).collect();
        let Some(first) = nodes.first() else { break };
        assert_eq!(nodes.iter().filter(|node| (&node.op, &node.ty) == (&first.op, &first.ty)).count(), ranks.len());
        let sent: Vec<_> = nodes.iter().zip(&copies).map(|(node, own)| own[node.operands[0].index()]).collect();
        let received = if let Op::AllReduce(_) = first.op {
            sent[1..].iter().try_fold(sent[0], |sum, &term| g.add(sum, term))?
        } else {
            let layer = [&[Expr::ONE], g.shape(sent[0])].concat();
            let layers = sent.iter().map(|&part| g.reshape(part, &layer)).collect::<Result<Vec<_>>>()?;
            g.concat(&layers, 0)?
        };
        copies.iter_mut().for_each(|own| own.push(received));
    }
    ranks[last].outputs().iter().for_each(|port| g.output(&port.name, copies[last][port.value.index()]));
    Ok(g.finish())
}

fn split(whole: &Graph, ranks: usize) -> Vec<Graph> {
    (0..ranks).map(|rank| shard(whole, rank, ranks).unwrap()).collect()
}

/// The elements of the constant operands of products and look-ups.
fn weights(g: &Graph) -> i64 {
    let constants = graph::constant_values(g);
    let layers = g.values().filter(|&value| matches!(g.op(value), Op::MatMul | Op::Gather(_)));
    let operands = layers.flat_map(|layer| g.operands(layer)).filter(|operand| constants[operand.index()]);
    operands.map(|&operand| g.ty(operand).element_count().usual()).sum()
}

/// Checks the answer, and that no weight has two owners. Gives the numbers of all-reduces and of all-gathers.
#[track_caller]
fn exchanges(text: &str, ranks: usize) -> [usize; 2] {
    let whole = optimize(parse(text)).unwrap();
    let parts = split(&whole, ranks);
    assert_agree(&whole, &joined(&parts).unwrap(), &sample_inputs(&whole), 1e-4);
    assert_eq!(parts.iter().map(weights).sum::<i64>(), weights(&whole));
    assert!(ranks == 1 || parts.iter().all(|part| weights(part) <= weights(&whole) * 2 / 3));
    let count = |name| parts[0].values().filter(|&value| parts[0].op(value).name() == name).count();
    [count("all_reduce"), count("all_gather")]
}

const FUSED_WITH_PAST: &str = "graph<N = 1:3:9>(%x: f32[N, 48], %past: f32[6, 2, 8], %QKV: f32[48, 144], %B: f32[144],
        %OUT: f32[48, 48]) {
    %p: f32[N, 144] = matmul %x, %QKV
    %b: f32[N, 144] = view %B [i1]
    %fused = add %p, %b
    %q: f32[6, N, 8] = view %fused [i1, 8*i0 + i2]
    %k: f32[6, N, 8] = view %fused [i1, 8*i0 + i2 + 48]
    %v: f32[6, N, 8] = view %fused [i1, 8*i0 + i2 + 96]
    %keys: f32[6, N + 2, 8] = concat %past, %k axis 1
    %values: f32[6, N + 2, 8] = concat %past, %v axis 1
    %a: f32[6, N, 8] = attention %q, %keys, %values scale 0.1
    %t: f32[N, 6, 8] = view %a [i1, i0, i2]
    %r: f32[N, 48] = reshape %t
    %y: f32[N, 48] = matmul %r, %OUT
    return %y, %keys }";

#[test]
fn heads_of_a_fused_projection_need_one_sum_and_present_keys_are_gathered() {
    (1..=6).for_each(|ranks| assert_eq!(exchanges(FUSED_WITH_PAST, ranks), [1, 1], "{ranks} ranks"));
}

/// Three groups of two heads, with the halves of each query's head swapped as a rotary embedding does.
const GROUPED: &str = "graph(%x: f32[3, 96], %Q: f32[96, 48], %K: f32[96, 24], %V: f32[96, 24], %OUT: f32[48, 48]) {
    %q: f32[3, 48] = matmul %x, %Q
    %k: f32[3, 24] = matmul %x, %K
    %v: f32[3, 24] = matmul %x, %V
    %low: f32[6, 3, 4] = view %q [i1, 8*i0 + i2]
    %high: f32[6, 3, 4] = view %q [i1, 8*i0 + i2 + 4]
    %turned: f32[6, 3, 8] = concat %high, %low axis 2
    %queries: f32[3, 2, 3, 8] = reshape %turned
    %keys: f32[3, 2, 3, 8] = view %k [i2, 8*i0 + i3]
    %values: f32[3, 2, 3, 8] = view %v [i2, 8*i0 + i3]
    %a: f32[3, 2, 3, 8] = attention %queries, %keys, %values scale 0.01
    %h: f32[6, 3, 8] = reshape %a
    %t: f32[3, 6, 8] = view %h [i1, i0, i2]
    %r: f32[3, 48] = reshape %t
    %y: f32[3, 48] = matmul %r, %OUT
    return %y }";

#[test]
fn groups_of_heads_stay_whole_and_too_few_are_gathered() {
    assert_eq!([2, 3, 4].map(|ranks| exchanges(GROUPED, ranks)), [[1, 0], [1, 0], [0, 4]]);
}

const GATED: &str =
    "graph(%ids: i64[3], %TABLE: f32[50, 48], %UP: f32[48, 100], %DOWN: f32[50, 48], %HEAD: f32[48, 53]) {
    %rows: i64[3, 48] = view %ids [i0]
    %x: f32[3, 48] = gather %TABLE, %rows [?, i1]
    %both: f32[3, 100] = matmul %x, %UP
    %gate: f32[3, 50] = view %both [i0, i1]
    %up: f32[3, 50] = view %both [i0, i1 + 50]
    %open = sigmoid %gate
    %h = mul %open, %up
    %y: f32[3, 48] = matmul %h, %DOWN
    %n: f32[3, 48] = normalize %y epsilon 1e-5
    %logits: f32[3, 53] = matmul %n, %HEAD
    return %logits }";

#[test]
fn tables_gates_and_an_odd_vocabulary_are_divided() {
    (2..=5).for_each(|ranks| assert_eq!(exchanges(GATED, ranks), [1, 2], "{ranks} ranks"));
}

#[test]
fn weights_may_be_on_the_left_and_slices_of_a_product_may_overlap() {
    let left = "graph(%x: f32[48, 2], %A: f32[64, 48], %B: f32[48, 64]) {
        %h: f32[64, 2] = matmul %A, %x
        %t = tanh %h
        %y: f32[48, 2] = matmul %B, %t
        return %y }";
    assert_eq!(exchanges(left, 3), [1, 0]);
    let overlapping = "graph(%x: f32[2, 48], %A: f32[48, 72], %B: f32[64, 48]) {
        %h: f32[2, 72] = matmul %x, %A
        %early: f32[2, 64] = view %h [i0, i1]
        %late: f32[2, 64] = view %h [i0, i1 + 8]
        %m = mul %early, %late
        %y: f32[2, 48] = matmul %m, %B
        return %y }";
    assert_eq!(exchanges(overlapping, 2), [1, 1]);
}

#[test]
fn ranks_exchange_f32_at_a_lower_precision_and_their_graphs_parse_back() {
    let whole = parse(GATED);
    let parts: Vec<_> = split(&whole, 2).iter().map(|part| lower_precision(part, DType::F16).unwrap()).collect();
    assert_agree(&whole, &joined(&parts).unwrap(), &sample_inputs(&whole), 1e-2);
    let sent = parts[0].values().filter(|&value| parts[0].op(value).is_exchange()).map(|value| parts[0].dtype(value));
    assert_eq!(sent.collect::<Vec<_>>(), [DType::F32; 3]);
    assert_eq!(format!("{:#}", parts[1]).parse::<Graph>().unwrap(), parts[1]);
}

#[test]
fn branches_are_divided_with_tags_of_their_own() {
    let (layers, mut g) = (std::sync::Arc::new(parse(GROUPED)), Builder::new());
    let go = g.input("go", Type::new(DType::Bool, []));
    let x = g.input("x", layers.ty(layers.inputs()[0].value).clone());
    let result = layers.ty(layers.outputs()[0].value).clone();
    let both = Op::If { then: layers.clone(), otherwise: layers.clone() };
    let both = g.add_node(both, &[go, x], Type::new(DType::Bool, [Expr::ZERO])).unwrap();
    let y = g.add_node(Op::Result(0), &[both], result).unwrap();
    g.output("y", y);
    let parts = split(&g.finish(), 3);
    let [then, otherwise] = [0, 1].map(|branch| {
        let own: Vec<_> = parts.iter().map(|part| part.op(both).subgraphs()[branch].clone()).collect();
        assert_agree(&layers, &joined(&own).unwrap(), &sample_inputs(&layers), 1e-4);
        own[0].op(own[0].outputs()[0].value).clone()
    });
    assert!(then.is_exchange() && then != otherwise);
}

#[test]
fn a_model_with_nothing_to_divide_is_refused() {
    let small = parse("graph(%x: f32[2, 8], %W: f32[8, 8]) { %y: f32[2, 8] = matmul %x, %W return %y }");
    assert!(shard(&small, 0, 2).unwrap_err().message().contains("nothing to shard"));
}
