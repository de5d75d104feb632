//! Text from a language model.

use crate::{Error, Options, Result, Sampling, SequenceId, Speed, Token, Tokenizer, decoder};
use generate::{Batch, Folder, Limits, PAGE, Stream};
use std::collections::HashMap;
use std::path::{Path, PathBuf};

const MOST_DEFAULT_CACHE: usize = 8192;
/// Of any of the sizes.
const MOST_TOKENS: usize = 1 << 30;

/// The sizes of a [`Generator`]. Start from [`GeneratorOptions::default`] and set fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GeneratorOptions {
    /// The ONNX file, relative to the folder. By default `model.onnx` or `onnx/model.onnx`.
    pub model: Option<PathBuf>,
    /// The most tokens of one sequence. By default what `config.json` says.
    pub context: Option<usize>,
    /// The tokens that the cache holds for all sequences together. By default the context, but at most 8,192.
    pub cache_tokens: Option<usize>,
    /// The most sequences that are decoded in one run; any more take turns. By default 8.
    pub batch: usize,
    /// The most tokens of a prompt in one run. By default 512.
    pub chunk: usize,
}

impl Default for GeneratorOptions {
    fn default() -> Self {
        Self { model: None, context: None, cache_tokens: None, batch: 8, chunk: 512 }
    }
}

impl GeneratorOptions {
    /// Sets the cache's size, unless it is set, to what these prompts need. Fails if the model cannot take one.
    #[doc(hidden)]
    pub fn fit_to(&mut self, folder: &Path, prompts: &[Vec<u32>], sampling: &Sampling) -> Result<()> {
        let context = Folder::open(folder)?.context(self.context)?;
        let slots =
            |prompt: &Vec<u32>| Ok(generate::slots_for(prompt.len(), sampling, context)?.next_multiple_of(PAGE));
        self.cache_tokens.get_or_insert(prompts.iter().map(slots).sum::<Result<_>>()?);
        Ok(())
    }
}

/// A language model, and the sequences that it continues. They share its runs and a paged cache.
///
/// A sequence gets its room in the cache when it starts. So a full cache fails only the call that asks for more, and
/// a call that fails that way changes nothing.
///
/// ```no_run
/// use tilewright::{Generator, GeneratorOptions, Options, Sampling};
///
/// let mut generator = Generator::open("smollm2", &GeneratorOptions::default(), &Options::default())?;
/// let prompt = generator.tokenizer().chat(&[("user", "Why is the sky blue?")])?;
/// let sequence = generator.add(&prompt, &Sampling::default())?;
/// while !generator.is_idle() {
///     generator.step()?.iter().for_each(|token| print!("{}", token.text));
/// }
/// println!("\n{:.1} tokens/s", generator.speed(sequence)?.tokens_per_second);
/// # Ok::<(), tilewright::Error>(())
/// ```
pub struct Generator {
    batch: Batch,
    tokenizer: Tokenizer,
    streams: HashMap<SequenceId, Stream>,
}

impl Generator {
    /// Compiles the model in a Hugging Face style folder, or takes its engine from the cache.
    /// `hf:OWNER/REPO[/FILE]` downloads such a folder.
    pub fn open(folder: impl AsRef<Path>, sizes: &GeneratorOptions, options: &Options) -> Result<Self> {
        let mut sizes = sizes.clone();
        let folder = crate::hub::decoder_folder(folder.as_ref(), &mut sizes.model, options)?;
        Self::with_tokenizer(&folder, Tokenizer::open(&folder)?, &sizes, options)
    }

