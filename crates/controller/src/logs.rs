//! What a workload's instances have written, with secrets hidden.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use wakeline_model::WorkloadId;
use wakeline_platform::{LogLine, hide_secrets};

use crate::environment::Environment;

/// After its workload has gone, a log ends once it has been silent for this long. The engine may
/// still be delivering the last lines.
const END_AFTER_SILENCE: Duration = Duration::from_secs(1);

pub struct Logs {
    env: Arc<Environment>,
    id: WorkloadId,
    lines: mpsc::Receiver<LogLine>,
    hidden: Vec<String>,
    secret_changes: watch::Receiver<()>,
}

impl Logs {
    pub(crate) fn open(env: &Arc<Environment>, id: &WorkloadId, follow: bool) -> Self {
        Self {
            env: Arc::clone(env),
            id: id.clone(),
            lines: env.engine.logs(id, follow),
            secret_changes: env.secrets.changes(),
            hidden: env.secrets.hidden(&id.namespace),
        }
    }

    pub async fn next(&mut self) -> Option<LogLine> {
        let line = loop {
            match tokio::time::timeout(END_AFTER_SILENCE, self.lines.recv()).await {
                Ok(line) => break line?,
                Err(_) if self.env.directory.get(&self.id).is_none() => return None,
                Err(_) => {}
            }
        };
        if self.secret_changes.has_changed().ok()? {
            self.secret_changes.mark_unchanged();
            self.hidden = self.env.secrets.hidden(&self.id.namespace);
        }
        Some(LogLine { text: hide_secrets(line.text, &self.hidden), ..line })
    }
}
