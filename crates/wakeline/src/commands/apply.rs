//! `apply`, and the wait for a rollout.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use http::Method;
use wakeline_model::{Kind, State};

use super::client::{Client, Handle};
use super::control::await_own_deployment;
use super::say;
use crate::admin::wire::{self, DeploymentState, Verdict};
use crate::cli::Apply;
use crate::input::{self, Input};

pub(super) const ASK_EVERY: Duration = Duration::from_millis(50);

pub(super) async fn apply(client: &Client, apply: Apply) -> anyhow::Result<()> {
    let input = Input::read(&input::list_some(&apply.files)?, &apply.reading).whole()?;
    let files = input.sources.iter().map(|s| wire::Document {
        name: s.name.to_string(),
        dir: s.dir.clone(),
        text: s.text.clone(),
        from_folder: s.is_from_folder,
    });
    let request = wire::Apply {
        files: files.collect(),
        allow: apply.reading.allow,
        context: input.context.clone(),
        dry_run: apply.dry_run,
        try_now: apply.wait,
    };
    let applied: wire::Applied =
        client.json(Method::POST, "/v1/apply", serde_json::to_vec(&request)?).await?;
    input.print(&applied.findings, std::io::stderr())?;
    let workloads =
        applied.workloads.context("nothing was applied, because of the errors above")?;

    for wire::Accepted { id, change, revision } in &workloads {
        say!(
            "{id} {} {change} (revision {revision})",
            if apply.dry_run { "would be" } else { "is" }
        )?;
    }
    let mut failures = Vec::new();
    for wire::Accepted { id, revision, .. } in
        workloads.into_iter().filter(|_| apply.wait && !apply.dry_run)
    {
        let outcome = await_rollout(&Handle { client: client.clone(), id }, revision).await;
        failures.extend(outcome.err().map(|error| format!("{error:#}")));
    }
    ensure!(failures.is_empty(), failures.join("\n"));
    Ok(())
}

/// Prints each step of progress. The rollout's own deadline bounds the wait.
pub(super) async fn await_rollout(handle: &Handle, number: u32) -> anyhow::Result<()> {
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
        tokio::time::sleep(ASK_EVERY).await;
    }
}
