//! Gives a job's anchor to an outside library, where one claims it and is chosen.
//!
//! Kernels before the call copy the operands that the library cannot read where they lie, and one after it does the
//! part of the epilogue that the library declined.

mod access;
mod anchor;
mod epilogue;
mod mask;
mod memory;
mod offer;
mod pieces;

use crate::{Candidate, Decision, Generated, Job};
use anchor::Anchor;
use hardware::Target;
use memory::Rehearsal;
use offer::Offer;
use offload::Library;
pub use pieces::{ExternalCall, Piece};
use std::cell::OnceCell;
use std::sync::Arc;
use tensor::{Error, Result};

/// Starts the name of a library's candidate, which goes on with the library's own name.
const CALL_PREFIX: &str = "call:";
/// The one candidate of a template that has no configurations.
const OWN: &str = "own";
/// Nothing is known of a library's speed, so its estimate is the best one times this, and the tuner tries it early.
const HOPE: f64 = 0.8;

/// The libraries that a build may call. They count as equal by their names.
#[derive(Clone, Default)]
pub struct Libraries {
    pub list: Vec<Arc<dyn Library>>,
    /// Whether the first that claims a pattern gets it. Otherwise each is one more candidate of a [`Decision`].
    pub are_forced: bool,
}

impl Libraries {
    /// Refuses a name that is invalid, or that two libraries have.
    pub fn check_names(&self) -> Result<()> {
        let (names, _) = self.key();
        for (position, name) in names.iter().enumerate() {
            if !offload::is_valid_name(name) || names[..position].contains(name) {
                return Err(Error::invalid(format!("a library cannot be named {name:?}"))
                    .help("give each a name of its own, of up to 32 ASCII letters, digits, `-` and `.`"));
            }
        }
        Ok(())
    }

    /// Whether a configuration calls no library, or one of these.
    pub fn allow(&self, configuration: &str) -> bool {
        configuration.strip_prefix(CALL_PREFIX).is_none_or(|name| self.key().0.contains(&name))
    }

    fn key(&self) -> (Vec<&str>, bool) {
        (self.list.iter().map(|library| library.name()).collect(), self.are_forced)
    }
}

impl PartialEq for Libraries {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Libraries {}

impl std::hash::Hash for Libraries {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

impl std::fmt::Debug for Libraries {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.key().fmt(f)
    }
}

/// Like [`crate::generate`], with a library's call in the place of a template if that is chosen.
pub fn generate_or_offload(job: &Job, target: &Target, libraries: &Libraries) -> Result<Vec<Piece>> {
    let kernels = |generated: Vec<Generated>| generated.into_iter().map(|one| Piece::Kernel(one.into())).collect();
    let anchor = if libraries.list.is_empty() || job.nests() { None } else { Anchor::of(job) };
    let Some(anchor) = anchor else { return crate::generate(job, target).map(kernels) };
    let offers = Offer::all(job, &anchor, target)?;
    let claims = libraries.list.iter().filter_map(|library| {
        let name = library.name();
        offers.iter().find_map(|offer| Some((name, offer, library.claim(&offer.usual())?)))
    });
    let claims: Vec<_> = claims.collect();
    let call = |position: usize, problem: &str| {
        let (library, offer, claim) = claims[position];
        pieces::make(job, target, offer, library, claim, &format!("{problem} {CALL_PREFIX}{library}"))
    };
    match claims[..] {
        [] => return crate::generate(job, target).map(kernels),
        _ if libraries.are_forced => return call(0, &anchor.problem),
        _ => {}
    }

    let own = own_decision(job, target)?;
    let lone =
        || Decision { problem: anchor.problem.clone(), candidates: vec![Candidate { name: OWN.into(), cycles: 1.0 }] };
    let mut decision = own.clone().unwrap_or_else(lone);
    let (count, cycles) = (decision.candidates.len(), decision.candidates[0].cycles * HOPE);
    decision
        .candidates
        .extend(claims.iter().map(|(name, ..)| Candidate { name: format!("{CALL_PREFIX}{name}"), cycles }));
    let position = (job.pick)(&decision);
    if position >= count {
        return call(position - count, &decision.problem);
    }
    let pick = &|asked: &Decision| if asked.problem == decision.problem { position } else { (job.pick)(asked) };
    let mut generated = crate::generate(&Job { pick, ..job.clone() }, target)?;
    if own.is_none() {
        generated.iter_mut().for_each(|kernel| kernel.title = format!("{} {OWN}", decision.problem));
    }
    Ok(kernels(generated))
}

/// What the job's template would ask. It runs on memory that is then forgotten, so that it packs no weights.
fn own_decision(job: &Job, target: &Target) -> Result<Option<Decision>> {
    let first = OnceCell::new();
    let pick = &|decision: &Decision| {
        first.get_or_init(|| decision.clone());
        0
    };
    crate::generate(&Job { pick, memory: &Rehearsal::new(job), ..job.clone() }, target)?;
    Ok(first.into_inner())
}
