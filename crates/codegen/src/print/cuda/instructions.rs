//! The GPU's own instructions as inline PTX.

use super::instruction;
use crate::print::Printer;
use crate::print::lanewise::swizzle_of;
use crate::print::simt::memory::{pointer, shared_byte, unswizzled};
use crate::print::simt::{atomic_add, from_lane, vectors};
use kernel::{Compare, Element, Form, GpuGrid, GroupOperand, Instruction, Kind, Scope};
use tensor::{DType, Expr};

/// Collects the operands of one `asm` statement. Outputs must be added first.
#[derive(Default)]
struct Asm {
    outputs: Vec<String>,
    inputs: Vec<String>,
}

impl Asm {
    fn input(&mut self, constraint: &str, value: String) -> String {
        self.inputs.push(format!(r#""{constraint}"({value})"#));
        format!("%{}", self.outputs.len() + self.inputs.len() - 1)
    }

    fn inputs(&mut self, constraint: &str, values: impl IntoIterator<Item = String>) -> String {
        braced(values.into_iter().map(|value| self.input(constraint, value)))
    }

    /// `mode` is `=` or `+`.
    fn outputs(&mut self, mode: char, first: &Element, count: usize) -> String {
        let constraint = format!("{mode}{}", register_class(first));
        braced(registers(first, count).map(|register| {
            self.outputs.push(format!(r#""{constraint}"({register})"#));
            format!("%{}", self.outputs.len() - 1)
        }))
    }

    fn shared(&mut self, p: &mut Printer, element: &Element) -> String {
        format!("[{}]", self.input("r", shared_address(p, element)))
    }

    /// The copy engine swizzles by itself.
    fn piece(&mut self, p: &mut Printer, first: &Element) -> String {
        format!("[{}]", self.input("r", format!("shared_start + (int)({})", p.index(&unswizzled(p, first)))))
    }

    fn remote(&mut self, p: &mut Printer, element: &Element, rank: &Expr) -> String {
        let operands = [shared_address(p, element), p.index(rank)];
        format!("[{}]", self.input("r", instruction(p, "mapa.shared::cluster.u32", "rrr", &operands)))
    }

    /// A fragment of `count` words. Tensor cores would truncate an `f32`, so it is rounded first.
    fn fragment(&mut self, p: &mut Printer, dtype: DType, first: &Element, count: usize) -> String {
        let word = |register: String| match dtype {
            DType::F32 => instruction(p, "cvt.rna.tf32.f32", "rf", &[format!("__uint_as_float({register})")]),
            _ => register,
        };
        self.inputs(register_class(first), registers(first, count * 4 / first.array.dtype.size()).map(word))
    }

    /// A warpgroup's operand in shared memory, whose groups of eight rows follow each other.
    fn descriptor(&mut self, p: &mut Printer, GroupOperand { first, form }: &GroupOperand) -> String {
        let (byte, swizzle) = (unswizzled(p, first), swizzle_of(p, first) as u64);
        let mode = u64::from(8 - swizzle.ilog2());
        let leading = if let Form::Transposed { panel } = form { panel * first.array.dtype.size() / 16 } else { 1 };
        let layout = mode << 62 | (8 * swizzle / 16) << 32 | (leading as u64) << 16;
        let start = format!("(shared_start & 0x3ffff) / 16 + (unsigned)({})", p.index(&byte.floor_div(16)));
        self.input("l", format!("{layout}ull | {start}"))
    }

    fn finish(self, text: &str, touches_memory: bool) -> String {
        let clobber = if touches_memory { r#" : "memory""# } else { "" };
        format!(r#"asm volatile("{text};" : {} : {}{clobber});"#, self.outputs.join(", "), self.inputs.join(", "))
    }
}

/// An operand for an instruction that takes an address in shared memory.
fn shared_address(p: &mut Printer, element: &Element) -> String {
    format!("shared_start + {}", shared_byte(p, element))
}

fn braced(parts: impl Iterator<Item = String>) -> String {
    format!("{{{}}}", parts.collect::<Vec<_>>().join(", "))
}

fn registers(first: &Element, count: usize) -> impl Iterator<Item = String> {
    (0..count as i64).map(|at| format!("a{}[{}]", first.array.id, first.offset.constant() + at))
}

fn register_class(element: &Element) -> &'static str {
    match element.array.dtype {
        DType::F32 => "f",
        DType::F64 => "d",
        DType::U64 => "l",
        _ => "r",
    }
}

/// The depth of one dense matrix instruction, and the names of its sums' and its factors' types.
fn operand_kind(dtype: DType) -> (usize, &'static str, String) {
    let (sums, factors) = match dtype {
        DType::F32 => ("f32", "tf32"),
        DType::F64 => ("f64", "f64"),
        DType::I8 => ("s32", "s8"),
        DType::U8 => ("s32", "u8"),
        DType::F8E4M3FN => ("f32", "e4m3"),
        DType::F8E5M2 => ("f32", "e5m2"),
        _ => ("f32", dtype.name()),
    };
    (32 / dtype.size(), sums, format!("{factors}.{}", if dtype == DType::U8 { "s8" } else { factors }))
}

fn integers(p: &mut Printer, cast: &str, exprs: &[Expr]) -> Vec<String> {
    exprs.iter().map(|expr| format!("({cast})({})", p.index(expr))).collect()
}

fn await_phase(p: &mut Printer, barrier: &Element, parity: &Expr) -> String {
    let name = p.helper("await_phase".into(), "void", "unsigned barrier, unsigned parity", |_| {
        let test = "{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}";
        let operands = r#""=r"(done) : "r"(barrier), "r"(parity) : "memory""#;
        format!(r#"unsigned done; do asm volatile("{test}" : {operands}); while (!done);"#)
    });
    format!("{name}({}, {});", shared_address(p, barrier), p.index(parity))
}

pub(super) fn print(p: &mut Printer, grid: &GpuGrid, instruction: &Instruction) -> String {
    let mut asm = Asm::default();
    let text = match instruction {
        Instruction::SyncBlock => return "__syncthreads();".into(),
        Instruction::SyncWarp => return "__syncwarp();".into(),
        Instruction::Shuffle { into, value, lane } => {
            let fetch = |word: &str, lane: &str| format!("__shfl_sync(0xffffffff, {word}, {lane})");
            return format!("v{into} = {};", from_lane(p, value, lane, fetch));
        }
        Instruction::WaveMma { .. } => unreachable!("kernels are generated for their target"),
        Instruction::Ballot { into, condition } => {
            // Shown the test of a bit, the compiler writes it in two ways, and so takes twice the instructions.
            let tested = match condition.kind() {
                Kind::Compare(Compare::Ne, word, zero) if word.dtype() == DType::U32 && *zero == word.like(0) => word,
                _ => condition,
            };
            let text = "{.reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.ballot.b32 %0, p, 0xffffffff;}";
            return format!(r#"asm volatile("{text}" : "=r"(v{into}) : "r"({}));"#, p.value(tested));
        }
        Instruction::AtomicAdd { into, to, value } => return atomic_add(p, *into, to, value),
        Instruction::Post { to, value } => {
            let (address, word) = (asm.input("l", pointer(p, to)), asm.input(register_class(to), p.value(value)));
            format!("st.relaxed.gpu.global.{} [{address}], {word}", value.dtype())
        }
        Instruction::Poll { into, from } => {
            asm.outputs.push(format!(r#""={}"(v{into})"#, register_class(from)));
            format!("ld.relaxed.gpu.global.{} %0, [{}]", from.array.dtype, asm.input("l", pointer(p, from)))
        }
        Instruction::AwaitPhase { barrier, parity } => return await_phase(p, barrier, parity),
        Instruction::ClusterArrive => "fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed".into(),
        Instruction::Elect { into } => {
            let text = "{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}";
            return format!(r#"asm volatile("{text}" : "=r"(v{into}));"#);
        }
        Instruction::ClusterWait => "barrier.cluster.wait.acquire".into(),
        Instruction::StoreRemote { rank, to, value, barrier } => {
            let (address, words) =
                (asm.remote(p, to, rank), vectors::words(value.ty(), &format!("({})", p.value(value))));
            let width = if words.len() == 1 { String::new() } else { format!(".v{}", words.len()) };
            let (words, barrier) = (asm.inputs("r", words), asm.remote(p, barrier, rank));
            format!("st.async.shared::cluster.mbarrier::complete_tx::bytes{width}.b32 {address}, {words}, {barrier}")
        }
        Instruction::CopyAsync { to, from, bytes, valid } => {
            let (to, from) = (asm.shared(p, to), asm.input("l", pointer(p, from)));
            let size = match valid.as_const() {
                Some(always) if always.is_true() => String::new(),
                _ => format!(", {}", asm.input("r", format!("{} ? {bytes} : 0", p.value(valid)))),
            };
            format!("cp.async.{}.shared.global {to}, [{from}], {bytes}{size}", if *bytes == 16 { "cg" } else { "ca" })
        }
        Instruction::CommitCopies => "cp.async.commit_group".into(),
        Instruction::AwaitCopies { pending } => format!("cp.async.wait_group {pending}"),
        Instruction::LoadMatrices { into, count, row, transposed } => {
            let (into, row) = (asm.outputs('=', into, *count), asm.shared(p, row));
            format!(
                "ldmatrix.sync.aligned.m8n8.x{count}{}.shared.b16 {into}, {row}",
                if *transposed { ".trans" } else { "" }
            )
        }
        Instruction::Mma { dtype, sums, left, right } => {
            let ((depth, summed, kind), sums) = (operand_kind(*dtype), asm.outputs('+', sums, 4));
            let (left, right) = (asm.fragment(p, *dtype, left, 4), asm.fragment(p, *dtype, right, 2));
            let opcode = format!("mma.sync.aligned.m16n8k{depth}.row.col.{summed}.{kind}.{summed}");
            return asm.finish(&format!("{opcode} {sums}, {left}, {right}, {sums}"), false);
        }
        Instruction::InitBarrier { barrier, arrivals } => {
            format!("mbarrier.init.shared::cta.b64 {}, {arrivals}", asm.shared(p, barrier))
        }
        Instruction::Arrive { barrier, bytes: 0 } => {
            format!("mbarrier.arrive.shared::cta.b64 _, {}", asm.shared(p, barrier))
        }
        Instruction::Arrive { barrier, bytes } => {
            format!("mbarrier.arrive.expect_tx.shared::cta.b64 _, {}, {bytes}", asm.shared(p, barrier))
        }
        Instruction::ArriveRemote { barrier, rank } => {
            format!("mbarrier.arrive.shared::cluster.b64 _, {}", asm.remote(p, barrier, rank))
        }
        Instruction::CopyPiece { to, map, coordinates, taps, barrier, multicast } => {
            let to = asm.piece(p, to);
            let (map, place) = (asm.input("l", format!("&m{map}")), asm.inputs("r", integers(p, "int", coordinates)));
            let mut operands = format!("{to}, [{map}, {place}], {}", asm.shared(p, barrier));
            let mut opcode = format!("cp.async.bulk.tensor.{}d.shared::cluster.global", coordinates.len());
            if !taps.is_empty() {
                opcode += ".im2col";
                operands += &format!(", {}", asm.inputs("h", integers(p, "unsigned short", taps)));
            }
            opcode += ".mbarrier::complete_tx::bytes";
            if *multicast {
                opcode += ".multicast::cluster";
                operands +=
                    &format!(", {}", asm.input("h", format!("(unsigned short){}", (1 << grid.shape.cluster) - 1)));
            }
            format!("{opcode} {operands}")
        }
        Instruction::StorePiece { from, map, coordinates } => {
            let (map, place) = (asm.input("l", format!("&m{map}")), asm.inputs("r", integers(p, "int", coordinates)));
            let opcode = format!("cp.async.bulk.tensor.{}d.global.shared::cta.bulk_group", coordinates.len());
            format!("{opcode} [{map}, {place}], {}; cp.async.bulk.commit_group", asm.piece(p, from))
        }
        Instruction::AwaitPieces { pending } => format!("cp.async.bulk.wait_group.read {pending}"),
        Instruction::PrefetchMap { map } => format!("prefetch.tensormap [{}]", asm.input("l", format!("&m{map}"))),
        Instruction::FenceAsync => "fence.proxy.async.shared::cta".into(),
        Instruction::GroupFence => "wgmma.fence.sync.aligned".into(),
        Instruction::GroupMma { dtype, columns, sums, left, right, adds } => {
            let (mut depth, summed, kind) = operand_kind(*dtype);
            let in_registers = swizzle_of(p, &left.first) == 0;
            let mut operands = vec![
                asm.outputs(if *adds { '+' } else { '=' }, sums, columns / 2),
                if in_registers { asm.fragment(p, *dtype, &left.first, 4) } else { asm.descriptor(p, left) },
                asm.descriptor(p, right),
            ];
            let mut opcode = String::from("wgmma.mma_async");
            if let Form::Sparse { positions, selector } = &left.form {
                (opcode, depth) = (opcode + ".sp", 2 * depth);
                operands.extend([asm.input("r", registers(positions, 1).collect()), selector.to_string()]);
            }
            // Only floats take signs, and only 16-bit operands in shared memory say whether they are transposed.
            let signs = [true; 2].into_iter().filter(|_| dtype.is_float());
            let sides = [left, right].into_iter().skip(in_registers.into()).filter(|_| dtype.size() == 2);
            let transposes = sides.map(|operand| matches!(operand.form, Form::Transposed { .. }));
            operands.extend([*adds].into_iter().chain(signs).chain(transposes).map(|flag| u8::from(flag).to_string()));
            format!("{opcode}.sync.aligned.m64n{columns}k{depth}.{summed}.{kind} {}", operands.join(", "))
        }
        Instruction::GroupCommit => "wgmma.commit_group.sync.aligned".into(),
        Instruction::GroupAwait { pending, settled } => {
            // Naming the registers keeps the compiler from reading them earlier.
            for array in settled {
                let Scope::Private { length } = p.kernel.arrays[array.id].scope else { continue };
                asm.outputs('+', &array.at(0), length);
            }
            format!("wgmma.wait_group.sync.aligned {pending}")
        }
        Instruction::SetRegisters { count, increases } => {
            format!("setmaxnreg.{}.sync.aligned.u32 {count}", if *increases { "inc" } else { "dec" })
        }
        Instruction::AwaitInputs => "griddepcontrol.wait".into(),
        Instruction::ReleaseNext => "griddepcontrol.launch_dependents".into(),
    };
    asm.finish(&text, true)
}
