//! One workload's loop: gather the inputs, decide, route, save, act.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tracing::Instrument;
use wakeline_core::{WorkloadState, decide};
use wakeline_gateway::{Counters, Service};
use wakeline_model::{
    Action, Availability, AwakeCause, Command, Definition, Deploy, Inputs, LastRequest, Observed,
    Origin, PeerUpdate, PersistedState, Plan, Reason, RevisionNumber, Start, Status, SubmitSource,
    Time,
};
use wakeline_platform::{EngineError, LaunchEnv, Notifier, StoreOp, clock, watchdog};

use super::executor::Executor;
use super::history::History;
use super::tasks::BackgroundTasks;
use crate::directory::Handle;
use crate::environment::Environment;
use crate::error::Error;
use crate::needs_ports::{OpenPorts, PortPolicy};
use crate::snapshot::WorkloadSnapshot;

const REFRESH_TIMEOUT: Duration = Duration::from_millis(100);
const SAVE_RETRY: Duration = Duration::from_secs(1);
const PANIC_RETRY: Duration = Duration::from_secs(1);
const PORT_RETRY: Duration = Duration::from_secs(1);

pub struct Reconciler {
    env: Arc<Environment>,
    pub(crate) handle: Arc<Handle>,
    pub service: Arc<Service>,
    /// It is held for a whole decision and its save, and never over an engine call. Commands take it
    /// too, so they see and leave a settled state.
    state: tokio::sync::Mutex<State>,
    executor: Arc<Executor>,
    history: Mutex<History>,
    decided: Notify,
}

struct State {
    core: WorkloadState,
    tasks: BackgroundTasks,
    ports: OpenPorts,
    /// The newest revision that the store has. No later one may start.
    saved_revision: RevisionNumber,
    retry_save_at: Option<Time>,
    was_leader: bool,
}

impl Reconciler {
    pub(crate) fn new(
        env: &Arc<Environment>,
        definition: Definition,
        persisted: PersistedState,
    ) -> Arc<Self> {
        let notifier = Notifier::default();
        let service = Service::new(Arc::clone(&notifier), definition.workload.id.clone());
        let snapshot = WorkloadSnapshot {
            definition,
            status: Arc::new(Status::undecided(persisted.target().number)),
            availability: Availability::default(),
            created: persisted.created,
            deleted: false,
            unsaved: None,
        };
        let state = State {
            saved_revision: persisted.newest().number,
            core: WorkloadState::new(persisted),
            tasks: BackgroundTasks::new(Arc::clone(&notifier)),
            ports: OpenPorts::new(),
            retry_save_at: None,
            was_leader: false,
        };
        Arc::new(Self {
            env: Arc::clone(env),
            handle: Arc::new(Handle {
                service: Arc::clone(&service),
                notifier,
                snapshot: snapshot.into(),
            }),
            service,
            state: state.into(),
            executor: Arc::default(),
            history: History::new(clock::now()).into(),
            decided: Notify::new(),
        })
    }

    pub fn view(&self) -> WorkloadSnapshot {
        self.handle.snapshot.lock().clone()
    }

    pub(crate) fn definition(&self) -> Definition {
        self.handle.snapshot.lock().definition.clone()
    }

    pub fn is_deleted(&self) -> bool {
        self.handle.snapshot.lock().deleted
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock()
    }

    pub fn leads(&self) -> bool {
        self.env.peers.leads()
    }

    /// Returns the latest request at any peer.
    pub fn last_request(&self) -> Option<LastRequest> {
        let at_peers = self.env.peers.last_request(&self.service.id);
        self.service.last_request().into_iter().chain(at_peers).max_by_key(|request| request.at)
    }

    pub fn traffic(&self) -> Counters {
        self.service.counters()
    }

    /// Returns the traffic at the followers, which only the leader knows.
    pub fn followers_traffic(&self) -> Counters {
        self.env.peers.traffic(&self.service.id)
    }

    pub async fn persisted(&self) -> PersistedState {
        self.state.lock().await.core.persisted().clone()
    }

    /// Brings the status up to date for a reader. Requests end without a notification, so the last
    /// decision may still name some.
    pub async fn refresh(&self) {
        let status = self.view().status;
        if status.uses.iter().any(|cause| matches!(cause, AwakeCause::Requests { .. })) {
            let decided = self.decided.notified();
            self.handle.notifier.notify_one();
            let _ = tokio::time::timeout(REFRESH_TIMEOUT, decided).await;
        }
    }

    /// Returns once a decision has been made from the inputs as they are now.
    pub async fn decide_now(&self) {
        self.update(|_| {}).await;
    }

