//! Values that have an anchor of their own, but which the kernel that reads them makes piece by piece.

use super::Site;
use graph::Value;
use kernel::Array;
use passes::fusion::Anchored;
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use tensor::Expr;

#[derive(Default)]
pub(super) struct Nested {
    /// Each with its address in terms of the value's axes.
    homes: RefCell<HashMap<Value, (Array, Expr)>>,
    /// The one that stores go to, instead of the job's value.
    making: Cell<Option<Value>>,
}

impl Nested {
    pub fn locate(&self, value: Value, index: &[Expr]) -> Option<(Array, Expr)> {
        self.homes.borrow().get(&value).map(|(array, address)| (*array, address.at(index)))
    }
}

impl Site<'_> {
    /// From now on, a nested value's elements lie at `address`, which is in terms of its axes.
    pub fn house(&self, value: Value, array: Array, address: Expr) {
        self.visited.borrow_mut().extend(self.job.fusion.anchored(value).into_iter().flat_map(Anchored::members));
        self.nested.homes.borrow_mut().insert(value, (array, address));
    }

    /// Within `build`, stores take the results of this value's anchor. It is the job's, or has been housed.
    pub fn making(&self, value: Value, build: impl FnOnce()) {
        let outer = self.nested.making.replace(Some(value));
        build();
        self.nested.making.set(outer);
    }

    /// The value that stores go to.
    pub(super) fn made(&self) -> Value {
        self.nested.making.get().unwrap_or(self.job.value)
    }

    pub(super) fn anchored(&self) -> Option<&Anchored> {
        self.job.fusion.anchored(self.made()).filter(|_| !self.job.copies && self.job.supplied.is_none())
    }
}
