//! Finds out what some code would cost, by writing it into a kernel that is then dropped.

use super::Site;
use kernel::Lanes;
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use tensor::Expr;
use tensor::expr::{Atom, Function};

/// The accesses that go lane by lane.
#[derive(Default)]
pub(super) struct Scattered {
    count: Cell<usize>,
    periods: RefCell<BTreeSet<Expr>>,
}

impl Scattered {
    pub fn add(&self) {
        self.count.update(|count| count + 1);
    }
}

impl Site<'_> {
    pub(super) fn note_access(&self, address: &Expr, lanes: &Lanes) {
        if !lanes.vary(address) || lanes.consecutive(address).is_some() {
            return;
        }
        self.scattered.add();
        for atom in address.terms().iter().flat_map(|term| &term.factors) {
            if let Atom::Apply(Function::Mod | Function::Div, position, period) = atom
                && lanes.vary(position)
            {
                self.scattered.periods.borrow_mut().insert(period.clone());
            }
        }
    }

    fn scattered_in(&self, build: impl FnOnce(&Site)) -> Scattered {
        let probe = Site::new(self.job);
        build(&probe);
        probe.scattered
    }

    /// How many accesses in what `build` writes would go lane by lane.
    pub fn count_scattered(&self, build: impl FnOnce(&Site)) -> usize {
        self.scattered_in(build).count.get()
    }

    /// What those accesses divide the lanes' positions by.
    pub fn periods(&self, build: impl FnOnce(&Site)) -> BTreeSet<Expr> {
        self.scattered_in(build).periods.into_inner()
    }

    /// How many statements `build` writes, as a measure of its work.
    pub fn count_steps(&self, build: impl FnOnce(&Site)) -> usize {
        let (probe, mut steps) = (Site::new(self.job), 0);
        kernel::Stmt::walk(&probe.k.block(|| build(&probe)).0, &mut |_| steps += 1);
        steps
    }
}
