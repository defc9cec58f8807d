//! Reads Sablier's labels, and those of its plugin for Traefik. The `wakeline.` labels win over
//! them.

use wakeline_model::Diagnostic;

use crate::diagnostics::Diagnostics;
use crate::formats::labels::{Label, Labels, Settings, items};

const DAYS: [&str; 7] = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];

pub(super) fn read(
    labels: &Labels,
    zone: &str,
    settings: &mut Settings,
    diagnostics: &Diagnostics<'_>,
) {
    for (key, label) in labels.under("sablier.") {
        match key {
            "enable" => {}
            "group" => settings.set_default_node("groups", label.node(true)),
            "idle.replicas" => settings.set_default_node("scale.min", label.node(false)),
            "active.replicas" => settings.set_default_node("scale.wake", label.node(false)),
            "running-days" if labels.get("sablier.running-hours").is_some() => {}
            "running-hours" => {
                keep_warm(label, labels.get("sablier.running-days"), zone, settings, diagnostics)
            }
            _ => {
                let message = format!("`sablier.{key}` has no effect in Wakeline");
                diagnostics.add(label.key_span, Diagnostic::warning("unsupported", "", message));
            }
        }
    }
}

/// Reads the plugin's middleware, which may be defined on any service of the `project`.
pub(super) fn read_plugin<'l>(
    labels: &'l Labels,
    project: impl Iterator<Item = &'l Labels>,
    settings: &mut Settings,
    diagnostics: &Diagnostics<'_>,
) {
    let used: Vec<_> = labels
        .of_traefik("routers", "middlewares")
        .flat_map(items)
        .map(|name| name.trim_end_matches("@docker").to_lowercase())
        .collect();
    let has_router = labels.under("traefik.http.routers.").next().is_some();
    for (owner, (key, label)) in project
        .flat_map(|owner| owner.under("traefik.http.middlewares.").map(move |label| (owner, label)))
    {
        let key = key.to_lowercase();
        let Some((name, option)) = key.split_once(".plugin.sablier.") else { continue };
        let applies = has_router
            && (std::ptr::eq(owner, labels) || used.iter().any(|middleware| middleware == name));
        match option {
            // Sablier puts a container that names no group in the group `default`.
            "group"
                if label.value.as_deref() == Some("default")
                    && labels.get("sablier.enable").is_some() =>
            {
                settings.set_default_node("groups", label.node(true))
            }
            _ if !applies => {}
            "group" | "sablierurl" => {}
            "sessionduration" => settings.set_default_node("scale.idle", label.node(false)),
            "blocking.timeout" => {
                settings.set_default_node("route.hold.timeout", label.node(false))
            }
            "ignoreuseragent" => {
                settings.set_default_node("route.quiet.userAgents", label.node(true))
            }
            _ if option.starts_with("dynamic") => {
                settings.set_default("route.waitingPage", label.span, true)
            }
            _ => {
                let message = format!("the Sablier plugin's `{option}` has no effect in Wakeline");
                diagnostics.add(label.key_span, Diagnostic::warning("unsupported", "", message));
            }
        }
    }
}

fn keep_warm(
    hours: &Label,
    days: Option<&Label>,
    zone: &str,
    settings: &mut Settings,
    diagnostics: &Diagnostics<'_>,
) {
    let reject = |label: &Label, message| {
        diagnostics.add(label.span, Diagnostic::error("invalid-value", "", message))
    };
    let Some(window) = &hours.value else { return };
    let Some((start, end)) =
        window.split_once('-').and_then(|(start, end)| time(start).zip(time(end)))
    else {
        return reject(hours, "`sablier.running-hours`: expected HH:MM-HH:MM");
    };
    let mut numbers: Vec<_> = (0..DAYS.len()).collect();
    if let Some((label, text)) = days.and_then(|label| Some((label, label.value.as_ref()?))) {
        let number =
            |day: &str| DAYS.iter().position(|known| day.trim().to_lowercase().starts_with(known));
        match text.split(',').map(number).collect() {
            Some(chosen) => numbers = chosen,
            None => return reject(label, "`sablier.running-days`: expected days such as Mon,Tue"),
        }
    }
    let cron = |(hour, minute): (u8, u8), days_later: usize| {
        let days: Vec<_> =
            numbers.iter().map(|day| ((day + days_later) % DAYS.len()).to_string()).collect();
        format!("{minute} {hour} * * {}", days.join(","))
    };
    let start_cron = cron(start, 0);
    let end_cron = cron(end, usize::from(end < start));
    for (key, value) in [
        ("type", "cron"),
        ("timezone", zone),
        ("start", &start_cron),
        ("end", &end_cron),
        ("desiredReplicas", "1"),
    ] {
        settings.set_default(&format!("triggers.running-hours.{key}"), hours.span, value);
    }
}

fn time(text: &str) -> Option<(u8, u8)> {
    let (hour, minute) = text.trim().split_once(':')?;
    Some((hour.parse().ok()?, minute.parse().ok()?))
        .filter(|(hour, minute)| *hour < 24 && *minute < 60)
}
