//! `ldmatrix`, `mma.sync` and `wgmma`: where their operands come from, and when they may be touched.

use super::access::{Address, Origin};
use super::execute::Flow;
use super::lines::{DEPTH, Line, accumulate, fragment, multiply_doubles, multiply_in_wave};
use super::report::{Fault, for_lanes};
use super::{Machine, State};
use crate::memory::{CHUNK, Data, Visitor};
use crate::order::{Agent, Clock, GROUP, Time};
use crate::program::{Index, Register};
use kernel::{Array, Element, Form, GroupOperand, Scope};
use std::collections::VecDeque;
use std::ops::Range;
use tensor::DType;

/// The rows of sums that a warp holds.
const ROWS: usize = 16;

/// What a warpgroup's product does with its operands.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub dtype: DType,
    pub columns: usize,
    pub adds: bool,
}

/// A warpgroup's product as it reads shared memory.
struct Reader<'a> {
    warp: usize,
    known: &'a Clock,
    dtype: DType,
}

/// What a private register has to do with `wgmma`.
#[derive(Clone, Copy, Default)]
struct Usage {
    /// How many fences came before its last ordinary access.
    fences: usize,
    /// When it was last given to a product.
    issued: Time,
    /// Whether it holds sums that no wait has named since.
    unsettled: bool,
}

/// A warp's part in its group's products.
#[derive(Default)]
pub(super) struct Products {
    fences: usize,
    committed: VecDeque<Time>,
    awaited: Time,
    usages: Vec<Usage>,
}

impl Products {
    pub fn fence(&mut self) {
        self.fences += 1;
    }

    pub fn commit(&mut self, time: Time) {
        self.committed.push_back(time);
    }

    fn usage(&mut self, register: Register) -> &mut Usage {
        self.usages.resize(self.usages.len().max(register + 1), Usage::default());
        &mut self.usages[register]
    }

    /// Notes an ordinary access.
    pub fn touch(&mut self, register: Register) -> Result<(), String> {
        let (fences, awaited) = (self.fences, self.awaited);
        let usage = self.usage(register);
        usage.fences = fences;
        match usage {
            Usage { issued, .. } if *issued > awaited => Err("race: a product in flight uses these registers".into()),
            Usage { unsettled: true, .. } => Err("race: no wait has named these sums as settled".into()),
            _ => Ok(()),
        }
    }

    fn lend(&mut self, registers: Range<Register>, time: Time, are_sums: bool) -> Result<(), String> {
        let fences = self.fences;
        for register in registers {
            let usage = self.usage(register);
            if usage.fences == fences {
                return Err("no warpgroup fence follows the last access to the product's registers".into());
            }
            (usage.issued, usage.unsettled) = (time, are_sums);
        }
        Ok(())
    }
}

