//! What keeps an adopted container from being started: someone's hand, a migration or a prune.

use wakeline_model::{Exit, Sleep, StartBlocker, StartBlockerKind, WorkloadId};

use crate::cache::{Cache, Presence, WorkloadEntry, service_key};
use crate::client::{Container, Status};

pub(crate) fn start_blocker(cache: &Cache, workload: &WorkloadId) -> Option<StartBlocker> {
    let entry = cache.workloads.get(workload).filter(|entry| entry.target().is_some())?;
    let containers: Vec<_> = cache.containers_of(workload).collect();
    let (kind, message) = if containers.is_empty() {
        removal(cache, entry)?
    } else {
        stop_by_hand(cache, &containers)
            .or_else(|| freeze_by_hand(entry, &containers))
            .or_else(|| one_off(cache, entry, &containers))
            .or_else(|| migration(cache, entry, &containers))?
    };
    Some(StartBlocker { kind, message: message.into() })
}

type Found = Option<(StartBlockerKind, String)>;

/// A workload from a file has no blocker here, since its container may never have existed.
fn removal(cache: &Cache, entry: &WorkloadEntry) -> Found {
    let key = service_key(entry.target().filter(|_| entry.is_from_labels())?)?;
    if cache.projects.service(&key).is_none_or(|service| service.presence != Presence::Pruned) {
        return Some((StartBlockerKind::Pending, "it has no labelled container".into()));
    }
    let message = "its container was removed while it was stopped, as a prune does: create it again, \
        as with `docker compose up -d`, or give it up with `wakeline delete`";
    Some((StartBlockerKind::Removed, message.into()))
}

fn stop_by_hand(cache: &Cache, containers: &[&Container]) -> Found {
    let stops = containers.iter().filter_map(|container| {
        let signalled_at = cache.projects.stopped_by_hand(&container.id)?;
        // An earlier run's end is before the signal.
        let since = container.state.finished_at.unwrap_or(signalled_at).max(signalled_at);
        Some((since, container.name(), container.is_up()))
    });
    let (since, name, is_up) = stops.max()?;
    let message = if is_up {
        format!("{name} was told to stop, and still runs: wait for it, or run `wakeline resume`")
    } else {
        format!("{name} was stopped by hand: start it, or run `wakeline resume`")
    };
    Some((StartBlockerKind::Stopped { since }, message))
}

/// Requests wait, as they would at the frozen container itself.
fn freeze_by_hand(entry: &WorkloadEntry, containers: &[&Container]) -> Found {
    entry.definition().filter(|definition| definition.workload.scale.sleep != Sleep::Freeze)?;
    let name = containers.iter().find(|container| container.state.status == Status::Paused)?.name();
    let message = format!("{name} was frozen by hand: unpause it, or run `wakeline resume`");
    Some((StartBlockerKind::Pending, message))
}

/// Finds a `docker compose run` that has to end first: that of a migration which the service waits
/// for, or that of a database itself, which has its files.
fn one_off(cache: &Cache, entry: &WorkloadEntry, containers: &[&Container]) -> Found {
    let (project, own_name) = containers.first()?.compose_service()?;
    let service = cache.projects.service(&service_key(entry.target()?)?)?;
    let workload = &entry.definition()?.workload;
    let speaks_http = workload.route.as_ref().is_some_and(|route| route.tcp().is_none());
    let is_database = workload.run.port.is_some() && !speaks_http;
    let blocks = |container: &&Container| {
        container.compose_origin().is_some_and(|(its_project, name)| {
            let has_its_files = name == own_name && is_database && !container.mounts.is_empty();
            let is_awaited = service.depends_on.get(name).is_some_and(|edge| edge.must_complete);
            its_project == project && (has_its_files || is_awaited)
        })
    };
    let mut running =
        cache.containers().filter(|container| container.is_up() && container.is_one_off());
    let name = running.find(blocks)?.name();
    Some((StartBlockerKind::Pending, format!("no container is started while {name} runs")))
}

/// Finds a service that has to complete before these containers start, and has not.
fn migration(cache: &Cache, entry: &WorkloadEntry, containers: &[&Container]) -> Found {
    let (project_id, own_name) = service_key(entry.target()?)?;
    let project = cache.projects.project(&project_id)?;
    if entry.is_from_labels() && project.must_complete(&own_name) {
        return Some((StartBlockerKind::Pending, "it runs once, and Compose starts it".into()));
    }
    let edges = &project.services.get(&own_name)?.depends_on;
    let awaited = edges.iter().filter(|(_, edge)| edge.must_complete);
    let migrations = awaited.filter_map(|(name, _)| project.services.get(name));
    let mut runs =
        migrations.flat_map(|service| service.container_ids()).filter_map(|id| cache.container(id));
    runs.find_map(|migration| wait_for(migration, containers))
}

fn wait_for(migration: &Container, containers: &[&Container]) -> Found {
    let name = migration.name();
    if migration.is_up() {
        return Some((StartBlockerKind::Pending, format!("waiting for {name} to complete")));
    }
    let finished_at = migration.state.finished_at;
    let started_at = containers.iter().filter_map(|container| container.state.started_at).max();
    // Whoever has started the service since did not want it to wait.
    if started_at > finished_at.max(migration.created) {
        return None;
    }
    // Compose runs a migration again for each new container.
    if finished_at < containers.iter().filter_map(|container| container.created).max() {
        let message = format!("waiting for {name} to run, as `docker compose up -d` has it do");
        return Some((StartBlockerKind::Pending, message));
    }
    let exit = migration.exit();
    (exit != Exit::Code(0)).then(|| {
        let message = format!(
            "{name} has to complete first, and {exit}: repair it and run `docker compose up -d`, \
             or start this service by hand"
        );
        (StartBlockerKind::Failed, message)
    })
}
