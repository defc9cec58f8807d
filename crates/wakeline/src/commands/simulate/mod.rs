//! `simulate`: replays a trace through the real decisions, and starts nothing.

mod progress;
mod show;

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use wakeline_manifest::{OverrideError, ParsedWorkload, vary};
use wakeline_model::{DisplayDuration, Signal, Time, Workload};
use wakeline_platform::clock;
use wakeline_simulate::{
    Conventions, Load, Pace, Period, Reader, Role, Sampling, Settings, Trace, combinations, draw,
    parse_time, replay,
};

use self::progress::Progress;
use self::show::Outcome;
use super::check::read_sound;
use crate::cli::{Reference, Simulate};
use wakeline_sources::input::{self, Input};

const WEEK: Duration = Duration::from_hours(7 * 24);
const LONGEST: Duration = Duration::from_hours(400 * 24);
const START_TIME: Duration = Duration::from_secs(1);
const REQUEST_TIME: Duration = Duration::from_millis(100);
const MESSAGE_TIME: Duration = Duration::from_secs(10);

pub(crate) fn simulate(flags: &Simulate) -> anyhow::Result<()> {
    let from_input = flags.files.iter().chain(&flags.traces).filter(|path| *path == Path::new("-"));
    ensure!(from_input.count() <= 1, "only one file can come from standard input");
    let input = Input::read(&input::list_some(&flags.files)?, &flags.read.options());
    let declared = read_sound(&input, &flags.read.allow)?.workloads;
    let workloads = Vec::from_iter(declared.iter().map(|parsed| Workload::clone(&parsed.workload)));
    ensure!(!workloads.is_empty(), "the files have no workload");
    let chosen = flags.workload.as_ref().map(|name| {
        workloads
            .iter()
            .position(|workload| name.names(&workload.id))
            .ok_or(anyhow!("the files have no workload {}", name.name))
    });
    let chosen = chosen.transpose()?;
    let is_shown = |place: usize| chosen.is_none_or(|chosen| chosen == place);
    let variants = combinations(&flags.vary).map_err(anyhow::Error::msg)?;
    let variants = variants
        .into_iter()
        .map(|settings| Ok((varied(&declared, &settings, is_shown)?, settings)));
    let variants = variants.collect::<anyhow::Result<Vec<_>>>()?;

    let from = flags.from.as_ref().map(|text| parse_time(text, &flags.timezone));
    let from = from.transpose().map_err(|why| anyhow!("--from: {why}"))?;
    let mut progress = Progress::new();
    let Trace { loads, mut notes } = read_traces(flags, &workloads, chosen, from, &mut progress)?;
    let paces = Vec::from_iter(
        workloads.iter().zip(&loads).map(|(workload, load)| pace(flags, workload, load)),
    );
    for place in (0..workloads.len()).filter(|place| is_shown(*place)) {
        notes.extend(assumptions(flags, &workloads[place], &loads[place], paces[place]));
    }
    let mut period =
        period(flags, from, &loads, &paces, variants.iter().map(|(workloads, _)| &workloads[..]))?;

    let mut replay_all = |period| {
        let mut outcomes = Vec::new();
        for (done, (workloads, settings)) in variants.iter().enumerate() {
            let cases = workloads.iter().zip(&loads).zip(&paces);
            let cases =
                Vec::from_iter(cases.map(|((workload, load), pace)| (workload, load, *pace)));
            let tell = &mut |share| {
                progress.show(format_args!(
                    "replaying: {:.0}%",
                    100.0 * (done as f64 + share) / variants.len() as f64
                ))
            };
            let reports =
                replay(&cases, period, Sampling::WhereItMatters, tell).into_iter().enumerate();
            outcomes.extend(reports.filter(|(place, _)| is_shown(*place)).map(
                |(place, report)| Outcome {
                    id: &workloads[place].id,
                    settings,
                    start_seconds: paces[place].start.as_secs_f64(),
                    report,
                },
            ));
        }
        outcomes
    };
    // A setting that works off its queue slowly must not look cheap for having been cut short.
    let backlog =
        |all: &[Outcome<'_>]| all.iter().map(|outcome| outcome.report.unserved).sum::<u64>();
    let mut outcomes = replay_all(period);
    while flags.length.is_none() && backlog(&outcomes) > 0 && 2 * period.length() <= LONGEST {
        let longer = Period { to: period.to + period.length(), ..period };
        let next = replay_all(longer);
        if backlog(&next) == backlog(&outcomes) {
            break;
        }
        period = longer;
        outcomes = next;
    }
    drop(progress);
    let requests = loads
        .iter()
        .enumerate()
        .filter(|(place, _)| is_shown(*place))
        .flat_map(|(_, load)| &load.requests);
    let outside =
        requests.filter(|request| !(period.from..period.to).contains(&request.at)).count();
    notes.extend(
        (outside > 0).then(|| format!("requests outside --from and --for are left out: {outside}")),
    );
    outcomes.sort_by_key(|outcome| outcome.id);

    if let Some(path) = &flags.svg {
        let panels =
            Vec::from_iter(outcomes.iter().map(|outcome| (outcome.title(), &outcome.report)));
        let is_cut = panels.len() > wakeline_simulate::PANELS;
        notes.extend(
            is_cut.then(|| {
                format!("the chart has only the first {} rows", wakeline_simulate::PANELS)
            }),
        );
        std::fs::write(path, draw(&panels, period, &flags.timezone)?)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    show::show(flags, period, &outcomes, &notes)
}

/// A key that only some workloads can have is varied in those.
fn varied(
    declared: &[ParsedWorkload],
    settings: &Settings,
    is_chosen: impl Fn(usize) -> bool,
) -> anyhow::Result<Vec<Workload>> {
    let types = wakeline_triggers::types();
    let mut unused = Vec::from_iter(settings);
    let mut all = Vec::new();
    for (place, parsed) in declared.iter().enumerate() {
        let mut own = Vec::new();
        for setting @ (key, value) in settings {
            let (is_meant, key) = match key.split_once(':') {
                Some((name, key)) => (
                    name.parse::<Reference>().is_ok_and(|name| name.names(&parsed.workload.id)),
                    key,
                ),
                None => (is_chosen(place), key.as_str()),
            };
            if is_meant
                && vary(parsed, &[(key, value)], &types).err() != Some(OverrideError::Inapplicable)
            {
                own.push((key, value.as_str()));
                unused.retain(|other| *other != setting);
            }
        }
        all.push(match (!own.is_empty()).then(|| vary(parsed, &own, &types)) {
            Some(Ok(workload)) => workload,
            Some(Err(OverrideError::Invalid(why))) => {
                bail!("--vary {} for {}: {why}", show::words(settings), parsed.workload.id)
            }
            None | Some(Err(OverrideError::Inapplicable)) => Workload::clone(&parsed.workload),
        });
    }
    if let Some((key, _)) = unused.first() {
        bail!("--vary {key}: no workload has that. A trigger's key is written triggers.NAME.KEY");
    }
    Ok(all)
}

fn read_traces(
    flags: &Simulate,
    workloads: &[Workload],
    chosen: Option<usize>,
    from: Option<Time>,
    progress: &mut Progress,
) -> anyhow::Result<Trace> {
    let zone = flags.timezone.clone();
    let today =
        clock::wall().timestamp().to_zoned_datetime(zone.clone()).start_of_day()?.timestamp();
    let conventions = Conventions {
        zone,
        origin: from.unwrap_or(today.into()),
        time_format: flags.time_format,
        decimal: flags.decimal,
    };
    let mut reader = Reader::new(workloads, chosen, &conventions);
    for path in &flags.traces {
        let (name, source): (_, Box<dyn Read>) = if path == Path::new("-") {
            ("standard input".to_owned(), Box::new(io::stdin()))
        } else {
            (
                path.display().to_string(),
                Box::new(
                    File::open(path).with_context(|| format!("cannot read {}", path.display()))?,
                ),
            )
        };
        reader.read(&name, progress.reading(source)).context(name.clone())?;
    }
    Ok(reader.finish()?)
}

fn pace(flags: &Simulate, workload: &Workload, load: &Load) -> Pace {
    let usual = if Role::of(workload) == Role::Consumer { MESSAGE_TIME } else { REQUEST_TIME };
    Pace {
        start: flags.start_time.or(load.start_time).unwrap_or(START_TIME),
        work: flags.duration.unwrap_or(usual),
    }
}

/// What neither the trace nor a flag has said.
fn assumptions(flags: &Simulate, workload: &Workload, load: &Load, pace: Pace) -> Vec<String> {
    let role = Role::of(workload);
    let has_requests = !load.requests.is_empty();
    let unrecorded =
        workload.triggers.iter().filter(|trigger| !load.series.contains_key(&trigger.name));
    let mut is_fed = role == Role::Consumer && has_requests;
    let unread = unrecorded.filter(|trigger| match trigger.signal {
        Signal::Polled(_) => !std::mem::take(&mut is_fed),
        _ => matches!(trigger.signal, Signal::Resource { .. }),
    });
    let mut notes = Vec::from_iter(unread.map(|trigger| {
        format!("trigger {} reads 0, since no trace has a column of that name", trigger.name)
    }));
    if has_requests && role == Role::Neither {
        notes.push("it has no route and reads no queue, so its lines are left out".into());
    } else if has_requests && flags.start_time.is_none() {
        let source = if load.start_time.is_some() { "as in the log" } else { "by assumption" };
        notes.push(format!(
            "an instance starts in {}, {source} (--start-time)",
            DisplayDuration(pace.start)
        ));
    }
    let is_timed_by_flag = load.requests.iter().any(|request| request.duration().is_none())
        || (workload.kind == wakeline_model::Kind::Job && !has_requests && !load.series.is_empty());
    if is_timed_by_flag && flags.duration.is_none() {
        let what = if role == Role::Server { "request" } else { "message" };
        notes.push(format!(
            "a {what} takes {} where the trace does not say (--duration)",
            DisplayDuration(pace.work)
        ));
    }
    notes.into_iter().map(|note| format!("{}: {note}", workload.id)).collect()
}

/// It runs on after the last request for as long as any variant could stay awake, so all cover the same time.
fn period<'w>(
    flags: &Simulate,
    from: Option<Time>,
    loads: &[Load],
    paces: &[Pace],
    variants: impl Iterator<Item = &'w [Workload]>,
) -> anyhow::Result<Period> {
    let linger = |workloads: &[Workload]| {
        let needed = HashSet::<_>::from_iter(workloads.iter().flat_map(Workload::needed));
        let own = workloads
            .iter()
            .map(|workload| workload.scale.idle + workload.scale.poll)
            .max()
            .unwrap_or_default();
        // What is needed starts before, and idles after.
        let others =
            workloads.iter().zip(paces).filter(|(workload, _)| needed.contains(&workload.id));
        own + others.map(|(workload, pace)| workload.scale.idle + pace.start).sum::<Duration>()
    };
    let linger = variants.map(linger).max().unwrap_or_default();
    let spans = loads.iter().zip(paces).flat_map(|(load, pace)| {
        let requests = load.requests.iter().map(move |request| {
            (request.at, request.at + pace.start + request.duration().unwrap_or(pace.work))
        });
        requests.chain(load.series.values().flatten().map(|(at, _)| (*at, *at)))
    });
    let recorded = spans.reduce(|all, one| (all.0.min(one.0), all.1.max(one.1)));
    let now = || Time::from_micros(clock::wall().timestamp().as_second() / 60 * 60_000_000);
    let from = from.or(recorded.map(|(first, _)| first)).unwrap_or_else(now);
    let to = flags
        .length
        .map(|length| from + length)
        .or(recorded.map(|(_, last)| last + linger))
        .unwrap_or(from + WEEK);
    let [first, last] = [from, to].map(Time::timestamp);
    ensure!(from < to, "there is nothing to replay between {first:.0} and {last:.0}");
    ensure!(
        to.since(from) <= LONGEST,
        "from {first:.0} to {last:.0} is more than 400 days; look for a wrong time, or use --from and --for"
    );
    Ok(Period { from, to })
}
