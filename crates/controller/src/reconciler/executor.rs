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

/// It has a task only while it has actions.
#[derive(Default)]
pub(super) struct Executor {
    queue: Mutex<Queue>,
    idle: Notify,
}

#[derive(Default)]
struct Queue {
    running: Option<Box<Action>>,
    /// No action is here twice, so there are at most a few for each instance.
    waiting: VecDeque<(Action, LaunchEnv)>,
    has_task: bool,
    /// Whether a decision was made while actions were pending, and so has to be made again after them.
    is_decision_due: bool,
    failed_starts: Vec<(InstanceId, Arc<str>)>,
    failed_deploy: Option<Box<(RevisionNumber, Arc<str>)>>,
}

impl Executor {
    /// Moves the failures since the last decision into `inputs`, and says there whether actions are pending.
    pub(super) fn report(&self, inputs: &mut Inputs) {
        let mut queue = self.queue.lock();
        queue.is_decision_due = queue.has_task;
        inputs.has_pending_actions = queue.has_task;
        inputs.failed_starts = std::mem::take(&mut queue.failed_starts);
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
        if queue.running.as_deref() == Some(&action)
            || queue.waiting.iter().any(|(waiting, _)| *waiting == action)
        {
            return;
        }
        queue.waiting.push_back((action, launch_env));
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

    /// Returns once no action is pending.
    pub(super) async fn idle(&self) {
        loop {
            let idle = self.idle.notified();
            if !self.queue.lock().has_task {
                return;
            }
            idle.await;
        }
    }

    pub(super) fn record_failure(&self, handle: &Handle, action: &Action, error: EngineError) {
        match (action, error.kind) {
            (Action::Start(start), _) => {
                self.queue.lock().failed_starts.push((start.id, error.message.into()));
                handle.notifier.notify_one();
            }
            (_, EngineErrorKind::Transient) => tracing::debug!("cannot {action} yet: {error}"),
            (Action::Deploy(deploy), EngineErrorKind::Permanent) => {
                self.queue.lock().failed_deploy =
                    Some(Box::new((deploy.revision, error.message.into())));
                handle.notifier.notify_one();
            }
            (_, EngineErrorKind::Permanent) => tracing::warn!("{}: {error}", handle.service.id),
        }
    }

    async fn run(self: Arc<Self>, env: Arc<Environment>, handle: Arc<Handle>) {
        while let Some((action, launch_env)) = self.next(&handle) {
            tracing::debug!("asks the engine to {action}");
            let call = env.engine.apply(&handle.service.id, action.clone(), launch_env);
            if let Err(error) = with_timeout(call).await {
                self.record_failure(&handle, &action, error);
            }
        }
    }

    fn next(&self, handle: &Handle) -> Option<(Action, LaunchEnv)> {
        let mut queue = self.queue.lock();
        let next = queue.waiting.pop_front();
        queue.running = next.as_ref().map(|(action, _)| Box::new(action.clone()));
        if next.is_none() {
            queue.has_task = false;
            // A sleeping workload keeps no buffer.
            queue.waiting = VecDeque::new();
            if std::mem::take(&mut queue.is_decision_due) {
                handle.notifier.notify_one();
            }
            self.idle.notify_waiters();
        }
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
