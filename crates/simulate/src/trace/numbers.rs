//! A parser for numbers as spreadsheets write them.

use std::str::FromStr;

use super::error::quoted;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecimalMark {
    Point,
    Comma,
}

impl FromStr for DecimalMark {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "point" | "." => Ok(Self::Point),
            "comma" | "," => Ok(Self::Comma),
            _ => Err("expected point or comma"),
        }
    }
}

/// The characters that separate thousands, and are never a decimal mark.
const THOUSANDS_SEPARATORS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];

impl DecimalMark {
    /// Returns the decimal mark and the separator of thousands.
    fn separators(self) -> (char, char) {
        if self == Self::Point { ('.', ',') } else { (',', '.') }
    }

    fn read(self, text: &str) -> Option<f64> {
        let (mark, separator) = self.separators();
        let text = text.trim_start_matches('+');
        let (whole, fraction) = text.split_once(mark).unwrap_or((text, ""));
        let is_separator = |c: char| c == separator || THOUSANDS_SEPARATORS.contains(&c);
        let number = if whole.contains(is_separator) {
            let groups = Vec::from_iter(whole.split(is_separator));
            let first = groups[0].trim_start_matches(['-', '−']);
            let last = groups[groups.len() - 1];
            // In India the middle groups have two digits.
            let is_grouped = (1..=3).contains(&first.len())
                && !first.starts_with('0')
                && last.len() == 3
                && groups[1..].iter().all(|group| (2..=3).contains(&group.len()));
            if !is_grouped {
                return None;
            }
            format!("{}.{fraction}", groups.concat()).replace('−', "-").parse()
        } else if self == Self::Point && text.is_ascii() {
            text.parse()
        } else {
            text.replacen(mark, ".", 1).replace('−', "-").parse()
        };
        number.ok().filter(|number: &f64| number.is_finite())
    }

    /// Returns the mark that `text` was written with, if only one is possible.
    pub(super) fn infer(text: &str) -> Option<Self> {
        match (Self::Point.read(text), Self::Comma.read(text)) {
            (Some(_), None) => Some(Self::Point),
            (None, Some(_)) => Some(Self::Comma),
            _ => None,
        }
    }
}

/// Parses a number. Without a `mark`, it must mean the same by either.
pub(super) fn number(text: &str, mark: Option<DecimalMark>) -> Result<f64, String> {
    let [point, comma] = [DecimalMark::Point, DecimalMark::Comma];
    let read = |with: DecimalMark| with.read(text);
    match mark.map_or_else(|| (read(point), read(comma)), |mark| (read(mark), None)) {
        (Some(one), Some(other)) if one != other => Err(format!(
            "{} may be {one} or {other}; say which with --decimal point or --decimal comma",
            quoted(text)
        )),
        (Some(number), _) | (_, Some(number)) => Ok(number),
        (None, None) if DecimalMark::infer(text).is_some() => Err(format!(
            "{} has another decimal mark than the other numbers, or than --decimal says",
            quoted(text)
        )),
        (None, None) => Err(format!("{} is not a number", quoted(text))),
    }
}

/// Splits `text` into a number and the unit after it.
pub(super) fn split_unit(text: &str) -> (&str, &str) {
    let number = text.trim_end_matches(|c: char| c.is_alphabetic() || c == '%');
    (number.trim_end(), &text[number.len()..])
}
