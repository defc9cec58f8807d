//! The opted-in containers, written as Compose files, so that they are read as `check` reads those.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use wakeline_model::DocumentId;
use wakeline_platform::Documents;

use super::compose::{ComposeFile, Dependency, Extension, Service};
use crate::cache::Cache;
use crate::client::{Container, is_known_label};

/// What one document stands for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Project<'c> {
    Compose(&'c str),
    /// A container that is in no Compose project.
    Standalone(&'c str),
}

type ContainersByService<'c> = BTreeMap<&'c str, Vec<&'c Container>>;

/// Returns a document for each Compose project and each standalone container that has opted in.
pub(super) fn from_labels(cache: &Cache, timezone: Option<&str>) -> Documents {
    let mut projects: BTreeMap<Project<'_>, ContainersByService<'_>> = BTreeMap::new();
    for container in cache.containers().filter(|container| container.has_opted_in()) {
        let (project, service) = match container.compose_service() {
            Some((project, service)) => (Project::Compose(project), service),
            None => (Project::Standalone(container.name()), container.name()),
        };
        projects.entry(project).or_default().entry(service).or_default().push(container);
    }
    let mut name_counts = BTreeMap::<String, usize>::new();
    for name in projects.values().flat_map(BTreeMap::keys) {
        *name_counts.entry(normalize(name)).or_default() += 1;
    }
    // A project's other services show what depends on what, and may define a middleware.
    for container in cache.containers() {
        if let Some((project, service)) = container.compose_service()
            && let Some(services) = projects.get_mut(&Project::Compose(project))
        {
            services.entry(service).or_insert(vec![container]);
        }
    }

    let mut documents = Documents::new();
    for (project, services) in &projects {
        let (id, name) = match *project {
            Project::Compose(name) => (DocumentId::ComposeProject(name.into()), name),
            Project::Standalone(name) => (DocumentId::Container(name.into()), "default"),
        };
        let is_unique = |name: &&str| name_counts.get(&normalize(name)) == Some(&1);
        let file = ComposeFile {
            name,
            extension: Extension {
                standalone: matches!(project, Project::Standalone(_)),
                timezone,
                unique: services.keys().copied().filter(is_unique).collect(),
            },
            services: services
                .iter()
                .filter_map(|(name, containers)| Some((*name, service(containers)?)))
                .collect(),
        };
        documents.insert(Arc::new(id), Some(file.to_document()));
    }
    documents
}

/// Returns a service's name as it is spelt in a host name.
fn normalize(name: &str) -> String {
    name.to_lowercase().replace(['_', '.'], "-")
}

fn service<'c>(containers: &[&'c Container]) -> Option<Service<'c>> {
    // While Compose recreates a container there are two with one number, and the newer has the
    // labels to go by.
    let newest = *containers.iter().max_by_key(|container| (container.created, &container.id))?;
    let numbers: BTreeSet<_> = containers
        .iter()
        .map(|container| {
            container.label("com.docker.compose.container-number").unwrap_or(&container.id)
        })
        .collect();
    let labels = newest.config.labels.iter().filter(|(key, _)| is_effective_label(newest, key));
    Some(Service {
        depends_on: dependencies(newest),
        expose: newest.candidate_ports(),
        labels: labels.collect(),
        scale: numbers.len(),
    })
}

/// Returns whether a label counts. Of those that come from the image, only Traefik's do: it obeys
/// them, so any that restricts a router must hold. But an image's rule claims no host.
fn is_effective_label(container: &Container, key: &str) -> bool {
    if !is_known_label(key) {
        return false;
    }
    !container.inherited_labels.contains(key)
        || (key.starts_with("traefik.") && !key.to_lowercase().ends_with(".rule"))
}

