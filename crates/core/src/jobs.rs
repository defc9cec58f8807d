//! How many jobs to start, and for which trigger. A job is never stopped to scale down.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::backoff::{self, Backoff, Waiting};
use crate::fleet::{Changes, Fleet, Health, Member, tally};
use crate::time::Now;
use crate::{
    Durable, Event, Evidence, Inputs, InstanceId, Label, Prospect, Reason, Signal, Time, Vote,
    Workload,
};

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
    depths: BTreeMap<Label, Depth>,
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

pub(crate) struct Dispatch<'a> {
    pub(crate) workload: &'a Workload,
    pub(crate) durable: &'a Durable,
    pub(crate) inputs: &'a Inputs,
    pub(crate) backoff: &'a Backoff,
    pub(crate) votes: &'a [Vote],
    pub(crate) pause: Option<u32>,
}

/// What one trigger is owed.
struct Need<'a> {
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

    pub(crate) fn forgive(&mut self) {
        (self.suspect, self.futile_rounds) = (false, 0);
    }

    pub(crate) fn poll_interval(
        &self,
        workload: &Workload,
        fleet: &Fleet,
        now: &mut Now,
    ) -> Duration {
        let expecting = fleet.staying().any(|job| self.is_waiting(job, workload, now))
            && self.depths.keys().any(|name| !includes_in_progress(workload, name));
        if expecting { workload.scale.poll.min(CLAIM_POLL) } else { workload.scale.poll }
    }

    /// Works out, from endings and from changes in depth, which jobs have taken their messages.
    pub(crate) fn account(
        &mut self,
        dispatch: &Dispatch<'_>,
        fleet: &Fleet,
        changes: &Changes,
        now: &mut Now,
    ) {
        for (job, exit) in &changes.ended {
            self.outdated_before = now.time;
            self.ended_unclaimed += u32::from(!self.claimed.remove(&job.id));
            if job.succeeded(exit) {
                match job.launched.is_none_or(|launched| now.time.since(launched) < AT_ONCE) {
                    true => self.suspect = true,
                    false => self.forgive(),
                }
            }
        }
        for job in fleet.members().filter(|job| job.is_busy()) {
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
                    self.forgive();
                }
                let fall = before.jobs.saturating_sub(depth.jobs);
                self.credit(fall, &vote.trigger, dispatch.workload, fleet, now);
            }
            depths.insert(vote.trigger.clone(), depth);
        }
        self.depths = depths;

        if self.depths.values().all(|depth| depth.read >= self.outdated_before) {
            self.ended_unclaimed = 0;
            if std::mem::take(&mut self.suspect) {
                (self.futile_rounds, self.futile_at) = (self.futile_rounds + 1, now.time);
            }
        }
    }

    /// Puts a fall in depth on the account of the jobs most likely to have caused it.
    fn credit(
        &mut self,
        fall: u32,
        trigger: &Label,
        workload: &Workload,
        fleet: &Fleet,
        now: &mut Now,
    ) {
        let by_ended = fall.min(self.ended_unclaimed);
        self.ended_unclaimed -= by_ended;
        let unclaimed = fleet.staying().filter(|job| {
            job.launched.is_some() && job.run.busy.is_none() && self.is_waiting(job, workload, now)
        });
        let mut likeliest: Vec<_> = unclaimed
            .map(|job| (job.trigger.as_ref().is_some_and(|t| t != trigger), job.id))
            .collect();
        likeliest.sort_unstable();
        self.claimed.extend(likeliest.iter().take((fall - by_ended) as usize).map(|(_, id)| id));
    }

    fn is_waiting(&self, job: &Member, workload: &Workload, now: &mut Now) -> bool {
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
        dispatch: &Dispatch<'_>,
        fleet: &mut Fleet,
        now: &mut Now,
        events: &mut Vec<Event>,
    ) -> (u32, Reason) {
        let Dispatch { workload, durable, inputs, pause, .. } = *dispatch;
        let (pool, pool_reason) = pool(dispatch);
        let replacements =
            if inputs.is_shadow { 0 } else { replace_idle(dispatch, pool, fleet, now) };
        let (scale, usable) = (&workload.scale, tally(fleet.staying()));
        let (in_pool, mut needs) = match pause {
            Some(_) => (usable, Vec::new()),
            // Jobs that say when they are busy leave the pool to do their work.
            None => (
                tally(fleet.staying().filter(|job| !job.is_busy())),
                self.needs(dispatch, pool, fleet, now),
            ),
        };
        let pool_missing = pool.saturating_sub(in_pool);
        let largest = needs.iter().max_by_key(|need| need.missing);
        let missing = largest.map_or(0, |need| need.missing).max(pool_missing);
        let room = scale.max.saturating_sub(usable);

        let loudest =
            dispatch.votes.iter().filter(|vote| vote.active).max_by_key(|vote| vote.wants);
        let waiting = tally(
            fleet
                .staying()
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
        let count = if missing > 0 { missing.min(self.allowance(dispatch, fleet, now)) } else { 0 };
        for _ in 0..count {
            // The least served trigger goes first, so that a deep queue cannot starve a short one.
            let next =
                needs.iter_mut().filter(|need| need.own_missing > 0).min_by_key(|need| need.own);
            let trigger = next.map(|need| {
                (need.own, need.own_missing) = (need.own + 1, need.own_missing - 1);
                need.vote.trigger.clone()
            });
            fleet.launch(durable.target(), trigger, inputs, now.time);
        }
        if count > 0 {
            events.push(Event::JobsStarted { count, reason: reason.clone() });
        }
        (usable + missing, reason)
    }

    fn needs<'a>(
        &self,
        dispatch: &Dispatch<'a>,
        pool: u32,
        fleet: &Fleet,
        now: &mut Now,
    ) -> Vec<Need<'a>> {
        let workload = dispatch.workload;
        let usable: Vec<_> = fleet.staying().collect();
        let waiting: Vec<_> =
            fleet.staying().filter(|job| self.is_waiting(job, workload, now)).collect();
        let need = |vote: &'a Vote| {
            let depth =
                self.depths.get(&vote.trigger).filter(|d| d.read >= self.outdated_before)?;
            let (wanted, counted) = match includes_in_progress(workload, &vote.trigger) {
                true => (pool.saturating_add(depth.jobs), &usable),
                false => (depth.jobs, &waiting),
            };
            let own = |jobs: &[&Member]| {
                tally(jobs.iter().filter(|job| job.trigger.as_ref() == Some(&vote.trigger)))
            };
            Some(Need {
                vote,
                missing: wanted.saturating_sub(tally(counted.iter())),
                own_missing: depth.jobs.saturating_sub(own(counted)),
                own: own(&usable),
            })
        };
        dispatch.votes.iter().filter(|vote| vote.active).filter_map(need).collect()
    }

    fn allowance(&self, dispatch: &Dispatch<'_>, fleet: &Fleet, now: &mut Now) -> u32 {
        // One reading, a moment away, will tell whether the last job was futile.
        let awaiting_proof = self.suspect && self.futile_rounds > 0;
        if awaiting_proof
            || dispatch.inputs.is_shadow
            || dispatch.inputs.ties.unmet.is_some()
            || !now.is_due(self.futile_at + backoff::delay(self.futile_rounds), Prospect::Retry)
        {
            return 0;
        }
        let (revision, settle) =
            (dispatch.durable.target().number, dispatch.workload.rollout.settle);
        let has_work = self.depths.values().any(|depth| depth.jobs > 0);
        let waiting = if has_work { Waiting::Messages } else { Waiting::Nobody };
        dispatch.backoff.allowance(revision, fleet, settle, waiting, now)
    }
}

