//! Jobs that run to completion: each is a dispatched child, purged once its end and its log are noted.

use std::sync::Arc;

use serde_json::{Value, json};
use wakeline_model::{
    Deploy, Exit, Instance, InstanceId, Observed, Phase, Start, Termination, WorkloadId,
};
use wakeline_platform::{EngineError, LaunchEnv, clock};

use crate::NomadEngine;
use crate::allocation::{Allocation, from_nanos};
use crate::api::{Caller, Error, IfFound, Priority, garbled};
use crate::cache::{Cache, Child, WorkloadEntry};
use crate::deploy::Failure;
use crate::job::Job;
use crate::logs::Source;
use crate::names::{ChildName, JobKey};
use crate::ports::Reachability;
use crate::progress::{Evaluation, Scheduling};
use crate::refresh::with_placement;
use crate::spec::TRIGGER;

impl Cache {
    pub(crate) fn seen_jobs(&self, watch: &WorkloadEntry) -> Option<Observed> {
        let is_unknown = |key| ChildName::of(key).is_some_and(|child| child.parent == watch.key);
        let instances =
            self.children_of(&watch.key).map(|(_, child)| child.instance(watch)).collect();
        // The children are ours, even of a parent that is not.
        (!self.unreadable.keys().any(is_unknown))
            .then(|| Observed { instances, ..Observed::default() })
    }
}

impl Child {
    pub(crate) fn task(&self) -> &str {
        let task = self.job.group(None).and_then(|group| Reachability::of(group, None).task);
        task.map_or("", |task| &task.name)
    }

    pub(crate) fn remark(&self) -> Option<String> {
        let unplaced = self.scheduling.blockers.values().next().cloned();
        unplaced
            .or_else(|| self.allocation.as_ref()?.pending_reason(self.task()))
            .filter(|_| self.ending.is_none())
    }

    fn instance(&self, watch: &WorkloadEntry) -> Instance {
        let reach =
            self.job.group(None).map(|group| Reachability::of(group, watch.workload().run.port));
        let port = reach.as_ref().and_then(|reach| reach.port);
        let allocation = self.allocation.as_ref();
        Instance {
            id: self.name.id,
            revision: self.name.revision,
            trigger: self.name.trigger.clone(),
            address: allocation
                .zip(port)
                .and_then(|(allocation, port)| allocation.placement.address(&port.label)),
            is_forwarded: reach.is_some_and(|reach| reach.is_forwarded()),
            is_unhealthy: false,
            check: None,
            launched: allocation.and_then(|allocation| allocation.life(self.task()).started),
            phase: match &self.ending {
                Some(ending) => Phase::Ended(ending.clone()),
                None if self.job.stop => Phase::Stopping,
                None => Phase::Live,
            },
        }
    }

    /// Not while Nomad may still place it, or place it again.
    fn find_ending(&self) -> Option<Termination> {
        let stopped = self.job.stop;
        match &self.allocation {
            _ if self.scheduling.is_unfinished && !stopped => None,
            Some(allocation) => {
                Some(Termination { stopped, ..allocation.life(self.task()).ending? })
            }
            None => (!self.scheduling.is_unfinished && stopped).then(|| Termination {
                at: clock::wall().max(from_nanos(self.job.submit_time)),
                exit: Exit::NotLaunched("it was no longer wanted".into()),
                stopped,
            }),
        }
    }
}

impl NomadEngine {
    /// If the outcome is unknown, `core` repeats the order, and its token keeps that from making a second child.
    pub(crate) async fn dispatch(
        &self,
        id: &WorkloadId,
        start: &Start,
        launch_env: &LaunchEnv,
    ) -> Result<(), Failure> {
        let Some((key, is_adopted)) =
            self.with_watch(id, |entry| (entry.key.clone(), entry.is_adopted()))
        else {
            return Ok(());
        };
        if self.child_key(id, start.id).is_some() {
            return Ok(());
        }
        if !is_adopted {
            self.deploy(
                id,
                &Deploy {
                    revision: start.revision,
                    run: Arc::clone(&start.run),
                    count: 1,
                    victims: Vec::new(),
                },
                launch_env,
            )
            .await?;
        }
        let takes_trigger = self.cache.lock().jobs.get(&key).is_some_and(|entry| {
            entry
                .job
                .parameterized_job
                .iter()
                .flat_map(|parameters| &parameters.meta_optional)
                .any(|key| key == TRIGGER)
        });
        let meta = start
            .trigger
            .as_ref()
            .filter(|_| takes_trigger)
            .map(|trigger| json!({TRIGGER: trigger}));
        let body =
            json!({"JobID": key.id, "IdPrefixTemplate": ChildName::prefix(start), "Meta": meta});
        let path = key.path(&format!("/dispatch?idempotency_token=wakeline-{}", start.id));
        let answer = self.api.on(Priority::Act, &key.namespace).put(&path, &body).await?;
        if let Some(child) = answer["DispatchedJobID"].as_str() {
            self.refresh_soon(JobKey { id: child.to_owned(), ..key });
        }
        Ok(())
    }

