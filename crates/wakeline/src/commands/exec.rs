//! `exec`, which has a job made for one command, prints its output, and deletes the job.

use std::process::ExitCode;
use std::time::Duration;

use futures_util::TryStreamExt;
use http::Method;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

use super::client::WorkloadClient;
use super::logs::{self, Query};
use super::wait::await_run;
use crate::admin::wire;
use crate::output;

/// After the command's end, its output is followed until it has been silent for this long.
const LAST_LINES_WITHIN: Duration = Duration::from_millis(200);
/// The status of a command that was interrupted, as a shell gives it.
const INTERRUPTED: u8 = 130;

pub(super) async fn exec(
    target: &WorkloadClient,
    command: Vec<String>,
) -> anyhow::Result<ExitCode> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let request = serde_json::to_vec(&wire::Exec { command })?;
    let wire::Started { job, instance } =
        target.client.json(Method::POST, &target.path("/exec"), request).await?;
    let job = WorkloadClient { client: target.client.clone(), id: job };
    let run = tokio::select! {
        // After an error the job is left to end, since it may be a migration.
        run = print_until_end(&job, &instance) => Some(run?),
        _ = interrupt.recv() => None,
        _ = terminate.recv() => None,
    };
    job.client.call(Method::DELETE, &job.path("?now=true"), Vec::new()).await?;
    match run {
        None => Ok(INTERRUPTED.into()),
        Some(wire::Run { exit_code: Some(code), .. }) => Ok(u8::try_from(code).unwrap_or(1).into()),
        Some(run) => anyhow::bail!("the command {}", run.failure.unwrap_or_default()),
    }
}

async fn print_until_end(job: &WorkloadClient, instance: &str) -> anyhow::Result<wire::Run> {
    let mut printed = 0_usize;
    let mut print = |line: wire::LogLine| {
        printed += 1;
        output::print_line(format_args!("{}", line.text))
    };
    let mut followed = logs::read(job, &Query { follow: true, ..Query::default() }).await?;
    let mut end = std::pin::pin!(await_run(job, instance));
    let run = loop {
        tokio::select! {
                    run = &mut end => break run?,
                    Ok(Some(line)) = followed.try_next() => {
         print(line)?;
        }
                }
    };
    while let Ok(Ok(Some(line))) = timeout(LAST_LINES_WITHIN, followed.try_next()).await {
        print(line)?;
    }
    // The stream may have lagged, or have broken at a restart of Wakeline.
    let mut all = logs::read(job, &Query::default()).await?;
    while let Some(line) = all.try_next().await? {
        match printed.checked_sub(1) {
            Some(left) => printed = left,
            None => _ = output::print_line(format_args!("{}", line.text))?,
        }
    }
    Ok(run)
}
