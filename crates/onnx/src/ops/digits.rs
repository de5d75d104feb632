//! Pack and Unpack: small codes as the digits of bytes or words.

use super::*;

pub const OPS: &[OpDef] = &[op("Pack", 29, pack), op("Unpack", 29, unpack)];

/// Numbers of `count` digits, of which the least significant comes first.
#[derive(Clone, Copy)]
struct Digits {
    radix: i64,
    count: i64,
}

impl Digits {
    fn place_values(self, g: &mut Builder) -> Result<Value> {
        let values = (0..self.count as u32).map(|place| self.radix.pow(place)).collect();
        Ok(g.constant(Tensor::new(&[self.count as usize], values)?))
    }

    /// Makes numbers of the digits along the last axis, which is padded with zeros.
    fn join(self, g: &mut Builder, digits: Value) -> Result<Value> {
        let (last, mut shape) = (g.rank(digits) - 1, g.sizes(digits));
        shape[last] = shape[last].ceil_div(self.count);
        let padded = g.pad_axis(digits, last, 0, &(&shape[last] * self.count), 0)?;
        shape.push(self.count.into());
        let (groups, places) = (g.reshape(padded, &shape)?, self.place_values(g)?);
        let terms = g.mul(groups, places)?;
        g.fold(Reduction::Sum, terms, &[last + 1])
    }

    /// The digits of the numbers along the last axis, one number after another.
    fn split(self, g: &mut Builder, numbers: Value) -> Result<Value> {
        let rank = g.rank(numbers);
        let operands = [g.unsqueeze(numbers, rank)?, self.place_values(g)?];
        let digits = formula(g, operands, |[number, place]| number / place % self.radix)?;
        g.merge_from(digits, rank - 1)
    }
}

/// How codes make a group, how bits make a group, and how bits make a word of `storage`.
fn packing(node: &Node, storage: DType) -> Result<[Digits; 3]> {
    ensure(matches!(storage, DType::U8 | DType::U32), || format!("codes are packed in u8 or u32, not {storage}"))?;
    let codes = match node.optional_attr::<i64>("bits")? {
        Some(bits) => Digits { radix: 1 << bits.clamp(0, 9), count: 1 },
        None => Digits { radix: node.count("radix", None)?, count: node.count("group_size", None)? },
    };
    let groups = codes.radix.checked_pow(codes.count as u32).filter(|_| (2..=256).contains(&codes.radix));
    let groups = groups.ok_or_else(|| Error::invalid("a code must fit in 8 bits, and a group in 63"))?;
    let bits = |count: u32| Digits { radix: 2, count: count.into() };
    Ok([codes, bits((groups - 1).ilog2() + 1), bits(storage.bits())])
}

fn pack(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let (x, storage) = (g.indices(node.input(0)?)?, node.dtype_attr("output_type")?.unwrap_or(DType::U8));
    let [codes, group, word] = packing(node, storage)?;
    let words = g.on_last_axis(x, axis(node.attr_or("axis", -1)?, g.rank(x))?, |g, x| {
        codes.join(g, x).and_then(|groups| group.split(g, groups)).and_then(|bits| word.join(g, bits))
    })?;
    Ok(g.cast(words, storage)?.into())
}

fn unpack(node: &Node, g: &mut Builder) -> Result<Outputs> {
    let (x, count) = (g.indices(node.input(0)?)?, node.expr(g, node.input(1)?, Sign::Size)?);
    let [codes, group, word] = packing(node, g.dtype(node.input(0)?))?;
    let result = g.on_last_axis(x, axis(node.attr_or("axis", -1)?, g.rank(x))?, |g, x| {
        let digits = word.split(g, x).and_then(|bits| group.join(g, bits)).and_then(|groups| codes.split(g, groups))?;
        g.narrow(digits, g.rank(x) - 1, 0, count)
    })?;
    Ok(g.cast(result, DType::U8)?.into())
}
