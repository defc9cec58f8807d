//! The keys that a map may have, and the advice for a key that is not among them.

use wakeline_model::Diagnostic;

/// The keys that a map may have.
#[derive(Clone, Copy, Default)]
pub(crate) struct Keys<'k> {
    pub(crate) known: &'k [&'k str],
    /// The keys that are part of the format, but have no feature behind them in this version.
    pub(crate) unsupported: &'k [&'k str],
    /// The other headings that an unknown key might belong under, each with its keys.
    pub(crate) elsewhere: &'k [(&'k str, &'k [&'k str])],
}

impl<'k> Keys<'k> {
    pub(crate) fn only(known: &'k [&'k str]) -> Self {
        Self { known, ..Self::default() }
    }
}

/// Returns the error for a key that is not among `keys`, with the best advice that there is.
pub(crate) fn unknown_key(key: &str, keys: Keys<'_>) -> Diagnostic {
    let parent = keys.elsewhere.iter().find(|(_, keys)| keys.contains(&key));
    let help = match (parent, closest(key, keys.known)) {
        (Some((heading, _)), _) => format!("`{key}` belongs under {heading}"),
        (None, Some(known)) => format!("did you mean `{known}`?"),
        (None, None) => {
            format!("the keys here are {}", keys.known.join(", ").trim_start_matches(", "))
        }
    };
    // Where a space or a colon was left out, the key runs on into the value, which may be secret.
    let name = key.split([':', '=', ' ']).next().unwrap_or_default();
    let help = if name.len() < key.len() {
        "write `key: value`, with a colon and a space".to_owned()
    } else {
        help
    };
    Diagnostic::error("unknown-key", "", format!("unknown key `{name}`")).help(help)
}

/// Returns the candidate that `word` is most likely a typo of.
pub(crate) fn closest<'c>(word: &str, candidates: &[&'c str]) -> Option<&'c str> {
    let plain = |text: &str| {
        text.chars().take(64).filter(|c| !"_-".contains(*c)).collect::<String>().to_lowercase()
    };
    let word = plain(word);
    let distances = candidates
        .iter()
        .map(|candidate| (strsim::osa_distance(&word, &plain(candidate)), *candidate));
    distances
        .filter(|(distance, _)| *distance <= (word.len() / 3).max(1))
        .min()
        .map(|(_, candidate)| candidate)
}
