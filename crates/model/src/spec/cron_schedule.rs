//! The schedule of a function's calls, or of a job's runs.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{DisplayDuration, Expression, InvalidSchedule, Time, Zone, parse_duration};

const DESCRIPTORS: [(&str, &str); 7] = [
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
    ("@monthly", "0 0 1 * *"),
    ("@weekly", "0 0 * * 0"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@hourly", "0 * * * *"),
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum CronSchedule {
    Cron(Zone, Box<Expression>),
    Every(Duration),
}

impl CronSchedule {
    /// Returns the first time after `wall`. Intervals count from the epoch, so a restart does not
    /// delay them.
    pub fn next(&self, wall: Time) -> Option<Time> {
        match self {
            Self::Cron(zone, expression) => expression.next(zone, wall),
            Self::Every(interval) => {
                let interval = i64::try_from(interval.as_micros()).ok()?;
                Some(Time::from_micros((wall.as_micros().div_euclid(interval) + 1) * interval))
            }
        }
    }
}

/// Parses `@every 5m`, five cron fields, or a word such as `@daily`. The last two are in UTC unless
/// `CRON_TZ=ZONE` comes first.
impl FromStr for CronSchedule {
    type Err = InvalidSchedule;

    fn from_str(text: &str) -> Result<Self, InvalidSchedule> {
        let text = text.trim();
        let zoned = text.strip_prefix("CRON_TZ=").or(text.strip_prefix("TZ="));
        let (zone, rest) =
            zoned.map_or(("UTC", text), |zoned| zoned.split_once(' ').unwrap_or((zoned, "")));
        let zone = Zone::try_from(zone.to_owned())?;
        let rest = rest.trim();
        if let Some(interval) = rest.strip_prefix("@every") {
            let interval =
                parse_duration(interval.trim()).ok().filter(|interval| interval.as_secs() > 0);
            return interval.map(Self::Every).ok_or_else(|| {
                InvalidSchedule("after @every, expected a duration of 1s or more".into())
            });
        }
        let fields = match DESCRIPTORS.iter().find(|(word, _)| *word == rest) {
            Some((_, fields)) => fields,
            None if rest.starts_with('@') => {
                let words = DESCRIPTORS.map(|(word, _)| word).join(", ");
                return Err(InvalidSchedule(format!("expected one of {words}, @every")));
            }
            None => rest,
        };
        Ok(Self::Cron(zone, Box::new(fields.to_owned().try_into()?)))
    }
}

impl fmt::Display for CronSchedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.clone() {
            Self::Every(interval) if interval.subsec_nanos() == 0 => {
                write!(f, "@every {}", DisplayDuration(interval))
            }
            Self::Every(interval) => write!(f, "@every {}s", interval.as_secs_f64()),
            Self::Cron(zone, expression) => match (&*String::from(zone), String::from(*expression))
            {
                ("UTC", fields) => f.write_str(&fields),
                (zone, fields) => write!(f, "CRON_TZ={zone} {fields}"),
            },
        }
    }
}

impl TryFrom<String> for CronSchedule {
    type Error = InvalidSchedule;

    fn try_from(text: String) -> Result<Self, InvalidSchedule> {
        text.parse()
    }
}

impl From<CronSchedule> for String {
    fn from(schedule: CronSchedule) -> Self {
        schedule.to_string()
    }
}
