//! Applies rules to every value of a graph, operands first.

use crate::fusion::Housing;
use crate::pattern::samples_pixels;
use crate::rebuild::{Rebuild, reader_counts};
use graph::{Builder, Graph, Op, Value};
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use tensor::{Error, Result};

/// Proposes a replacement of the same type. Rules go towards a simpler form, so that applying them again ends.
pub(crate) type Rule = fn(&mut Rewriter, Value) -> Result<Option<Value>>;

/// Unwraps a part of a rule's pattern, or declines.
macro_rules! or_decline {
    ($option:expr) => {
        match $option {
            Some(found) => found,
            None => return Ok(None),
        }
    };
}
pub(crate) use or_decline;

/// The graph so far, in which every operand is already rewritten.
pub(crate) struct Rewriter<'a> {
    rebuild: Rebuild<'a>,
    readers: HashMap<Value, usize>,
    facts: RefCell<Vec<Facts>>,
    parts: HashMap<Value, Rc<[(Value, Housing)]>>,
}

/// What follows about a value from the nodes before it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Facts {
    pub is_constant: bool,
    /// It derives from a convolution, a pooling or a sampling, so the order of its axes in memory is worth keeping.
    pub is_channels_last: bool,
    /// The latest matrix product or convolution that it follows from by elementwise operators alone.
    pub product: Option<Value>,
}

pub(crate) fn rewrite(old: &Graph, rules: &[Rule]) -> Result<Graph> {
    let mut g = Rewriter {
        rebuild: Rebuild::new(old),
        readers: HashMap::new(),
        facts: RefCell::default(),
        parts: HashMap::new(),
    };
    for (value, readers) in old.values().zip(reader_counts(old)) {
        if !g.rebuild.is_set(value) {
            let copy = g.rebuild.copy(value, &|subgraph| rewrite(subgraph, rules))?;
            let within = |error: Error| error.within(format!("node {:?}", old.node(value).source));
            let rewritten = g.apply(rules, copy).map_err(within)?;
            g.rebuild.set(value, rewritten);
        }
        *g.readers.entry(g.rebuild.get(value)).or_default() += readers;
    }
    Ok(g.rebuild.finish())
}

impl Rewriter<'_> {
    fn apply(&mut self, rules: &[Rule], mut value: Value) -> Result<Value> {
        let mut seen = vec![value];
        'again: loop {
            for rule in rules {
                let Some(replacement) = rule(self, value)?.filter(|new| !seen.contains(new)) else { continue };
                if self.ty(replacement) != self.ty(value) {
                    let (from, to) = (self.ty(value), self.ty(replacement));
                    return Err(Error::internal(format!("a rewrite turned {from} into {to}")));
                }
                value = replacement;
                seen.push(value);
                continue 'again;
            }
            return Ok(value);
        }
    }

    /// How many nodes and outputs of the old graph read the value. It tells what pays, never what is correct.
    pub fn readers(&self, value: Value) -> usize {
        self.readers.get(&value).copied().unwrap_or(1)
    }

    pub fn is_shared(&self, value: Value) -> bool {
        self.readers(value) > 1
    }

    /// [`Housing::of_parts`], found once however many readers a concatenation has.
    pub fn parts(&mut self, concat: Value) -> Rc<[(Value, Housing)]> {
        self.parts.entry(concat).or_insert_with(|| Housing::of_parts(&self.rebuild.new, concat).into()).clone()
    }

    pub fn facts(&self, value: Value) -> Facts {
        let mut facts = self.facts.borrow_mut();
        let missing: Vec<_> = self.values().rev().take_while(|next| next.index() >= facts.len()).collect();
        for next in missing.into_iter().rev() {
            let inferred = self.infer(next, &facts);
            facts.push(inferred);
        }
        facts[value.index()]
    }

    fn infer(&self, value: Value, known: &[Facts]) -> Facts {
        let node = self.node(value);
        let operands = || node.operands.iter().map(|operand| known[operand.index()]);
        if operands().all(|facts| facts.is_constant) && node.is_closed() {
            return Facts { is_constant: true, ..Facts::default() };
        }
        let is_channels_last = match node.op {
            Op::Conv { .. } | Op::Pool { .. } => true,
            Op::Gather(ref at) if samples_pixels(at) => true,
            Op::Attention(_) | Op::Primitive(_) | Op::If { .. } | Op::While { .. } => false,
            _ => operands().any(|facts| facts.is_channels_last),
        };
        let product = match node.op {
            Op::MatMul | Op::Conv { .. } => Some(value),
            _ if node.op.is_elementwise() => operands().filter_map(|facts| facts.product).max(),
            _ => None,
        };
        Facts { is_constant: false, is_channels_last, product }
    }
}

impl std::ops::Deref for Rewriter<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.rebuild.new
    }
}

impl std::ops::DerefMut for Rewriter<'_> {
    fn deref_mut(&mut self) -> &mut Builder {
        &mut self.rebuild.new
    }
}
