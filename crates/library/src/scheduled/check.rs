//! Tries a schedule before any model is compiled with it.

use crate::{BufferInfo, Job, Memory, Placement, Recipe};
use graph::{Builder, Graph, Nest, Op, Type, Value};
use hardware::Target;
use passes::fusion::Fusion;
use std::cell::RefCell;
use std::sync::Arc;
use tensor::{Error, Expr, Result};

/// Generates the nest's kernels for operands of these types, and gives what is wrong with its schedule.
pub fn check_schedule(nest: &Arc<Nest>, operands: &[Type], target: &Target) -> Result<()> {
    let mut g = Builder::new();
    let inputs: Vec<_> = operands.iter().map(|ty| g.input("", ty.clone())).collect();
    let value = g.add_node(Op::Nest(nest.clone()), &inputs, nest.result().ty())?;
    g.output("", value);
    let fusion = Fusion::new(&g, &|graph, anchor, position| crate::reads(graph, anchor, position, target));
    let memory = Imagined { graph: &g, sizes: RefCell::new(g.values().map(|value| g.ty(value).bytes()).collect()) };
    let destination = memory.placement(value)?;
    let job = Job {
        graph: &g,
        fusion: &fusion,
        memory: &memory,
        pick: &|_| 0,
        value,
        destination,
        copies: false,
        supplied: None,
    };
    crate::generate(&job, target).map(drop)
}

/// A buffer for each value, and then the temporaries.
struct Imagined<'a> {
    graph: &'a Graph,
    sizes: RefCell<Vec<Expr>>,
}

impl Memory for Imagined<'_> {
    fn placement(&self, value: Value) -> Result<Placement> {
        Ok(Placement::dense(value.index() as plan::BufferId, self.graph.shape(value)))
    }

    fn constant(&self, _: Value, _: Recipe) -> Result<Placement> {
        Err(Error::internal("a nest's kernel packs no constant"))
    }

    fn temporary(&self, ty: &Type) -> Placement {
        let mut sizes = self.sizes.borrow_mut();
        sizes.push(ty.bytes());
        Placement::dense(sizes.len() as plan::BufferId - 1, &ty.shape)
    }

    fn buffer(&self, id: plan::BufferId) -> BufferInfo {
        BufferInfo { bytes: self.sizes.borrow()[id as usize].clone(), is_weight: false }
    }
}
