//! The verbs that change one workload.

use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use http::Method;
use wakeline_model::{Kind, State};

use super::apply::{ASK_EVERY, await_rollout};
use super::client::Handle;
use super::say;
use crate::admin::wire::{Deployment, DeploymentState, Explanation, Steered};

/// Of the engine, while `--wait` waits.
const MAX_SILENCE: Duration = Duration::from_mins(1);

pub(super) async fn delete(handle: &Handle, now: bool) -> anyhow::Result<()> {
    let before = handle.explain().await.ok();
    let is_adopted = before
        .as_ref()
        .is_some_and(|before| before.adopts.is_some() && before.workload.kind == Kind::Service);
    let query = if now { "?now=true" } else { "" };
    handle.client.call(Method::DELETE, &handle.path(query), Vec::new()).await?;
    let effect = match handle.explain().await.ok().and_then(|after| after.work_left) {
        _ if is_adopted => "what it adopted is left running".to_owned(),
        _ if now => "its instances are told to stop".to_owned(),
        Some(work) => format!("{work}; `wakeline delete --now {}` ends that", handle.id),
        None => "its instances drain and stop".to_owned(),
    };
    Ok(say!("{} is deleted; {effect}", handle.id)?)
}

pub(super) async fn wake(handle: &Handle, wait: bool) -> anyhow::Result<()> {
    handle.steer("wake").await?;
    await_readiness(handle, wait).await
}

/// On a cluster it must be the version of this moment that gets ready, and so its rollout must end.
pub(super) async fn await_readiness(handle: &Handle, wait: bool) -> anyhow::Result<()> {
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
                tokio::time::sleep(ASK_EVERY).await
            }
            state => return Ok(say!("{id} is {}", state.name())?),
        }
    }
}

/// For the verbs that make a revision.
pub(super) async fn revise(handle: &Handle, verb: &str, wait: bool) -> anyhow::Result<()> {
    let Steered { revision, reverted_to } = handle.steer(verb).await?;
    if let Some(version) = reverted_to {
        say!("{} goes back to version {version}, at its present count", handle.id)?;
        return if wait { await_own_deployment(handle).await } else { Ok(()) };
    }
    let made = handle.history().await?.revisions.into_iter().find(|made| made.revision == revision);
    say!(
        "{} is revised (revision {revision}, by {})",
        handle.id,
        made.as_ref().map_or(verb, |made| &made.cause)
    )?;
    if wait { await_rollout(handle, revision).await } else { Ok(()) }
}

/// For an adopted workload on a cluster. One that sleeps is woken, to try it.
pub(super) async fn await_own_deployment(handle: &Handle) -> anyhow::Result<()> {
    if handle.explain().await?.workload.state != State::Paused {
        handle.steer("wake").await?;
    }
    await_readiness(handle, true).await
}

pub(super) async fn pause(handle: &Handle, replicas: Option<u32>) -> anyhow::Result<()> {
    handle
        .steer(
            &replicas.map_or_else(|| "pause".to_owned(), |count| format!("pause?replicas={count}")),
        )
        .await?;
    Ok(say!("{}: {}", handle.id, handle.explain().await?.workload.reason)?)
}

pub(super) async fn resume(handle: &Handle) -> anyhow::Result<()> {
    let was_paused = handle.explain().await?.workload.state == State::Paused;
    handle.steer("resume").await?;
    Ok(say!(
        "{} {}",
        handle.id,
        if was_paused { "follows its triggers again" } else { "was not paused" }
    )?)
}
