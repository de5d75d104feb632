//! Turns a decoder that takes its past and gives its present into one that keeps them in pools of slots.
//!
//! With `B` rows of `S` new tokens after `P` earlier ones, and `N` slots, the result has these ports:
//!
//! | Port | Is |
//! | --- | --- |
//! | `tokens [B, S]` | The new tokens |
//! | `slots [B, P + S]` | The slot of each of a row's tokens. A shorter row is filled up with its first |
//! | `sizes [0, P, N]` | Empty, and binds those two sizes |
//! | `lengths [B]` | Each row's tokens, the new ones included. Only a model that can take rows shorter than `P + S` has it |
//! | `logits [B, V]` | Those of each row's last token, as `f32` |
//!
//! Each pool `[heads, N, width]` is an input and an output of one name, which lowering keeps in place between runs.
//! Rows are padded as the model expects, so its own masks, windows and position codes stay in force.

mod layout;
mod logits;
mod present;

use crate::PIPELINE;
use crate::pattern::number;
use graph::{Attention, Builder, Coordinate, Graph, Mask, Op, Type, Value};
use layout::Layout;
use present::Present;
use std::collections::HashMap;
use tensor::{DType, Error, Expr, Result, shape};

/// Whatever is added to a score to hide it is below this, even in `f16`.
const HIDING: f64 = -60000.0;

/// What one of a decoder's inputs is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// `[B, S]`.
    Tokens,
    /// `[B, S]`.
    Positions,
    /// `[B, P + S]`.
    Mask,
    /// Keys or values, `[B, heads, P, width]`.
    Past,
}

/// `B`, `S`, `P` and `N`, in that order.
#[derive(Clone)]
pub struct Sizes {
    pub rows: Expr,
    pub steps: Expr,
    pub past: Expr,
    pub slots: Expr,
}

impl Sizes {
    pub fn total(&self) -> Expr {
        &self.past + &self.steps
    }
}

/// `roles` has one for each input, and the first output is the logits. Pools of `f32` become `narrow`, if given.
pub fn page(graph: &Graph, roles: &[Role], sizes: &Sizes, narrow: Option<DType>) -> Result<Graph> {
    let raised = PIPELINE.iter().position(|pass| pass.name == "attention").expect("the pipeline raises attention");
    let old = &PIPELINE[..=raised].iter().try_fold(graph.clone(), |graph, pass| pass.apply(&graph))?;
    let presents = present::find_all(old, roles, sizes)?;
    let mut g = Builder::new();
    old.requirements().iter().for_each(|requirement| g.add_requirement(requirement.clone()));
    let layout = Layout::new(&mut g, sizes, roles, presents[0].padding)?;
    let mut pager = Pager { old, g, layout, counterparts: vec![None; old.values().len()], pools: HashMap::new() };
    for (port, &role) in old.inputs().iter().zip(roles) {
        let fed = pager.layout.input(role).map(|value| pager.g.cast(value, old.dtype(port.value)));
        pager.counterparts[port.value.index()] = fed.transpose()?;
    }
    let mut states = Vec::new();
    for value in old.values().filter(|&value| !matches!(old.op(value), Op::Input(_))) {
        pager.g.set_source(old.node(value).source.clone());
        if let Some(present) = presents.iter().find(|present| present.value == value) {
            let name = format!("pool.{}", states.len());
            states.push((pager.write(present, &name, &sizes.slots, narrow)?, name));
        }
        pager.counterparts[value.index()] = pager.rebuild(value)?;
    }
    let logits = logits::of_last_tokens(&mut pager, sizes)?;
    pager.g.output("logits", logits);
    states.iter().for_each(|(pool, name)| pager.g.output(name, *pool));
    Ok(pager.g.finish())
}

fn refusal(cause: String) -> Error {
    Error::unsupported(cause).help("export the model with `optimum-cli export onnx --task text-generation-with-past`")
}

