//! The vote of a cron trigger.

use std::time::Duration;

use wakeline_model::{ChangeKind, CronWindow, Evidence, Ident, Time, Vote, Window};

use crate::deadlines::Deadlines;

/// The calendar can jump, as when a laptop resumes, so no schedule is trusted for longer.
const CALENDAR_CHECK: Duration = Duration::from_mins(1);

/// A schedule's state, kept until its next edge because searching the calendar is slow.
#[derive(Debug)]
pub(super) struct CachedWindow {
    schedule: CronWindow,
    from: Time,
    window: Window,
}

impl CachedWindow {
    pub(super) fn new(schedule: &CronWindow, wall: Time) -> Self {
        Self { schedule: schedule.clone(), from: wall, window: schedule.window(wall) }
    }

    pub(super) fn is_valid(&self, schedule: &CronWindow, wall: Time) -> bool {
        self.schedule == *schedule
            && self.from <= wall
            && self.window.edge.is_none_or(|edge| wall < edge.at)
    }

    pub(super) fn vote(
        &self,
        name: &Ident,
        replicas: u32,
        wall: Time,
        now: &mut Deadlines,
    ) -> Vote {
        let Window { open, edge } = self.window;
        let left = edge.map_or(Duration::MAX, |edge| edge.at.since(wall));
        now.requeue_after(left.min(CALENDAR_CHECK));
        if edge.is_some() {
            let trigger = name.clone();
            let what = if open {
                ChangeKind::Closes(trigger)
            } else {
                ChangeKind::Opens { trigger, wants: replicas }
            };
            now.announce(now.time + left, what);
        }
        let until = edge.map(|edge| edge.local);
        let within_a_day = left < Duration::from_hours(24);
        Vote {
            trigger: name.clone(),
            evidence: Evidence::Window { open, until, within_a_day },
            wants: Some(if open { replicas } else { 0 }),
            active: open,
        }
    }
}
