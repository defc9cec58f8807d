//! A service as `core` sees it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use wakeline_model::{
    Generation, Instance, ManagedBy, Observed, Phase, PlatformCheck, RevisionNumber, Scalability,
    ScaleTarget, VictimOrder, Workload,
};
use wakeline_platform::clock;

use crate::allocation::Allocation;
use crate::cache::{Cache, Detail, Entry, WorkloadEntry};
use crate::job::{self, Group, Job};
use crate::names::JobKey;
use crate::ports::Reachability;
use crate::{spec, validate};

/// How long a token is taken to be unable to register a job, once it has been refused.
const DENIAL_BELIEVED: Duration = Duration::from_mins(5);
const PAST_KEPT: usize = 20;

/// A watched workload, with its part of a job.
pub(crate) struct Service<'w> {
    pub(crate) watch: &'w WorkloadEntry,
    pub(crate) entry: &'w Entry,
    pub(crate) job: &'w Job,
    pub(crate) detail: &'w Detail,
    pub(crate) group: &'w Group,
    pub(crate) reach: Reachability<'w>,
}

impl Cache {
    pub(crate) fn service<'w>(&'w self, watch: &'w WorkloadEntry) -> Option<Service<'w>> {
        let entry = self.jobs.get(&watch.key)?;
        let job = &*entry.job;
        let group = watch.group(&entry.job)?;
        let reach = Reachability::of(group, watch.workload().run.port);
        Some(Service { watch, entry, job, detail: entry.detail.as_deref()?, group, reach })
    }

    pub(crate) fn seen_service(&self, watch: &WorkloadEntry, home: &str) -> Option<Observed> {
        let job = self.jobs.get(&watch.key).map(|entry| &*entry.job);
        let gate = match validate::obstacle(watch.workload(), &watch.key, job, home) {
            Some(obstacle) => Scalability::Absent(obstacle.message.into()),
            None if job.is_none() => Scalability::Open,
            None => return self.service(watch).map(|service| service.seen()),
        };
        Some(Observed {
            instances: Vec::new(),
            is_adopted: watch.is_adopted(),
            managed_by: ManagedBy::Platform(ScaleTarget::empty(gate).into()),
        })
    }

    /// Nomad keeps no record of a task's earlier runs, so each is noted as the next one shows.
    pub(crate) fn note_lives(&mut self, key: &JobKey) {
        let noted = self.watchers(key).filter_map(|watch| {
            let service = self.service(watch)?;
            let mut lives = BTreeMap::new();
            let mut ended = Vec::new();
            for allocation in service.allocations() {
                let instance = service.instance(allocation);
                if let Some(before) =
                    watch.lives.get(&allocation.id).filter(|record| record.id != instance.id)
                {
                    ended.push(Instance {
                        phase: Phase::Ended(allocation.restart(service.task())),
                        ..before.clone()
                    });
                }
                lives.insert(allocation.id.clone(), instance);
            }
            Some((watch.workload().id.clone(), lives, ended))
        });
        for (id, lives, ended) in noted.collect::<Vec<_>>() {
            let Some(watch) = self.watches.get_mut(&id) else { continue };
            watch.discarded.retain(|id| lives.values().any(|record| record.id == *id));
            watch.past.extend(ended);
            watch.past.drain(..watch.past.len().saturating_sub(PAST_KEPT));
            watch.lives = lives;
        }
    }
}

/// Whether anything is ever asked of its instances.
pub(crate) fn listens(Workload { route, run, .. }: &Workload) -> bool {
    route.is_some() || run.ready.is_some()
}

impl<'w> Service<'w> {
    pub(crate) fn allocations(&self) -> impl Iterator<Item = &'w Allocation> + use<'w> {
        let name = &self.group.name;
        self.detail.allocations.iter().filter(move |allocation| allocation.task_group == *name)
    }

