//! What `--wait` waits for: a rollout, or a ready instance.

use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use wakeline_model::{Kind, State};

use super::client::{POLL_INTERVAL, WorkloadClient};
use crate::admin::wire::{self, Deployment, DeploymentState, Explanation, Verdict};
use crate::output::say;

/// How long the engine may fail to answer before the wait is given up.
const MAX_SILENCE: Duration = Duration::from_mins(1);

/// Prints each step of progress. The rollout's own deadline bounds the wait.
pub(super) async fn await_rollout(handle: &WorkloadClient, number: u32) -> anyhow::Result<()> {
    let id = &handle.id;
    let mut last_line = String::new();
    loop {
        // In this order, so that a rollout which ends in between is not taken for one never begun.
        let now = handle.explain().await?;
        let history = handle.history().await?;
        if !history.versions.is_empty() && now.workload.kind == Kind::Service {
            return await_own_deployment(handle).await;
        }
        let is_settled = !now.is_unheard
            && now
                .deployment
                .is_none_or(|deployment| deployment.state != DeploymentState::RollingOut);
        let revision = history.revisions.into_iter().find(|revision| revision.revision == number);
        match revision.map(|revision| (revision.verdict, revision.failure)) {
            Some((Verdict::Good, _)) if is_settled => {
                return Ok(say!("{id}: revision {number} is rolled out")?);
            }
            Some((Verdict::Failed, why)) => {
                bail!(
                    "{id}: revision {number} failed: {}; see `wakeline logs {id}`",
                    why.unwrap_or_default()
                )
            }
            Some((Verdict::Replaced, _)) | None => {
                bail!("{id}: revision {number} was replaced by a newer one")
            }
            Some((Verdict::Pending | Verdict::Good, _)) => {}
        }
        let wire::Workload { state, kind, starting, desired, .. } = now.workload;
        match now.rollout {
            Some(wire::Rollout { proven, wanted, old, .. }) => {
                let line = format!(
                    "{id}: revision {number}: {proven} of {wanted} proven, {starting} starting, {old} old"
                );
                if line != last_line {
                    say!("{line}")?;
                    last_line = line;
                }
            }
            None if state == State::Paused && desired == 0 => {
                bail!("{id} is paused at 0, so revision {number} is untried")
            }
            // Running a job only to try it could do real work twice.
            None if kind == Kind::Job && now.instances.iter().all(|job| job.revision != number) => {
                return Ok(say!("{id}: the next job will use revision {number}")?);
            }
            None => {}
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// On a cluster it must be the version of this moment that gets ready, and so its rollout must end.
pub(super) async fn await_readiness(handle: &WorkloadClient, wait: bool) -> anyhow::Result<()> {
    let id = &handle.id;
    let mut first_spec = None;
    let mut last_line = None;
    let mut last_heard = Instant::now();
    loop {
        let Explanation { workload, deployment, is_unheard, .. } = handle.explain().await?;
        if !is_unheard {
            last_heard = Instant::now();
        }
        ensure!(last_heard.elapsed() < MAX_SILENCE, "{id}: {}", workload.reason);
        let mut is_settled = !is_unheard;
        if let Some(Deployment { spec, state, detail, .. }) = deployment.filter(|_| wait) {
            ensure!(
                *first_spec.get_or_insert(spec.clone()) == spec,
                "{id}: its version was reverted or replaced before it was ready"
            );
            ensure!(state != DeploymentState::Failed, "{id}: {}", workload.reason);
            is_settled &= state == DeploymentState::Settled;
            if let Some(what) = detail.filter(|detail| {
                !is_settled && last_line.replace(detail.clone()).as_ref() != Some(detail)
            }) {
                say!("{id}: waiting for {what}")?;
            }
        }
        match workload.state {
            State::Failing => bail!("{id}: {}", workload.reason),
            // It would have been forgiven its failures if it had served.
            State::Asleep if wait && is_settled && workload.failed > 0 => {
                bail!("{id} went back to sleep, and never got ready")
            }
            State::Paused if workload.desired == 0 => bail!("{id}: {}", workload.reason),
            state if wait && (state == State::Waking || !is_settled) => {
                tokio::time::sleep(POLL_INTERVAL).await
            }
            state => return Ok(say!("{id} is {}", state.name())?),
        }
    }
}

/// For an adopted workload on a cluster. One that sleeps is woken, to try it.
pub(super) async fn await_own_deployment(handle: &WorkloadClient) -> anyhow::Result<()> {
    if handle.explain().await?.workload.state != State::Paused {
        handle.control("wake").await?;
    }
    await_readiness(handle, true).await
}
