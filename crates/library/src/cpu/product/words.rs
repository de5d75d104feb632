//! Products whose factors are so narrow that one instruction multiplies several in each 32-bit lane.
//!
//! Neighbouring channels then make up a word, and the depth counts words.

use crate::cpu::{Core, with_last};
use crate::maths::convert;
use crate::product::{Product, Words, codes_behind};
use kernel::{Array, Lanes, Val};
use passes::quantized::whole_range;
use tensor::{DType, Expr};

/// With fewer rows the wait for the weights counts for more than widening them does.
const MOST_ROWS_FOR_BYTES: i64 = 32;

/// The same product in words, where the operands and the CPU allow it.
pub(super) fn pack<'a>(core: &Core, product: &Product<'a>) -> Option<Product<'a>> {
    let fits = |value, dtype: DType| {
        let (lowest, highest) = dtype.integer_range();
        whole_range(core.graph, value).is_some_and(|(least, most)| lowest <= least && most <= highest)
    };
    // Plain x86 adds each two products of bytes in 16 bits, which only small weights cannot overflow.
    let has_small_weights =
        || whole_range(core.graph, product.right).is_some_and(|(least, most)| -64 <= least && most <= 64);
    let bytes =
        core.cpu.byte_dots.or_else(|| (core.cpu.family == "x86_64" && has_small_weights()).then_some(DType::U8));
    let options = bytes.map(|bytes| [bytes, DType::I8]).into_iter().chain([[DType::I16; 2]]);
    let factors = match product.dtype {
        DType::I32 => {
            options.into_iter().find(|&[left, right]| fits(product.left, left) && fits(product.right, right))?
        }
        DType::BF16 if core.cpu.has_bf16_dots => [DType::BF16; 2],
        _ => return None,
    };
    let is_narrowed = product.row_count().usual() <= MOST_ROWS_FOR_BYTES
        && product.dtype == DType::I32
        && fits(product.right, DType::I8);
    let stored = if is_narrowed { DType::I8 } else { factors[1] };
    let words = Words { factors, stored, channels: product.channels().as_const().filter(|&channels| channels > 1)? };
    let has_groups = product.window.is_some() && !product.batch_count().is(1);
    let depth = with_last(product.taps(), &product.channels().ceil_div(words.count()));
    (core.site.is_constant(product.right) && (words.is_whole() || !has_groups)).then(|| Product {
        depth,
        words: Some(words),
        ..product.clone()
    })
}

impl Words {
    /// The factors in a word.
    pub(super) fn count(&self) -> usize {
        4 / self.factors[0].size()
    }

    fn is_whole(&self) -> bool {
        self.channels % self.count() as i64 == 0
    }

    pub(super) fn name(&self) -> String {
        format!("{}x{}", self.factors[0], self.count())
    }

    /// From an index whose last axis counts words to that of one of the word's factors.
    fn factor(&self, index: &[Expr], at: impl Into<Expr>) -> Vec<Expr> {
        with_last(&index[..index.len() - 1], &(&index[index.len() - 1] * self.count() + at.into()))
    }

    /// Factors that lie in memory, in no wider a type.
    fn stored(&self, core: &Core, product: &Product, index: &[Expr], lanes: &Lanes) -> Option<Val> {
        let dtype = self.factors[0];
        let source = codes_behind(core.graph, product.left).map_or(product.dtype, |codes| core.graph.dtype(codes));
        let is_plain =
            source.bits() >= 8 && source.size() <= dtype.size() && core.graph.as_scalar(product.left).is_none();
        let (array, address) = is_plain.then(|| core.site.locate_as(product.left, source, index))??;
        Some(lanes.load(core.k, array, &address).cast(dtype))
    }

    fn narrow(&self, core: &Core, product: &Product, index: &[Expr], lanes: &Lanes) -> Val {
        self.stored(core, product, index, lanes).unwrap_or_else(|| {
            let dtype = self.factors[0];
            convert::encode(core.k, dtype, &core.site.load(product.left, index, lanes).cast(dtype.computed_as()))
        })
    }

    /// Computes the factors a register at a time, since C compilers compare longer vectors lane by lane.
    fn computed(&self, core: &Core, product: &Product, index: &[Expr], wide: &Lanes) -> Val {
        let (k, count) = (core.k, wide.count / self.count());
        let part = |at: usize| {
            // A part with no active lane repeats the last factor.
            let start = (wide.active_count() - 1).at_most(at * count);
            let lanes = Lanes::new(k, count).first(&(wide.active_count() - &start));
            let index: Vec<_> = index.iter().map(|axis| axis.with(&wide.var, &start + &lanes.var)).collect();
            k.keep(self.narrow(core, product, &index, &lanes).splat(count))
        };
        let mut parts: Vec<_> = (0..self.count()).map(part).collect();
        while parts.len() > 1 {
            parts = parts.chunks(2).map(|pair| k.keep(pair[0].shuffle(&pair[1], 0..2 * pair[0].lanes()))).collect();
        }
        parts.remove(0)
    }
}

/// Where the left operand's element or word lies, if it can be multiplied as it is.
pub(super) fn locate_left(core: &Core, product: &Product, index: &[Expr]) -> Option<(Array, Expr)> {
    let Some(words) = &product.words else {
        return core.site.locate(product.left, index).filter(|_| product.dtype == product.dtype.computed_as());
    };
    let lanes = Lanes::new(core.k, words.count());
    let (array, address) = core.site.locate_as(product.left, words.factors[0], &words.factor(index, &lanes.var))?;
    Some((array, lanes.consecutive(&address).filter(|_| words.is_whole())?))
}

/// Loads the left operand's elements, or its words as the type of the sums.
pub(super) fn load_left(core: &Core, product: &Product, index: &[Expr], lanes: &Lanes) -> Val {
    let Some(words) = &product.words else { return core.site.load(product.left, index, lanes) };
    let (count, summed, (last, outer)) =
        (words.count(), product.dtype.computed_as(), index.split_last().expect("it has channels"));
    let first = lanes.consecutive(last).filter(|_| words.is_whole() && !outer.iter().any(|at| lanes.vary(at)));
    if let Some(first) = first {
        let active = lanes.active.as_ref().map(|active| active * count);
        let wide = Lanes { active, ..Lanes::new(core.k, lanes.count * count) };
        let index = words.factor(&with_last(outer, &first), &wide.var);
        let factors = words.stored(core, product, &index, &wide).unwrap_or_else(|| match lanes.count {
            1 => words.narrow(core, product, &index, &wide),
            _ => words.computed(core, product, &index, &wide),
        });
        return factors.splat(wide.count).bitcast(summed);
    }
    let bits = 32 / count as i64;
    let part = |at: usize| {
        let mut index = words.factor(index, at);
        let channel = index[outer.len()].clone();
        if !words.is_whole() {
            index[outer.len()] = channel.at_most(words.channels - 1);
        }
        let unsigned = if count == 4 { DType::U8 } else { DType::U16 };
        let part = words.narrow(core, product, &index, lanes).bitcast(unsigned).cast(DType::U32) << (bits * at as i64);
        // The weights past the last channel are zero, which would not clear an infinity.
        let is_masked = summed.is_float() && !words.is_whole() && at > 0;
        if is_masked { lanes.value(&channel).lt(words.channels).select(&part, 0_i64) } else { part }
    };
    let parts = (1..count.min(words.channels as usize)).map(part);
    parts.fold(part(0), |word, part| word | part).bitcast(summed)
}
