//! What is remembered about a workload between decisions, and the commands that change it.

use std::collections::BTreeMap;
use std::sync::Arc;

use wakeline_model::{
    Cause, Command, CommandError, Demand, Kind, Name, Pause, PersistedState, RevisionNumber, Run,
    SubmitSource, Time, Unavailable, Verdict, Workload,
};

use crate::backoff::Backoff;
use crate::decide::Following;
use crate::ha::FollowerAggregate;
use crate::instances::{InstanceSet, TrackedInstance};
use crate::jobs::Jobs;
use crate::replica_sync::ReplicaSync;
use crate::rollout::Rollout;
use crate::scaler::Scaler;
use crate::votes::TriggerStates;

/// All but [`PersistedState`] is rebuilt from the inputs after a restart.
#[derive(Debug)]
pub struct WorkloadState {
    pub(crate) persisted: PersistedState,
    /// Whether a command has changed `persisted` since the last decision.
    pub(crate) is_dirty: bool,
    pub(crate) instances: InstanceSet,
    pub(crate) backoff: Backoff,
    pub(crate) trigger_states: TriggerStates,
    pub(crate) count: Scaler,
    pub(crate) rollout: Rollout,
    pub(crate) jobs: Jobs,
    /// Only where the platform places the instances.
    pub(crate) replica_sync: Option<Box<ReplicaSync>>,
    /// Only where it leads other replicas.
    pub(crate) followers: Option<Box<FollowerAggregate>>,
    pub(crate) following: Following,
    /// Whether the engine has been heard, whose instances said what the count was.
    pub(crate) is_initialized: bool,
    /// The first decision of the engine's present silence.
    pub(crate) engine_down_since: Option<Time>,
    /// The count that a command or the definition paused it at, as of the last decision.
    pub(crate) paused_at: Option<u32>,
    pub(crate) wake: Wake,
    pub(crate) closing: bool,
    /// While closing, whether the instances are stopped without waiting for their work.
    pub(crate) is_forced: bool,
    pub(crate) is_adopted: bool,
    /// Whether its minimum is raised from 0, because sleep would lose its data.
    pub(crate) is_kept_awake: bool,
    /// In shadow, the actual count and the one that was wanted, at the last decision.
    pub(crate) compared: Option<(u32, u32)>,
    /// The last failure of something that it needs, and how many requests had arrived by then.
    pub(crate) dependency_failure: Option<(Unavailable, u64)>,
    /// The revision whose instances last began by answering 503.
    pub(crate) unavailable_at_first: Option<RevisionNumber>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wake {
    Over,
    Requested,
    /// It has not yet ended in ready or in failing.
    UnderWay,
    /// The same for one that was requested, which also lasts for the platform's trial of a new spec.
    Proving,
}

impl WorkloadState {
    /// `persisted` must have been saved already.
    pub fn new(persisted: PersistedState) -> Self {
        Self {
            persisted,
            is_dirty: false,
            instances: InstanceSet::default(),
            backoff: Backoff::default(),
            trigger_states: TriggerStates::default(),
            count: Scaler::default(),
            rollout: Rollout::default(),
            jobs: Jobs::default(),
            replica_sync: None,
            followers: None,
            following: Following::default(),
            is_initialized: false,
            engine_down_since: None,
            paused_at: None,
            wake: Wake::Over,
            closing: false,
            is_forced: false,
            is_adopted: false,
            is_kept_awake: false,
            compared: None,
            dependency_failure: None,
            unavailable_at_first: None,
        }
    }

    /// For a workload whose gateway has counted requests already. Those are not taken for new ones.
    pub fn after(persisted: PersistedState, so_far: &Demand) -> Self {
        Self { trigger_states: TriggerStates::after(so_far), ..Self::new(persisted) }
    }

    /// Carries on from what another replica has saved. It is a restart, but that instances keep serving.
    pub fn inherit(&mut self, workload: &Workload, persisted: PersistedState, so_far: &Demand) {
        let instances = match workload.kind {
            Kind::Service => std::mem::take(&mut self.instances),
            Kind::Job => InstanceSet::default(),
        };
        let Self { closing, is_forced, is_adopted, .. } = *self;
        *self =
            Self { instances, closing, is_forced, is_adopted, ..Self::after(persisted, so_far) };
    }

    pub fn persisted(&self) -> &PersistedState {
        &self.persisted
    }

    /// Takes note of a definition, and returns the revision that its `run` made, if it made one.
    pub fn submit(
        &mut self,
        run: &Arc<Run>,
        how: SubmitSource,
        wall: Time,
    ) -> Option<RevisionNumber> {
        self.backoff = Backoff::default();
        self.jobs.reset_backoff();
        self.persisted.share(run);
        let changed = self.persisted.submitted != *run;
        if changed {
            self.persisted.submitted = Arc::clone(run);
            self.is_dirty = true;
        }
        let target = self.persisted.target();
        let in_effect = target.run == *run && !matches!(target.verdict, Verdict::Failed(_));
        if in_effect || (how == SubmitSource::Watch && !changed) {
            return None;
        }
        Some(self.revise(Arc::clone(run), how.cause(), wall))
    }

    /// Has the newest revision tried now, if it is untried, even though the workload sleeps.
    pub fn force_rollout(&mut self) {
        self.rollout.requested = Some(self.persisted.newest().number);
    }

