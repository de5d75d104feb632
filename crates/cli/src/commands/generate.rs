//! `tilewright generate`.

use crate::options::Shared;
use crate::{Failure, Outcome, text};
use std::path::PathBuf;
use tilewright::compiler::Goal;
use tilewright::{Finish, Generator, GeneratorOptions, Sampling, SequenceId, Speed, Tokenizer};

#[derive(clap::Args)]
pub struct Args {
    /// A folder with model.onnx, tokenizer.json and config.json, or hf:OWNER/REPO[/FILE]
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// The user's message, or the text to continue. Several run as a batch
    #[arg(long, value_name = "TEXT", required = true, allow_hyphen_values = true)]
    prompt: Vec<String>,
    /// A system message for the chat template
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    system: Option<String>,
    /// Continue the prompt as it is, without the chat template
    #[arg(long, conflicts_with = "system")]
    raw: bool,
    /// Print each prompt's text, tokens and times as JSON, at the end
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    sampling: SamplingArgs,
    #[command(flatten)]
    sizes: SizeArgs,
    #[command(flatten)]
    shared: Shared,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Sampling")]
struct SamplingArgs {
    /// The most tokens to generate
    #[arg(long, value_name = "N", default_value_t = Sampling::default().max_tokens)]
    max_tokens: usize,
    /// Divides the logits; 0 always takes the likeliest token
    #[arg(long, value_name = "T", default_value_t = Sampling::default().temperature)]
    temperature: f32,
    /// Draw from only so many of the likeliest tokens
    #[arg(long, value_name = "K")]
    top_k: Option<usize>,
    /// Draw from the likeliest tokens whose probabilities reach this sum
    #[arg(long, value_name = "P", default_value_t = Sampling::default().top_p)]
    top_p: f32,
    /// Above 1, makes all tokens so far less likely
    #[arg(long, value_name = "R", default_value_t = Sampling::default().repetition_penalty)]
    repetition_penalty: f32,
    /// Is taken from the logit of each token that has been generated
    #[arg(long, value_name = "X", default_value_t, allow_negative_numbers = true)]
    presence_penalty: f32,
    /// Is taken from a token's logit for each time that it has been generated
    #[arg(long, value_name = "X", default_value_t, allow_negative_numbers = true)]
    frequency_penalty: f32,
    /// Equal seeds give equal draws. Each further prompt takes the next
    #[arg(long, value_name = "N", default_value_t)]
    seed: u64,
    /// Go on after the end-of-text token
    #[arg(long)]
    ignore_end: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Model and cache")]
struct SizeArgs {
    /// The ONNX file within DIR [default: model.onnx or onnx/model.onnx]
    #[arg(long, value_name = "FILE")]
    model: Option<PathBuf>,
    /// The most tokens of one sequence [default: from config.json]
    #[arg(long, value_name = "TOKENS")]
    context: Option<usize>,
    /// The tokens that the key/value cache holds [default: what the prompts may need]
    #[arg(long, value_name = "TOKENS")]
    cache_tokens: Option<usize>,
    /// The most sequences in one run [default: 1 for one prompt, or else 8]
    #[arg(long, value_name = "N")]
    batch: Option<usize>,
    /// The most tokens of a prompt in one run
    #[arg(long, value_name = "TOKENS", default_value_t = GeneratorOptions::default().chunk)]
    chunk: usize,
}

impl SamplingArgs {
    fn for_prompt(&self, number: usize) -> Sampling {
        let mut sampling = Sampling::default();
        (sampling.max_tokens, sampling.ignore_end) = (self.max_tokens, self.ignore_end);
        (sampling.temperature, sampling.top_k, sampling.top_p) = (self.temperature, self.top_k, self.top_p);
        (sampling.presence_penalty, sampling.frequency_penalty) = (self.presence_penalty, self.frequency_penalty);
        (sampling.repetition_penalty, sampling.seed) = (self.repetition_penalty, self.seed.wrapping_add(number as u64));
        sampling
    }
}

impl SizeArgs {
    fn for_prompts(&self, count: usize) -> GeneratorOptions {
        let mut sizes = GeneratorOptions::default();
        (sizes.model, sizes.context, sizes.cache_tokens) = (self.model.clone(), self.context, self.cache_tokens);
        (sizes.batch, sizes.chunk) = (self.batch.unwrap_or(if count == 1 { 1 } else { sizes.batch }), self.chunk);
        sizes
    }
}

struct Answer {
    sequence: SequenceId,
    text: String,
    finish: Option<Finish>,
}

pub fn main(args: &Args) -> Outcome {
    let (options, sampling) = (args.shared.options()?, args.sampling.for_prompt(0));
    if let Err(error) = sampling.check() {
        return Err(Failure::Usage(error.to_string()));
    }
    args.shared.refuse_calibration("generation")?;
    Goal::new(&options)?.require_device(&options)?;
    let mut sizes = args.sizes.for_prompts(args.prompt.len());
    let fetch = |options: &_| tilewright::hub::decoder_folder(&args.folder, &mut sizes.model, options);
    let folder = args.shared.with_progress(&options, fetch)?;
    let tokenizer = Tokenizer::open(&folder)?;
    let prompts = args.prompt.iter().map(|prompt| args.encode(&tokenizer, prompt)).collect::<Result<Vec<_>, _>>()?;
    sizes.fit_to(&folder, &prompts, &sampling)?;
    let open = |options: &_| Generator::with_tokenizer(&folder, tokenizer, &sizes, options);
    let (mut generator, mut answers) = (args.shared.with_progress(&options, open)?, Vec::new());
    for (number, prompt) in prompts.iter().enumerate() {
        let sequence = generator.add(prompt, &args.sampling.for_prompt(number))?;
        answers.push(Answer { sequence, text: String::new(), finish: None });
    }
    run(&mut generator, &mut answers, !args.json)?;
    if args.json {
        let reports = answers.iter().map(|answer| report(&generator, answer)).collect::<Outcome<Vec<_>>>()?;
        return text::print(serde_json::Value::from(reports));
    }
    for answer in answers.iter().filter(|_| !args.shared.is_quiet()) {
        let Speed { prompt_tokens, new_tokens, first_token, tokens_per_second, .. } =
            generator.speed(answer.sequence)?;
        let (first_ms, reason) = (first_token.as_secs_f64() * 1e3, reason(answer.finish));
        text::note(format!(
            "{prompt_tokens} prompt tokens, {new_tokens} new ({reason}): \
             the first after {first_ms:.0} ms, then {tokens_per_second:.1} tokens/s"
        ));
    }
    Ok(())
}

impl Args {
    fn encode(&self, tokenizer: &Tokenizer, prompt: &str) -> tensor::Result<Vec<u32>> {
        match &self.system {
            Some(system) => tokenizer.chat(&[("system", system), ("user", prompt)]),
            None if tokenizer.has_chat_template() && !self.raw => tokenizer.chat(&[("user", prompt)]),
            None => tokenizer.encode(prompt),
        }
    }
}

/// It streams the earliest answer that has not ended, and each later one when its turn comes.
fn run(generator: &mut Generator, answers: &mut [Answer], streams: bool) -> Outcome {
    let (mut turn, mut printed) = (0, 0);
    while !generator.is_idle() {
        for token in generator.step()? {
            if let Some(answer) = answers.iter_mut().find(|answer| answer.sequence == token.sequence) {
                answer.text += &token.text;
                answer.finish = token.finish;
            }
        }
        while let Some(answer) = answers.get(turn).filter(|_| streams) {
            // A model's text must not steer the terminal.
            let is_shown = |letter: &char| !letter.is_control() || matches!(letter, '\n' | '\t');
            let piece = answer.text[printed..].chars().filter(is_shown).chain(answer.finish.map(|_| '\n'));
            text::print_piece(&piece.collect::<String>())?;
            if answer.finish.is_none() {
                printed = answer.text.len();
                break;
            }
            (turn, printed) = (turn + 1, 0);
        }
    }
    Ok(())
}

fn reason(finish: Option<Finish>) -> &'static str {
    match finish {
        Some(Finish::End) => "end of text",
        Some(Finish::Context) => "context is full",
        _ => "token limit",
    }
}

fn report(generator: &Generator, answer: &Answer) -> Outcome<serde_json::Value> {
    let speed = generator.speed(answer.sequence)?;
    let (prompt, new) = generator.tokens(answer.sequence)?.split_at(speed.prompt_tokens);
    Ok(serde_json::json!({
        "text": answer.text,
        "prompt_tokens": prompt,
        "tokens": new,
        "finish": reason(answer.finish),
        "first_token_ms": speed.first_token.as_secs_f64() * 1e3,
        "tokens_per_second": speed.tokens_per_second,
    }))
}
