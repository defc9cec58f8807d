//! The objects that are read one by one, because something names them: Secrets, ConfigMaps, Services,
//! and targets of a kind that is not watched.

use std::collections::BTreeSet;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::StreamExt;
use serde_json::{Value, json};
use wakeline_platform::EngineError;

use crate::KubernetesEngine;
use crate::api::{Error, JSON, MAX_CALLS, Permit, Priority, parse};
use crate::cache::{Cache, Item};
use crate::keda::items;
use crate::key::{self, Key, Kind, is_name};
use crate::object::Object;
use crate::target::{self, Discovered, Scale, Target};
use crate::watcher::Watcher;

#[derive(Default)]
pub(crate) struct Fetched {
    /// `None` until it has been read. The error says why it cannot be had. A target has no text here.
    pub(crate) outcome: Option<Result<Arc<str>, Arc<str>>>,
    is_current: bool,
    has_failed: bool,
}

impl Cache {
    /// Forgets all the others.
    pub(crate) fn want(&mut self, mut keys: BTreeSet<Key>) {
        keys.extend(self.watchers.keys().filter(|key| matches!(key.kind, Kind::Other(_))).cloned());
        let unwanted: Vec<_> = self.fetched.extract_if(.., |key, _| !keys.contains(key)).collect();
        unwanted.iter().for_each(|(key, _)| self.put(key, None));
        for key in keys {
            self.effects.fetches |= !self.fetched.entry(key).or_default().is_current;
        }
    }

    pub(crate) fn has_unfetched(&self) -> bool {
        self.fetched.values().any(|fetched| fetched.outcome.is_none())
    }

    pub(crate) fn invalidate(&mut self, key: &Key) {
        if let Some(fetched) = self.fetched.get_mut(key) {
            fetched.is_current = false;
            self.effects.fetches = true;
        }
    }

    pub(crate) fn invalidate_where(&mut self, chosen: impl Fn(&Key) -> bool) {
        let keys: Vec<_> = self.fetched.keys().filter(|key| chosen(key)).cloned().collect();
        keys.iter().for_each(|key| self.invalidate(key));
    }

    /// Those whose reading has failed, the targets, and with `all` whatever no feed gives hints about.
    pub(crate) fn invalidate_unwatched(&mut self, all: bool) {
        let is_hinted = |key: &Key| {
            let scope = if self.namespaces.listed.is_empty() {
                "".into()
            } else {
                Arc::clone(&key.namespace)
            };
            self.namespaces.follows(&key.namespace)
                && !self.broken.contains_key(&Watcher::Objects(key.kind.clone(), scope))
        };
        let is_due = |(key, fetched): &(&Key, &Fetched)| {
            fetched.has_failed || matches!(key.kind, Kind::Other(_)) || (all && !is_hinted(key))
        };
        let keys: Vec<_> = self.fetched.iter().filter(is_due).map(|(key, _)| key.clone()).collect();
        keys.iter().for_each(|key| self.invalidate(key));
    }

    fn note_fetched(&mut self, key: &Key, outcome: Result<Arc<str>, Error>) {
        let Some(fetched) = self.fetched.get_mut(key) else { return };
        let is_known = matches!(fetched.outcome, Some(Ok(_)));
        fetched.has_failed = !matches!(outcome, Ok(_) | Err(Error::NotFound(_)));
        let outcome = match outcome {
            Err(Error::Unanswered(_)) => return,
            Err(Error::Denied(_)) if is_known => return,
            outcome => Some(outcome.map_err(|error| error.to_string().into())),
        };
        if fetched.outcome != outcome {
            if let Some(Err(why)) = outcome.as_ref().filter(|_| fetched.has_failed) {
                tracing::warn!("{key} cannot be read: {why}");
            }
            let is_gone = matches!(outcome, Some(Err(_)));
            fetched.outcome = outcome;
            self.effects.documents = true;
            if is_gone { self.put(key, None) } else { self.review_family(key) }
        }
    }
}

impl KubernetesEngine {
    pub(crate) async fn run_fetch_loop(self: Arc<Self>) {
        loop {
            self.fetch_now.notified().await;
            self.fetch_due().await;
        }
    }

