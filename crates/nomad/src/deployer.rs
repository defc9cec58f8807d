//! What a user can ask of a job that is not Wakeline's own: `apply`, `history` and `rollback`.

use async_trait::async_trait;
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use wakeline_model::{RolloutFailure, Verdict, WorkloadId};
use wakeline_platform::{EngineError, JobFile, NativeDeployer, PlatformVersion, one_line};

use crate::NomadEngine;
use crate::allocation::from_nanos;
use crate::api::{Caller, Error, IfFound, Priority};
use crate::job::{self, Job};
use crate::names::JobKey;
use crate::progress::Deployment;
use crate::refresh::Versions;
use crate::scale::{register, submission};

/// When someone else writes between our reading and our writing.
const TRIES: usize = 3;

#[async_trait]
impl NativeDeployer for NomadEngine {
    async fn catch_up(&self, workload: &WorkloadId) {
        if let Some(key) = self.key_of(workload) {
            self.refresh(&self.turn(&key).await, Priority::Act).await;
        }
    }

    async fn versions(&self, workload: &WorkloadId) -> Result<Vec<PlatformVersion>, EngineError> {
        let Some(key) = self.key_of(workload) else { return Ok(Vec::new()) };
        let nomad = self.api.on(Priority::Follow, &key.namespace);
        let deployments: Vec<Deployment> = nomad.get(&key.path("/deployments")).await?;
        let jobs: Vec<_> =
            versions(nomad, &key).await?.into_iter().rev().map(|(job, _)| job).collect();
        let latest = jobs.last().map(|job| job.version);
        let describe = |same: &[Job]| {
            let is_among = |version| same.iter().any(|job| job.version == version);
            let failed = deployments
                .iter()
                .find(|deployment| deployment.has_failed() && is_among(deployment.job_version));
            let verdict = match failed {
                _ if same.iter().any(|job| job.stable) => Verdict::Good,
                Some(failed) => Verdict::Failed(RolloutFailure::Platform(failed.failure().into())),
                None if latest.is_some_and(is_among) => Verdict::Pending,
                None => Verdict::Replaced,
            };
            PlatformVersion {
                number: same[0].version,
                submitted: from_nanos(same[0].submit_time),
                verdict,
            }
        };
        Ok(jobs.chunk_by(|a, b| a.spec == b.spec).map(describe).collect())
    }

    /// Nomad's own revert would bring back the old counts too.
    async fn revert(&self, workload: &WorkloadId) -> Result<u64, EngineError> {
        let key = self.key_of(workload).ok_or(EngineError::permanent("it is not watched"))?;
        let mut turn = self.turn(&key).await;
        let nomad = self.api.on(Priority::Act, &key.namespace);
        let mut all = versions(nomad, &key).await?.into_iter();
        let (current, _) =
            all.next().ok_or_else(|| EngineError::permanent(format!("Nomad has no {key}")))?;
        let good = all.find(|(job, _)| job.stable && job.spec != current.spec);
        let (good, mut json) = good.ok_or(EngineError::permanent(
            "Nomad keeps no earlier version of it that was stable",
        ))?;
        keep_counts(&mut json, &current, |_| true);
        json["Stop"] = false.into();
        let source = submission(nomad, &key, good.version).await?;
        let registered = register(nomad, json, source, current.job_modify_index).await;
        turn.has_written = true;
        self.refresh(&turn, Priority::Act).await;
        Ok(registered.map(|()| good.version)?)
    }