/// Reads the label in which Compose lists `SERVICE:CONDITION:RESTART`, with commas between.
fn dependencies(container: &Container) -> BTreeMap<&str, Dependency<'_>> {
    let label = container.label("com.docker.compose.depends_on").unwrap_or_default();
    let mut dependencies = BTreeMap::new();
    for entry in label.split_terminator(',') {
        let mut parts = entry.split(':');
        let service = parts.next().unwrap_or_default();
        dependencies.insert(service, Dependency { condition: parts.next() });
    }
    dependencies
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use wakeline_platform::Document;

    use super::*;
    use crate::fixtures::{container, store};

    fn labelled(name: &str, labels: Value) -> Container {
        container(name, json!({"Config": {"Labels": labels}}))
    }

    fn composed(name: &str, project: &str, service: &str, mut labels: Value) -> Container {
        labels["com.docker.compose.project"] = project.into();
        labels["com.docker.compose.service"] = service.into();
        labels["com.docker.compose.config-hash"] = "1".into();
        labelled(name, labels)
    }

    fn documents(containers: impl IntoIterator<Item = Container>) -> Vec<(DocumentId, Document)> {
        let mut cache = Cache::default();
        for container in containers {
            store(&mut cache, container);
        }
        let documents = from_labels(&cache, Some("UTC")).into_iter();
        documents.map(|(id, document)| ((*id).clone(), document.unwrap())).collect()
    }

    fn parse(document: &Document) -> Value {
        serde_json::from_str(&document.text).unwrap()
    }

    #[test]
    fn a_project_is_one_document_with_a_named_line_for_each_service() {
        let labels = json!({
            "wakeline.enable": "true", "wakeline.note": "$5\nmore", "other": "ignored",
            "com.docker.compose.depends_on": "db:service_healthy:false",
        });
        // The project's name must not be taken for the key.
        let [(id, document)] = &documents([
            composed("web-1", "services", "web", labels),
            composed("db-1", "services", "db", json!({})),
            composed("cache-1", "unrelated", "cache", json!({})),
        ])[..] else {
            panic!("only one project has opted in");
        };
        assert_eq!(*id, DocumentId::ComposeProject("services".into()));
        let expected = [
            r#"{"name":"services","x-wakeline":{"timezone":"UTC","unique":["web"]},"services":{"#,
            r#""db":{"depends_on":{},"expose":[],"labels":{},"scale":1},"#,
            r#""web":{"depends_on":{"db":{"condition":"service_healthy"}},"expose":[],"labels":{"wakeline.enable":"true","wakeline.note":"$$5\nmore"},"scale":1}"#,
            "}}",
        ];
        assert_eq!(Vec::from_iter(document.text.lines()), expected);
        assert_eq!(document.object_names, [(2, "db".into()), (3, "web".into())].into());
    }

    #[test]
    fn a_name_that_two_documents_share_is_not_unique() {
        let enabled = || json!({"sablier.enable": "true"});
        let documents =
            documents([composed("a", "shop", "my-web", enabled()), labelled("My_Web", enabled())]);
        assert_eq!(documents[1].0, DocumentId::Container("My_Web".into()));
        assert_eq!(parse(&documents[0].1)["x-wakeline"], json!({"timezone": "UTC", "unique": []}));
        assert_eq!(
            parse(&documents[1].1)["x-wakeline"],
            json!({"standalone": true, "timezone": "UTC", "unique": []})
        );
    }

    #[test]
    fn a_container_that_is_being_recreated_counts_once_and_the_newer_labels_win() {
        let copy = |name, number: &str, created: i64| {
            let labels = json!({
                "wakeline.enable": "true", "wakeline.from": name,
                "com.docker.compose.container-number": number,
            });
            let mut container = composed(name, "shop", "web", labels);
            container.created = Some(wakeline_model::Time::from_micros(created));
            container
        };
        let documents =
            documents([copy("old", "1", 1), copy("new", "1", 3), copy("second", "2", 2)]);
        let web = &parse(&documents[0].1)["services"]["web"];
        assert_eq!((&web["scale"], &web["labels"]["wakeline.from"]), (&json!(2), &json!("new")));
    }

    #[test]
    fn an_image_can_neither_opt_in_nor_claim_a_host_but_can_restrict_a_router() {
        let from_image =
            ["wakeline.hosts", "traefik.http.routers.a.Rule", "traefik.http.routers.a.middlewares"];
        let web = |inherits_opt_in: bool| {
            let mut web = labelled("web", json!({"wakeline.enable": "true"}));
            web.config.labels.extend(from_image.map(|key| (key.into(), "x".into())));
            web.inherited_labels.extend(from_image.map(String::from));
            if inherits_opt_in {
                web.inherited_labels.insert("wakeline.enable".into());
            }
            web
        };
        assert_eq!(documents([web(true)]), []);
        assert_eq!(
            parse(&documents([web(false)])[0].1)["services"]["web"]["labels"],
            json!({"wakeline.enable": "true", "traefik.http.routers.a.middlewares": "x"})
        );
    }

    #[test]
    fn a_disabled_or_one_off_container_has_no_document_but_an_invalid_switch_has_one() {
        let count = |labels| documents([labelled("web", labels)]).len();
        assert_eq!(count(json!({"wakeline.enable": "false"})), 0);
        assert_eq!(
            count(json!({"wakeline.enable": "true", "com.docker.compose.oneoff": "True"})),
            0
        );
        assert_eq!(count(json!({"wakeline.enable": "ture"})), 1);
    }
}