    pub(crate) async fn fetch_due(&self) {
        let due: Vec<_> = self.edit(|cache| {
            let all = cache.fetched.iter_mut();
            all.filter_map(|(key, fetched)| {
                (!std::mem::replace(&mut fetched.is_current, true)).then(|| key.clone())
            })
            .collect()
        });
        let fetch = |key: Key| async move {
            let turn = self.api.turn(Priority::Reading).await;
            let outcome = match &key.kind {
                _ if !is_name(&key.name) => {
                    Err(Error::NotFound("no object can have that name".into()))
                }
                Kind::Other(_) => self.fetch_target(&turn, &key).await.map(|()| "".into()),
                _ => turn.get(&key.path()).await.map(|object| needed_part(&object).into()),
            };
            self.edit(|cache| cache.note_fetched(&key, outcome));
        };
        futures_util::stream::iter(due).for_each_concurrent(MAX_CALLS, fetch).await;
    }

    pub(crate) async fn fetch_certificate(
        self: Arc<Self>,
        key: Key,
    ) -> Result<Vec<u8>, EngineError> {
        if !is_name(&key.namespace) || !is_name(&key.name) {
            return Err(EngineError::permanent("no Secret can have that name"));
        }
        let secret: Value = self.api.turn(Priority::Reading).await.get(&key.path()).await?;
        let part = |name| {
            let text = secret["data"][name]
                .as_str()
                .and_then(|encoded| BASE64_STANDARD.decode(encoded).ok());
            text.ok_or_else(|| EngineError::permanent(format!("it has no {name}")))
        };
        Ok([part("tls.crt")?, part("tls.key")?].join(&b'\n'))
    }

    async fn fetch_target(&self, turn: &Permit<'_>, key: &Key) -> Result<(), Error> {
        let known = self
            .cache
            .lock()
            .target(key)
            .and_then(|target| Some(target.discovered.as_ref()?.path.clone()));
        let path = match known {
            Some(path) => path,
            None => discover(turn, key).await?,
        };
        let scale: Scale = turn.get(&format!("{path}/scale")).await?;
        // It has the template and the managers. Scaling can do without both.
        let whole = match turn.read(&path, JSON).await {
            Err(error @ Error::Unanswered(_)) => return Err(error),
            whole => whole.and_then(|text| parse(&text)),
        };
        let mut target = Target::from(
            whole.unwrap_or_else(|_| Object::<target::Spec, target::Status>::default()),
        );
        target.discovered =
            Some(Arc::new(Discovered { path, selector: scale.status.selector.clone() }));
        self.edit(|cache| {
            let before = cache.target(key).map(|target| {
                (target.generation, target.replicas, target.resource_version.clone())
            });
            (target.generation, target.replicas, target.resource_version) =
                before.unwrap_or((target.generation, target.replicas, String::new()));
            target.rescale(&scale);
            cache.put(key, Some(Item::Target(target.into())));
        });
        Ok(())
    }
}

/// The path of an object whose kind has a `/scale`.
async fn discover(turn: &Permit<'_>, key: &Key) -> Result<String, Error> {
    let written = key.kind.name();
    let unknown = || Error::NotFound(format!("the cluster has no kind {written} with a /scale"));
    let (kind, versions) = match written.split_once('.') {
        None => (written, vec!["apps/v1".to_owned(), "v1".to_owned()]),
        Some((kind, group)) if is_name(group) => {
            let group: Value = turn
                .get(&format!("/apis/{group}"))
                .await
                .map_err(|error| if let Error::NotFound(_) = error { unknown() } else { error })?;
            let versions =
                [&group["preferredVersion"]].into_iter().chain(items(&group["versions"]));
            (
                kind,
                versions
                    .filter_map(|version| version["groupVersion"].as_str())
                    .map(Into::into)
                    .collect(),
            )
        }
        Some(_) => return Err(unknown()),
    };
    for version in versions {
        let all: Value = turn.get(&key::root(&version)).await?;
        let has_scale = |plural: &&str| {
            items(&all["resources"]).any(|resource| resource["name"] == format!("{plural}/scale"))
        };
        let named = items(&all["resources"]).filter(|resource| {
            resource["kind"].as_str().is_some_and(|found| found.eq_ignore_ascii_case(kind))
        });
        if let Some(plural) = named.filter_map(|resource| resource["name"].as_str()).find(has_scale)
        {
            return Ok(format!(
                "{}/{}",
                key::collection(&version, &key.namespace, plural),
                key.name
            ));
        }
    }
    Err(unknown())
}

fn needed_part(object: &Value) -> String {
    let meta = &object["metadata"];
    let spec = &object["spec"];
    let part = json!({
        "apiVersion": "v1",
        "kind": object["kind"],
        "metadata": {"name": meta["name"], "namespace": meta["namespace"], "labels": meta["labels"]},
        "data": object["data"],
        "spec": {"ports": spec["ports"], "clusterIP": spec["clusterIP"]},
    });
    part.to_string()
}
