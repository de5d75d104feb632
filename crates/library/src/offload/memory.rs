//! Stand-ins for a plan's memory.

use crate::{BufferInfo, Job, Memory, Placement, Recipe};
use graph::{Builder, Type, Value};
use plan::BufferId;
use std::cell::RefCell;
use tensor::Result;

/// The plan's memory, but for where one value lies.
pub(super) struct Overlay<'a> {
    pub memory: &'a dyn Memory,
    pub value: Value,
    pub placement: Placement,
}

impl Memory for Overlay<'_> {
    fn placement(&self, value: Value) -> Result<Placement> {
        if value == self.value { Ok(self.placement.clone()) } else { self.memory.placement(value) }
    }

    fn constant(&self, source: Value, recipe: Recipe) -> Result<Placement> {
        self.memory.constant(source, recipe)
    }

    fn temporary(&self, ty: &Type) -> Placement {
        self.memory.temporary(ty)
    }

    fn buffer(&self, id: BufferId) -> BufferInfo {
        self.memory.buffer(id)
    }
}

/// Makes up a buffer for each constant and temporary, and adds none to the plan.
pub(super) struct Rehearsal<'a> {
    job: &'a Job<'a>,
    /// Each with its type, and whether it is a weight.
    invented: RefCell<Vec<(Type, bool)>>,
}

impl<'a> Rehearsal<'a> {
    const FIRST: BufferId = 1 << 31;

    pub fn new(job: &'a Job<'a>) -> Self {
        Self { job, invented: RefCell::default() }
    }

    fn invent(&self, ty: &Type, is_weight: bool) -> Placement {
        let mut invented = self.invented.borrow_mut();
        invented.push((ty.clone(), is_weight));
        Placement::dense(Self::FIRST + invented.len() as BufferId - 1, &ty.shape)
    }
}

impl Memory for Rehearsal<'_> {
    fn placement(&self, value: Value) -> Result<Placement> {
        if self.job.fusion.is_constant(value) {
            return Ok(self.invent(self.job.graph.ty(value), true));
        }
        self.job.memory.placement(value)
    }

    fn constant(&self, source: Value, recipe: Recipe) -> Result<Placement> {
        let mut g = Builder::new();
        let source = g.input("", self.job.graph.ty(source).clone());
        let packed = recipe(&mut g, source)?;
        Ok(self.invent(g.ty(packed), true))
    }

    fn temporary(&self, ty: &Type) -> Placement {
        self.invent(ty, false)
    }

    fn buffer(&self, id: BufferId) -> BufferInfo {
        let Some(position) = id.checked_sub(Self::FIRST) else { return self.job.memory.buffer(id) };
        let (ty, is_weight) = &self.invented.borrow()[position as usize];
        BufferInfo { bytes: ty.bytes(), is_weight: *is_weight }
    }
}
