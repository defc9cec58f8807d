//! The instances that a platform will stop when the count is lowered.

use std::time::Duration;

use wakeline_model::{Event, Inputs, InstanceId, Workload};

use super::{Health, InstanceSet, Lifecycle};
use crate::deadlines::Deadlines;

/// One that the platform has not begun to stop this long after the order is not going to be stopped.
const REPRIEVE_AFTER: Duration = Duration::from_secs(2);

impl InstanceSet {
    /// How much would be lost by stopping it. One that has been chosen stays chosen.
    pub(crate) fn keep_priority(&self, id: InstanceId, inputs: &Inputs) -> impl Ord + use<> {
        let in_flight = inputs.demand.instances.get(&id).map_or(0, |load| load.in_flight);
        self.members.get(&id).map(|member| {
            let is_given_up = matches!(member.role, Lifecycle::Stopping { .. });
            (!is_given_up, member.is_active(), member.is_ready(), member.is_busy(), in_flight)
        })
    }

    /// Drains `victims`, and takes back any other that the platform still means to keep.
    pub(crate) fn drain_only(&mut self, victims: &[InstanceId], now: &mut Deadlines) {
        for member in self.members.values_mut().filter(|member| member.is_platform_managed) {
            member.role = match (member.role, victims.contains(&member.id)) {
                (Lifecycle::Active, true) => Lifecycle::Draining { since: now.time },
                (Lifecycle::Draining { .. }, false) => Lifecycle::Active,
                (Lifecycle::Stopping { at }, false) if now.passed(at + REPRIEVE_AFTER) => {
                    member.health = Health::Unready { since: now.time };
                    Lifecycle::Active
                }
                (role, _) => role,
            };
        }
    }

    pub(crate) fn have_drained(
        &self,
        victims: &[InstanceId],
        workload: &Workload,
        inputs: &Inputs,
        now: &mut Deadlines,
    ) -> bool {
        victims.iter().filter_map(|id| self.members.get(id)).all(|member| match member.role {
            Lifecycle::Draining { since } => {
                member.is_drained(since, inputs)
                    || member.drain_deadline(since, workload).is_some_and(|at| now.passed(at))
            }
            Lifecycle::Active | Lifecycle::Stopping { .. } => true,
        })
    }

    /// For the order that lowers the count. From then on they may be stopped at any moment.
    pub(crate) fn mark_stopping(
        &mut self,
        victims: &[InstanceId],
        inputs: &Inputs,
        now: &Deadlines,
        events: &mut Vec<Event>,
    ) {
        for member in self.members.values_mut().filter(|member| victims.contains(&member.id)) {
            if matches!(member.role, Lifecycle::Draining { since } if !member.is_drained(since, inputs))
            {
                events.push(Event::DrainTimedOut(member.id));
            }
            member.role = Lifecycle::Stopping { at: now.time };
        }
    }
}
