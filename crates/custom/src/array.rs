//! The inputs and stages that a definition reads.

use crate::definition::Leaf;
use crate::{Definition, Index, Term};
use graph::Type;
use tensor::{DType, Error, Result, Scalar};

/// An input or a stage.
#[derive(Clone, Copy)]
pub struct Array<'d> {
    pub(crate) of: &'d Definition<'d>,
    pub(crate) id: usize,
}

impl<'d> Array<'d> {
    /// Its element type.
    pub fn dtype(self) -> DType {
        self.ty().dtype
    }

    /// Its size along each axis, which may be dynamic.
    pub fn shape(self) -> Vec<Index<'d>> {
        self.ty().shape.into_iter().map(|size| self.of.add_index(size)).collect()
    }

    /// Like [`Self::shape`], for an array that must have `RANK` axes.
    pub fn sizes<const RANK: usize>(self) -> Result<[Index<'d>; RANK]> {
        self.shape().try_into().map_err(|_| self.wrong_rank(RANK))
    }

    /// The element at an index. One that can leave the array is refused, or if that depends on dynamic sizes, fails the
    /// runs in which it would.
    pub fn at(self, index: &[Index]) -> Term<'d> {
        self.read(index, None)
    }

    /// The element at an index, or `fill` where that lies outside the array.
    pub fn at_or(self, index: &[Index], fill: f64) -> Term<'d> {
        self.read(index, Some(Scalar::from(fill).cast(self.dtype())))
    }

    fn read(self, index: &[Index], fill: Option<Scalar>) -> Term<'d> {
        if index.len() != self.ty().shape.len() {
            return self.of.add_term({
                let error = self.wrong_rank(index.len());
                |_| Err(error)
            });
        }
        let index = index.iter().map(|&at| self.of.expr(at)).collect();
        self.of.add_leaf(self.dtype(), Leaf::Read { array: self.id, index, fill })
    }

    fn ty(self) -> Type {
        self.of.state.borrow().arrays[self.id].ty.clone()
    }

    fn wrong_rank(self, rank: usize) -> Error {
        let name = self.of.state.borrow().arrays[self.id].name.clone();
        Error::invalid(format!("{name:?} is {}, but the definition gives it {rank} axes", self.ty()))
    }
}
