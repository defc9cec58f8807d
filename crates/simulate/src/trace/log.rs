//! Access logs: the combined format as nginx, ingress-nginx, Traefik and Wakeline extend it, and the
//! JSON of the last two.

use std::borrow::Cow;
use std::io::{BufRead, Read};
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use wakeline_model::Time;

use super::routes::Address;
use super::timestamps::Moment;
use super::{Reader, TraceError, quoted};

const MAX_LINE: u64 = 1 << 20;
const MAX_REQUEST: Duration = Duration::from_hours(24 * 30);

struct Entry<'l> {
    moment: Moment,
    address: Address<'l>,
    /// With the hold.
    took: Option<Duration>,
    held: Duration,
    /// Only in Wakeline's own log, where `-` is a request that none got.
    instance: Option<&'l str>,
}

/// Each field has Wakeline's name, and then Traefik's.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Object<'l> {
    time: Option<Timestamp>,
    /// Traefik's `time` is when the line was written.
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

/// serde borrows a `Cow` only where it is a field of its own.
#[derive(Deserialize)]
struct Text<'l>(#[serde(borrow)] Cow<'l, str>);

/// Reading a date is slow, and lines in a row mostly have the same one.
#[derive(Default)]
struct LastDate(String, Option<Time>);

pub(super) fn is_log(head: &str) -> bool {
    head.split(['\n', '\r'])
        .any(|line| with_entry(line, &mut LastDate::default(), |_| ()).is_some())
}

pub(super) fn read(
    reader: &mut Reader<'_>,
    mut source: impl BufRead,
) -> Result<Vec<String>, TraceError> {
    let mut bytes = Vec::new();
    let mut date = LastDate::default();
    let mut unread = None;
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
            match with_entry(line, &mut date, |entry| take(reader, entry)) {
                Some(taken) => taken.map_err(|why| TraceError::Line(number, why))?,
                // A container's output has other lines among them.
                None => unread.get_or_insert_with(|| (0_u64, number, quoted(line))).0 += 1,
            }
        }
    }
    let note = |(count, first, text)| {
        format!("lines that are no requests are left out: {count}, from line {first}: {text}")
    };
    Ok(Vec::from_iter(unread.map(note)))
}

fn take(
    reader: &mut Reader<'_>,
    Entry { moment, address, took, held, instance }: Entry<'_>,
) -> Result<(), String> {
    let Some(index) = reader.destination(&address)? else { return Ok(()) };
    let took = took.filter(|_| instance != Some("-"));
    if let Some(instance) = instance.filter(|instance| *instance != "-") {
        reader.note_hold(index, instance, (moment.at, held));
    }
    reader.add_request(index, moment, took.map(|took| took.saturating_sub(held)))
}

fn with_entry<T>(line: &str, date: &mut LastDate, then: impl FnOnce(Entry<'_>) -> T) -> Option<T> {
    match line.trim() {
        line if line.starts_with('{') => {
            serde_json::from_str::<Object<'_>>(line).ok()?.entry().map(then)
        }
        line => combined(line, date).map(then),
    }
}

fn seconds(seconds: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(seconds).ok().filter(|duration| *duration <= MAX_REQUEST)
}

impl Object<'_> {
    fn entry(&self) -> Option<Entry<'_>> {
        fn text<'t>(field: &'t Option<Text<'_>>) -> Option<&'t str> {
            field.as_ref().map(|text| &*text.0)
        }
        let own = self.held_seconds.map(|_| "-");
        Some(Entry {
            moment: Moment::exact(self.start.or(self.local_start).or(own.and(self.time))?.into()),
            address: Address {
                workload: text(&self.workload).or(own),
                upstream: text(&self.router),
                host: text(&self.host),
                method: text(&self.method),
                path: text(&self.path),
                agent: text(&self.user_agent),
            },
            took: self
                .seconds
                .or(self.nanoseconds.map(|nanoseconds| nanoseconds / 1e9))
                .and_then(seconds),
            held: self.held_seconds.and_then(seconds).unwrap_or_default(),
            instance: text(&self.instance).or(own),
        })
    }
}

impl LastDate {
    fn read(&mut self, text: &str) -> Option<Time> {
        if self.0 != text {
            let time = Timestamp::strptime("%d/%b/%Y:%H:%M:%S %z", text).or_else(|_| text.parse());
            text.clone_into(&mut self.0);
            self.1 = time.ok().map(Time::from);
        }
        self.1
    }
}

fn combined<'l>(line: &'l str, date: &mut LastDate) -> Option<Entry<'l>> {
    let (front, rest) = line.split_once("] \"")?;
    let stamp = front.rsplit_once('[')?.1;
    let mut fields = Fields(&line[line.len() - rest.len() - 1..]);
    let mut request = fields.next()?.split(' ');
    let method = request.next();
    let path = request.next();
    let _status = fields.next()?;
    let _bytes = fields.next()?;
    let mut entry = Entry {
        moment: Moment { at: date.read(stamp)?, grain: Duration::from_secs(1) },
        address: Address { method, path, agent: fields.nth(1), ..Address::default() },
        took: None,
        held: Duration::ZERO,
        instance: None,
    };
    let number = |text: &str| text.parse().ok().and_then(seconds);
    // nginx has the time of the end, and the others that of the arrival.
    let mut is_end = true;
    for field in fields {
        let address = &mut entry.address;
        match field.split_once('=').map(|(key, value)| (key, value.trim_matches('"'))) {
            Some(("host", host)) if host != "-" => address.host = Some(host),
            Some(("workload", name)) => address.workload = Some(name),
            Some(("instance", id)) => entry.instance = Some(id),
            Some(("held", held)) => (entry.held, is_end) = (number(held)?, false),
            Some(("seconds" | "rt" | "request_time", took)) => entry.took = number(took),
            Some(("time", time)) if let Ok(time) = time.parse::<Timestamp>() => {
                entry.moment = Moment::exact(time.into())
            }
            Some(_) => {}
            None if let Some(Ok(millis)) = field.strip_suffix("ms").map(str::parse::<f64>) => {
                entry.took = seconds(millis / 1000.0);
                is_end = false;
                // Traefik had no router for it.
                address.workload = address.upstream.is_none().then_some("-");
            }
            None if field.contains('@') || field.starts_with('[') => {
                address.upstream.get_or_insert(field.trim_matches(['[', ']']));
            }
            None if entry.took.is_none() && field.contains('.') => entry.took = number(field),
            None => {}
        }
    }
    if let Some(took) = entry.took.filter(|_| is_end) {
        // In whole seconds, so that those of one second are still spread over it.
        entry.moment.at = entry.moment.at - Duration::from_secs(took.as_secs());
    }
    Some(entry)
}

/// Words, of which a part in quotes may have spaces. Quotes around a whole word are taken off.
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
        let field;
        (field, self.0) = text.split_at(end.unwrap_or(text.len()));
        let bare = field.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        (!field.is_empty()).then_some(bare.unwrap_or(field))
    }
}
