//! Durations as Nomad reads and prints them.

use std::fmt;
use std::time::Duration;

use wakeline_model::{DisplayDuration, split_number};

use crate::syntax::field::Field;
use crate::syntax::values;

/// A duration in nanoseconds, which in Nomad may be negative.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Nanos(pub(crate) i128);

impl Nanos {
    pub(crate) const fn seconds(seconds: i128) -> Self {
        Self(seconds * 1_000_000_000)
    }

    /// Reads a duration, which is a string in Go's syntax or a bare number of nanoseconds.
    pub(crate) fn read(field: Field<'_>) -> Option<Self> {
        const EXPECTED: &str = "expected a duration with units, such as \"90s\" or \"1h30m\"; there is no unit for days";
        field.parse(|text| {
            let is_quoted =
                field.as_written().starts_with('"') && !field.as_written().contains("${");
            if let Some(nanos) =
                values::integer(text).ok().filter(|nanos| !is_quoted || *nanos == 0)
            {
                return Ok(Self(nanos.into()));
            }
            let (sign, mut rest) = text
                .strip_prefix('-')
                .map_or((1.0, text.strip_prefix('+').unwrap_or(text)), |rest| (-1.0, rest));
            let mut nanos = 0.0;
            loop {
                let (number, after) = split_number(rest).ok_or(EXPECTED)?;
                let units = [
                    ("ns", 1.0),
                    ("us", 1e3),
                    ("µs", 1e3),
                    ("μs", 1e3),
                    ("ms", 1e6),
                    ("s", 1e9),
                    ("m", 6e10),
                    ("h", 3.6e12),
                ];
                let (after, factor) = units
                    .iter()
                    .find_map(|(unit, factor)| Some((after.strip_prefix(unit)?, factor)))
                    .ok_or(EXPECTED)?;
                nanos += number * factor;
                rest = after;
                if rest.is_empty() {
                    break;
                }
            }
            (nanos < i64::MAX as f64).then(|| Self((sign * nanos).round() as i128)).ok_or(EXPECTED)
        })
    }

    /// Converts to a duration, clamped to what the native file can express.
    pub(crate) fn to_duration(self) -> Duration {
        Duration::from_micros((self.0 / 1000).clamp(0, Self::seconds(366 * 86_400).0 / 1000) as u64)
    }
}

impl fmt::Display for Nanos {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match u64::try_from(self.0.abs()).map(Duration::from_nanos) {
            Ok(size) if size.is_zero() || size.as_millis() > 0 => {
                write!(f, "{}{}", if self.0 < 0 { "-" } else { "" }, DisplayDuration(size))
            }
            _ => write!(f, "{}ns", self.0),
        }
    }
}
