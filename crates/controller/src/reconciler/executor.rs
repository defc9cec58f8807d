//! Carries out one workload's actions, in order, beside its reconciler. So an instance that is ready
//! gets requests while the engine is still at work on another.

use std::collections::VecDeque;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tracing::Instrument;
use wakeline_model::{Action, Inputs, InstanceId, RevisionNumber};
use wakeline_platform::{EngineError, EngineErrorKind, LaunchEnv};

use crate::directory::Handle;
use crate::environment::Environment;

const ENGINE_TIMEOUT: Duration = Duration::from_secs(30);
/// One transient failure is usual, as when another write came first. A run of them gets one warning.
const WARN_AFTER_FAILURES: u8 = 2;

/// It has a task only while it has actions.
#[derive(Default)]
pub(super) struct Executor {
    queue: Mutex<Queue>,
    /// It is notified each time that an action is over.
    progress: Notify,
}

#[derive(Default)]
struct Queue {
    running: Option<Box<(Sequence, Action)>>,
    /// No action is here twice, so there are at most a few for each instance.
    waiting: VecDeque<Waiting>,
    /// The number of the last action that was queued.
    last: Sequence,
    has_task: bool,
    is_closed: bool,
    /// Whether a decision was made while actions were pending, and so has to be made again after them.
    is_decision_due: bool,
    /// How many actions in a row have failed with a transient error.
    transient_failures: u8,
    failed_starts: Vec<(InstanceId, Arc<str>)>,
    /// The last start that has failed with a transient error, until another has been carried out.
    delayed_start: Option<Box<(InstanceId, Arc<str>)>>,
    failed_deploy: Option<Box<(RevisionNumber, Arc<str>)>>,
}

type Sequence = u64;

struct Waiting {
    sequence: Sequence,
    action: Action,
    launch_env: LaunchEnv,
}

impl Queue {
    /// Returns the actions that are not over, oldest first.
    fn pending(&self) -> impl Iterator<Item = (Sequence, &Action)> {
        let running = self.running.as_deref().map(|(sequence, action)| (*sequence, action));
        running
            .into_iter()
            .chain(self.waiting.iter().map(|waiting| (waiting.sequence, &waiting.action)))
    }

    fn record_success(&mut self, action: &Action) {
        self.transient_failures = 0;
        self.delayed_start.take_if(|delayed| match action {
            Action::Stop(id) => *id == delayed.0,
            action => matches!(action, Action::Start(_)),
        });
    }

    /// Drops the start of `id` if it has not been sent, and returns whether it did.
    fn cancel_start(&mut self, id: InstanceId) -> bool {
        let before = self.waiting.len();
        self.waiting
            .retain(|waiting| !matches!(&waiting.action, Action::Start(start) if start.id == id));
        self.waiting.len() < before
    }
}

impl Executor {
    /// Moves the failures since the last decision into `inputs`, and says there whether actions are pending.
    pub(super) fn report(&self, inputs: &mut Inputs) {
        let mut queue = self.queue.lock();
        queue.is_decision_due = queue.has_task;
        inputs.has_pending_actions = queue.has_task;
        inputs.failed_starts = std::mem::take(&mut queue.failed_starts);
        inputs.is_start_delayed = queue.delayed_start.is_some();
        inputs
            .engine_messages
            .extend(queue.delayed_start.as_ref().map(|delayed| delayed.1.clone()));
        inputs.failed_deploy = queue.failed_deploy.take().map(|failure| *failure);
    }

    /// Queues `action`, unless it is pending already. `core` repeats an action until it sees the effect.
    pub(super) fn push(
        self: &Arc<Self>,
        env: &Arc<Environment>,
        handle: &Arc<Handle>,
        action: Action,
        launch_env: LaunchEnv,
    ) {
        let mut queue = self.queue.lock();
        if queue.is_closed || queue.pending().any(|(_, pending)| *pending == action) {
            return;
        }
        // An instance that is no longer wanted is not started only to be stopped.
        if let Action::Stop(id) = action
            && queue.cancel_start(id)
        {
            queue.failed_starts.push((id, "it was no longer wanted".into()));
            handle.notifier.notify_one();
        }
        queue.last += 1;
        let sequence = queue.last;
        queue.waiting.push_back(Waiting { sequence, action, launch_env });
        if !queue.has_task {
            queue.has_task = true;
            let task = Arc::clone(self).run(Arc::clone(env), Arc::clone(handle));
            env.runtime.spawn(task.in_current_span());
        }
    }

