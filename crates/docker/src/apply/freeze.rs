//! Pauses a container between two of its health checks, and unpauses it.
//!
//! A pause that lands while a check is being launched leaves the daemon stuck on that container for
//! good.

use std::sync::Arc;
use std::time::Duration;

use wakeline_model::{InstanceId, Time, WorkloadId};
use wakeline_platform::clock;

use super::stop::stop;
use crate::cache::Cache;
use crate::client::{Container, ContainerId, Error, Status};
use crate::daemon::Daemon;

/// No pause comes within this time before a check is due.
const MARGIN_BEFORE_CHECK: Duration = Duration::from_secs(1);
/// A check that is still under way after this long is well past its launch.
const MARGIN_AFTER_CHECK: Duration = Duration::from_secs(2);
/// With checks closer together than this, there is no safe moment.
pub(crate) const MIN_HEALTH_INTERVAL: Duration = Duration::from_secs(2);
/// The daemon sends no event when it logs a check that changes no status, so that is polled for.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

enum SafeToPause {
    Now,
    Later,
    Never,
}

pub(crate) fn can_freeze(container: &Container) -> bool {
    container.config.health_interval().is_none_or(|interval| interval >= MIN_HEALTH_INTERVAL)
}

/// Pauses an instance at the next safe moment, or stops it if there is none.
pub(crate) async fn freeze(
    daemon: &Arc<Daemon>,
    workload: &WorkloadId,
    id: InstanceId,
) -> Result<(), Error> {
    loop {
        let running = daemon.cache.lock().container_with_status(workload, id, Status::Running);
        let Some(container) = running else { return Ok(()) };
        daemon.refresh(&container).await?;
        let safety = safe_to_pause(&daemon.cache.lock(), workload, id, &container);
        match safety {
            SafeToPause::Now => return daemon.command(&container, "pause").await,
            SafeToPause::Later => tokio::time::sleep(POLL_INTERVAL).await,
            SafeToPause::Never => {
                stop(daemon, workload, id).await;
                return Ok(());
            }
        }
    }
}

pub(super) async fn thaw(
    daemon: &Daemon,
    workload: &WorkloadId,
    id: InstanceId,
    container: &ContainerId,
) -> Result<(), Error> {
    if let Some(record) = daemon.cache.lock().instance_mut(workload, id) {
        record.thawed_at = Some(clock::wall());
    }
    daemon.command(container, "unpause").await
}

fn safe_to_pause(
    cache: &Cache,
    workload: &WorkloadId,
    id: InstanceId,
    container: &ContainerId,
) -> SafeToPause {
    let Some(container) = cache.container(container).filter(|container| can_freeze(container))
    else {
        return SafeToPause::Never;
    };
    // The daemon's wait for the next check begins again at each of these times.
    let thawed_at = cache.instance(workload, id).and_then(|record| record.thawed_at);
    let waiting_since =
        thawed_at.max(container.state.started_at).max(container.state.health.last_check_end());
    let Some((interval, since)) = container.config.health_interval().zip(waiting_since) else {
        return SafeToPause::Now;
    };
    if is_clear_of_check(since + interval, clock::wall()) {
        SafeToPause::Now
    } else {
        SafeToPause::Later
    }
}

fn is_clear_of_check(check_due: Time, now: Time) -> bool {
    now + MARGIN_BEFORE_CHECK < check_due || check_due + MARGIN_AFTER_CHECK < now
}

#[cfg(test)]
mod tests {
    use wakeline_model::Time;

    #[test]
    fn no_pause_comes_just_before_or_after_a_check_is_due() {
        let at = |millis: i64| Time::from_micros(millis * 1000);
        let is_clear = [8_900, 9_100, 10_000, 11_900, 12_100]
            .map(|now| super::is_clear_of_check(at(10_000), at(now)));
        assert_eq!(is_clear, [true, false, false, false, true]);
    }
}
