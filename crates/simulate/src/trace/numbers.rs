//! Numbers as spreadsheets write them.

use std::str::FromStr;

use super::quoted;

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

/// Between thousands, and never a decimal mark.
const GAPS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];

impl DecimalMark {
    /// The decimal mark, and the one between thousands.
    fn signs(self) -> (char, char) {
        if self == Self::Point { ('.', ',') } else { (',', '.') }
    }

    fn read(self, text: &str) -> Option<f64> {
        let (mark, between) = self.signs();
        let text = text.trim_start_matches('+');
        let (whole, fraction) = text.split_once(mark).unwrap_or((text, ""));
        let is_gap = |c: char| c == between || GAPS.contains(&c);
        let number = if whole.contains(is_gap) {
            let groups = Vec::from_iter(whole.split(is_gap));
            let first = groups[0].trim_start_matches(['-', '−']);
            let last = groups[groups.len() - 1];
            // In India the middle groups have two digits.
            let is_grouped = (1..=3).contains(&first.len())
                && !first.starts_with('0')
                && last.len() == 3
                && groups[1..].iter().all(|group| (2..=3).contains(&group.len()));
            format!("{}.{fraction}", is_grouped.then(|| groups.concat())?).replace('−', "-").parse()
        } else if self == Self::Point && text.is_ascii() {
            text.parse()
        } else {
            text.replacen(mark, ".", 1).replace('−', "-").parse()
        };
        number.ok().filter(|number: &f64| number.is_finite())
    }

    /// The mark that `text` has to have been written with, if it can be only one.
    pub(super) fn shown_by(text: &str) -> Option<Self> {
        match (Self::Point.read(text), Self::Comma.read(text)) {
            (Some(_), None) => Some(Self::Point),
            (None, Some(_)) => Some(Self::Comma),
            _ => None,
        }
    }
}

/// With no `mark`, a number has to mean the same by either.
pub(super) fn number(text: &str, mark: Option<DecimalMark>) -> Result<f64, String> {
    let [point, comma] = [DecimalMark::Point, DecimalMark::Comma];
    let read = |with: DecimalMark| with.read(text);
    match mark.map_or_else(|| (read(point), read(comma)), |mark| (read(mark), None)) {
        (Some(one), Some(other)) if one != other => Err(format!(
            "{} may be {one} or {other}; say which with --decimal point or --decimal comma",
            quoted(text)
        )),
        (Some(number), _) | (_, Some(number)) => Ok(number),
        _ if DecimalMark::shown_by(text).is_some() => Err(format!(
            "{} has another decimal mark than the other numbers, or than --decimal says",
            quoted(text)
        )),
        _ => Err(format!("{} is not a number", quoted(text))),
    }
}

/// A number, and the unit after it.
pub(super) fn split_unit(text: &str) -> (&str, &str) {
    let number = text.trim_end_matches(|c: char| c.is_alphabetic() || c == '%');
    (number.trim_end(), &text[number.len()..])
}
