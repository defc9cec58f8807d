//! A group of tasks that shut down together.

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

#[derive(Default)]
pub(crate) struct TaskGroup {
    pub(crate) closing: CancellationToken,
    pub(crate) tasks: TaskTracker,
}

impl TaskGroup {
    /// Asks the tasks to end, and returns when all of them have.
    pub(crate) async fn drain(&self) {
        self.closing.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}
