//! The parser of access logs: the combined format as nginx, ingress-nginx, Traefik and Wakeline
//! extend it, and the JSON of the last two.

use std::borrow::Cow;
use std::io::{BufRead, Read};
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use wakeline_model::Time;

use super::builder::TraceBuilder;
use super::error::{TraceError, quoted};
use super::routes::RequestTarget;
use super::timestamps::Moment;

const MAX_LINE: u64 = 1 << 20;
const MAX_REQUEST: Duration = Duration::from_hours(24 * 30);

struct Entry<'l> {
    moment: Moment,
    target: RequestTarget<'l>,
    /// The duration of the request, including the time that it was held.
    duration: Option<Duration>,
    held: Duration,
    /// Only Wakeline's own log names the instance. There, `-` means that no instance got the
    /// request.
    instance: Option<&'l str>,
}

/// A line of a JSON log. Each field has Wakeline's name, and then Traefik's.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct JsonLine<'l> {
    time: Option<Timestamp>,
    /// The arrival in Traefik's log, whose `time` is when the line was written.
    #[serde(rename = "StartUTC")]
    start: Option<Timestamp>,
    #[serde(rename = "StartLocal")]
    local_start: Option<Timestamp>,
    #[serde(borrow, alias = "RequestHost")]
    host: Option<Text<'l>>,
    #[serde(borrow, alias = "RequestMethod")]
    method: Option<Text<'l>>,
    #[serde(borrow, alias = "RequestPath")]
    path: Option<Text<'l>>,
    #[serde(borrow, alias = "request_User-Agent")]
    user_agent: Option<Text<'l>>,
    #[serde(borrow)]
    workload: Option<Text<'l>>,
    #[serde(borrow, rename = "RouterName")]
    router: Option<Text<'l>>,
    #[serde(borrow)]
    instance: Option<Text<'l>>,
    seconds: Option<f64>,
    held_seconds: Option<f64>,
    #[serde(rename = "Duration")]
    nanoseconds: Option<f64>,
}

/// A wrapper for borrowed text, since serde borrows a `Cow` only where it is a field of its own.
#[derive(Deserialize)]
struct Text<'l>(#[serde(borrow)] Cow<'l, str>);

/// The last date that was parsed. Parsing is slow, and consecutive lines mostly have the same date.
#[derive(Default)]
struct DateCache {
    text: String,
    time: Option<Time>,
}

pub(super) fn is_log(head: &str) -> bool {
    head.split(['\n', '\r'])
        .any(|line| with_entry(line, &mut DateCache::default(), |_| ()).is_some())
}

/// Adds the log's requests to `builder`, and returns notes on what was left out.
pub(super) fn read(
    builder: &mut TraceBuilder<'_>,
    mut source: impl BufRead,
) -> Result<Vec<String>, TraceError> {
    let mut bytes = Vec::new();
    let mut date = DateCache::default();
    let mut skipped = 0_u64;
    let mut first_skipped = None;
    for number in 1.. {
        bytes.clear();
        match source.by_ref().take(MAX_LINE).read_until(b'\n', &mut bytes)? as u64 {
            0 => break,
            MAX_LINE => return Err(TraceError::Line(number, "it is longer than 1 MiB".into())),
            _ => {}
        }
        let line =
            str::from_utf8(&bytes).map_or_else(|_| String::from_utf8_lossy(&bytes), Cow::from);
        for line in line.split('\r').map(str::trim).filter(|line| !line.is_empty()) {
            match with_entry(line, &mut date, |entry| add_entry(builder, entry)) {
                Some(result) => result.map_err(|message| TraceError::Line(number, message))?,
                // A container's output has other lines among the requests.
                None => {
                    skipped += 1;
                    first_skipped.get_or_insert_with(|| (number, quoted(line)));
                }
            }
        }
    }
    let note = |(first, text)| {
        format!("lines that are no requests are left out: {skipped}, from line {first}: {text}")
    };
    Ok(Vec::from_iter(first_skipped.map(note)))
}

fn add_entry(
    builder: &mut TraceBuilder<'_>,
    Entry { moment, target, duration, held, instance }: Entry<'_>,
) -> Result<(), String> {
    let Some(index) = builder.destination(&target)? else { return Ok(()) };
    let duration = match instance {
        Some("-") => None,
        Some(instance) => {
            builder.record_hold(index, instance, (moment.at, held));
            duration
        }
        None => duration,
    };
    builder.add_request(index, moment, duration.map(|duration| duration.saturating_sub(held)))
}

