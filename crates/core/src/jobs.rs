//! How many jobs to start, and for which trigger. A job is never stopped to scale down.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use wakeline_model::{
    ChangeKind, Event, Evidence, Ident, Inputs, InstanceId, PersistedState, Reason, Signal, Time,
    Vote, Workload,
};

use crate::backoff::{self, Backoff, Urgency};
use crate::deadlines::Deadlines;
use crate::instances::{Changes, Health, InstanceSet, TrackedInstance, count_u32};

/// A job that succeeds sooner than this may have found nothing to do.
const AT_ONCE: Duration = Duration::from_secs(1);
/// While a job is expected to take a message, the depth is read at least this often.
const CLAIM_POLL: Duration = Duration::from_secs(1);

/// A job may be running for this long before its engine shows that.
const LAUNCH_LAG: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub(crate) struct Jobs {
    /// The jobs that have been seen to take their messages.
    claimed: BTreeSet<InstanceId>,
    /// Jobs that ended before that was seen, to which the next fall in depth is owed first.
    ended_unclaimed: u32,
    depths: BTreeMap<Ident, Depth>,
    /// A depth that was read before this may count work that a job has since taken or finished.
    pub(crate) outdated_before: Time,
    /// Whether a job has ended at once, and no reading has yet shown if it did any work.
    suspect: bool,
    /// Whether jobs were wanted at the last decision, started or not.
    pub(crate) are_missing: bool,
    futile_rounds: u32,
    futile_at: Time,
}

#[derive(Clone, Copy, Debug)]
struct Depth {
    read: Time,
    value: f64,
    jobs: u32,
}

pub(crate) struct JobContext<'a> {
    pub(crate) workload: &'a Workload,
    pub(crate) persisted: &'a PersistedState,
    pub(crate) inputs: &'a Inputs,
    pub(crate) backoff: &'a Backoff,
    pub(crate) votes: &'a [Vote],
    pub(crate) pause: Option<u32>,
}

/// What one trigger is owed.
struct Deficit<'a> {
    vote: &'a Vote,
    /// Jobs to start, counting every job that could take its messages.
    missing: u32,
    /// Jobs to start, counting only those that were started for it.
    own_missing: u32,
    own: u32,
}

impl Jobs {
    pub(crate) fn is_futile(&self) -> bool {
        self.futile_rounds > 1
    }

    pub(crate) fn reset_backoff(&mut self) {
        self.suspect = false;
        self.futile_rounds = 0;
    }

    pub(crate) fn poll_interval(
        &self,
        workload: &Workload,
        instances: &InstanceSet,
        now: &mut Deadlines,
    ) -> Duration {
        let expecting = instances.active().any(|job| self.is_waiting(job, workload, now))
            && self.depths.keys().any(|name| !includes_in_progress(workload, name));
        if expecting { workload.scale.poll.min(CLAIM_POLL) } else { workload.scale.poll }
    }

    /// Works out, from endings and from changes in depth, which jobs have taken their messages.
    pub(crate) fn account(
        &mut self,
        dispatch: &JobContext<'_>,
        instances: &InstanceSet,
        changes: &Changes,
        now: &mut Deadlines,
    ) {
        for (job, exit) in &changes.ended {
            self.outdated_before = now.time;
            self.ended_unclaimed += u32::from(!self.claimed.remove(&job.id));
            if job.succeeded(exit) {
                if job.launched.is_none_or(|launched| now.time.since(launched) < AT_ONCE) {
                    self.suspect = true
                } else {
                    self.reset_backoff()
                }
            }
        }
        for job in instances.members().filter(|job| job.is_busy()) {
            if self.claimed.insert(job.id) {
                self.outdated_before = now.time;
            }
        }

        let mut depths = BTreeMap::new();
        for vote in dispatch.votes {
            let reading = dispatch.inputs.readings.get(&vote.trigger);
            let (Evidence::Value { value, .. }, Some(reading)) = (&vote.evidence, reading) else {
                continue;
            };
            let depth = Depth { read: reading.began, value: *value, jobs: vote.wants.unwrap_or(0) };
            if let Some(before) = self.depths.get(&vote.trigger).copied() {
                if before.value != depth.value {
                    self.reset_backoff();
                }
                let fall = before.jobs.saturating_sub(depth.jobs);
                self.credit(fall, &vote.trigger, dispatch.workload, instances, now);
            }
            depths.insert(vote.trigger.clone(), depth);
        }
        self.depths = depths;

        if self.depths.values().all(|depth| depth.read >= self.outdated_before) {
            self.ended_unclaimed = 0;
            if std::mem::take(&mut self.suspect) {
                self.futile_rounds += 1;
                self.futile_at = now.time;
            }
        }
    }

