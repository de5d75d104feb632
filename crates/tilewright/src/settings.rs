//! Options as text, in the command line's spellings, for the fronts that have no other way to take them.

use crate::{Error, Options, Result, Target};
use std::str::FromStr;
#[cfg(feature = "compiler")]
use {
    crate::{DimRange, Precision, Schedule},
    std::time::Duration,
    tensor::expr::MAX_SIZE,
};

/// A value, or what was expected in its place.
type Parsed<T> = Result<T, String>;
type Setter = fn(&mut Options, &str) -> Parsed<()>;

macro_rules! setters {
    ($($name:literal => $field:ident = $parse:expr,)*) => {
        &[$(($name, |options, text| $parse(text).map(|value| Assign::assign(&mut options.$field, value))),)*]
    };
}

const OF_LOADING: &[(&str, Setter)] = setters! {
    "target" => target = target,
    "device" => device = number::<usize>,
    "threads" => threads = threads,
    "max-workspace" => max_workspace = byte_count,
};

#[cfg(feature = "compiler")]
const OF_BUILDING: &[(&str, Setter)] = setters! {
    "arch" => arch = |text: &str| Ok::<_, String>(text.to_lowercase()),
    "precision" => precision = precision,
    "max-error" => max_error = number::<f64>,
    "ptx" => ptx = switch,
    "schedule" => schedule = schedule,
    "tune" => tune = seconds,
    "records" => records = path,
    "shape" => shapes = shape,
    "dim" => dims = dim,
    "no-variants" => without_variants = switch,
    "refittable" => refittable = switch,
    "cache-dir" => cache_dir = path,
    "cache-limit" => cache_limit = byte_count,
};
#[cfg(not(feature = "compiler"))]
const OF_BUILDING: &[(&str, Setter)] = &[];

trait Assign<T> {
    fn assign(&mut self, value: T);
}

impl<T> Assign<T> for T {
    fn assign(&mut self, value: T) {
        *self = value;
    }
}

impl<T> Assign<T> for Option<T> {
    fn assign(&mut self, value: T) {
        *self = Some(value);
    }
}

impl<T> Assign<(String, T)> for std::collections::BTreeMap<String, T> {
    fn assign(&mut self, (name, value): (String, T)) {
        self.insert(name, value);
    }
}

impl Options {
    /// Sets an option by its name on the command line, without the dashes. An underscore may stand for a dash within.
    #[doc(hidden)]
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let (known, dashed) = (OF_LOADING.iter().chain(OF_BUILDING), name.replace('_', "-"));
        let Some((_, set)) = known.clone().find(|(known, _)| *known == dashed) else {
            let names: Vec<_> = known.map(|(name, _)| *name).collect();
            let build = if OF_BUILDING.is_empty() { " without the compiler" } else { "" };
            return Err(Error::invalid(format!("there is no option {name:?}{build}"))
                .help(format!("the options are {}", names.join(", "))));
        };
        set(self, value)
            .map_err(|expected| Error::invalid(format!("option {name:?} cannot be {value:?}")).help(expected))
    }
}

fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Parsed<T> {
    choices.iter().find(|(name, _)| *name == text).map(|(_, value)| *value).ok_or_else(|| {
        format!("expected one of {}", choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", "))
    })
}

fn number<T: FromStr>(text: &str) -> Parsed<T> {
    text.parse().map_err(|_| "expected a number".into())
}

fn threads(text: &str) -> Parsed<usize> {
    let count = text.parse().ok().filter(|count| (1..=runtime::MAX_THREADS).contains(count));
    count.ok_or(format!("expected 1 to {}", runtime::MAX_THREADS))
}

fn target(text: &str) -> Parsed<Target> {
    use Target::*;
    choice(text, &[Cpu, Cuda, Hip, OpenCl, WebGpu].map(|target| (target.names()[1], target)))
}

#[cfg(feature = "compiler")]
fn precision(text: &str) -> Parsed<Precision> {
    use Precision::*;
    let floats = [("f32", F32), ("tf32", Tf32), ("f16", F16), ("bf16", Bf16)];
    choice(text, &[&floats[..], &[("int8", Int8), ("int4", Int4), ("auto", Auto)]].concat())
}

#[cfg(feature = "compiler")]
fn schedule(text: &str) -> Parsed<Schedule> {
    choice(text, &[("sequential", Schedule::Sequential), ("greedy", Schedule::Greedy), ("search", Schedule::Search)])
}

#[cfg(feature = "compiler")]
fn switch(text: &str) -> Parsed<bool> {
    choice(&text.to_lowercase(), &[("true", true), ("false", false), ("1", true), ("0", false)])
}

#[cfg(feature = "compiler")]
fn path(text: &str) -> Parsed<std::path::PathBuf> {
    if text.is_empty() { Err("expected a path".into()) } else { Ok(text.into()) }
}

/// Splits at the last `=`, since a name may hold one.
#[cfg(feature = "compiler")]
fn sizes(text: &str, separators: &[char]) -> Option<(String, Vec<i64>)> {
    let (name, list) = text.rsplit_once('=')?;
    let size = |size: &str| size.trim().parse().ok().filter(|size| (0..=MAX_SIZE).contains(size));
    let sizes = if list.is_empty() { Vec::new() } else { list.split(separators).map(size).collect::<Option<_>>()? };
    Some((name.into(), sizes))
}

#[cfg(feature = "compiler")]
pub fn shape(text: &str) -> Parsed<(String, Vec<usize>)> {
    let (name, sizes) = sizes(text, &['x', 'X', '×', ','])
        .ok_or(format!("expected an input's name and sizes of at most {MAX_SIZE}, such as image=1x3x224x224"))?;
    Ok((name, sizes.into_iter().map(|size| size as usize).collect()))
}

#[cfg(feature = "compiler")]
pub fn dim(text: &str) -> Parsed<(String, DimRange)> {
    let range = |(name, sizes): (String, Vec<i64>)| match sizes[..] {
        [size] => Some((name, DimRange { min: size, usual: size, max: size })),
        [min, usual, max] if sizes.is_sorted() => Some((name, DimRange { min, usual, max })),
        _ => None,
    };
    sizes(text, &[':'])
        .and_then(range)
        .ok_or(format!("expected NAME=SIZE, or NAME=MIN:USUAL:MAX ascending up to {MAX_SIZE}"))
}

#[cfg(feature = "compiler")]
pub fn seconds(text: &str) -> Parsed<Duration> {
    text.parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or("expected a number of seconds".into())
}

pub fn byte_count(text: &str) -> Parsed<u64> {
    let upper = text.to_uppercase();
    let units = [("K", 10), ("M", 20), ("G", 30), ("T", 40), ("", 0)];
    let count =
        units.iter().find_map(|(unit, shift)| upper.strip_suffix(unit)?.parse::<u64>().ok()?.checked_mul(1 << shift));
    count.ok_or("expected a whole number, with K, M, G or T for powers of 1024".into())
}
