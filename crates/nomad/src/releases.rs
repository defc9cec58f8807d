//! Keeps an adopted job's last good versions.
//!
//! Each change of count is a version, and Nomad keeps only six, so a few sleeps would leave nothing to
//! go back to. It keeps a version that has a tag for good.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::NomadEngine;
use crate::api::{Caller, Error, Priority};
use crate::deployer::versions;
use crate::job::Job;
use crate::names::JobKey;

const TAG_PREFIX: &str = "wakeline-release-";
/// The present release is one of them.
const RELEASES_KEPT: usize = 3;

impl NomadEngine {
    /// For after a change of count. It runs by itself, so that no wake waits for it.
    pub(crate) fn keep_releases(self: Arc<Self>, key: JobKey) {
        tokio::spawn(async move {
            match tag_releases(self.api.on(Priority::Follow, &key.namespace), &key).await {
                // A token that may only scale cannot roll back either.
                Ok(()) | Err(Error::Denied(_)) => {}
                Err(error) => tracing::warn!("{key}: cannot tag its last good version: {error}"),
            }
        });
    }
}

async fn tag_releases(nomad: Caller<'_>, key: &JobKey) -> Result<(), Error> {
    let all = versions(nomad, key).await?;
    let path = |tag: &str| key.path(&format!("/versions/{tag}/tag"));
    let mut kept = Vec::new();
    // A tag on the latest version would be copied to the next.
    for (job, json) in all.iter().skip(1).filter(|(job, _)| job.stable) {
        let is_tagged = |(other, json): &(Job, Value)| {
            other.spec == job.spec && other.stable && tag(json).is_some()
        };
        if kept.len() < RELEASES_KEPT && !kept.contains(&job.spec) {
            kept.push(job.spec);
            if !all.iter().any(is_tagged) {
                let body = json!({"Version": job.version, "Description": "Kept by Wakeline for a rollback"});
                nomad.put(&path(&format!("{TAG_PREFIX}{}", job.version)), &body).await?;
            }
        }
        if let Some(own) = tag(json).filter(|tag| tag.starts_with(TAG_PREFIX))
            && !kept.contains(&job.spec)
        {
            nomad.delete(&path(own)).await?;
        }
    }
    Ok(())
}

fn tag(job: &Value) -> Option<&str> {
    job["VersionTag"]["Name"].as_str()
}
