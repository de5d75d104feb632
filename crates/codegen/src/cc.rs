//! The driver of the system's C compiler.

use crate::ObjectStore;
use crate::jobs::compile_each;
use hardware::Cpu;
use std::env::consts::ARCH;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use tempfile::TempDir;
use tensor::{Error, Result};

/// What every shared object holds beside its kernels.
const SUPPORT: &str = include_str!("support.c");

/// Floating point stays exact, and loops stay as the schedule wrote them.
const FLAGS: &str = "-std=gnu11 -O2 -fPIC -ffreestanding -fno-math-errno -fno-trapping-math -ffp-contract=off -fwrapv \
    -fno-strict-aliasing -fno-stack-protector -fno-tree-vectorize -fno-asynchronous-unwind-tables -pipe";
/// gcc moves invariant vectors out of loops, and regroups integer sums, however few registers are left. It then
/// spills a tile's sums.
const GCC_FLAGS: &str = "-fno-tree-loop-distribute-patterns -fno-tree-loop-im -fno-tree-pre -fno-move-loop-invariants -fno-gcse \
    -fno-tree-reassoc";
/// Older versions split these by default, for CPUs that have no AVX2.
const GCC_X86_FLAGS: &str = "-mno-avx256-split-unaligned-load -mno-avx256-split-unaligned-store";
const ELF_LINK_FLAGS: &str = "-shared -nostdlib -Wl,-z,defs,-z,noexecstack,--build-id=none -lgcc";
const APPLE_LINK_FLAGS: &str = "-dynamiclib";
const WASM_FLAGS: &str = "-fno-pic -msimd128 -mbulk-memory -mnontrapping-fptoint -msign-ext";
/// The stack comes first so that its overflow traps.
const WASM_LINK_FLAGS: &str =
    "-nostdlib -Wl,--no-entry,--export=__heap_base,--stack-first,-z,stack-size=1048576,--strip-all";
/// The versions of clang that distributions install without a plain `clang`.
const CLANG_VERSIONS: std::ops::RangeInclusive<u32> = 16..=24;

/// A gcc or clang that makes code for one instruction set.
pub struct CCompiler {
    program: PathBuf,
    /// The words that follow the program in `CC`.
    arguments: Vec<String>,
    flags: Vec<String>,
    link_flags: &'static str,
    version: String,
    /// How many sources are compiled at once.
    pub jobs: usize,
}

impl CCompiler {
    /// Takes the compiler that `CC` names, or else the first of the usual names that is installed.
    pub fn find(cpu: &Cpu) -> Result<Self> {
        Self::named(None, cpu)
    }

    /// The command comes before `CC`.
    pub fn named(command: Option<&str>, cpu: &Cpu) -> Result<Self> {
        let option = if command.is_some() { "--cc" } else { "CC" };
        let command = command.map(String::from).or_else(|| std::env::var("CC").ok());
        if let Some(command) = command.filter(|command| !command.trim().is_empty()) {
            return Self::probe(&command, cpu).map_err(|cause| {
                Error::environment(format!("cannot use the C compiler {command:?} that {option} names: {cause}"))
                    .help(format!("set {option} to a gcc or clang for {}, or unset it", cpu.family))
            });
        }
        if *cpu == Cpu::WASM {
            let mut names =
                ["clang".into()].into_iter().chain(CLANG_VERSIONS.rev().map(|version| format!("clang-{version}")));
            return names.find_map(|name| Self::probe(&name, cpu).ok()).ok_or_else(|| {
                Error::environment("WebAssembly needs clang, and none was found")
                    .help("install clang and lld, or name a clang with `--cc`")
            });
        }
        let cross = format!("{}-linux-gnu-gcc", cpu.family);
        let names = if cpu.family == ARCH { vec!["cc", "gcc", "clang"] } else { vec![cross.as_str()] };
        let mut causes = Vec::new();
        for name in names {
            match Self::probe(name, cpu) {
                Ok(compiler) => return Ok(compiler),
                Err(cause) => causes.push(format!("{name}: {cause}")),
            }
        }
        let wanted = if cpu.family == ARCH { "gcc or clang" } else { &cross };
        Err(Error::environment(format!(
            "building an engine needs a C compiler, and none works ({})",
            causes.join("; ")
        ))
        .help(format!("install {wanted}, or name a compiler in CC; an engine that is already built needs none")))
    }

