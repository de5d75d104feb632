//! The folder that keeps compiled kernels and whole engines between builds.
//!
//! An entry is named by a hash of all that decides its bytes, and appears by a rename. So processes need no lock:
//! at worst two of them build the same entry. An entry's modification time says when it was last used.

use codegen::ObjectStore;
use plan::PendingFile;
use std::fs::{self, File};
use std::hash::Hash;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use tensor::{Error, Result};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

/// Changes whenever the source of the compiler does.
const BUILD_ID: &str = env!("TILEWRIGHT_BUILD_ID");

const OBJECTS: &str = "objects";
const ENGINES: &str = "engines";
/// A half-written file of this age was left by a process that was killed.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

/// The name of an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key(u128);

impl Key {
    fn of(parts: impl Hash) -> Self {
        let mut hasher = Xxh3::new();
        parts.hash(&mut hasher);
        Self(hasher.digest128())
    }

    /// The key of the engine for a model's files and its build options. The files are not read: as for a build
    /// system, a file is the same as long as its path, size and times are.
    pub fn of_engine(files: &[impl AsRef<Path>], options: impl Hash) -> Result<Self> {
        let identify = |path: &Path| {
            let metadata = path.metadata()?;
            // Unlike the modification time, these change even when a copy preserves times.
            #[cfg(unix)]
            let inode = {
                use std::os::unix::fs::MetadataExt;
                (metadata.ino(), metadata.ctime(), metadata.ctime_nsec())
            };
            #[cfg(not(unix))]
            let inode = ();
            Ok((path.canonicalize()?, metadata.len(), metadata.modified()?, inode))
        };
        let files = files.iter().map(|path| identify(path.as_ref()).map_err(|e| Error::io("read", path.as_ref(), e)));
        Ok(Self::of((BUILD_ID, files.collect::<Result<Vec<_>>>()?, options)))
    }

    fn is_file_name(name: &str) -> bool {
        name.len() == 32 && name.bytes().all(|byte| byte.is_ascii_hexdigit())
    }
}

pub struct Cache {
    folder: PathBuf,
    limit: u64,
}

impl Cache {
    /// `limit` is the size in bytes that [`Cache::trim`] brings the cache down to.
    pub fn open(folder: &Path, limit: u64) -> Result<Self> {
        let mut builder = fs::DirBuilder::new();
        // Whoever can write to the cache can make its user run any code.
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        for kind in [OBJECTS, ENGINES] {
            builder.recursive(true).create(folder.join(kind)).map_err(|error| {
                Error::io("make the cache in", folder, error)
                    .help("name a writable folder with `--cache-dir` or TILEWRIGHT_CACHE")
            })?;
        }
        Ok(Self { folder: folder.into(), limit })
    }

    /// Where the engine with this key is to be written.
    pub fn engine_path(&self, key: Key) -> PathBuf {
        self.path(ENGINES, key)
    }

    /// The caller checks the file, and builds it again if it is damaged.
    pub fn engine(&self, key: Key) -> Option<File> {
        self.entry(ENGINES, key)
    }

    /// Waits until no other holder of this lock is timing the device. Dropping the file gives it up.
    pub fn lock_for_timing(&self) -> Result<File> {
        let path = self.folder.join("timing.lock");
        File::create(&path).and_then(|file| file.lock().map(|()| file)).map_err(|error| Error::io("lock", &path, error))
    }