    /// Returns the newest revision's number, once the command has been saved and acted on.
    pub async fn command(&self, command: Command) -> Result<RevisionNumber, Error> {
        let mut state = self.state.lock().await;
        let workload = self.handle.workload();
        if self.is_deleted() {
            return Err(Error::Deleted(workload.id.clone()));
        }
        self.env.peers.should_store(&Origin::Api)?;
        let accepted = state.core.command(&workload, command, clock::wall());
        accepted.map_err(|why| Error::Refused(workload.id.clone(), why))?;
        self.reconcile_and_notify(&mut state).await;
        if let Some(error) = self.view().unsaved {
            return Err(error.into());
        }
        let newest = state.core.persisted().newest().number;
        drop(state);
        self.executor.idle().await;
        Ok(newest)
    }

    /// Stores when a function's next scheduled call is due, for whoever leads next.
    pub async fn set_next_call(self: &Arc<Self>, due: Option<Time>) {
        let reconciler = Arc::clone(self);
        // A decision belongs on the controller's threads, and must not be cancelled half way.
        let update = async move { reconciler.update(|core| core.set_next_call(due)).await };
        let _ = self.env.runtime.spawn(update).await;
    }

    /// Has the engine notify this reconciler of changes to the workload's instances.
    pub(crate) fn watch_engine(&self) {
        self.env.engine.watch(&self.definition(), Arc::clone(&self.handle.notifier));
    }

    /// Puts a definition into effect. Returns whether it made a revision, and the target revision.
    pub(crate) async fn redefine(
        &self,
        definition: Definition,
        source: SubmitSource,
        try_now: bool,
    ) -> (bool, RevisionNumber) {
        let state = &mut *self.state.lock().await;
        let workload = Arc::clone(&definition.workload);
        self.env.engine.watch(&definition, Arc::clone(&self.handle.notifier));
        state.tasks.cancel_reads();
        state.core.cancel_termination();
        if workload.function.as_ref().is_none_or(|function| function.schedules.is_empty()) {
            state.core.set_next_call(None);
        }
        let is_revised = state.core.submit(&workload.run, source, clock::wall()).is_some();
        if try_now {
            state.core.force_rollout();
        }
        let target = state.core.persisted().target().number;
        {
            let mut snapshot = self.handle.snapshot.lock();
            snapshot.definition = definition;
            snapshot.deleted = false;
        }
        self.reconcile_and_notify(state).await;
        (is_revised, target)
    }

    /// Starts afresh, for a name that is defined again while its deleted instances are still leaving.
    pub(crate) async fn recreate(&self, persisted: PersistedState) {
        let mut state = self.state.lock().await;
        self.handle.snapshot.lock().created = persisted.created;
        // A save of the deleted workload may have overwritten the new record.
        if state.core.persisted().is_deleted {
            state.retry_save_at = Some(clock::now());
        }
        state.saved_revision = persisted.newest().number;
        state.core = WorkloadState::with_baseline(persisted, &self.service.demand());
    }

    /// Carries on from what a peer has stored. With a `source`, the definition that is in force here
    /// is submitted again on top of it.
    pub(crate) async fn restore(&self, persisted: PersistedState, source: Option<SubmitSource>) {
        let mut state = self.state.lock().await;
        let workload = self.handle.workload();
        {
            let mut snapshot = self.handle.snapshot.lock();
            snapshot.created = persisted.created;
            snapshot.unsaved = None;
        }
        state.saved_revision = persisted.newest().number;
        state.core.restore(&workload, persisted, &self.service.demand());
        if let Some(source) = source {
            state.core.submit(&workload.run, source, clock::wall());
        }
        self.handle.notifier.notify_one();
    }

    /// Drains and stops the instances, and waits for none of them.
    pub(crate) async fn terminate(&self) {
        self.update(WorkloadState::terminate).await;
    }

    /// Signals the instances at once.
    pub(crate) async fn terminate_now(&self) {
        self.update(WorkloadState::terminate_now).await;
    }

    /// Terminates a workload that has been deleted. With `is_record_kept`, its record is saved with
    /// that mark once more, since an earlier save may have come after the deletion's.
    pub(crate) async fn delete(&self, is_record_kept: bool) {
        self.update(|core| {
            self.handle.snapshot.lock().deleted = true;
            if is_record_kept {
                core.mark_deleted();
            }
            core.terminate();
        })
        .await;
    }

    /// Closes the ports of its needs. Others may go on holding the reconciler after its removal.
    pub(crate) async fn close_ports(&self) {
        let ports = std::mem::take(&mut self.state.lock().await.ports);
        if !ports.is_empty() {
            drop(ports);
            self.env.ports.prune();
        }
    }

