//! Values. A vector is a list of registers, so moving its lanes about costs nothing.

use super::Translator;
use crate::arithmetic::extend;
use crate::memory::CHUNK;
use crate::program::{Op, Operation, Register, Transfer};
use kernel::{Array, Kind, Val, fits_32_bits};
use tensor::{DType, Expr};

impl Translator<'_> {
    pub(super) fn value(&mut self, value: &Val) -> Vec<Register> {
        let (dtype, lanes) = (value.dtype(), value.lanes());
        let operation = match value.kind() {
            Kind::Const(known) => return vec![self.constant(extend(dtype, known.to_bits(dtype))); lanes],
            Kind::Index(expr) => return vec![self.whole_index(expr, self.narrow && fits_32_bits(expr))],
            Kind::Local(local) => return self.locals[local].clone(),
            Kind::Load { array, offset, active } => {
                let registers: Vec<_> = (0..lanes).map(|_| self.temporary()).collect();
                let transfer = self.transfer(*array, offset, active, registers.clone());
                self.emit(Op::Load(transfer));
                return registers;
            }
            Kind::Bitcast(from) => return self.bitcast(from, dtype),
            Kind::Splat(from) => return self.value(from).repeat(lanes),
            Kind::Pack(parts) => return parts.iter().flat_map(|part| self.value(part)).collect(),
            Kind::Shuffle(a, b, picks) => {
                let mut both = self.value(a);
                if picks.iter().any(|&pick| pick >= a.lanes()) {
                    both.extend(self.value(b));
                }
                return picks.iter().map(|&pick| both[pick]).collect();
            }
            Kind::Unary(op, _) => Operation::Unary(*op, dtype),
            Kind::Binary(op, ..) => Operation::Binary(*op, dtype),
            Kind::Compare(op, a, b) => {
                self.check_compared_indices([a, b]);
                Operation::Compare(*op, a.dtype())
            }
            Kind::Select(..) => Operation::Select,
            Kind::Fma(..) => Operation::Fma(dtype),
            Kind::Cast(from) => Operation::Cast { from: from.dtype(), to: dtype },
        };
        let operands: Vec<_> = value.kind().operands().into_iter().map(|operand| self.value(operand)).collect();
        let one = |lane| self.compute(operation, &operands.iter().map(|operand| operand[lane]).collect::<Vec<_>>());
        (0..lanes).map(one).collect()
    }

    /// Indices are compared with each other, and with constants, without being widened.
    fn check_compared_indices(&mut self, sides: [&Val; 2]) {
        if self.narrow && sides.iter().all(|side| matches!(side.kind(), Kind::Index(_) | Kind::Const(_))) {
            for side in sides {
                if let Kind::Index(expr) = side.kind()
                    && !fits_32_bits(expr)
                {
                    self.whole_index(expr, true);
                }
            }
        }
    }

    fn bitcast(&mut self, from: &Val, dtype: DType) -> Vec<Register> {
        let (old, new) = (8 * from.dtype().size(), 8 * dtype.size());
        let mut results = Vec::new();
        for parts in self.value(from).chunks(new.div_ceil(old)) {
            let mut whole = parts[0];
            for (at, &part) in parts.iter().enumerate().skip(1) {
                whole = self.compute(Operation::Append { bit: at * old }, &[whole, part]);
            }
            results.extend((0..old).step_by(new).map(|bit| self.compute(Operation::Extract { bit, dtype }, &[whole])));
        }
        results
    }

    pub(super) fn transfer(
        &mut self,
        array: Array,
        offset: &Expr,
        active: &Option<Expr>,
        registers: Vec<Register>,
    ) -> Transfer {
        let size = array.dtype.size();
        let mut alignment = (size * registers.len()).min(CHUNK);
        while !offset.is_multiple_of((alignment / size) as i64) {
            alignment /= 2;
        }
        // A scalar is always moved.
        let active = active.as_ref().filter(|_| registers.len() > 1).map(|count| self.index(count, self.narrow));
        Transfer { array, offset: self.index(offset, self.narrow), active, registers, alignment }
    }
}
