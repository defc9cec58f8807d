//! Reads Compose files. The labels of each service that opts in are put in the shape of a native
//! file, with their spans, so the native reader and every lint apply to them.
//!
//! The Docker engine describes its containers in this format too, with an `x-wakeline` key for what
//! only it can know.

mod database;
mod dependencies;
mod direct_use;
mod project;
mod route;
mod sablier;

use wakeline_model::Diagnostic;

use self::project::{Project, Service};
use crate::diagnostics::Diagnostics;
use crate::formats::labels::{self, Labels, Settings, settings};
use crate::syntax::field::Field;
use crate::syntax::tree::{Entry, Node, Value};
use crate::syntax::values;

/// Returns the file in the native shape. The result is `None` if `root` is not a Compose file, or
/// was found in a folder and has no managed service.
pub(crate) fn as_native<'n>(
    root: &'n Node<'n>,
    diagnostics: &'n Diagnostics<'n>,
) -> Option<Node<'static>> {
    let all = Field::root(root, diagnostics).get("services")?;
    let service = |entry: &'n Entry<'n>| {
        let labels = Labels::of(&entry.node);
        Service { entry, is_managed: labels.opt_in(diagnostics), labels }
    };
    let mut services: Vec<_> = root.get("services")?.entries().iter().map(service).collect();
    if !services.iter().any(|service| service.is_managed) {
        if diagnostics.source.is_from_folder {
            return None;
        }
        let diagnostic =
            Diagnostic::warning("none-opted-in", "", "no service here is Wakeline's to manage");
        all.report_at_key(diagnostic.help("give one the label `wakeline.enable: true`"));
    }
    leave_out_migrations(&mut services, diagnostics);
    let name = project_name(root, diagnostics);
    let project = Project { name, services, live: root.get("x-wakeline"), diagnostics };

    let workloads = project.managed().map(|service| {
        let Entry { key, key_span, .. } = service.entry;
        let node = workload(&project, service).into_node(*key_span);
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

/// A service that has to complete would be stopped half way when idle, and run again once it had
/// ended.
fn leave_out_migrations(services: &mut [Service<'_>], diagnostics: &Diagnostics<'_>) {
    for index in 0..services.len() {
        let service = &services[index];
        if service.is_managed && dependencies::must_complete(services, service) {
            let message = format!(
                "{} runs once, so Compose starts it, and Wakeline does not",
                service.name()
            );
            diagnostics.add(service.entry.key_span, Diagnostic::note("runs-once", "", message));
            services[index].is_managed = false;
        }
    }
}

/// Returns the project's name as Compose derives it, from `name` or else from the folder.
fn project_name(root: &Node<'_>, diagnostics: &Diagnostics<'_>) -> String {
    let written = root
        .get("name")
        .and_then(Node::as_str)
        .and_then(labels::interpolated)
        .filter(|name| !name.is_empty());
    let name = match written {
        Some(name) if root.get("x-wakeline").is_some() => return name,
        Some(name) => name,
        None => {
            diagnostics.source.dir.file_name().unwrap_or_default().to_string_lossy().into_owned()
        }
    };
    let name =
        name.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c), "");
    Some(name.trim_start_matches(['_', '-']))
        .filter(|name| !name.is_empty())
        .unwrap_or("default")
        .to_owned()
}

fn workload(project: &Project<'_>, service: &Service<'_>) -> Settings {
    let Entry { key: name, key_span: span, node } = service.entry;
    let mut settings = labels::own_settings(&service.labels, project.diagnostics);
    let zone = project.live.and_then(|live| live.get("timezone")?.as_str());
    sablier::read(&service.labels, zone.unwrap_or("UTC"), &mut settings, project.diagnostics);
    let all_labels = project.services.iter().map(|service| &service.labels);
    sablier::read_plugin(&service.labels, all_labels, &mut settings, project.diagnostics);

    let target_ref = match project.live.and_then(|live| live.get("standalone")) {
        Some(_) => format!("container/{name}"),
        None => format!("service/{}/{name}", project.name),
    };
    settings.set_default("namespace", *span, values::nearest_name(&project.name));
    settings.set_default("run.adopt", *span, target_ref);
    // No container is ever added, so there is none to surge with.
    settings.set_default("rollout.surge", *span, 0);
    let replicas = node.get("scale").or_else(|| node.get("deploy")?.get("replicas"));
    let replicas = replicas.and_then(|field| values::positive_count(field.as_str()?).ok());
    if let Some(replicas @ 2..) = replicas {
        settings.set_default("scale.max", *span, replicas);
    }
    if let Some(written) = node.get("stop_grace_period")
        && let Some(grace) = written.as_str().and_then(labels::interpolated)
    {
        settings.set_default("run.stopTimeout", written.span, grace);
    }
    if let Some(written) = node.get("depends_on").filter(|_| !settings.has("needs")) {
        let needs = dependencies::needs(project, service);
        dependencies::warn_if_remembered(project, service, &needs);
        let names = needs.iter().map(|needed| values::nearest_name(needed.name()));
        settings.set_default_node("needs", settings::list(written.span, names));
    }
    if !settings.is_off("route") {
        route::infer(project, service, &mut settings);
    }
    if settings.text("scale.sleep") == Some("freeze") {
        let message = format!("`docker compose up` fails while {name} is frozen");
        let help = "wake it first, or deploy with `--force-recreate`";
        project
            .diagnostics
            .add(*span, Diagnostic::warning("frozen-blocks-up", "", message).help(help));
    }
    direct_use::warn(project, service, &settings);
    settings
}
