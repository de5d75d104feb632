//! Layout changes: an operand is rearranged, and the indices that read it follow.

use crate::reads::Draft;
use graph::{Builder, Source, Value};
use tensor::expr::MAX_SIZE;
use tensor::{Error, Expr, Result};

#[derive(Clone)]
pub(crate) enum Change {
    Split { axis: usize, size: i64 },
    Reorder(Vec<usize>),
}

impl Change {
    pub fn apply(&self, g: &mut Builder, draft: &mut Draft, name: &str) -> Result<()> {
        let named: Vec<_> = (0..draft.values.len()).filter(|&operand| draft.nest.operands[operand] == name).collect();
        if named.is_empty() {
            return Err(Error::invalid(format!("the kernel reads no array {name:?} from memory"))
                .help(format!("it reads {:?}", draft.nest.operands)));
        }
        for operand in named {
            draft.values[operand] = self.rearranged(g, draft.values[operand])?;
            let reads = draft.nest.stages.iter_mut().flat_map(|stage| &mut stage.reads);
            reads.filter(|read| read.source == Source::Operand(operand)).for_each(|read| self.follow(&mut read.index));
        }
        Ok(())
    }

    fn rearranged(&self, g: &mut Builder, x: Value) -> Result<Value> {
        let (axis, size) = match *self {
            Self::Split { axis, size } => (axis, size),
            Self::Reorder(ref order) => return g.transpose(x, order),
        };
        let mut shape = g.shape(x).to_vec();
        if axis >= shape.len() || !(1..=MAX_SIZE).contains(&size) {
            return Err(Error::invalid(format!("axis {axis} of {} cannot be split by {size}", g.ty(x))));
        }
        shape.splice(axis..=axis, [shape[axis].ceil_div(size), size.into()]);
        let zero = g.scalar(g.dtype(x), 0);
        g.pad(x, zero, &shape, |at| [&at[..axis], &[&at[axis] * size + &at[axis + 1]], &at[axis + 2..]].concat())
    }

    fn follow(&self, index: &mut Vec<Expr>) {
        match *self {
            Self::Split { axis, size } => {
                index.splice(axis..=axis, [index[axis].floor_div(size), index[axis].modulo(size)]);
            }
            Self::Reorder(ref order) => *index = order.iter().map(|&axis| index[axis].clone()).collect(),
        }
    }
}
