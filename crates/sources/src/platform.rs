//! Workloads that are defined on the engine's platform, by labels, tags or objects.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use wakeline_controller::{Accepted, Admission, AdmitOptions, Change, Controller, Outcome};
use wakeline_manifest::{Finding, ReadContext, is_from_text, nearest_name};
use wakeline_model::{DocumentId, Origin, Severity, WorkloadId};
use wakeline_platform::{AdmissionResult, Document, Documents, Source, StoreError};

use crate::input::ReadOptions;
use crate::removals::Removals;

/// `compose down` and then `up` should not cost a request its route.
const REMOVAL_GRACE: Duration = Duration::from_secs(5);
/// Documents are read again this often while a removal is pending, or while there is a finding whose
/// cause may lie outside its document.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// The most findings that are reported for one document.
const MAX_FINDINGS: usize = 20;

pub struct PlatformWatcher {
    controller: Arc<Controller>,
    source: Arc<dyn Source>,
    documents: watch::Receiver<Option<Documents>>,
    options: ReadOptions,
    context: ReadContext,
    known: BTreeMap<Arc<DocumentId>, KnownDocument>,
    removals: Removals,
    warnings: watch::Sender<Vec<String>>,
}

/// A document as it was last read, and what came of that.
#[derive(Default)]
struct KnownDocument {
    document: Option<Document>,
    /// It is `None` if the document was refused, and so says nothing of what has left it.
    workloads: Option<BTreeSet<WorkloadId>>,
    /// Whether it is valid in itself, and was refused all the same.
    has_conflict: bool,
    /// Whether it has a finding whose cause may lie outside it.
    has_outside_cause: bool,
    warnings: Vec<String>,
}

/// What came of one try to admit a document.
struct Attempt {
    outcome: Outcome,
    /// The workloads that the document has, if it is accepted.
    workloads: BTreeSet<WorkloadId>,
    /// Whether it has no error of its own.
    is_valid: bool,
}

impl PlatformWatcher {
    /// Reads what is there now. The findings that stand are kept in `warnings`.
    pub async fn load(
        controller: &Arc<Controller>,
        source: Arc<dyn Source>,
        options: ReadOptions,
        warnings: watch::Sender<Vec<String>>,
    ) -> Self {
        let mut watcher = Self {
            controller: Arc::clone(controller),
            documents: source.documents(),
            context: ReadContext {
                prometheus: options.prometheus.clone(),
                cluster_namespace: source.cluster_namespace(),
                ..ReadContext::default()
            },
            source,
            options,
            known: BTreeMap::new(),
            removals: Removals::new(REMOVAL_GRACE),
            warnings,
        };
        watcher.sync().await;
        watcher
    }

    pub async fn watch(mut self) {
        // Orphans could not be found at start if the platform did not answer then.
        if self.documents.borrow().is_none()
            && self.documents.wait_for(Option::is_some).await.is_ok()
        {
            self.controller.remove_orphans().await;
            self.sync().await;
        }
        // A new leader may find workloads in the store whose objects have gone.
        let mut terms = self.controller.peers.terms();
        loop {
            let needs_retry = !self.removals.is_empty()
                || self.known.values().any(|known| self.may_change(known));
            tokio::select! {
                Ok(()) = self.documents.changed() => {}
                Ok(()) = terms.changed() => {}
                () = tokio::time::sleep(RETRY_INTERVAL), if needs_retry => {}
                else => return,
            }
            self.sync().await;
        }
    }

    /// Returns whether each document is one object of a cluster, with all that this refers to.
    fn has_objects(&self) -> bool {
        self.context.cluster_namespace.is_some()
    }

    /// Returns whether the same text may have another outcome next time.
    fn may_change(&self, known: &KnownDocument) -> bool {
        if self.has_objects() { known.has_conflict } else { known.has_outside_cause }
    }

    async fn sync(&mut self) {
        let Some(documents) = self.documents.borrow_and_update().clone() else { return };
        self.known.retain(|id, _| documents.contains_key(id));
        let mut ordered: Vec<_> = documents.iter().collect();
        ordered.sort_by_cached_key(|(id, _)| self.source.priority(id));
        let orphans: Vec<_> =
            self.running(|owner, _| !documents.contains_key(owner)).into_keys().collect();
        // A document may be refused for a host that a later one gives up, so it gets a second try.
        for is_second_try in [false, true] {
            for &(id, document) in &ordered {
                let is_due = self.known.get(id).is_none_or(|known| {
                    known.document != *document || (is_second_try && self.may_change(known))
                });
                if is_due {
                    let known = match document {
                        Some(document) => self.admit(id, document, &orphans).await,
                        None => KnownDocument::default(),
                    };
                    self.known.insert(Arc::clone(id), known);
                }
            }
        }
        self.publish_warnings();
        self.remove_absent().await;
    }

    fn publish_warnings(&self) {
        let warnings: Vec<_> =
            self.known.values().flat_map(|known| known.warnings.iter().cloned()).collect();
        let before = self.warnings.send_replace(warnings.clone());
        for warning in warnings.iter().filter(|warning| !before.contains(warning)) {
            tracing::warn!("{warning}");
        }
    }

    async fn remove_absent(&mut self) {
        let absent = self.running(|owner, id| match self.known.get(owner) {
            Some(known) => {
                known.workloads.as_ref().is_some_and(|workloads| !workloads.contains(id))
            }
            None => true,
        });
        self.removals.cancel(|id| !absent.contains_key(id));
        for (id, origin) in absent {
            self.removals.insert(id, origin);
        }
        self.removals.delete_due(&self.controller, |_| true).await;
    }

