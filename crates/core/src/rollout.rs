//! Judges the newest revision: is it proven, has it failed, or is it still on trial?

use std::time::Duration;

use wakeline_model::{
    ChangeKind, Deadline, Event, Exit, Failure, Inputs, InstanceId, Kind, PersistedState, Phase,
    Progress, RevisionNumber, RolloutFailure, Time, Verdict, VictimOrder, Workload,
};

use crate::backoff::Backoff;
use crate::deadlines::Deadlines;
use crate::instances::{Changes, InstanceSet, Lifecycle, TrackedInstance, count_u32};

const MIN_UNSET_DEADLINE: Duration = Duration::from_mins(10);
/// The time that a kill takes, so that a stop timeout equal to the deadline passes.
const KILL_ALLOWANCE: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub(crate) struct Rollout {
    trial: Option<Box<ActiveRollout>>,
    /// A trial of jobs lapses whenever none is running, and is not news when it goes on.
    announced: Option<RevisionNumber>,
    /// A revision to try even though the workload sleeps.
    pub(crate) requested: Option<RevisionNumber>,
}

#[derive(Debug)]
struct ActiveRollout {
    revision: RevisionNumber,
    began: Time,
    from_zero: bool,
    /// Only instances up to this one make progress by leaving. Otherwise a changing count could
    /// keep a hopeless rollout alive for ever.
    last_old: InstanceId,
    most_proven: u32,
    progressed: Time,
}

/// The state of the workload that a verdict depends on.
pub(crate) struct RolloutContext<'a> {
    pub(crate) workload: &'a Workload,
    pub(crate) inputs: &'a Inputs,
    pub(crate) instances: &'a InstanceSet,
    pub(crate) backoff: &'a Backoff,
    pub(crate) changes: &'a Changes,
    /// How many proven instances make the rollout complete. Zero puts it off.
    pub(crate) wanted: u32,
    /// Why the platform has failed the revision, if it has.
    pub(crate) platform_verdict: Option<RolloutFailure>,
}

impl Rollout {
    /// The revision that the workload has to be awake for, if any.
    pub(crate) fn keeps_awake(
        &self,
        persisted: &PersistedState,
        count: u32,
    ) -> Option<RevisionNumber> {
        let newest = persisted.newest();
        let replacing = count > 0 && persisted.last_good().is_some();
        (newest.verdict == Verdict::Pending && (replacing || self.requested == Some(newest.number)))
            .then_some(newest.number)
    }

    /// When the trial began, if that was with no instance running.
    pub(crate) fn began_from_zero(&self) -> Option<Time> {
        self.trial.as_ref().filter(|trial| trial.from_zero).map(|trial| trial.began)
    }