impl Machine<'_> {
    fn group_of(&self, warp: usize) -> Range<usize> {
        let first = warp - warp % self.warps_per_block % GROUP;
        first..first + GROUP
    }

    fn held(&self, first: &Element, count: usize) -> Range<Register> {
        let start = self.program.private[first.array.id] + first.offset.constant() as usize;
        start..start + count
    }

    fn touched(&mut self, warp: usize, first: &Element, count: usize) -> Result<Range<Register>, Fault> {
        let held = self.held(first, count);
        for_lanes(1, |_| held.clone().try_for_each(|register| self.warps[warp].products.touch(register)))?;
        Ok(held)
    }

    pub(super) fn load_matrices(
        &mut self,
        warp: usize,
        into: &Element,
        count: usize,
        (array, at): (Array, Index),
        transposed: bool,
    ) -> Result<(), Fault> {
        let mut rows = [Data::default(); 32];
        for_lanes((1 << (8 * count)) - 1, |lane| {
            let address = self.locate(warp, lane, array, at, CHUNK)?.aligned(CHUNK)?;
            rows[lane] = self.read(Origin { warp, lane, agent: Agent::Warp(warp) }, address, CHUNK)?;
            Ok(())
        })?;
        for (register, rows) in self.touched(warp, into, count)?.zip(rows.chunks(8)) {
            for lane in 0..self.width {
                let (word, undefined) = if transposed {
                    let [low, high] = [0, 1].map(|half| rows[lane % 4 * 2 + half].get(lane / 4 * 2, 2));
                    (low.0 | high.0 << 16, low.1 || high.1)
                } else {
                    rows[lane / 4].get(lane % 4 * 4, 4)
                };
                self.registers[warp].set(register, lane, word, undefined);
            }
        }
        Ok(())
    }

    pub(super) fn mma(&mut self, warp: usize, dtype: DType, [sums, left, right]: [&Element; 3]) -> Result<(), Fault> {
        let count = if dtype == DType::F64 { 1 } else { 2 };
        let (sums, left, right) =
            (self.touched(warp, sums, 4)?, self.touched(warp, left, 2 * count)?, self.touched(warp, right, count)?);
        if dtype == DType::F64 {
            multiply_doubles(&mut self.registers[warp], sums.start, left.start, right.start);
        } else {
            let rows = fragment(&self.registers[warp], dtype, left);
            let columns = fragment(&self.registers[warp], kernel::right_factors(dtype), right);
            accumulate(&mut self.registers[warp], dtype, sums.start, &rows, &columns);
        }
        Ok(())
    }

    pub(super) fn wave_mma(&mut self, warp: usize, dtype: DType, operands: [&Element; 3]) {
        let starts = operands.map(|first| self.held(first, 1).start);
        multiply_in_wave(&mut self.registers[warp], dtype, starts);
    }

    /// The start of an operand of `bytes` in shared memory, which all threads of the group must agree on.
    fn descriptor(&self, warp: usize, array: Array, at: Index, bytes: usize, depth: usize) -> Result<Address, String> {
        let group = self.group_of(warp);
        let address = self.locate(group.start, 0, array, at, bytes)?.aligned(CHUNK)?;
        let offset = self.registers[group.start].get(at.register, 0);
        if self.registers[group].iter().any(|registers| registers.test(at.register, |own| own != offset) != 0) {
            return Err("divergent: the threads of the warpgroup name different operands".into());
        }
        if address.byte % (8 * address.swizzle) + depth > address.swizzle {
            return Err("misaligned: an operand must start in the first of its swizzle's eight rows".into());
        }
        Ok(address)
    }

    /// Some of the `count` lines of an operand in shared memory, each of `depth` bytes.
    fn read_operand(
        &mut self,
        Reader { warp, known, dtype }: Reader,
        (GroupOperand { first, form }, at): (&GroupOperand, Index),
        [count, depth]: [usize; 2],
        lines: Range<usize>,
    ) -> Result<Vec<Line>, String> {
        let Scope::Shared { swizzle, .. } = self.kernel.arrays[first.array.id].scope else {
            unreachable!("it is verified")
        };
        let &Form::Transposed { panel } = form else {
            let start = self.descriptor(warp, first.array, at, (count - 1) * swizzle + depth, depth)?;
            return self.read_lines(Reader { warp, known, dtype }, start, lines, depth);
        };
        let (width, steps, panel) = (swizzle / 2, depth / 2, 2 * panel);
        if !count.is_multiple_of(width) || count > width && !panel.is_multiple_of(8 * swizzle) {
            return Err("a transposed operand must be whole panels, each aligned as its swizzle needs".into());
        }
        let start = self.descriptor(warp, first.array, at, (count / width - 1) * panel + steps * swizzle, swizzle)?;
        let mut turned = Vec::new();
        for line in lines.step_by(DEPTH / 2) {
            let corner = start.plus(line / width * panel + line % width * 2);
            turned.extend(Line::transposed(&self.read_lines(
                Reader { warp, known, dtype },
                corner,
                0..steps,
                DEPTH,
            )?));
        }
        Ok(turned)
    }

    fn read_lines(
        &mut self,
        reader: Reader,
        start: Address,
        rows: Range<usize>,
        bytes: usize,
    ) -> Result<Vec<Line>, String> {
        let Reader { warp, known, dtype } = reader;
        let (stamp, view, rank) = (self.order.stamp(Agent::Group(warp)), self.order.view_of(known), self.rank_of(warp));
        let (visitor, shared) =
            (Visitor { stamp, op: self.warps[warp].op, view, needs_fence: true }, &mut self.blocks[rank].shared);
        let line = |row: usize| {
            let mut line = Line::default();
            for byte in (0..bytes).step_by(CHUNK) {
                let data = shared.read(start.plus(row * start.swizzle + byte).physical(), CHUNK, &visitor)?;
                (0..4).for_each(|at| {
                    line.set_word(dtype, byte / 4 + at, data.get(4 * at, 4).0 as u32, data.undefined != 0)
                });
            }
            Ok(line)
        };
        rows.map(line).collect::<Result<_, _>>().map_err(|conflict| self.race(conflict))
    }

    pub(super) fn group_mma(
        &mut self,
        warp: usize,
        shape: Shape,
        sums: &Element,
        operands: [&GroupOperand; 2],
        at: &[Index],
    ) -> Result<Flow, Fault> {
        let (group, op) = (self.group_of(warp), self.warps[warp].op);
        if self.warps[group.clone()].iter().any(|other| other.state == State::AtProduct && other.op != op) {
            return Err(Fault::among(1, "divergent: other warps of the group are at another product"));
        }
        if !self.gather_at(warp, group, State::AtProduct) {
            return Ok(Flow::Wait);
        }
        for_lanes(1, |_| self.multiply_in_group(warp, shape, sums, operands, at))?;
        Ok(Flow::Next)
    }

    fn multiply_in_group(
        &mut self,
        warp: usize,
        Shape { dtype, columns, adds }: Shape,
        sums: &Element,
        [left, right]: [&GroupOperand; 2],
        at: &[Index],
    ) -> Result<(), String> {
        if !(8..=256).contains(&columns) || !columns.is_multiple_of(8) {
            return Err(format!("a product cannot have {columns} columns"));
        }
        let (group, time) = (self.group_of(warp), self.order.stamp(Agent::Group(warp)).time);
        let known: Vec<_> = group.clone().map(|member| self.order.common(member, self.all_lanes)).collect();
        let mut known_to_all = known[0].clone();
        known[1..].iter().for_each(|clock| known_to_all.meet(clock));
        let depth = if matches!(left.form, Form::Sparse { .. }) { 2 * DEPTH } else { DEPTH };
        let reader = |known| Reader { warp, known, dtype };
        let signed = Reader { dtype: kernel::right_factors(dtype), ..reader(&known_to_all) };
        let right = self.read_operand(signed, (right, at[2]), [columns, depth], 0..columns)?;
        let sums = self.held(sums, columns / 2);
        for (part, member) in group.clone().enumerate() {
            let mut rows = if let Scope::Private { .. } = self.kernel.arrays[left.first.array.id].scope {
                let held = self.held(&left.first, 4);
                self.warps[member].products.lend(held.clone(), time, false)?;
                fragment(&self.registers[member], dtype, held)
            } else {
                let own = part * ROWS..(part + 1) * ROWS;
                self.read_operand(reader(&known[part]), (left, at[1]), [GROUP * ROWS, DEPTH], own)?
            };
            if let Form::Sparse { positions, selector } = &left.form {
                let held = self.held(positions, 1);
                self.warps[member].products.lend(held.clone(), time, false)?;
                Line::spread(&mut rows, &self.registers[member], held.start, *selector)?;
            }
            self.warps[member].products.lend(sums.clone(), time, true)?;
            if !adds {
                sums.clone().for_each(|register| self.registers[member].fill(register, |_| 0));
            }
            accumulate(&mut self.registers[member], dtype, sums.start, &rows, &right);
        }
        Ok(())
    }

    pub(super) fn group_await(&mut self, warp: usize, pending: usize, settled: &[Array]) {
        let products = &mut self.warps[warp].products;
        let done = products.committed.len().saturating_sub(pending);
        let awaited = products.committed.drain(..done).next_back().unwrap_or(products.awaited);
        (products.awaited, self.order.multiplied[warp]) = (awaited, awaited);
        for array in settled {
            let Scope::Private { length } = self.kernel.arrays[array.id].scope else { continue };
            for register in (self.program.private[array.id]..).take(length) {
                let usage = products.usage(register);
                usage.unsettled &= usage.issued > awaited;
            }
        }
    }
}