struct Pager<'a> {
    old: &'a Graph,
    g: Builder,
    layout: Layout,
    /// `None` for a past, and for whatever follows from one other than through its present.
    counterparts: Vec<Option<Value>>,
    /// For each present, its pool with the new tokens in it.
    pools: HashMap<Value, Value>,
}

impl Pager<'_> {
    fn get(&self, old: Value) -> Result<Value> {
        self.counterparts[old.index()].ok_or_else(|| {
            refusal(format!("{} reads cached keys or values before the new ones join them", self.old.describe(old)))
        })
    }

    fn write(&mut self, present: &Present, name: &str, slots: &Expr, narrow: Option<DType>) -> Result<Value> {
        let (new, Type { dtype, shape }) = (self.get(present.new)?, self.old.ty(present.value));
        let dtype = narrow.filter(|_| *dtype == DType::F32).unwrap_or(*dtype);
        let pool = self.g.input(name, Type::new(dtype, [shape[1].clone(), slots.clone(), shape[3].clone()]));
        let new = self.g.cast(new, dtype)?;
        let shape = self.g.shape(new).to_vec();
        let targets = self.g.view(self.layout.targets, &shape, |at| vec![at[0].clone(), at[2].clone()])?;
        let updated = self.g.scatter(pool, new, &[targets], None, within_pool)?;
        self.pools.insert(present.value, updated);
        Ok(updated)
    }

    fn rebuild(&mut self, value: Value) -> Result<Option<Value>> {
        let (old, node) = (self.old, self.old.node(value));
        // Each view of a present is a gather of its own, which a template can then follow as it loads.
        if let Some(&pool) = self.pools.get(&old.behind_views(value)) {
            let (at, shape) = (index_behind_views(old, value), &node.ty.shape);
            let slots = self.g.view(self.layout.sources, shape, |_| vec![at[0].clone(), at[2].clone()])?;
            let gathered = self.g.gather(pool, &[slots], shape, |_| within_pool(&at))?;
            return self.g.cast(gathered, node.ty.dtype).map(Some);
        }
        let operands = node.operands.iter().map(|operand| self.counterparts[operand.index()]);
        let Some(mut operands) = operands.collect::<Option<Vec<_>>>() else { return Ok(None) };
        let mut op = node.op.clone();
        // Every token sees itself, so the hidden scores count for nothing. As a condition, a mask can save their work.
        if let Op::Attention(Attention { mask: mask @ Mask::Additive, .. }) = &mut op
            && let Some(condition) = keeping_condition(old, node.operands[3])
        {
            let (condition, added) = (self.get(condition)?, node.operands[3]);
            operands[3] = self.g.view(condition, old.shape(added), |_| index_behind_views(old, added))?;
            *mask = Mask::Keep { otherwise: f64::NEG_INFINITY.into() };
        }
        self.g.add_node(op, &operands, node.ty.clone()).map(Some)
    }
}

/// For an index of a present.
fn within_pool(at: &[Expr]) -> Vec<Coordinate> {
    vec![Coordinate::Computed(at[1].clone()), Coordinate::Loaded, Coordinate::Computed(at[3].clone())]
}

/// Where an arbitrary element of the value lies in [`Graph::behind_views`].
fn index_behind_views(g: &Graph, mut value: Value) -> Vec<Expr> {
    let mut index = shape::axes(g.shape(value));
    while let Some(inner) = g.operand_index(value, &index) {
        (value, index) = (g.operands(value)[0], inner.iter().map(Expr::recombined).collect());
    }
    index
}

/// The condition behind the views of an additive mask that either leaves a score alone or hides it.
fn keeping_condition(g: &Graph, mask: Value) -> Option<Value> {
    let choice = g.behind_views(mask);
    let (Op::Select, &[condition, kept, hidden]) = (g.op(choice), g.operands(choice)) else { return None };
    (number(g, kept)? == 0.0 && number(g, hidden)? < HIDING).then_some(condition)
}