/// How many jobs stand by whatever the queues hold: `min`, an open schedule's count, or a pause's.
fn pool(dispatch: &Dispatch<'_>) -> (u32, Reason) {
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
fn replace_idle(dispatch: &Dispatch<'_>, pool: u32, fleet: &mut Fleet, now: &mut Now) -> u32 {
    let Dispatch { workload: Workload { rollout, scale, .. }, durable, .. } = *dispatch;
    let (target, good) = (durable.target().number, durable.last_good().map(|good| good.number));
    // One that took a message just as it was chosen runs to completion like any other.
    fleet.take_back(u32::MAX, Member::is_busy);

    fleet.drain_where(now.time, |job| {
        let unready = matches!(job.health, Health::Unready { .. }) && !job.is_busy();
        unready && durable.is_abandoned(job.revision)
    });

    let mut old: Vec<_> =
        fleet.staying().filter(|job| job.revision != target && is_idle(job)).collect();
    old.sort_by_key(|job| Some(job.revision) == good);
    let new = || fleet.staying_of(target).filter(|job| !job.is_busy());
    let proven = tally(new().filter(|job| job.ready_for(rollout.settle, now)));
    let in_progress =
        tally(new()) - proven + tally(fleet.members().filter(|job| !job.is_staying()));
    let kept = tally(old.iter()).min(pool.saturating_sub(proven));
    let mut leaving = tally(old.iter()) - kept;

    let replacements =
        kept.saturating_sub(tally(new()) - proven).min(rollout.surge.saturating_sub(in_progress));
    // With no room for a replacement, one leaves first.
    let has_room = rollout.surge > 0 && tally(fleet.staying()) < scale.max;
    if !has_room && kept > 0 && leaving + in_progress == 0 {
        leaving = 1;
    }
    for id in old.iter().take(leaving as usize).map(|job| job.id).collect::<Vec<_>>() {
        fleet.drain(id, now.time);
    }
    if has_room { replacements } else { 0 }
}

/// For a workload that is closing. A job that says when it is at work drains as a worker does, and
/// one that is still waiting for a place is cancelled. Any other may be at work until it ends.
pub(crate) fn wind_down(fleet: &mut Fleet, now: &mut Now) {
    let mut is_unplaced = |job: &Member| match job.health {
        Health::Unready { since } => job.launched.is_none() && now.passed(since + LAUNCH_LAG),
        Health::Unknown | Health::Ready { .. } => false,
    };
    let can_leave = fleet.staying().filter(|job| job.run.busy.is_some() || is_unplaced(job));
    for id in can_leave.map(|job| job.id).collect::<Vec<_>>() {
        fleet.drain(id, now.time);
    }
}

pub(crate) fn is_idle(job: &Member) -> bool {
    job.health != Health::Unknown && job.activity.is_some_and(|activity| !activity.busy)
}

fn includes_in_progress(workload: &Workload, name: &Label) -> bool {
    workload.triggers.iter().any(|trigger| {
        trigger.name == *name
            && matches!(&trigger.signal, Signal::Polled(polled) if polled.includes_in_progress)
    })
}