    #[doc(hidden)]
    pub fn with_tokenizer(
        folder: &Path,
        tokenizer: Tokenizer,
        sizes: &GeneratorOptions,
        options: &Options,
    ) -> Result<Self> {
        let folder = Folder::open(folder)?;
        let (context, ends) = (folder.context(sizes.context)?, folder.ends()?);
        let slots = sizes.cache_tokens.unwrap_or(context.min(MOST_DEFAULT_CACHE));
        let given = [("context", context), ("cache-tokens", slots), ("batch", sizes.batch), ("chunk", sizes.chunk)];
        if let Some((name, size)) = given.iter().find(|(_, size)| !(1..=MOST_TOKENS).contains(size)) {
            return Err(Error::invalid(format!("`--{name}` is {size}")).help(format!("give 1 to {MOST_TOKENS}")));
        }
        let limits = Limits { context, batch: sizes.batch, chunk: sizes.chunk.min(context) };
        let model = onnx::Model::open(folder.model(sizes.model.as_deref())?)?;
        let engine = options.load(decoder::cached_engine(&model, options, limits)?)?;
        let mut context = engine.context();
        let run = Box::new(move |inputs: &[crate::Tensor]| Ok(context.run(inputs)?.swap_remove(0)));
        let decoder = decoder::decoder(engine.plan(), limits, slots.next_multiple_of(PAGE), engine.is_on_gpu(), run)?;
        Ok(Self { batch: Batch::new(decoder, ends), tokenizer, streams: HashMap::new() })
    }

    /// Makes prompts.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    /// Starts a sequence, which joins the others at the next step.
    pub fn add(&mut self, prompt: &[u32], sampling: &Sampling) -> Result<SequenceId> {
        self.batch.add(prompt, sampling).and_then(|id| self.stream(id).map(|()| id))
    }

    /// Starts a sequence with another's tokens and then `more`. The two share what is already in the cache.
    pub fn fork(&mut self, sequence: SequenceId, more: &[u32], sampling: &Sampling) -> Result<SequenceId> {
        self.batch.fork(sequence, more, sampling).and_then(|id| self.stream(id).map(|()| id))
    }

    /// Appends `more` to a sequence, and lets it go on with this sampling, whether or not it had stopped.
    pub fn extend(&mut self, sequence: SequenceId, more: &[u32], sampling: &Sampling) -> Result<()> {
        self.batch.extend(sequence, more, sampling).and_then(|()| self.stream(sequence))
    }

    fn stream(&mut self, sequence: SequenceId) -> Result<()> {
        self.streams.insert(sequence, Stream::after(self.batch.tokens(sequence)?.len()));
        Ok(())
    }

    /// Stops a sequence, and keeps at most its first `length` tokens.
    pub fn trim(&mut self, sequence: SequenceId, length: usize) -> Result<()> {
        self.batch.trim(sequence, length)
    }

    /// Drops a sequence. One that has stopped keeps its room in the cache until then.
    pub fn remove(&mut self, sequence: SequenceId) -> Result<()> {
        self.streams.remove(&sequence);
        self.batch.remove(sequence)
    }

    /// Runs the next token of the sequences that are generating, and a chunk of the oldest prompt that waits.
    ///
    /// After an error, the sequences that it concerned have stopped, and the others go on.
    pub fn step(&mut self) -> Result<Vec<Token>> {
        let mut tokens = self.batch.step()?;
        for token in &mut tokens {
            let stream = self.streams.get_mut(&token.sequence).expect("every sequence has a stream");
            token.text = stream.advance(&self.tokenizer, self.batch.tokens(token.sequence)?, token.finish.is_some())?;
        }
        Ok(tokens)
    }

    /// Whether every sequence has stopped.
    pub fn is_idle(&self) -> bool {
        self.batch.is_idle()
    }

    /// Whether a later step will give a token of this sequence. After an error, it tells which ones have stopped.
    pub fn is_running(&self, sequence: SequenceId) -> Result<bool> {
        self.batch.is_running(sequence)
    }

    /// A sequence's prompt, and what has followed it.
    pub fn tokens(&self, sequence: SequenceId) -> Result<&[u32]> {
        self.batch.tokens(sequence)
    }

    /// A sequence's counts and times.
    pub fn speed(&self, sequence: SequenceId) -> Result<Speed> {
        self.batch.speed(sequence)
    }

    /// The room in the cache that no sequence holds.
    pub fn free_tokens(&self) -> usize {
        self.batch.free_tokens()
    }
}

impl std::fmt::Debug for Generator {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Generator").field("free_tokens", &self.free_tokens()).finish_non_exhaustive()
    }
}