/// Parses `line` and passes the entry, which borrows from the parser, to `then`.
fn with_entry<T>(line: &str, date: &mut DateCache, then: impl FnOnce(Entry<'_>) -> T) -> Option<T> {
    let line = line.trim();
    if line.starts_with('{') {
        serde_json::from_str::<JsonLine<'_>>(line).ok()?.entry().map(then)
    } else {
        parse_combined(line, date).map(then)
    }
}

fn seconds(seconds: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(seconds).ok().filter(|duration| *duration <= MAX_REQUEST)
}

impl JsonLine<'_> {
    fn entry(&self) -> Option<Entry<'_>> {
        fn text<'t>(field: &'t Option<Text<'_>>) -> Option<&'t str> {
            field.as_ref().map(|text| &*text.0)
        }
        // Only Wakeline's own log has `heldSeconds`. There, a missing name means that there was
        // none.
        let is_wakeline = self.held_seconds.is_some();
        let (own_time, missing_name) =
            if is_wakeline { (self.time, Some("-")) } else { (None, None) };
        Some(Entry {
            moment: Moment::exact(self.start.or(self.local_start).or(own_time)?.into()),
            target: RequestTarget {
                workload: text(&self.workload).or(missing_name),
                upstream: text(&self.router),
                host: text(&self.host),
                method: text(&self.method),
                path: text(&self.path),
                agent: text(&self.user_agent),
            },
            duration: self
                .seconds
                .or(self.nanoseconds.map(|nanoseconds| nanoseconds / 1e9))
                .and_then(seconds),
            held: self.held_seconds.and_then(seconds).unwrap_or_default(),
            instance: text(&self.instance).or(missing_name),
        })
    }
}

impl DateCache {
    fn read(&mut self, text: &str) -> Option<Time> {
        if self.text != text {
            let time = Timestamp::strptime("%d/%b/%Y:%H:%M:%S %z", text).or_else(|_| text.parse());
            text.clone_into(&mut self.text);
            self.time = time.ok().map(Time::from);
        }
        self.time
    }
}

fn parse_combined<'l>(line: &'l str, date: &mut DateCache) -> Option<Entry<'l>> {
    let (front, rest) = line.split_once("] \"")?;
    let stamp = front.rsplit_once('[')?.1;
    let mut fields = Fields(&line[line.len() - rest.len() - 1..]);
    let mut request = fields.next()?.split(' ');
    let method = request.next();
    let path = request.next();
    let _status = fields.next()?;
    let _bytes = fields.next()?;
    let mut entry = Entry {
        moment: Moment { at: date.read(stamp)?, precision: Duration::from_secs(1) },
        target: RequestTarget { method, path, agent: fields.nth(1), ..RequestTarget::default() },
        duration: None,
        held: Duration::ZERO,
        instance: None,
    };
    let number = |text: &str| text.parse().ok().and_then(seconds);
    // nginx logs the time of the end, and the others log that of the arrival.
    let mut is_end = true;
    for field in fields {
        let target = &mut entry.target;
        match field.split_once('=').map(|(key, value)| (key, value.trim_matches('"'))) {
            Some(("host", host)) if host != "-" => target.host = Some(host),
            Some(("workload", name)) => target.workload = Some(name),
            Some(("instance", id)) => entry.instance = Some(id),
            Some(("held", held)) => {
                entry.held = number(held)?;
                is_end = false;
            }
            Some(("seconds" | "rt" | "request_time", duration)) => {
                entry.duration = number(duration)
            }
            Some(("time", time)) if let Ok(time) = time.parse::<Timestamp>() => {
                entry.moment = Moment::exact(time.into())
            }
            Some(_) => {}
            None if let Some(Ok(millis)) = field.strip_suffix("ms").map(str::parse::<f64>) => {
                entry.duration = seconds(millis / 1000.0);
                is_end = false;
                // Without an upstream, Traefik had no router for the request.
                target.workload = if target.upstream.is_none() { Some("-") } else { None };
            }
            None if field.contains('@') || field.starts_with('[') => {
                target.upstream.get_or_insert(field.trim_matches(['[', ']']));
            }
            None if entry.duration.is_none() && field.contains('.') => {
                entry.duration = number(field)
            }
            None => {}
        }
    }
    if is_end && let Some(duration) = entry.duration {
        // Only whole seconds are subtracted, so that the requests of one second are still spread
        // over it.
        entry.moment.at = entry.moment.at - Duration::from_secs(duration.as_secs());
    }
    Some(entry)
}

/// An iterator over words, in which a quoted part may have spaces. It removes the quotes around a
/// whole word.
struct Fields<'l>(&'l str);

impl<'l> Iterator for Fields<'l> {
    type Item = &'l str;

    fn next(&mut self) -> Option<&'l str> {
        let text = self.0.trim_ascii_start();
        let mut is_quoted = false;
        let mut is_escaped = false;
        let end = text.bytes().position(|byte| {
            is_quoted ^= byte == b'"' && !is_escaped;
            is_escaped = byte == b'\\' && !is_escaped;
            byte == b' ' && !is_quoted
        });
        let (field, rest) = text.split_at(end.unwrap_or(text.len()));
        self.0 = rest;
        if field.is_empty() {
            return None;
        }
        let bare = field.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        Some(bare.unwrap_or(field))
    }
}
