//! Pauses a container between two of its health checks. A pause that lands while one is being launched
//! leaves the daemon stuck on that container for good.

use std::time::Duration;

use wakeline_model::{InstanceId, Time, WorkloadId};
use wakeline_platform::clock;

use crate::DockerEngine;
use crate::api::Error;
use crate::container::{Container, Status};

/// Before a check is due.
const MARGIN: Duration = Duration::from_secs(1);
/// A check that is still under way after this long is well past its launch.
const LAUNCH: Duration = Duration::from_secs(2);
/// With checks closer than this, there is no safe moment.
pub(crate) const MIN_INTERVAL: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_millis(50);

pub(crate) fn can_freeze(container: &Container) -> bool {
    container.config.health_interval().is_none_or(|interval| interval >= MIN_INTERVAL)
}

fn is_safe(check_due: Time, now: Time) -> bool {
    now + MARGIN < check_due || check_due + LAUNCH < now
}

impl DockerEngine {
    pub(crate) async fn freeze(&self, workload: &WorkloadId, id: InstanceId) -> Result<(), Error> {
        while let Some(container) = self.container_if(workload, id, Status::Running) {
            // The end of a check that changes no verdict is no event.
            self.refresh(&container).await?;
            let is_safe_now = {
                let mut cache = self.cache.lock();
                let thawed = cache.life(workload, id).and_then(|life| life.thawed);
                cache.container(&container).filter(|container| can_freeze(container)).map(
                    |container| {
                        let began_to_wait = thawed
                            .max(container.state.started_at)
                            .max(container.state.health.last_end());
                        container.config.health_interval().zip(began_to_wait).is_none_or(
                            |(interval, since)| is_safe(since + interval, clock::wall()),
                        )
                    },
                )
            };
            match is_safe_now {
                Some(true) => return self.tell(&container, "pause").await,
                Some(false) => tokio::time::sleep(LOOK_EVERY).await,
                None => {
                    self.order_stop(workload, id).await;
                    break;
                }
            }
        }
        Ok(())
    }

    pub(crate) async fn thaw(
        &self,
        workload: &WorkloadId,
        id: InstanceId,
    ) -> Option<Result<(), Error>> {
        let container = self.container_if(workload, id, Status::Paused)?;
        self.cache.lock().life(workload, id)?.thawed = Some(clock::wall());
        Some(self.tell(&container, "unpause").await)
    }
}

#[cfg(test)]
mod tests {
    use wakeline_model::Time;

    #[test]
    fn no_pause_comes_just_before_or_after_a_check_is_due() {
        let at = |millis: i64| Time::from_micros(millis * 1000);
        let verdicts =
            [8_900, 9_100, 10_000, 11_900, 12_100].map(|now| super::is_safe(at(10_000), at(now)));
        assert_eq!(verdicts, [true, false, false, false, true]);
    }
}
