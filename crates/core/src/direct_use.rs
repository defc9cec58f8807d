//! Use that goes around the gateway: the users that the engine names, and the connections that are
//! not Wakeline's own.

use std::sync::Arc;
use std::time::Duration;

use wakeline_model::{AwakeCause, Condition, ConnectionSample, Time};

use crate::context::Context;

/// Connections are counted this many times in each idle time, within the two bounds below.
const SAMPLES_PER_IDLE: u32 = 4;
const MIN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_secs(30);
/// A workload goes to sleep only on a count that has come within this time.
const FRESH_FOR: Duration = Duration::from_secs(1);

const UNNAMED_CALLER: &str = "a caller";

/// Returns the users that the engine reports, as far as they count for a workload that has this
/// desired count.
pub(crate) fn users<'a>(cx: &Context<'a>, desired: u32) -> impl Iterator<Item = AwakeCause> + 'a {
    let observed = cx.inputs.observed.as_ref().filter(|_| !cx.workload.scale.ignores_direct_use);
    let users = observed.into_iter().flat_map(|observed| &observed.direct_users);
    let counted = users.filter(move |user| user.wakes || desired > 0);
    counted.map(|user| AwakeCause::Direct(Arc::clone(&user.description)))
}

/// Returns whether connections can keep the workload awake.
pub(crate) fn counts_connections(cx: &Context<'_>) -> bool {
    let scale = &cx.workload.scale;
    let may_sleep = scale.min == 0 && !scale.always_awake && !scale.ignores_direct_use;
    may_sleep && cx.inputs.observed.as_ref().is_some_and(|observed| observed.counts_connections)
}

/// Finds the connections that are not Wakeline's own, from one sample to the next.
#[derive(Debug, Default)]
pub(crate) struct ConnectionWatch {
    /// The time of the newest sample that has been taken in.
    seen: Time,
    /// The last sample since the workload woke, and when it came.
    last: Option<(Arc<ConnectionSample>, Time)>,
    /// Whether another user may have connected since the last sample: a workload that needs this
    /// one, or the Wakeline that this one has replaced.
    has_known_caller: bool,
    /// The caller that the last sample showed.
    caller: Option<Arc<str>>,
    /// The last caller, and whether it has called since the workload woke.
    bypassed_by: Option<(Arc<str>, bool)>,
    is_sample_due: bool,
}

impl ConnectionWatch {
    /// Takes in a new sample, and asks for the next while nothing among `other_uses` keeps the
    /// workload awake. Returns the use that the samples show.
    pub(crate) fn update(
        &mut self,
        cx: &mut Context<'_>,
        other_uses: &[AwakeCause],
    ) -> Option<AwakeCause> {
        // The other members of a group run for as long as this one does, and may call it.
        self.has_known_caller |= !other_uses.is_empty() || !cx.workload.groups.is_empty();
        if let Some(sample) = cx.inputs.connections.as_ref().filter(|new| new.at > self.seen) {
            self.take_in(sample, cx.now.time);
        }
        let interval =
            (cx.workload.scale.idle / SAMPLES_PER_IDLE).clamp(MIN_INTERVAL, MAX_INTERVAL);
        self.is_sample_due = other_uses.is_empty()
            && self.last.as_ref().is_none_or(|(_, came)| cx.now.passed(*came + interval));
        let caller = self.caller.as_ref()?;
        Some(AwakeCause::Direct(format!("{caller}, which goes around the gateway").into()))
    }

    fn take_in(&mut self, sample: &Arc<ConnectionSample>, now: Time) {
        let has_known_caller = std::mem::take(&mut self.has_known_caller);
        let earlier = self.last.replace((Arc::clone(sample), now)).filter(|_| !has_known_caller);
        self.seen = sample.at;
        self.caller = find_caller(earlier.as_ref().map(|(earlier, _)| &**earlier), sample);
        if let Some(caller) = self.caller.clone().filter(|_| !has_known_caller) {
            self.bypassed_by = Some((caller, true));
        }
    }

    /// Returns whether the last sample is recent enough to go to sleep on. If not, it asks for one.
    pub(crate) fn allows_sleep(&mut self, now: Time) -> bool {
        let is_fresh = self.last.as_ref().is_some_and(|(_, came)| now.since(*came) < FRESH_FOR);
        self.is_sample_due = !is_fresh;
        is_fresh
    }

    /// Forgets the samples of a workload that is not awake. A caller stays in the status until a
    /// whole time awake has passed without it.
    pub(crate) fn rest(&mut self, now: Time) {
        let was_awake = self.last.is_some();
        let bypassed_by = self.bypassed_by.take().filter(|(_, is_new)| *is_new || !was_awake);
        let bypassed_by = bypassed_by.map(|(caller, _)| (caller, false));
        *self = Self { seen: now, bypassed_by, ..Self::default() };
    }

    pub(crate) fn is_sample_due(&self) -> bool {
        self.is_sample_due
    }

    pub(crate) fn condition(&self) -> Option<Condition> {
        if let Some(Err(why)) = self.last.as_ref().map(|(sample, _)| &sample.instances) {
            return Some(Condition::ConnectionsUnknown(Arc::clone(why)));
        }
        self.bypassed_by.as_ref().map(|(caller, _)| Condition::Bypassed(Arc::clone(caller)))
    }
}

/// Names a caller if the instances have, or since `earlier` have had, more connections than can be
/// Wakeline's own.
fn find_caller(earlier: Option<&ConnectionSample>, sample: &ConnectionSample) -> Option<Arc<str>> {
    let instances = sample.instances.as_ref().ok()?;
    let own_since = |then: &ConnectionSample| sample.own_opened.saturating_sub(then.own_closed);
    let accepted_since = |then: &ConnectionSample| -> u64 {
        let rises = then.instances.iter().flatten().filter_map(|(id, before)| {
            u64::try_from(instances.get(id)?.accepted - before.accepted).ok()
        });
        rises.sum()
    };
    let open: u64 = instances.values().map(|connections| connections.open).sum();
    let has_caller = open > own_since(sample)
        || earlier.is_some_and(|earlier| accepted_since(earlier) > own_since(earlier));
    let peer = instances.values().find_map(|connections| connections.peer.clone());
    has_caller.then(|| peer.unwrap_or_else(|| UNNAMED_CALLER.into()))
}
