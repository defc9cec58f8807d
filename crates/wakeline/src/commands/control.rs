//! The commands that change one workload.

use http::Method;
use wakeline_model::{Kind, State};

use super::client::WorkloadClient;
use super::wait::{await_own_deployment, await_readiness, await_rollout};
use crate::admin::wire::CommandResult;
use crate::output::say;

pub(super) async fn delete(handle: &WorkloadClient, now: bool) -> anyhow::Result<()> {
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

pub(super) async fn wake(handle: &WorkloadClient, wait: bool) -> anyhow::Result<()> {
    handle.control("wake").await?;
    await_readiness(handle, wait).await
}

/// For the verbs that make a revision.
pub(super) async fn revise(handle: &WorkloadClient, verb: &str, wait: bool) -> anyhow::Result<()> {
    let CommandResult { revision, reverted_to } = handle.control(verb).await?;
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

pub(super) async fn pause(handle: &WorkloadClient, replicas: Option<u32>) -> anyhow::Result<()> {
    handle
        .control(
            &replicas.map_or_else(|| "pause".to_owned(), |count| format!("pause?replicas={count}")),
        )
        .await?;
    Ok(say!("{}: {}", handle.id, handle.explain().await?.workload.reason)?)
}

pub(super) async fn resume(handle: &WorkloadClient) -> anyhow::Result<()> {
    let was_paused = handle.explain().await?.workload.state == State::Paused;
    handle.control("resume").await?;
    Ok(say!(
        "{} {}",
        handle.id,
        if was_paused { "follows its triggers again" } else { "was not paused" }
    )?)
}
