//! The containers and commands that use a workload without going through the gateway.

use wakeline_model::{DirectUser, DocumentId, WorkloadId};

use crate::cache::{Cache, WorkloadEntry, service_key};
use crate::client::{Container, Status};

pub(super) fn direct_users(
    cache: &Cache,
    id: &WorkloadId,
    entry: &WorkloadEntry,
) -> Vec<DirectUser> {
    let running = entry.instances.values().filter(|record| record.is_up());
    let containers = running.filter_map(|record| cache.container(record.container.as_ref()?));
    let sessions =
        containers.filter(|container| container.has_session).map(|container| DirectUser {
            description: format!("`docker exec` in {}", container.name()).into(),
            wakes: false,
        });
    let mut users: Vec<_> =
        sessions.chain(users_in_project(cache, id, entry).unwrap_or_default()).collect();
    users.sort_by(|left, right| left.description.cmp(&right.description));
    users
}

fn users_in_project(
    cache: &Cache,
    id: &WorkloadId,
    entry: &WorkloadEntry,
) -> Option<Vec<DirectUser>> {
    let (project_id, own) = service_key(entry.target()?)?;
    let DocumentId::ComposeProject(project_name) = &project_id else { return None };
    let project = cache.projects.project(&project_id)?;
    // A labelled service in between is woken, and then has needs of its own.
    let leads_here = |from: &str| {
        project.leads(from, &own, |name, service| {
            !service.has_opted_in() || project.must_complete(name)
        })
    };
    let as_user = |container: &Container| {
        let (_, service) =
            container.compose_origin().filter(|(name, _)| *name == &**project_name)?;
        let name = container.name();
        if container.state.status != Status::Running || entry.manages(id, container) {
            return None;
        }
        if service == own {
            // It may be restoring the service's files, so it wakes nothing.
            let description = format!("{name}, from `docker compose run`").into();
            return container.is_one_off().then_some(DirectUser { description, wakes: false });
        }
        let depends =
            leads_here(service) || container.dependencies().any(|next| next.service == own);
        let counts = depends && !cache.is_wakeline(container) && !has_own_needs(cache, container);
        counts.then(|| DirectUser {
            description: format!("{name}, which depends on it").into(),
            wakes: true,
        })
    };
    Some(cache.containers().filter_map(as_user).collect())
}

/// Returns whether the container is of a workload that says what it needs. Counting that one here
/// too would have the members of a group keep each other awake.
fn has_own_needs(cache: &Cache, container: &Container) -> bool {
    cache.workloads.iter().any(|(id, entry)| {
        let is_in_group =
            entry.definition().is_some_and(|definition| !definition.workload.groups.is_empty());
        (entry.is_from_labels() || is_in_group) && entry.manages(id, container)
    })
}
