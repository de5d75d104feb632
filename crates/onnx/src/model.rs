//! A decoded model.

use crate::file::proto::{GraphProto, ModelProto, ValueInfo};
use crate::file::{self, external};
use crate::import::Session;
use crate::{Declaration, ImportOptions, Metadata, Report, check};
use bytes::Bytes;
use graph::Graph;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use tensor::{Error, Result, Signature, Tensor};

/// An ONNX model whose weights stay in the files or buffers that they came in.
pub struct Model {
    pub(crate) proto: ModelProto,
    pub(crate) graph: GraphProto,
    encoded: Bytes,
    files: Vec<PathBuf>,
    /// For a model from memory, its own bytes and then what was supplied with it, by name.
    buffers: Vec<(String, Bytes)>,
}

/// The weights of a model that is read from memory.
#[derive(Clone, Debug, Default)]
pub struct Weights {
    files: BTreeMap<String, Bytes>,
    tensors: BTreeMap<String, Tensor>,
}

impl Weights {
    /// Supplies the contents of an external data file, under the location that the model gives. They are not copied.
    #[must_use]
    pub fn with_file(mut self, location: impl Into<String>, contents: impl AsRef<[u8]> + Send + 'static) -> Self {
        self.files.insert(location.into(), Bytes::from_owner(contents));
        self
    }

    /// Supplies an initializer's value, in place of what the model holds or points to.
    #[must_use]
    pub fn with_tensor(mut self, name: impl Into<String>, tensor: Tensor) -> Self {
        self.tensors.insert(name.into(), tensor);
        self
    }
}

impl Model {
    /// Maps the model and its external data. The files must not be changed while the model or its graph is in use.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_fetching(path.as_ref(), &mut |_| Ok(()))
    }

    /// Calls `fetch` with the location of each file of external data, before looking for it.
    pub fn open_fetching(path: &Path, fetch: &mut dyn FnMut(&str) -> Result<()>) -> Result<Self> {
        let mut files = vec![path.to_path_buf()];
        let model = Self::load(file::map(path)?, &BTreeMap::new(), &mut |location| {
            fetch(location)?;
            let found = external::locate(path, location)?;
            files.push(found.clone());
            file::map(&found)
        });
        Ok(Self { files, ..model.map_err(|error| error.within(path.display().to_string()))? })
    }

    /// Reads a model from memory, and opens no file.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + 'static, weights: &Weights) -> Result<Self> {
        let bytes = Bytes::from_owner(bytes);
        let tensors = weights.tensors.iter().map(|(name, tensor)| (format!("tensor {name}"), tensor.bytes().clone()));
        let files = weights.files.iter().map(|(location, contents)| (format!("file {location}"), contents.clone()));
        let buffers = [(String::new(), bytes.clone())].into_iter().chain(tensors).chain(files).collect();
        let model = Self::load(bytes, &weights.tensors, &mut |location| {
            weights.files.get(location).cloned().ok_or_else(|| {
                Error::invalid(format!("the weights file {location:?} is missing"))
                    .help("supply that file's contents, or the tensor itself")
            })
        })?;
        let known: HashSet<_> = model.graph.initializer_names().collect();
        match weights.tensors.keys().find(|name| !known.contains(name.as_str())) {
            Some(name) => {
                Err(Error::invalid(format!("a weight {name:?} was supplied, but the model has none so named")))
            }
            None => Ok(Self { buffers, ..model }),
        }
    }

    fn load(
        bytes: Bytes,
        supplied: &BTreeMap<String, Tensor>,
        open: &mut dyn FnMut(&str) -> Result<Bytes>,
    ) -> Result<Self> {
        let mut proto = file::decode_model(bytes.clone())?;
        external::Loader { supplied, open, opened: HashMap::new() }.model(&mut proto)?;
        let graph = proto.graph.take().unwrap_or_default();
        Ok(Self { graph, proto, encoded: bytes, files: Vec::new(), buffers: Vec::new() })
    }

    /// Every file that was read: the model, then its external data.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// What a model that has no files was read from.
    pub fn buffers(&self) -> &[(String, Bytes)] {
        &self.buffers
    }

    pub fn metadata(&self) -> Result<Metadata> {
        Metadata::decode(self.encoded.clone())
    }

    /// The inputs that have no initializer, in order.
    pub fn inputs(&self) -> Vec<Declaration> {
        self.input_infos().into_iter().map(Declaration::new).collect()
    }

    pub fn outputs(&self) -> Vec<Declaration> {
        self.graph.output.iter().map(Declaration::new).collect()
    }

    pub(crate) fn input_infos(&self) -> Vec<&ValueInfo> {
        let weights: HashSet<_> = self.graph.initializer_names().collect();
        self.graph.input.iter().filter(|input| !weights.contains(input.name.as_str())).collect()
    }

    /// The model as a graph with ports for each of [`Self::inputs`], those that `options` makes constant included.
    pub fn import(&self, options: &ImportOptions) -> Result<Graph> {
        Ok(Session::new(self, options).import(options)?.0)
    }

    /// Like [`Self::import`], but where an input's value decides a rank, axes or the like, takes it from `inputs` and
    /// adds it to `options.constants`. The graph is right only for those values. A tensor whose value decides such
    /// things is removed from `options.replaceable`.
    pub fn specialize(
        &self,
        options: &mut ImportOptions,
        inputs: &BTreeMap<String, Tensor>,
    ) -> Result<(Graph, Signature)> {
        loop {
            let session = Session::new(self, options);
            let error = match session.import(options) {
                Ok(imported) => return Ok(imported),
                Err(error) => error,
            };
            let (known, shaping) = (options.constants.len(), session.shaping_tensors());
            options.replaceable.retain(|name| !shaping.contains(name));
            for name in session.deciding_inputs() {
                options.constants.extend(inputs.get(&name).map(|value| (name, value.clone())));
            }
            if options.constants.len() == known && shaping.is_empty() {
                return Err(error);
            }
        }
    }

    /// Every problem that [`Self::specialize`] would meet, were those before it put right.
    pub fn check(&self, options: &ImportOptions, inputs: &BTreeMap<String, Tensor>) -> Report {
        let mut options = options.clone();
        if !inputs.is_empty() {
            // This is only for the constants that it adds. The survey finds its error again.
            self.specialize(&mut options, inputs).ok();
        }
        check::survey(self, &options)
    }
}

impl std::fmt::Display for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        file::text::model(f, &self.proto, &self.graph)
    }
}
