//! A service as `core` sees it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use wakeline_core::{
    Control, Counted, Gate, Instance, Phase, Picking, PlatformCheck, RevisionNumber, Seen, Version,
    Workload,
};
use wakeline_io::clock;

use crate::allocation::Allocation;
use crate::job::{self, Group, Job};
use crate::names::JobKey;
use crate::reach::Reach;
use crate::world::{Detail, Entry, Watch, World};
use crate::{fitness, recipe};

/// How long a token is taken to be unable to register a job, once it has been refused.
const DENIAL_BELIEVED: Duration = Duration::from_mins(5);
const PAST_KEPT: usize = 20;

/// A watched workload, with its part of a job.
pub(crate) struct Service<'w> {
    pub(crate) watch: &'w Watch,
    pub(crate) entry: &'w Entry,
    pub(crate) job: &'w Job,
    pub(crate) detail: &'w Detail,
    pub(crate) group: &'w Group,
    pub(crate) reach: Reach<'w>,
}

impl World {
    pub(crate) fn service<'w>(&'w self, watch: &'w Watch) -> Option<Service<'w>> {
        let entry = self.jobs.get(&watch.key)?;
        let (job, group) = (&*entry.job, watch.group(&entry.job)?);
        let reach = Reach::of(group, watch.workload().run.port);
        Some(Service { watch, entry, job, detail: entry.detail.as_deref()?, group, reach })
    }

    pub(crate) fn seen_service(&self, watch: &Watch, home: &str) -> Option<Seen> {
        let job = self.jobs.get(&watch.key).map(|entry| &*entry.job);
        let gate = match fitness::obstacle(watch.workload(), &watch.key, job, home) {
            Some(obstacle) => Gate::Absent(obstacle.message.into()),
            None if job.is_none() => Gate::Open,
            None => return self.service(watch).map(|service| service.seen()),
        };
        Some(Seen {
            instances: Vec::new(),
            is_adopted: watch.is_adopted(),
            control: Control::Count(Counted::nothing(gate).into()),
        })
    }