    /// Returns the platform's workloads that `is_chosen` accepts, given their documents.
    fn running(
        &self,
        is_chosen: impl Fn(&DocumentId, &WorkloadId) -> bool,
    ) -> BTreeMap<WorkloadId, Origin> {
        let mut chosen = BTreeMap::new();
        for reconciler in self.controller.reconcilers() {
            let snapshot = reconciler.snapshot();
            let id = &snapshot.definition.workload.id;
            if let Origin::Platform(owner) = &snapshot.definition.origin
                && !snapshot.deleted
                && is_chosen(owner, id)
            {
                chosen.insert(id.clone(), snapshot.definition.origin);
            }
        }
        chosen
    }

    /// Admits a document. Where its objects have a line each, one that has an error is left out,
    /// and keeps its last good workload. `orphans` are the workloads whose documents have gone.
    async fn admit(
        &self,
        id: &Arc<DocumentId>,
        document: &Document,
        orphans: &[WorkloadId],
    ) -> KnownDocument {
        let known = KnownDocument { document: Some(document.clone()), ..KnownDocument::default() };
        let mut refusals = Vec::new();
        let attempt = loop {
            let attempt = match self.try_admit(id, document, orphans, &refusals).await {
                Ok(attempt) => attempt,
                Err(error) => {
                    let findings = vec![error.to_string()];
                    self.source.report(id, AdmissionResult { is_accepted: false, findings });
                    let warnings = vec![format!("{id}: {error}")];
                    return KnownDocument {
                        has_conflict: true,
                        has_outside_cause: true,
                        warnings,
                        ..known
                    };
                }
            };
            let findings = attempt.outcome.findings.iter();
            let of_objects = findings.filter(|finding| {
                finding.severity == Severity::Error
                    && document.object_names.contains_key(&finding.place.line)
            });
            let before = refusals.len();
            refusals.extend(of_objects.cloned());
            if refusals.len() == before {
                break attempt;
            }
        };

        let Attempt { outcome, workloads, is_valid } = attempt;
        for Accepted { id: workload, change, .. } in outcome.accepted.iter().flatten() {
            if *change != Change::Unchanged {
                tracing::info!("{workload} is {change} from {id}");
            }
        }
        let is_accepted = outcome.accepted.is_some();
        let severity = if is_accepted { Severity::Warning } else { Severity::Error };
        let reported = outcome.findings.iter().filter(|finding| finding.severity == severity);
        let findings = reported.take(MAX_FINDINGS).map(Finding::unplaced).collect();
        self.source.report(id, AdmissionResult { is_accepted, findings });

        let findings = refusals.iter().chain(&outcome.findings);
        let warnings = findings.filter(|finding| finding.severity > Severity::Note);
        KnownDocument {
            workloads: is_accepted.then_some(workloads),
            has_conflict: is_valid && !is_accepted,
            has_outside_cause: warnings
                .clone()
                .any(|finding| finding.severity == Severity::Error || !is_from_text(&finding.code)),
            warnings: warnings
                .take(MAX_FINDINGS)
                .map(|finding| describe(id, document, finding))
                .collect(),
            ..known
        }
    }

    /// Admits all of a document but the objects that `refusals` are about, or nothing.
    async fn try_admit(
        &self,
        id: &Arc<DocumentId>,
        document: &Document,
        orphans: &[WorkloadId],
        refusals: &[Finding],
    ) -> Result<Attempt, StoreError> {
        let sources = [wakeline_manifest::Source::new(
            &id.to_string(),
            "/".into(),
            document.text.to_string(),
        )];
        let mut admission =
            Admission::read(&self.controller, &sources, &self.context, &self.options.allow);
        let lines: BTreeSet<_> = refusals.iter().map(|finding| finding.place.line).collect();
        admission.manifest.leave_out(&lines, |id| self.controller.reconciler(id).is_some());
        let is_valid = !admission.manifest.has_errors();
        let parsed = admission.manifest.workloads.iter();
        let mut workloads: BTreeSet<_> = parsed.map(|parsed| parsed.workload.id.clone()).collect();

        let refused = lines.iter().filter_map(|line| document.object_names.get(line));
        let refused: BTreeSet<_> = refused.map(|name| nearest_name(name)).collect();
        let mut removed = self.controller.workloads_of(id).await;
        workloads
            .extend(removed.iter().filter(|workload| refused.contains(&workload.name)).cloned());
        removed.retain(|workload| !workloads.contains(workload));
        removed.extend(orphans.iter().chain(self.removals.ids()).cloned());
        let tenancy = (!self.options.allows_shared_hosts()).then(|| self.source.tenancy());
        let options = AdmitOptions { removed: &removed, tenancy, ..AdmitOptions::default() };
        let outcome = admission.admit(|_| Origin::Platform(Arc::clone(id)), options).await?;
        Ok(Attempt { outcome, workloads, is_valid })
    }
}

fn describe(id: &DocumentId, document: &Document, finding: &Finding) -> String {
    let object = document.object_names.get(&finding.place.line);
    let subject = match (object, finding.severity == Severity::Error) {
        (Some(object), true) => format!("{id} are not applied to {object}"),
        (Some(object), false) => format!("{id} ({object})"),
        (None, true) => format!("{id} are not applied"),
        (None, false) => id.to_string(),
    };
    format!("{subject}: {}", finding.unplaced())
}