    /// Drops the actions that have not been sent to the engine.
    pub(super) fn cancel_waiting(&self) {
        self.queue.lock().waiting.clear();
    }

    /// Drops those actions, and all later ones.
    pub(super) fn close(&self) {
        let mut queue = self.queue.lock();
        queue.is_closed = true;
        queue.waiting.clear();
    }

    /// Returns once the actions that are pending now are over. Later ones are not waited for.
    pub(super) async fn flush(&self) {
        let last = self.queue.lock().last;
        loop {
            let progress = self.progress.notified();
            if self.queue.lock().pending().next().is_none_or(|(oldest, _)| oldest > last) {
                return;
            }
            progress.await;
        }
    }

    pub(super) fn record_failure(&self, handle: &Handle, action: &Action, error: EngineError) {
        let id = &handle.service.id;
        let mut queue = self.queue.lock();
        match (action, error.kind) {
            (Action::Start(start), EngineErrorKind::Transient) => {
                if queue.delayed_start.is_none() {
                    tracing::warn!("{id} cannot {action} yet: {error}");
                    handle.notifier.notify_one();
                }
                let message = format!("an instance cannot be started yet: {error}");
                queue.delayed_start = Some(Box::new((start.id, message.into())));
            }
            (Action::Start(start), EngineErrorKind::Permanent) => {
                queue.delayed_start = None;
                queue.failed_starts.push((start.id, error.message.into()));
                handle.notifier.notify_one();
            }
            (Action::Deploy(deploy), EngineErrorKind::Permanent) => {
                queue.failed_deploy = Some(Box::new((deploy.revision, error.message.into())));
                handle.notifier.notify_one();
            }
            (_, EngineErrorKind::Permanent) => tracing::warn!("{id}: {error}"),
            (_, EngineErrorKind::Transient) => {
                queue.transient_failures = queue.transient_failures.saturating_add(1);
                if queue.transient_failures == WARN_AFTER_FAILURES {
                    tracing::warn!("{id} cannot {action} yet: {error}");
                } else {
                    tracing::debug!("cannot {action} yet: {error}");
                }
            }
        }
    }

    async fn run(self: Arc<Self>, env: Arc<Environment>, handle: Arc<Handle>) {
        while let Some(Waiting { action, launch_env, .. }) = self.next(&handle) {
            tracing::debug!("asks the engine to {action}");
            let call = env.engine.apply(&handle.service.id, action.clone(), launch_env);
            match with_timeout(call).await {
                Ok(()) => self.queue.lock().record_success(&action),
                Err(error) => self.record_failure(&handle, &action, error),
            }
        }
    }

    /// Ends the running action, and begins the next if there is one.
    fn next(&self, handle: &Handle) -> Option<Waiting> {
        let mut queue = self.queue.lock();
        let next = queue.waiting.pop_front();
        queue.running = next.as_ref().map(|next| Box::new((next.sequence, next.action.clone())));
        if next.is_none() {
            queue.has_task = false;
            // A sleeping workload keeps no buffer.
            queue.waiting = VecDeque::new();
            if std::mem::take(&mut queue.is_decision_due) {
                handle.notifier.notify_one();
            }
        }
        self.progress.notify_waiters();
        next
    }
}

/// Runs an engine call, and turns a timeout or a panic into an error.
pub(crate) async fn with_timeout(
    call: impl Future<Output = Result<(), EngineError>>,
) -> Result<(), EngineError> {
    match tokio::time::timeout(ENGINE_TIMEOUT, AssertUnwindSafe(call).catch_unwind()).await {
        Ok(Ok(result)) => result,
        Ok(Err(_)) => Err(EngineError::permanent("the engine has panicked")),
        Err(_) => Err(EngineError::transient("the engine did not answer")),
    }
}
