//! Operations on registers. What the IR leaves undefined, such as a division by zero, gives an undefined value.

use crate::program::{Operation, Register};
use crate::registers::{Mask, Registers};
use half::{bf16, f16};
use kernel::{Binary, Compare, Unary};
use tensor::expr::Function;
use tensor::{DType, Scalar};

/// Turns an element in the low bits into a register's value.
pub(crate) fn extender(dtype: DType) -> impl Fn(u64) -> u64 + Copy {
    let bits = 8 * dtype.size();
    let (mask, sign) = (u64::MAX >> (64 - bits), u64::from(dtype.is_signed_integer()) << (bits - 1));
    move |value| (value & mask ^ sign).wrapping_sub(sign)
}

pub(crate) fn extend(dtype: DType, bits: u64) -> u64 {
    extender(dtype)(bits)
}

/// One operation in progress.
struct Lanewise<'a> {
    registers: &'a mut Registers,
    to: Register,
    operands: [Register; 3],
}

macro_rules! float_operations {
    ($name:ident, $float:ty) => {
        fn $name(&mut self, operation: Operation) {
            let (read, bits) = (|bits: u64| <$float>::from_bits(bits as _), |x: $float| u64::from(x.to_bits()));
            let flush = |x: $float| if x.is_subnormal() { <$float>::copysign(0.0, x) } else { x };
            let pick = |a: u64, b: u64, least: bool| match (read(a), read(b)) {
                (x, y) if x.is_nan() || y.is_nan() => bits(<$float>::NAN),
                (x, y) if x.total_cmp(&y).is_lt() == least => a,
                _ => b,
            };
            match operation {
                Operation::Unary(Unary::Neg, _) => self.map(|a, _, _| bits(-read(a))),
                Operation::Unary(Unary::Sqrt, _) => self.map(|a, _, _| bits(read(a).sqrt())),
                Operation::Unary(Unary::Exp2, _) => self.map(|a, _, _| bits(flush(read(a).exp2()))),
                Operation::Unary(Unary::Reciprocal, _) => self.map(|a, _, _| bits(flush(flush(read(a)).recip()))),
                Operation::Binary(Binary::Add, _) => self.map(|a, b, _| bits(read(a) + read(b))),
                Operation::Binary(Binary::Sub, _) => self.map(|a, b, _| bits(read(a) - read(b))),
                Operation::Binary(Binary::Mul, _) => self.map(|a, b, _| bits(read(a) * read(b))),
                Operation::Binary(Binary::Div, _) => self.map(|a, b, _| bits(read(a) / read(b))),
                Operation::Binary(Binary::Min, _) => self.map(|a, b, _| pick(a, b, true)),
                Operation::Binary(Binary::Max, _) => self.map(|a, b, _| pick(a, b, false)),
                Operation::Compare(op, _) => self.compare(op, read),
                Operation::Fma(_) => self.map(|a, b, c| bits(read(a).mul_add(read(b), read(c)))),
                _ => unreachable!("the verifier checks types"),
            }
        }
    };
}

pub(crate) fn compute(registers: &mut Registers, to: Register, operation: Operation, operands: [Register; 3]) {
    let [a, b, c] = operands.map(|operand| registers.undefined[operand]);
    registers.undefined[to] = match operation {
        Operation::Select if b | c != 0 => {
            let first = registers.test(operands[0], |condition| condition != 0);
            a | b & first | c & !first
        }
        _ => a | b | c,
    };
    let mut each = Lanewise { registers, to, operands };
    match operation {
        Operation::Copy => each.map(|a, _, _| a),
        Operation::Select => each.map(|condition, a, b| if condition != 0 { a } else { b }),
        Operation::Cast { from, to } => each.cast(from, to),
        Operation::ScaleAdd(1) => each.map(|a, b, _| a.wrapping_add(b)),
        Operation::ScaleAdd(factor) => each.map(|a, b, _| a.wrapping_mul(factor as u64).wrapping_add(b)),
        Operation::Apply(function) => each.apply(function),
        Operation::Extract { bit, dtype } => {
            let extend = extender(dtype);
            each.map(|a, _, _| extend(a >> bit));
        }
        Operation::Append { bit } => each.map(|a, b, _| a & ((1 << bit) - 1) | b << bit),
        Operation::Unary(_, dtype)
        | Operation::Binary(_, dtype)
        | Operation::Compare(_, dtype)
        | Operation::Fma(dtype) => match dtype {
            DType::F32 => each.single(operation),
            DType::F64 => each.double(operation),
            _ => each.integer(operation, dtype),
        },
    }
}

