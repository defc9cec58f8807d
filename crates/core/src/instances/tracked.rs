//! One instance: what is known of it, and what is intended for it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use wakeline_model::{
    Action, BusyProbe, ChangeKind, Exit, Failure, Ident, Inputs, Instance, InstanceId,
    InstanceState, InstanceStatus, Phase, PlatformCheck, ProbeFailure, ProbeSpec, Protocol,
    ReadyCheck, RevisionNumber, Run, Start, Time, Workload,
};

use crate::deadlines::Deadlines;

#[derive(Clone, Debug)]
pub(crate) struct TrackedInstance {
    pub(crate) id: InstanceId,
    pub(crate) revision: RevisionNumber,
    pub(crate) run: Arc<Run>,
    pub(crate) trigger: Option<Ident>,
    pub(crate) address: Option<SocketAddr>,
    is_forwarded: bool,
    is_unhealthy: bool,
    check: Option<Arc<PlatformCheck>>,
    /// Whether it is live, and not ours to stop.
    pub(super) is_platform_managed: bool,
    pub(crate) launched: Option<Time>,
    pub(crate) health: Health,
    pub(crate) role: Lifecycle,
    pub(crate) activity: Option<BusyProbe>,
    miss: Option<ProbeFailure>,
    busy_since: Option<Time>,
    pub(crate) was_ready: bool,
    /// How many requests had arrived when it was ordered.
    pub(crate) arrivals: u64,
    /// Leaving for good, whatever it says about its work.
    pub(super) must_stop: bool,
    /// Whether its drain is over, whatever it is doing.
    pub(super) is_abandoned: bool,
    /// Whether its signal is to freeze, and not to stop.
    pub(super) freezes: bool,
    pub(super) observed: bool,
    /// When it was last told to start or to stop, until the engine shows that it has.
    pub(super) ordered: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Health {
    /// Found running, and its first probe is still out.
    Unknown,
    Unready {
        since: Time,
    },
    Ready {
        since: Time,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lifecycle {
    Active,
    Draining { since: Time },
    Stopping { at: Time },
}

impl TrackedInstance {
    pub(super) fn new(
        id: InstanceId,
        revision: RevisionNumber,
        run: &Arc<Run>,
        health: Health,
    ) -> Self {
        Self {
            id,
            revision,
            run: Arc::clone(run),
            trigger: None,
            address: None,
            is_forwarded: false,
            is_unhealthy: false,
            check: None,
            is_platform_managed: false,
            launched: None,
            health,
            role: Lifecycle::Active,
            activity: None,
            miss: None,
            busy_since: None,
            was_ready: false,
            arrivals: 0,
            must_stop: false,
            is_abandoned: false,
            freezes: false,
            observed: false,
            ordered: None,
        }
    }

    pub(crate) fn is_active(&self) -> bool {
        self.role == Lifecycle::Active
    }

    pub(crate) fn is_ready(&self) -> bool {
        matches!(self.health, Health::Ready { .. })
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.activity.is_some_and(|activity| activity.busy)
    }

    /// A container reports SIGKILL as the code 137.
    pub(crate) fn was_killed_while_stopping(&self, exit: &Exit) -> bool {
        matches!(self.role, Lifecycle::Stopping { .. })
            && matches!(exit, Exit::Signal(9) | Exit::Code(137))
    }

    /// Whether a job that ended with `exit` did its work.
    pub(crate) fn succeeded(&self, exit: &Exit) -> bool {
        self.is_active() && *exit == Exit::Code(0)
    }

    pub(crate) fn ready_for(&self, duration: Duration, now: &mut Deadlines) -> bool {
        matches!(self.health, Health::Ready { since } if now.passed(since + duration))
    }

    /// `None` where running is all that can be known.
    pub(crate) fn ready_check(&self, workload: &Workload) -> Option<ReadyCheck> {
        let unwritten = workload.route.as_ref().map(|route| match &self.check {
            _ if route.protocol() == Protocol::Postgres => ReadyCheck::Postgres,
            Some(check) => ReadyCheck::Platform(Arc::clone(check)),
            None if !self.is_forwarded => ReadyCheck::Connect,
            None if route.tcp().is_some() || route.transport.is_some() => ReadyCheck::StaysOpen,
            None => ReadyCheck::AnyHttpResponse,
        });
        self.run.ready.clone().map(ReadyCheck::Http).or(unwritten)
    }

    pub(super) fn follow(
        &mut self,
        instance: &Instance,
        workload: &Workload,
        inputs: &Inputs,
        now: Time,
    ) {
        self.observed = true;
        Instance {
            address: self.address,
            is_forwarded: self.is_forwarded,
            is_unhealthy: self.is_unhealthy,
            ..
        } = *instance;
        self.check.clone_from(&instance.check);
        match (&instance.phase, self.role) {
            (Phase::MarkedForStop, Lifecycle::Active) => {
                self.role = Lifecycle::Draining { since: now }
            }
            (Phase::MarkedForStop, Lifecycle::Draining { .. }) => {}
            (Phase::MarkedForStop, Lifecycle::Stopping { .. }) => {
                self.ordered.get_or_insert(now - super::REPEAT_AFTER);
            }
            (Phase::Live, Lifecycle::Stopping { .. }) => {}
            (Phase::Live, _) | (_, Lifecycle::Stopping { .. }) => self.ordered = None,
            _ => (self.role, self.ordered) = (Lifecycle::Stopping { at: now }, None),
        }
        if self.launched.is_none() {
            self.launched = instance.launched.map(|wall| now - inputs.wall.since(wall));
            // Placement does not count toward the start timeout.
            if let Health::Unready { since } = &mut self.health {
                *since = now;
            }
        }

        self.follow_probe(workload, inputs, now);
    }

    pub(super) fn follow_probe(&mut self, workload: &Workload, inputs: &Inputs, now: Time) {
        let probe = inputs.probes.get(&self.id).copied().unwrap_or_default();
        self.activity = probe.busy;
        self.miss = probe.failure;
        self.busy_since = self.is_busy().then(|| self.busy_since.unwrap_or(now));
        let (ready, since) = match (self.launched, self.ready_check(workload)) {
            (None, _) => (Some(false), now),
            _ if self.is_unhealthy => (Some(false), now),
            (_, Some(_)) if self.address.is_none() => (Some(false), now),
            (Some(launched), None) => (Some(true), launched),
            // Otherwise a restart would take back the proof of every instance in a rollout.
            (Some(launched), Some(_))
                if self.health == Health::Unknown && probe.ready == Some(true) =>
            {
                (probe.ready, launched)
            }
            (Some(_), Some(_)) => (probe.ready, now),
        };
        self.health = match (self.health, ready) {
            (Health::Ready { .. }, Some(true) | None)
            | (Health::Unready { .. }, Some(false) | None)
            | (Health::Unknown, None) => self.health,
            (_, Some(true)) => Health::Ready { since },
            (_, Some(false)) => Health::Unready { since },
        };
        self.was_ready |= self.is_ready();
    }

    pub(super) fn overdue(&self, now: &mut Deadlines) -> Option<Failure> {
        let launched = self.launched.filter(|_| self.is_active() && !self.is_platform_managed)?;
        let start_timeout = self.run.start_timeout;
        if let Health::Unready { since } = self.health
            && now.is_due(since + start_timeout, ChangeKind::StartTimeout(self.id))
        {
            return Some(Failure::StartTimeout(start_timeout));
        }
        // A job that says when it is at work is not timed while it waits.
        let began = if self.run.busy.is_some() { self.busy_since? } else { launched };
        let is_up =
            |timeout: &Duration| now.is_due(began + *timeout, ChangeKind::JobTimeout(self.id));
        self.run.timeout.filter(is_up).map(Failure::Timeout)
    }

    /// Whether it is known to have no work, by answers that are newer than its drain.
    pub(super) fn is_drained(&self, since: Time, inputs: &Inputs) -> bool {
        let idle = self.activity.is_some_and(|activity| !activity.busy && activity.asked >= since);
        let cannot_be_busy = self.run.busy.is_none() || self.launched.is_none() || self.must_stop;
        !inputs.demand.instances.contains_key(&self.id) && (idle || cannot_be_busy)
    }

    /// When a drain that began at `since` is cut short, if ever.
    pub(super) fn drain_deadline(&self, since: Time, workload: &Workload) -> Option<Time> {
        if self.is_abandoned {
            Some(since)
        } else if self.is_busy() && !self.must_stop {
            workload.busy_timeout().map(|limit| since + limit)
        } else {
            Some(since + workload.drain_timeout())
        }
    }

    pub(super) fn start_order(&self) -> Action {
        let run = Arc::clone(&self.run);
        let trigger = self.trigger.clone();
        Action::Start(Start { id: self.id, revision: self.revision, run, trigger })
    }

    pub(crate) fn probe_order(&self, workload: &Workload) -> Option<ProbeSpec> {
        let ready = self.ready_check(workload);
        let busy = self.run.busy.clone();
        let wanted = (ready.is_some() || busy.is_some())
            && self.launched.is_some()
            && !matches!(self.role, Lifecycle::Stopping { .. });
        let transport = workload.route.as_ref().and_then(|route| route.transport.clone());
        Some(ProbeSpec {
            id: self.id,
            address: self.address.filter(|_| wanted)?,
            ready,
            busy,
            transport,
        })
    }

    pub(crate) fn status(&self) -> InstanceStatus {
        InstanceStatus {
            id: self.id,
            revision: self.revision,
            trigger: self.trigger.clone(),
            address: self.address,
            state: match self.role {
                Lifecycle::Active if self.is_ready() => InstanceState::Ready,
                Lifecycle::Active => InstanceState::Starting,
                Lifecycle::Draining { .. } => InstanceState::Draining,
                Lifecycle::Stopping { .. } => InstanceState::Stopping,
            },
            busy: self.is_busy(),
            failure: self.miss,
        }
    }
}
