//! A revision's release command, which has to succeed before its first instance starts.

use wakeline_model::{PersistedState, RevisionNumber, RolloutFailure, Verdict};

use super::progress::fail;
use crate::context::Context;
use crate::persisted::Persisted;

/// Returns the revision whose release command has yet to run to its end.
pub(crate) fn due(persisted: &PersistedState) -> Option<RevisionNumber> {
    let newest = persisted.newest();
    (newest.awaits_release() && newest.verdict == Verdict::Pending).then_some(newest.number)
}

/// Takes in the command's result.
pub(crate) fn observe(cx: &mut Context<'_>, persisted: &mut Persisted) {
    match &cx.inputs.release {
        Some((revision, _)) if due(persisted) != Some(*revision) => {}
        Some((_, Ok(()))) => persisted.set_released(true),
        Some((_, Err(what))) => fail(cx, persisted, RolloutFailure::Release(what.clone())),
        None => {}
    }
}
