//! Reads recorded load, and gives each part of it to its workload.

mod log;
mod numbers;
mod routes;
mod sheet;
mod timestamps;

use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufReader, Read};
use std::time::Duration;

use encoding_rs_io::DecodeReaderBytes;
use jiff::tz::TimeZone;
use wakeline_model::{Ident, Time, Workload};

pub use self::numbers::DecimalMark;
use self::routes::{Address, Destination, Routes};
use self::timestamps::Moment;
pub use self::timestamps::{TimeFormat, parse_time};

/// At 16 bytes each.
const MAX_ENTRIES: usize = 100_000_000;
/// What is looked at to tell the format.
const HEAD: u64 = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub enum TraceError {
    #[error("line {0}: {1}")]
    Line(u64, String),
    #[error("{0}")]
    Whole(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// What the user has said of things that a trace may leave open.
pub struct Conventions {
    pub zone: TimeZone,
    /// Where times that are only so many seconds count from.
    pub origin: Time,
    pub time_format: Option<TimeFormat>,
    pub decimal: Option<DecimalMark>,
}

pub struct Trace {
    /// In the order of the workloads.
    pub loads: Vec<Load>,
    /// What was left out or assumed.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Load {
    /// Or messages. Oldest first.
    pub requests: Vec<Request>,
    /// A trigger's readings, oldest first. `None` is no data.
    pub series: BTreeMap<Ident, Vec<(Time, Option<f64>)>>,
    /// How long its instances took to start, if the trace shows that.
    pub start_time: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    pub at: Time,
    /// `u64::MAX` if the trace does not say.
    micros: u64,
}

pub struct Reader<'w> {
    conventions: &'w Conventions,
    workloads: &'w [Workload],
    routes: Routes<'w>,
    /// One for each workload, and one for the spare lines.
    drafts: Vec<Draft>,
    /// Their workload, their number, and whom the first was for.
    spares: Option<(usize, u64, String)>,
    entries: usize,
    quiet: u64,
    /// How many lines were for no workload, and whom the first was for.
    strays: Option<(u64, String)>,
    notes: Vec<String>,
}

#[derive(Default)]
struct Draft {
    load: Load,
    /// Requests whose times are known only to the second, or the minute.
    coarse: BTreeMap<Duration, Vec<Request>>,
    /// For each instance, when its first request arrived, and how long that was held.
    first_holds: HashMap<String, (Time, Duration)>,
}

impl Request {
    pub fn new(at: Time, duration: Option<Duration>) -> Self {
        Self {
            at,
            micros: duration
                .and_then(|duration| duration.as_micros().try_into().ok())
                .unwrap_or(u64::MAX),
        }
    }

    pub fn duration(self) -> Option<Duration> {
        (self.micros < u64::MAX).then(|| Duration::from_micros(self.micros))
    }
}

impl<'w> Reader<'w> {
    /// `chosen` is the index of the workload that gets what names no other.
    pub fn new(
        workloads: &'w [Workload],
        chosen: Option<usize>,
        conventions: &'w Conventions,
    ) -> Self {
        Self {
            conventions,
            workloads,
            routes: Routes::new(workloads, chosen),
            drafts: (0..=workloads.len()).map(|_| Draft::default()).collect(),
            spares: None,
            entries: 0,
            quiet: 0,
            strays: None,
            notes: Vec::new(),
        }
    }

    /// `name` is for the notes.
    pub fn read(&mut self, name: &str, source: impl Read) -> Result<(), TraceError> {
        let mut source = DecodeReaderBytes::new(source);
        let mut head = Vec::new();
        source.by_ref().take(HEAD).read_to_end(&mut head)?;
        let refusal = match &head[..] {
            [0x1f, 0x8b, ..] => {
                Some("it is compressed; use `zcat FILE | wakeline simulate … --trace -`")
            }
            [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, ..] => {
                Some("it is a workbook or an archive; save the sheet as CSV")
            }
            text if text.trim_ascii().is_empty() => Some("it is empty"),
            _ => None,
        };
        if let Some(why) = refusal {
            return Err(TraceError::Whole(why.into()));
        }
        let is_log = log::is_log(&String::from_utf8_lossy(&head));
        let whole = BufReader::with_capacity(1 << 18, head.chain(source));
        let notes = if is_log { log::read(self, whole) } else { sheet::read(self, whole) }?;
        self.notes.extend(notes.into_iter().map(|note| format!("{name}: {note}")));
        Ok(())
    }

    /// Gives the index of the draft, unless the line is left out.
    fn destination(&mut self, address: &Address<'_>) -> Result<Option<usize>, String> {
        match self.routes.find(address)? {
            Destination::Workload(index) => return Ok(Some(index)),
            Destination::Spare(index) => {
                self.spares.get_or_insert_with(|| (index, 0, address.to_string())).1 += 1;
                return Ok(Some(self.workloads.len()));
            }
            Destination::Quiet => self.quiet += 1,
            Destination::Nobody => {
                self.strays.get_or_insert_with(|| (0, address.to_string())).0 += 1
            }
        }
        Ok(None)
    }

    fn make_room(&mut self, entries: usize) -> Result<(), String> {
        self.entries = self.entries.saturating_add(entries);
        if self.entries <= MAX_ENTRIES {
            Ok(())
        } else {
            Err(format!(
                "there are more than {MAX_ENTRIES} requests and readings; replay a shorter time"
            ))
        }
    }

    fn add_request(
        &mut self,
        index: usize,
        Moment { at, grain }: Moment,
        duration: Option<Duration>,
    ) -> Result<(), String> {
        self.make_room(1)?;
        let draft = &mut self.drafts[index];
        let list = if grain.is_zero() {
            &mut draft.load.requests
        } else {
            draft.coarse.entry(grain).or_default()
        };
        list.push(Request::new(at, duration));
        Ok(())
    }

    fn add_reading(
        &mut self,
        index: usize,
        trigger: &Ident,
        at: Time,
        value: Option<f64>,
    ) -> Result<(), String> {
        self.make_room(1)?;
        self.drafts[index].load.series.entry(trigger.clone()).or_default().push((at, value));
        Ok(())
    }

    fn note_hold(&mut self, index: usize, instance: &str, hold: (Time, Duration)) {
        let holds = &mut self.drafts[index].first_holds;
        match holds.get_mut(instance) {
            Some(first) => *first = hold.min(*first),
            None => drop(holds.insert(instance.to_owned(), hold)),
        }
    }

    pub fn finish(mut self) -> Result<Trace, TraceError> {
        if let Some(((index, count, first), spare)) = self.spares.zip(self.drafts.pop()) {
            let Draft { load, coarse, .. } = &mut self.drafts[index];
            if load.requests.is_empty() && coarse.is_empty() {
                load.requests = spare.load.requests;
                *coarse = spare.coarse;
                let id = &self.workloads[index].id;
                self.notes.push(format!("no line names {id}, so it gets all that name none of these workloads: {count}, the first for {first}"));
            } else {
                self.strays.get_or_insert((0, first)).0 += count;
            }
        }
        if let Some((count, first)) = self.strays {
            if self.entries == 0 && self.quiet == 0 {
                return Err(TraceError::Whole(format!(
                    "no line is for a workload of these files; the first is for {first}. --workload NAME gets those whose host or upstream is unknown"
                )));
            }
            self.notes.push(format!(
                "lines for no workload of these files are left out: {count}, the first for {first}"
            ));
        }
        if self.quiet > 0 {
            self.notes.push(format!(
                "requests that are not use, by route.quiet or route.fixed, are left out: {}",
                self.quiet
            ));
        }
        Ok(Trace { loads: self.drafts.into_iter().map(Draft::finish).collect(), notes: self.notes })
    }
}

impl Draft {
    fn finish(self) -> Load {
        let Self { mut load, coarse, first_holds } = self;
        // Or all the requests of one second would seem to be open at once.
        for (grain, mut requests) in coarse {
            requests.sort_by_key(|request| request.at);
            for run in requests.chunk_by_mut(|a, b| a.at == b.at) {
                let step = grain.div_f64(run.len() as f64);
                run.iter_mut()
                    .zip(0..)
                    .for_each(|(request, place)| request.at = request.at + step * place);
            }
            load.requests.append(&mut requests);
        }
        load.requests.sort_by_key(|request| request.at);
        load.series.values_mut().for_each(|series| series.sort_by_key(|(at, _)| *at));
        let mut holds = Vec::from_iter(
            first_holds.into_values().map(|(_, held)| held).filter(|held| !held.is_zero()),
        );
        holds.sort_unstable();
        Load { start_time: holds.get(holds.len() / 2).copied(), ..load }
    }
}

/// A piece of the user's file, fit for a message.
fn quoted(text: &str) -> String {
    format!("{:?}", String::from_iter(text.chars().take(60)))
}
