//! One workload's instances, each a life of a container.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use wakeline_core::{
    Adoptee, Definition, Ending, Exit, InstanceId, Kind, Label, Origin, RevisionNumber, Time,
    WorkloadId,
};
use wakeline_io::{Bell, clock};

use crate::container::{Container, ContainerId, Status, Verdict};

#[derive(Default)]
pub(crate) struct Group {
    /// `None` for containers that were found before their workload was defined.
    pub(crate) watcher: Option<(Definition, Bell)>,
    pub(crate) lives: BTreeMap<InstanceId, Life>,
    /// Containers that are being removed.
    pub(crate) doomed: HashSet<ContainerId>,
}

pub(crate) struct Life {
    pub(crate) revision: RevisionNumber,
    pub(crate) trigger: Option<Label>,
    pub(crate) container: Option<ContainerId>,
    pub(crate) stage: Stage,
    /// By the daemon's calendar. When the container shows another, this life is over.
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
    Ended(Ending),
}

impl Life {
    pub(crate) fn new(revision: RevisionNumber, trigger: Option<Label>) -> Self {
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
        self.stage = Stage::Ended(Ending {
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
        match container.filter(|it| it.state.started_at == self.started) {
            None => self.end(Exit::Lost, None),
            Some(it) if !it.is_up() => self.end(it.exit(), it.state.finished_at),
            Some(it) if it.state.status == Status::Paused => self.health_lags = true,
            Some(it) => self.health_lags &= it.state.health.status != Verdict::Healthy,
        }
    }
}

impl Group {
    pub(crate) fn definition(&self) -> Option<&Definition> {
        self.watcher.as_ref().map(|(definition, _)| definition)
    }

    pub(crate) fn adoptee(&self) -> Option<&Adoptee> {
        self.definition()?.workload.run.adopt.as_ref()
    }

    pub(crate) fn is_from_labels(&self) -> bool {
        self.definition().is_some_and(|it| matches!(it.origin, Origin::Platform(_)))
    }

    /// A container that is recreated without its label is no longer ours to touch.
    pub(crate) fn has(&self, id: &WorkloadId, container: &Container) -> bool {
        match (&container.tag, self.adoptee()) {
            (Some(tag), _) => tag.workload == *id && !self.doomed.contains(&container.id),
            (None, Some(adoptee)) => {
                container.is(adoptee)
                    && !container.goes_when_stopped()
                    && (container.is_labelled() || !self.is_from_labels())
            }
            (None, None) => false,
        }
    }

    pub(crate) fn is_using(&self, container: &ContainerId) -> bool {
        self.lives.values().any(|life| life.is_in(container) && !life.has_ended())
    }

    pub(crate) fn ring(&self) {
        self.watcher.iter().for_each(|(_, bell)| bell.notify_one());
    }

    /// Ends the lives that are over, and notes those that began without us.
    pub(crate) fn reconcile(&mut self, members: &[&Container]) {
        for life in self.lives.values_mut().filter(|life| matches!(life.stage, Stage::Up)) {
            life.follow(members.iter().copied().find(|it| life.is_in(&it.id)));
        }
        for container in members {
            let tag = container.tag.as_ref();
            let first = tag.and_then(|tag| self.lives.get(&tag.id));
            let is_known =
                first.is_some() || self.lives.values().any(|life| life.is_in(&container.id));
            let is_new_life = match container.is_up() {
                true => !self.is_using(&container.id),
                // It ended while Wakeline was down.
                false => tag.is_some() && !is_known,
            };
            if is_new_life {
                let newest = self.lives.keys().last().copied().unwrap_or_default();
                let id = tag
                    .filter(|_| !is_known)
                    .map_or_else(|| newest.successor(clock::now()), |tag| tag.id);
                self.lives.insert(id, found(container));
            }
        }
        self.ring();
    }
}

fn found(container: &Container) -> Life {
    let tag = container.tag.as_ref();
    let mut life = Life::new(
        tag.map_or(RevisionNumber(1), |tag| tag.revision),
        tag.and_then(|tag| tag.trigger.clone()),
    );
    (life.container, life.stage, life.started) =
        (Some(container.id.clone()), Stage::Up, container.state.started_at);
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
