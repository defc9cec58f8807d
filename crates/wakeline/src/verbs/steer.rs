//! The verbs that change one workload.

use anyhow::bail;
use http::Method;
use wakeline_core::State;

use super::apply::{ASK_EVERY, await_rollout};
use super::client::Handle;
use super::say;

pub(super) async fn delete(handle: &Handle) -> anyhow::Result<()> {
    handle.client.call(Method::DELETE, &handle.path(""), Vec::new()).await?;
    Ok(say!("{} is deleted; its instances drain and stop", handle.id)?)
}

pub(super) async fn wake(handle: &Handle, wait: bool) -> anyhow::Result<()> {
    let id = &handle.id;
    handle.steer("wake").await?;
    loop {
        let workload = handle.explain().await?.workload;
        match workload.state {
            State::Waking if wait => tokio::time::sleep(ASK_EVERY).await,
            State::Failing | State::Paused => bail!("{id}: {}", workload.reason),
            State::Waking | State::Awake | State::Asleep => {
                return Ok(say!("{id} is {}", workload.state.name())?);
            }
        }
    }
}

/// For the verbs that make a revision.
pub(super) async fn revise(handle: &Handle, verb: &str, wait: bool) -> anyhow::Result<()> {
    let revision = handle.steer(verb).await?.revision;
    let made = handle.history().await?.revisions.into_iter().find(|made| made.revision == revision);
    say!(
        "{} is revised (revision {revision}, by {})",
        handle.id,
        made.as_ref().map_or(verb, |made| &made.cause)
    )?;
    if wait { await_rollout(handle, revision).await } else { Ok(()) }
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
    handle.steer("resume").await?;
    Ok(say!("{} follows its triggers again", handle.id)?)
}
