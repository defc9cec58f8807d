//! CSV, as spreadsheets save it. A row is a request, so many requests, or readings of triggers.

mod columns;

use std::borrow::Cow;
use std::cell::{Cell, OnceCell};
use std::io::Read;
use std::time::Duration;

use csv::{ReaderBuilder, StringRecord};
use wakeline_model::{DisplayDuration, MAX_DURATION, Time, parse_duration};

use self::columns::{Column, Header, seconds_in};
use super::numbers::{number, split_unit};
use super::routes::Address;
use super::timestamps::{LIKELY_DAYS, Moment};
use super::{Conventions, DecimalMark, Reader, TimeFormat, TraceError, quoted};

const LARGEST: u64 = 2 << 30;
const NO_DATA: [&str; 9] = ["-", "–", "—", "nan", "null", "none", "na", "n/a", "#n/a"];

struct Sheet<'s> {
    text: &'s str,
    header: Header,
    conventions: &'s Conventions,
    /// These are what the whole sheet shows, and are looked for only when a cell leaves them open.
    decimal: OnceCell<Option<DecimalMark>>,
    order: OnceCell<Option<TimeFormat>>,
    may_be_days: OnceCell<bool>,
    last_clock: Cell<Option<Time>>,
}

/// A row that stands for several requests, which came between its time and the next row's.
struct Bucket {
    line: u64,
    workload: usize,
    moment: Moment,
    count: u64,
    duration: Option<Duration>,
}

fn records(text: &str, separator: u8) -> csv::Reader<&[u8]> {
    ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes())
}

pub(super) fn read(reader: &mut Reader<'_>, source: impl Read) -> Result<Vec<String>, TraceError> {
    let mut bytes = Vec::new();
    if source.take(LARGEST).read_to_end(&mut bytes)? as u64 == LARGEST {
        return Err(TraceError::Whole(
            "a CSV has to be smaller than 2 GiB; give it as several".into(),
        ));
    }
    let text = &*String::from_utf8_lossy(&bytes);
    let header = Header::find(text, reader)?;
    let conventions = reader.conventions;
    let sheet = Sheet {
        text,
        header,
        conventions,
        decimal: OnceCell::new(),
        order: OnceCell::new(),
        may_be_days: OnceCell::new(),
        last_clock: Cell::default(),
    };
    let mut buckets = Vec::new();
    let mut rows = 0;
    let mut footer = None;
    let failure = sheet.find_in_rows(|row| {
        let time = sheet.time_text(row);
        let is_footer = !time.contains(|c: char| c.is_ascii_digit())
            || ["# ", "total", "sum"].iter().any(|word| {
                time.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
            });
        let taken = match (is_footer, &footer) {
            (true, _) => {
                footer.get_or_insert_with(|| (sheet.line_of(row), time.into_owned()));
                return None;
            }
            // So that was no footer.
            (false, Some((line, time))) => {
                return Some(timeless(*line, time));
            }
            (false, None) => sheet.take(row, &time, reader, &mut buckets),
        };
        rows += 1;
        taken.err().map(|why| TraceError::Line(sheet.line_of(row), why))
    });
    failure.map_or(Ok(()), Err)?;
    if rows == 0 {
        return Err(footer
            .map_or(TraceError::Whole("it has a header and no rows".into()), |(line, time)| {
                timeless(line, &time)
            }));
    }
    let step = spread(buckets, reader)?;

    let Header { titles, columns, .. } = &sheet.header;
    let unknown = titles
        .iter()
        .zip(columns)
        .filter(|(title, column)| **column == Column::Unknown && !title.trim().is_empty());
    let unknown = Vec::from_iter(unknown.take(20).map(|(title, _)| quoted(title.trim())));
    let has_amounts = sheet
        .header
        .has(|column| matches!(column, Column::Metric(_) | Column::Count | Column::Duration(_)));
    let so = if has_amounts {
        ""
    } else {
        ". So each row is one request; name a column `requests`, or for its trigger, to have it read"
    };
    let notes = [
        step.map(|step| format!("each row's requests are spread over {}", DisplayDuration(step))),
        (!unknown.is_empty()).then(|| {
            format!("columns that name no trigger are left out: {}{so}", unknown.join(", "))
        }),
        footer.map(|(line, _)| {
            format!("the rows from line {line} on have no time, and are left out")
        }),
    ];
    Ok(notes.into_iter().flatten().collect())
}

fn timeless(line: u64, cell: &str) -> TraceError {
    let why = match cell {
        "" => "it has no time. If it gives units, put them in the header, as in `duration (ms)`"
            .to_owned(),
        _ => format!("{} is not a time", quoted(cell)),
    };
    TraceError::Line(line, why)
}

