//! Text as people save it and spell it.

use std::time::Duration;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line} is not valid {encoding}; save the file as UTF-8")]
pub struct BadEncoding {
    pub line: usize,
    encoding: &'static str,
}

/// Reads UTF-8 or UTF-16. The result has no byte-order mark, and every line ends in a bare `\n`.
pub fn decode_text(bytes: Vec<u8>) -> Result<String, BadEncoding> {
    let mut text = match bytes[..] {
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => utf16(&bytes, u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => utf16(&bytes, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            BadEncoding { line: valid.split(|&byte| byte == b'\n').count(), encoding: "UTF-8" }
        })?,
    };
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    if text.contains('\r') {
        text = text.replace("\r\n", "\n").replace('\r', "\n");
    }
    Ok(text)
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, BadEncoding> {
    let (pairs, odd) = bytes.as_chunks();
    let mut decoded = char::decode_utf16(pairs.iter().copied().map(unit)).peekable();
    let text: String = std::iter::from_fn(|| decoded.next_if(Result::is_ok)?.ok()).collect();
    if decoded.peek().is_none() && odd.is_empty() {
        Ok(text)
    } else {
        Err(BadEncoding { line: text.split('\n').count(), encoding: "UTF-16" })
    }
}

/// Every spelling of yes and no that YAML, Go or a shell has taught people to write.
pub fn parse_boolean(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "t" | "yes" | "on" | "1" => Some(true),
        "false" | "f" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}

pub const MAX_DURATION: Duration = Duration::from_hours(24 * 366);

/// `500ms`, `90s`, `1h30m`, or bare seconds.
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

/// The number that `text` starts with, and what follows it.
pub fn split_number(text: &str) -> Option<(f64, &str)> {
    let (number, rest) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    Some((number.parse().ok()?, rest))
}

/// A number as Kubernetes writes them, such as `12`, `250m` or `1Gi`.
pub fn parse_quantity(text: &str) -> Option<f64> {
    let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].into_iter().zip(-3..);
    let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].into_iter().zip(1..);
    let decimal = decimal.map(|(unit, power)| (unit, 1000_f64.powi(power)));
    let mut units = decimal.chain(binary.map(|(unit, power)| (unit, 1024_f64.powi(power))));
    units.find_map(|(unit, factor)| Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * factor))
}
