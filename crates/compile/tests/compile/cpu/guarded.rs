//! Runs an engine's kernels in `launcher.c`: under qemu if they are for another CPU, and with guard pages.
//! It takes only plans without control flow, which does not depend on the instruction set.

use super::{batches, build};
use crate::cases::Family;
use hardware::Cpu;
use plan::{Action, Bindings, EngineFile, Grid, Home, Token};
use std::fs;
use std::ops::Range;
use std::path::Path;
use std::process::Command;
use tempfile::TempDir;
use tensor::{Error, Result, Tensor};

pub fn check(family: Family, cpu: Cpu, cases: Range<u64>) {
    let launcher = Launcher::new(cpu);
    for (batch, rank) in batches(family, cases) {
        let engine = build(&batch.graph, cpu, rank);
        batch.check(|inputs| launcher.run(&engine, inputs));
    }
}

pub struct Launcher {
    folder: TempDir,
    /// The words that come before the program.
    emulator: Vec<String>,
}

fn output_of(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.output().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
    let log = String::from_utf8_lossy(&output.stderr);
    let last: Vec<_> = log.lines().rev().take(2).collect();
    if output.status.success() {
        Ok(output.stdout)
    } else {
        Err(Error::internal(format!("{}: {last:?}", output.status)))
    }
}

impl Launcher {
    pub fn new(cpu: Cpu) -> Self {
        let (folder, source) = (tempfile::tempdir().unwrap(), "tests/compile/cpu/launcher.c");
        let compiler = if cpu.runs_here() { "cc".into() } else { format!("{}-linux-gnu-gcc", cpu.family) };
        output_of(Command::new(&compiler).args([source, "-ldl", "-o"]).arg(folder.path().join("launcher"))).unwrap();
        let mut emulator = vec!["env".into()];
        if !cpu.runs_here() {
            let library = output_of(Command::new(&compiler).arg("-print-file-name=libc.so.6")).unwrap();
            let library = Path::new(str::from_utf8(&library).unwrap().trim()).canonicalize().unwrap();
            let root = library.ancestors().nth(2).unwrap().display().to_string();
            emulator = vec![format!("qemu-{}", cpu.family), "-L".into(), root];
        }
        Self { folder, emulator }
    }

    pub fn run(&self, engine: &EngineFile, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let (plan, mut symbols) = (engine.plan(), Bindings::new(&engine.plan().symbols));
        for (size, &value) in plan.inputs.iter().zip(inputs).flat_map(|(port, x)| port.shape.iter().zip(x.shape())) {
            if let [Token::Symbol(symbol)] = size.0[..] {
                symbols.set(symbol, value as i64);
            }
        }
        symbols.derive(plan)?;
        let [program, kernels, script] = ["launcher", "kernels.so", "script"].map(|name| self.folder.path().join(name));
        fs::write(&kernels, &engine.code()[0].bytes).unwrap();
        fs::write(&script, Script::new(engine, inputs, &mut symbols)?.0).unwrap();
        let printed =
            output_of(Command::new(&self.emulator[0]).args(&self.emulator[1..]).args([program, kernels, script]))?;
        let mut rest = &printed[..];
        let output = |port: &plan::Port| {
            let sizes = port.shape.iter().map(|size| symbols.size(size)).collect::<Result<Vec<_>>>()?;
            let bytes = rest.split_off(..sizes.iter().product::<usize>() * port.dtype.size()).unwrap();
            Tensor::from_bytes(port.dtype, &sizes, bytes.to_vec())
        };
        plan.outputs.iter().map(output).collect()
    }
}

/// As `launcher.c` numbers them.
enum Order {
    Allocate,
    Fill,
    Launch,
    Copy,
    Print,
    End,
}

struct Script(Vec<u8>);

impl Script {
    fn new(engine: &EngineFile, inputs: &[Tensor], symbols: &mut Bindings) -> Result<Self> {
        let (plan, mut script, mut outputs) = (engine.plan(), Self(Vec::new()), Vec::new());
        for (id, buffer) in (0..).zip(&plan.buffers) {
            let length = symbols.size(&buffer.bytes)?;
            script.words(&[Order::Allocate as i64, id, length as i64]);
            let contents = match buffer.home {
                Home::Input(position) => &inputs[position as usize].bytes()[..],
                Home::Weights { offset } => &engine.weights()[offset as usize..][..length],
                _ => &[],
            };
            script.words(&[Order::Fill as i64, id]).bytes(contents);
            if let Home::Output(position) = buffer.home {
                outputs.push((position, [Order::Print as i64, id, length as i64]));
            }
        }
        plan.actions().try_for_each(|action| script.act(plan, action, symbols))?;
        outputs.sort_unstable();
        script.words(outputs.iter().flat_map(|(_, words)| words)).words(&[Order::End as i64]);
        Ok(script)
    }

    fn act(&mut self, plan: &plan::Plan, action: &Action, symbols: &mut Bindings) -> Result<()> {
        match action {
            Action::Require { nonnegative, message } => assert!(symbols.evaluate(nonnegative)? >= 0, "{message}"),
            Action::Copy { from, to, bytes } => {
                self.words(&[Order::Copy as i64, (*to).into(), (*from).into(), symbols.evaluate(bytes)?]);
            }
            Action::Launch(launch @ plan::Launch { grid: Grid::Cpu { tasks, scratch_bytes, .. }, about, .. }) => {
                self.words(&[Order::Launch as i64]).bytes(plan.kernels[launch.kernel as usize].as_bytes());
                self.bytes(format!("{} of {:?}", about.title, about.sources).as_bytes());
                let buffers: Vec<_> = launch.buffers.iter().map(|argument| argument.buffer.into()).collect();
                let dims = launch.dims.iter().map(|dim| symbols.evaluate(dim)).collect::<Result<Vec<_>>>()?;
                self.words(&[buffers.len() as i64]).words(&buffers).words(&[dims.len() as i64]).words(&dims);
                self.words(&[symbols.evaluate(tasks)?, symbols.evaluate(scratch_bytes)?]);
            }
            _ => panic!("the launcher cannot do {action:?}"),
        }
        Ok(())
    }

    fn words<'a>(&mut self, words: impl IntoIterator<Item = &'a i64>) -> &mut Self {
        self.0.extend(words.into_iter().flat_map(|word| word.to_le_bytes()));
        self
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.words(&[bytes.len() as i64]).0.extend(bytes);
    }
}
