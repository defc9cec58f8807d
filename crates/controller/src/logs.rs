//! What a workload's instances have written, with its secrets hidden.

use tokio::sync::mpsc;
use wakeline_core::Workload;
use wakeline_io::{LogLine, hide_secrets};

use crate::Controller;

pub struct Logs {
    lines: mpsc::Receiver<LogLine>,
    hidden: Vec<String>,
}

impl Controller {
    /// Oldest first, and with `follow` what they write later.
    pub fn logs(&self, workload: &Workload, follow: bool) -> Logs {
        Logs {
            lines: self.engine().logs(&workload.id, follow),
            hidden: self.vault.hidden(workload),
        }
    }
}

impl Logs {
    pub async fn next(&mut self) -> Option<LogLine> {
        let line = self.lines.recv().await?;
        Some(LogLine { text: hide_secrets(line.text, &self.hidden), ..line })
    }
}