/// A bucket lasts the usual step between two, since empty ones are often left out.
fn spread(buckets: Vec<Bucket>, reader: &mut Reader<'_>) -> Result<Option<Duration>, TraceError> {
    let mut times = Vec::from_iter(buckets.iter().map(|bucket| bucket.moment.at));
    times.sort_unstable();
    times.dedup();
    let mut steps = Vec::from_iter(times.windows(2).map(|pair| pair[1].since(pair[0])));
    steps.sort_unstable();
    let usual = steps.chunk_by(|a, b| a == b).rev().max_by_key(|run| run.len()).map(|run| run[0]);
    for Bucket { line, workload, moment, count, duration } in buckets {
        let moment = Moment { grain: usual.unwrap_or(moment.grain), ..moment };
        (0..count)
            .try_for_each(|_| reader.add_request(workload, moment, duration))
            .map_err(|why| TraceError::Line(line, why))?;
    }
    Ok(usual)
}

impl Sheet<'_> {
    /// Looks at each row that is neither empty nor the header again, until `look` finds something.
    fn find_in_rows<T>(&self, mut look: impl FnMut(&StringRecord) -> Option<T>) -> Option<T> {
        let mut all = records(self.text, self.header.separator);
        let mut row = StringRecord::new();
        // Reading from memory, with rows of any length, cannot fail.
        while all.read_record(&mut row).unwrap_or(false) {
            let is_data =
                row.position().is_some_and(|position| position.record() > self.header.place as u64)
                    && row != self.header.titles
                    && row.iter().any(|cell| !cell.trim().is_empty());
            if is_data && let Some(found) = look(&row) {
                return Some(found);
            }
        }
        None
    }

    /// The reader's own count misses empty lines before a row, and lines that end in a bare CR.
    fn line_of(&self, row: &StringRecord) -> u64 {
        let rest = &self.text[row.position().map_or(0, |position| position.byte() as usize)..];
        let before = &self.text[..self.text.len() - rest.trim_start_matches(['\r', '\n']).len()];
        1 + before.matches('\n').count().max(before.matches('\r').count()) as u64
    }

    fn cells<'r>(&'r self, row: &'r StringRecord) -> impl Iterator<Item = (&'r Column, &'r str)> {
        // A leading apostrophe is how a spreadsheet keeps a cell as text.
        let cells = row.iter().map(|cell| cell.trim().trim_start_matches('\'').trim_matches('"'));
        self.header.columns.iter().zip(cells).filter(|(_, cell)| !cell.is_empty())
    }

    fn cell<'r>(&'r self, row: &'r StringRecord, wanted: &Column) -> Option<&'r str> {
        self.cells(row).find(|(column, _)| *column == wanted).map(|(_, cell)| cell)
    }

    fn time_text<'r>(&'r self, row: &'r StringRecord) -> Cow<'r, str> {
        match (self.cell(row, &Column::Date), self.cell(row, &Column::Time)) {
            (Some(date), Some(time)) if !time.contains(['-', '/']) && time.contains(':') => {
                format!("{date} {time}").into()
            }
            (date, time) => time.or(date).unwrap_or("").into(),
        }
    }

    fn number(&self, text: &str) -> Result<f64, String> {
        if text.bytes().all(|byte| byte.is_ascii_digit()) {
            return number(text, Some(DecimalMark::Point));
        }
        let shown_in = |row: &StringRecord| {
            let numeric = |column: &Column| {
                matches!(
                    column,
                    Column::Time | Column::Duration(_) | Column::Count | Column::Metric(_)
                )
            };
            self.cells(row)
                .filter(|(column, _)| numeric(column))
                .find_map(|(_, cell)| DecimalMark::shown_by(split_unit(cell).0))
        };
        let mark = *self
            .decimal
            .get_or_init(|| self.conventions.decimal.or_else(|| self.find_in_rows(shown_in)));
        // Where commas part the cells, a point is not between thousands.
        let is_plain = self.header.separator == b',' && !text.contains(',');
        number(text, mark.or(is_plain.then_some(DecimalMark::Point)))
    }

    fn moment(&self, text: &str) -> Result<Moment, String> {
        let Conventions { zone, origin, time_format, .. } = self.conventions;
        let is_spelt = |c: char| ":/-".contains(c) || (c.is_alphabetic() && c != 'E');
        let is_dotted_date =
            || text.matches('.').count() == 2 && DecimalMark::shown_by(text).is_none();
        if text.contains(is_spelt) || is_dotted_date() {
            if let Ok(since) = parse_duration(text) {
                return Ok(Moment::exact(*origin + since));
            }
            let is_year_first = text.bytes().take(4).all(|byte| byte.is_ascii_digit());
            let shown = || self.find_in_rows(|row| TimeFormat::shown_by(&self.time_text(row)));
            let order = if is_year_first {
                None
            } else {
                *self.order.get_or_init(|| time_format.or_else(shown))
            };
            let moment = Moment::written(text, zone, Some(*origin), order)?;
            let is_clock = text.find(':').is_some_and(|colon| colon <= 2);
            if is_clock
                && self
                    .last_clock
                    .replace(Some(moment.at))
                    .is_some_and(|last| last.since(moment.at) > Duration::from_hours(12))
            {
                return Err(format!(
                    "{} may be on the next day; add a column `date`",
                    quoted(text)
                ));
            }
            return Ok(moment);
        }
        if text.starts_with("20")
            && [8, 14].contains(&text.len())
            && text.bytes().all(|byte| byte.is_ascii_digit())
        {
            let (date, clock) = text.split_at(8);
            let clock =
                Vec::from_iter((0..clock.len()).step_by(2).map(|at| &clock[at..at + 2])).join(":");
            return Moment::written(format!("{date} {clock}").trim_end(), zone, None, None);
        }
        if text.contains('E') {
            return Err(format!(
                "{} has lost its last digits; format the column as a whole number, and save it again",
                quoted(text)
            ));
        }
        let number = self.number(text)?;
        let is_no_day = |row: &StringRecord| {
            self.number(&self.time_text(row)).ok().filter(|number| !LIKELY_DAYS.contains(number))
        };
        let moment = match time_format {
            Some(TimeFormat::Days) => Moment::from_days(number, zone),
            None if *self.may_be_days.get_or_init(|| self.find_in_rows(is_no_day).is_none()) => {
                return Err(format!(
                    "{} may be a spreadsheet's number for a date, or seconds since the start; say which with --time-format days or seconds",
                    quoted(text)
                ));
            }
            _ => Moment::counted(number, *origin),
        };
        moment.ok_or_else(|| format!("{} is not a time", quoted(text)))
    }

    fn duration(&self, text: &str, unit: Option<f64>) -> Result<Duration, String> {
        let (figure, written) = split_unit(text);
        let seconds = if text.matches(':').count() == 2 {
            text.split(':').try_fold(0.0, |sum, part| {
                Ok::<_, String>(
                    sum * 60.0 + number(&part.replace(',', "."), Some(DecimalMark::Point))?,
                )
            })?
        } else if written.is_empty() {
            self.number(figure)? * unit.unwrap_or(1.0)
        } else if let Some(unit) =
            seconds_in(written).filter(|_| !figure.contains(char::is_alphabetic))
        {
            self.number(figure)? * unit
        } else {
            parse_duration(text).map_err(|why| format!("{}: {why}", quoted(text)))?.as_secs_f64()
        };
        let duration =
            Duration::try_from_secs_f64(seconds).ok().filter(|duration| *duration <= MAX_DURATION);
        duration
            .ok_or_else(|| format!("{} is not a duration between nothing and a year", quoted(text)))
    }

    fn take(
        &self,
        row: &StringRecord,
        time: &str,
        reader: &mut Reader<'_>,
        buckets: &mut Vec<Bucket>,
    ) -> Result<(), String> {
        if row.iter().skip(self.header.columns.len()).any(|cell| !cell.trim().is_empty()) {
            return Err(
                "it has more cells than the header; a cell with the separator in it needs quotes"
                    .into(),
            );
        }
        let moment = self.moment(time)?;
        let mut address = Address::default();
        let mut duration = None;
        let mut count = None;
        let mut readings = Vec::new();
        for (column, cell) in self.cells(row) {
            let is_missing = NO_DATA.iter().any(|word| word.eq_ignore_ascii_case(cell));
            match column {
                Column::Metric(triggers) => {
                    let value = (!is_missing)
                        .then(|| self.number(cell.trim_end_matches('%').trim_end()))
                        .transpose()?;
                    readings.extend(triggers.iter().map(|trigger| (trigger, value)));
                }
                _ if is_missing => {}
                Column::Duration(unit) => duration = Some(self.duration(cell, *unit)?),
                Column::Count => {
                    let number = Some(self.number(cell)?).filter(|number| *number >= 0.0);
                    count = Some(
                        number.ok_or_else(|| format!("{} is not a count", quoted(cell)))?.round()
                            as u64,
                    );
                }
                Column::Workload => address.workload = Some(cell),
                Column::Host => address.host = Some(cell),
                Column::Method => address.method = Some(cell),
                Column::Path => address.path = Some(cell),
                Column::Agent => address.agent = Some(cell),
                Column::Time | Column::Date | Column::Unknown => {}
            }
        }
        let owner = address.workload.map(|name| reader.routes.named(name));
        for ((index, trigger), value) in readings
            .into_iter()
            .filter(|((index, _), _)| owner.is_none_or(|owner| owner == Some(*index)))
        {
            reader.add_reading(*index, trigger, moment.at, value)?;
        }
        let is_counted = self.header.has(|column| *column == Column::Count);
        let is_request = if is_counted {
            count.is_some()
        } else {
            self.cells(row).any(|(column, _)| matches!(column, Column::Duration(_)))
                || !self.header.has(|column| matches!(column, Column::Metric(_)))
        };
        match (is_request.then(|| reader.destination(&address)).transpose()?.flatten(), count) {
            (None, _) => {}
            (Some(workload), None) => reader.add_request(workload, moment, duration)?,
            (Some(workload), Some(count)) => {
                let line = row.position().map_or(0, csv::Position::line);
                buckets.push(Bucket { line, workload, moment, count, duration });
            }
        }
        Ok(())
    }
}
