//! One workload: the instances that it has had, and what was last worked out for it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use wakeline_model::{
    Definition, DocumentId, Exit, Generation, Instance, InstanceId, Kind, ManagedBy, Observed,
    Origin, Phase, SetCount, Start, Status, Termination, Time, Workload, WorkloadId,
};
use wakeline_platform::{Notifier, clock};

use crate::cache::Cache;
use crate::housekeeping::HousekeepingTask;
use crate::keda::Declared;
use crate::key::{self, Key};
use crate::logs::{KeptLog, LogPlace};
use crate::status::Summary;

pub(crate) struct WorkloadEntry {
    pub(crate) definition: Definition,
    pub(crate) notifier: Notifier,
    pub(crate) family: Key,
    /// Kubernetes forgets a pod with its deletion, so each instance stays here until it is discarded.
    pub(crate) lives: BTreeMap<InstanceId, InstanceRecord>,
    /// Those that the cluster still has.
    pub(crate) discarded: BTreeSet<InstanceId>,
    /// `None` where nothing can be said, or it is not Wakeline's any more.
    pub(crate) control: Option<ManagedBy>,
    pub(crate) engine_messages: Vec<Arc<str>>,
    /// Why the last write failed.
    pub(crate) failure: Option<Arc<str>>,
    /// Those that are due, and have been begun.
    pub(crate) chores: BTreeSet<HousekeepingTask>,
    /// Whether time alone may change what is seen, or a housekeeping task is to be tried again.
    pub(crate) is_unsettled: bool,
    pub(crate) status: Option<Arc<Status>>,
    pub(crate) summary: Option<Summary>,
    pub(crate) scaling: Scaling,
    /// The old instances that a rollout may take.
    pub(crate) drained: BTreeSet<InstanceId>,
    /// Of the secrets that were last written.
    pub(crate) secrets_digest: Option<u64>,
    /// Its ScaledJob as it was last accepted.
    pub(crate) scaled_job: Option<Arc<Declared>>,
    /// The Jobs that are being made.
    pub(crate) starting: BTreeSet<InstanceId>,
    pub(crate) autoscalers_deleted: u8,
}

#[derive(Default)]
pub(crate) struct Scaling {
    /// The latest, while it waits for its turn.
    pub(crate) order: Option<SetCount>,
    pub(crate) desired: u32,
    /// What was last written, and over which version.
    pub(crate) written: Option<(Generation, u32)>,
    /// The count at adoption.
    pub(crate) original: Option<u32>,
    /// The count for when its object has been deleted.
    pub(crate) restore_count: Option<u32>,
}

#[derive(Clone)]
pub(crate) struct InstanceRecord {
    pub(crate) instance: Instance,
    /// Its pod or Job.
    pub(crate) object: Key,
    pub(crate) log: Option<LogPlace>,
    pub(crate) kept_log: Option<KeptLog>,
    pub(crate) was_ready: bool,
    /// The CPU time that its samples add up to, and until when.
    pub(crate) cpu: Option<(Duration, Time)>,
}

/// What the cluster has of a workload now.
#[derive(Default)]
pub(crate) struct Projection {
    pub(crate) lives: Vec<InstanceRecord>,
    pub(crate) control: Option<ManagedBy>,
    pub(crate) engine_messages: Vec<Arc<str>>,
    pub(crate) chores: BTreeSet<HousekeepingTask>,
    pub(crate) is_unsettled: bool,
}

impl InstanceRecord {
    pub(crate) fn new(instance: Instance, object: &Key, log: Option<LogPlace>) -> Self {
        Self { instance, object: object.clone(), log, kept_log: None, was_ready: false, cpu: None }
    }

    /// Of a Job that the API server would not make.
    pub(crate) fn refused(start: &Start, object: &Key, why: &str) -> Self {
        let ending =
            Termination { at: clock::wall(), exit: Exit::NotLaunched(why.into()), stopped: false };
        let instance = Instance {
            id: start.id,
            revision: start.revision,
            trigger: start.trigger.clone(),
            address: None,
            is_forwarded: false,
            is_unhealthy: false,
            check: None,
            launched: None,
            phase: Phase::Ended(ending),
        };
        Self::new(instance, object, None)
    }

    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.instance.phase, Phase::Ended(_))
    }
}

impl WorkloadEntry {
    pub(crate) fn workload(&self) -> &Workload {
        &self.definition.workload
    }

    pub(crate) fn is_adopted(&self) -> bool {
        self.workload().run.adopt.is_some()
    }

    /// The name of the one that defines it, if it is one of KEDA's objects.
    pub(crate) fn document(&self) -> Option<&Arc<DocumentId>> {
        if let Origin::Platform(name) = &self.definition.origin { Some(name) } else { None }
    }

    pub(crate) fn seen(&self) -> Option<Observed> {
        let instances = self.lives.values().map(|life| life.instance.clone()).collect();
        Some(Observed {
            instances,
            is_adopted: self.is_adopted(),
            managed_by: self.control.clone()?,
        })
    }

