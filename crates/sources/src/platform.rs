//! Workloads that are defined on the engine's platform, and their changes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use wakeline_controller::{Accepted, Admission, AdmitOptions, Change, Controller};
use wakeline_manifest::{Finding, ReadContext, Source};
use wakeline_model::{DocumentId, Origin, Severity, WorkloadId};
use wakeline_platform::{AdmissionResult, Document, Documents};

use crate::cli;

/// `compose down` and then `up` should not cost a request its route.
const GRACE: Duration = Duration::from_secs(5);
/// While there is a finding, whose cause may lie outside its document, or a workload is about to go.
const LOOK_AGAIN: Duration = Duration::from_secs(1);
const MAX_COMPLAINTS: usize = 20;

pub(super) struct PlatformWatcher {
    controller: Arc<Controller>,
    source: Arc<dyn wakeline_platform::Source>,
    documents: watch::Receiver<Option<Documents>>,
    allow: Vec<String>,
    context: ReadContext,
    read: BTreeMap<Arc<DocumentId>, Reading>,
    departed: BTreeMap<WorkloadId, Instant>,
    complaints: watch::Sender<Vec<String>>,
}

#[derive(Default)]
struct Reading {
    text: Option<Document>,
    /// `None` if it was refused, and so says nothing of what has left it.
    holds: Option<BTreeSet<WorkloadId>>,
    /// Whether it is sound in itself, and was refused all the same.
    is_contested: bool,
    complaints: Vec<String>,
}

impl PlatformWatcher {
    /// Reads what is there now. The findings that stand go to `complaints`.
    pub(super) async fn load(
        controller: &Arc<Controller>,
        source: Arc<dyn wakeline_platform::Source>,
        cli::Reading { allow, prometheus, .. }: cli::Reading,
        complaints: watch::Sender<Vec<String>>,
    ) -> Self {
        let controller = Arc::clone(controller);
        let documents = source.documents();
        let mut platform = Self {
            controller,
            documents,
            allow,
            context: ReadContext {
                prometheus,
                cluster_namespace: source.cluster_namespace(),
                ..ReadContext::default()
            },
            source,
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
            self.controller.remove_orphans().await;
            self.catch_up().await;
        }
        // A new leader may find workloads in the store whose objects have gone.
        let mut terms = self.controller.peers.terms();
        loop {
            let is_unsettled = !self.departed.is_empty()
                || self.read.values().any(|reading| self.may_change(reading));
            tokio::select! {
                Ok(()) = self.documents.changed() => {}
                Ok(()) = terms.changed() => {}
                () = tokio::time::sleep(LOOK_AGAIN), if is_unsettled => {}
                else => return,
            }
            self.catch_up().await;
        }
    }

    fn is_cluster(&self) -> bool {
        self.context.cluster_namespace.is_some()
    }

    /// Whether the same text may read differently next time. A cluster's document has all that it refers to.
    fn may_change(&self, reading: &Reading) -> bool {
        if self.is_cluster() { reading.is_contested } else { !reading.complaints.is_empty() }
    }

