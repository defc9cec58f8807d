//! A workload's output, from the logs that the daemon keeps.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::mpsc;
use wakeline_model::{InstanceId, Time, WorkloadId};
use wakeline_platform::LogLine;

use crate::cache::{Cache, Stage, WorkloadEntry};
use crate::client::{Client, ContainerId, frames};
use crate::daemon::Daemon;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(200);
/// The most lines that one request reads from one container.
const MAX_LINES: usize = 5000;
const CHANNEL_CAPACITY: usize = 256;

/// Returns the kept output of a workload's containers, and with `follow` what they write later.
pub(crate) fn stream(
    daemon: Arc<Daemon>,
    workload: WorkloadId,
    follow: bool,
) -> mpsc::Receiver<LogLine> {
    let (sender, receiver) = mpsc::channel(CHANNEL_CAPACITY);
    tokio::spawn(async move {
        let mut cursors: HashMap<ContainerId, Cursor> = HashMap::new();
        while !sender.is_closed() {
            let logs = logs_of(&daemon.cache.lock(), &workload);
            cursors.retain(|id, _| daemon.cache.lock().container(id).is_some());
            let mut lines = Vec::new();
            for log in &logs {
                let cursor = cursors.entry(log.container.clone()).or_default();
                lines.extend(log.read(&daemon.client, cursor).await);
            }
            lines.sort_by_key(|line| line.at);
            for line in lines {
                let _ = sender.send(line).await;
            }
            if !follow {
                return;
            }
            tokio::time::sleep(FOLLOW_INTERVAL).await;
        }
    });
    receiver
}

/// The log of one container, which all of its runs share.
struct ContainerLog {
    container: ContainerId,
    has_tty: bool,
    /// The instances, oldest first, each with the time from which the lines are its own.
    runs: Vec<(InstanceId, Time)>,
    /// The time at which the container last stopped, unless it is up.
    finished_at: Option<Time>,
}

fn logs_of(cache: &Cache, workload: &WorkloadId) -> Vec<ContainerLog> {
    let Some(entry) = cache.workloads.get(workload) else { return Vec::new() };
    let logs = cache.containers_of(workload).filter_map(|container| {
        Some(ContainerLog {
            container: container.id.clone(),
            has_tty: container.config.tty,
            runs: runs_in(entry, &container.id)?,
            finished_at: if container.is_up() { None } else { container.state.finished_at },
        })
    });
    logs.collect()
}

/// Returns the runs of a container, or `None` while a launch has yet to learn its start time.
///
/// The daemon's times for a start and an end are a little off from the first and last lines, so one
/// run gives way to the next halfway between them.
fn runs_in(entry: &WorkloadEntry, container: &ContainerId) -> Option<Vec<(InstanceId, Time)>> {
    let mut runs = Vec::new();
    let mut last_end = Time::default();
    for (id, record) in entry.instances.iter().filter(|(_, record)| record.is_in(container)) {
        if let Some(started_at) = record.started_at {
            runs.push((*id, last_end + started_at.since(last_end) / 2));
        }
        match &record.stage {
            Stage::Launching(_) => return None,
            Stage::Ended(termination) => last_end = termination.at,
            Stage::Up => {}
        }
    }
    Some(runs)
}

impl ContainerLog {
    /// Returns the lines after `cursor`, and advances it. After a failure, the next call tries
    /// again.
    async fn read(&self, client: &Client, cursor: &mut Cursor) -> Vec<LogLine> {
        if self.finished_at.is_some() && cursor.finished_at == self.finished_at {
            return Vec::new();
        }
        let since = match cursor.last_timestamp {
            Some(time) => format!("{}.{:09}", time.as_second(), time.subsec_nanosecond()),
            None => "0".to_owned(),
        };
        let path = format!(
            "/containers/{}/logs?stdout=true&stderr=true&timestamps=true&tail={MAX_LINES}&since={since}",
            self.container
        );
        let Ok(bytes) = client.get(path).read_bytes().await else { return Vec::new() };
        let records = if self.has_tty {
            bytes.split(|byte| *byte == b'\n').collect()
        } else {
            frames(&bytes)
        };
        let lines = cursor.advance(records.into_iter().filter_map(parse_record).collect());
        cursor.finished_at = self.finished_at;
        lines.into_iter().map(|(timestamp, text)| self.attribute(timestamp, text)).collect()
    }

    /// Gives a line to the instance that wrote it.
    fn attribute(&self, timestamp: Timestamp, text: String) -> LogLine {
        let at = Time::from_micros(timestamp.as_microsecond());
        // A timestamp in whole seconds has been rounded down.
        let slack = Duration::from_millis(if timestamp.subsec_nanosecond() == 0 { 999 } else { 0 });
        let run = self.runs.iter().rfind(|(_, start)| *start <= at + slack).or(self.runs.first());
        LogLine { at, instance: run.map(|(id, _)| *id).unwrap_or_default(), text }
    }
}

fn parse_record(record: &[u8]) -> Option<(Timestamp, String)> {
    let record = String::from_utf8_lossy(record);
    let (timestamp, text) = record.split_once(' ')?;
    Some((timestamp.parse().ok()?, text.trim_end_matches(['\r', '\n']).to_owned()))
}

/// The position up to which a container's log has been read.
#[derive(Default)]
struct Cursor {
    last_timestamp: Option<Timestamp>,
    /// The number of lines that had that timestamp. Podman's are whole seconds, so it can be many.
    lines_at_last_timestamp: usize,
    /// The end of the run that has been read whole.
    finished_at: Option<Time>,
}

impl Cursor {
    /// Moves past `lines`, and returns those that it had not passed before.
    fn advance(&mut self, lines: Vec<(Timestamp, String)>) -> Vec<(Timestamp, String)> {
        let previous = self.last_timestamp;
        let mut repeats = self.lines_at_last_timestamp;
        let timestamps = lines.iter().map(|(timestamp, _)| Some(*timestamp));
        self.last_timestamp = timestamps.clone().max().flatten().max(previous);
        self.lines_at_last_timestamp =
            timestamps.filter(|timestamp| *timestamp == self.last_timestamp).count();

        let mut new_lines = Vec::new();
        for (timestamp, text) in lines {
            if Some(timestamp) == previous && repeats > 0 {
                repeats -= 1;
            } else if Some(timestamp) >= previous {
                new_lines.push((timestamp, text));
            }
        }
        new_lines
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_line_is_shown_once_though_several_share_a_timestamp() {
        let mut cursor = super::Cursor::default();
        let mut read = |lines: &[(i64, &str)]| {
            let lines = lines.iter().map(|(second, text)| {
                (jiff::Timestamp::from_second(*second).unwrap(), (*text).to_owned())
            });
            cursor.advance(lines.collect()).into_iter().map(|(_, text)| text).collect::<String>()
        };
        assert_eq!(read(&[(1, "a"), (2, "b")]), "ab");
        assert_eq!(read(&[(2, "b"), (2, "c")]), "c");
        assert_eq!(read(&[(1, "a"), (2, "b"), (2, "c")]), "");
        assert_eq!(read(&[(2, "b"), (2, "c"), (3, "d")]), "d");
    }
}
