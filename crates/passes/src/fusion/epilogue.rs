//! Finds the operators that a template applies to each result before it stores it.

use super::{Boundary, Cause, MAX_DEPTH, is_anchor};
use crate::quantized;
use graph::{Binary, Graph, Op, Value};
use std::collections::{BTreeSet, HashMap};
use tensor::DType;

#[derive(Clone, Debug)]
pub struct Anchored {
    pub anchor: Value,
    /// Elementwise operators, reshapes and transposes, in order. Only the last is used outside the kernel.
    pub epilogue: Vec<Value>,
    pub(super) end: Boundary,
}

impl Anchored {
    pub fn members(&self) -> impl Iterator<Item = Value> {
        [self.anchor].into_iter().chain(self.epilogue.iter().copied())
    }
}

pub(super) fn takes_epilogue(op: &Op) -> bool {
    matches!(
        op,
        Op::MatMul
            | Op::Conv { .. }
            | Op::Pool { .. }
            | Op::Reduce { .. }
            | Op::Softmax
            | Op::Normalize { .. }
            | Op::Attention(_)
            | Op::Nest(_)
    )
}

/// Every anchor, by the value that its kernel stores.
pub(super) fn grow_all(graph: &Graph, constant: &[bool], exported: &[bool]) -> HashMap<Value, Anchored> {
    let users = graph.users();
    let mut claimed = vec![false; users.len()];
    let mut anchored = HashMap::new();
    // Where two anchors meet, as in a residual sum, the later one takes the sum.
    for anchor in graph.values().rev().filter(|&value| is_anchor(graph.op(value)) && !constant[value.index()]) {
        let fuses = takes_epilogue(graph.op(anchor));
        let bare = (Vec::new(), Boundary { cause: Cause::NoEpilogue, declined: None });
        let (epilogue, end) = if fuses { grow(graph, anchor, &users, &claimed, exported) } else { bare };
        epilogue.iter().for_each(|member| claimed[member.index()] = true);
        anchored.insert(*epilogue.last().unwrap_or(&anchor), Anchored { anchor, epilogue, end });
    }
    anchored
}

/// Takes users in order, and keeps the longest run after which a single value is still needed.
fn grow(
    graph: &Graph,
    anchor: Value,
    users: &[Vec<Value>],
    claimed: &[bool],
    exported: &[bool],
) -> (Vec<Value>, Boundary) {
    // Members with the same frame are indexed alike. A reshape or transpose starts a new frame.
    let mut frames = HashMap::from([(anchor, anchor)]);
    let mut waiting: BTreeSet<Value> = users[anchor.index()].iter().copied().collect();
    let (mut members, mut complete, mut last) = (Vec::new(), 0, anchor);
    let mut cause = loop {
        let Some(next) = waiting.pop_first().filter(|_| !exported[last.index()]) else { break Cause::Output };
        if claimed[next.index()] {
            break Cause::NextIsTaken;
        }
        if members.len() >= MAX_DEPTH as usize / 2 {
            break Cause::TooLong;
        }
        let inner: BTreeSet<_> = graph.operands(next).iter().filter_map(|operand| frames.get(operand)).collect();
        let frame = match inner.first() {
            Some(&&frame) if inner.len() == 1 && graph.op(next).is_elementwise() => frame,
            _ if keeps_rows(graph, next) => next,
            _ if is_anchor(graph.op(next)) => break Cause::NextIsAnchor,
            _ => break Cause::NextMovesElements,
        };
        frames.insert(next, frame);
        members.push(next);
        last = next;
        if waiting.is_empty() {
            complete = members.len();
        }
        waiting.extend(&users[next.index()]);
    };
    members.truncate(complete);
    let readers = |members: &[Value]| &users[members.last().unwrap_or(&anchor).index()];
    if readers(&members).iter().any(|reader| *reader != readers(&members)[0]) {
        cause = Cause::Shared;
    }
    // The widening of codes is left to their reader, if that costs it no kernel.
    let reads_codes = |&end: &Value| {
        let has_room = matches!(users[end.index()][..], [user] if graph.op(user).is_elementwise());
        !exported[end.index()] && (has_room || graph.dtype(end) == DType::I32)
    };
    let widening = members.iter().rev().take_while(|&&member| dequantizes(graph, member)).count();
    let kept = members.len() - widening;
    let has_codes = quantized::is_code(graph.dtype(*members[..kept].last().unwrap_or(&anchor)));
    let is_widened = |&end: &Value| !quantized::is_code(graph.dtype(end));
    if has_codes && members.last().is_some_and(|end| is_widened(end) && reads_codes(end)) {
        members.truncate(kept);
        cause = Cause::Codes;
    }
    let declined = readers(&members).first().copied().filter(|_| cause != Cause::Shared);
    (members, Boundary { cause, declined })
}

/// Whether the member is a view, a cast of codes, or shifts or scales by a number.
fn dequantizes(graph: &Graph, member: Value) -> bool {
    match graph.op(member) {
        Op::View(_) | Op::Reshape => true,
        Op::Cast => quantized::is_code(graph.dtype(graph.operands(member)[0])),
        Op::Binary(Binary::Sub | Binary::Mul) => graph.operands(member).iter().any(|&x| graph.as_scalar(x).is_some()),
        _ => false,
    }
}

/// Whether the operator moves each element to one place, and leaves neighbours in a row beside each other.
fn keeps_rows(graph: &Graph, value: Value) -> bool {
    match graph.op(value) {
        Op::Reshape => true,
        Op::View(index) => {
            let (from, to) = (graph.shape(graph.operands(value)[0]), tensor::shape::axes(graph.shape(value)));
            let read: Vec<_> = index.iter().zip(from).filter(|(_, size)| !size.is(1)).collect();
            let axes: Vec<_> = to.iter().zip(graph.shape(value)).filter(|(_, size)| !size.is(1)).collect();
            read.len() == axes.len() && axes.iter().all(|axis| read.contains(axis)) && read.last() == axes.last()
        }
        _ => false,
    }
}