    /// Puts a fall in depth on the account of the jobs most likely to have caused it.
    fn credit(
        &mut self,
        fall: u32,
        trigger: &Ident,
        workload: &Workload,
        instances: &InstanceSet,
        now: &mut Deadlines,
    ) {
        let by_ended = fall.min(self.ended_unclaimed);
        self.ended_unclaimed -= by_ended;
        let unclaimed = instances.active().filter(|job| {
            job.launched.is_some() && job.run.busy.is_none() && self.is_waiting(job, workload, now)
        });
        let mut likeliest: Vec<_> = unclaimed
            .map(|job| (job.trigger.as_ref().is_some_and(|t| t != trigger), job.id))
            .collect();
        likeliest.sort_unstable();
        self.claimed.extend(likeliest.iter().take((fall - by_ended) as usize).map(|(_, id)| id));
    }

    fn is_waiting(&self, job: &TrackedInstance, workload: &Workload, now: &mut Deadlines) -> bool {
        match job.run.busy {
            Some(_) => !job.is_busy(),
            None => {
                !self.claimed.contains(&job.id) && !job.ready_for(workload.scale.claim_timeout, now)
            }
        }
    }

    /// Starts the jobs that are missing, and returns how many are wanted in all, and why.
    pub(crate) fn dispatch(
        &mut self,
        dispatch: &JobContext<'_>,
        instances: &mut InstanceSet,
        now: &mut Deadlines,
        events: &mut Vec<Event>,
    ) -> (u32, Reason) {
        let JobContext { workload, persisted, inputs, pause, .. } = *dispatch;
        let (pool, pool_reason) = pool(dispatch);
        let replacements =
            if inputs.is_shadow { 0 } else { replace_idle(dispatch, pool, instances, now) };
        let scale = &workload.scale;
        let usable = count_u32(instances.active());
        let (in_pool, mut needs) = match pause {
            Some(_) => (usable, Vec::new()),
            // Jobs that say when they are busy leave the pool to do their work.
            None => (
                count_u32(instances.active().filter(|job| !job.is_busy())),
                self.needs(dispatch, pool, instances, now),
            ),
        };
        let pool_missing = pool.saturating_sub(in_pool);
        let largest = needs.iter().max_by_key(|need| need.missing);
        let missing = largest.map_or(0, |need| need.missing).max(pool_missing);
        let room = scale.max.saturating_sub(usable);

        let loudest =
            dispatch.votes.iter().filter(|vote| vote.active).max_by_key(|vote| vote.wants);
        let waiting = count_u32(
            instances
                .active()
                .filter(|job| job.run.busy.is_none() && self.is_waiting(job, workload, now)),
        );
        let reason = match largest.map(|need| need.vote).or(loudest) {
            _ if pause.is_some() || (missing > 0 && missing == pool_missing) => pool_reason,
            Some(vote) if missing > room => Reason::Capped { vote: vote.clone(), max: scale.max },
            Some(vote)
                if missing == 0
                    && waiting > 0
                    && !includes_in_progress(workload, &vote.trigger) =>
            {
                Reason::Awaiting { vote: vote.clone(), waiting }
            }
            Some(vote) => Reason::Vote(vote.clone()),
            None if usable > pool => Reason::Working(usable),
            None => pool_reason,
        };

        let missing = missing.max(replacements).min(room);
        self.are_missing = missing > 0;
        let count =
            if missing > 0 { missing.min(self.allowance(dispatch, instances, now)) } else { 0 };
        for _ in 0..count {
            // The least served trigger goes first, so that a deep queue cannot starve a short one.
            let next =
                needs.iter_mut().filter(|need| need.own_missing > 0).min_by_key(|need| need.own);
            let trigger = next.map(|need| {
                (need.own, need.own_missing) = (need.own + 1, need.own_missing - 1);
                need.vote.trigger.clone()
            });
            instances.launch(persisted.target(), trigger, inputs, now.time);
        }
        if count > 0 {
            events.push(Event::JobsStarted { count, reason: reason.clone() });
        }
        (usable + missing, reason)
    }

    fn needs<'a>(
        &self,
        dispatch: &JobContext<'a>,
        pool: u32,
        instances: &InstanceSet,
        now: &mut Deadlines,
    ) -> Vec<Deficit<'a>> {
        let workload = dispatch.workload;
        let usable: Vec<_> = instances.active().collect();
        let waiting: Vec<_> =
            instances.active().filter(|job| self.is_waiting(job, workload, now)).collect();
        let need = |vote: &'a Vote| {
            let depth =
                self.depths.get(&vote.trigger).filter(|d| d.read >= self.outdated_before)?;
            let (wanted, counted) = if includes_in_progress(workload, &vote.trigger) {
                (pool.saturating_add(depth.jobs), &usable)
            } else {
                (depth.jobs, &waiting)
            };
            let own = |jobs: &[&TrackedInstance]| {
                count_u32(jobs.iter().filter(|job| job.trigger.as_ref() == Some(&vote.trigger)))
            };
            Some(Deficit {
                vote,
                missing: wanted.saturating_sub(count_u32(counted.iter())),
                own_missing: depth.jobs.saturating_sub(own(counted)),
                own: own(&usable),
            })
        };
        dispatch.votes.iter().filter(|vote| vote.active).filter_map(need).collect()
    }

    fn allowance(
        &self,
        dispatch: &JobContext<'_>,
        instances: &InstanceSet,
        now: &mut Deadlines,
    ) -> u32 {
        // One reading, a moment away, will tell whether the last job was futile.
        let awaiting_proof = self.suspect && self.futile_rounds > 0;
        if awaiting_proof
            || dispatch.inputs.is_shadow
            || dispatch.inputs.dependencies.unmet.is_some()
            || !now.is_due(self.futile_at + backoff::delay(self.futile_rounds), ChangeKind::Retry)
        {
            return 0;
        }
        let revision = dispatch.persisted.target().number;
        let settle = dispatch.workload.rollout.settle;
        let has_work = self.depths.values().any(|depth| depth.jobs > 0);
        let waiting = if has_work { Urgency::Messages } else { Urgency::Nobody };
        dispatch.backoff.allowance(revision, instances, settle, waiting, now)
    }
}