    pub(crate) fn evaluate(
        &mut self,
        case: &RolloutContext<'_>,
        persisted: &mut PersistedState,
        now: &mut Deadlines,
        events: &mut Vec<Event>,
    ) -> Option<Progress> {
        let RolloutContext { workload, instances, wanted, .. } = *case;
        let revision = persisted.newest().number;
        let is_old = |member: &&TrackedInstance| member.revision != revision;
        let unproven =
            persisted.target().number == revision && persisted.target().verdict != Verdict::Good;
        let previous = self.trial.take().filter(|trial| trial.revision == revision);
        // While nothing serves, a start that has hung once is not given two more tries.
        let is_outage = workload.kind == Kind::Service
            && persisted.has_earlier_good()
            && !instances.active().any(TrackedInstance::is_ready);
        let failure_streak = case.backoff.failure_streak(revision).filter(|failure_streak| {
            failure_streak.keeps_failing()
                || case.platform_verdict.is_some()
                || (is_outage && matches!(failure_streak.last, Failure::StartTimeout(_)))
        });
        let failure = failure_streak
            .map(|failure_streak| RolloutFailure::Instances(failure_streak.last.clone()));
        let mut failure = failure.or(case.platform_verdict.clone());
        if !unproven {
            // A job can outlast `settle` and still always fail, so its proof is only on loan.
            let is_provisional = workload.kind == Kind::Job
                && persisted.newest().verdict == Verdict::Good
                && persisted.has_earlier_good();
            if let Some(why) =
                failure.filter(|_| is_provisional && !has_succeeded(revision, case.inputs))
            {
                events.push(fail(persisted, why));
            }
            return None;
        }
        let replaces = persisted.last_good().is_some() || instances.members().any(|m| is_old(&m));

        let settle = workload.rollout.settle;
        let proven =
            count_u32(instances.active_of(revision).filter(|member| member.ready_for(settle, now)));
        let succeeded = workload.kind == Kind::Job
            && case
                .changes
                .ended
                .iter()
                .any(|(job, exit)| job.revision == revision && job.succeeded(exit));
        // A first revision that serves until it sleeps has nothing left to prove.
        let served = wanted == 0 && !replaces && instances.active().any(TrackedInstance::is_ready);
        // A further revision would have the platform stop new instances that it does not count yet.
        let counted =
            case.inputs.observed.as_ref().and_then(|observed| observed.managed_by.scale_target());
        let is_handing_over =
            counted.is_some_and(|target| matches!(target.victim_order, VictimOrder::Unknown(_)));
        if succeeded || served || (wanted > 0 && proven >= wanted && !is_handing_over) {
            persisted.set_verdict(Verdict::Good);
            events.extend(replaces.then_some(Event::RolloutComplete(revision)));
            return None;
        }
        if persisted.newest().verdict != Verdict::Pending {
            return None;
        }

        if failure.is_none() && wanted > 0 {
            let trial = self.trial.insert(previous.unwrap_or_else(|| {
                let is_news = replaces && self.announced.replace(revision) != Some(revision);
                events.extend(is_news.then_some(Event::RolloutBegan(revision)));
                Box::new(ActiveRollout {
                    revision,
                    began: now.time,
                    from_zero: !instances.active().any(|member| is_old(&member)),
                    last_old: instances.newest_id(),
                    most_proven: 0,
                    progressed: now.time,
                })
            }));
            failure = trial.overdue(case, proven, now).map(RolloutFailure::Deadline);
        }
        if let Some(why) = failure {
            self.trial = None;
            events.push(fail(persisted, why));
        }
        let old = count_u32(instances.members().filter(is_old));
        self.trial.as_ref().map(|_| Progress { revision, proven, wanted, old })
    }
}

fn fail(persisted: &mut PersistedState, why: RolloutFailure) -> Event {
    persisted.set_verdict(Verdict::Failed(why.clone()));
    let back_to = persisted.last_good().map(|good| good.number);
    Event::RolloutFailed { revision: persisted.newest().number, why, back_to }
}

fn has_succeeded(revision: RevisionNumber, inputs: &Inputs) -> bool {
    let mut jobs = inputs
        .observed
        .iter()
        .flat_map(|observed| &observed.instances)
        .filter(|job| job.revision == revision);
    jobs.any(|job| matches!(&job.phase, Phase::Ended(ending) if ending.exit == Exit::Code(0)))
}

impl ActiveRollout {
    /// The deadline, if it has passed with no progress.
    fn overdue(
        &mut self,
        case: &RolloutContext<'_>,
        proven: u32,
        now: &mut Deadlines,
    ) -> Option<Duration> {
        let revision = self.revision;
        let last_old = self.last_old;
        let is_old =
            |member: &&TrackedInstance| member.revision != revision && member.id <= last_old;
        let old = case.instances.members().filter(is_old);

        if proven > self.most_proven || case.changes.ended.iter().any(|(m, _)| is_old(&m)) {
            self.progressed = now.time;
        }
        self.most_proven = self.most_proven.max(proven);
        // The clock stands still during a drain, and runs from the signal.
        for member in old.clone() {
            match member.role {
                Lifecycle::Active => {}
                Lifecycle::Draining { .. } => self.progressed = now.time,
                Lifecycle::Stopping { at } => self.progressed = self.progressed.max(at),
            }
        }

        let Workload { run, rollout, .. } = case.workload;
        let deadline = match rollout.deadline {
            Deadline::Never => return None,
            Deadline::After(deadline) => deadline,
            Deadline::Unset => {
                let stop = old.clone().map(|member| member.run.stop_timeout).max();
                let round = run.start_timeout + rollout.settle + stop.unwrap_or(run.stop_timeout);
                round.max(MIN_UNSET_DEADLINE)
            }
        };
        let kills = old.filter_map(|member| match member.role {
            Lifecycle::Stopping { at } if member.run.stop_timeout <= deadline => {
                Some(at + member.run.stop_timeout + KILL_ALLOWANCE)
            }
            _ => None,
        });
        let last_moment = kills.fold(self.progressed + deadline, Time::max);
        now.is_due(last_moment, ChangeKind::Deadline(revision)).then_some(deadline)
    }
}
