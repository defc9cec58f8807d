//! A simulated engine, whose instances never fail and become ready after a fixed time.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use wakeline_model::{
    Action, BusyProbe, Exit, Instance, InstanceId, Observed, Phase, Probe, Start, Termination, Time,
};

#[derive(Default)]
pub(super) struct SimEngine {
    instances: BTreeMap<InstanceId, SimInstance>,
    /// Whether something has changed since `core` last observed the instances.
    pub(super) has_changes: bool,
}

struct SimInstance {
    instance: Instance,
    ready_at: Time,
    is_ready: bool,
    ends_at: Option<Time>,
}

impl SimEngine {
    /// Returns the instances that take up a CPU.
    pub(super) fn running(&self) -> impl Iterator<Item = InstanceId> + Clone {
        let instances = self
            .instances
            .iter()
            .filter(|(_, sim)| matches!(sim.instance.phase, Phase::Live | Phase::Stopping));
        instances.map(|(id, _)| *id)
    }

    pub(super) fn ready(&self) -> impl Iterator<Item = InstanceId> {
        self.instances
            .iter()
            .filter(|(_, sim)| sim.is_ready && sim.instance.phase == Phase::Live)
            .map(|(id, _)| *id)
    }

    pub(super) fn next_event(&self) -> Option<Time> {
        let starting = self.instances.values().filter(|sim| !sim.is_ready);
        let exits = self.instances.values().filter_map(|sim| sim.ends_at);
        starting.map(|sim| sim.ready_at).chain(exits).min()
    }

    pub(super) fn advance(&mut self, now: Time) {
        for sim in self.instances.values_mut() {
            if !sim.is_ready && sim.ready_at <= now {
                sim.is_ready = true;
                self.has_changes = true;
            }
            if sim.ends_at.take_if(|at| *at <= now).is_some() {
                let stopped = sim.instance.phase == Phase::Stopping;
                sim.instance.phase =
                    Phase::Ended(Termination { at: now, exit: Exit::Code(0), stopped });
                self.has_changes = true;
            }
        }
    }

    /// Returns the instances and the results of their probes. An instance that has ended is
    /// returned once.
    pub(super) fn observe(
        &mut self,
        is_busy: impl Fn(InstanceId) -> bool,
        now: Time,
    ) -> (Observed, BTreeMap<InstanceId, Probe>) {
        let observed = Observed {
            instances: self.instances.values().map(|sim| sim.instance.clone()).collect(),
            ..Observed::default()
        };
        self.instances.retain(|_, sim| !matches!(sim.instance.phase, Phase::Ended(_)));
        let probe = |(&id, sim): (&InstanceId, &SimInstance)| {
            (
                id,
                Probe {
                    ready: Some(sim.is_ready),
                    failure: None,
                    address: None,
                    busy: Some(BusyProbe { asked: now, busy: is_busy(id) }),
                },
            )
        };
        self.has_changes = false;
        (observed, self.instances.iter().map(probe).collect())
    }

    /// Makes an instance exit by itself at `at`.
    pub(super) fn end(&mut self, id: InstanceId, at: Time) {
        if let Some(sim) = self.instances.get_mut(&id) {
            sim.ends_at.get_or_insert(at);
        }
    }

    /// Carries out `action`. `stops_at` returns when an instance that is asked to stop has done so.
    pub(super) fn apply(
        &mut self,
        action: Action,
        start_time: Duration,
        stops_at: impl FnOnce(InstanceId) -> Time,
        now: Time,
    ) {
        self.has_changes = true;
        match action {
            Action::Start(Start { id, revision, trigger, .. }) => {
                let instance = Instance {
                    id,
                    revision,
                    trigger,
                    address: Some(SocketAddr::from((Ipv4Addr::LOCALHOST, 0))),
                    is_forwarded: false,
                    is_unhealthy: false,
                    check: None,
                    launched: Some(now),
                    phase: Phase::Live,
                };
                let sim = SimInstance {
                    instance,
                    ready_at: now + start_time,
                    is_ready: false,
                    ends_at: None,
                };
                // An instance that exists already is thawed.
                self.instances.entry(id).or_insert(sim).instance.phase = Phase::Live;
            }
            Action::Freeze(id) if let Some(sim) = self.instances.get_mut(&id) => {
                sim.instance.phase = Phase::Frozen
            }
            Action::Stop(id) if let Some(sim) = self.instances.get_mut(&id) => {
                sim.instance.phase = Phase::Stopping;
                sim.ends_at = Some(stops_at(id));
            }
            _ => self.has_changes = false,
        }
    }
}
