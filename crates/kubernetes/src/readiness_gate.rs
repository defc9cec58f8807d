//! Paces the rollout of one of Wakeline's own Deployments, so that it loses no request.
//!
//! A Deployment stops an old pod as soon as a new one is Ready. So each pod has a readiness gate, which
//! is opened only once the old pod that it costs has drained and is marked as the one to go.

use wakeline_model::{InstanceState, Phase};

use crate::housekeeping::HousekeepingTask;
use crate::pod::GATE;
use crate::service::PodSlot;
use crate::target::Target;
use crate::workload_entry::{Projection, WorkloadEntry};

pub(crate) fn pace(
    watch: &WorkloadEntry,
    target: &Target,
    places: &[PodSlot<'_>],
    projection: &mut Projection,
) {
    let (new, mut old): (Vec<&PodSlot<'_>>, Vec<_>) =
        places.iter().partition(|slot| slot.pod.revision() == target.revision);
    let (open, shut): (Vec<&PodSlot<'_>>, Vec<_>) =
        new.into_iter().partition(|slot| slot.pod.has(GATE));
    let opening = |place: &&PodSlot<'_>| HousekeepingTask::OpenGate(place.pod.key.clone());
    if old.is_empty() {
        return projection.chores.extend(shut.iter().map(opening));
    }

    let status = watch.status.as_deref();
    let serves = |place: &&&PodSlot<'_>| {
        let mut instances = status.iter().flat_map(|status| &status.instances);
        instances
            .any(|instance| Some(instance.id) == place.id && instance.state == InstanceState::Ready)
    };
    let available = open.iter().filter(|slot| slot.pod.is_ready() || serves(slot)).count();
    // A revision that is not on trial has been proven before.
    let proven = status
        .and_then(|status| status.rollout)
        .map_or(usize::MAX, |progress| progress.proven as usize);
    let newcomers: Vec<_> =
        shut.iter().filter(serves).take(proven.saturating_sub(available)).collect();

    old.retain(|slot| slot.pod.is_ready());
    let phase =
        |place: &PodSlot<'_>| place.id.and_then(|id| Some(&watch.lives.get(&id)?.instance.phase));
    let is_drained = |place: &PodSlot<'_>| place.id.is_some_and(|id| watch.drained.contains(&id));
    // The Deployment takes from its oldest ReplicaSet first.
    old.sort_by_key(|slot| {
        (slot.pod.revision(), !is_drained(slot), phase(slot) != Some(&Phase::MarkedForStop))
    });
    let least = target.replicas.saturating_sub(target.spare) as usize;
    old.truncate((old.len() + available + newcomers.len()).saturating_sub(least));

    for life in projection
        .lives
        .iter_mut()
        .filter(|life| old.iter().any(|slot| slot.id == Some(life.instance.id)))
    {
        life.instance.phase = Phase::MarkedForStop;
    }
    let undrained = old.iter().filter(|slot| !is_drained(slot)).count();
    projection.chores.extend(
        newcomers.iter().take(newcomers.len().saturating_sub(undrained)).map(|slot| opening(slot)),
    );
}
