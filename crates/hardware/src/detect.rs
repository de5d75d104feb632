//! What this machine's CPU offers.

use crate::Cpu;
use std::env::consts::ARCH;
use std::fs::File;
use std::io::{BufRead, BufReader};
use tensor::{Error, Result};

impl Cpu {
    /// The best instruction set that this machine runs.
    pub fn detect() -> Result<Self> {
        Self::ALL.iter().copied().find(Self::runs_here).ok_or_else(|| {
            Error::unsupported(format!("this {ARCH} CPU has none of the supported instruction sets ({})", names()))
                .help("use an x86-64 CPU with AVX2 or a 64-bit Arm CPU, or build for another machine with `--arch`")
        })
    }

    /// Reads a value of `--arch`.
    pub fn from_name(name: &str) -> Result<Self> {
        Self::ALL.iter().copied().chain([Self::WASM]).find(|cpu| cpu.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
            Error::invalid(format!("{name:?} is not a CPU architecture")).help(format!("choose one of {}", names()))
        })
    }

    pub fn runs_here(&self) -> bool {
        self.family == ARCH && self.required().iter().all(|feature| has_feature(feature))
    }
}

/// Fails unless this machine runs code for `family` that uses `features`.
pub fn require_cpu(family: &str, features: &[impl AsRef<str>]) -> Result<()> {
    let missing: Vec<_> = features.iter().map(AsRef::as_ref).filter(|feature| !has_feature(feature)).collect();
    let cause = if family != ARCH {
        format!("the engine's code is for {family} CPUs, but this one is {ARCH}")
    } else if !missing.is_empty() {
        format!("the engine needs CPU features that this machine lacks: {}", missing.join(", "))
    } else {
        return Ok(());
    };
    Err(Error::environment(cause).help(match Cpu::detect() {
        Ok(cpu) => format!("build it again from the ONNX file with `--arch {}`", cpu.name),
        Err(_) => "run it on a machine with such a CPU".into(),
    }))
}

/// The number of threads that this process can run at once.
pub fn available_threads() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

fn names() -> String {
    Cpu::ALL.iter().map(|cpu| cpu.name).collect::<Vec<_>>().join(", ")
}

/// Linux lists these only if it can also save their registers.
fn has_amx() -> bool {
    let lines = File::open("/proc/cpuinfo").into_iter().flat_map(|file| BufReader::new(file).lines());
    let flags = lines.map_while(std::io::Result::ok).find(|line| line.starts_with("flags")).unwrap_or_default();
    ["amx_tile", "amx_int8", "amx_bf16"].iter().all(|wanted| flags.split(' ').any(|flag| flag == *wanted))
}

/// A feature that this version does not know counts as missing.
fn has_feature(name: &str) -> bool {
    if name == Cpu::MATRIX_FEATURE {
        return has_amx();
    }
    macro_rules! detect {
        ($detected:ident: $($feature:tt)*) => {
            match name {
                $($feature => std::arch::$detected!($feature),)*
                _ => false,
            }
        };
    }
    #[cfg(target_arch = "x86_64")]
    return detect!(is_x86_feature_detected:
        "avx2" "fma" "f16c" "bmi2" "avxvnni" "avx512f" "avx512bw" "avx512dq" "avx512vl" "avx512vnni" "avx512bf16");
    #[cfg(target_arch = "aarch64")]
    return detect!(is_aarch64_feature_detected: "neon" "dotprod");
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_detected_cpu_is_accepted_and_found_by_name() {
        let cpu = Cpu::detect().unwrap();
        require_cpu(cpu.family, &cpu.required()).unwrap();
        assert_eq!(Cpu::from_name(&cpu.name.to_uppercase()).unwrap(), cpu);
    }

    #[test]
    fn refusals_name_the_cause_and_the_remedy() {
        let error = require_cpu(ARCH, &["teleport"]).unwrap_err();
        assert!(error.message().ends_with("lacks: teleport"));
        assert!(error.remedy().unwrap().contains("--arch"));
        assert!(require_cpu("vax", &[""; 0]).unwrap_err().message().contains("vax"));
        assert!(Cpu::from_name("sse").unwrap_err().remedy().unwrap().contains("avx2"));
    }
}
