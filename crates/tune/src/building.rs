//! Builds the engines that are timed.

use compile::{Cache, Choices, Key, Settings};
use graph::Graph;
use library::Decision;
use plan::EngineFile;
use std::fs::File;
use std::path::Path;
use tensor::{Error, Result};

pub(crate) fn cache_of<'a>(settings: &Settings<'a>) -> Result<&'a Cache> {
    settings.cache.ok_or_else(|| Error::internal("tuning needs a cache"))
}

pub(crate) fn build(graph: &Graph, settings: &Settings, choices: Choices) -> Result<(EngineFile, Vec<Decision>)> {
    build_with(graph, settings, choices, compile::build_deciding)
}

/// Builds an engine that lasts as long as it is mapped.
fn build_with<T>(
    graph: &Graph,
    settings: &Settings,
    choices: Choices,
    build: impl FnOnce(Graph, &Settings, &Path) -> Result<(File, T)>,
) -> Result<(EngineFile, T)> {
    let cache = cache_of(settings)?;
    let path = cache.engine_path(Key::of_engine(&[""; 0], (std::process::id(), std::thread::current().id()))?);
    let settings = Settings { choices, ptx: false, original: None, report: &|_| (), ..settings.clone() };
    let (file, findings) = build(graph.clone(), &settings, &path)?;
    // The cache would remove it in time.
    std::fs::remove_file(path).ok();
    Ok((runtime::map_engine(&file)?, findings))
}

/// An engine for each of the choices, all built at the same time.
pub(crate) fn build_side_by_side<T: Send>(
    graph: &Graph,
    settings: &Settings,
    all: impl IntoIterator<Item = Choices>,
    build: impl Fn(Graph, &Settings, &Path) -> Result<(File, T)> + Sync,
) -> Result<Vec<(EngineFile, T)>> {
    let build = &build;
    std::thread::scope(|scope| {
        let spawn = |choices| scope.spawn(move || build_with(graph, settings, choices, build));
        let builds: Vec<_> = all.into_iter().map(spawn).collect();
        builds.into_iter().map(|thread| thread.join().expect("building does not panic")).collect()
    })
}
