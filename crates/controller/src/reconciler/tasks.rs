//! The slow work that a plan asks for: probes, trigger reads, measurements and releases. Each runs in a task
//! of its own, leaves its result here, and notifies the reconciler.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;
use wakeline_gateway::Service;
use wakeline_model::{
    ConnectionSample, Definition, Ident, Inputs, InstanceId, Plan, PollRequest, Probe, ProbeSpec,
    Reading, Revision, RevisionNumber, UsageSample, Workload, WorkloadId,
};
use wakeline_platform::{EngineError, EngineErrorKind, Notifier, clock};

use super::probe::{ProbeResult, Prober};
use crate::environment::Environment;

const MEASURE_TIMEOUT: Duration = Duration::from_secs(10);
/// A workload may go to sleep on a count that has failed, so a fault that may pass is tried again.
const COUNT_ATTEMPTS: usize = 3;

type Task = AbortOnDropHandle<()>;
type ReleaseResult = (RevisionNumber, Result<(), Arc<str>>);

pub(super) struct BackgroundTasks {
    results: Arc<Results>,
    probes: BTreeMap<InstanceId, (ProbeSpec, Task)>,
    reads: BTreeMap<Ident, Task>,
    push_listeners: BTreeMap<Ident, Task>,
    measurement: Option<Task>,
    connection_count: Option<Task>,
    release: Option<Box<(RevisionNumber, Task)>>,
}

struct Results {
    latest: Mutex<Latest>,
    notifier: Notifier,
}

#[derive(Default)]
struct Latest {
    probes: BTreeMap<InstanceId, Probe>,
    readings: BTreeMap<Ident, Reading>,
    usage: Option<UsageSample>,
    connections: Option<Arc<ConnectionSample>>,
    release: Option<Box<ReleaseResult>>,
}

impl BackgroundTasks {
    pub(super) fn new(notifier: Notifier) -> Self {
        Self {
            results: Arc::new(Results { latest: Mutex::default(), notifier }),
            probes: BTreeMap::new(),
            reads: BTreeMap::new(),
            push_listeners: BTreeMap::new(),
            measurement: None,
            connection_count: None,
            release: None,
        }
    }

    /// Copies the latest results into `inputs`.
    pub(super) fn report(&self, inputs: &mut Inputs) {
        let latest = self.results.latest.lock();
        inputs.probes = latest.probes.clone();
        inputs.readings = latest.readings.clone();
        inputs.usage = latest.usage.clone();
        inputs.connections = latest.connections.clone();
        inputs.release = latest.release.as_deref().cloned();
    }

    /// Makes an instance unready until a new probe has passed.
    pub(super) fn mark_unready(&mut self, id: InstanceId) {
        self.probes.remove(&id);
        self.results.latest.lock().probes.entry(id).or_default().ready = Some(false);
    }

    /// Ends the reads and the streams of triggers, whose settings may have changed.
    pub(super) fn cancel_reads(&mut self) {
        self.reads.clear();
        self.push_listeners.clear();
    }

    /// Starts what `plan` asks for, and ends the probes that it no longer has.
    pub(super) fn run(
        &mut self,
        env: &Arc<Environment>,
        service: &Arc<Service>,
        definition: &Definition,
        plan: &Plan,
    ) {
        let workload = &definition.workload;
        self.run_probes(env, service, &plan.probes);

        let is_defined =
            |name: &Ident| workload.triggers.iter().any(|trigger| trigger.name == *name);
        self.results.latest.lock().readings.retain(|name, _| is_defined(name));
        self.reads.retain(|_, task| !task.is_finished());
        for request in &plan.reads {
            self.read(env, definition, request);
            // The first read shows that the trigger is wanted.
            if env.triggers.is_pushed(workload, &request.trigger) {
                self.listen(env, definition, &request.trigger);
            }
        }
        if plan.measure && self.measurement.as_ref().is_none_or(Task::is_finished) {
            self.measure(env, &workload.id);
        }
        if !plan.count_connections {
            self.connection_count = None;
        } else if self.connection_count.is_none() {
            self.count_connections(env, service);
        }
    }

    /// Waits for the release command of `revision`, and for no other.
    pub(super) fn await_release(
        &mut self,
        env: &Arc<Environment>,
        workload: &Arc<Workload>,
        revision: Option<&Revision>,
    ) {
        let wanted = revision.map(|revision| revision.number);
        if self.release.as_ref().map(|release| release.0) == wanted {
            return;
        }
        let has_ended = self.results.latest.lock().release.take().is_some();
        // The next revision takes over a run that is still waiting, so only a last one is cancelled.
        if let Some(&(abandoned, _)) = self.release.as_deref()
            && wanted.is_none()
            && !has_ended
        {
            let (env, id) = (Arc::clone(env), workload.id.clone());
            tokio::spawn(async move {
                let Some(releases) = env.releases.get() else { return };
                releases.cancel(&id, abandoned).await;
            });
        }
        self.release = revision.cloned().map(|revision| {
            let env = Arc::clone(env);
            let results = Arc::clone(&self.results);
            let workload = Arc::clone(workload);
            let number = revision.number;
            let task = spawn(async move {
                let Some(releases) = env.releases.get() else { return };
                let result = releases.run(workload, revision).await;
                results.latest.lock().release = Some(Box::new((number, result)));
                results.notifier.notify_one();
            });
            Box::new((number, task))
        });
    }