    /// Nomad keeps no record of a task's earlier lives, so each is noted as the next one shows.
    pub(crate) fn note_lives(&mut self, key: &JobKey) {
        let noted = self.watchers(key).filter_map(|watch| {
            let service = self.service(watch)?;
            let (mut lives, mut ended) = (BTreeMap::new(), Vec::new());
            for allocation in service.allocations() {
                let instance = service.instance(allocation);
                if let Some(before) =
                    watch.lives.get(&allocation.id).filter(|it| it.id != instance.id)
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
            watch.discarded.retain(|id| lives.values().any(|it| it.id == *id));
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
        self.detail.allocations.iter().filter(move |it| it.task_group == *name)
    }

    pub(crate) fn task(&self) -> &'w str {
        self.reach.task.map_or("", |task| &task.name)
    }

    fn seen(&self) -> Seen {
        let mut instances: Vec<_> = self.allocations().map(|it| self.instance(it)).collect();
        // A static port passes from an allocation to its successor, whose probe the former would answer.
        let mut taken = BTreeSet::new();
        for instance in instances.iter_mut().filter(|it| !matches!(it.phase, Phase::Ended(_))) {
            instance.address.take_if(|address| !taken.insert(*address));
        }
        instances.retain(|it| !self.watch.discarded.contains(&it.id));
        instances.extend(self.watch.past.iter().cloned());

        let mut placed: Vec<_> = self.allocations().filter(|it| it.has_place()).collect();
        placed.sort_by_key(|it| (it.index(), it.has_ended()));
        placed.dedup_by(|later, first| later.has_ended() && later.index() == first.index());
        // Before 2.0.4, Nomad passes over one that has failed, and stops a live one in its stead.
        placed.sort_by_key(|it| !it.has_ended());
        let is_current = !self.job.stop && recipe::is_current(self.watch.workload(), self.group);
        let counted = Counted {
            current: if self.job.stop { 0 } else { self.group.count },
            version: Version(self.job.job_modify_index),
            spec: self.job.spec,
            deployed: job::revision(&self.job.meta).filter(|_| is_current),
            allowed: self.group.allowed(),
            lost_in_sleep: self.group.ephemeral_disk.lost_in_sleep(),
            places: placed
                .iter()
                .map(|it| (!it.has_ended()).then(|| it.life(self.task()).id))
                .collect(),
            picking: Picking::Fixed,
            writer: None,
            condemned: self
                .allocations()
                .filter(|it| it.is_condemned())
                .map(|it| it.life(self.task()).id)
                .collect(),
            is_on_trial: self.watch.is_adopted() && !self.job.stable && self.under_way().is_some(),
            gate: self.gate(),
        };
        Seen {
            instances,
            is_adopted: self.watch.is_adopted(),
            control: Control::Count(counted.into()),
        }
    }

    fn instance(&self, allocation: &Allocation) -> Instance {
        let (life, placement) = (allocation.life(self.task()), &allocation.placement);
        let check = self.reach.check(self.group).and_then(|(check, port)| {
            let headers = check
                .header
                .iter()
                .flat_map(|(name, all)| all.iter().map(|it| (name.clone(), it.clone())));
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
        let waits = is_ours && self.reach.task.is_some_and(|it| it.shutdown_delay > 0);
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
                None if waits && !allocation.desired_transition.no_shutdown_delay => Phase::Leaving,
                None => Phase::Stopping,
            },
        }
    }

    pub(crate) fn gate(&self) -> Gate {
        if self.watch.is_adopted() { self.gate_of_adopted() } else { self.gate_of_own() }
    }

    fn gate_of_own(&self) -> Gate {
        let revision = job::revision(&self.job.meta);
        let is_in_transit = |it: &Allocation| it.is_canary() || it.placement.revision() != revision;
        let is_replacing =
            self.allocations().any(|it| it.is_wanted() && !it.has_ended() && is_in_transit(it));
        let rolling_out = self.under_way().filter(|_| is_replacing).map(Gate::RollingOut);
        self.gave_up().or(rolling_out).unwrap_or(Gate::Open)
    }

    fn gate_of_adopted(&self) -> Gate {
        let Self { job, detail, entry, .. } = *self;
        if job.stop {
            return Gate::Absent(format!("{} is stopped", self.watch.key).into());
        }
        let is_paused =
            detail.deployment.as_ref().is_some_and(|it| it.is_active() && !it.is_running());
        let is_denied =
            entry.notes.denied.is_some_and(|at| clock::now().since(at) < DENIAL_BELIEVED);
        match (self.under_way(), &detail.failed_rollout) {
            (Some(what), _) if is_paused || !detail.authorship.is_own(job) => {
                Gate::RollingOut(what)
            }
            (_, Some(failed)) => Gate::RolloutFailed(Arc::clone(&failed.why)),
            (Some(what), _) if is_denied => Gate::Settling(what),
            _ => self.gave_up().unwrap_or(Gate::Open),
        }
    }

    /// In words, the deployment that runs or is about to.
    fn under_way(&self) -> Option<Arc<str>> {
        let active =
            self.detail.deployment.as_ref().filter(|it| it.is_active()).map(|it| it.name());
        let coming = self
            .detail
            .scheduling
            .has_unplanned_version
            .then(|| format!("the deployment of version {}", self.job.version));
        active.or(coming).map(Arc::from)
    }

    fn gave_up(&self) -> Option<Gate> {
        let latest =
            self.detail.deployment.as_ref().filter(|it| it.job_version == self.job.version);
        latest.filter(|it| it.is_hopeless()).map(|it| Gate::GaveUp(it.failure().into()))
    }

    pub(crate) fn remarks(&self) -> Vec<Arc<str>> {
        let Self { entry, detail, group, .. } = *self;
        let workload = self.watch.workload();
        let standing = fitness::misgivings(workload, group).into_iter().map(|it| it.message);
        let unplaced =
            detail.scheduling.obstacles.get(&group.name).filter(|_| group.count > 0).cloned();
        let hold_up = self.allocations().find_map(|it| it.hold_up(self.task()));
        let intrusion = entry.notes.intrusions.get(&group.name).map(|(_, words)| Arc::clone(words));
        let all = standing.chain(unplaced).chain(hold_up).map(Arc::from);
        entry.notes.failure.clone().into_iter().chain(all).chain(intrusion).collect()
    }
}
