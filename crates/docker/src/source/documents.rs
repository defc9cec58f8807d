//! The opted-in services, written as Compose files, so that they are read as `check` reads those.

use std::collections::BTreeMap;
use std::sync::Arc;

use wakeline_model::DocumentId;
use wakeline_platform::Documents;

use super::compose::{self, ComposeFile, Dependency, Extension};
use crate::cache::{Cache, Service, Template};
use crate::client::is_known_label;

/// Returns a document for each Compose project and each standalone container that has opted in.
pub(super) fn from_labels(cache: &Cache, timezone: Option<&str>) -> Documents {
    let projects = || cache.projects.iter().filter(|(_, project)| project.has_opted_in());
    let mut name_counts = BTreeMap::<String, usize>::new();
    let services = projects().flat_map(|(_, project)| &project.services);
    for (name, _) in services.filter(|(_, service)| service.has_opted_in()) {
        *name_counts.entry(normalize(name)).or_default() += 1;
    }

    let mut documents = Documents::new();
    for (id, project) in projects() {
        let name = match id {
            DocumentId::ComposeProject(name) => Some(&**name),
            _ => None,
        };
        // A project's other services show what depends on what, and may define a middleware.
        let services = || project.services.iter().map(|(name, service)| (name.as_str(), service));
        let unique = services().filter(|(name, service)| {
            service.has_opted_in() && name_counts.get(&normalize(name)) == Some(&1)
        });
        let file = ComposeFile {
            name: name.unwrap_or("default"),
            extension: Extension {
                standalone: name.is_none(),
                timezone,
                unique: unique.map(|(name, _)| name).collect(),
            },
            services: services().map(|(name, service)| (name, as_compose(service))).collect(),
        };
        documents.insert(Arc::new(id.clone()), Some(file.to_document()));
    }
    documents
}

/// Returns a service's name as it is spelt in a host name.
fn normalize(name: &str) -> String {
    name.to_lowercase().replace(['_', '.'], "-")
}

fn as_compose(Service { template, depends_on, .. }: &Service) -> compose::Service<'_> {
    let depends_on = depends_on.iter().map(|(name, edge)| {
        let condition =
            if edge.must_complete { "service_completed_successfully" } else { "service_started" };
        (name.as_str(), Dependency { condition, is_remembered: edge.is_remembered })
    });
    compose::Service {
        depends_on: depends_on.collect(),
        expose: template.ports.clone(),
        labels: template
            .labels
            .iter()
            .filter(|(key, _)| is_effective_label(template, key))
            .collect(),
        ports: template.fixed_ports.iter().map(|(host, own)| format!("{host}:{own}")).collect(),
        scale: template.replicas,
        stop_grace_period: template.grace_period.map(|grace| format!("{}s", grace.as_secs())),
    }
}

/// Returns whether a label counts. Of those that come from the image, only Traefik's do: it obeys
/// them, so any that restricts a router must hold. But an image's rule claims no host.
fn is_effective_label(template: &Template, key: &str) -> bool {
    if !is_known_label(key) {
        return false;
    }
    !template.inherited_labels.contains(key)
        || (key.starts_with("traefik.") && !key.to_lowercase().ends_with(".rule"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use wakeline_platform::Document;

    use super::*;
    use crate::client::Container;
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
            r#""web":{"depends_on":{"db":{"condition":"service_started"}},"expose":[],"labels":{"wakeline.enable":"true","wakeline.note":"$$5\nmore"},"scale":1}"#,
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
