//! One workload's loop: gather, decide, save, act.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use crate::history::History;
use futures_util::FutureExt;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tracing::Instrument;
use wakeline_core::{WorkloadState, decide};
use wakeline_gateway::{Counters, Service};
use wakeline_model::{
    Action, Availability, AwakeCause, Command, Definition, Deploy, Inputs, InstanceId,
    InstanceState, Kind, LastRequest, Observed, Origin, PeerUpdate, PersistedState, Reason,
    RevisionNumber, Start, Status, SubmitSource, Time, Workload,
};
use wakeline_platform::{LaunchEnv, Notifier, StoreError, StoreOp, clock, watchdog};

use crate::needs::OpenPorts;
use crate::tasks::BackgroundTasks;
use crate::{Controller, Error};

const ACT_TIMEOUT: Duration = Duration::from_secs(30);
const CATCH_UP: Duration = Duration::from_millis(100);
const SAVE_RETRY: Duration = Duration::from_secs(1);
const PANIC_RETRY: Duration = Duration::from_secs(1);
const PORT_RETRY: Duration = Duration::from_secs(1);
/// Of the instances that are waited for.
const MAX_NAMED: usize = 10;

/// There may be ten thousand, so what is rare is boxed.
pub struct Reconciler {
    controller: Arc<Controller>,
    notifier: Notifier,
    pub service: Arc<Service>,
    /// Held for a whole step. Commands take it too, so they see and leave a settled state.
    state: tokio::sync::Mutex<State>,
    /// For readers, who must not have to wait for a slow engine.
    view: Mutex<WorkloadSnapshot>,
    history: Mutex<History>,
    reconciled: Notify,
}

/// A workload as of its last decision.
#[derive(Clone)]
pub struct WorkloadSnapshot {
    pub definition: Definition,
    pub status: Arc<Status>,
    pub(crate) availability: Availability,
    /// By the calendar.
    pub created: Time,
    pub deleted: bool,
    pub unsaved: Option<StoreError>,
}