    fn run_probes(&mut self, env: &Environment, service: &Arc<Service>, specs: &[ProbeSpec]) {
        let wanted: BTreeMap<_, _> = specs.iter().map(|spec| (spec.id, spec)).collect();
        self.probes.retain(|id, (running, _)| wanted.get(id).is_some_and(|spec| *spec == running));
        self.results.latest.lock().probes.retain(|id, _| wanted.contains_key(id));
        for (id, spec) in wanted {
            self.probes.entry(id).or_insert_with(|| {
                let results = Arc::clone(&self.results);
                let prober =
                    Prober::new(spec.clone(), Arc::clone(&env.engine), Arc::clone(service));
                let task = spawn(async move {
                    prober.run(|result| results.record_probe(id, result)).await;
                });
                (spec.clone(), task)
            });
        }
    }

    fn read(&mut self, env: &Arc<Environment>, definition: &Definition, request: &PollRequest) {
        self.reads.entry(request.trigger.clone()).or_insert_with(|| {
            let env = Arc::clone(env);
            let results = Arc::clone(&self.results);
            let definition = definition.clone();
            let PollRequest { trigger, since } = request.clone();
            spawn(async move {
                let reading = env.triggers.read(&definition, &trigger, since).await;
                results.record_reading(&trigger, reading);
            })
        });
    }

    fn listen(&mut self, env: &Arc<Environment>, definition: &Definition, trigger: &Ident) {
        self.push_listeners.entry(trigger.clone()).or_insert_with(|| {
            let env = Arc::clone(env);
            let results = Arc::clone(&self.results);
            let definition = definition.clone();
            let trigger = trigger.clone();
            spawn(async move {
                let report = |reading| results.record_reading(&trigger, reading);
                env.triggers.listen(&definition, &trigger, &report).await;
            })
        });
    }

    fn measure(&mut self, env: &Environment, workload: &WorkloadId) {
        let engine = Arc::clone(&env.engine);
        let results = Arc::clone(&self.results);
        let workload = workload.clone();
        self.measurement = Some(spawn(async move {
            let usage = with_timeout(engine.measure(&workload)).await;
            let usage = usage.map_err(|error| error.message.into());
            results.latest.lock().usage = Some(UsageSample { at: clock::now(), usage });
            results.notifier.notify_one();
        }));
    }

    fn count_connections(&mut self, env: &Environment, service: &Service) {
        let engine = Arc::clone(&env.engine);
        let results = Arc::clone(&self.results);
        let workload = service.id.clone();
        let own = service.connection_counter();
        self.connection_count = Some(spawn(async move {
            let own_closed = own.closed();
            let mut instances = with_timeout(engine.connections(&workload)).await;
            for _ in 1..COUNT_ATTEMPTS {
                if instances.as_ref().is_err_and(|error| error.kind == EngineErrorKind::Transient) {
                    instances = with_timeout(engine.connections(&workload)).await;
                }
            }
            let instances = instances.map_err(|error| error.message.into());
            let sample = ConnectionSample {
                at: clock::now(),
                own_closed,
                own_opened: own.opened(),
                instances,
            };
            results.latest.lock().connections = Some(sample.into());
            results.notifier.notify_one();
        }));
    }
}

impl Results {
    fn record_probe(&self, id: InstanceId, result: ProbeResult) {
        let mut latest = self.latest.lock();
        let probe = latest.probes.entry(id).or_default();
        let before = *probe;
        result.apply_to(probe);
        if *probe != before {
            self.notifier.notify_one();
        }
    }

    fn record_reading(&self, trigger: &Ident, reading: Reading) {
        let readings = &mut self.latest.lock().readings;
        // A pushed reading may overtake one that was polled.
        if readings.get(trigger).is_none_or(|last| last.began <= reading.began) {
            readings.insert(trigger.clone(), reading);
        }
        self.notifier.notify_one();
    }
}

async fn with_timeout<T>(
    measurement: impl Future<Output = Result<T, EngineError>>,
) -> Result<T, EngineError> {
    let result = tokio::time::timeout(MEASURE_TIMEOUT, measurement).await;
    result.unwrap_or_else(|_| Err(EngineError::transient("the engine did not answer")))
}

fn spawn(future: impl Future<Output = ()> + Send + 'static) -> Task {
    AbortOnDropHandle::new(tokio::spawn(future.in_current_span()))
}
