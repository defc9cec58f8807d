//! Parsers for text encodings, booleans, durations and quantities.

use std::time::Duration;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line} is not valid {encoding}; save the file as UTF-8")]
pub struct BadEncoding {
    pub line: usize,
    encoding: &'static str,
}

/// Reads UTF-8, or the UTF-16 that a byte-order mark announces. The result has no such mark, and
/// every line ends in a bare `\n`.
pub fn decode_text(bytes: &[u8]) -> Result<String, BadEncoding> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    // No text file has a NUL, which is how unmarked UTF-16 reads as UTF-8.
    let is_bad = |c| c == '\0' || (is_malformed && c == char::REPLACEMENT_CHARACTER);
    match text.split('\n').position(|line| line.contains(is_bad)) {
        Some(index) => Err(BadEncoding { line: index + 1, encoding: encoding.name() }),
        None => Ok(text),
    }
}

/// Parses any spelling of true and false that is usual in YAML, Go or a shell.
pub fn parse_boolean(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "t" | "yes" | "on" | "1" => Some(true),
        "false" | "f" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}

pub const MAX_DURATION: Duration = Duration::from_hours(24 * 366);

/// Parses `500ms`, `90s`, `1h30m`, or bare seconds.
pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    const EXPECTED: &str = "expected a duration, such as 500ms, 90s or 1h30m";
    let mut seconds = 0.0;
    let mut rest = text;
    loop {
        let (number, after) = split_number(rest).ok_or(EXPECTED)?;
        let (unit, after) =
            after.split_at(after.find(|c: char| c.is_ascii_digit()).unwrap_or(after.len()));
        seconds += number
            * match unit.trim() {
                "ms" => 0.001,
                "s" => 1.0,
                "" if rest.len() == text.len() && after.is_empty() => 1.0,
                "m" => 60.0,
                "h" => 3600.0,
                "d" => 86_400.0,
                _ => return Err(EXPECTED),
            };
        if after.is_empty() {
            let duration = Duration::from_micros((seconds * 1e6).round() as u64);
            return if duration <= MAX_DURATION {
                Ok(duration)
            } else {
                Err("the longest duration is a year")
            };
        }
        rest = after;
    }
}

/// Splits `text` into the number that it starts with and the rest.
pub fn split_number(text: &str) -> Option<(f64, &str)> {
    let (number, rest) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    Some((number.parse().ok()?, rest))
}

/// Parses a number as Kubernetes writes them, such as `12`, `250m` or `1Gi`.
pub fn parse_quantity(text: &str) -> Option<f64> {
    let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].into_iter().zip(-3..);
    let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].into_iter().zip(1..);
    let decimal = decimal.map(|(unit, power)| (unit, 1000_f64.powi(power)));
    let mut units = decimal.chain(binary.map(|(unit, power)| (unit, 1024_f64.powi(power))));
    units.find_map(|(unit, factor)| Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * factor))
}