    /// Says whether any instance has changed.
    fn note_lives(&mut self, present: Vec<InstanceRecord>) -> bool {
        let ids: BTreeSet<_> = present.iter().map(|life| life.instance.id).collect();
        self.discarded.retain(|id| ids.contains(id));
        let mut has_changed = false;
        for life in self.lives.values_mut().filter(|life| !ids.contains(&life.instance.id)) {
            life.log = None;
            if !life.has_ended() {
                let stopped = life.instance.phase != Phase::Live;
                life.instance.phase =
                    Phase::Ended(Termination { at: clock::wall(), exit: Exit::Lost, stopped });
                has_changed = true;
            }
        }
        for mut life in
            present.into_iter().filter(|life| !self.discarded.contains(&life.instance.id))
        {
            let before = self.lives.remove(&life.instance.id);
            if let Some(before) = &before {
                // A pod may come back from a failure. A Job that has been replaced may not.
                if before.has_ended() && (life.has_ended() || life.object.kind == key::Kind::Job) {
                    life.instance.phase = before.instance.phase.clone();
                }
                life.kept_log = before.kept_log.clone();
                life.cpu = before.cpu;
            }
            has_changed |= before.is_none_or(|before| before.instance != life.instance);
            self.lives.insert(life.instance.id, life);
        }
        has_changed
    }
}

impl Cache {
    pub(crate) fn watch(&mut self, definition: Definition, notifier: Notifier) {
        let id = definition.workload.id.clone();
        let family = self.namespaces.family(&definition.workload);
        let watch = match self.unwatch(&id).filter(|before| before.family == family) {
            Some(before) => WorkloadEntry { definition, notifier, ..before },
            None => WorkloadEntry {
                definition,
                notifier,
                family: family.clone(),
                lives: BTreeMap::new(),
                discarded: BTreeSet::new(),
                control: None,
                engine_messages: Vec::new(),
                failure: None,
                chores: BTreeSet::new(),
                is_unsettled: false,
                status: None,
                summary: None,
                scaling: Scaling::default(),
                drained: BTreeSet::new(),
                secrets_digest: None,
                scaled_job: None,
                starting: BTreeSet::new(),
                autoscalers_deleted: 0,
            },
        };
        self.watches.insert(id.clone(), watch);
        self.watchers.entry(family.clone()).or_default().insert(id);
        self.effects.documents |= matches!(family.kind, key::Kind::Other(_));
        self.accept_scaled_job(&family);
        self.review_family(&family);
    }

    pub(crate) fn accept_scaled_job(&mut self, key: &Key) {
        let Some(declared) = self.keda(key).map(|object| Arc::clone(&object.declared)) else {
            return;
        };
        for id in self.watchers.get(key).cloned().into_iter().flatten() {
            self.watches
                .entry(id.clone())
                .and_modify(|entry| entry.scaled_job = Some(Arc::clone(&declared)));
            self.review(&id);
        }
    }

    pub(crate) fn unwatch(&mut self, id: &WorkloadId) -> Option<WorkloadEntry> {
        let watch = self.watches.remove(id)?;
        if self.watchers.get_mut(&watch.family).is_some_and(|all| all.remove(id) && all.is_empty())
        {
            self.watchers.remove(&watch.family);
        }
        self.review_family(&watch.family);
        Some(watch)
    }

    /// Makes every housekeeping task and every status due again.
    pub(crate) fn on_role_change(&mut self) {
        for watch in self.watches.values_mut() {
            watch.status = None;
            watch.summary = None;
            watch.failure = None;
            watch.secrets_digest = None;
            (watch.chores, watch.drained, watch.scaling.order) = Default::default();
            // The last leader has recorded the true one.
            watch.scaling.original = None;
        }
        Vec::from_iter(self.watches.keys().cloned()).iter().for_each(|id| self.review(id));
        let all = Vec::from_iter(
            key::Kind::OF_KEDA
                .iter()
                .flat_map(|kind| self.all_of_keda(kind))
                .map(|(key, _)| key.clone()),
        );
        all.iter().for_each(|key| self.backlog.look_at(key));
    }

    /// False from the moment that its object is deleted, or is KEDA's again.
    pub(crate) fn holds(&self, watch: &WorkloadEntry) -> bool {
        watch.document().is_none_or(|name| self.holdings.all.contains_key(name))
    }

    /// Works out afresh what is seen of a workload, and what is to be done about it.
    pub(crate) fn review(&mut self, id: &WorkloadId) {
        let Some(watch) = self.watches.get(id) else { return };
        let mut projection = match watch.workload().kind {
            Kind::Service => self.project_service(watch),
            Kind::Job => self.project_jobs(watch),
        };
        if !self.holds(watch) {
            let engine_messages = vec!["its object has been deleted, or is KEDA's again".into()];
            projection =
                Projection { lives: projection.lives, engine_messages, ..Projection::default() };
        }
        let counts = self.counts_to_remember(watch);
        let Some(watch) = self.watches.get_mut(id) else { return };
        let Projection { lives, control, engine_messages, chores, is_unsettled } = projection;
        if watch.note_lives(lives)
            || control != watch.control
            || engine_messages != watch.engine_messages
        {
            watch.notifier.notify_one();
        }
        if let Some(counts) = counts {
            (watch.scaling.original, watch.scaling.restore_count) = counts;
        }
        watch.drained.retain(|id| {
            watch.lives.get(id).is_some_and(|record| record.instance.phase == Phase::MarkedForStop)
        });
        self.effects
            .chores
            .extend(chores.difference(&watch.chores).map(|chore| (id.clone(), chore.clone())));
        watch.control = control;
        watch.engine_messages = engine_messages;
        watch.chores = chores;
        watch.is_unsettled = is_unsettled;
    }
}