    /// While closing, held requests are served, and then every instance drains and stops, unless it is
    /// adopted. No job starts, and those that run are left to end.
    pub fn set_closing(&mut self, closing: bool) {
        self.closing = closing;
        self.is_forced &= closing;
    }

    /// Closes, and has every instance signalled at once, whatever it is doing.
    pub fn force_close(&mut self) {
        self.closing = true;
        self.is_forced = true;
    }

    pub fn set_needs_ports(&mut self, ports: BTreeMap<Name, u16>) {
        self.is_dirty |= self.persisted.needs_ports != ports;
        self.persisted.needs_ports = ports;
    }

    pub fn set_next_call(&mut self, due: Option<Time>) {
        self.is_dirty |= std::mem::replace(&mut self.persisted.next_call, due) != due;
    }

    pub fn mark_deleted(&mut self) {
        self.persisted.is_deleted = true;
    }

    pub fn command(
        &mut self,
        workload: &Workload,
        command: Command,
        wall: Time,
    ) -> Result<(), CommandError> {
        let scale = &workload.scale;
        match command {
            Command::Wake | Command::Scale(_) if workload.kind == Kind::Job => {
                return Err(CommandError::IsJob);
            }
            Command::Wake | Command::Scale(_) if self.persisted.pause.is_some() => {
                return Err(CommandError::Paused);
            }
            Command::Wake | Command::Scale(_) | Command::Resume
                if scale.pause.is_some() && self.persisted.pause.is_none() =>
            {
                return Err(CommandError::PausedByDefinition);
            }
            Command::Wake if scale.is_rise_paused() && self.count.desired == 0 => {
                return Err(CommandError::PausedByDefinition);
            }
            Command::Wake => {
                self.backoff = Backoff::default();
                self.wake = Wake::Requested;
                self.end_called_sleep();
            }
            Command::Scale(count) => {
                let vote =
                    Some(count.min(scale.max)).filter(|vote| *vote == 0 || *vote > scale.floor());
                self.is_dirty |= std::mem::replace(&mut self.persisted.manual_scale, vote) != vote;
                // What was wanted before must not hold the count up.
                self.count.fix(self.count.desired);
                self.wake = Wake::Requested;
            }
            Command::Pause(Some(count)) if count > scale.max => {
                return Err(CommandError::AboveMax(scale.max));
            }
            Command::Pause(Some(count))
                if let Some(allowed) =
                    self.replica_sync.as_ref().and_then(|sync| sync.allowed.as_ref())
                    && !allowed.contains(&count) =>
            {
                return Err(CommandError::OutOfBounds(*allowed.start(), *allowed.end()));
            }
            Command::Pause(count) => {
                let count = count.unwrap_or(self.pause_count(workload));
                self.persisted.pause = Some(count);
                self.is_dirty = true;
            }
            Command::Resume => self.is_dirty |= self.persisted.pause.take().is_some(),
            Command::Restart | Command::Rollback if self.is_adopted => {
                return Err(CommandError::Adopted);
            }
            Command::Restart => {
                self.revise(Arc::clone(&self.persisted.target().run), Cause::Restart, wall);
            }
            Command::Rollback => {
                // From the newest, so that after a failed rollout it goes no further back than that did.
                let newest = self.persisted.newest();
                let earlier = self.persisted.revisions().rfind(|revision| {
                    revision.verdict == Verdict::Good && revision.run != newest.run
                });
                let earlier = earlier.ok_or(CommandError::NothingEarlier)?;
                self.revise(Arc::clone(&earlier.run), Cause::Rollback(earlier.number), wall);
            }
        }
        Ok(())
    }

    pub(crate) fn refused(&self) -> Option<&(RevisionNumber, Arc<str>)> {
        self.replica_sync.as_ref()?.refused.as_ref()
    }

    pub(crate) fn end_called_sleep(&mut self) {
        self.is_dirty |= self.persisted.manual_scale.take_if(|count| *count == 0).is_some();
    }

    /// The count at which nothing changes. Keeping up the number of jobs would go on starting new ones.
    fn pause_count(&self, workload: &Workload) -> u32 {
        if workload.kind == Kind::Job { 0 } else { self.count.desired }
    }

    /// A command's pause wins over the definition's. Says whether a pause has just ended.
    pub(crate) fn review_pause(&mut self, workload: &Workload) -> bool {
        let written = workload.scale.pause.map(|pause| match pause {
            Pause::Here => self.pause_count(workload),
            Pause::At(count) => count,
        });
        let before = std::mem::replace(&mut self.paused_at, self.persisted.pause.or(written));
        before.is_some() && self.paused_at.is_none()
    }

    fn revise(&mut self, run: Arc<Run>, cause: Cause, wall: Time) -> RevisionNumber {
        let newest = self.persisted.newest();
        // With nothing better to go back to, a revision that is serving is good enough.
        if self.persisted.last_good().is_none()
            && newest.verdict == Verdict::Pending
            && self.instances.active_of(newest.number).any(TrackedInstance::is_ready)
        {
            self.persisted.set_verdict(Verdict::Good);
        }
        let number = self.persisted.push(run, cause, wall);
        self.is_dirty = true;
        if cause != Cause::File {
            self.force_rollout();
            self.end_called_sleep();
        }
        number
    }
}