/// How many jobs stand by whatever the queues hold: `min`, an open schedule's count, or a pause's.
fn pool(dispatch: &JobContext<'_>) -> (u32, Reason) {
    let min = dispatch.workload.scale.min;
    let windows =
        dispatch.votes.iter().filter(|vote| matches!(vote.evidence, Evidence::Window { .. }));
    let window =
        windows.filter_map(|vote| Some((vote.wants?, vote))).max_by_key(|(wants, _)| *wants);
    match (dispatch.pause, window) {
        (Some(count), _) => (count, Reason::Paused(count)),
        (None, Some((wants, vote))) if wants > min => (wants, Reason::Vote(vote.clone())),
        (None, _) if min > 0 => (min, Reason::Minimum(min)),
        (None, _) => (0, Reason::Unused),
    }
}

/// Retires the idle jobs of other revisions as their replacements prove themselves, and returns how
/// many replacements to start.
fn replace_idle(
    dispatch: &JobContext<'_>,
    pool: u32,
    instances: &mut InstanceSet,
    now: &mut Deadlines,
) -> u32 {
    let JobContext { workload: Workload { rollout, scale, .. }, persisted, .. } = *dispatch;
    let target = persisted.target().number;
    let good = persisted.last_good().map(|good| good.number);
    // One that took a message just as it was chosen runs to completion like any other.
    instances.cancel_drain(u32::MAX, TrackedInstance::is_busy);

    instances.drain_where(now.time, |job| {
        let unready = matches!(job.health, Health::Unready { .. }) && !job.is_busy();
        unready && persisted.is_abandoned(job.revision)
    });

    let mut old: Vec<_> =
        instances.active().filter(|job| job.revision != target && is_idle(job)).collect();
    old.sort_by_key(|job| Some(job.revision) == good);
    let new = || instances.active_of(target).filter(|job| !job.is_busy());
    let proven = count_u32(new().filter(|job| job.ready_for(rollout.settle, now)));
    let in_progress =
        count_u32(new()) - proven + count_u32(instances.members().filter(|job| !job.is_active()));
    let kept = count_u32(old.iter()).min(pool.saturating_sub(proven));
    let mut leaving = count_u32(old.iter()) - kept;

    let replacements = kept
        .saturating_sub(count_u32(new()) - proven)
        .min(rollout.surge.saturating_sub(in_progress));
    // With no room for a replacement, one leaves first.
    let has_room = rollout.surge > 0 && count_u32(instances.active()) < scale.max;
    if !has_room && kept > 0 && leaving + in_progress == 0 {
        leaving = 1;
    }
    for id in old.iter().take(leaving as usize).map(|job| job.id).collect::<Vec<_>>() {
        instances.drain(id, now.time);
    }
    if has_room { replacements } else { 0 }
}

/// For a workload that is closing. A job that says when it is at work drains as a worker does, and
/// one that is still waiting for a place is cancelled. Any other may be at work until it ends.
pub(crate) fn wind_down(instances: &mut InstanceSet, now: &mut Deadlines) {
    let mut is_unplaced = |job: &TrackedInstance| match job.health {
        Health::Unready { since } => job.launched.is_none() && now.passed(since + LAUNCH_LAG),
        Health::Unknown | Health::Ready { .. } => false,
    };
    let can_leave = instances.active().filter(|job| job.run.busy.is_some() || is_unplaced(job));
    for id in can_leave.map(|job| job.id).collect::<Vec<_>>() {
        instances.drain(id, now.time);
    }
}

pub(crate) fn is_idle(job: &TrackedInstance) -> bool {
    job.health != Health::Unknown && job.activity.is_some_and(|activity| !activity.busy)
}

fn includes_in_progress(workload: &Workload, name: &Ident) -> bool {
    workload.triggers.iter().any(|trigger| {
        trigger.name == *name
            && matches!(&trigger.signal, Signal::Polled(polled) if polled.includes_in_progress)
    })
}