    pub(crate) fn task(&self) -> &'w str {
        self.reach.task.map_or("", |task| &task.name)
    }

    fn seen(&self) -> Observed {
        let mut instances: Vec<_> =
            self.allocations().map(|allocation| self.instance(allocation)).collect();
        // A static port passes from an allocation to its successor, whose probe the former would answer.
        let mut taken = BTreeSet::new();
        for instance in
            instances.iter_mut().filter(|instance| !matches!(instance.phase, Phase::Ended(_)))
        {
            instance.address.take_if(|address| !taken.insert(*address));
        }
        instances.retain(|instance| !self.watch.discarded.contains(&instance.id));
        instances.extend(self.watch.past.iter().cloned());

        let mut placed: Vec<_> =
            self.allocations().filter(|allocation| allocation.has_place()).collect();
        placed.sort_by_key(|allocation| (allocation.index(), allocation.has_ended()));
        placed.dedup_by(|later, first| later.has_ended() && later.index() == first.index());
        // Before 2.0.4, Nomad passes over one that has failed, and stops a live one in its stead.
        placed.sort_by_key(|allocation| !allocation.has_ended());
        let is_current = !self.job.stop && spec::is_current(self.watch.workload(), self.group);
        let counted = ScaleTarget {
            current: if self.job.stop { 0 } else { self.group.count },
            generation: Generation(self.job.job_modify_index),
            template: self.job.spec,
            deployed: job::revision(&self.job.meta).filter(|_| is_current),
            allowed: self.group.allowed(),
            lost_in_sleep: self.group.ephemeral_disk.lost_in_sleep(),
            slots: placed
                .iter()
                .map(|allocation| {
                    (!allocation.has_ended()).then(|| allocation.life(self.task()).id)
                })
                .collect(),
            victim_order: VictimOrder::Fixed,
            writer: None,
            unhealthy: self
                .allocations()
                .filter(|allocation| allocation.is_condemned())
                .map(|allocation| allocation.life(self.task()).id)
                .collect(),
            is_verifying: self.watch.is_adopted() && !self.job.stable && self.under_way().is_some(),
            scalability: self.gate(),
        };
        Observed {
            instances,
            is_adopted: self.watch.is_adopted(),
            managed_by: ManagedBy::Platform(counted.into()),
        }
    }

    fn instance(&self, allocation: &Allocation) -> Instance {
        let life = allocation.life(self.task());
        let placement = &allocation.placement;
        let check = self.reach.check(self.group).and_then(|(check, port)| {
            let headers = check
                .header
                .iter()
                .flat_map(|(name, all)| all.iter().map(|value| (name.clone(), value.clone())));
            let path = Some(format!("/{}", check.path.trim_start_matches('/')).into());
            Some(Arc::new(PlatformCheck {
                address: placement.address(&port.label)?,
                path,
                headers: headers.collect(),
            }))
        });
        // Its port opens well before Nomad says that it runs.
        let is_first_life = life.began == allocation.created();
        let has_network =
            !self.reach.is_forwarded() || (is_first_life && placement.launch.has_happened());
        let is_worth_probing = listens(self.watch.workload()) && has_network;
        let is_ours = !self.watch.is_adopted();
        let waits = is_ours && self.reach.task.is_some_and(|task| task.shutdown_delay > 0);
        Instance {
            id: life.id,
            revision: placement.revision().unwrap_or(RevisionNumber(0)),
            trigger: None,
            address: self.reach.port.and_then(|port| placement.address(&port.label)),
            is_forwarded: self.reach.is_forwarded(),
            is_unhealthy: allocation.is_cut_off() || (allocation.is_canary() && !is_ours),
            check,
            launched: if is_worth_probing { Some(life.began) } else { life.started },
            phase: match life.ending {
                Some(ending) => Phase::Ended(ending),
                None if allocation.is_wanted() => Phase::Live,
                None if waits && !allocation.desired_transition.no_shutdown_delay => {
                    Phase::MarkedForStop
                }
                None => Phase::Stopping,
            },
        }
    }

    pub(crate) fn gate(&self) -> Scalability {
        if self.watch.is_adopted() { self.gate_of_adopted() } else { self.gate_of_own() }
    }

    fn gate_of_own(&self) -> Scalability {
        let revision = job::revision(&self.job.meta);
        let is_in_transit = |allocation: &Allocation| {
            allocation.is_canary() || allocation.placement.revision() != revision
        };
        let is_replacing = self.allocations().any(|allocation| {
            allocation.is_wanted() && !allocation.has_ended() && is_in_transit(allocation)
        });
        let rolling_out = self.under_way().filter(|_| is_replacing).map(Scalability::RollingOut);
        self.gave_up().or(rolling_out).unwrap_or(Scalability::Open)
    }

    fn gate_of_adopted(&self) -> Scalability {
        let Self { job, detail, entry, .. } = *self;
        if job.stop {
            return Scalability::Absent(format!("{} is stopped", self.watch.key).into());
        }
        let is_paused = detail
            .deployment
            .as_ref()
            .is_some_and(|deployment| deployment.is_active() && !deployment.is_running());
        let is_denied =
            entry.notes.denied.is_some_and(|at| clock::now().since(at) < DENIAL_BELIEVED);
        match (self.under_way(), &detail.failed_rollout) {
            (Some(what), _) if is_paused || !detail.authorship.is_own(job) => {
                Scalability::RollingOut(what)
            }
            (_, Some(failed)) => Scalability::RolloutFailed(Arc::clone(&failed.why)),
            (Some(what), _) if is_denied => Scalability::Settling(what),
            _ => self.gave_up().unwrap_or(Scalability::Open),
        }
    }

    /// In words, the deployment that runs or is about to.
    fn under_way(&self) -> Option<Arc<str>> {
        let active = self
            .detail
            .deployment
            .as_ref()
            .filter(|deployment| deployment.is_active())
            .map(|deployment| deployment.name());
        let coming = self
            .detail
            .scheduling
            .has_unplanned_version
            .then(|| format!("the deployment of version {}", self.job.version));
        active.or(coming).map(Arc::from)
    }

    fn gave_up(&self) -> Option<Scalability> {
        let latest = self
            .detail
            .deployment
            .as_ref()
            .filter(|deployment| deployment.job_version == self.job.version);
        latest
            .filter(|deployment| deployment.cannot_recover())
            .map(|deployment| Scalability::GaveUp(deployment.failure().into()))
    }

    pub(crate) fn engine_messages(&self) -> Vec<Arc<str>> {
        let Self { entry, detail, group, .. } = *self;
        let workload = self.watch.workload();
        let standing =
            validate::warnings(workload, group).into_iter().map(|warning| warning.message);
        let unplaced =
            detail.scheduling.blockers.get(&group.name).filter(|_| group.count > 0).cloned();
        let pending_reason =
            self.allocations().find_map(|allocation| allocation.pending_reason(self.task()));
        let intrusion =
            entry.notes.foreign_writes.get(&group.name).map(|(_, words)| Arc::clone(words));
        let all = standing.chain(unplaced).chain(pending_reason).map(Arc::from);
        entry.notes.failure.clone().into_iter().chain(all).chain(intrusion).collect()
    }
}
