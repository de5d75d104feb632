//! Writing engine files, so that a failure leaves nothing behind.

use crate::file::{Header, WEIGHTS_START};
use crate::{Code, ConstantInput, Plan};
use bytes::Bytes;
use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;
use tensor::{Error, Result};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

/// A file that appears at its path whole or not at all.
pub struct PendingFile {
    file: NamedTempFile,
    path: PathBuf,
}

impl PendingFile {
    /// How the name of a file starts until it is committed.
    pub const PREFIX: &str = ".tilewright-";

    pub fn create(path: &Path) -> Result<Self> {
        if path.metadata().is_ok_and(|existing| !existing.is_file()) {
            return Err(Error::invalid(format!("cannot write {}: it is not a regular file", path.display()))
                .help("give the path of a file"));
        }
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        // `File::create_new` gives the permissions of any new file, where a temporary one would be private.
        let file = tempfile::Builder::new().prefix(Self::PREFIX).make_in(folder, |path| File::create_new(path));
        let file = file.map_err(|error| {
            Error::io("write", path, error).help(format!("check that {} exists and is writable", folder.display()))
        })?;
        Ok(Self { file, path: path.into() })
    }

    /// Creates or replaces a file in one step.
    pub fn write_whole(path: &Path, bytes: &[u8]) -> Result<()> {
        let mut file = Self::create(path)?;
        file.write(bytes)?;
        file.commit().map(drop)
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.with(|file| file.write_all(bytes))
    }

    /// Returns the file, open for reading whatever happens to its path afterwards.
    pub fn commit(self) -> Result<File> {
        self.file.persist(&self.path).map_err(|failure| Error::io("write", &self.path, failure.error))
    }

    fn with<T>(&mut self, operation: impl FnOnce(&mut File) -> io::Result<T>) -> Result<T> {
        operation(self.file.as_file_mut()).map_err(|error| Error::io("write", &self.path, error))
    }
}

/// Streams an engine into a file: first the weights, in ascending order, then the rest.
pub struct EngineWriter {
    file: PendingFile,
    weight_bytes: u64,
    checksum: Xxh3,
    appendix: Vec<Bytes>,
}

impl EngineWriter {
    pub fn create(path: &Path) -> Result<Self> {
        let mut file = PendingFile::create(path)?;
        file.write(&[0; WEIGHTS_START])?;
        Ok(Self { file, weight_bytes: 0, checksum: Xxh3::new(), appendix: Vec::new() })
    }

    /// Puts `bytes` at `offset` within the weights, with zeros since the previous ones.
    pub fn write_weight(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        let gap = offset.checked_sub(self.weight_bytes).ok_or_else(|| Error::internal("two weights overlap"))?;
        for part in [&vec![0; gap as usize], bytes] {
            self.checksum.update(part);
            self.file.write(part)?;
        }
        self.weight_bytes = offset + bytes.len() as u64;
        Ok(())
    }

    /// Like [`Self::write_weight`], for one of which a run reads only scattered rows. Linux caches a file in pieces as
    /// large as the writes, and a process that touches one byte of a piece is charged for all of it.
    pub fn write_table(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        const PIECE: usize = 64 << 10;
        let mut pieces = (offset..).step_by(PIECE).zip(bytes.chunks(PIECE));
        pieces.try_for_each(|(offset, piece)| self.write_weight(offset, piece))
    }

    /// Adds to what [`crate::EngineFile::appendix`] gives.
    pub fn append(&mut self, bytes: Bytes) {
        self.appendix.push(bytes);
    }

    pub fn finish(mut self, plan: &Plan, constants: &[ConstantInput], code: &[Code]) -> Result<File> {
        plan.validate_with(constants, code)
            .map_err(|fault| Error::internal(format!("the plan is invalid: {fault}")))?;
        let description =
            postcard::to_allocvec(&(plan, constants, code)).map_err(|error| Error::internal(error.to_string()))?;
        self.file.write(&description)?;
        let mut appendix_checksum = Xxh3::new();
        for part in &self.appendix {
            appendix_checksum.update(part);
            self.file.write(part)?;
        }
        let header = Header {
            weight_bytes: self.weight_bytes,
            weights_checksum: self.checksum.digest(),
            description_bytes: description.len() as u64,
            description_checksum: xxh3_64(&description),
            appendix_bytes: self.appendix.iter().map(|part| part.len() as u64).sum(),
            appendix_checksum: appendix_checksum.digest(),
        };
        self.file.with(|file| file.seek(SeekFrom::Start(0)))?;
        self.file.write(&header.to_bytes())?;
        self.file.commit()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Action, Buffer, CodeKind, EngineFile, Formula, Home, Step};

