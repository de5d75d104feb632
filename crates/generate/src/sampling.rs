//! From logits to a token.

use std::collections::HashMap;
use tensor::{Error, Result};

/// How a sequence's tokens are chosen, and when it ends. Start from [`Sampling::default`] and set fields.
///
/// The penalties apply first, then the temperature, `top_k` and `top_p`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Sampling {
    /// The most tokens to generate. The cache sets room aside for all of them. By default 256.
    pub max_tokens: usize,
    /// Divides the logits. The default, 0, always takes the likeliest token.
    pub temperature: f32,
    /// Draws from only so many of the likeliest tokens.
    pub top_k: Option<usize>,
    /// Draws from the fewest of the likeliest tokens whose probabilities reach this sum. By default 1.
    pub top_p: f32,
    /// Divides the positive logits, and multiplies the negative ones, of all tokens so far. By default 1.
    pub repetition_penalty: f32,
    /// Is taken from the logit of each token that has been generated.
    pub presence_penalty: f32,
    /// Is taken from a token's logit for each time that it has been generated.
    pub frequency_penalty: f32,
    /// Equal seeds give equal draws. By default 0.
    pub seed: u64,
    /// Whether to go on after the model's end-of-text token.
    pub ignore_end: bool,
}

impl Default for Sampling {
    fn default() -> Self {
        Self {
            max_tokens: 256,
            temperature: 0.0,
            top_k: None,
            top_p: 1.0,
            repetition_penalty: 1.0,
            presence_penalty: 0.0,
            frequency_penalty: 0.0,
            seed: 0,
            ignore_end: false,
        }
    }
}

impl Sampling {
    #[doc(hidden)]
    pub fn check(&self) -> Result<()> {
        let rules = [
            (self.max_tokens > 0, "max-tokens", "at least 1"),
            ((0.0..f32::INFINITY).contains(&self.temperature), "temperature", "0 or more"),
            (self.top_k != Some(0), "top-k", "at least 1"),
            (self.top_p > 0.0 && self.top_p <= 1.0, "top-p", "above 0 and at most 1"),
            (self.repetition_penalty > 0.0 && self.repetition_penalty.is_finite(), "repetition-penalty", "above 0"),
            (self.presence_penalty.is_finite(), "presence-penalty", "finite"),
            (self.frequency_penalty.is_finite(), "frequency-penalty", "finite"),
        ];
        rules.into_iter().find(|(holds, ..)| !holds).map_or(Ok(()), |(_, name, range)| {
            Err(Error::invalid(format!("`--{name}` is out of range")).help(format!("it must be {range}")))
        })
    }
}

pub(crate) struct Sampler {
    pub settings: Sampling,
    random: fastrand::Rng,
}

impl Sampler {
    pub fn new(settings: &Sampling) -> Self {
        Self { settings: settings.clone(), random: fastrand::Rng::with_seed(settings.seed) }
    }

    /// The first `given` of `tokens` are the prompt. Gives nothing if the likeliest logit is not finite.
    pub fn choose(&mut self, logits: &[f32], tokens: &[u32], given: usize) -> Option<u32> {
        let penalized = self.penalized(logits, tokens, given);
        let logits = penalized.as_deref().unwrap_or(logits);
        let (token, greatest) = Some(likeliest(logits)).filter(|(_, logit)| logit.is_finite())?;
        if self.settings.temperature == 0.0 {
            return Some(token);
        }
        let candidates = self.candidates(logits, greatest);
        let mut rest = self.random.f64() * total(&candidates);
        let drawn = candidates.iter().find(|(_, weight)| {
            rest -= f64::from(*weight);
            rest < 0.0
        });
        drawn.or(candidates.last()).map(|(token, _)| *token)
    }

    fn penalized(&self, logits: &[f32], tokens: &[u32], given: usize) -> Option<Vec<f32>> {
        let Sampling { repetition_penalty: factor, presence_penalty, frequency_penalty, .. } = self.settings;
        if (factor, presence_penalty, frequency_penalty) == (1.0, 0.0, 0.0) {
            return None;
        }
        let (mut logits, mut generated) = (logits.to_vec(), HashMap::<u32, f32>::new());
        for (position, &token) in tokens.iter().enumerate() {
            *generated.entry(token).or_default() += f32::from(position >= given);
        }
        for (token, times) in generated {
            let logit = &mut logits[token as usize];
            *logit = if *logit > 0.0 { *logit / factor } else { *logit * factor };
            *logit -= presence_penalty * times.min(1.0) + frequency_penalty * times;
        }
        Some(logits)
    }

