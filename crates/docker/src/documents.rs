//! The labelled containers, written as Compose files, so that they are read as `check` reads those.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::watch;
use wakeline_platform::{Document, Documents, Source, Tenancy};

use wakeline_model::DocumentId;

use crate::DockerEngine;
use crate::cache::{Cache, Connectivity};
use crate::container::Container;

/// Compose makes a project's containers one after another.
const DEBOUNCE: Duration = Duration::from_millis(100);
const PREFIXES: [&str; 4] = ["wakeline.", "sablier.", "traefik.http.", "traefik.enable"];

pub(crate) fn is_known_label(key: &str) -> bool {
    PREFIXES.iter().any(|prefix| key.starts_with(prefix))
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Home<'w> {
    Project(&'w str),
    Alone(&'w str),
}

impl Source for DockerEngine {
    fn documents(&self) -> watch::Receiver<Option<Documents>> {
        self.documents.subscribe()
    }

    fn tenancy(&self) -> Tenancy {
        Tenancy::Document
    }
}

impl DockerEngine {
    pub(crate) async fn run_documents_loop(self: Arc<Self>) {
        let mut changes = self.changed.subscribe();
        while changes.changed().await.is_ok() {
            tokio::time::sleep(DEBOUNCE).await;
            self.publish_documents();
        }
    }

    pub(crate) fn publish_documents(&self) {
        let now = Some(self.cache.lock())
            .filter(|cache| cache.link == Connectivity::Up)
            .map(|cache| documents(&cache));
        self.documents.send_if_modified(|before| {
            now.is_some() && std::mem::replace(before, now.clone()) != now
        });
    }
}

fn documents(cache: &Cache) -> Documents {
    let mut homes: BTreeMap<_, BTreeMap<_, Vec<_>>> = BTreeMap::new();
    for container in cache.containers().filter(|container| container.is_labelled()) {
        let alone = (Home::Alone(container.name()), container.name());
        let (home, service) = container
            .service()
            .map_or(alone, |(project, service)| (Home::Project(project), service));
        homes.entry(home).or_default().entry(service).or_default().push(container);
    }
    let plain = |name: &str| name.to_lowercase().replace(['_', '.'], "-");
    let mut uses = BTreeMap::<_, usize>::new();
    homes
        .values()
        .flat_map(BTreeMap::keys)
        .for_each(|name| *uses.entry(plain(name)).or_default() += 1);

    // The others of a project tell what depends on what, and may define a middleware.
    for (container, (project, service)) in
        cache.containers().filter_map(|container| Some((container, container.service()?)))
    {
        if let Some(services) = homes.get_mut(&Home::Project(project)) {
            services.entry(service).or_insert(vec![container]);
        }
    }

    let document = |(home, services): (&Home<'_>, &BTreeMap<&str, Vec<&Container>>)| {
        let unique: Vec<_> =
            services.keys().filter(|name| uses.get(&plain(name)) == Some(&1)).collect();
        let mut live = json!({"unique": unique, "timezone": std::env::var("TZ").ok().filter(|zone| !zone.is_empty())});
        let (origin, project) = match home {
            Home::Project(project) => (DocumentId::ComposeProject((*project).into()), *project),
            Home::Alone(name) => {
                live["standalone"] = true.into();
                (DocumentId::Container((*name).into()), "default")
            }
        };
        let lines: Vec<_> = services
            .iter()
            .map(|(name, containers)| format!("{}: {}", json!(name), service(containers)))
            .collect();
        let text = format!(
            "{{\"name\": {}, \"x-wakeline\": {live}, \"services\": {{\n{}\n}}}}\n",
            json!(project),
            lines.join(",\n")
        );
        // Each service has a line, after the one that opens the document.
        let object_names = (2..).zip(services.keys().map(|name| Arc::from(*name))).collect();
        (origin.into(), Some(Document { text: text.replace('$', "$$").into(), object_names }))
    };
    homes.iter().map(document).collect()
}

/// While Compose recreates a container there are two with one number, and the newer has the labels to go by.
fn service(containers: &[&Container]) -> Value {
    let Some(newest) = containers.iter().max_by_key(|container| (container.created, &container.id))
    else {
        return Value::Null;
    };
    let numbers: BTreeSet<_> = containers
        .iter()
        .map(|container| {
            container.label("com.docker.compose.container-number").unwrap_or(&container.id)
        })
        .collect();
    // Traefik obeys an image's labels, so those that restrict a router count. Its rules claim no host.
    let is_heeded = |key: &str| {
        !newest.inherited.contains(key)
            || (key.starts_with("traefik.") && !key.to_lowercase().ends_with(".rule"))
    };
    let labels =
        newest.config.labels.iter().filter(|(key, _)| is_known_label(key) && is_heeded(key));
    let needs = newest
        .label("com.docker.compose.depends_on")
        .unwrap_or_default()
        .split_terminator(',')
        .map(|need| {
            let mut parts = need.split(':');
            (parts.next().unwrap_or_default(), json!({"condition": parts.next()}))
        });
    json!({
        "labels": labels.collect::<BTreeMap<_, _>>(),
        "expose": newest.likely_ports(),
        "scale": numbers.len(),
        "depends_on": needs.collect::<BTreeMap<_, _>>(),
    })
}
