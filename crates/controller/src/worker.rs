//! One workload's loop: gather, decide, save, act.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use wakeline_core::{
    Action, Bulletin, Chronicle, Command, Definition, Deploy, Durable, Inputs, InstanceId, Kind,
    LastRequest, Memory, Origin, Phase, Presence, Reason, RevisionNumber, Seen, Standing, Start,
    Status, Submission, Time, Use, Workload, decide,
};
use wakeline_gateway::{Counters, Lane};
use wakeline_io::{Bell, Change, StoreError, Supplies, clock, watchdog};

use crate::errands::Errands;
use crate::needs::OpenPorts;
use crate::{Controller, Error};

const ACT_TIMEOUT: Duration = Duration::from_secs(30);
const CATCH_UP: Duration = Duration::from_millis(100);
const SAVE_RETRY: Duration = Duration::from_secs(1);
const PORT_RETRY: Duration = Duration::from_secs(1);
/// Of the instances that are waited for.
const MOST_NAMED: usize = 10;

/// There may be ten thousand, so what is rare is boxed.
pub struct Worker {
    controller: Arc<Controller>,
    bell: Bell,
    pub lane: Arc<Lane>,
    /// Held for a whole step. Commands take it too, so they see and leave a settled state.
    state: tokio::sync::Mutex<State>,
    /// For readers, who must not have to wait for a slow engine.
    view: Mutex<View>,
    chronicle: Mutex<Chronicle>,
    stepped: Notify,
}

/// A workload as of its last decision.
#[derive(Clone)]
pub struct View {
    pub definition: Definition,
    pub status: Arc<Status>,
    pub(crate) presence: Presence,
    /// By the calendar.
    pub created: Time,
    pub deleted: bool,
    pub unsaved: Option<StoreError>,
}

