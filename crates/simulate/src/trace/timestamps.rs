//! A parser for dates and times as spreadsheets and people write them.

use std::str::FromStr;
use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::{self, Date};
use jiff::tz::{Offset, TimeZone};
use wakeline_model::Time;

use super::error::quoted;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];
/// The number that spreadsheets give to 1 January 1970.
const EPOCH_DAY: f64 = 25_569.0;
/// The spreadsheet numbers of the years from 2000 to 2100.
pub(super) const LIKELY_DAYS: std::ops::Range<f64> = 36_526.0..73_051.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeFormat {
    DayFirst,
    MonthFirst,
    /// Bare numbers are seconds since the start.
    Seconds,
    /// Bare numbers are a spreadsheet's days.
    Days,
}

/// A time of limited precision: the event happened at `at`, or up to `precision` later.
#[derive(Clone, Copy, Debug)]
pub(super) struct Moment {
    pub(super) at: Time,
    pub(super) precision: Duration,
}

/// The parts of a date and time.
#[derive(Default)]
struct TimestampParts<'t> {
    /// The numbers of the date, in the order in which they were written.
    numbers: Vec<&'t str>,
    month: Option<i8>,
    clock: Option<(civil::Time, Duration)>,
    offset: Option<Offset>,
    has_dots: bool,
}

impl FromStr for TimeFormat {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "day-first" => Ok(Self::DayFirst),
            "month-first" => Ok(Self::MonthFirst),
            "seconds" => Ok(Self::Seconds),
            "days" => Ok(Self::Days),
            _ => Err("expected day-first, month-first, seconds or days"),
        }
    }
}

impl TimeFormat {
    /// Returns the order of day and month in `text`, if only one is possible.
    pub(super) fn infer(text: &str) -> Option<Self> {
        let (first, second) = TimestampParts::of(text)?.day_and_month()?;
        if first > 12 {
            Some(Self::DayFirst)
        } else if second > 12 {
            Some(Self::MonthFirst)
        } else {
            None
        }
    }
}

/// Parses the time that a command-line flag gives.
pub fn parse_time(text: &str, zone: &TimeZone) -> Result<Time, String> {
    Ok(Moment::parse(text, zone, None, TimeFormat::infer(text))?.at)
}

impl Moment {
    pub(super) fn exact(at: Time) -> Self {
        Self { at, precision: Duration::ZERO }
    }

    /// Parses a date and time. A time of day alone is on the day of `origin`.
    pub(super) fn parse(
        text: &str,
        zone: &TimeZone,
        origin: Option<Time>,
        order: Option<TimeFormat>,
    ) -> Result<Self, String> {
        // RFC 3339 is the usual case, and by far the fastest to parse.
        if let Ok(time) = text.parse::<Timestamp>() {
            let precision = Duration::from_secs((!text.contains(['.', ','])).into());
            return Ok(Self { at: time.into(), precision });
        }
        let unknown =
            || format!("{} is not a time; write one like 2027-01-31 14:05:00", quoted(text));
        let parts = TimestampParts::of(text).ok_or_else(unknown)?;
        let order = if parts.has_dots { order.or(Some(TimeFormat::DayFirst)) } else { order };
        let is_day_first = match (parts.day_and_month(), order) {
            (_, Some(TimeFormat::MonthFirst)) => false,
            (Some((first, second)), None) if first != second => {
                return Err(format!(
                    "{} may have the day or the month first; say which with --time-format day-first or month-first",
                    quoted(text)
                ));
            }
            _ => true,
        };
        let date = match origin {
            Some(origin)
                if parts.numbers.is_empty() && parts.month.is_none() && parts.clock.is_some() =>
            {
                Some(zone.to_datetime(origin.timestamp()).date())
            }
            _ => parts.date(is_day_first),
        };
        let (clock, precision) =
            parts.clock.unwrap_or((civil::Time::midnight(), Duration::from_hours(24)));
        let local = date.ok_or_else(unknown)?.to_datetime(clock);
        let time = parts
            .offset
            .map_or_else(|| zone.to_timestamp(local), |offset| offset.to_timestamp(local));
        Ok(Self { at: time.map_err(|_| unknown())?.into(), precision })
    }

    /// Converts a count since 1970 in any usual unit, or of seconds since `origin` if it is too
    /// small for that.
    pub(super) fn from_number(number: f64, origin: Time) -> Option<Self> {
        let (micros, from) = match number {
            ..0.0 | 1e19.. => return None,
            ..1e8 => (1e6, origin),
            ..1e11 => (1e6, Time::default()),
            ..1e14 => (1e3, Time::default()),
            ..1e17 => (1.0, Time::default()),
            _ => (1e-3, Time::default()),
        };
        let precision = Duration::from_secs((micros == 1e6 && number.fract() == 0.0).into());
        Some(Self { at: from + Duration::from_micros((number * micros).round() as u64), precision })
    }

    pub(super) fn from_days(days: f64, zone: &TimeZone) -> Option<Self> {
        let millis = ((days - EPOCH_DAY) * 86_400_000.0).round() as i64;
        let local = Offset::UTC.to_datetime(Timestamp::from_millisecond(millis).ok()?);
        Some(Self::exact(zone.to_timestamp(local).ok()?.into()))
    }
}