impl WorkloadSnapshot {
    /// For a workload that is closing, what is waited for with no timeout, in words.
    pub fn work_left(&self) -> Option<String> {
        let is_job = self.definition.workload.kind == Kind::Job;
        let working = self.status.instances.iter().filter(|instance| {
            instance.busy
                || (is_job
                    && matches!(instance.state, InstanceState::Starting | InstanceState::Ready))
        });
        let ids: Vec<_> = working.map(|instance| instance.id.to_string()).collect();
        let what = match (is_job, ids.len()) {
            (_, 0) => return None,
            (true, 1) => "1 running job".to_owned(),
            (true, count) => format!("{count} running jobs"),
            (false, 1) => "1 busy instance".to_owned(),
            (false, count) => format!("{count} busy instances"),
        };
        Some(format!("waiting for {what} ({})", ids[..ids.len().min(MAX_NAMED)].join(", ")))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum StopReason {
    Shutdown,
    Delete,
}

struct State {
    workload: Arc<Workload>,
    memory: WorkloadState,
    tasks: BackgroundTasks,
    ports: OpenPorts,
    rejected: Vec<(InstanceId, Arc<str>)>,
    refused: Option<Box<(RevisionNumber, Arc<str>)>>,
    /// The newest revision that the store knows of. No later one may start.
    saved: RevisionNumber,
    retry_save: Option<Time>,
}

impl Reconciler {
    pub(crate) fn new(
        controller: &Arc<Controller>,
        definition: Definition,
        persisted: PersistedState,
    ) -> Arc<Self> {
        let notifier = Notifier::default();
        let workload = Arc::clone(&definition.workload);
        let status = Arc::new(Status::undecided(persisted.target().number));
        let created = persisted.created;
        let state = State {
            workload,
            saved: persisted.newest().number,
            memory: WorkloadState::new(persisted),
            tasks: BackgroundTasks::default(),
            ports: OpenPorts::new(),
            rejected: Vec::new(),
            refused: None,
            retry_save: None,
        };
        Arc::new(Self {
            controller: Arc::clone(controller),
            service: Service::new(Arc::clone(&notifier), definition.workload.id.clone()),
            notifier,
            state: state.into(),
            view: Mutex::new(WorkloadSnapshot {
                definition,
                status,
                availability: Availability::default(),
                created,

                deleted: false,
                unsaved: None,
            }),
            history: History::new(clock::now()).into(),
            reconciled: Notify::new(),
        })
    }

    pub fn view(&self) -> WorkloadSnapshot {
        self.view.lock().clone()
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock()
    }

    /// At whichever replica.
    pub fn last_request(&self) -> Option<LastRequest> {
        let others = self.controller.peers.last_request(&self.service.id);
        self.service.last_request().into_iter().chain(others).max_by_key(|request| request.at)
    }

    pub(crate) fn notify(&self) {
        self.notifier.notify_one();
    }

    /// Requests end without a notification, so the last decision may still name some. This has it
    /// made again, for a reader who would see the difference.
    pub async fn catch_up(&self) {
        let names_requests = self
            .view()
            .status
            .uses
            .iter()
            .any(|cause| matches!(cause, AwakeCause::Requests { .. }));
        if names_requests {
            let reconciled = self.reconciled.notified();
            self.notifier.notify_one();
            let _ = tokio::time::timeout(CATCH_UP, reconciled).await;
        }
    }

    /// Returns once a decision has been made from the inputs as they are now.
    pub async fn decide_now(&self) {
        self.reconcile(&mut *self.state.lock().await).await;
        self.notifier.notify_one();
    }

    pub fn traffic(&self) -> Counters {
        self.service.counters()
    }

    /// What the other replicas have, on the leader.
    pub fn followers_traffic(&self) -> Counters {
        self.controller.peers.traffic(&self.service.id)
    }

    pub fn leads(&self) -> bool {
        self.controller.leads()
    }

    /// Carries on from `persisted`. With `how`, the definition that is in force here is handed in again.
    pub(crate) async fn inherit(&self, persisted: PersistedState, how: Option<SubmitSource>) {
        let state = &mut *self.state.lock().await;
        {
            let mut view = self.view.lock();
            view.created = persisted.created;
            view.unsaved = None;
            state.saved = persisted.newest().number;
        }
        state.memory.inherit(&state.workload, persisted, &self.service.demand());
        if let Some(how) = how {
            state.memory.submit(&state.workload.run, how, clock::wall());
        }
        self.notifier.notify_one();
    }

    pub async fn persisted(&self) -> PersistedState {
        self.state.lock().await.memory.persisted().clone()
    }

    /// Returns, with the newest revision's number, once the command has been saved and acted on.
    pub async fn command(&self, command: Command) -> Result<RevisionNumber, Error> {
        let state = &mut *self.state.lock().await;
        let id = state.workload.id.clone();
        if self.view().deleted {
            return Err(Error::Deleted(id));
        }
        self.controller.stores(&Origin::Api)?;
        state
            .memory
            .command(&state.workload, command, clock::wall())
            .map_err(|why| Error::Refused(id, why))?;
        self.reconcile(state).await;
        self.notifier.notify_one();
        self.view()
            .unsaved
            .map_or(Ok(state.memory.persisted().newest().number), |error| Err(error.into()))
    }

    /// Stores when a function's next scheduled call is due, for whoever leads next.
    pub async fn set_next_call(self: &Arc<Self>, due: Option<Time>) {
        let reconciler = Arc::clone(self);
        // A decision belongs on the controller's threads, and must not be cancelled half way.
        let stored = self.controller.runtime.spawn(async move {
            let state = &mut *reconciler.state.lock().await;
            state.memory.set_next_call(due);
            reconciler.reconcile(state).await;
            reconciler.notifier.notify_one();
        });
        let _ = stored.await;
    }

    /// Has the engine notify it of changes to the definition that it was made with.
    pub(crate) fn watch(&self) {
        self.controller.deps.engine.watch(&self.view().definition, Arc::clone(&self.notifier));
    }

    /// Returns whether the definition made a revision, and the one that is now the target.
    pub(crate) async fn redefine(
        &self,
        definition: Definition,
        how: SubmitSource,
        try_now: bool,
    ) -> (bool, RevisionNumber) {
        let state = &mut *self.state.lock().await;
        state.workload = Arc::clone(&definition.workload);
        self.controller.deps.engine.watch(&definition, Arc::clone(&self.notifier));
        state.tasks.cancel_reads();
        state.memory.set_closing(false);
        if state.workload.function.as_ref().is_none_or(|function| function.schedules.is_empty()) {
            state.memory.set_next_call(None);
        }
        let revised = state.memory.submit(&state.workload.run, how, clock::wall()).is_some();
        if try_now {
            state.memory.force_rollout();
        }
        let target = state.memory.persisted().target().number;
        {
            let mut view = self.view.lock();
            view.definition = definition;
            view.deleted = false;
        }
        self.reconcile(state).await;
        self.notifier.notify_one();
        (revised, target)
    }

    /// For a name that is defined again while its deleted instances are still leaving.
    pub(crate) async fn recreate(&self, persisted: PersistedState) {
        let mut state = self.state.lock().await;
        self.view.lock().created = persisted.created;
        // A save of the deleted one may have come after the new record.
        if state.memory.persisted().is_deleted {
            state.retry_save = Some(clock::now());
        }
        state.saved = persisted.newest().number;
        state.memory = WorkloadState::after(persisted, &self.service.demand());
    }

    pub(crate) async fn close(&self, closing: StopReason) {
        let state = &mut *self.state.lock().await;
        state.memory.set_closing(true);
        self.view.lock().deleted |= closing == StopReason::Delete;
        self.reconcile(state).await;
        self.notifier.notify_one();
    }

    pub(crate) async fn force_close(&self) {
        let state = &mut *self.state.lock().await;
        state.memory.force_close();
        self.reconcile(state).await;
        self.notifier.notify_one();
    }

    /// For once the store has that mark. It is saved again, since a save may have come in between.
    pub(crate) async fn mark_deleted(&self) {
        let mut state = self.state.lock().await;
        state.memory.mark_deleted();
        state.retry_save = Some(clock::now());
    }

    /// Others may go on holding the reconciler after it has been dropped from the catalog.
    pub(crate) async fn close_ports(&self) {
        self.state.lock().await.ports.clear();
    }

    /// Returns when no instance is left and no request is held.
    pub(crate) async fn emptied(&self) {
        loop {
            let reconciled = self.reconciled.notified();
            if self.is_empty() {
                return;
            }
            reconciled.await;
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        let status = self.view().status;
        status.instances.is_empty()
            && status.reason != Reason::EngineUnavailable
            && self.traffic().held + self.followers_traffic().held == 0
    }

    pub(crate) async fn run(self: Arc<Self>) {
        loop {
            // Boxed, so that the task of a sleeping workload is small.
            let next =
                Box::pin(async { self.reconcile(&mut *self.state.lock().await).await }).await;
            if self.view().deleted
                && self.is_empty()
                && Box::pin(self.controller.finalize(&self)).await
            {
                return;
            }
            match next {
                Some(time) => drop(
                    Box::pin(tokio::time::timeout(
                        time.since(clock::now()),
                        self.notifier.notified(),
                    ))
                    .await,
                ),
                None => self.notifier.notified().await,
            }
        }
    }

    /// One decision. Returns when the next is due. After a panic the workload carries on from its
    /// persisted state, as it would after a restart.
    async fn reconcile(&self, state: &mut State) -> Option<Time> {
        let span = tracing::debug_span!("workload", id = %state.workload.id);
        let attempt =
            AssertUnwindSafe(self.decide_and_apply(state).instrument(span)).catch_unwind();
        if let Ok(next) = attempt.await {
            return next;
        }
        tracing::error!("{}: its decision has panicked, and is made again", state.workload.id);
        let persisted = state.memory.persisted().clone();
        state.memory.inherit(&state.workload, persisted, &self.service.demand());
        // The panic may have come between a change and its save.
        if self.leads() {
            self.save(state).await;
        }
        Some(clock::now() + PANIC_RETRY)
    }

    async fn decide_and_apply(&self, state: &mut State) -> Option<Time> {
        let workload = Arc::clone(&state.workload);
        for id in self.service.take_unreachable() {
            state.tasks.mark_unready(id);
        }
        let mut dependencies = self.controller.dependencies(&workload);
        // What is deleted does not wait for those that still name it, unless they are on their way out too.
        if self.view().deleted && !self.controller.is_needed_by_deleted(&workload) {
            dependencies.needed_by = None;
        }
        let leads = self.leads();
        let (part, peer_index) = self.controller.peers.place(&workload.id, leads);
        if !leads {
            state.tasks.cancel_reads();
            state.retry_save = None;
        }
        let observed = self.controller.deps.engine.observe(&workload.id);
        let mut engine_messages = self.controller.deps.engine.engine_messages(&workload.id);
        let lost_port = self.keep_ports(state, observed.as_ref());
        let retry_port = lost_port.as_ref().map(|_| clock::now() + PORT_RETRY);
        engine_messages.extend(lost_port);
        let inputs = Inputs {
            wall: clock::wall(),
            dependencies,
            engine_messages,
            observed,
            demand: self.service.demand(),
            failed_starts: std::mem::take(&mut state.rejected),
            failed_deploy: state.refused.take().map(|refused| *refused),
            is_shadow: self.controller.deps.is_shadow,
            role: part,
            peer_index,
            ..state.tasks.inputs()
        };
        let now = clock::now();
        let mut plan = decide(&workload, &mut state.memory, &inputs, now);

        tracing::debug!(
            held = inputs.demand.held,
            serving = plan.routes.endpoints().count(),
            actions = plan.actions.len(),
            "plans for {}: {}",
            plan.status.desired,
            plan.status.reason
        );
        self.service.publish(&plan.routes);
        if let Some(mut peer_update) = plan.peer_update.take() {
            if let PeerUpdate::Report(report) = &mut peer_update {
                report.last_request = self.service.last_request().map(Box::new);
            }
            self.controller.peers.publish(&workload.id, peer_update);
        }
        state.tasks.run(&plan, &workload, &self.controller, &self.notifier);
        if plan.save.take().is_some() || state.retry_save.is_some_and(|retry| retry <= now) {
            self.save(state).await;
        }
        for action in plan.actions {
            self.apply(state, action).await;
        }

        let arrivals = inputs.demand.arrivals + self.followers_traffic().arrivals;
        self.history().record(&plan.status, &plan.events, arrivals, now, inputs.wall);
        for event in &plan.events {
            if event.is_warning() {
                tracing::warn!("{} {event}", workload.id)
            } else {
                tracing::info!("{} {event}", workload.id)
            }
        }
        let status = Arc::new(plan.status);
        if leads {
            self.controller.deps.engine.publish_status(&workload.id, &status, &plan.events);
        }
        let before = {
            let mut view = self.view.lock();
            view.status = status;
            std::mem::replace(&mut view.availability, plan.availability)
        };
        if before != plan.availability {
            self.controller.notify_dependencies(&workload);
        }
        self.reconciled.notify_waiters();
        plan.next.into_iter().chain(state.retry_save).chain(retry_port).min()
    }

    /// Says what is wrong if a port that the instances were given cannot be opened.
    fn keep_ports(&self, state: &mut State, observed: Option<&Observed>) -> Option<Arc<str>> {
        let stored = &state.memory.persisted().needs_ports;
        if (state.workload.needs.is_empty() && stored.is_empty() && state.ports.is_empty())
            || self.controller.is_shadow()
        {
            return None;
        }
        let has_instances = !self.view().status.instances.is_empty()
            || observed.is_none_or(Observed::has_live_instance);
        let ports =
            self.controller.keep_ports(&state.workload, &mut state.ports, stored, has_instances);
        let lost = ports.iter().find(|(name, _)| !state.ports.contains_key(*name));
        let remark = lost.map(|(name, port)| {
            format!("port {port}, at which its instances reach {name}, cannot be opened").into()
        });
        state.memory.set_needs_ports(ports);
        remark
    }

    /// While the store fails, everything goes on but the start of a revision that it does not have.
    async fn save(&self, state: &mut State) {
        let id = state.workload.id.clone();
        let persisted = state.memory.persisted().clone();
        let newest = persisted.newest().number;
        let error =
            self.controller.secret_store.write(vec![StoreOp::Save(id, persisted)]).await.err();
        match &error {
            None => state.saved = newest,
            Some(error) if state.retry_save.is_none() => {
                tracing::error!("{} {error}", state.workload.id)
            }
            Some(_) => {}
        }
        state.retry_save = error.as_ref().map(|_| clock::now() + SAVE_RETRY);
        self.view.lock().unsaved = error;
    }

    async fn apply(&self, state: &mut State, action: Action) {
        let id = &state.workload.id;
        let (made_from, started) = match &action {
            Action::Start(Start { id, revision, run, .. }) => {
                (Some((*revision, Arc::clone(run))), Some(*id))
            }
            Action::Deploy(Deploy { revision, run, .. }) => {
                (Some((*revision, Arc::clone(run))), None)
            }
            _ => (None, None),
        };
        tracing::debug!("asks the engine to {action}");
        let attempt = async {
            let mut launch_env = LaunchEnv::default();
            if let Some((revision, run)) = &made_from {
                if *revision > state.saved {
                    return Err("its revision could not be saved".to_owned());
                }
                for name in run.secret_names() {
                    launch_env.secrets.insert(
                        name.clone(),
                        self.controller.secret_store.get(&id.namespace, name)?,
                    );
                }
                launch_env.variables =
                    self.controller.needs_variables(&state.workload, &state.ports)?;
                launch_env
                    .variables
                    .extend(state.workload.function.iter().flat_map(|_| watchdog::variables(id)));
            }
            match tokio::time::timeout(
                ACT_TIMEOUT,
                self.controller.deps.engine.apply(id, action, launch_env),
            )
            .await
            {
                Ok(done) => done.map_err(|error| error.message),
                Err(_) => Err("the engine did not answer".to_owned()),
            }
        };
        match (attempt.await, started) {
            (Ok(()), _) => {}
            (Err(cause), Some(instance)) => {
                state.rejected.push((instance, cause.into()));
                self.notifier.notify_one();
            }
            (Err(cause), None) if let Some((revision, _)) = made_from => {
                state.refused = Some(Box::new((revision, cause.into())));
                self.notifier.notify_one();
            }
            // `core` asks again for as long as it sees no effect.
            (Err(cause), None) => tracing::warn!("{id}: {cause}"),
        }
    }
}
