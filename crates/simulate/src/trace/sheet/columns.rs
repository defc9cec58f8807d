//! Finds a sheet's header, and what each of its columns is for.

use csv::StringRecord;
use wakeline_model::{Ident, Signal};

use super::records;
use crate::trace::{Reader, TraceError, quoted};

/// Titles and remarks may come before the header.
const ROWS_SEARCHED: usize = 50;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Column {
    Time,
    /// Alone, it is the time.
    Date,
    /// With the seconds in its unit, if the header names one.
    Duration(Option<f64>),
    Count,
    Workload,
    Host,
    Method,
    Path,
    Agent,
    /// The readings of these workloads' triggers.
    Metric(Vec<(usize, Ident)>),
    Unknown,
}

pub(super) struct Header {
    pub(super) separator: u8,
    /// Its number among the records.
    pub(super) place: usize,
    pub(super) titles: StringRecord,
    pub(super) columns: Vec<Column>,
}

pub(super) fn seconds_in(unit: &str) -> Option<f64> {
    Some(match unit {
        "ns" => 1e-9,
        "us" | "µs" | "μs" | "micros" => 1e-6,
        "ms" | "millis" | "milliseconds" => 1e-3,
        "s" | "sec" | "secs" | "seconds" => 1.0,
        "m" | "min" | "minutes" => 60.0,
        "h" | "hours" => 3600.0,
        _ => return None,
    })
}

/// `Request Time (ms)`, `request_time_ms` and `requestTimeMs` are the same.
fn squeezed(title: &str) -> String {
    title.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

impl Column {
    fn known(title: &str) -> Self {
        let title = squeezed(title);
        let stems = ["duration", "latency", "requesttime", "responsetime", "elapsed", "took", ""];
        let unit = |stem: &&str| match title.strip_prefix(stem)? {
            "" if !stem.is_empty() => Some(None),
            unit => seconds_in(unit)
                .filter(|_| !stem.is_empty() || unit.ends_with("seconds") || unit == "ms")
                .map(Some),
        };
        match title.strip_suffix("utc").unwrap_or(&title) {
            "time" | "times" | "timestamp" | "datetime" | "ts" => Self::Time,
            "date" | "day" => Self::Date,
            "requests" | "count" | "messages" => Self::Count,
            "workload" => Self::Workload,
            "host" => Self::Host,
            "method" => Self::Method,
            "path" => Self::Path,
            "useragent" => Self::Agent,
            _ => stems.iter().find_map(unit).map_or(Self::Unknown, Self::Duration),
        }
    }

    /// A title is `TRIGGER`, `WORKLOAD/TRIGGER`, or for a workload's only measured trigger, `value`.
    fn of(title: &str, reader: &Reader<'_>) -> Self {
        let named = title
            .rsplit_once('/')
            .and_then(|(name, trigger)| Some((reader.routes.named(name)?, trigger)));
        let (owner, name) = named
            .map_or((reader.routes.chosen(), title), |(index, trigger)| (Some(index), trigger));
        let name = squeezed(name);
        let mut triggers = Vec::new();
        for (index, workload) in reader
            .workloads
            .iter()
            .enumerate()
            .filter(|(index, _)| owner.is_none_or(|owner| owner == *index))
        {
            let measured = workload.triggers.iter().filter(|trigger| {
                matches!(trigger.signal, Signal::Polled(_) | Signal::Resource { .. })
            });
            let is_only = measured.clone().count() == 1 && name == "value";
            triggers.extend(
                measured
                    .filter(|trigger| is_only || squeezed(trigger.name.as_str()) == name)
                    .map(|trigger| (index, trigger.name.clone())),
            );
        }
        if triggers.is_empty() { Self::known(title) } else { Self::Metric(triggers) }
    }
}

impl Header {
    pub(super) fn find(text: &str, reader: &Reader<'_>) -> Result<Self, TraceError> {
        let has_time = |titles: &StringRecord| {
            titles.iter().any(|title| matches!(Column::known(title), Column::Time | Column::Date))
        };
        let candidates = b",;\t|".iter().flat_map(|&separator| {
            let rows = records(text, separator)
                .into_records()
                .take(ROWS_SEARCHED)
                .map_while(Result::ok)
                .enumerate();
            rows.filter(|(_, titles)| has_time(titles)).map(move |(place, titles)| {
                let columns = titles.iter().map(|title| Column::of(title, reader)).collect();
                Self { separator, place, titles, columns }
            })
        });
        // A remark such as "Date,today" is not the header, and nor is a row that is split wrongly.
        let worth = |header: &Self| {
            let known = header.columns.iter().filter(|column| **column != Column::Unknown).count();
            (
                header.columns.contains(&Column::Time),
                known,
                std::cmp::Reverse((header.place, header.separator != b';')),
            )
        };
        let header = candidates.max_by_key(worth).ok_or_else(|| {
            TraceError::Whole(format!(
                "it is neither an access log, nor a CSV with a column named `time` in its first {ROWS_SEARCHED} rows; it begins {}",
                quoted(text.trim_start().lines().next().unwrap_or(""))
            ))
        })?;
        let repeats = |(place, column): &(usize, &Column)| {
            let is_same = |other: &Column| {
                other == *column
                    || matches!((other, column), (Column::Duration(_), Column::Duration(_)))
            };
            **column != Column::Unknown && header.columns[..*place].iter().any(is_same)
        };
        match header.columns.iter().enumerate().find(repeats) {
            Some((place, _)) => Err(TraceError::Whole(format!(
                "the column {} means the same as an earlier one; rename either",
                quoted(&header.titles[place])
            ))),
            None => Ok(header),
        }
    }

    pub(super) fn has(&self, wanted: impl Fn(&Column) -> bool) -> bool {
        self.columns.iter().any(wanted)
    }
}
