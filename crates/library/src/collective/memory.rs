//! Memory that a team's members share. On a CPU, where a team is one thread, it is scratch memory.

use super::Team;
use kernel::{Array, Builder, Element, Val};
use tensor::{DType, Expr};

/// A team's part of an array of words, each of which can hold a scalar of any type that fits.
#[derive(Clone)]
pub struct Slice<'a> {
    k: &'a Builder,
    array: Array,
    start: Expr,
}

/// The word that holds a type. Not every device can store less.
pub fn word_for(dtype: DType) -> DType {
    if dtype.size() == 8 { DType::U64 } else { DType::U32 }
}

fn bits_of(dtype: DType) -> DType {
    match dtype.size() {
        1 => DType::U8,
        2 => DType::U16,
        _ => word_for(dtype),
    }
}

pub fn to_word(value: &Val) -> Val {
    let bits = if value.dtype() == DType::Bool { value.clone() } else { value.bitcast(bits_of(value.dtype())) };
    bits.cast(word_for(value.dtype()))
}

pub fn from_word(word: &Val, dtype: DType) -> Val {
    if dtype == DType::Bool { word.cast(dtype) } else { word.cast(bits_of(dtype)).bitcast(dtype) }
}

impl<'a> Team<'a> {
    /// New memory for `length` values of `dtype`, or of any type with the same [`word_for`].
    pub fn slice(&self, dtype: DType, length: usize) -> Slice<'a> {
        let (k, word) = (self.k, word_for(dtype));
        let array =
            if k.is_gpu() { k.shared(word, self.block_threads / self.size * length) } else { k.scratch(word, length) };
        let number = self.thread.floor_div(self.size * self.stride) * self.stride + self.thread.modulo(self.stride);
        Slice { k, array, start: number * length }
    }
}

impl Slice<'_> {
    pub fn holds(&self, dtype: DType) -> bool {
        self.array.dtype == word_for(dtype)
    }

    pub fn at(&self, position: impl Into<Expr>) -> Element {
        self.array.at(&self.start + position.into())
    }

    pub fn load(&self, position: impl Into<Expr>, dtype: DType) -> Val {
        self.k.keep(from_word(&self.k.load(self.array, self.at(position).offset, 1), dtype))
    }

    pub fn store(&self, position: impl Into<Expr>, value: &Val) {
        self.k.store(self.array, self.at(position).offset, to_word(value));
    }
}