    /// Removes the entries that were used longest ago until the rest fit the limit. The newest always stays.
    pub fn trim(&self) {
        // Other processes add and remove entries meanwhile, so whatever cannot be read or removed is passed over.
        let listings = [OBJECTS, ENGINES].into_iter().flat_map(|kind| fs::read_dir(self.folder.join(kind)));
        let mut entries = Vec::new();
        for entry in listings.flatten().flatten() {
            let Ok((used, bytes)) = entry.metadata().and_then(|file| Ok((file.modified()?, file.len()))) else {
                continue;
            };
            let name = entry.file_name().to_string_lossy().into_owned();
            if Key::is_file_name(&name) {
                entries.push((used, bytes, entry.path()));
            } else if name.starts_with(PendingFile::PREFIX) && used.elapsed().is_ok_and(|age| age > ABANDONED_AFTER) {
                fs::remove_file(entry.path()).ok();
            }
        }
        entries.sort();
        let mut total: u64 = entries.iter().map(|entry| entry.1).sum();
        entries.pop();
        for (_, bytes, path) in entries {
            if total <= self.limit {
                break;
            }
            fs::remove_file(path).ok();
            total -= bytes;
        }
    }

    fn path(&self, kind: &str, key: Key) -> PathBuf {
        self.folder.join(kind).join(format!("{:032x}", key.0))
    }

    fn entry(&self, kind: &str, key: Key) -> Option<File> {
        let file = File::open(self.path(kind, key)).ok()?;
        // A read-only cache still serves its entries.
        file.set_modified(SystemTime::now()).ok();
        Some(file)
    }
}

/// An object is stored after its checksum.
impl ObjectStore for Cache {
    fn get(&self, key: &[&str]) -> Option<Vec<u8>> {
        let mut stored = Vec::new();
        self.entry(OBJECTS, Key::of(key))?.read_to_end(&mut stored).ok()?;
        let (checksum, object) = stored.split_first_chunk()?;
        (u64::from_le_bytes(*checksum) == xxh3_64(object)).then(|| object.into())
    }

    fn put(&self, key: &[&str], object: &[u8]) -> Result<()> {
        PendingFile::write_whole(&self.path(OBJECTS, Key::of(key)), &[&xxh3_64(object).to_le_bytes(), object].concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn age(path: &Path, hours: u64) {
        File::open(path).unwrap().set_modified(SystemTime::now() - Duration::from_secs(hours * 3600)).unwrap();
    }

    #[test]
    fn a_damaged_object_is_a_miss() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::open(folder.path(), 0).unwrap();
        cache.put(&["a", "bc"], b"object").unwrap();
        assert_eq!((cache.get(&["a", "bc"]), cache.get(&["ab", "c"])), (Some(b"object".into()), None));
        fs::write(cache.path(OBJECTS, Key::of(["a", "bc"])), b"12345678object").unwrap();
        assert_eq!(cache.get(&["a", "bc"]), None);
    }

    #[test]
    fn trimming_removes_the_least_recently_used_and_only_its_own_files() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::open(folder.path(), 250).unwrap();
        for (name, hours) in [("a", 3), ("b", 2), ("c", 1)] {
            cache.put(&[name], &[0; 100]).unwrap();
            age(&cache.path(OBJECTS, Key::of([name])), hours);
        }
        let others = [("notes", 9), (".tilewright-old", 9), (".tilewright-new", 0)].map(|(name, hours)| {
            let path = folder.path().join(ENGINES).join(name);
            fs::write(&path, [0; 1000]).unwrap();
            age(&path, hours);
            path
        });
        cache.get(&["a"]).unwrap();
        cache.trim();
        assert_eq!(["a", "b", "c"].map(|name| cache.get(&[name]).is_some()), [true, false, true]);
        assert_eq!(others.map(|path| path.exists()), [true, false, true]);
    }

    #[test]
    fn an_engines_key_follows_its_files_and_options() {
        let folder = tempfile::tempdir().unwrap();
        let files = [folder.path().join("model")];
        fs::write(&files[0], "one").unwrap();
        age(&files[0], 1);
        let key = Key::of_engine(&files, "avx2").unwrap();
        assert_eq!(key, Key::of_engine(&files, "avx2").unwrap());
        assert_ne!(key, Key::of_engine(&files, "neon").unwrap());
        fs::write(&files[0], "two").unwrap();
        assert_ne!(key, Key::of_engine(&files, "avx2").unwrap());
    }
}
