//! Who set a job's counts. Each of our writes leaves a scaling event, so a restart forgets nothing.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wakeline_platform::one_line;

use crate::job::Job;

const MARK: &str = "wakeline";

pub(crate) type Counts = BTreeMap<String, u32>;

/// The meta of one of our events.
#[derive(Clone, Serialize, Deserialize)]
struct EventMeta {
    /// Of the job as the write left it.
    version: u64,
    spec: u64,
    counts: Counts,
    written: Counts,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct ScaleStatus {
    task_groups: BTreeMap<String, GroupStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct GroupStatus {
    events: Vec<Event>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Event {
    count: Option<u32>,
    message: String,
    meta: Value,
    create_index: u64,
}

#[derive(Clone, Default)]
pub(crate) struct ScaleEvents {
    /// Of our recent writes.
    marks: Vec<EventMeta>,
    /// What the job's owner last made them.
    pub(crate) written: Counts,
}

impl ScaleStatus {
    fn marks(&self) -> impl Iterator<Item = EventMeta> {
        let events = self.task_groups.values().flat_map(|group| &group.events);
        events.filter_map(|event| serde_json::from_str(event.meta[MARK].as_str()?).ok())
    }

    /// In words, who has made `group`'s count what it is in `job`.
    pub(crate) fn writer(&self, earlier: &Job, job: &Job, group: &str) -> String {
        let mut events = self.task_groups.get(group).into_iter().flat_map(|status| &status.events);
        match events
            .find(|event| event.create_index > job.job_modify_index && event.count.is_some())
        {
            Some(event) if event.meta.get("nomad_policy_id").is_some() => {
                "nomad-autoscaler, which must not scale this group too,".to_owned()
            }
            Some(event) => format!("a scale call (\"{}\")", one_line(&event.message)),
            // A revert keeps the time of the version that it brings back.
            None if job.submit_time < earlier.submit_time => {
                "a revert to an earlier version".to_owned()
            }
            None => format!(
                "version {} of the job, as by `nomad job run` without `-preserve-counts`,",
                job.version
            ),
        }
    }
}

impl ScaleEvents {
    pub(crate) fn of(job: &Job, status: &ScaleStatus) -> Self {
        let marks: Vec<_> = status.marks().collect();
        let mut written = job.counts();
        let last = marks.iter().max_by_key(|mark| mark.version);
        for (group, count) in &mut written {
            let still_ours = last.filter(|mark| mark.counts.get(group) == Some(count));
            *count = still_ours.and_then(|mark| mark.written.get(group).copied()).unwrap_or(*count);
        }
        Self { marks, written }
    }

    /// Whether this version of the job is only our change of a count.
    pub(crate) fn is_own(&self, job: &Job) -> bool {
        self.marks.iter().any(|mark| {
            (mark.version, mark.spec) == (job.version, job.spec.0) && mark.counts == job.counts()
        })
    }

    /// The meta for the event of a write that sets `group` of `job` to `count`.
    pub(crate) fn mark(&self, job: &Job, group: &str, count: u32) -> Value {
        let mut counts = job.counts();
        counts.insert(group.to_owned(), count);
        let mark = EventMeta {
            version: job.version + 1,
            spec: job.spec.0,
            counts,
            written: self.written.clone(),
        };
        // As text, since Nomad makes every number a float.
        json!({MARK: json!(mark).to_string()})
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_meta_of_an_event_is_as_the_first_release_writes_it() {
        let meta = serde_json::json!({"version": 3, "spec": 99, "counts": {"web": 1}, "written": {"web": 0}});
        let read: super::EventMeta = serde_json::from_value(meta.clone()).unwrap();
        assert_eq!(serde_json::json!(read), meta);
    }
}
