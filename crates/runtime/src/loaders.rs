//! Loading a GPU's kernels on several threads. A driver compiles PTX or source as it loads it, which takes long.

use tensor::{Error, Result};

/// Gives `load` each share of `length` images on a thread of its own, and calls `meanwhile` on this one.
/// The kernels are in the order of the images.
pub(crate) fn load_in_shares<I: Sync, K: Send, T>(
    images: &[I],
    length: usize,
    load: impl Fn(&[I]) -> Result<Vec<K>> + Sync,
    meanwhile: impl FnOnce() -> T,
) -> Result<(Vec<K>, T)> {
    let load = &load;
    std::thread::scope(|scope| -> Result<(Vec<K>, T)> {
        let mut loaders = Vec::new();
        for share in images.chunks(length.max(1)) {
            let loader = std::thread::Builder::new().spawn_scoped(scope, move || load(share));
            loaders.push(loader.map_err(|error| {
                Error::environment(format!("cannot start a thread to load the engine's code: {error}"))
                    .help("ask for fewer threads")
            })?);
        }
        let (result, mut kernels) = (meanwhile(), Vec::new());
        for loader in loaders {
            kernels.extend(loader.join().expect("loading does not panic")?);
        }
        Ok((kernels, result))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_keep_the_order_of_their_images() {
        for length in 0..7 {
            let loaded = load_in_shares(&[1_u8, 2, 3, 4, 5], length, |share| Ok(share.to_vec()), || "weights");
            assert_eq!(loaded.unwrap(), (vec![1, 2, 3, 4, 5], "weights"));
        }
    }
}
