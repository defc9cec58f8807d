//! The slow work that a plan asks for: probes, trigger reads and measurements. Each runs in a task
//! of its own, leaves its answer here, and notifies the reconciler.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use wakeline_model::{
    Ident, Inputs, InstanceId, Plan, PollRequest, Probe, ProbeSpec, Reading, UsageSample, Workload,
};
use wakeline_platform::{Notifier, clock};

use crate::{Controller, probe};

const MEASURE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
struct TaskResults {
    probes: BTreeMap<InstanceId, Probe>,
    readings: BTreeMap<Ident, Reading>,
    measured: Option<UsageSample>,
}

#[derive(Default)]
pub(crate) struct BackgroundTasks {
    answers: Arc<Mutex<TaskResults>>,
    probes: BTreeMap<InstanceId, (ProbeSpec, Task)>,
    reads: BTreeMap<Ident, Task>,
    listeners: BTreeMap<Ident, Task>,
    measurement: Option<Task>,
}

type Task = AbortOnDropHandle<()>;

fn spawn(future: impl Future<Output = ()> + Send + 'static) -> Task {
    AbortOnDropHandle::new(tokio::spawn(future))
}

impl BackgroundTasks {
    /// Inputs with only the answers filled in.
    pub(crate) fn inputs(&self) -> Inputs {
        let TaskResults { probes, readings, measured } = &*self.answers.lock();
        Inputs {
            probes: probes.clone(),
            readings: readings.clone(),
            usage: measured.clone(),
            ..Inputs::default()
        }
    }

    /// Makes an instance unready until a new probe has passed.
    pub(crate) fn mark_unready(&mut self, id: InstanceId) {
        self.probes.remove(&id);
        self.answers.lock().probes.entry(id).or_default().ready = Some(false);
    }

    /// For when the triggers may have changed.
    pub(crate) fn cancel_reads(&mut self) {
        self.reads.clear();
        self.listeners.clear();
    }

    pub(crate) fn run(
        &mut self,
        plan: &Plan,
        workload: &Arc<Workload>,
        controller: &Arc<Controller>,
        notifier: &Notifier,
    ) {
        let shared = || (Arc::clone(controller), Arc::clone(&self.answers), Arc::clone(notifier));
        let ordered: BTreeMap<_, _> = plan.probes.iter().map(|order| (order.id, order)).collect();
        self.probes.retain(|id, (order, _)| ordered.get(id).is_some_and(|now| *now == order));
        {
            let mut answers = self.answers.lock();
            answers.probes.retain(|id, _| ordered.contains_key(id));
            answers
                .readings
                .retain(|name, _| workload.triggers.iter().any(|trigger| trigger.name == *name));
        }
        for (id, order) in ordered {
            self.probes.entry(id).or_insert_with(|| {
                let ((_, answers, notifier), order, whose) =
                    (shared(), order.clone(), workload.id.clone());
                let report = move |change: &dyn Fn(&mut Probe)| {
                    let mut answers = answers.lock();
                    let probe = answers.probes.entry(id).or_default();
                    let before = *probe;
                    change(probe);
                    if *probe != before {
                        notifier.notify_one();
                    }
                };
                (order.clone(), spawn(async move { probe::run(&whose, order, report).await }))
            });
        }

        self.reads.retain(|_, task| !task.is_finished());
        for PollRequest { trigger, since } in plan.reads.iter().cloned() {
            self.reads.entry(trigger.clone()).or_insert_with(|| {
                let ((controller, answers, notifier), workload) = (shared(), Arc::clone(workload));
                spawn(async move {
                    let reading = controller.read(&workload, &trigger, since).await;
                    record(&answers, &notifier, &trigger, reading);
                })
            });
        }
        // The first read shows that the trigger is wanted.
        for PollRequest { trigger, .. } in &plan.reads {
            if controller.is_pushed(workload, trigger) {
                self.listeners.entry(trigger.clone()).or_insert_with(|| {
                    let ((controller, answers, notifier), workload, trigger) =
                        (shared(), Arc::clone(workload), trigger.clone());
                    spawn(async move {
                        let report = |reading| record(&answers, &notifier, &trigger, reading);
                        controller.listen(&workload, &trigger, &report).await;
                    })
                });
            }
        }

        if plan.measure && self.measurement.as_ref().is_none_or(Task::is_finished) {
            let ((controller, answers, notifier), id) = (shared(), workload.id.clone());
            self.measurement = Some(spawn(async move {
                let usage = match tokio::time::timeout(
                    MEASURE_TIMEOUT,
                    controller.deps.engine.measure(&id),
                )
                .await
                {
                    Ok(usage) => usage.map_err(|error| error.message.into()),
                    Err(_) => Err("the engine did not answer".into()),
                };
                answers.lock().measured = Some(UsageSample { at: clock::now(), usage });
                notifier.notify_one();
            }));
        }
    }
}

/// A pushed reading may overtake one that was asked for.
fn record(answers: &Mutex<TaskResults>, notifier: &Notifier, trigger: &Ident, reading: Reading) {
    let readings = &mut answers.lock().readings;
    if readings.get(trigger).is_none_or(|last| last.began <= reading.began) {
        readings.insert(trigger.clone(), reading);
    }
    notifier.notify_one();
}