    pub(crate) async fn stop_child(
        &self,
        id: &WorkloadId,
        instance: InstanceId,
    ) -> Result<(), EngineError> {
        let Some(key) = self.child_key(id, instance) else { return Ok(()) };
        self.api.on(Priority::Act, &key.namespace).delete(&key.path("")).await?;
        self.refresh_soon(key);
        Ok(())
    }

    pub(crate) async fn discard_child(
        &self,
        id: &WorkloadId,
        instance: InstanceId,
    ) -> Result<(), EngineError> {
        let Some(key) = self.child_key(id, instance) else { return Ok(()) };
        let _turn = self.turn(&key).await;
        if self.cache.lock().children.get(&key).is_some_and(|child| child.last_lines.is_none()) {
            self.api.on(Priority::Act, &key.namespace).delete(&key.path("?purge=true")).await?;
        }
        self.cache.lock().children.remove(&key);
        Ok(())
    }

    fn child_key(&self, id: &WorkloadId, instance: InstanceId) -> Option<JobKey> {
        let parent = self.key_of(id)?;
        let cache = self.cache.lock();
        cache
            .children_of(&parent)
            .find(|(_, child)| child.name.id == instance)
            .map(|(key, _)| key.clone())
    }

    pub(crate) async fn read_child(
        &self,
        nomad: Caller<'_>,
        key: &JobKey,
        name: ChildName,
    ) -> Result<(), Error> {
        if self.cache.lock().children.get(key).is_some_and(|child| child.last_lines.is_some()) {
            return Ok(());
        }
        let path = key.path("");
        let Some(json) = nomad.get::<Value>(&path).await.if_found()? else {
            self.cache.lock().children.remove(key);
            return Ok(());
        };
        let job = Job::read(json).map_err(|error| garbled(&path, &error))?;
        let allocations: Vec<Allocation> = nomad.get(&key.path("/allocations")).await?;
        // A failure and the evaluation that reschedules it are written together, so this is read second.
        let evaluations: Vec<Evaluation> = nomad.get(&key.path("/evaluations")).await?;
        let allocation =
            match allocations.into_iter().max_by_key(|allocation| allocation.create_index) {
                Some(newest) => {
                    let known = self.cache.lock().children.get(key).and_then(|child| {
                        child
                            .allocation
                            .as_ref()
                            .filter(|allocation| allocation.id == newest.id)
                            .map(|allocation| Arc::clone(&allocation.placement))
                    });
                    Some(with_placement(nomad, newest, known).await?)
                }
                None => None,
            };
        let mut child = Child {
            name,
            job,
            allocation,
            scheduling: Scheduling::of(&evaluations),
            ending: None,
            last_lines: None,
        };
        child.ending = child.find_ending();
        let has_ended = child.ending.is_some();
        let source = Source::of_child(key, &child);
        let is_watched = {
            let mut cache = self.cache.lock();
            let parent = child.name.parent.clone();
            cache.children.insert(key.clone(), child);
            cache.notify(&parent);
            cache.watchers(&parent).next().is_some()
        };
        if has_ended && is_watched && !self.api.is_read_only() && self.api.leader_lease.holds() {
            self.finalize(key, source).await;
        }
        Ok(())
    }

    /// If that fails, the next listing has it tried again.
    async fn finalize(&self, key: &JobKey, log: Option<Source>) {
        let lines = match log {
            Some(log) => self.last_lines(&log).await,
            None => Vec::new(),
        };
        match self.api.on(Priority::Follow, &key.namespace).delete(&key.path("?purge=true")).await {
            Ok(()) => {
                if let Some(child) = self.cache.lock().children.get_mut(key) {
                    child.last_lines = Some(lines.into());
                }
            }
            Err(error) => tracing::warn!("{key} cannot be purged: {error}"),
        }
    }
}
