//! OpenFaaS's stack.yml, and the deployments that faas-cli makes of it.

mod calls;
mod deployment;
mod labels;
mod substitute;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use wakeline_model::{
    Constraint, Diagnostic, Kind, Name, RolloutPolicy, Route, Run, Workload, WorkloadId,
};

pub use self::deployment::Deployment;
pub(crate) use self::deployment::as_stack;
pub(crate) use self::substitute::substituted;
use crate::draft::{Draft, Format, SourceMap};
use crate::field::{Field, Keys, closest, unknown_key};
use crate::report::Diagnostics;
use crate::tree::Node;
use crate::triggers::Triggers;
use crate::values::{self, one_of};
use crate::yaml;

/// The annotation of a function that runs already, and whose count alone is ours.
const ADOPT: &str = "io.wakeline.adopt";
const WATCHDOG_PORT: u16 = 8080;
const FUNCTION: &[&str] = &[
    "image",
    "namespace",
    "fprocess",
    "environment",
    "environment_file",
    "secrets",
    "labels",
    "annotations",
    "constraints",
    "limits",
    "requests",
    "readonly_root_filesystem",
    "registry_auth",
    "lang",
    "handler",
    "skip_build",
    "build_options",
    "build_args",
    "build_secrets",
    "platforms",
];

pub(crate) fn is_provider(stack: &Node<'_>) -> bool {
    let name = stack.get("provider").and_then(|provider| provider.get("name")?.as_str());
    name.is_some_and(|name| closest(name, &["openfaas", "faas"]).is_some())
}

pub(crate) fn environment_files<'n>(stack: &'n Node<'_>) -> impl Iterator<Item = &'n str> {
    let functions = stack.get("functions").into_iter().flat_map(Node::entries);
    functions
        .filter_map(|function| function.node.get("environment_file"))
        .flat_map(Node::items)
        .filter_map(Node::as_str)
}

pub(crate) fn read<'a>(root: Field<'a>, drafts: &mut Vec<Draft<'a>>) {
    let root = root.foreign();
    warn_of_unknown_keys(root, &["version", "provider", "functions", "configuration"]);
    if let Some(name) = root.require("provider").and_then(|provider| provider.require("name")) {
        name.parse(one_of(&[("openfaas", ()), ("faas", ())]));
    }
    root.pick("version", one_of(&[("1.0", ())]));
    let mut files = EnvironmentFiles::default();
    drafts.extend(
        root.require("functions")
            .into_iter()
            .flat_map(Field::entries)
            .map(|field| function(field, &mut files)),
    );
}

/// faas-cli passes over a key that it does not know.
fn warn_of_unknown_keys(map: Field<'_>, known: &[&str]) {
    for field in
        map.entries().filter(|field| !known.contains(&field.key) && !field.key.starts_with("x-"))
    {
        let mut diagnostic = unknown_key(field.key, Keys::only(known));
        if field.key.starts_with("com.openfaas.") {
            diagnostic = diagnostic.help("it belongs under `labels` or `annotations`");
        }
        field.object_to_key(diagnostic.softened());
    }
}

fn function<'a>(field: Field<'a>, files: &mut EnvironmentFiles) -> Draft<'a> {
    warn_of_unknown_keys(field, FUNCTION);
    let name = field.key.parse().unwrap_or_else(|problem| {
        let message = format!("the name of a function: {problem}");
        field.lenient().object_to_key(Diagnostic::error("invalid-value", "", message));
        values::nearest_name(field.key)
    });
    let namespace: Name = field
        .find("namespace")
        .filter(|field| field.as_str() != Some(""))
        .and_then(|field| field.parse(str::parse))
        .unwrap_or_else(Name::function_namespace);
    let host = if namespace == Name::function_namespace() {
        format!("{name}.localhost")
    } else {
        format!("{name}.{namespace}.localhost")
    };

    let mut places = SourceMap::default();
    let mut triggers = Triggers::default();
    let mut run = run(field, files, &mut places);
    let text = if Deployment::is_in(field.source()) {
        field.source().text.clone()
    } else {
        Deployment::of(field, run.image.as_deref().unwrap_or_default(), run.env.clone()).to_text()
    };
    let process = field.find("fprocess").and_then(Field::verbatim).filter(|text| !text.is_empty());
    run.env.extend(process.map(|process| ("fprocess".into(), process.into())));
    let scale = labels::scale(field, &mut places, &mut triggers);
    let mut route = Route::local(host, &run);
    route.max_in_flight = run.env.get("max_inflight").and_then(|limit| limit.trim().parse().ok());
    field
        .find("environment.max_inflight")
        .filter(|field| field.as_str() != Some(""))
        .and_then(|field| field.lenient().parse(values::natural));
    // A call that the watchdog allows so long is not cut short by a scale-down.
    let allowed = ["write_timeout", "exec_timeout"]
        .map(|name| values::duration(run.env.get(name)?.trim()).ok());
    route.drain_timeout = allowed.into_iter().flatten().fold(route.drain_timeout, Duration::max);
    if let Some(target_ref) =
        labels::entry(field, "annotations", ADOPT).and_then(|field| field.parse(str::parse))
    {
        let Run { port, ready, millicores, memory_bytes, .. } = run;
        run = Run {
            adopt: Some(target_ref),
            port,
            ready,
            millicores,
            memory_bytes,
            ..Run::default()
        };
    }
    let workload = Workload {
        route: Some(route),
        // OpenFaaS starts the new before it stops the old, however few there are.
        rollout: RolloutPolicy { surge: 1, ..RolloutPolicy::for_max(scale.max) },
        function: Some(Arc::new(calls::read(field))),
        ..Workload::new(WorkloadId { namespace, name }, Kind::Service, run, scale)
    };
    let mut draft = Draft::new(Format::OpenFaas, field, places, triggers, workload);
    draft.text = Some(text.into());
    draft
}