    /// The tokens that may be drawn, with weights in proportion to their probabilities.
    fn candidates(&self, logits: &[f32], greatest: f32) -> Vec<(u32, f32)> {
        let Sampling { temperature, top_k, top_p, .. } = self.settings;
        let likelier = |a: &(u32, f32), b: &(u32, f32)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
        let mut all: Vec<_> = (0..).zip(logits.iter().copied()).filter(|(_, logit)| logit.is_finite()).collect();
        if let Some(count) = top_k.filter(|&count| count < all.len()) {
            all.select_nth_unstable_by(count, likelier);
            all.truncate(count);
            all.sort_unstable_by(likelier);
        }
        all.iter_mut().for_each(|(_, logit)| *logit = ((*logit - greatest) / temperature).exp());
        if top_p < 1.0 {
            let whole = total(&all);
            // Those below this add up to less than what is left out, so they need no sorting.
            let negligible = whole * f64::from(1.0 - top_p) / all.len() as f64;
            all.retain(|(_, weight)| f64::from(*weight) >= negligible);
            all.sort_unstable_by(likelier);
            let mut missing = whole * f64::from(top_p);
            all.retain(|(_, weight)| {
                let is_needed = missing > 0.0;
                missing -= f64::from(*weight);
                is_needed
            });
        }
        all
    }
}

fn total(candidates: &[(u32, f32)]) -> f64 {
    candidates.iter().map(|(_, weight)| f64::from(*weight)).sum()
}

/// The first token with the greatest logit, and that logit. It passes over NaN.
fn likeliest(logits: &[f32]) -> (u32, f32) {
    let mut best = (0, f32::NEG_INFINITY);
    for (token, &logit) in logits.iter().enumerate() {
        if logit > best.1 {
            best = (token as u32, logit);
        }
    }
    best
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn draws_follow_the_probabilities() {
        let logits = [0.1, 0.4, 0.0, 0.2, 0.3_f32].map(f32::ln);
        let warm = Sampling { temperature: 1.0, ..Sampling::default() };
        let cases = [
            (Sampling::default(), [0, 1, 0, 0, 0]),
            (warm.clone(), [1, 4, 0, 2, 3]),
            (Sampling { temperature: 0.5, ..warm.clone() }, [1, 16, 0, 4, 9]),
            (Sampling { top_k: Some(3), ..warm.clone() }, [0, 4, 0, 2, 3]),
            (Sampling { top_p: 0.6, ..warm.clone() }, [0, 4, 0, 0, 3]),
            (Sampling { top_k: Some(2), top_p: 0.5, ..warm.clone() }, [0, 1, 0, 0, 0]),
        ];
        for (settings, shares) in cases {
            let (mut sampler, mut counts) = (Sampler::new(&settings), [0; 5]);
            (0..10_000).for_each(|_| counts[sampler.choose(&logits, &[], 0).unwrap() as usize] += 1);
            for (count, share) in counts.into_iter().zip(shares) {
                let expected: i32 = 10_000 * share / shares.iter().sum::<i32>();
                assert!(expected.abs_diff(count) <= if share == 0 { 0 } else { 200 }, "{settings:?}: {counts:?}");
            }
        }
    }

    #[test]
    fn only_repetition_counts_the_prompt() {
        let settings =
            Sampling { repetition_penalty: 2.0, presence_penalty: 0.5, frequency_penalty: 0.25, ..Sampling::default() };
        let logits = Sampler::new(&settings).penalized(&[4.0, -1.0, 4.0, 4.0], &[0, 0, 1, 2, 2], 2);
        assert_eq!(logits.unwrap(), [2.0, -2.75, 1.0, 4.0]);
    }

    #[test]
    fn logits_that_are_no_numbers_give_no_token() {
        assert_eq!(Sampler::new(&Sampling::default()).choose(&[f32::NAN; 40], &[], 0), None);
    }
}
