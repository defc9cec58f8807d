//! Workloads that are defined on the engine's platform, and their changes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use wakeline_controller::{Accepted, Admission, Change, Controller, Intent};
use wakeline_core::{Origin, Severity, WorkloadId};
use wakeline_io::Documents;
use wakeline_manifest::{Finding, Source, Surroundings};

use crate::cli;

/// `compose down` and then `up` should not cost a request its route.
const GRACE: Duration = Duration::from_secs(5);
/// While there is a finding, whose cause may lie outside its document, or a workload is about to go.
const LOOK_AGAIN: Duration = Duration::from_secs(1);
const MOST_COMPLAINTS: usize = 20;

pub(super) struct Platform {
    controller: Arc<Controller>,
    documents: watch::Receiver<Option<Documents>>,
    allow: Vec<String>,
    surroundings: Surroundings,
    read: BTreeMap<Arc<str>, Reading>,
    departed: BTreeMap<WorkloadId, Instant>,
    complaints: watch::Sender<Vec<String>>,
}

#[derive(Default)]
struct Reading {
    text: String,
    /// `None` if it was refused, and so says nothing of what has left it.
    holds: Option<BTreeSet<WorkloadId>>,
    complaints: Vec<String>,
}

impl Platform {
    /// Reads what is there now. The findings that stand go to `complaints`.
    pub(super) async fn load(
        controller: &Arc<Controller>,
        source: &dyn wakeline_io::Source,
        cli::Reading { allow, prometheus, .. }: cli::Reading,
        complaints: watch::Sender<Vec<String>>,
    ) -> Self {
        let (controller, documents) = (Arc::clone(controller), source.documents());
        let mut platform = Self {
            controller,
            documents,
            allow,
            surroundings: Surroundings { prometheus, ..Surroundings::default() },
            read: BTreeMap::new(),
            departed: BTreeMap::new(),
            complaints,
        };
        platform.catch_up().await;
        platform
    }

    pub(super) async fn watch(mut self) {
        if self.documents.borrow().is_none()
            && self.documents.wait_for(Option::is_some).await.is_ok()
        {
            self.controller.clear_strays().await;
            self.catch_up().await;
        }
        loop {
            let is_unsettled = !self.departed.is_empty() || !self.complaints.borrow().is_empty();
            tokio::select! {
                Ok(()) = self.documents.changed() => {}
                () = tokio::time::sleep(LOOK_AGAIN), if is_unsettled => {}
                else => return,
            }
            self.catch_up().await;
        }
    }

    async fn catch_up(&mut self) {
        let Some(documents) = self.documents.borrow_and_update().clone() else { return };
        self.read.retain(|name, _| documents.contains_key(name));
        // One may be refused for a host that a later one gives up, so those get a second try.
        for is_last_try in [false, true] {
            for (name, text) in &documents {
                let is_due = |last: &Reading| {
                    last.text != *text || (is_last_try && !last.complaints.is_empty())
                };
                if self.read.get(name).is_none_or(is_due) {
                    let reading = self.admit(name, text, &documents).await;
                    self.read.insert(Arc::clone(name), reading);
                }
            }
        }
        let standing: Vec<_> =
            self.read.values().flat_map(|it| it.complaints.iter().cloned()).collect();
        let before = self.complaints.send_replace(standing.clone());
        standing
            .iter()
            .filter(|it| !before.contains(it))
            .for_each(|complaint| tracing::warn!("{complaint}"));

        let absent = self.running(|name, id| {
            self.read
                .get(name)
                .is_none_or(|it| it.holds.as_ref().is_some_and(|holds| !holds.contains(id)))
        });
        self.departed.retain(|id, _| absent.contains_key(id));
        for (id, origin) in absent {
            if self.departed.entry(id.clone()).or_insert_with(Instant::now).elapsed() >= GRACE
                && let Err(error) = self.controller.delete(&id, &origin).await
            {
                tracing::error!("{id} cannot be deleted yet: {error}");
            }
        }
    }

    /// The platform's workloads that `chosen` accepts, by the name of their document.
    fn running(&self, chosen: impl Fn(&str, &WorkloadId) -> bool) -> BTreeMap<WorkloadId, Origin> {
        let views = self
            .controller
            .workers()
            .into_iter()
            .map(|worker| worker.view())
            .filter(|view| !view.deleted);
        let pairs = views.map(|view| (view.definition.workload.id.clone(), view.definition.origin));
        pairs
            .filter(|(id, origin)| matches!(origin, Origin::Platform(name) if chosen(name, id)))
            .collect()
    }

    async fn admit(&self, name: &Arc<str>, text: &str, all: &Documents) -> Reading {
        if text.is_empty() {
            return Reading::default();
        }
        let sources = [Source::new(name, "/".into(), text.to_owned())];
        let admission =
            Admission::read(&self.controller, &sources, &self.surroundings, &self.allow);
        let holds: BTreeSet<_> =
            admission.manifest.workloads.iter().map(|it| it.workload.id.clone()).collect();
        let leaving = self.running(|home, id| {
            !all.contains_key(home) || (home == &**name && !holds.contains(id))
        });
        let departed: Vec<_> = leaving.into_keys().chain(self.departed.keys().cloned()).collect();
        let intent = Intent { departed: &departed, ..Intent::default() };
        let outcome = match admission.admit(|_| Origin::Platform(Arc::clone(name)), intent).await {
            Ok(outcome) => outcome,
            Err(error) => {
                return Reading {
                    text: text.to_owned(),
                    holds: None,
                    complaints: vec![format!("{name}: {error}")],
                };
            }
        };
        for Accepted { id, change, .. } in
            outcome.accepted.iter().flatten().filter(|it| it.change != Change::Unchanged)
        {
            tracing::info!("{id} is {change} from {name}");
        }
        let findings =
            outcome.findings.iter().filter(|it| it.severity > Severity::Note).take(MOST_COMPLAINTS);
        let complaints = findings.map(|finding| complaint(name, text, finding)).collect();
        Reading { text: text.to_owned(), holds: outcome.accepted.map(|_| holds), complaints }
    }
}

/// Nobody wrote the document, so the object's name stands in for the line.
fn complaint(name: &str, text: &str, finding: &Finding) -> String {
    let Finding { severity, place, .. } = finding;
    let line = text
        .lines()
        .nth(place.line.saturating_sub(1))
        .and_then(|line| line.strip_prefix('"')?.split('"').next());
    let object = line.map(|object| format!(" ({object})")).unwrap_or_default();
    let effect = if *severity == Severity::Error { " are not applied" } else { "" };
    format!("{name}{effect}{object}: {}", finding.unplaced())
}
