//! Language models.

use crate::options::Given;
use crate::work::{detached, lock};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use std::path::PathBuf;
use std::sync::Mutex;
use tilewright::{Finish, GeneratorOptions, Result, Sampling, SequenceId};

/// The file, the context, the cache's tokens, the batch and the chunk.
type Sizes = (Option<PathBuf>, Option<usize>, Option<usize>, Option<usize>, Option<usize>);
type Token = (Sequence, u32, String, Option<&'static str>);

/// Names one of a generator's sequences.
#[pyclass(frozen, eq, hash, from_py_object, name = "SequenceId", module = "tilewright")]
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Sequence(SequenceId);

#[pymethods]
impl Sequence {
    fn __repr__(&self) -> String {
        format!("{:?}", self.0)
    }
}

struct Settings(Sampling);

impl FromPyObject<'_, '_> for Settings {
    type Error = PyErr;

    fn extract(object: Borrowed<PyAny>) -> PyResult<Self> {
        let mut sampling = Sampling::default();
        for (name, value) in object.cast::<PyDict>()?.iter() {
            match name.extract::<String>()?.as_str() {
                "max_tokens" => sampling.max_tokens = value.extract()?,
                "temperature" => sampling.temperature = value.extract()?,
                "top_k" => sampling.top_k = value.extract()?,
                "top_p" => sampling.top_p = value.extract()?,
                "repetition_penalty" => sampling.repetition_penalty = value.extract()?,
                "presence_penalty" => sampling.presence_penalty = value.extract()?,
                "frequency_penalty" => sampling.frequency_penalty = value.extract()?,
                "seed" => sampling.seed = value.extract()?,
                "ignore_end" => sampling.ignore_end = value.extract()?,
                name => return Err(PyTypeError::new_err(format!("there is no sampling option {name:?}"))),
            }
        }
        Ok(Self(sampling))
    }
}

#[pyclass(frozen, module = "tilewright._native")]
struct Generator(Mutex<tilewright::Generator>);

impl Generator {
    fn with<T: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&mut tilewright::Generator) -> Result<T> + Send,
    ) -> PyResult<T> {
        detached(py, || work(&mut lock(&self.0)))
    }
}

#[pymethods]
impl Generator {
    #[new]
    fn new(py: Python, folder: PathBuf, sizes: Sizes, options: Given) -> PyResult<Self> {
        let (model, context, cache_tokens, batch, chunk) = sizes;
        let mut own = GeneratorOptions::default();
        (own.model, own.context, own.cache_tokens) = (model, context, cache_tokens);
        (own.batch, own.chunk) = (batch.unwrap_or(own.batch), chunk.unwrap_or(own.chunk));
        let generator = options.interrupt.watch(py, || tilewright::Generator::open(folder, &own, &options.options))?;
        Ok(Self(generator.into()))
    }

    fn has_chat_template(&self, py: Python) -> PyResult<bool> {
        self.with(py, |generator| Ok(generator.tokenizer().has_chat_template()))
    }

    fn encode(&self, py: Python, text: &str, continues: bool) -> PyResult<Vec<u32>> {
        self.with(py, |generator| match continues {
            true => generator.tokenizer().encode_more(text),
            false => generator.tokenizer().encode(text),
        })
    }

    fn chat(&self, py: Python, messages: Vec<(String, String)>) -> PyResult<Vec<u32>> {
        let messages: Vec<_> = messages.iter().map(|(role, content)| (role.as_str(), content.as_str())).collect();
        self.with(py, |generator| generator.tokenizer().chat(&messages))
    }

    fn decode(&self, py: Python, tokens: Vec<u32>) -> PyResult<String> {
        self.with(py, |generator| generator.tokenizer().decode(&tokens))
    }

    fn add(&self, py: Python, prompt: Vec<u32>, sampling: Settings) -> PyResult<Sequence> {
        self.with(py, |generator| generator.add(&prompt, &sampling.0)).map(Sequence)
    }

    fn fork(&self, py: Python, sequence: Sequence, more: Vec<u32>, sampling: Settings) -> PyResult<Sequence> {
        self.with(py, |generator| generator.fork(sequence.0, &more, &sampling.0)).map(Sequence)
    }

    fn extend(&self, py: Python, sequence: Sequence, more: Vec<u32>, sampling: Settings) -> PyResult<()> {
        self.with(py, |generator| generator.extend(sequence.0, &more, &sampling.0))
    }

    fn trim(&self, py: Python, sequence: Sequence, length: usize) -> PyResult<()> {
        self.with(py, |generator| generator.trim(sequence.0, length))
    }

    fn remove(&self, py: Python, sequence: Sequence) -> PyResult<()> {
        self.with(py, |generator| generator.remove(sequence.0))
    }

    fn step(&self, py: Python) -> PyResult<Vec<Token>> {
        let name = |finish| match finish {
            Finish::End => "end",
            Finish::MaxTokens => "max_tokens",
            _ => "context",
        };
        let tokens = self.with(py, tilewright::Generator::step)?.into_iter();
        Ok(tokens.map(|token| (Sequence(token.sequence), token.id, token.text, token.finish.map(name))).collect())
    }

    fn is_idle(&self, py: Python) -> PyResult<bool> {
        self.with(py, |generator| Ok(generator.is_idle()))
    }

    fn is_running(&self, py: Python, sequence: Sequence) -> PyResult<bool> {
        self.with(py, |generator| generator.is_running(sequence.0))
    }

    fn free_tokens(&self, py: Python) -> PyResult<usize> {
        self.with(py, |generator| Ok(generator.free_tokens()))
    }

    fn tokens(&self, py: Python, sequence: Sequence) -> PyResult<Vec<u32>> {
        self.with(py, |generator| generator.tokens(sequence.0).map(Vec::from))
    }

    fn speed(&self, py: Python, sequence: Sequence) -> PyResult<(usize, usize, f64, f64)> {
        let speed = self.with(py, |generator| generator.speed(sequence.0))?;
        Ok((speed.prompt_tokens, speed.new_tokens, speed.first_token.as_secs_f64(), speed.tokens_per_second))
    }
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<Sequence>()?;
    module.add_class::<Generator>()
}
