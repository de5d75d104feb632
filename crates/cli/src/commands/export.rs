//! `tilewright export`

use crate::model::require_onnx;
use crate::options::Shared;
use crate::{Failure, Outcome, text};
use codegen::cc::CCompiler;
use export::{Files, Model, Name, Tools};
use hardware::{Cpu, Gpu, Target};
use plan::PendingFile;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use tensor::{Error, ErrorKind, Result};
use tilewright::compiler::{self, Goal};
use tilewright::{Options, Progress};

#[derive(clap::Args)]
pub struct Args {
    /// An ONNX file
    model: PathBuf,
    /// The folder to write to: a static library and its header, or with --arch wasm32 a JavaScript module
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// What the files and the C functions are named after
    #[arg(long, default_value = "model")]
    name: Name,
    /// The C compiler, with any arguments [default: CC, or else a usual one for --arch]
    #[arg(long, value_name = "COMMAND")]
    cc: Option<String>,
    /// With --arch wasm32, leave out the kernels and weights for WebGPU
    #[arg(long)]
    no_webgpu: bool,
    #[command(flatten)]
    shared: Shared,
}

pub fn main(args: &Args) -> Outcome {
    args.shared.refuse_shards("`export`")?;
    let Target::Cpu(cpu) = Goal::likely_target(&args.shared.options()?) else {
        return Err(Failure::Usage("`export` takes no GPU's `--target`; `--arch wasm32` includes WebGPU".into()));
    };
    if args.no_webgpu && cpu != Cpu::WASM {
        return Err(Failure::Usage("`--no-webgpu` needs `--arch wasm32`".into()));
    }
    let model = args.shared.open_onnx(require_onnx(&args.model)?)?;
    let (options, mut compiler) = (args.shared.options_for(&model)?, CCompiler::named(args.cc.as_deref(), &cpu)?);
    compiler.jobs = options.thread_count();
    let (files, refusal) =
        args.shared.with_progress(&options, |options| make(args, &model, options, &cpu, &compiler))?;
    write(&args.output, &files)?;
    if let Some(refusal) = refusal {
        text::note(format!("note: WebGPU is left out: {}", text::name(refusal.message())));
    }
    let rows =
        files.iter().map(|(name, bytes)| [text::bytes(bytes.len()), args.output.join(name).display().to_string()]);
    text::print(text::table(["size", "file"], 1, rows))
}

fn lower(model: &onnx::Model, options: &Options) -> Result<Model> {
    compiler::lower(model, options, Default::default()).map(|(lowered, constants)| Model { lowered, constants })
}

/// Also gives why WebGPU cannot run the model, if it was wanted.
fn make(
    args: &Args,
    model: &onnx::Model,
    options: &Options,
    cpu: &Cpu,
    compiler: &CCompiler,
) -> Result<(Files, Option<Error>)> {
    let (on_cpu, mut webgpu) = (lower(model, options)?, options.clone());
    (webgpu.target, webgpu.arch) = (Some(tilewright::Target::WebGpu), Some(Gpu::WGSL.name.into()));
    let on_gpu = (*cpu == Cpu::WASM && !args.no_webgpu)
        .then(|| lower(model, &webgpu).and_then(|model| export::refuse_webgpu(&model).map(|()| model)));
    let (on_gpu, refusal) = match on_gpu.transpose() {
        Err(refusal) if refusal.kind() == ErrorKind::Unsupported => (None, Some(refusal)),
        other => (other?, None),
    };
    let (cache, done) = (compiler::open_cache(options)?, AtomicUsize::new(0));
    let total = on_cpu.lowered.kernels.len() + 1 + usize::from(on_gpu.is_some());
    let on_compiled = &|| {
        let progress = Progress::partway("compiling", done.fetch_add(1, Ordering::Relaxed) + 1, total);
        options.progress.iter().for_each(|report| report(progress));
    };
    let tools = Tools { name: &args.name, arch: cpu.name, compiler, store: Some(&cache), on_compiled };
    let files = match *cpu == Cpu::WASM {
        true => export::web_module(&on_cpu, on_gpu.as_ref(), &tools),
        false => export::static_library(&on_cpu, &tools),
    };
    cache.trim();
    Ok((files?, refusal))
}

/// No file is replaced until all have been written.
fn write(folder: &Path, files: &Files) -> Result<()> {
    std::fs::create_dir_all(folder)
        .map_err(|error| Error::io("make", folder, error).help("give the path of a folder"))?;
    let pending = |(name, bytes): &(String, Vec<u8>)| {
        PendingFile::create(&folder.join(name)).and_then(|mut file| file.write(bytes).map(|()| file))
    };
    files.iter().map(pending).collect::<Result<Vec<_>>>()?.into_iter().try_for_each(|file| file.commit().map(drop))
}