    /// Returns once no save and no engine call of this workload is under way.
    pub(crate) async fn flush(&self) {
        drop(self.state.lock().await);
        self.executor.idle().await;
    }

    /// Returns once no instance is left and no request is held.
    pub(crate) async fn wait_until_empty(&self) {
        loop {
            let decided = self.decided.notified();
            if self.is_empty() {
                return self.flush().await;
            }
            decided.await;
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        let status = self.view().status;
        status.instances.is_empty()
            && status.reason != Reason::EngineUnavailable
            && self.traffic().held + self.followers_traffic().held == 0
    }

    /// Makes decisions until the workload is deleted and has nothing left.
    pub(crate) async fn run(&self) {
        loop {
            // The futures are boxed, so that the task of a sleeping workload is small.
            let next =
                Box::pin(async { self.reconcile(&mut *self.state.lock().await).await }).await;
            if self.is_deleted() && self.is_empty() {
                return Box::pin(self.executor.idle()).await;
            }
            let notified = self.handle.notifier.notified();
            match next {
                Some(time) => {
                    _ = Box::pin(tokio::time::timeout(time.since(clock::now()), notified)).await
                }
                None => notified.await,
            }
        }
    }

    async fn update(&self, change: impl FnOnce(&mut WorkloadState)) {
        let state = &mut *self.state.lock().await;
        change(&mut state.core);
        self.reconcile_and_notify(state).await;
    }

    /// Decides outside the loop, which is then notified so that it takes up the new timers.
    async fn reconcile_and_notify(&self, state: &mut State) {
        self.reconcile(state).await;
        self.handle.notifier.notify_one();
    }

    /// Makes one decision, and returns when the next is due. After a panic the workload carries on
    /// from its persisted state, as it would after a restart.
    async fn reconcile(&self, state: &mut State) -> Option<Time> {
        let span = tracing::debug_span!("workload", id = %self.service.id);
        let attempt = AssertUnwindSafe(self.decide_and_apply(state).instrument(span));
        if let Ok(next) = attempt.catch_unwind().await {
            return next;
        }
        tracing::error!("{}: its decision has panicked, and is made again", self.service.id);
        let persisted = state.core.persisted().clone();
        state.core.restore(&self.handle.workload(), persisted, &self.service.demand());
        // The panic may have come between a change and its save.
        if self.leads() {
            self.save(state).await;
        }
        Some(clock::now() + PANIC_RETRY)
    }

    async fn decide_and_apply(&self, state: &mut State) -> Option<Time> {
        let definition = self.definition();
        let leads = self.leads();
        if !leads {
            state.tasks.cancel_reads();
            state.retry_save_at = None;
            if state.was_leader {
                self.executor.cancel_waiting();
            }
        }
        state.was_leader = leads;

        let mut inputs = self.gather_inputs(state, leads);
        let port_error = self.reconcile_ports(state, inputs.observed.as_ref(), leads);
        let retry_port_at = port_error.is_some().then(|| clock::now() + PORT_RETRY);
        inputs.engine_messages.extend(port_error);
        let now = clock::now();
        let mut plan = decide(&definition.workload, &mut state.core, &inputs, now);
        tracing::debug!(
            held = inputs.demand.held,
            serving = plan.routes.endpoints().count(),
            actions = plan.actions.len(),
            "plans for {}: {}",
            plan.status.desired,
            plan.status.reason
        );

        self.service.publish(&plan.routes);
        if let Some(mut update) = plan.peer_update.take() {
            if let PeerUpdate::Report(report) = &mut update {
                report.last_request = self.service.last_request().map(Box::new);
            }
            self.env.peers.publish(&self.service.id, update);
        }
        state.tasks.run(&self.env, &definition, &plan);
        if plan.save.take().is_some() || state.retry_save_at.is_some_and(|at| at <= now) {
            self.save(state).await;
        }
        for action in std::mem::take(&mut plan.actions) {
            match self.launch_env(state, &action) {
                Ok(launch_env) => self.executor.push(&self.env, &self.handle, action, launch_env),
                Err(cause) => self.executor.record_failure(
                    &self.handle,
                    &action,
                    EngineError::permanent(cause),
                ),
            }
        }

        let next = [plan.next, state.retry_save_at, retry_port_at].into_iter().flatten().min();
        self.publish_status(plan, &inputs, now, leads);
        next
    }

    fn gather_inputs(&self, state: &mut State, leads: bool) -> Inputs {
        let Environment { engine, directory, peers, .. } = &*self.env;
        let workload = self.handle.workload();
        for id in self.service.take_unreachable() {
            state.tasks.mark_unready(id);
        }
        let mut dependencies = directory.dependencies(&workload);
        // A deleted workload does not wait for those that still name it, unless they are deleted too.
        if self.is_deleted() && !directory.is_needed_by_deleted(&workload) {
            dependencies.needed_by = None;
        }
        let (role, peer_index) = peers.role(&workload.id, leads);
        let mut inputs = Inputs {
            dependencies,
            role,
            peer_index,
            is_shadow: self.env.is_shadow,
            ..Inputs::default()
        };
        // The executor comes before the engine, so that no action is taken to be over whose effect
        // was not there to be seen yet.
        self.executor.report(&mut inputs);
        inputs.observed = engine.observe(&workload.id);
        inputs.engine_messages = engine.engine_messages(&workload.id);
        inputs.wall = clock::wall();
        inputs.demand = self.service.demand();
        state.tasks.report(&mut inputs);
        inputs
    }

    /// Keeps the ports of its needs open. Returns a message if one that instances have cannot be opened.
    fn reconcile_ports(
        &self,
        state: &mut State,
        observed: Option<&Observed>,
        is_leader: bool,
    ) -> Option<Arc<str>> {
        let workload = self.handle.workload();
        let stored = &state.core.persisted().needs_ports;
        if self.env.is_shadow
            || (workload.needs.is_empty() && stored.is_empty() && state.ports.is_empty())
        {
            return None;
        }
        let has_instances = !self.view().status.instances.is_empty()
            || observed.is_none_or(Observed::has_live_instance);
        let policy = PortPolicy { is_leader, has_instances };
        let numbers = self.env.ports.reconcile(&workload, &mut state.ports, stored, policy);
        let closed = numbers.iter().find(|(name, _)| !state.ports.contains_key(*name));
        let message = closed.map(|(name, port)| {
            format!("port {port}, at which its instances reach {name}, cannot be opened").into()
        });
        state.core.set_needs_ports(numbers);
        message
    }

    /// Saves the persisted state. While that fails, everything goes on but the start of a revision
    /// that the store does not have.
    async fn save(&self, state: &mut State) {
        let id = &self.service.id;
        let persisted = state.core.persisted().clone();
        let newest = persisted.newest().number;
        let result = self.env.store.write(vec![StoreOp::Save(id.clone(), persisted)]).await;
        match &result {
            Ok(()) => {
                state.saved_revision = newest;
                state.retry_save_at = None;
            }
            Err(error) => {
                if state.retry_save_at.is_none() {
                    tracing::error!("{id} {error}");
                }
                state.retry_save_at = Some(clock::now() + SAVE_RETRY);
            }
        }
        self.handle.snapshot.lock().unsaved = result.err();
    }

    /// Gathers the secrets and variables of an action that makes instances.
    fn launch_env(&self, state: &State, action: &Action) -> Result<LaunchEnv, String> {
        let mut launch_env = LaunchEnv::default();
        let (Action::Start(Start { revision, run, .. })
        | Action::Deploy(Deploy { revision, run, .. })) = action
        else {
            return Ok(launch_env);
        };
        if *revision > state.saved_revision {
            return Err("its revision could not be saved".to_owned());
        }
        let workload = self.handle.workload();
        for name in run.secret_names() {
            launch_env
                .secrets
                .insert(name.clone(), self.env.secrets.get(&workload.id.namespace, name)?);
        }
        launch_env.variables = self.env.ports.variables(&workload, &state.ports)?;
        if workload.function.is_some() {
            launch_env.variables.extend(watchdog::variables(&workload.id));
        }
        Ok(launch_env)
    }

    /// Shows a decision in the history, the log, the platform and the snapshot.
    fn publish_status(&self, plan: Plan, inputs: &Inputs, now: Time, leads: bool) {
        let id = &self.service.id;
        let arrivals = inputs.demand.arrivals + self.followers_traffic().arrivals;
        self.history().record(&plan.status, &plan.events, arrivals, now, inputs.wall);
        for event in &plan.events {
            if event.is_warning() {
                tracing::warn!("{id} {event}");
            } else {
                tracing::info!("{id} {event}");
            }
        }
        let status = Arc::new(plan.status);
        if leads {
            self.env.engine.publish_status(id, &status, &plan.events);
        }
        let availability_before = {
            let mut snapshot = self.handle.snapshot.lock();
            snapshot.status = status;
            std::mem::replace(&mut snapshot.availability, plan.availability)
        };
        if availability_before != plan.availability {
            self.env.directory.notify_affected_by(&self.handle.workload());
        }
        self.decided.notify_waiters();
    }
}
