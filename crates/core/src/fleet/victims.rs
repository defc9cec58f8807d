//! The instances that a platform will stop when the count is lowered.

use std::time::Duration;

use super::{Fleet, Health, Role};
use crate::time::Now;
use crate::{Event, Inputs, InstanceId, Workload};

/// One that the platform has not begun to stop this long after the order is not going to be stopped.
const REPRIEVE_AFTER: Duration = Duration::from_secs(2);

impl Fleet {
    /// How much would be lost by stopping it. One that has been chosen stays chosen.
    pub(crate) fn worth(&self, id: InstanceId, inputs: &Inputs) -> impl Ord + use<> {
        let in_flight = inputs.demand.instances.get(&id).map_or(0, |load| load.in_flight);
        self.members.get(&id).map(|member| {
            let is_given_up = matches!(member.role, Role::Signalled { .. });
            (!is_given_up, member.is_staying(), member.is_ready(), member.is_busy(), in_flight)
        })
    }

    /// Drains `victims`, and takes back any other that the platform still means to keep.
    pub(crate) fn drain_only(&mut self, victims: &[InstanceId], now: &mut Now) {
        for member in self.members.values_mut().filter(|member| member.is_platforms) {
            member.role = match (member.role, victims.contains(&member.id)) {
                (Role::Staying, true) => Role::Draining { since: now.time },
                (Role::Draining { .. }, false) => Role::Staying,
                (Role::Signalled { at }, false) if now.passed(at + REPRIEVE_AFTER) => {
                    member.health = Health::Unready { since: now.time };
                    Role::Staying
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
        now: &mut Now,
    ) -> bool {
        victims.iter().filter_map(|id| self.members.get(id)).all(|member| match member.role {
            Role::Draining { since } => {
                member.is_drained(since, inputs)
                    || member.drain_deadline(since, workload).is_some_and(|at| now.passed(at))
            }
            Role::Staying | Role::Signalled { .. } => true,
        })
    }

    /// For the order that lowers the count. From then on they may be stopped at any moment.
    pub(crate) fn give_up(
        &mut self,
        victims: &[InstanceId],
        inputs: &Inputs,
        now: &Now,
        events: &mut Vec<Event>,
    ) {
        for member in self.members.values_mut().filter(|member| victims.contains(&member.id)) {
            if matches!(member.role, Role::Draining { since } if !member.is_drained(since, inputs))
            {
                events.push(Event::DrainTimedOut(member.id));
            }
            member.role = Role::Signalled { at: now.time };
        }
    }
}
