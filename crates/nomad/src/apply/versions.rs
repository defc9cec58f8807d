//! The requests that list a job's versions, and register a new one.

use serde_json::{Value, json};

use crate::client::{Caller, Error, IfFound};
use crate::names::JobKey;
use crate::objects::job::{self, Job, Versions};

/// Returns the job's versions, newest first, each with the JSON that Nomad gave.
pub(super) async fn list(nomad: Caller<'_>, key: &JobKey) -> Result<Vec<(Job, Value)>, Error> {
    let Versions { versions } =
        nomad.get_verbatim(&key.path("/versions")).await.if_found()?.unwrap_or_default();
    let parse = |json: Value| Some((Job::from_json(json.clone()).ok()?, json));
    Ok(versions.into_iter().filter_map(parse).collect())
}

/// Returns the source that a version was made from. The next version lacks it unless it is sent again.
pub(super) async fn submission(
    nomad: Caller<'_>,
    key: &JobKey,
    version: u64,
) -> Result<Option<Value>, Error> {
    nomad.get_verbatim(&key.path(&format!("/submission?version={version}"))).await.if_found()
}

/// Registers the job, if its modify index is still `index`. That is 0 for a new job.
pub(super) async fn register(
    nomad: Caller<'_>,
    mut job: Value,
    submission: Option<Value>,
    index: u64,
) -> Result<(), Error> {
    job::remove(&mut job, &["VersionTag", "Stable"]);
    let body = json!({"Job": job, "Submission": submission, "EnforceIndex": true, "JobModifyIndex": index});
    nomad.put("jobs", &body).await.map(drop)
}
