//! Each owned group, with all that it refers to, as one document for `manifest`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::sync::watch;
use wakeline_platform::{AdmissionResult, Document, Documents, PendingCertificate, Source};

use wakeline_model::DocumentId;

use crate::cache::Cache;
use crate::keda::sources_of_variables;
use crate::key::{Key, Kind};
use crate::ownership::{OwnedGroup, OwnedGroups};
use crate::{KubernetesEngine, status};

/// `kubectl apply` sends one object after another.
const DEBOUNCE: Duration = Duration::from_millis(20);
/// Making documents takes at most one part in so many of the time.
const REST_FACTOR: u32 = 10;

impl Source for KubernetesEngine {
    fn documents(&self) -> watch::Receiver<Option<Documents>> {
        self.documents.subscribe()
    }

    fn cluster_namespace(&self) -> Option<String> {
        Some(self.namespaces.shared.clone())
    }

    fn certificate(&self, namespace: &str, name: &str) -> Option<PendingCertificate> {
        let key = Key::new(Kind::Secret, namespace, name);
        Some(Box::pin(self.me.upgrade()?.fetch_certificate(key)))
    }

    /// So that after a restart a host stays with whoever had it.
    fn priority(&self, document: &DocumentId) -> i64 {
        let cache = self.cache.lock();
        let primary = cache.holdings.all.get(document).and_then(|group| cache.keda(&group.primary));
        primary.map_or(0, |object| {
            object.declared.created.as_micros()
                - if status::was_accepted(&object.status()) { i64::MAX / 2 } else { 0 }
        })
    }

    fn tenancy(&self) -> wakeline_platform::Tenancy {
        wakeline_platform::Tenancy::Namespace
    }

    fn report(&self, document: &DocumentId, review: AdmissionResult) {
        self.edit(|cache| cache.note_review(document, review));
        self.store_now.notify_one();
    }
}

impl KubernetesEngine {
    pub(crate) async fn run_documents_loop(self: Arc<Self>) {
        loop {
            self.publish_now.notified().await;
            tokio::time::sleep(DEBOUNCE).await;
            let began = Instant::now();
            self.publish_documents();
            tokio::time::sleep(began.elapsed() * REST_FACTOR).await;
        }
    }

    pub(crate) fn publish_documents(&self) {
        let before = self.documents.borrow().clone().unwrap_or_default();
        let now = self.edit(|cache| {
            cache.outage().is_none().then(|| cache.documents(&before, self.api.is_read_only))
        });
        if now.is_some() {
            self.documents.send_if_modified(|known| {
                *known != now && {
                    *known = now;
                    true
                }
            });
        }
    }
}

impl Cache {
    fn documents(&mut self, before: &Documents, takes_all: bool) -> Documents {
        let holdings = OwnedGroups::of(self, takes_all);
        self.change_holdings(holdings);
        let mut wanted = BTreeSet::new();
        let document = |(name, holding): (&Arc<DocumentId>, &OwnedGroup)| {
            let document = self.document(holding, &mut wanted).map(Document::new);
            // The reader keeps a text for as long as it is unchanged.
            let same = before.get(name).filter(|known| **known == document).cloned();
            (Arc::clone(name), same.unwrap_or(document))
        };
        let documents = self.holdings.all.iter().map(document).collect();
        self.want(wanted);
        documents
    }

    fn change_holdings(&mut self, holdings: OwnedGroups) {
        let before = std::mem::replace(&mut self.holdings, holdings);
        let old = &before.all;
        let new = &self.holdings.all;
        if before.keda_runs && !self.holdings.keda_runs {
            tracing::info!("KEDA does not run, so all of its objects are Wakeline's");
        }
        let changed: BTreeSet<_> = old
            .iter()
            .chain(new)
            .filter(|(name, _)| old.get(*name) != new.get(*name))
            .map(|(name, _)| name)
            .collect();
        let members =
            changed.iter().flat_map(|name| old.get(*name).into_iter().chain(new.get(*name)));
        let mut concerned: BTreeSet<_> = members
            .flat_map(|member| member.members.iter().chain(&member.folded))
            .cloned()
            .collect();
        concerned.extend(self.holdings.rivals.keys().cloned());
        if before.keda_runs != self.holdings.keda_runs {
            concerned.extend(
                Kind::OF_KEDA
                    .iter()
                    .flat_map(|kind| self.all(kind, ""))
                    .map(|(key, _)| key.clone()),
            );
        }
        let watches = self
            .watches
            .values()
            .filter(|entry| entry.document().is_some_and(|name| changed.contains(name)));
        let families: Vec<_> = watches.map(|entry| entry.family.clone()).collect();
        self.backlog.reviews.retain(|name, _| self.holdings.all.contains_key(name));
        concerned.iter().for_each(|key| self.backlog.look_at(key));
        families.iter().for_each(|family| self.review_family(family));
    }

    /// `None` while a part is still to be fetched.
    fn document(&self, holding: &OwnedGroup, wanted: &mut BTreeSet<Key>) -> Option<String> {
        let members: Vec<_> = holding.members.iter().filter_map(|key| self.keda(key)).collect();
        let primary = members.first()?;
        let named = members.iter().flat_map(|member| &member.declared.names);
        let mut fetched: BTreeSet<_> =
            named.filter(|key| Kind::ON_DEMAND.contains(&key.kind)).cloned().collect();
        let mut parts: Vec<_> =
            members.iter().map(|member| Arc::clone(&member.declared.text)).collect();

        if let Some(folded) = holding.folded.as_ref().and_then(|key| self.keda(key)) {
            parts[0] = primary.with_annotations_of(folded).into();
        }

        let target = primary.declared.target.as_ref();
        fetched.extend(
            target.map(|(key, _)| key.clone()).filter(|key| matches!(key.kind, Kind::Other(_))),
        );
        let containers = target.and_then(|(key, _)| self.target(key)?.containers.as_deref());
        if let Some(((key, kind), containers)) = target.zip(containers) {
            let kind = json!(kind);
            let meta = json!({"name": key.name, "namespace": key.namespace});
            let spec = format!(
                r#"{{"selector":{{}},"template":{{"spec":{{"containers":{containers}}}}}}}"#
            );
            parts.push(format!(r#"{{"kind":{kind},"metadata":{meta},"spec":{spec}}}"#).into());
        }
        if members.iter().any(|member| member.declared.reads_variables) {
            let of_job =
                || primary.whole().pointer("/spec/jobTargetRef/template/spec/containers").cloned();
            let containers: Option<Value> =
                containers.and_then(|text| serde_json::from_str(text).ok()).or_else(of_job);
            fetched.extend(sources_of_variables(&holding.primary, &containers.unwrap_or_default()));
        }

        let outcomes: Option<Vec<_>> =
            fetched.iter().map(|key| self.fetched.get(key)?.outcome.clone()).collect();
        wanted.extend(fetched);
        parts.extend(outcomes?.into_iter().flatten().filter(|text| !text.is_empty()));
        Some(printable(format!("[{}]", parts.join(",\n "))))
    }
}

/// JSON may have characters as they are that YAML, as which it is read, takes only as escapes.
fn printable(json: String) -> String {
    let is_odd = |c: char| {
        matches!(
            c,
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
        )
    };
    let odd: BTreeSet<_> = json.matches(is_odd).flat_map(str::chars).collect();
    odd.into_iter().fold(json, |json, c| json.replace(c, &format!("\\u{:04x}", u32::from(c))))
}
