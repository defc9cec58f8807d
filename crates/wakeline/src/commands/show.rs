//! The verbs that only look.

use std::fmt::Display;
use std::io::IsTerminal;
use std::time::Duration;

use comfy_table::Table;
use http::Method;
use http_body_util::BodyExt;
use serde::Serialize;
use wakeline_model::DisplayDuration;

use super::client::{Client, WorkloadClient};
use crate::admin::wire;
use crate::cli::{Output, Reference};
use crate::output::say;

const WATCH_EVERY: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

pub(super) fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    Ok(say!("{}", serde_json::to_string_pretty(value)?)?)
}

pub(super) fn table<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    let rows = rows.map(|row| row.map(|cell| harmless(&cell)));
    table.load_style(comfy_table::presets::NOTHING).set_header(header).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

macro_rules! row {
    ($($cell:expr),* $(,)?) => { [$($cell.to_string()),*] };
}

pub(super) fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

/// Strangers write some of what is shown, and it must not steer the terminal.
fn harmless(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\t', "\u{fffd}")
}

/// To the second, or below one to a tenth.
fn roughly(seconds: f64) -> String {
    match seconds {
        ..0.95 => format!("{seconds:.1}s"),
        _ => DisplayDuration(Duration::from_secs(seconds.round() as u64)).to_string(),
    }
}

async fn workloads(client: &Client, name: Option<&Reference>) -> anyhow::Result<wire::Workloads> {
    let Some(name) = name else { return client.get("/v1/workloads").await };
    let wire::Workloads { warnings, .. } =
        client.get(&format!("/v1/workloads?name={}", name.name)).await?;
    let workload = client.clone().find(name.clone()).await?.explain().await?.workload;
    Ok(wire::Workloads { workloads: vec![workload], warnings })
}

fn status_text(all: &wire::Workloads) -> String {
    let rows = all.workloads.iter().map(|w| {
        row![
            w.id,
            w.state.name(),
            format!("{}/{}", w.ready, w.desired),
            w.revision,
            w.held,
            w.in_flight,
            w.requests,
            w.reason
        ]
    });
    let header = ["NAME", "STATE", "READY", "REVISION", "HELD", "IN FLIGHT", "REQUESTS", "REASON"];
    let warnings = all.warnings.iter().map(|warning| format!("\nwarning: {}", harmless(warning)));
    table(header, rows) + &String::from_iter(warnings)
}

pub(super) async fn status(
    client: &Client,
    name: Option<&Reference>,
    output: Output,
) -> anyhow::Result<()> {
    let all = workloads(client, name).await?;
    if output.json { print_json(&all) } else { Ok(say!("{}", status_text(&all))?) }
}

/// Shows each change, and outlasts a restart of Wakeline.
pub(super) async fn watch(
    client: &Client,
    name: Option<&Reference>,
    output: Output,
) -> anyhow::Result<()> {
    let mut shown = None;
    loop {
        let text = match workloads(client, name).await {
            Ok(all) if output.json => serde_json::to_string(&all)?,
            Ok(all) => status_text(&all),
            Err(error) if shown.is_none() => return Err(error),
            Err(error) if output.json => {
                serde_json::to_string(&wire::ApiError { error: error.to_string() })?
            }
            Err(error) => format!("error: {error}"),
        };
        if shown.as_ref() != Some(&text) {
            let before = match &shown {
                _ if output.json => "",
                _ if std::io::stdout().is_terminal() => CLEAR_SCREEN,
                Some(_) => "\n",
                None => "",
            };
            if !crate::output::print_line(format_args!("{before}{text}"))? {
                return Ok(());
            }
            shown = Some(text);
        }
        tokio::time::sleep(WATCH_EVERY).await;
    }
}

pub(super) async fn dashboard(client: &Client) -> anyhow::Result<()> {
    let link: wire::Pass = client.json(Method::POST, "/v1/sign-in-links", Vec::new()).await?;
    // In the fragment, which a browser sends to no server, and so into no log.
    say!("{}/#code={}", client.base, link.token)?;
    crate::output::eprint("This link signs one browser in, within 5 minutes.");
    Ok(())
}

/// Labelled lines: why, what keeps it awake, what blocks it, and what comes next.
fn grounds(explanation: &wire::Explanation) -> Vec<(&'static str, String)> {
    let mut lines = vec![("because", explanation.because.clone())];
    lines.extend(explanation.kept_awake_by.iter().map(|cause| ("in use by", cause.clone())));
    lines.extend(explanation.last_request.iter().map(
        |wire::LastRequest { age_seconds, method, path, user_agent }| {
            let client = if user_agent.is_empty() {
                "with no user agent".to_owned()
            } else {
                format!("from {user_agent}")
            };
            ("last request", format!("{} ago: {method} {path} {client}", roughly(*age_seconds)))
        },
    ));
    lines.extend(explanation.blocked_by.iter().map(|obstacle| ("blocked by", obstacle.clone())));
    lines.extend(explanation.rollout.iter().map(
        |wire::Rollout { revision, proven, wanted, old }| {
            ("rollout", format!("revision {revision}: {proven} of {wanted} proven, {old} old"))
        },
    ));
    lines.extend(
        explanation
            .next
            .iter()
            .map(|next| ("next", format!("in {}, {}", roughly(next.in_seconds), next.what))),
    );
    lines.push((
        "revision",
        format!("{}, from {}", explanation.workload.revision, explanation.origin),
    ));
    lines
}

