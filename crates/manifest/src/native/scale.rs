//! `scale:` and `rollout:`

use std::time::Duration;

use wakeline_core::{Deadline, Fallback, RolloutPolicy, Scale, Signal, Trigger};

use super::keys;
use crate::field::Field;
use crate::values;

pub(super) const SCALE: &[&str] =
    &["min", "wake", "max", "idle", "downWindow", "poll", "claimTimeout", "fallback"];
pub(super) const ROLLOUT: &[&str] = &["surge", "settle", "deadline"];

const SHORTEST_POLL: Duration = Duration::from_millis(50);

pub(super) fn read(workload: Field<'_>, triggers: &[Trigger]) -> Scale {
    let mut scale = Scale::default();
    let field = workload.get("scale").map(|field| field.with_keys(keys(SCALE, &["sleep"])));
    if let Some(field) = field {
        field.set(&mut scale.min, "min", values::count);
        field.set(&mut scale.wake, "wake", values::positive_count);
        field.set(&mut scale.idle, "idle", values::duration);
        field.set(&mut scale.down_window, "downWindow", values::duration);
        field.set(&mut scale.poll, "poll", |text| match values::duration(text) {
            Ok(poll) if poll < SHORTEST_POLL => Err("the shortest is 50ms"),
            other => other,
        });
        field.set(&mut scale.claim_timeout, "claimTimeout", values::positive_duration);
        scale.fallback = field.get("fallback").and_then(fallback);
    }
    let scheduled = triggers.iter().filter_map(|trigger| match trigger.signal {
        Signal::Cron { replicas, .. } => Some(replicas),
        _ => None,
    });
    let largest_written = scheduled
        .chain(scale.fallback.map(|fallback| fallback.replicas))
        .fold(scale.floor(), u32::max);
    scale.max = field
        .and_then(|field| field.read("max", values::positive_count))
        .unwrap_or(largest_written);
    scale
}

fn fallback(field: Field<'_>) -> Option<Fallback> {
    let field = field.with_keys(keys(&["after", "replicas"], &[]));
    let after = field.read("after", values::positive).map_or(3, u32::from);
    Some(Fallback { after, replicas: field.require("replicas")?.parse(values::count)? })
}

pub(super) fn read_rollout(workload: Field<'_>, max: u32) -> RolloutPolicy {
    let mut policy = RolloutPolicy::for_max(max);
    if let Some(field) = workload.get("rollout") {
        let field = field.with_keys(keys(ROLLOUT, &[]));
        field.set(&mut policy.surge, "surge", values::count);
        field.set(&mut policy.settle, "settle", values::duration);
        field.set(&mut policy.deadline, "deadline", |text| {
            values::duration(text)
                .map(|limit| if limit.is_zero() { Deadline::Never } else { Deadline::After(limit) })
        });
    }
    policy
}
