//! The vendors' libraries that `--libraries` and `--offload` stand for.

use crate::{Failure, Outcome, text};
use std::sync::Arc;
use tilewright::offload::{Library, vendors};
use tilewright::{Options, Target};

type List = Vec<Arc<dyn Library>>;

pub fn names() -> [&'static str; 4] {
    ["cublaslt", "cudnn", "onednn", "openblas"]
}

fn for_target(options: &Options) -> List {
    vendors(options.target.unwrap_or(Target::Cpu))
}

/// Following records needs none of them installed. Tuning goes on with those that are, and says which are not.
pub fn competing(options: &Options) -> Outcome<List> {
    static NOTED: std::sync::Once = std::sync::Once::new();
    let mut list = for_target(options);
    if options.tune.is_some() {
        let missing: Vec<_> = list.iter().filter_map(|library| library.open().err()).collect();
        list.retain(|library| library.open().is_ok());
        if let ([], [first, ..]) = (&list[..], &missing[..]) {
            return Err(first.clone().within("--libraries").into());
        }
        NOTED.call_once(|| {
            missing.iter().for_each(|error| text::note(format!("note: tuning goes on, though {}", error.message())))
        });
    }
    Ok(list)
}

pub fn named(options: &Options, names: &[String]) -> Outcome<List> {
    let mut list = List::new();
    for name in names {
        let library = for_target(options).into_iter().find(|library| library.name() == name);
        let library = library.ok_or_else(|| Failure::Usage(format!("--offload {name} needs another --target")))?;
        list.extend(list.iter().all(|earlier| earlier.name() != name).then_some(library));
    }
    Ok(list)
}
