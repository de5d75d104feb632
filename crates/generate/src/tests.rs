//! The batch, on a decoder whose next token is a hash of all that its row's slots hold.

use crate::{Batch, Decoder, Finish, Limits, Sampling, SequenceId};
use std::collections::BTreeMap;
use tensor::Tensor;

const VOCABULARY: usize = 61;
const LIMITS: Limits = Limits { context: 90, batch: 3, chunk: 7 };
/// The decoder's logits after this token are NaN.
const POISON: u32 = 60;

fn next(tokens: impl IntoIterator<Item = u32>) -> u32 {
    tokens.into_iter().fold(1, |hash, token| (hash * 31 + token) % 65_521) % POISON
}

fn batch(slots: usize, pads: bool) -> Batch {
    let mut cache = vec![None; slots];
    let run = move |inputs: &[Tensor]| {
        let ([rows, steps], total) = ([0, 1].map(|axis| inputs[0].shape()[axis]), inputs[1].shape()[1]);
        assert!(rows <= LIMITS.batch && steps <= LIMITS.chunk && total <= LIMITS.context);
        let read = |input: usize, at: usize| inputs[input].get(at).as_i64() as usize;
        let mut logits = vec![0.0; rows * VOCABULARY];
        for (row, logits) in logits.chunks_mut(VOCABULARY).enumerate() {
            let (length, slot) = (if pads { read(3, row) } else { total }, |at| read(1, row * total + at));
            (0..steps).for_each(|step| cache[slot(length - steps + step)] = Some(read(0, row * steps + step) as u32));
            let held: Vec<_> = (0..total).map(|at| cache[slot(at)].expect("every slot is written first")).collect();
            logits[next(held[..length].iter().copied()) as usize] = 1.0;
            if held[length - 1] == POISON {
                logits.fill(f32::NAN);
            }
        }
        Tensor::new(&[rows, VOCABULARY], logits)
    };
    Batch::new(Decoder { run: Box::new(run), limits: LIMITS, slots, vocabulary: VOCABULARY, pads, stride: 8 }, vec![0])
}

fn up_to(max_tokens: usize) -> Sampling {
    Sampling { max_tokens, ignore_end: true, ..Sampling::default() }
}

#[test]
fn no_operation_disturbs_another_sequence() {
    let (mut generated, mut refused) = (0, 0);
    for seed in 0..40 {
        let (mut random, mut batch) = (fastrand::Rng::with_seed(seed), batch(256, seed % 4 > 0));
        let mut expected = BTreeMap::<SequenceId, Vec<u32>>::new();
        for _ in 0..300 {
            let more: Vec<_> = (0..random.usize(..20) * random.usize(..2)).map(|_| random.u32(..POISON)).collect();
            let (sampling, free) = (up_to(random.usize(1..30)), batch.free_tokens());
            let chosen = random.choice(&expected).map(|(id, tokens)| (*id, tokens.clone()));
            let changed = match (random.u32(..12), chosen) {
                (0, _) | (_, None) => batch.add(&more, &sampling).map(|id| (id, more)),
                (1, Some((id, own))) => batch.fork(id, &more, &sampling).map(|id| (id, [own, more].concat())),
                (2, Some((id, own))) => batch.extend(id, &more, &sampling).map(|()| (id, [own, more].concat())),
                (3, Some((id, own))) => {
                    let length = random.usize(..=own.len());
                    batch.trim(id, length).map(|()| (id, own[..length].to_vec()))
                }
                (4, Some((id, _))) => {
                    batch.remove(id).unwrap();
                    expected.remove(&id);
                    continue;
                }
                _ => {
                    for token in batch.step().unwrap() {
                        let own = expected.get_mut(&token.sequence).unwrap();
                        assert_eq!(token.id, next(own.iter().copied()), "seed {seed}");
                        own.push(token.id);
                        generated += 1;
                    }
                    continue;
                }
            };
            match changed {
                Ok(changed) => expected.extend([changed]),
                Err(error) => {
                    assert_eq!(batch.free_tokens(), free);
                    refused += usize::from(error.message().contains("the cache is full"));
                }
            }
            expected.iter().for_each(|(id, tokens)| assert_eq!(batch.tokens(*id).unwrap(), tokens));
        }
        expected.keys().for_each(|id| batch.remove(*id).unwrap());
        assert!(batch.is_idle() && batch.free_tokens() == 256);
    }
    assert!(generated > 5000 && refused > 20, "{generated} tokens, {refused} refusals");
}

#[test]
fn sequences_end_for_their_own_reasons() {
    let mut batch = batch(256, true);
    let ending = (0..POISON).find(|&token| next([token]) == 0).unwrap();
    let ids = [
        batch.add(&[ending], &Sampling::default()),
        batch.add(&[1], &up_to(2)),
        batch.add(&[2; 85], &up_to(usize::MAX)),
    ]
    .map(Result::unwrap);
    batch.add(&[POISON], &up_to(5)).unwrap();
    let (mut finishes, mut errors) = (Vec::new(), Vec::new());
    while !batch.is_idle() {
        match batch.step() {
            Ok(tokens) => finishes.extend(tokens.into_iter().filter_map(|token| Some((token.sequence, token.finish?)))),
            Err(error) => errors.push(error.message().to_string()),
        }
    }
    assert_eq!(finishes, [(ids[0], Finish::End), (ids[1], Finish::MaxTokens), (ids[2], Finish::Context)]);
    assert_eq!(errors, ["the model's logits are not finite"]);
    assert_eq!(batch.tokens(ids[2]).unwrap().len(), LIMITS.context);
    for (prompt, cause) in [(&[][..], "no tokens"), (&[1; 90], "context of 90"), (&[61], "token 61")] {
        assert!(batch.add(prompt, &up_to(1)).unwrap_err().message().contains(cause));
    }
}
