//! Who set a job's counts. Each of Wakeline's writes leaves a scaling event, so a restart forgets nothing.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wakeline_platform::one_line;

use super::job::Job;

const META_KEY: &str = "wakeline";

pub(crate) type Counts = BTreeMap<String, u32>;

/// The meta of the scaling event that one of Wakeline's writes leaves.
#[derive(Clone, Serialize, Deserialize)]
struct EventMeta {
    /// The version of the job as the write left it.
    version: u64,
    #[serde(rename = "spec")]
    template: u64,
    counts: Counts,
    #[serde(rename = "written")]
    owner_counts: Counts,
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

/// What the scaling events say of who set a job's counts.
#[derive(Clone, Default)]
pub(crate) struct ScaleEvents {
    /// The events of Wakeline's recent writes.
    own_writes: Vec<EventMeta>,
    /// The counts as the job's owner last set them.
    pub(crate) owner_counts: Counts,
}

impl ScaleStatus {
    fn own_writes(&self) -> impl Iterator<Item = EventMeta> {
        let events = self.task_groups.values().flat_map(|group| &group.events);
        events.filter_map(|event| serde_json::from_str(event.meta[META_KEY].as_str()?).ok())
    }

    /// Describes who has changed the count of `group` between `earlier` and `job`.
    pub(crate) fn describe_writer(&self, earlier: &Job, job: &Job, group: &str) -> String {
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
    pub(crate) fn new(job: &Job, status: &ScaleStatus) -> Self {
        let own_writes: Vec<_> = status.own_writes().collect();
        let mut owner_counts = job.counts();
        let last = own_writes.iter().max_by_key(|meta| meta.version);
        for (group, count) in &mut owner_counts {
            let unchanged_since = last.filter(|meta| meta.counts.get(group) == Some(count));
            *count = unchanged_since
                .and_then(|meta| meta.owner_counts.get(group).copied())
                .unwrap_or(*count);
        }
        Self { own_writes, owner_counts }
    }

    /// Returns whether this version of the job is only Wakeline's change of a count.
    pub(crate) fn is_own(&self, job: &Job) -> bool {
        self.own_writes.iter().any(|meta| {
            (meta.version, meta.template) == (job.version, job.template.0)
                && meta.counts == job.counts()
        })
    }

    /// Returns the meta for the event of a write that sets `group` of `job` to `count`.
    pub(crate) fn event_meta(&self, job: &Job, group: &str, count: u32) -> Value {
        let mut counts = job.counts();
        counts.insert(group.to_owned(), count);
        let meta = EventMeta {
            version: job.version + 1,
            template: job.template.0,
            counts,
            owner_counts: self.owner_counts.clone(),
        };
        // It is stored as text, since Nomad makes every number a float.
        json!({META_KEY: json!(meta).to_string()})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(version: u64, count: u32) -> Job {
        let groups = json!([{"Name": "web", "Count": count}]);
        let job = json!({"Version": version, "JobModifyIndex": version * 10, "TaskGroups": groups});
        Job::from_json(job).unwrap()
    }

    fn status(events: Value) -> ScaleStatus {
        serde_json::from_value(json!({"TaskGroups": {"web": {"Events": events}}})).unwrap()
    }

    /// Returns the status after Wakeline has scaled version 1 of the job from 3 to 0.
    fn after_sleep() -> ScaleStatus {
        let before = job(1, 3);
        let meta = ScaleEvents::new(&before, &ScaleStatus::default()).event_meta(&before, "web", 0);
        status(json!([{"Count": 0, "Meta": meta}]))
    }

    #[test]
    fn the_meta_of_an_event_is_as_the_first_release_writes_it() {
        let meta = json!({"version": 3, "spec": 99, "counts": {"web": 1}, "written": {"web": 0}});
        let read: EventMeta = serde_json::from_value(meta.clone()).unwrap();
        assert_eq!(json!(read), meta);
    }

    #[test]
    fn wakelines_own_write_is_recognised_and_keeps_the_owners_count() {
        let asleep = job(2, 0);
        let events = ScaleEvents::new(&asleep, &after_sleep());
        assert!(events.is_own(&asleep));
        assert_eq!(events.owner_counts["web"], 3);
    }

    #[test]
    fn a_version_that_someone_else_wrote_is_not_wakelines() {
        let events = ScaleEvents::new(&job(3, 5), &after_sleep());
        assert_eq!(events.owner_counts["web"], 5);
        let other_template = Job { template: Default::default(), ..job(2, 0) };
        for foreign in [job(3, 0), job(2, 5), other_template] {
            assert!(!events.is_own(&foreign));
        }
    }

    #[test]
    fn a_foreign_writer_is_named_by_the_event_that_it_left() {
        let writer = |event| status(json!([event])).describe_writer(&job(1, 1), &job(2, 4), "web");
        let call = |index| json!({"Count": 4, "Message": "by hand", "CreateIndex": index});
        assert_eq!(writer(call(21)), "a scale call (\"by hand\")");
        assert!(writer(call(11)).starts_with("version 2 of the job"));
        let policy = json!({"Count": 4, "Meta": {"nomad_policy_id": "a"}, "CreateIndex": 21});
        assert!(writer(policy).starts_with("nomad-autoscaler"));

        let later = Job { submit_time: 9, ..job(1, 1) };
        let writer = ScaleStatus::default().describe_writer(&later, &job(2, 4), "web");
        assert_eq!(writer, "a revert to an earlier version");
    }
}