    fn plan(action: Action) -> Plan {
        let buffer = |home| Buffer { home, bytes: Formula::constant(4) };
        Plan {
            signature: Default::default(),
            symbols: vec![],
            inputs: vec![],
            outputs: vec![],
            derived: vec![],
            buffers: vec![buffer(Home::Weights { offset: 256 }), buffer(Home::Heap)],
            arena_bytes: Formula::constant(0),
            kernels: vec![],
            steps: vec![Step { action, after: vec![] }],
            stages: Default::default(),
        }
    }

    fn copy(from: u32, to: u32) -> Action {
        Action::Copy { from, to, bytes: Formula::constant(4) }
    }

    /// Also checks that the folder holds the engine alone, or nothing after a failure.
    fn write(plan: &Plan) -> Result<Vec<u8>> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("engine");
        let kind = CodeKind::Cpu { family: "x86_64".into(), features: vec!["avx2".into()] };
        let mut writer = EngineWriter::create(&path)?;
        writer.write_weight(256, b"abcd")?;
        writer.append(Bytes::from("recipes"));
        let written = writer.finish(plan, &[], &[Code { kind, arch: "avx2".into(), bytes: b"code".into() }]);
        assert_eq!(folder.path().read_dir().unwrap().count(), usize::from(written.is_ok()));
        written.map(|_| std::fs::read(path).unwrap())
    }

    #[test]
    fn an_engine_reads_back_and_is_reproducible() {
        let plan = plan(copy(0, 1));
        let bytes = write(&plan).unwrap();
        assert_eq!(bytes, write(&plan).unwrap());
        let file = EngineFile::parse(bytes.into()).unwrap();
        file.verify_weights().unwrap();
        assert_eq!(file.appendix().unwrap(), "recipes");
        assert_eq!(
            (file.plan(), &file.weights()[256..], &file.code()[0].bytes[..]),
            (&plan, &b"abcd"[..], &b"code"[..])
        );
    }

    #[test]
    fn a_table_is_stored_like_any_weight() {
        let (folder, table) = (tempfile::tempdir().unwrap(), (0..200_001).map(|at| at as u8 ^ 5).collect::<Vec<_>>());
        let [whole, pieces] = [EngineWriter::write_weight, EngineWriter::write_table].map(|write| {
            let path = folder.path().join("engine");
            let mut writer = EngineWriter::create(&path).unwrap();
            write(&mut writer, 256, &table).unwrap();
            writer.finish(&plan(copy(0, 1)), &[], &[]).unwrap();
            std::fs::read(path).unwrap()
        });
        assert!(whole == pieces);
    }

    #[test]
    fn every_cut_and_every_changed_byte_is_noticed() {
        let bytes = write(&plan(copy(0, 1))).unwrap();
        for position in (0..72).chain(WEIGHTS_START..bytes.len()) {
            let cut = EngineFile::parse(bytes[..position].to_vec().into()).err().unwrap();
            assert!(position < 8 || cut.message().contains("truncated"), "{cut}");
            let mut changed = bytes.clone();
            changed[position] ^= 1;
            assert!(EngineFile::parse(changed.into()).and_then(|file| file.verify_weights()).is_err(), "{position}");
        }
    }

    #[test]
    fn an_invalid_plan_is_not_written() {
        let nest =
            |action, _| Action::While { nonzero: Formula::constant(0), body: vec![Step { action, after: vec![] }] };
        for (action, fault) in [
            (copy(2, 1), "buffer 2 does not exist"),
            (copy(1, 0), "buffer 0 is read-only"),
            (Action::ReadBack { symbol: 0, buffer: 0, dtype: tensor::DType::I64 }, "symbol 0 does not exist"),
            (Action::Copy { from: 0, to: 1, bytes: Formula(vec![]) }, "malformed"),
            ((0..129).fold(copy(0, 1), nest), "nest more than 128"),
        ] {
            assert!(write(&plan(action)).unwrap_err().message().contains(fault), "{fault}");
        }
        EngineFile::parse(write(&plan((0..128).fold(copy(0, 1), nest))).unwrap().into()).unwrap();
    }
}