    async fn submit(&self, file: &JobFile<'_>, dry_run: bool) -> Result<bool, EngineError> {
        let (mut job, source) = self.parse(file).await?;
        let namespace = job["Namespace"]
            .as_str()
            .filter(|namespace| !namespace.is_empty())
            .unwrap_or(&self.namespaces.home)
            .to_owned();
        if !self.namespaces.has(&namespace) {
            return Err(EngineError::permanent(format!(
                "Wakeline does not follow the namespace {namespace}; see --namespaces"
            )));
        }
        job["Namespace"] = namespace.clone().into();
        let id = job["ID"].as_str().or(job["Name"].as_str()).unwrap_or_default().to_owned();
        job["ID"] = id.clone().into();
        let key = JobKey { namespace, id };
        let mut turn = self.turn(&key).await;
        let nomad = self.api.on(Priority::Act, &key.namespace);

        let mut outcome = Ok(false);
        for _ in 0..TRIES {
            let before = read(nomad, &key).await?;
            if before.as_ref().is_some_and(|job| job.meta.contains_key(job::WORKLOAD)) {
                return Err(EngineError::permanent(format!(
                    "{key} was made by Wakeline, from another workload"
                )));
            }
            let mut job = job.clone();
            if let Some(before) = before.as_ref().filter(|job| !job.stop) {
                keep_counts(&mut job, before, |group| {
                    file.scaled_groups.iter().any(|scaled| scaled == group)
                });
            }
            if dry_run {
                let plan = nomad.put(&key.path("/plan"), &json!({"Job": job, "Diff": true})).await;
                // Before 2.0.4, a task's identity may not plan.
                return match plan {
                    Err(error) if error.says("acl token lookup failed") => {
                        validate(nomad, &job).await.map(|()| true)
                    }
                    plan => Ok(plan?["Diff"]["Type"] != "None"),
                };
            }
            let index = before.map_or(0, |job| job.job_modify_index);
            outcome = register(nomad, job, Some(source.clone()), index).await.map(|()| false);
            turn.has_written = outcome.is_ok();
            self.refresh(&turn, Priority::Act).await;
            let has_changed = self
                .cache
                .lock()
                .jobs
                .get(&key)
                .is_none_or(|entry| entry.job.job_modify_index != index);
            outcome = outcome.map(|_| has_changed);
            if !outcome.as_ref().is_err_and(Error::is_outdated) {
                break;
            }
        }
        Ok(outcome?)
    }
}

impl NomadEngine {
    /// The job, and the source to keep with it.
    async fn parse(
        &self,
        JobFile { text, variables, .. }: &JobFile<'_>,
    ) -> Result<(Value, Value), Error> {
        let mut json: Value = serde_json::from_str(text).unwrap_or_default();
        if let Some(job) = json
            .get_mut("Job")
            .map(Value::take)
            .or(json.get("TaskGroups").map(|_| json.clone()))
            .filter(Value::is_object)
        {
            return Ok((job, json!({"Source": text, "Format": "json"})));
        }
        let variables = variables.expose_secret();
        let body = json!({"JobHCL": text, "Variables": variables});
        let job =
            self.api.on(Priority::Act, &self.namespaces.home).put("jobs/parse", &body).await?;
        if !job.is_object() {
            return Err(Error::Garbled("/v1/jobs/parse".into(), "it is no job".into()));
        }
        Ok((job, json!({"Source": text, "Format": "hcl2", "Variables": variables})))
    }
}

async fn validate(nomad: Caller<'_>, job: &Value) -> Result<(), EngineError> {
    let verdict = nomad.put("validate/job", &json!({"Job": job})).await?;
    let error = verdict["Error"].as_str().filter(|error| !error.is_empty());
    error.map_or(Ok(()), |error| {
        Err(EngineError::permanent(format!("Nomad says: {}", one_line(error))))
    })
}

async fn read(nomad: Caller<'_>, key: &JobKey) -> Result<Option<Job>, Error> {
    Ok(nomad.get(&key.path("")).await.if_found()?.and_then(|json| Job::read(json).ok()))
}

/// Newest first, each also as Nomad gave it.
pub(crate) async fn versions(nomad: Caller<'_>, key: &JobKey) -> Result<Vec<(Job, Value)>, Error> {
    let Versions { versions } =
        nomad.get_verbatim(&key.path("/versions")).await.if_found()?.unwrap_or_default();
    Ok(versions
        .into_iter()
        .filter_map(|json| Some((Job::read(json.clone()).ok()?, json)))
        .collect())
}

/// Gives the `chosen` groups of `job` the counts that they have in `current`, as far as it allows them.
fn keep_counts(job: &mut Value, current: &Job, chosen: impl Fn(&str) -> bool) {
    for group in job::groups_mut(job) {
        let name = group["Name"].as_str().filter(|name| chosen(name));
        let Some(count) = name.and_then(|name| Some(u64::from(current.group(Some(name))?.count)))
        else {
            continue;
        };
        if group["Scaling"].is_object() && group["Scaling"]["Min"].is_null() {
            // It would otherwise follow the count.
            group["Scaling"]["Min"] = group["Count"].as_u64().unwrap_or(1).into();
        }
        let bound = |key| group["Scaling"][key].as_u64();
        group["Count"] =
            count.min(bound("Max").unwrap_or(u64::MAX)).max(bound("Min").unwrap_or(0)).into();
    }
}
