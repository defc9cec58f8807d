//! One instance, which is one run of a container.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use wakeline_model::{Exit, Ident, Kind, RevisionNumber, Termination, Time};
use wakeline_platform::clock;

use crate::client::{Container, ContainerId, HealthStatus, Status};

pub(crate) struct InstanceRecord {
    pub(crate) revision: RevisionNumber,
    pub(crate) trigger: Option<Ident>,
    pub(crate) container: Option<ContainerId>,
    pub(crate) stage: Stage,
    /// The start time by the daemon's clock. When the container shows another, this run is over.
    pub(crate) started_at: Option<Time>,
    /// This is cancelled when the instance is asked to stop.
    pub(crate) stop: CancellationToken,
    /// Whether anyone has told its adopted container to stop, so that its end is no failure.
    pub(super) is_signalled: bool,
    /// This is set from a freeze until the health check has passed again.
    is_health_stale: bool,
    pub(crate) thawed_at: Option<Time>,
    /// Whether it is a function whose program may not be listening yet.
    pub(crate) awaits_watchdog_child: bool,
    /// The set of volumes that a container of Wakeline's own has, or is to have.
    pub(crate) slot: Option<u32>,
}

pub(crate) enum Stage {
    /// The launch is under way. It may have a progress message for `status`.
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
            started_at: None,
            stop: CancellationToken::new(),
            is_signalled: false,
            is_health_stale: false,
            thawed_at: None,
            awaits_watchdog_child: false,
            slot: None,
        }
    }

    /// Returns the record of a run that this process did not launch.
    pub(super) fn discovered(container: &Container) -> Self {
        let tag = container.tag.as_ref();
        let revision = tag.map_or(RevisionNumber(1), |tag| tag.revision);
        let mut record = Self {
            container: Some(container.id.clone()),
            stage: Stage::Up,
            started_at: container.state.started_at,
            slot: tag.map(|tag| tag.slot),
            ..Self::new(revision, tag.and_then(|tag| tag.trigger.clone()))
        };
        if record.started_at.is_none() {
            let exit = Exit::NotLaunched("its container was never started".into());
            record.end(exit, container.created);
            return record;
        }
        // Nothing records why a service ended, so it counts as put to sleep unless it ran out of
        // memory.
        let is_service = tag.is_some_and(|tag| tag.kind == Kind::Service);
        if is_service && !container.is_up() && container.exit() != Exit::OutOfMemory {
            record.stop.cancel();
        }
        record.update(Some(container));
        record
    }

    pub(crate) fn is_up(&self) -> bool {
        matches!(self.stage, Stage::Up)
    }

    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.stage, Stage::Ended(_))
    }

    /// Returns whether it has neither ended nor been asked to stop.
    pub(crate) fn is_active(&self) -> bool {
        !self.has_ended() && !self.stop.is_cancelled()
    }

    pub(crate) fn is_in(&self, container: &ContainerId) -> bool {
        self.container.as_ref() == Some(container)
    }

    /// Returns whether the container's own health check fails. Docker marks a paused container as
    /// unhealthy until its next check, so after a freeze only a failed check counts.
    pub(crate) fn is_unhealthy(&self, container: &Container) -> bool {
        let health = &container.state.health;
        health.status != HealthStatus::Healthy
            && !(self.is_health_stale && health.failing_streak == 0)
    }

    pub(crate) fn end(&mut self, exit: Exit, at: Option<Time>) {
        let at = at.unwrap_or_else(clock::wall);
        let stopped = self.stop.is_cancelled() || self.is_signalled;
        self.stage = Stage::Ended(Termination { at, exit, stopped });
    }

    /// Applies the present state of its container, which is `None` if that is gone.
    pub(super) fn update(&mut self, container: Option<&Container>) {
        let same_run = container.filter(|container| container.state.started_at == self.started_at);
        let Some(container) = same_run else { return self.end(Exit::Lost, None) };
        self.is_signalled |= container.was_told_to_stop;
        if !container.is_up() {
            self.end(container.exit(), container.state.finished_at);
        } else if container.state.status == Status::Paused {
            self.is_health_stale = true;
        } else if container.state.health.status == HealthStatus::Healthy {
            self.is_health_stale = false;
        }
    }
}
