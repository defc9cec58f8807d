//! One workload's instances, each a run of a container.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use wakeline_model::{
    Definition, Exit, Ident, InstanceId, Kind, Origin, RevisionNumber, TargetRef, Termination,
    Time, WorkloadId,
};
use wakeline_platform::{Notifier, clock};

use crate::container::{Container, ContainerId, Status, Verdict};

#[derive(Default)]
pub(crate) struct WorkloadEntry {
    /// `None` for containers that were found before their workload was defined.
    pub(crate) watcher: Option<(Definition, Notifier)>,
    pub(crate) lives: BTreeMap<InstanceId, InstanceRecord>,
    /// Containers that are being removed.
    pub(crate) deleting: HashSet<ContainerId>,
}

pub(crate) struct InstanceRecord {
    pub(crate) revision: RevisionNumber,
    pub(crate) trigger: Option<Ident>,
    pub(crate) container: Option<ContainerId>,
    pub(crate) stage: Stage,
    /// By the daemon's calendar. When the container shows another, this run is over.
    pub(crate) started: Option<Time>,
    /// Cancelled when it is told to stop.
    pub(crate) stop: CancellationToken,
    /// From a freeze until the health check has passed again.
    pub(crate) health_lags: bool,
    pub(crate) thawed: Option<Time>,
    /// Whether it is a function whose program may not be listening yet.
    pub(crate) awaits_child: bool,
    /// Which set of volumes a container of Wakeline's own has, or is to have.
    pub(crate) slot: Option<u32>,
}

pub(crate) enum Stage {
    /// Its launch is under way, and has this to say.
    Launching(Option<Arc<str>>),
    Up,
    Ended(Termination),
}

impl InstanceRecord {
    pub(crate) fn new(revision: RevisionNumber, trigger: Option<Ident>) -> Self {
        Self {
            revision,
            trigger,
            container: None,
            stage: Stage::Launching(None),
            started: None,
            stop: CancellationToken::new(),
            health_lags: false,
            thawed: None,
            awaits_child: false,
            slot: None,
        }
    }

    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.stage, Stage::Ended(_))
    }

    pub(crate) fn is_in(&self, container: &ContainerId) -> bool {
        self.container.as_ref() == Some(container)
    }

    pub(crate) fn end(&mut self, exit: Exit, at: Option<Time>) {
        self.stage = Stage::Ended(Termination {
            at: at.unwrap_or_else(clock::wall),
            exit,
            stopped: self.stop.is_cancelled(),
        });
    }

    pub(crate) fn is_unhealthy(&self, container: &Container) -> bool {
        let health = &container.state.health;
        health.status != Verdict::Healthy && !(self.health_lags && health.failing_streak == 0)
    }

    fn follow(&mut self, container: Option<&Container>) {
        match container.filter(|container| container.state.started_at == self.started) {
            None => self.end(Exit::Lost, None),
            Some(container) if !container.is_up() => {
                self.end(container.exit(), container.state.finished_at)
            }
            Some(container) if container.state.status == Status::Paused => self.health_lags = true,
            Some(container) => {
                self.health_lags &= container.state.health.status != Verdict::Healthy
            }
        }
    }
}

impl WorkloadEntry {
    pub(crate) fn definition(&self) -> Option<&Definition> {
        self.watcher.as_ref().map(|(definition, _)| definition)
    }

    pub(crate) fn target_ref(&self) -> Option<&TargetRef> {
        self.definition()?.workload.run.adopt.as_ref()
    }

    pub(crate) fn is_from_labels(&self) -> bool {
        self.definition().is_some_and(|definition| matches!(definition.origin, Origin::Platform(_)))
    }

    /// A container that is recreated without its label is no longer ours to touch.
    pub(crate) fn has(&self, id: &WorkloadId, container: &Container) -> bool {
        match (&container.tag, self.target_ref()) {
            (Some(tag), _) => tag.workload == *id && !self.deleting.contains(&container.id),
            (None, Some(target_ref)) => {
                container.is(target_ref)
                    && !container.goes_when_stopped()
                    && (container.is_labelled() || !self.is_from_labels())
            }
            (None, None) => false,
        }
    }

    pub(crate) fn is_using(&self, container: &ContainerId) -> bool {
        self.lives.values().any(|life| life.is_in(container) && !life.has_ended())
    }

    pub(crate) fn notify(&self) {
        self.watcher.iter().for_each(|(_, notifier)| notifier.notify_one());
    }

    /// Ends the runs that are over, and notes those that began without us.
    pub(crate) fn reconcile(&mut self, members: &[&Container]) {
        for life in self.lives.values_mut().filter(|life| matches!(life.stage, Stage::Up)) {
            life.follow(members.iter().copied().find(|container| life.is_in(&container.id)));
        }
        for container in members {
            let tag = container.tag.as_ref();
            let first = tag.and_then(|tag| self.lives.get(&tag.id));
            let is_known =
                first.is_some() || self.lives.values().any(|life| life.is_in(&container.id));
            let is_new_life = if container.is_up() {
                !self.is_using(&container.id)
            } else {
                // It ended while Wakeline was down.
                tag.is_some() && !is_known
            };
            if is_new_life {
                let newest = self.lives.keys().last().copied().unwrap_or_default();
                let id = tag
                    .filter(|_| !is_known)
                    .map_or_else(|| newest.successor(clock::now()), |tag| tag.id);
                self.lives.insert(id, found(container));
            }
        }
        self.notify();
    }
}

fn found(container: &Container) -> InstanceRecord {
    let tag = container.tag.as_ref();
    let mut life = InstanceRecord::new(
        tag.map_or(RevisionNumber(1), |tag| tag.revision),
        tag.and_then(|tag| tag.trigger.clone()),
    );
    life.container = Some(container.id.clone());
    life.stage = Stage::Up;
    life.started = container.state.started_at;
    life.slot = tag.map(|tag| tag.slot);
    if life.started.is_none() {
        life.end(Exit::NotLaunched("its container was never started".into()), container.created);
        return life;
    }
    if !container.is_up()
        && tag.is_some_and(|tag| tag.kind == Kind::Service)
        && container.exit() != Exit::OutOfMemory
    {
        life.stop.cancel();
    }
    life.follow(Some(container));
    life
}
