//! What a workload's instances have written, with secrets hidden.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use wakeline_model::WorkloadId;
use wakeline_platform::{LogLine, hide_secrets};

use crate::Controller;

/// How soon a silent log ends after its workload has gone.
const LOOK_EVERY: Duration = Duration::from_secs(1);

pub struct Logs {
    controller: Arc<Controller>,
    id: WorkloadId,
    lines: mpsc::Receiver<LogLine>,
    hidden: Vec<String>,
    secrets: watch::Receiver<()>,
}

impl Controller {
    /// Oldest first, and with `follow` what they write later.
    pub fn logs(self: &Arc<Self>, id: &WorkloadId, follow: bool) -> Logs {
        Logs {
            controller: Arc::clone(self),
            id: id.clone(),
            lines: self.engine().logs(id, follow),
            secrets: self.secret_store.changes(),
            hidden: self.secret_store.hidden(&id.namespace),
        }
    }
}

impl Logs {
    pub async fn next(&mut self) -> Option<LogLine> {
        let line = loop {
            match tokio::time::timeout(LOOK_EVERY, self.lines.recv()).await {
                Ok(line) => break line?,
                Err(_) => drop(self.controller.reconciler(&self.id)?),
            }
        };
        if self.secrets.has_changed().ok()? {
            self.secrets.mark_unchanged();
            self.hidden = self.controller.secret_store.hidden(&self.id.namespace);
        }
        Some(LogLine { text: hide_secrets(line.text, &self.hidden), ..line })
    }
}
