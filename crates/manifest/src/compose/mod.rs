//! Compose files. The labels of each service that opts in are put in the shape of a native file, with
//! their places, so the native reader and every lint apply to them.
//!
//! The Docker engine describes its containers in this format too, with an `x-wakeline` key for what
//! only it can know.

mod dependencies;
mod route;
mod sablier;

use wakeline_model::Diagnostic;

use crate::field::Field;
use crate::labels::{self, Labels, Settings, settings};
use crate::report::Diagnostics;
use crate::tree::{Entry, Node, Value};
use crate::values;

struct Service<'n> {
    entry: &'n Entry<'n>,
    labels: Labels,
    is_managed: bool,
}

impl Service<'_> {
    fn name(&self) -> &str {
        &self.entry.key
    }
}

struct Project<'n> {
    name: String,
    services: Vec<Service<'n>>,
    /// From the engine.
    live: Option<&'n Node<'n>>,
    report: &'n Diagnostics<'n>,
}

/// `None` if `root` is no Compose file, or one in a folder that has nothing for us.
pub(crate) fn as_native<'n>(
    root: &'n Node<'n>,
    report: &'n Diagnostics<'n>,
) -> Option<Node<'static>> {
    let all = Field::root(root, report).get("services")?;
    let service = |entry: &'n Entry<'n>| {
        let labels = Labels::of(&entry.node);
        Service { entry, is_managed: labels.opt_in(report), labels }
    };
    let services: Vec<_> = root.get("services")?.entries().iter().map(service).collect();
    if !services.iter().any(|service| service.is_managed) {
        (!report.source.is_from_folder).then_some(())?;
        let diagnostic =
            Diagnostic::warning("none-opted-in", "", "no service here is Wakeline's to manage");
        all.object_to_key(diagnostic.help("give one the label `wakeline.enable: true`"));
    }
    let name = project_name(root, report);
    let project = Project { name, services, live: root.get("x-wakeline"), report };

    project.warn_of_unmanaged_dependents();
    let workloads = project.managed().map(|service| {
        let Entry { key, key_span, .. } = service.entry;
        let node = project.workload(service).into_node(*key_span);
        Entry { key: values::nearest_name(key).to_string().into(), key_span: *key_span, node }
    });
    let map = |entries| Node { span: root.span, value: Value::Map(entries) };
    Some(map([Entry {
        key: "workloads".into(),
        key_span: root.span,
        node: map(workloads.collect()),
    }]
    .into()))
}

/// As Compose makes it, from `name` or else from the folder.
fn project_name(root: &Node<'_>, report: &Diagnostics<'_>) -> String {
    let written = root
        .get("name")
        .and_then(Node::as_str)
        .and_then(labels::interpolated)
        .filter(|name| !name.is_empty());
    let name = match written {
        Some(name) if root.get("x-wakeline").is_some() => return name,
        Some(name) => name,
        None => report.source.dir.file_name().unwrap_or_default().to_string_lossy().into_owned(),
    };
    let name =
        name.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c), "");
    Some(name.trim_start_matches(['_', '-']))
        .filter(|name| !name.is_empty())
        .unwrap_or("default")
        .to_owned()
}

impl<'n> Project<'n> {
    fn managed(&self) -> impl Iterator<Item = &Service<'n>> {
        self.services.iter().filter(|service| service.is_managed)
    }

    fn workload(&self, service: &Service<'_>) -> Settings {
        let Entry { key: name, key_span: home, node } = service.entry;
        let mut settings = service.labels.own_settings(self.report);
        let zone = self.live.and_then(|live| live.get("timezone")?.as_str());
        sablier::read(&service.labels, zone.unwrap_or("UTC"), &mut settings, self.report);
        sablier::read_plugin(
            &service.labels,
            self.services.iter().map(|service| &service.labels),
            &mut settings,
            self.report,
        );

        let target_ref = match self.live.and_then(|live| live.get("standalone")) {
            Some(_) => format!("container/{name}"),
            None => format!("service/{}/{name}", self.name),
        };
        settings.suggest("namespace", *home, values::nearest_name(&self.name));
        settings.suggest("run.adopt", *home, target_ref);
        // No container is ever added, so there is none to surge with.
        settings.suggest("rollout.surge", *home, 0);
        let copies = node.get("scale").or_else(|| node.get("deploy")?.get("replicas"));
        if let Some(copies) = copies
            .and_then(|field| values::positive_count(field.as_str()?).ok())
            .filter(|copies| *copies > 1)
        {
            settings.suggest("scale.max", *home, copies);
        }
        if let Some(written) = node.get("depends_on") {
            settings.suggest_node(
                "needs",
                settings::list(
                    written.span,
                    self.needs(service).map(|needed| values::nearest_name(needed.name())),
                ),
            );
        }
        if !settings.is_off("route") {
            self.route(service, &mut settings);
        }
        settings
    }
}