/// Splits `text` into its leading digits and the rest.
fn digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().position(|byte| !byte.is_ascii_digit()).unwrap_or(text.len()))
}

impl<'t> TimestampParts<'t> {
    fn of(mut text: &'t str) -> Option<Self> {
        let mut parts = Self::default();
        while let Some(first) = text.chars().next() {
            let (number, rest) = digits(text);
            // A colon may also follow the year, as in access logs.
            let is_clock = (1..=2).contains(&number.len()) && rest.starts_with(':');
            let may_be_offset = parts.clock.is_some()
                && (first == '+' || (first == '-' && parts.numbers.len() > 1));
            text = if may_be_offset {
                parts.take_offset(text)?
            } else if is_clock && parts.clock.is_none() {
                parts.take_clock(text)?
            } else if !number.is_empty() && parts.numbers.len() < 3 {
                parts.numbers.push(number);
                parts.has_dots |= rest.starts_with('.');
                rest
            } else if first.is_alphabetic() {
                let end = text.find(|c: char| !c.is_alphabetic()).unwrap_or(text.len());
                parts.take_word(&text[..end].to_lowercase())?;
                &text[end..]
            } else if first.is_whitespace() || "-/.,:[]'".contains(first) {
                &text[first.len_utf8()..]
            } else {
                return None;
            };
        }
        Some(parts)
    }

    fn take_clock(&mut self, text: &'t str) -> Option<&'t str> {
        let (hour, rest) = digits(text);
        let (minute, rest) = digits(&rest[1..]);
        let (second, rest) = rest.strip_prefix(':').map_or(("", rest), digits);
        let (fraction, rest) = rest.strip_prefix(['.', ',']).map_or(("", rest), digits);
        let (precision, second) = match (second, fraction) {
            ("", "") => (60, 0),
            // A spreadsheet's mm:ss.0 has lost the hour.
            ("", _) => return None,
            (_, fraction) => (fraction.is_empty().into(), second.parse().ok()?),
        };
        let nanos = fraction
            .bytes()
            .chain([b'0'; 9])
            .take(9)
            .fold(0, |sum, digit| sum * 10 + i32::from(digit - b'0'));
        let time =
            civil::Time::new(hour.parse().ok()?, minute.parse().ok()?, second, nanos).ok()?;
        self.clock = Some((time, Duration::from_secs(precision)));
        Some(rest)
    }

    fn take_offset(&mut self, text: &'t str) -> Option<&'t str> {
        let (number, rest) = digits(&text[1..]);
        let (hours, minutes, rest) = match rest.strip_prefix(':').map(digits) {
            Some((minutes, rest)) => (number, minutes, rest),
            None if number.len() == 4 => (&number[..2], &number[2..], rest),
            None => (number, "0", rest),
        };
        let seconds = i32::from(hours.parse::<u8>().ok()?) * 3600
            + i32::from(minutes.parse::<u8>().ok()?) * 60;
        self.offset = Some(
            Offset::from_seconds(if text.starts_with('-') { -seconds } else { seconds }).ok()?,
        );
        Some(rest)
    }

    fn take_word(&mut self, word: &str) -> Option<()> {
        match word {
            "z" | "utc" | "gmt" => self.offset = Some(Offset::UTC),
            "am" | "pm" => {
                let (time, _) = self.clock.as_mut().filter(|(time, _)| time.hour() <= 12)?;
                *time = time
                    .with()
                    .hour(time.hour() % 12 + if word == "pm" { 12 } else { 0 })
                    .build()
                    .ok()?;
            }
            "t" | "at" | "of" | "st" | "nd" | "rd" | "th" | "uhr" => {}
            word if WEEKDAYS.iter().any(|day| word.starts_with(day)) => {}
            word => {
                let index =
                    MONTHS.iter().position(|month| word.len() >= 3 && month.starts_with(word))?;
                self.month = Some(index as i8 + 1);
            }
        }
        Some(())
    }

    /// Returns the two numbers that may be the day and the month in either order.
    fn day_and_month(&self) -> Option<(i8, i8)> {
        match self.numbers[..] {
            [first, second, _] if first.len() <= 2 => {
                Some((first.parse().ok()?, second.parse().ok()?))
            }
            _ => None,
        }
    }

    fn date(&self, is_day_first: bool) -> Option<Date> {
        let (year, month, day) = match (&self.numbers[..], self.month) {
            (&[year, day], Some(month)) if year.len() == 4 => (year, month, day),
            (&[day, year], Some(month)) => (year, month, day),
            (&[year, month, day], None) if year.len() == 4 => (year, month.parse().ok()?, day),
            (&[day, month, year], None) if is_day_first => (year, month.parse().ok()?, day),
            (&[month, day, year], None) => (year, month.parse().ok()?, day),
            (&[all], None) if all.len() == 8 => (&all[..4], all[4..6].parse().ok()?, &all[6..]),
            _ => return None,
        };
        let century = match year.len() {
            2 => 2000,
            4 => 0,
            _ => return None,
        };
        Date::new(century + year.parse::<i16>().ok()?, month, day.parse().ok()?).ok()
    }
}
