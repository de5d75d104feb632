//! Computes, from the rows' lengths and slots, what the model takes and where its tokens lie.

use super::present::Padding;
use super::{Role, Sizes};
use graph::{Binary, Builder, Compare, Coordinate, Type, Value};
use tensor::{DType, Expr, Result};

pub(super) struct Layout {
    tokens: Value,
    positions: Value,
    mask: Value,
    /// The slot of each column of a present, `[B, P + S]`. Padding repeats a slot of its row, so it holds no garbage.
    pub sources: Value,
    /// The slots of the new tokens, `[B, S]`.
    pub targets: Value,
}

impl Layout {
    /// Adds all inputs but the pools.
    pub fn new(g: &mut Builder, sizes: &Sizes, roles: &[Role], padding: Padding) -> Result<Self> {
        let (Sizes { rows, steps, past, slots: slot_count }, total) = (sizes, sizes.total());
        let (new, all) = ([rows.clone(), steps.clone()], [rows.clone(), total.clone()]);
        g.set_source("the paged cache");
        let tokens = g.input("tokens", Type::new(DType::I64, new.clone()));
        let slots = g.input("slots", Type::new(DType::I64, all.clone()));
        g.input("sizes", Type::new(DType::I64, [Expr::ZERO, past.clone(), slot_count.clone()]));
        // A model that is not told the positions may count them from the start of the padding.
        let can_pad = roles.contains(&Role::Mask) && (padding == Padding::After || roles.contains(&Role::Positions));
        let lengths = match can_pad {
            true => g.input("lengths", Type::new(DType::I64, [rows.clone()])),
            false => g.iota(std::slice::from_ref(rows), |_| total.clone())?,
        };
        let lengths = g.view(lengths, &[rows.clone(), Expr::ONE], |at| vec![at[0].clone()])?;
        let positions = g.iota(&new, |at| &at[1] - steps).and_then(|back| g.add(back, lengths))?;
        let (columns, mask) = match padding {
            Padding::Before => {
                let columns = g.iota(&all, |at| &at[1] - &total).and_then(|back| g.add(back, lengths))?;
                let zero = g.scalar(DType::I64, 0);
                (g.max(columns, zero)?, g.compare(Compare::Le, zero, columns)?)
            }
            Padding::After => {
                let columns = g.iota(&all, |at| at[1].clone())?;
                (columns, g.compare(Compare::Lt, columns, lengths)?)
            }
        };
        let mut look_up = |positions: Value, shape: &[Expr]| {
            g.gather(slots, &[positions], shape, |at| vec![Coordinate::Computed(at[0].clone()), Coordinate::Loaded])
        };
        let (sources, targets) = (look_up(columns, &all)?, look_up(positions, &new)?);
        // Clamped once here, they need no check in each layer's innermost loop.
        let last = g.symbolic(&[], vec![slot_count - 1])?;
        let sources = g.binary_with(Binary::Max, sources, 0).and_then(|sources| g.min(sources, last))?;
        Ok(Self { tokens, positions, mask, sources, targets })
    }

    /// What stands for one of the model's inputs, unless that is a past.
    pub fn input(&self, role: Role) -> Option<Value> {
        match role {
            Role::Tokens => Some(self.tokens),
            Role::Positions => Some(self.positions),
            Role::Mask => Some(self.mask),
            Role::Past => None,
        }
    }
}
