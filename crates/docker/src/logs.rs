//! A workload's output, from the logs that the daemon keeps.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::mpsc;
use wakeline_model::{InstanceId, Time, WorkloadId};
use wakeline_platform::LogLine;

use crate::DockerEngine;
use crate::container::ContainerId;
use crate::workload_entry::{InstanceRecord, Stage};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(200);
/// For each container, at each look.
const MAX_LINES: usize = 5000;
const QUEUE: usize = 256;

struct Log {
    container: ContainerId,
    is_terminal: bool,
    /// Oldest first, each with the time from which lines are its own.
    lives: Vec<(InstanceId, Time)>,
    /// When it last stopped, unless it is up.
    ended: Option<Time>,
}

#[derive(Default)]
struct Cursor {
    last_line: Option<Timestamp>,
    /// How many lines had that stamp. Podman's are whole seconds.
    lines_then: usize,
    read_to_end: Option<Time>,
}

impl Cursor {
    /// Moves past `lines`, and returns those that it had not passed.
    fn advance(&mut self, mut lines: Vec<(Timestamp, String)>) -> Vec<(Timestamp, String)> {
        let last = self.last_line;
        let mut repeated = self.lines_then;
        self.last_line = lines.iter().map(|(stamp, _)| *stamp).max().max(last);
        self.lines_then = lines.iter().filter(|(stamp, _)| Some(*stamp) == self.last_line).count();
        lines.retain(|(stamp, _)| {
            let is_repeat = Some(*stamp) == last && repeated > 0;
            repeated -= usize::from(is_repeat);
            Some(*stamp) >= last && !is_repeat
        });
        lines
    }
}

impl DockerEngine {
    pub(crate) fn read_logs(
        self: Arc<Self>,
        workload: WorkloadId,
        follow: bool,
    ) -> mpsc::Receiver<LogLine> {
        let (sender, receiver) = mpsc::channel(QUEUE);
        tokio::spawn(async move {
            let mut cursors: HashMap<ContainerId, Cursor> = HashMap::new();
            while !sender.is_closed() {
                let logs = self.logs_of(&workload);
                let mut lines = Vec::new();
                cursors.retain(|id, _| self.cache.lock().container(id).is_some());
                for log in &logs {
                    lines.extend(
                        self.read_log(log, cursors.entry(log.container.clone()).or_default()).await,
                    );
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

    fn logs_of(&self, workload: &WorkloadId) -> Vec<Log> {
        let cache = self.cache.lock();
        let logs = cache.members(workload).filter_map(|container| {
            let lives = cache
                .groups
                .get(workload)
                .into_iter()
                .flat_map(|group| &group.lives)
                .filter(|(_, life)| life.is_in(&container.id));
            let lives = spans(lives)?;
            Some(Log {
                container: container.id.clone(),
                is_terminal: container.config.tty,
                lives,
                ended: container.state.finished_at.filter(|_| !container.is_up()),
            })
        });
        logs.collect()
    }

    async fn read_log(&self, log: &Log, cursor: &mut Cursor) -> Vec<LogLine> {
        if log.ended.is_some() && cursor.read_to_end == log.ended {
            return Vec::new();
        }
        let since = cursor.last_line.map_or("0".to_owned(), |time| {
            format!("{}.{:09}", time.as_second(), time.subsec_nanosecond())
        });
        let path = format!(
            "/containers/{}/logs?stdout=true&stderr=true&timestamps=true&tail={MAX_LINES}&since={since}",
            log.container
        );
        let Ok(bytes) = self.api.get(path).bytes().await else { return Vec::new() };
        let records = if log.is_terminal {
            bytes.split(|byte| *byte == b'\n').collect()
        } else {
            frames(&bytes)
        };
        let stamped = |record| {
            let record = String::from_utf8_lossy(record);
            let (stamp, text) = record.split_once(' ')?;
            Some((stamp.parse::<Timestamp>().ok()?, text.trim_end_matches(['\r', '\n']).to_owned()))
        };
        let new = cursor.advance(records.into_iter().filter_map(stamped).collect());
        cursor.read_to_end = log.ended;
        let line = |(stamp, text): (Timestamp, String)| {
            let at = Time::from_micros(stamp.as_microsecond());
            // A stamp in whole seconds has been rounded down.
            let slack = Duration::from_millis(if stamp.subsec_nanosecond() == 0 { 999 } else { 0 });
            let life =
                log.lives.iter().rfind(|(_, started)| *started <= at + slack).or(log.lives.first());
            LogLine { at, instance: life.map(|(id, _)| *id).unwrap_or_default(), text }
        };
        new.into_iter().map(line).collect()
    }
}

/// The daemon's times for a start and an end are a little off from the first and last lines, so one run
/// gives way to the next halfway between. `None` while a launch has yet to learn its time.
fn spans<'l>(
    lives: impl Iterator<Item = (&'l InstanceId, &'l InstanceRecord)>,
) -> Option<Vec<(InstanceId, Time)>> {
    let mut spans = Vec::new();
    let mut last_end = Time::default();
    for (id, life) in lives {
        spans.extend(life.started.map(|started| (*id, last_end + started.since(last_end) / 2)));
        match &life.stage {
            Stage::Launching(_) => return None,
            Stage::Ended(ending) => last_end = ending.at,
            Stage::Up => {}
        }
    }
    Some(spans)
}

/// Each has a head of eight bytes, of which the last four are its length.
pub(crate) fn frames(mut rest: &[u8]) -> Vec<&[u8]> {
    let next = || {
        let ([_, _, _, _, length @ ..], after) = rest.split_first_chunk::<8>()?;
        let frame;
        (frame, rest) = after.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        Some(frame)
    };
    std::iter::from_fn(next).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_line_is_shown_once_though_several_share_a_stamp() {
        let mut cursor = super::Cursor::default();
        let mut look = |lines: &[(i64, &str)]| {
            let lines = lines.iter().map(|(second, text)| {
                (jiff::Timestamp::from_second(*second).unwrap(), (*text).to_owned())
            });
            cursor.advance(lines.collect()).into_iter().map(|(_, text)| text).collect::<String>()
        };
        assert_eq!(look(&[(1, "a"), (2, "b")]), "ab");
        assert_eq!(look(&[(2, "b"), (2, "c")]), "c");
        assert_eq!(look(&[(1, "a"), (2, "b"), (2, "c")]), "");
        assert_eq!(look(&[(2, "b"), (2, "c"), (3, "d")]), "d");
    }
}
