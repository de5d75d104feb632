//! Why a template offers no kernel of some name for a problem.

use hardware::Target;
use wildmatch::WildMatch;

const MOST_SHOWN: usize = 4;

/// `offered` has the best estimate first, and nothing that matches the pattern. A name is words between underscores.
pub(crate) fn explain(pattern: &str, offered: &[&str], target: &Target) -> String {
    if let [only] = offered {
        return format!("the problem's template has only the kernel `{only}`");
    }
    let is_offered = |word: &str| offered.iter().any(|name| name.split('_').any(|own| own == word));
    let mut absent = pattern.split(['_', '*']).filter(|word| !is_offered(word));
    if let Some((word, needs)) = absent.find_map(|word| Some((word, library::needs(word, target)?))) {
        return format!("`{word}` needs {needs}");
    }
    let words: Vec<_> = pattern.split('_').collect();
    let starting_with = |count: usize| {
        let start =
            WildMatch::new(&words[..count].iter().flat_map(|word| [word, "_"]).chain(["*"]).collect::<String>());
        offered.iter().copied().filter(move |name| start.matches(name))
    };
    let shared = (0..words.len()).rfind(|&count| starting_with(count).next().is_some()).unwrap_or(0);
    let mut nearest: Vec<_> = starting_with(shared).take(MOST_SHOWN + 1).collect();
    nearest.iter_mut().skip(MOST_SHOWN).for_each(|name| *name = "…");
    format!(
        "with `{}` it is unknown, too large for the device, or wasteful at these sizes; the nearest are {}",
        words[shared],
        nearest.join(", ")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reason_names_the_word_at_fault() {
        let offered = ["mma_64x64_s4_k1", "mma_64x32_s4_k1", "mma_64x32_s4_k2"];
        let explain = |pattern| explain(pattern, &offered, &Target::Cuda(hardware::Gpu::SM80));
        assert!(explain("wgmma*").starts_with("`wgmma` needs sm_90"));
        let reason = explain("mma_64x32_s9_*");
        assert!(
            reason.starts_with("with `s9` it") && reason.ends_with("are mma_64x32_s4_k1, mma_64x32_s4_k2"),
            "{reason}"
        );
    }
}