    fn probe(command: &str, cpu: &Cpu) -> Result<Self, String> {
        // As in make, the command may have arguments. A path with spaces in it is taken whole.
        let words = if Path::new(command).is_file() { vec![command] } else { command.split_whitespace().collect() };
        let mut program = PathBuf::from(words[0]);
        if program.components().count() > 1 {
            program = std::path::absolute(program).map_err(|error| error.to_string())?;
        }
        let arguments = words[1..].iter().map(|&word| word.into()).collect();
        let mut compiler = Self {
            program,
            arguments,
            flags: vec![],
            link_flags: ELF_LINK_FLAGS,
            version: String::new(),
            jobs: hardware::available_threads(),
        };
        compiler.version = output_of(compiler.command().arg("--version"))?;
        if *cpu == Cpu::WASM && compiler.version.contains("clang") {
            compiler.arguments.push("--target=wasm32".into());
            compiler.link_flags = WASM_LINK_FLAGS;
        }
        let machine = output_of(compiler.command().arg("-dumpmachine"))?;
        if !machine.replace("arm64", "aarch64").replace("amd64", "x86_64").starts_with(cpu.family) {
            return Err(format!("it makes code for {}, not for {}", machine.trim(), cpu.family));
        }
        if machine.contains("apple") {
            compiler.link_flags = APPLE_LINK_FLAGS;
        }
        let (gcc, x86) = (!compiler.version.contains("clang"), cpu.family == "x86_64");
        let groups = [(FLAGS, true), (GCC_FLAGS, gcc), (GCC_X86_FLAGS, gcc && x86)];
        let chosen = groups.into_iter().filter(|group| group.1).flat_map(|group| group.0.split_whitespace());
        compiler.flags = chosen.map(String::from).chain(instruction_set_flags(cpu)).collect();
        Ok(compiler)
    }

    /// The first line of the compiler's `--version`.
    pub fn version(&self) -> &str {
        self.version.lines().next().unwrap_or_default()
    }

    /// Compiles the sources in parallel and links them. `on_compiled` is called as each of them is done.
    pub fn shared_object(
        &self,
        sources: &[&str],
        store: Option<&dyn ObjectStore>,
        on_compiled: &(dyn Fn() + Sync),
    ) -> Result<Vec<u8>> {
        let folder = self.objects(sources, &[SUPPORT], store, on_compiled)?;
        self.link(folder.path())
    }

    /// Like [`Self::shared_object`]. The module exports the functions that ask for it, and its memory.
    pub fn wasm_module(
        &self,
        sources: &[&str],
        store: Option<&dyn ObjectStore>,
        on_compiled: &(dyn Fn() + Sync),
    ) -> Result<Vec<u8>> {
        self.shared_object(sources, store, on_compiled).map_err(|error| {
            match error.message().contains("wasm-ld\" doesn't exist") {
                true => error.help("install lld, in the version of clang"),
                false => error,
            }
        })
    }

    /// A static library of the sources, and of `bytes` under a hidden symbol. It leaves `memcpy` and `memset` to the program.
    pub fn archive(
        &self,
        sources: &[&str],
        (symbol, bytes): (&str, &[u8]),
        alignment: usize,
        store: Option<&dyn ObjectStore>,
        on_compiled: &(dyn Fn() + Sync),
    ) -> Result<Vec<u8>> {
        if self.link_flags != ELF_LINK_FLAGS {
            return Err(Error::unsupported(format!("{} does not make ELF objects", self.version()))
                .help("name a compiler for Linux or for bare metal with `--cc`"));
        }
        let folder = self.objects(sources, &[], store, on_compiled)?;
        let folder = folder.path();
        write(&folder.join("data"), bytes)?;
        let directives = format!(
            r#".pushsection .rodata; .balign {alignment}; .globl {symbol}; .hidden {symbol}; {symbol}: .incbin \"data\"; .popsection"#
        );
        self.object(&format!("__asm__(\"{directives}\");"), &folder.join("data.o"), None)?;
        let program =
            output_of(self.command().arg("-print-prog-name=ar")).map_or("ar".into(), |name| name.trim().to_owned());
        output_of(Command::new(&program).current_dir(folder).args(["rcsD", "all.a", "@objects", "data.o"])).map_err(
            |log| {
                Error::environment(format!("cannot make a library with {program}: {log}"))
                    .help("install the compiler's binutils")
            },
        )?;
        read(&folder.join("all.a"))
    }