    async fn catch_up(&mut self) {
        let Some(documents) = self.documents.borrow_and_update().clone() else { return };
        self.read.retain(|name, _| documents.contains_key(name));
        let mut ranked: Vec<_> = documents.iter().collect();
        ranked.sort_by_cached_key(|(name, _)| self.source.priority(name));
        let homeless: Vec<_> =
            self.running(|home, _| !documents.contains_key(home)).into_keys().collect();
        // One may be refused for a host that a later one gives up, so those get a second try.
        for is_last_try in [false, true] {
            for &(name, text) in &ranked {
                let is_due =
                    |last: &Reading| last.text != *text || (is_last_try && self.may_change(last));
                if self.read.get(name).is_none_or(is_due) {
                    let reading = self.admit(name, text, &homeless).await;
                    self.read.insert(Arc::clone(name), reading);
                }
            }
        }
        let standing: Vec<_> =
            self.read.values().flat_map(|reading| reading.complaints.iter().cloned()).collect();
        let before = self.complaints.send_replace(standing.clone());
        standing
            .iter()
            .filter(|complaint| !before.contains(complaint))
            .for_each(|complaint| tracing::warn!("{complaint}"));

        let absent = self.running(|name, id| {
            self.read.get(name).is_none_or(|reading| {
                reading.holds.as_ref().is_some_and(|holds| !holds.contains(id))
            })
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
    fn running(
        &self,
        chosen: impl Fn(&DocumentId, &WorkloadId) -> bool,
    ) -> BTreeMap<WorkloadId, Origin> {
        let views = self
            .controller
            .reconcilers()
            .into_iter()
            .map(|reconciler| reconciler.view())
            .filter(|view| !view.deleted);
        let pairs = views.map(|view| (view.definition.workload.id.clone(), view.definition.origin));
        pairs
            .filter(|(id, origin)| matches!(origin, Origin::Platform(name) if chosen(name, id)))
            .collect()
    }

    async fn admit(
        &self,
        name: &Arc<DocumentId>,
        text: &Option<Document>,
        homeless: &[WorkloadId],
    ) -> Reading {
        let Some(document) = text else { return Reading::default() };
        let sources = [Source::new(&name.to_string(), "/".into(), document.text.to_string())];
        let admission = Admission::read(&self.controller, &sources, &self.context, &self.allow);
        let holds: BTreeSet<_> =
            admission.manifest.workloads.iter().map(|parsed| parsed.workload.id.clone()).collect();
        // An object has one workload, and keeps its name.
        let dropped = if self.is_cluster() {
            BTreeMap::new()
        } else {
            self.running(|home, id| home == &**name && !holds.contains(id))
        };
        let departed = dropped.keys().chain(homeless).chain(self.departed.keys());
        let departed: Vec<_> = departed.cloned().collect();
        let shares_hosts = self.allow.iter().any(|code| code == "host-taken");
        let tenancy = (!shares_hosts).then(|| self.source.tenancy());
        let intent = AdmitOptions { departed: &departed, tenancy, ..AdmitOptions::default() };
        let is_sound = !admission.manifest.has_errors();
        let outcome = match admission.admit(|_| Origin::Platform(Arc::clone(name)), intent).await {
            Ok(outcome) => outcome,
            Err(error) => {
                self.source.report(
                    name,
                    AdmissionResult { is_accepted: false, findings: vec![error.to_string()] },
                );
                let complaints = vec![format!("{name}: {error}")];
                return Reading { text: text.clone(), holds: None, is_contested: true, complaints };
            }
        };
        for Accepted { id, change, .. } in outcome
            .accepted
            .iter()
            .flatten()
            .filter(|accepted| accepted.change != Change::Unchanged)
        {
            tracing::info!("{id} is {change} from {name}");
        }
        let findings = outcome
            .findings
            .iter()
            .filter(|finding| finding.severity > Severity::Note)
            .take(MAX_COMPLAINTS);
        let is_accepted = outcome.accepted.is_some();
        let telling = outcome.findings.iter().filter(|finding| {
            finding.severity == if is_accepted { Severity::Warning } else { Severity::Error }
        });
        let telling = telling.take(MAX_COMPLAINTS).map(Finding::unplaced).collect();
        self.source.report(name, AdmissionResult { is_accepted, findings: telling });
        Reading {
            text: text.clone(),
            holds: is_accepted.then_some(holds),
            is_contested: is_sound && !is_accepted,
            complaints: findings.map(|finding| complaint(name, document, finding)).collect(),
        }
    }
}

/// Nobody wrote the document, so the object's name stands in for the line.
fn complaint(name: &DocumentId, document: &Document, finding: &Finding) -> String {
    let Finding { severity, place, .. } = finding;
    let line = document.object_names.get(&place.line);
    let object = line.map(|object| format!(" ({object})")).unwrap_or_default();
    let effect = if *severity == Severity::Error { " are not applied" } else { "" };
    format!("{name}{effect}{object}: {}", finding.unplaced())
}
