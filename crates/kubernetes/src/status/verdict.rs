//! The health of the workload that one of KEDA's objects belongs to.

use wakeline_model::DocumentId;

use crate::cache::{Health, OwnedGroup, WorkloadEntry, truncate_message};
use crate::client::{Key, Kind};
use crate::state::ClusterState;

pub(super) struct Verdict<'a> {
    pub(super) health: Health,
    pub(super) message: String,
    pub(super) entry: Option<&'a WorkloadEntry>,
}

impl<'a> Verdict<'a> {
    /// Returns `None` for an object that is not Wakeline's, or has not been admitted and decided on
    /// yet.
    pub(super) fn of_object(state: &'a ClusterState, key: &Key) -> Option<Self> {
        if let Some((document, group)) = state.groups.containing(key).next() {
            return Self::of_group(state, document, group);
        }
        let message = if let Some(older) = state.groups.duplicates.get(key) {
            format!("{older} has the same target, and is older [two-scalers]")
        } else if key.kind == Kind::InterceptorRoute {
            "no ScaledObject names it, so it routes nothing".into()
        } else {
            return None;
        };
        Some(Self { health: Health::Refused, message, entry: None })
    }

    fn of_group(
        state: &'a ClusterState,
        document: &DocumentId,
        group: &OwnedGroup,
    ) -> Option<Self> {
        let admission = state.admissions.get(document)?;
        let target = state.objects.keda(&group.primary)?.config.target.as_ref();
        let owner = target.map_or(&group.primary, |(key, _)| key);
        let entry = state
            .workloads
            .of_owner(owner)
            .find(|entry| entry.document().is_some_and(|id| **id == *document));
        let summary = entry.and_then(|entry| entry.summary.as_ref());
        let mut parts = admission.findings.clone();
        let health = if admission.is_accepted {
            let summary = summary?;
            if !summary.conditions.is_empty() {
                parts.insert(0, summary.conditions.clone());
            }
            summary.health
        } else {
            if summary.is_some() {
                parts.push("the last version that was accepted is still in effect".into());
            }
            Health::Refused
        };
        let message = if parts.is_empty() { "Wakeline scales it".into() } else { parts.join("; ") };
        Some(Self { health, message: truncate_message(message), entry })
    }
}