impl View {
    /// For a workload that is closing, what is waited for with no timeout, in words.
    pub fn work_left(&self) -> Option<String> {
        let is_job = self.definition.workload.kind == Kind::Job;
        let working = self.status.instances.iter().filter(|instance| {
            instance.busy
                || (is_job && matches!(instance.standing, Standing::Starting | Standing::Ready))
        });
        let ids: Vec<_> = working.map(|instance| instance.id.to_string()).collect();
        let what = match (is_job, ids.len()) {
            (_, 0) => return None,
            (true, 1) => "1 running job".to_owned(),
            (true, count) => format!("{count} running jobs"),
            (false, 1) => "1 busy instance".to_owned(),
            (false, count) => format!("{count} busy instances"),
        };
        Some(format!("waiting for {what} ({})", ids[..ids.len().min(MOST_NAMED)].join(", ")))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Closing {
    ForNow,
    ForGood,
}

struct State {
    workload: Arc<Workload>,
    memory: Memory,
    errands: Errands,
    ports: OpenPorts,
    rejected: Vec<(InstanceId, Arc<str>)>,
    refused: Option<Box<(RevisionNumber, Arc<str>)>>,
    /// The newest revision that the store knows of. No later one may start.
    saved: RevisionNumber,
    retry_save: Option<Time>,
}

impl Worker {
    pub(crate) fn new(
        controller: &Arc<Controller>,
        definition: Definition,
        durable: Durable,
    ) -> Arc<Self> {
        let (bell, workload) = (Bell::default(), Arc::clone(&definition.workload));
        let (status, created) =
            (Arc::new(Status::undecided(durable.target().number)), durable.created);
        let state = State {
            workload,
            saved: durable.newest().number,
            memory: Memory::new(durable),
            errands: Errands::default(),
            ports: OpenPorts::new(),
            rejected: Vec::new(),
            refused: None,
            retry_save: None,
        };
        Arc::new(Self {
            controller: Arc::clone(controller),
            lane: Lane::new(Arc::clone(&bell), definition.workload.id.clone()),
            bell,
            state: state.into(),
            view: Mutex::new(View {
                definition,
                status,
                presence: Presence::default(),
                created,

                deleted: false,
                unsaved: None,
            }),
            chronicle: Chronicle::new(clock::now()).into(),
            stepped: Notify::new(),
        })
    }

    pub fn view(&self) -> View {
        self.view.lock().clone()
    }

    pub fn chronicle(&self) -> MutexGuard<'_, Chronicle> {
        self.chronicle.lock()
    }

    /// At whichever replica.
    pub fn last_request(&self) -> Option<LastRequest> {
        let others = self.controller.company.last_request(&self.lane.id);
        self.lane.last_request().into_iter().chain(others).max_by_key(|it| it.at)
    }

    pub(crate) fn ring(&self) {
        self.bell.notify_one();
    }

    /// Requests end without ringing the bell, so the last decision may still name some. This has it
    /// made again, for a reader who would see the difference.
    pub async fn catch_up(&self) {
        let names_requests =
            self.view().status.uses.iter().any(|cause| matches!(cause, Use::Requests { .. }));
        if names_requests {
            let stepped = self.stepped.notified();
            self.bell.notify_one();
            let _ = tokio::time::timeout(CATCH_UP, stepped).await;
        }
    }

    /// Returns once a decision has been made from the inputs as they are now.
    pub async fn decide_now(&self) {
        self.step(&mut *self.state.lock().await).await;
        self.bell.notify_one();
    }

    pub fn traffic(&self) -> Counters {
        self.lane.counters()
    }

    /// What the other replicas have, on the leader.
    pub fn followers_traffic(&self) -> Counters {
        self.controller.company.traffic(&self.lane.id)
    }

    pub fn leads(&self) -> bool {
        self.controller.leads()
    }

    /// Carries on from `durable`. With `how`, the definition that is in force here is handed in again.
    pub(crate) async fn inherit(&self, durable: Durable, how: Option<Submission>) {
        let state = &mut *self.state.lock().await;
        {
            let mut view = self.view.lock();
            (view.created, view.unsaved, state.saved) =
                (durable.created, None, durable.newest().number);
        }
        state.memory.inherit(&state.workload, durable, &self.lane.demand());
        if let Some(how) = how {
            state.memory.submit(&state.workload.run, how, clock::wall());
        }
        self.bell.notify_one();
    }

    pub async fn durable(&self) -> Durable {
        self.state.lock().await.memory.durable().clone()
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
        self.step(state).await;
        self.bell.notify_one();
        self.view()
            .unsaved
            .map_or(Ok(state.memory.durable().newest().number), |error| Err(error.into()))
    }

    /// Stores when a function's next scheduled call is due, for whoever leads next.
    pub async fn set_next_call(self: &Arc<Self>, due: Option<Time>) {
        let worker = Arc::clone(self);
        // A decision belongs on the controller's threads, and must not be cancelled half way.
        let stored = self.controller.runtime.spawn(async move {
            let state = &mut *worker.state.lock().await;
            state.memory.set_next_call(due);
            worker.step(state).await;
            worker.bell.notify_one();
        });
        let _ = stored.await;
    }

    /// Has the engine ring for the definition that it was made with.
    pub(crate) fn watch(&self) {
        self.controller.parts.engine.watch(&self.view().definition, Arc::clone(&self.bell));
    }

    /// Returns whether the definition made a revision, and the one that is now the target.
    pub(crate) async fn redefine(
        &self,
        definition: Definition,
        how: Submission,
        try_now: bool,
    ) -> (bool, RevisionNumber) {
        let state = &mut *self.state.lock().await;
        state.workload = Arc::clone(&definition.workload);
        self.controller.parts.engine.watch(&definition, Arc::clone(&self.bell));
        state.errands.cancel_reads();
        state.memory.set_closing(false);
        if state.workload.function.as_ref().is_none_or(|function| function.schedules.is_empty()) {
            state.memory.set_next_call(None);
        }
        let revised = state.memory.submit(&state.workload.run, how, clock::wall()).is_some();
        if try_now {
            state.memory.request_trial();
        }
        let target = state.memory.durable().target().number;
        {
            let mut view = self.view.lock();
            (view.definition, view.deleted) = (definition, false);
        }
        self.step(state).await;
        self.bell.notify_one();
        (revised, target)
    }

    /// For a name that is defined again while its deleted instances are still leaving.
    pub(crate) async fn begin_anew(&self, durable: Durable) {
        let mut state = self.state.lock().await;
        self.view.lock().created = durable.created;
        // A save of the deleted one may have come after the new record.
        if state.memory.durable().is_deleted {
            state.retry_save = Some(clock::now());
        }
        (state.saved, state.memory) = (durable.newest().number, Memory::new(durable));
    }

    pub(crate) async fn close(&self, closing: Closing) {
        let state = &mut *self.state.lock().await;
        state.memory.set_closing(true);
        self.view.lock().deleted |= closing == Closing::ForGood;
        self.step(state).await;
        self.bell.notify_one();
    }

    pub(crate) async fn force_close(&self) {
        let state = &mut *self.state.lock().await;
        state.memory.force_close();
        self.step(state).await;
        self.bell.notify_one();
    }

    /// For once the store has that mark. It is saved again, since a save may have come in between.
    pub(crate) async fn mark_deleted(&self) {
        let mut state = self.state.lock().await;
        state.memory.mark_deleted();
        state.retry_save = Some(clock::now());
    }

    /// Others may go on holding the worker after it has been dropped from the catalog.
    pub(crate) async fn close_ports(&self) {
        self.state.lock().await.ports.clear();
    }

    /// Returns when no instance is left and no request is held.
    pub(crate) async fn emptied(&self) {
        loop {
            let stepped = self.stepped.notified();
            if self.is_empty() {
                return;
            }
            stepped.await;
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        let status = self.view().status;
        status.instances.is_empty()
            && status.reason != Reason::EngineUnheard
            && self.traffic().held + self.followers_traffic().held == 0
    }

    pub(crate) async fn run(self: Arc<Self>) {
        loop {
            // Boxed, so that the task of a sleeping workload is small.
            let next = Box::pin(async { self.step(&mut *self.state.lock().await).await }).await;
            if self.view().deleted && self.is_empty() && Box::pin(self.controller.bury(&self)).await
            {
                return;
            }
            match next {
                Some(time) => drop(
                    Box::pin(tokio::time::timeout(time.since(clock::now()), self.bell.notified()))
                        .await,
                ),
                None => self.bell.notified().await,
            }
        }
    }

    /// One decision. Returns when the next is due.
    async fn step(&self, state: &mut State) -> Option<Time> {
        let workload = Arc::clone(&state.workload);
        for id in self.lane.take_unreachable() {
            state.errands.doubt(id);
        }
        let mut ties = self.controller.ties(&workload);
        // What is deleted does not wait for those that still name it, unless they are on their way out too.
        if self.view().deleted && !self.controller.is_needed_by_deleted(&workload) {
            ties.needed_by = None;
        }
        let leads = self.leads();
        let (part, seat) = self.controller.company.place(&workload.id, leads);
        if !leads {
            state.errands.cancel_reads();
            state.retry_save = None;
        }
        let seen = self.controller.parts.engine.seen(&workload.id);
        let mut remarks = self.controller.parts.engine.remarks(&workload.id);
        let lost_port = self.keep_ports(state, seen.as_ref());
        let retry_port = lost_port.as_ref().map(|_| clock::now() + PORT_RETRY);
        remarks.extend(lost_port);
        let inputs = Inputs {
            wall: clock::wall(),
            ties,
            remarks,
            seen,
            demand: self.lane.demand(),
            rejected: std::mem::take(&mut state.rejected),
            refused: state.refused.take().map(|refused| *refused),
            is_shadow: self.controller.parts.is_shadow,
            part,
            seat,
            ..state.errands.inputs()
        };
        let now = clock::now();
        let mut plan = decide(&workload, &mut state.memory, &inputs, now);

        self.lane.publish(&plan.routes);
        if let Some(mut bulletin) = plan.bulletin.take() {
            if let Bulletin::Report(report) = &mut bulletin {
                report.last_request = self.lane.last_request().map(Box::new);
            }
            self.controller.company.publish(&workload.id, bulletin);
        }
        state.errands.run(&plan, &workload, &self.controller, &self.bell);
        if plan.save.take().is_some() || state.retry_save.is_some_and(|retry| retry <= now) {
            self.save(state).await;
        }
        for action in plan.actions {
            self.act(state, action).await;
        }

        let arrivals = inputs.demand.arrivals + self.followers_traffic().arrivals;
        self.chronicle().record(&plan.status, &plan.events, arrivals, now, inputs.wall);
        for event in &plan.events {
            match event.is_bad_news() {
                true => tracing::warn!("{} {event}", workload.id),
                false => tracing::info!("{} {event}", workload.id),
            }
        }
        let status = Arc::new(plan.status);
        if leads {
            self.controller.parts.engine.tell(&workload.id, &status, &plan.events);
        }
        let before = {
            let mut view = self.view.lock();
            view.status = status;
            std::mem::replace(&mut view.presence, plan.presence)
        };
        if before != plan.presence {
            self.controller.ring_neighbours(&workload);
        }
        self.stepped.notify_waiters();
        plan.next.into_iter().chain(state.retry_save).chain(retry_port).min()
    }

    /// Says what is wrong if a port that the instances were given cannot be opened.
    fn keep_ports(&self, state: &mut State, seen: Option<&Seen>) -> Option<Arc<str>> {
        let stored = &state.memory.durable().needs_ports;
        if (state.workload.needs.is_empty() && stored.is_empty() && state.ports.is_empty())
            || self.controller.is_shadow()
        {
            return None;
        }
        let has_instances = !self.view().status.instances.is_empty()
            || seen.is_none_or(|seen| {
                seen.instances.iter().any(|instance| !matches!(instance.phase, Phase::Ended(_)))
            });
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
        let (id, durable) = (state.workload.id.clone(), state.memory.durable().clone());
        let newest = durable.newest().number;
        let error = self.controller.vault.write(vec![Change::Save(id, durable)]).await.err();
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

    async fn act(&self, state: &mut State, action: Action) {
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
        let attempt = async {
            let mut supplies = Supplies::default();
            if let Some((revision, run)) = &made_from {
                if *revision > state.saved {
                    return Err("its revision could not be saved".to_owned());
                }
                for name in run.secret_names() {
                    supplies
                        .secrets
                        .insert(name.clone(), self.controller.vault.get(&id.namespace, name)?);
                }
                supplies.variables =
                    self.controller.needs_variables(&state.workload, &state.ports)?;
                supplies
                    .variables
                    .extend(state.workload.function.iter().flat_map(|_| watchdog::variables(id)));
            }
            match tokio::time::timeout(
                ACT_TIMEOUT,
                self.controller.parts.engine.act(id, action, supplies),
            )
            .await
            {
                Ok(done) => done.map_err(|error| error.0),
                Err(_) => Err("the engine did not answer".to_owned()),
            }
        };
        match (attempt.await, started) {
            (Ok(()), _) => {}
            (Err(cause), Some(instance)) => {
                state.rejected.push((instance, cause.into()));
                self.bell.notify_one();
            }
            (Err(cause), None) if let Some((revision, _)) = made_from => {
                state.refused = Some(Box::new((revision, cause.into())));
                self.bell.notify_one();
            }
            // `core` asks again for as long as it sees no effect.
            (Err(cause), None) => tracing::warn!("{id}: {cause}"),
        }
    }
}
