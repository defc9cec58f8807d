//! What stands in the way of running a workload as containers.

use std::sync::Arc;

use wakeline_model::{Diagnostic, DisplayDuration, Kind, Sleep, TargetRef, Workload, WorkloadId};
use wakeline_platform::environment;

use crate::cache::{Cache, Connectivity, listens, port};
use crate::container::Container;
use crate::freeze::{MIN_INTERVAL, can_freeze};
use crate::workload_entry::{Stage, WorkloadEntry};

pub(crate) fn diagnostics(cache: &Cache, workload: &Workload) -> Vec<Diagnostic> {
    let Workload { id, kind, run, .. } = workload;
    let cannot_run =
        |key, message: String, help| vec![Diagnostic::error("cannot-run", key, message).help(help)];
    if cache
        .groups
        .get(id)
        .and_then(WorkloadEntry::definition)
        .is_some_and(|before| before.workload.run.adopt != run.adopt)
    {
        return vec![Diagnostic::adoption_changed(id)];
    }
    match (&run.adopt, &run.image) {
        (None, None) => cannot_run(
            "run.command",
            "the docker engine needs an `image`, or a container to `adopt`".into(),
            "`command` alone is for the process engine",
        ),
        (None, Some(_)) => environment::diagnostic(run)
            .into_iter()
            .chain(environment::ignored_constraints(run))
            .collect(),
        (Some(target_ref), _)
            if !["container/", "service/"]
                .iter()
                .any(|kind| target_ref.as_str().starts_with(kind)) =>
        {
            cannot_run(
                "run.adopt",
                format!("the docker engine cannot adopt {target_ref}"),
                "write container/NAME, or service/PROJECT/NAME for Compose",
            )
        }
        (Some(_), _) if *kind == Kind::Job => {
            cannot_run("run.adopt", "a job cannot adopt a container".into(), "give it an `image`")
        }
        (Some(target_ref), _) => {
            let mut diagnostics = environment::ignored_by_adoption(run, "container");
            diagnostics.extend(
                (cache.link == Connectivity::Up)
                    .then(|| of_adoption(cache, workload, target_ref))
                    .into_iter()
                    .flatten(),
            );
            diagnostics
        }
    }
}

fn of_adoption(cache: &Cache, workload: &Workload, target_ref: &TargetRef) -> Vec<Diagnostic> {
    let containers: Vec<_> =
        cache.containers().filter(|container| container.is(target_ref)).collect();
    let Some(&first) = containers.first() else {
        return vec![Diagnostic::warning(
            "missing-container",
            "run.adopt",
            format!("there is no {target_ref}"),
        )];
    };
    if cache.is_own(first) {
        return vec![Diagnostic::error(
            "cannot-run",
            "run.adopt",
            format!("{target_ref} is Wakeline itself"),
        )];
    }
    if containers.iter().any(|container| container.goes_when_stopped()) {
        let diagnostic = Diagnostic::error(
            "cannot-run",
            "run.adopt",
            format!("{target_ref} would be removed by its first sleep"),
        );
        return vec![diagnostic.help("run it without --rm")];
    }
    let mut diagnostics = Vec::from_iter(out_of_reach(cache, workload, first));
    if workload.scale.sleep == Sleep::Freeze && !can_freeze(first) {
        let message = format!(
            "{target_ref} is stopped and not frozen, since a pause during a health check can hang Docker"
        );
        let help = format!("make the check's interval at least {}", DisplayDuration(MIN_INTERVAL));
        diagnostics.push(Diagnostic::warning("not-applicable", "scale.sleep", message).help(help));
    }
    if workload.scale.max as usize > containers.len() {
        let message = format!(
            "scale.max is {}, and {target_ref} has {} to start",
            workload.scale.max,
            containers.len()
        );
        diagnostics.push(
            Diagnostic::warning("missing-container", "scale.max", message)
                .help("adopted containers are never copied"),
        );
    }
    if let Some((other, _)) =
        cache.groups.iter().find(|(id, group)| **id != workload.id && group.has(id, first))
    {
        diagnostics.push(Diagnostic::warning(
            "two-scalers",
            "run.adopt",
            format!("{other} starts and stops {} too", first.name()),
        ));
    }
    diagnostics
}

fn out_of_reach(cache: &Cache, workload: &Workload, container: &Container) -> Option<Diagnostic> {
    listens(workload).then_some(())?;
    let name = container.name();
    let holder = cache.network_holder(container);
    let Some(port) = port(container, workload) else {
        let message = format!(
            "{name} does not have just one port, but {:?}",
            Vec::from_iter(container.likely_ports())
        );
        return Some(
            Diagnostic::error("ambiguous-port", "run.adopt", message)
                .help("choose one with `run.port`"),
        );
    };
    // A stopped container has no address, so its networks have to tell.
    let (is_in_reach, help) = match cache.own_container() {
        _ if holder.is_up() && cache.address_of(container, port).is_some() => return None,
        Some(own) => (
            holder.networks().any(|theirs| own.networks().any(|ours| ours == theirs)),
            "put both on one network",
        ),
        None => {
            let may_be_near =
                !holder.is_up() && !cache.published_only && holder.networks().next().is_some();
            (
                may_be_near || holder.is_on_host_network() || holder.published().contains(&port),
                "publish the port on 127.0.0.1",
            )
        }
    };
    let message =
        format!("Wakeline shares no network with {name}, and cannot reach its port {port}");
    (!is_in_reach)
        .then(|| Diagnostic::warning("no-shared-network", "run.adopt", message).help(help))
}

pub(crate) fn engine_messages(cache: &Cache, id: &WorkloadId) -> Vec<Arc<str>> {
    let Some(group) = cache.groups.get(id) else { return Vec::new() };
    let progress = group.lives.values().find_map(|life| {
        if let Stage::Launching(words) = &life.stage { words.clone() } else { None }
    });
    let adoption =
        group.definition().zip(group.target_ref()).and_then(|(definition, target_ref)| match cache
            .members(id)
            .next()
        {
            None => Some(format!("there is no {target_ref}")),
            Some(container) => out_of_reach(cache, &definition.workload, container)
                .map(|diagnostic| diagnostic.message),
        });
    progress.into_iter().chain(adoption.map(Into::into)).collect()
}