pub(super) async fn explain(handle: &WorkloadClient, output: Output) -> anyhow::Result<()> {
    let explanation = handle.explain().await?;
    if output.json {
        return print_json(&explanation);
    }
    let wire::Workload { id, state, desired, ready, .. } = &explanation.workload;
    say!(
        "{id} is {}: {ready} ready of {desired} wanted (min {}, max {})",
        state.name(),
        explanation.min,
        explanation.max
    )?;
    let mut above = "";
    for (label, text) in grounds(&explanation) {
        let is_repeated = std::mem::replace(&mut above, label) == label;
        say!("  {:14}{}", if is_repeated { "" } else { label }, harmless(&text))?;
    }
    if !explanation.votes.is_empty() {
        let rows = explanation.votes.iter().map(|vote| {
            let age = vote.age_seconds.map_or("live".into(), roughly);
            let is_unread = vote.age_seconds.is_none() && vote.wants.is_none();
            row![
                vote.trigger,
                or_dash(vote.wants),
                if vote.active { "yes" } else { "no" },
                if is_unread { "-" } else { &age },
                vote.evidence
            ]
        });
        say!("\n{}", table(["TRIGGER", "WANTS", "ACTIVE", "AGE", "READING"], rows))?;
    }
    if !explanation.instances.is_empty() {
        let rows = explanation.instances.iter().map(|i| {
            row![
                i.id,
                i.revision,
                format!("{}{}", i.state.name(), if i.busy { ", busy" } else { "" }),
                or_dash(i.address)
            ]
        });
        say!("\n{}", table(["INSTANCE", "REVISION", "STATE", "ADDRESS"], rows))?;
    }
    Ok(())
}

pub(super) async fn history(handle: &WorkloadClient, output: Output) -> anyhow::Result<()> {
    let history = handle.history().await?;
    if output.json {
        return print_json(&history);
    }
    let verdict = |verdict: wire::Verdict, failure: &Option<String>| {
        let verdict = format!("{verdict:?}").to_lowercase();
        failure.as_ref().map_or_else(|| verdict.clone(), |why| format!("{verdict}: {why}"))
    };
    if history.versions.is_empty() {
        let rows = history.revisions.iter().map(|r| {
            row![r.revision, format!("{:.0}", r.created), r.cause, verdict(r.verdict, &r.failure)]
        });
        say!("{}", table(["REVISION", "CREATED", "BY", "VERDICT"], rows))?;
    } else {
        let rows = history.versions.iter().map(|v| {
            row![v.version, format!("{:.0}", v.submitted), verdict(v.verdict, &v.failure)]
        });
        say!("{}", table(["VERSION", "SUBMITTED", "VERDICT"], rows))?;
    }
    if !history.decisions.is_empty() {
        let rows = history
            .decisions
            .iter()
            .map(|decision| row![format!("{:.0}", decision.time), decision.text]);
        say!("\n{}", table(["TIME", "DECISION"], rows))?;
    }
    if !history.ended.is_empty() {
        let rows = history.ended.iter().map(|e| {
            let ran = e
                .started
                .map(|started| DisplayDuration(e.ended.duration_since(started).unsigned_abs()));
            row![
                e.id,
                // A cluster's adopted instances are of no revision.
                or_dash(Some(e.revision).filter(|number| *number > 0)),
                or_dash(e.trigger.as_ref()),
                format!("{:.0}", e.ended),
                or_dash(ran),
                e.outcome
            ]
        });
        say!("\n{}", table(["INSTANCE", "REVISION", "TRIGGER", "ENDED", "RAN", "OUTCOME"], rows))?;
    }
    Ok(())
}

pub(super) async fn logs(handle: &WorkloadClient, follow: bool) -> anyhow::Result<()> {
    handle.explain().await?;
    let mut body = handle.client.stream(&handle.path(&format!("/logs?follow={follow}"))).await?;
    let mut unfinished = Vec::new();
    let mut has_any = false;
    while let Some(frame) = body.frame().await {
        for piece in frame?.into_data().unwrap_or_default().split_inclusive(|&byte| byte == b'\n') {
            has_any = true;
            unfinished.extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                let wire::LogLine { time, instance, text } =
                    serde_json::from_slice(&std::mem::take(&mut unfinished))?;
                if !crate::output::print_line(format_args!(
                    "{time:.3} {instance} {}",
                    harmless(&text)
                ))? {
                    return Ok(());
                }
            }
        }
    }
    if !has_any {
        crate::output::eprint(format_args!("no instance of {} has written anything", handle.id));
    }
    Ok(())
}