impl Lanewise<'_> {
    float_operations!(single, f32);
    float_operations!(double, f64);

    fn map(&mut self, function: impl Fn(u64, u64, u64) -> u64) {
        let [a, b, c] = self.operands.map(|operand| self.registers.row(operand));
        for (((to, a), b), c) in self.registers.row(self.to).iter().zip(a).zip(b).zip(c) {
            to.set(function(a.get(), b.get(), c.get()));
        }
    }

    fn map_partial(&mut self, function: impl Fn(u64, u64) -> Option<u64>) {
        let ([a, b, _], mut undefined) = (self.operands.map(|operand| self.registers.row(operand)), 0);
        for (lane, ((to, a), b)) in self.registers.row(self.to).iter().zip(a).zip(b).enumerate() {
            let result = function(a.get(), b.get());
            to.set(result.unwrap_or(0));
            undefined |= Mask::from(result.is_none()) << lane;
        }
        self.registers.undefined[self.to] |= undefined;
    }

    fn compare<T: PartialOrd>(&mut self, op: Compare, read: impl Fn(u64) -> T) {
        match op {
            Compare::Eq => self.map(|a, b, _| (read(a) == read(b)).into()),
            Compare::Ne => self.map(|a, b, _| (read(a) != read(b)).into()),
            Compare::Lt => self.map(|a, b, _| (read(a) < read(b)).into()),
            Compare::Le => self.map(|a, b, _| (read(a) <= read(b)).into()),
        }
    }

    fn apply(&mut self, function: Function) {
        let shifts = |b: u64| b as i64 > 0 && b.is_power_of_two();
        let general = |a: u64, b: u64| function.evaluate(a as i64, b as i64) as u64;
        match function {
            Function::Div => {
                self.map(|a, b, _| if shifts(b) { (a as i64 >> b.trailing_zeros()) as u64 } else { general(a, b) });
            }
            Function::Mod => self.map(|a, b, _| if shifts(b) { a & (b - 1) } else { general(a, b) }),
            _ => self.map(|a, b, _| general(a, b)),
        }
    }

    fn integer(&mut self, operation: Operation, dtype: DType) {
        let (wrap, signed, bits) = (extender(dtype), dtype.is_signed_integer(), 8 * dtype.size() as u64);
        let ordered = |value: u64| value ^ u64::from(signed) << 63;
        let op = match operation {
            Operation::Unary(Unary::Not, DType::Bool) => return self.map(|a, _, _| a ^ 1),
            Operation::Unary(Unary::Not, _) => return self.map(|a, _, _| wrap(!a)),
            Operation::Unary(Unary::Neg, _) => return self.map(|a, _, _| wrap(a.wrapping_neg())),
            Operation::Unary(Unary::CountOnes, _) => return self.map(|a, _, _| a.count_ones().into()),
            Operation::Compare(op, _) => return self.compare(op, ordered),
            Operation::Binary(op, _) => op,
            _ => unreachable!("the verifier checks types"),
        };
        match op {
            Binary::Add => self.map(|a, b, _| wrap(a.wrapping_add(b))),
            Binary::Sub => self.map(|a, b, _| wrap(a.wrapping_sub(b))),
            Binary::Mul => self.map(|a, b, _| wrap(a.wrapping_mul(b))),
            Binary::Div if signed => self.map_partial(|a, b| {
                (a as i64).checked_div(b as i64).map(|quotient| quotient as u64).filter(|&x| wrap(x) == x)
            }),
            Binary::Div => self.map_partial(u64::checked_div),
            Binary::Min => self.map(|a, b, _| if ordered(a) < ordered(b) { a } else { b }),
            Binary::Max => self.map(|a, b, _| if ordered(a) > ordered(b) { a } else { b }),
            Binary::And => self.map(|a, b, _| a & b),
            Binary::Or => self.map(|a, b, _| a | b),
            Binary::Xor => self.map(|a, b, _| a ^ b),
            Binary::Shl => self.map_partial(|a, b| (b < bits).then(|| wrap(a << b))),
            Binary::Shr if signed => self.map_partial(|a, b| (b < bits).then(|| (a as i64 >> b) as u64)),
            Binary::Shr => self.map_partial(|a, b| (b < bits).then(|| a >> b)),
        }
    }

    fn cast(&mut self, from: DType, to: DType) {
        let (wrap, single) = (extender(to), |bits: u64| f32::from_bits(bits as u32));
        match (from, to) {
            (DType::F16, DType::F32) => self.map(|a, _, _| f16::from_bits(a as u16).to_f32_const().to_bits().into()),
            (DType::BF16, DType::F32) => self.map(|a, _, _| a << 16),
            (DType::F32, DType::F16) => self.map(|a, _, _| f16::from_f32_const(single(a)).to_bits().into()),
            (DType::F32, DType::BF16) => self.map(|a, _, _| bf16::from_f32(single(a)).to_bits().into()),
            _ if from.is_integer() && to.is_integer() => self.map(|a, _, _| wrap(a)),
            _ if to.is_integer() => {
                let (min, max) = to.integer_range();
                self.map_partial(|a, _| {
                    let value = Scalar::from_bits(from, a).as_f64();
                    (!value.is_nan() && (min..=max).contains(&(value as i128))).then_some(value as i128 as u64)
                });
            }
            _ => self.map(|a, _, _| wrap(Scalar::from_bits(from, a).to_bits(to))),
        }
    }
}