    /// A folder in which the file `objects` lists those of the sources and of `more`.
    fn objects(
        &self,
        sources: &[&str],
        more: &[&str],
        store: Option<&dyn ObjectStore>,
        on_compiled: &(dyn Fn() + Sync),
    ) -> Result<TempDir> {
        let folder = tempfile::tempdir().map_err(|error| {
            Error::io("make a folder in", &std::env::temp_dir(), error).help("set TMPDIR to a writable folder")
        })?;
        let all = [sources, more].concat();
        compile_each(&all, self.jobs, |position, source| {
            self.object(source, &folder.path().join(format!("{position}.o")), store)?;
            if position < sources.len() {
                on_compiled();
            }
            Ok(())
        })?;
        let list: String = (0..all.len()).map(|position| format!("{position}.o\n")).collect();
        write(&folder.path().join("objects"), list.as_bytes()).map(|()| folder)
    }

    fn object(&self, source: &str, path: &Path, store: Option<&dyn ObjectStore>) -> Result<()> {
        let key = [&self.version, &self.arguments.join(" "), &self.flags.join(" "), source];
        if let Some(object) = store.and_then(|store| store.get(&key)) {
            return write(path, &object);
        }
        // The source goes through standard input, so that no temporary name ends up in the object.
        let source_path = path.with_extension("c");
        write(&source_path, source.as_bytes())?;
        let input = File::open(&source_path).map_err(|error| Error::io("read", &source_path, error))?;
        let mut command = self.command();
        command.current_dir(path.parent().unwrap_or(path)).args(&self.flags).args(["-c", "-x", "c", "-", "-o"]);
        command.arg(path.file_name().unwrap_or_default()).stdin(input);
        output_of(&mut command).map_err(|log| self.failure("compile a kernel", &log))?;
        store.map_or(Ok(()), |store| store.put(&key, &read(path)?))
    }

    fn link(&self, folder: &Path) -> Result<Vec<u8>> {
        let mut command = self.command();
        command.current_dir(folder).args(["@objects", "-o", "kernels.so"]).args(self.link_flags.split(' '));
        output_of(&mut command).map_err(|log| self.failure("link the kernels", &log))?;
        read(&folder.join("kernels.so"))
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).env("LC_ALL", "C").stdin(Stdio::null());
        command
    }

    fn failure(&self, action: &str, log: &str) -> Error {
        let excerpt: Vec<_> = log.lines().take(30).collect();
        Error::environment(format!("{} failed to {action}: {}", self.version(), excerpt.join("\n")))
            .help("if this compiler builds other programs, this is a bug in Tilewright; please report it")
    }
}

/// Explicit, since a compiler may know the CPU by no name or by a wrong one.
fn instruction_set_flags(cpu: &Cpu) -> Vec<String> {
    if cpu.family == "x86_64" {
        let baseline = ["arch=x86-64", "tune=generic"];
        baseline.iter().chain(cpu.features).map(|option| format!("-m{option}")).collect()
    } else if *cpu == Cpu::WASM {
        WASM_FLAGS.split(' ').map(String::from).collect()
    } else {
        let baseline = if cpu.features.is_empty() { "-march=armv8-a" } else { "-march=armv8.2-a" };
        vec![cpu.features.iter().fold(baseline.into(), |flag, feature| format!("{flag}+{feature}"))]
    }
}

/// Returns the command's standard output, or why it failed.
fn output_of(command: &mut Command) -> Result<String, String> {
    let output = command.output().map_err(|error| match error.kind() {
        std::io::ErrorKind::NotFound => "not found".into(),
        _ => error.to_string(),
    })?;
    if output.status.success() {
        Ok(String::from_utf8_lossy(&output.stdout).into())
    } else {
        Err(format!("{}\n{}", output.status, String::from_utf8_lossy(&output.stderr)).trim().into())
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).map_err(|error| Error::io("read", path, error))
}

fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    fs::write(path, bytes).map_err(|error| Error::io("write", path, error))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build(sources: &[&str]) -> Result<Vec<u8>> {
        CCompiler::find(&Cpu::detect()?)?.shared_object(sources, None, &|| ())
    }

    #[test]
    fn equal_sources_give_equal_bytes_and_may_copy_memory() {
        let sources = ["void f(char *a, char *b, long n) { __builtin_memcpy(a, b, n); }", "int g(void) { return 1; }"];
        assert_eq!(build(&sources).unwrap(), build(&sources).unwrap());
    }

    #[test]
    fn failures_quote_the_compiler() {
        assert!(build(&["int f(void) { return oops; }"]).unwrap_err().message().contains("oops"));
        assert!(
            build(&["int absent(void); int f(void) { return absent(); }"]).unwrap_err().message().contains("absent")
        );
    }
}
