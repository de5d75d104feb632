//! What the compilers' drivers share: working through many sources, and keeping the results.

use std::sync::atomic::{AtomicUsize, Ordering};
use tensor::{Error, Result};

/// NVRTC runs on these threads, and recurses as deeply as a compiler's own main thread may.
const STACK_BYTES: usize = 32 << 20;

/// Holds the objects of earlier builds. It is called from several threads.
pub trait ObjectStore: Sync {
    /// `key` is made of everything that decides an object's bytes.
    fn get(&self, key: &[&str]) -> Option<Vec<u8>>;
    fn put(&self, key: &[&str], object: &[u8]) -> Result<()>;
}

/// Calls `compile` with each source and its position, `jobs` at a time, until one fails.
pub(crate) fn compile_each<T: Send>(
    sources: &[&str],
    jobs: usize,
    compile: impl Fn(usize, &str) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let mut queue: Vec<_> = sources.iter().copied().enumerate().collect();
    // The longest go first, so that no core ends up waiting for one of them.
    queue.sort_by_key(|(_, source)| std::cmp::Reverse(source.len()));
    in_parallel(&queue, jobs, |&(position, source)| Ok((position, compile(position, source)?))).map(in_order)
}

/// Takes each source's image from the store, or else compiles it and puts it there.
pub(crate) fn compile_stored(
    sources: &[&str],
    jobs: usize,
    [version, options]: [&str; 2],
    store: Option<&dyn ObjectStore>,
    on_compiled: &(dyn Fn() + Sync),
    compile: impl Fn(&str) -> Result<Vec<u8>> + Sync,
) -> Result<Vec<Vec<u8>>> {
    let image = |source: &str| {
        let key = [version, options, source];
        if let Some(image) = store.and_then(|store| store.get(&key)) {
            return Ok(image);
        }
        let image = compile(source)?;
        store.map_or(Ok(()), |store| store.put(&key, &image)).map(|()| image)
    };
    compile_each(sources, jobs, |_, source| image(source).inspect(|_| on_compiled()))
}

/// Starts on the items in order, `jobs` at a time, until one fails.
pub fn in_parallel<I: Sync, T: Send>(
    items: &[I],
    jobs: usize,
    work: impl Fn(&I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    on_stacks(STACK_BYTES, items, jobs, work)
}

fn on_stacks<I: Sync, T: Send>(
    stack_bytes: usize,
    items: &[I],
    jobs: usize,
    work: impl Fn(&I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let next = AtomicUsize::new(0);
    let share = || -> Result<Vec<_>> {
        let taken = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|&at| at < items.len());
        let done: Result<_> = taken.map(|at| Ok((at, work(&items[at])?))).collect();
        done.inspect_err(|_| next.store(items.len(), Ordering::Relaxed))
    };
    let shares = std::thread::scope(|scope| {
        let spawn = |_| std::thread::Builder::new().stack_size(stack_bytes).spawn_scoped(scope, share);
        let count = jobs.max(1).min(items.len());
        let workers = match (0..count).map(spawn).collect::<std::io::Result<Vec<_>>>() {
            Ok(workers) => workers,
            Err(error) => {
                next.store(items.len(), Ordering::Relaxed);
                let cause = format!("cannot start {count} threads: {error}");
                return Err(Error::environment(cause).help("ask for fewer threads"));
            }
        };
        workers.into_iter().map(|worker| worker.join().expect("the work does not panic")).collect::<Result<Vec<_>>>()
    })?;
    Ok(in_order(shares.into_iter().flatten().collect()))
}

fn in_order<T>(mut results: Vec<(usize, T)>) -> Vec<T> {
    results.sort_by_key(|(position, _)| *position);
    results.into_iter().map(|(_, result)| result).collect()
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_thread_that_cannot_start_is_an_error() {
        let error = on_stacks(1 << 60, &[1_u8, 2], 2, |&item| Ok(item)).unwrap_err();
        assert!(error.message().contains("cannot start 2 threads"), "{error}");
    }
}
