//! Where tuning meets the options.

use crate::compiler::{self, Goal};
use crate::{Error, Options, Progress, Result};
use compile::Settings;
use onnx::Model;
use std::collections::BTreeMap;
use tune::{Machines, Records, Session};

pub(crate) fn records(options: &Options, arch: &'static str) -> Result<Records> {
    let path = match &options.records {
        // Only tuning may start a file, since a misspelt name would otherwise give an untuned engine unnoticed.
        Some(path) if options.tune.is_none() && !path.exists() => {
            return Err(Error::invalid(format!("there are no tuning records at {}", path.display()))
                .help("check the path, or make them with `--tune SECONDS`"));
        }
        Some(path) => path.clone(),
        None => compiler::cache_dir(options)?.join("records.txt"),
    };
    Ok(Records { path, arch })
}

pub(crate) fn tune_if_asked(model: &Model, options: &Options) -> Result<()> {
    let Some(budget) = options.tune else { return Ok(()) };
    crate::sharding::refuse_other_options(options)?;
    let (goal, cache) = (Goal::new(options)?, compiler::open_cache(options)?);
    goal.require_device(options).map_err(|error| error.within("tuning"))?;
    let records = &records(options, goal.target.arch())?;
    compiler::with_settings(compiler::import(model, options)?, goal, &cache, options, |graph, settings| {
        let load = |machine, file| options.load_on(machine, file);
        let warn = |text: &str| options.warn.iter().for_each(|warn| warn(text));
        let machines = &Machines::new(options.remotes.len().max(1), &load, &warn);
        // The usual sizes get two shares of the budget, and each variant one. A variant's inputs are made up.
        let (share, none) = (budget / (2 + settings.variants.len() as u32), BTreeMap::new());
        let variants = settings.variants.iter().map(|variant| (&variant.graph, &none, share));
        let (total, mut spent) = (budget.as_millis() as usize, 0);
        for (graph, examples, budget) in [(&graph, &options.examples, 2 * share)].into_iter().chain(variants) {
            let report =
                &move |part: Progress| (settings.report)(Progress::partway(part.stage, spent + part.done, total));
            let settings = &Settings { variants: &[], report, ..settings.clone() };
            tune::tune(&Session { graph, settings, machines, examples, budget, only: options.tune_only, records })
                .map_err(|error| match spent {
                    0 => error,
                    _ => error.within("a variant").help("narrow the ranges of `--dim`, or give `--no-variants`"),
                })?;
            spent += budget.as_millis() as usize;
        }
        Ok(())
    })
}
