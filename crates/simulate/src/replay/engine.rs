//! An engine whose instances never fail, and get ready after a fixed time.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use wakeline_model::{
    Action, BusyProbe, Exit, Instance, InstanceId, Observed, Phase, Probe, Start, Termination, Time,
};

#[derive(Default)]
pub(super) struct Platform {
    units: BTreeMap<InstanceId, SimInstance>,
    /// Whether there is something that `core` has not been shown.
    pub(super) has_news: bool,
}

struct SimInstance {
    instance: Instance,
    ready_at: Time,
    is_ready: bool,
    ends_at: Option<Time>,
}

impl Platform {
    /// Those that take up a CPU.
    pub(super) fn running(&self) -> impl Iterator<Item = InstanceId> + Clone {
        let units = self
            .units
            .iter()
            .filter(|(_, unit)| matches!(unit.instance.phase, Phase::Live | Phase::Stopping));
        units.map(|(id, _)| *id)
    }

    pub(super) fn ready(&self) -> impl Iterator<Item = InstanceId> {
        self.units
            .iter()
            .filter(|(_, unit)| unit.is_ready && unit.instance.phase == Phase::Live)
            .map(|(id, _)| *id)
    }

    pub(super) fn next_event(&self) -> Option<Time> {
        self.units
            .values()
            .flat_map(|unit| [(!unit.is_ready).then_some(unit.ready_at), unit.ends_at])
            .flatten()
            .min()
    }

    pub(super) fn advance(&mut self, now: Time) {
        for unit in self.units.values_mut() {
            if !unit.is_ready && unit.ready_at <= now {
                unit.is_ready = true;
                self.has_news = true;
            }
            if unit.ends_at.take_if(|at| *at <= now).is_some() {
                let stopped = unit.instance.phase == Phase::Stopping;
                unit.instance.phase =
                    Phase::Ended(Termination { at: now, exit: Exit::Code(0), stopped });
                self.has_news = true;
            }
        }
    }

    /// An instance that has ended is shown once.
    pub(super) fn show(
        &mut self,
        is_busy: impl Fn(InstanceId) -> bool,
        now: Time,
    ) -> (Observed, BTreeMap<InstanceId, Probe>) {
        let observed = Observed {
            instances: self.units.values().map(|unit| unit.instance.clone()).collect(),
            ..Observed::default()
        };
        self.units.retain(|_, unit| !matches!(unit.instance.phase, Phase::Ended(_)));
        let probe = |(&id, unit): (&InstanceId, &SimInstance)| {
            (
                id,
                Probe {
                    ready: Some(unit.is_ready),
                    failure: None,
                    busy: Some(BusyProbe { asked: now, busy: is_busy(id) }),
                },
            )
        };
        self.has_news = false;
        (observed, self.units.iter().map(probe).collect())
    }

    /// Has an instance exit by itself.
    pub(super) fn end(&mut self, id: InstanceId, at: Time) {
        if let Some(unit) = self.units.get_mut(&id) {
            unit.ends_at.get_or_insert(at);
        }
    }

    /// `stops_at` says when an instance that is told to stop has done so.
    pub(super) fn act(
        &mut self,
        action: Action,
        start_time: Duration,
        stops_at: impl FnOnce(InstanceId) -> Time,
        now: Time,
    ) {
        self.has_news = true;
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
                let unit = SimInstance {
                    instance,
                    ready_at: now + start_time,
                    is_ready: false,
                    ends_at: None,
                };
                // One that is known is thawed.
                self.units.entry(id).or_insert(unit).instance.phase = Phase::Live;
            }
            Action::Freeze(id) if let Some(unit) = self.units.get_mut(&id) => {
                unit.instance.phase = Phase::Frozen
            }
            Action::Stop(id) if let Some(unit) = self.units.get_mut(&id) => {
                unit.instance.phase = Phase::Stopping;
                unit.ends_at = Some(stops_at(id));
            }
            _ => self.has_news = false,
        }
    }
}
