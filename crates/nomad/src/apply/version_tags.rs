//! Keeps an adopted job's last good versions.
//!
//! Each change of count is a version, and Nomad keeps only six, so a few sleeps would leave nothing to
//! go back to. It keeps a version that has a tag for good.

use std::sync::Arc;

use serde_json::{Value, json};

use super::versions;
use crate::client::{Api, Caller, Error, Priority};
use crate::names::JobKey;
use crate::objects::job::Job;

const TAG_PREFIX: &str = "wakeline-release-";
/// How many releases keep a tag, the present one included.
const MAX_RELEASES: usize = 3;

/// Updates the tags in a task of its own, so that no wake waits for it.
///
/// It has to follow every change of count. Each pushes out an old version, and only Nomad's list shows
/// which versions have become stable or lost their tags since the last.
pub(super) fn spawn_update(api: Arc<Api>, key: JobKey) {
    tokio::spawn(async move {
        match update(api.caller(Priority::Background, &key.namespace), &key).await {
            // A token that may only scale cannot roll back either.
            Ok(()) | Err(Error::Denied(_)) => {}
            Err(error) => tracing::warn!("{key}: cannot tag its last good version: {error}"),
        }
    });
}

async fn update(nomad: Caller<'_>, key: &JobKey) -> Result<(), Error> {
    let versions = versions::list(nomad, key).await?;
    let path = |tag: &str| key.path(&format!("/versions/{tag}/tag"));
    let mut kept = Vec::new();
    // A tag on the latest version would be copied to the next.
    for (job, json) in versions.iter().skip(1).filter(|(job, _)| job.stable) {
        let is_tagged_copy = |(other, json): &(Job, Value)| {
            other.template == job.template && other.stable && tag(json).is_some()
        };
        if kept.len() < MAX_RELEASES && !kept.contains(&job.template) {
            kept.push(job.template);
            if !versions.iter().any(is_tagged_copy) {
                let body = json!({"Version": job.version, "Description": "Kept by Wakeline for a rollback"});
                nomad.put(&path(&format!("{TAG_PREFIX}{}", job.version)), &body).await?;
            }
        }
        if let Some(own_tag) = tag(json).filter(|tag| tag.starts_with(TAG_PREFIX))
            && !kept.contains(&job.template)
        {
            nomad.delete(&path(own_tag)).await?;
        }
    }
    Ok(())
}

fn tag(job: &Value) -> Option<&str> {
    job["VersionTag"]["Name"].as_str()
}