fn run<'a>(function: Field<'a>, files: &mut EnvironmentFiles, places: &mut SourceMap<'a>) -> Run {
    let mut run = Run { port: WATCHDOG_PORT.try_into().ok(), ..Run::default() };
    let image = places
        .note("run.image", function.require("image"))
        .and_then(|field| field.parse(values::image));
    let is_tagged = |image: &str| image.rsplit('/').next().is_some_and(|last| last.contains(':'));
    run.image =
        image.map(|image| if is_tagged(&image) { image } else { format!("{image}:latest").into() });

    places.variables = environment(function, &mut run.env);
    for field in function.list("environment_file") {
        run.env.extend(files.variables(field));
    }

    run.secrets = places
        .note("run.secrets", function.find("secrets"))
        .map(Field::items)
        .unwrap_or_default()
        .into_iter()
        .filter_map(|name| name.parse(str::parse))
        .collect();
    run.secrets.sort();
    run.secrets.dedup();
    function.find("limits").inspect(|limits| warn_of_unknown_keys(*limits, &["cpu", "memory"]));
    let size = |key| function.find("limits")?.find(key).filter(|size| size.as_str() != Some(""));
    // faas-nomad takes bare numbers for megahertz and megabytes, and no function has 64 cores or 64 KiB.
    let in_unit = |text: &str, small: std::ops::Range<u32>, unit| match text.parse() {
        Ok(number) if small.contains(&number) => format!("{number}{unit}"),
        _ => text.to_owned(),
    };
    if let Some(millicores) = size("cpu")
        .and_then(|field| field.parse(|text| values::millicores(&in_unit(text, 64..u32::MAX, "m"))))
    {
        run.millicores = Some(millicores);
    }
    run.memory_bytes = size("memory")
        .and_then(|field| field.parse(|text| values::bytes(&in_unit(text, 1..1 << 16, "Mi"))));
    run.read_only = function.pick("readonly_root_filesystem", values::boolean) == Some(true);
    for key in ["requests", "registry_auth"] {
        function.find(key).into_iter().for_each(Field::leave_to_platform);
    }
    run.constraints = constraints(function, places);
    labels::others(function, &mut run);
    run
}

/// With those of the label `datacenters`, which early versions of faas-nomad read.
fn constraints<'a>(function: Field<'a>, places: &mut SourceMap<'a>) -> Box<[Constraint]> {
    let label = places.note("run.constraints", labels::entry(function, "labels", "datacenters"));
    let names = crate::labels::items(label.and_then(Field::as_str).unwrap_or_default());
    let datacenters = names.filter_map(|name| format!("datacenter == {name}").parse().ok());
    places.note("run.constraints", function.find("constraints"));
    let written = function.list("constraints").into_iter().filter_map(|field| {
        field
            .text()?
            .parse()
            .inspect_err(|_| field.known_as("this constraint", field).leave_to_platform())
            .ok()
    });
    written.chain(datacenters).collect()
}

/// Adds `environment` to `variables`, and returns its entries.
fn environment<'a>(parent: Field<'a>, variables: &mut BTreeMap<String, String>) -> Vec<Field<'a>> {
    let entries: Vec<_> = parent.find("environment").into_iter().flat_map(Field::entries).collect();
    variables.extend(entries.iter().filter_map(|entry| entry.as_variable()));
    entries
}

/// Each is parsed once, however many functions name it.
#[derive(Default)]
struct EnvironmentFiles {
    parsed: HashMap<String, BTreeMap<String, String>>,
    copied: usize,
}

impl EnvironmentFiles {
    fn variables(&mut self, field: Field<'_>) -> BTreeMap<String, String> {
        let (report, Some(path)) = (field.report(), field.text()) else { return BTreeMap::new() };
        let given = report
            .options
            .context
            .files
            .get(&*field.source().name)
            .and_then(|files| files.get(path));
        let (name, text) = match given
            .map_or(Err("it was not sent along"), |given| given.as_ref().map_err(String::as_str))
        {
            Ok(file) => file,
            Err(why) => {
                field.object(Diagnostic::error(
                    "unreadable-file",
                    "",
                    format!("`environment_file`: {why}"),
                ));
                return BTreeMap::new();
            }
        };
        self.copied += text.len();
        if self.copied > 2 * crate::SIZE_LIMIT {
            field.object(Diagnostic::error(
                "limit-exceeded",
                "",
                "the variables expand to more than 64 MiB",
            ));
            return BTreeMap::new();
        }
        let parse = |report: &Diagnostics<'_>| {
            let mut variables = BTreeMap::new();
            for document in yaml::parse(&report.source.text, report).iter().flatten() {
                let root = Field::root(document, report).foreign();
                root.require("environment");
                environment(root, &mut variables);
            }
            variables
        };
        self.parsed
            .entry(path.to_owned())
            .or_insert_with(|| report.beside(name, text, parse))
            .clone()
    }
}
