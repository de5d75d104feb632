//! The arguments of problems, and the lists and ranges that sweep them.

use std::fmt;
use tensor::expr::MAX_SIZE;

/// The most problems that one call may make.
pub(crate) const MOST_PROBLEMS: usize = 100_000;

#[derive(Clone, Copy)]
pub struct Parameter {
    pub name: &'static str,
    pub domain: Domain,
    /// Without one, the other arguments decide, as `help` says.
    pub default: Option<&'static str>,
    pub help: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Domain {
    Size,
    /// A size for each spatial axis, as in `7x5`, or one for all. None is below `least`.
    Extents {
        least: usize,
    },
    Word(&'static [&'static str]),
    Flag,
    /// A real or a complex number.
    Factor,
    /// As in `64x32x16+8x8x8`.
    Products,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Argument {
    Size(usize),
    Extents(Vec<usize>),
    Word(&'static str),
    Flag(bool),
    /// The real and the imaginary part.
    Factor([f64; 2]),
    Products(Vec<[usize; 3]>),
}

impl Parameter {
    pub(crate) const fn new(name: &'static str, domain: Domain, default: &'static str, help: &'static str) -> Self {
        Self { name, domain, default: Some(default), help }
    }

    pub(crate) const fn size(name: &'static str, default: &'static str, help: &'static str) -> Self {
        Self::new(name, Domain::Size, default, help)
    }

    /// The first word is the default.
    pub(crate) const fn word(name: &'static str, words: &'static [&'static str], help: &'static str) -> Self {
        Self::new(name, Domain::Word(words), words[0], help)
    }

    pub(crate) const fn flag(name: &'static str, help: &'static str) -> Self {
        Self::new(name, Domain::Flag, "no", help)
    }

    pub(crate) const fn optional(name: &'static str, domain: Domain, help: &'static str) -> Self {
        Self { name, domain, default: None, help }
    }
}

impl Domain {
    /// Reads values and `start:end:step` ranges between commas. The error says what is expected.
    pub fn sweep(self, text: &str) -> Result<Vec<Argument>, String> {
        let mut values = Vec::new();
        for item in text.split(',').map(str::trim) {
            let refusal = || format!("{item:?} is not {}", self.expectation());
            if item.contains(':') {
                values.extend(self.range(item).ok_or_else(refusal)?.take(MOST_PROBLEMS + 1));
            } else {
                values.push(self.one(item).ok_or_else(refusal)?);
            }
            if values.len() > MOST_PROBLEMS {
                return Err(format!("a sweep takes at most {MOST_PROBLEMS} values"));
            }
        }
        Ok(values)
    }

    fn one(self, text: &str) -> Option<Argument> {
        let sizes =
            |text: &str, least| text.split(['x', 'X', '×']).map(|part| size(part, least)).collect::<Option<Vec<_>>>();
        Some(match self {
            Self::Size => Argument::Size(size(text, 1)?),
            Self::Extents { least } => Argument::Extents(sizes(text, least)?),
            Self::Word(words) => Argument::Word(words.iter().find(|word| word.eq_ignore_ascii_case(text))?),
            Self::Flag => Argument::Flag(["no", "yes"].iter().position(|word| word.eq_ignore_ascii_case(text))? == 1),
            Self::Factor => Argument::Factor(factor(text)?),
            Self::Products => {
                Argument::Products(text.split('+').map(|one| sizes(one, 1)?.try_into().ok()).collect::<Option<_>>()?)
            }
        })
    }

    /// The end is included if a step reaches it. A step of `x2` doubles.
    fn range(self, text: &str) -> Option<Box<dyn Iterator<Item = Argument>>> {
        let (start, rest) = text.split_once(':')?;
        let (end, step) = rest.split_once(':').unwrap_or((rest, "1"));
        let (least, argument): (_, fn(usize) -> Argument) = match self {
            Self::Size => (1, Argument::Size),
            Self::Extents { least } => (least, |size| Argument::Extents(vec![size])),
            Self::Factor => {
                let (start, end, step) = (real(start)?, real(end)?, real(step).filter(|&step| step > 0.0)?);
                // Rounding must not lose the end, as in 0:0.3:0.1.
                let steps = Some((end - start) / step + 1e-9).filter(|&steps| steps >= 0.0)? as usize;
                return Some(Box::new((0..=steps).map(move |at| Argument::Factor([start + at as f64 * step, 0.0]))));
            }
            _ => return None,
        };
        let start = size(start, least)?;
        let (end, (factor, step)) = match step.strip_prefix('x') {
            Some(factor) if start > 0 => (size(end, start)?, (size(factor, 2)?, 0)),
            _ => (size(end, start)?, (1, size(step, 1)?)),
        };
        let next = move |&size: &usize| Some(size * factor + step).filter(|&next| next <= end);
        Some(Box::new(std::iter::successors(Some(start), next).map(argument)))
    }

    fn expectation(self) -> String {
        const RANGE: &str = "or an ascending range START:END:STEP";
        match self {
            Self::Size => format!("a size from 1 to {MAX_SIZE}, {RANGE}"),
            Self::Extents { least } => {
                format!("a size from {least} to {MAX_SIZE}, one for each axis as in 7x5, {RANGE}")
            }
            Self::Word(words) => format!("one of {}", words.join(", ")),
            Self::Flag => "yes or no".into(),
            Self::Factor => format!("a finite number such as 0.5 or 1-2i, {RANGE}"),
            Self::Products => "a sum of shapes MxNxK, such as 64x32x16+8x8x8".into(),
        }
    }
}

fn size(text: &str, least: usize) -> Option<usize> {
    text.parse().ok().filter(|size| (least..=MAX_SIZE as usize).contains(size))
}

pub(crate) fn real(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
}

fn factor(text: &str) -> Option<[f64; 2]> {
    let Some(parts) = text.strip_suffix('i') else { return Some([real(text)?, 0.0]) };
    let split = |(at, _)| Some([real(&parts[..at])?, real(&parts[at..])?]);
    parts.rmatch_indices(['+', '-']).find_map(split).or_else(|| Some([0.0, real(parts)?]))
}

/// As the command line spells it.
impl fmt::Display for Argument {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let joined = |sizes: &[usize]| sizes.iter().map(usize::to_string).collect::<Vec<_>>().join("x");
        match self {
            Self::Size(size) => write!(f, "{size}"),
            Self::Extents(sizes) => f.write_str(&joined(sizes)),
            Self::Word(word) => f.write_str(word),
            Self::Flag(is_set) => f.write_str(if *is_set { "yes" } else { "no" }),
            Self::Factor([real, 0.0]) => write!(f, "{real}"),
            Self::Factor([real, imaginary]) => write!(f, "{real}{imaginary:+}i"),
            Self::Products(shapes) => f.write_str(&shapes.iter().map(|one| joined(one)).collect::<Vec<_>>().join("+")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn swept(domain: Domain, text: &str) -> Result<String, String> {
        Ok(domain.sweep(text)?.iter().map(Argument::to_string).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn lists_and_ranges_give_their_values() {
        for (domain, text, values) in [
            (Domain::Size, "1, 8:20:4,5:7", "1 8 12 16 20 5 6 7"),
            (Domain::Size, "3:30:x3", "3 9 27"),
            (Domain::Extents { least: 0 }, "0:2:2,7x5", "0 2 7x5"),
            (Domain::Factor, "-1:0:0.5,1e-2-2i,3i", "-1 -0.5 0 0.01-2i 0+3i"),
            (Domain::Products, "1x2x3+4x5x6", "1x2x3+4x5x6"),
            (Domain::Word(&["f16"]), "F16", "f16"),
        ] {
            assert_eq!(swept(domain, text).unwrap(), values);
        }
        assert_eq!(Domain::Factor.sweep("0:0.3:0.1").unwrap().len(), 4);
    }

    #[test]
    fn bad_sweeps_are_refused() {
        for text in ["", "0", "-1", "8:4", "1:8:0", "1:8:x1", "1:2:3:4", "4294967296", "1:2000000000", "2x2", "1,,2"] {
            assert!(Domain::Size.sweep(text).is_err(), "{text}");
        }
        for text in ["nan", "inf", "i", "0:1:0", "1:0", "0:1:1e-300"] {
            assert!(Domain::Factor.sweep(text).is_err(), "{text}");
        }
        assert!(Domain::Extents { least: 0 }.sweep("0:8:x2").is_err());
    }
}
