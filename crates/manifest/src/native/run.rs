//! `run:`

use std::path::PathBuf;

use wakeline_core::{Objection, Program, Run};

use super::keys;
use crate::draft::Places;
use crate::field::Field;
use crate::tree::Value;
use crate::values;

pub(super) const KEYS: &[&str] = &[
    "command",
    "image",
    "args",
    "adopt",
    "dir",
    "env",
    "envFile",
    "port",
    "cpu",
    "memory",
    "readOnly",
    "constraints",
    "secrets",
    "ready",
    "busy",
    "startTimeout",
    "stopTimeout",
    "timeout",
];
/// At least one of them is needed.
pub(super) const PROGRAMS: &[&str] = &["command", "image", "adopt"];

pub(super) fn read<'a>(workload: Field<'a>, places: &mut Places<'a>) -> Run {
    let base = &workload.source().dir;
    let Some(field) = workload.require("run") else { return Run::default() };
    let field = field.with_keys(keys(KEYS, &[]));
    if PROGRAMS.iter().all(|key| field.get(key).is_none()) {
        field.require("command");
    }
    let mut run = field
        .get("command")
        .map_or_else(Run::default, |command| Run::new(program(command), base.clone()));
    run.image = field.read("image", values::image);
    run.args =
        field.list("args").into_iter().filter_map(Field::verbatim).map(str::to_owned).collect();
    run.adopt = field.read("adopt", str::parse);

    let path = |text: &str| match text {
        "" => Err("expected a path"),
        _ => Ok(base.join(text).components().collect::<PathBuf>()),
    };
    field.set(&mut run.dir, "dir", path);
    run.env_file = field.read("envFile", path);
    for entry in field.get("env").into_iter().flat_map(Field::entries) {
        variable(entry, &mut run);
        places.variables.push(entry);
    }
    field.set(&mut run.read_only, "readOnly", values::boolean);
    run.secrets = super::names(field, "secrets");
    run.constraints =
        field.list("constraints").into_iter().filter_map(|it| it.parse(str::parse)).collect();
    run.timeout = field.read("timeout", values::positive_duration);
    describe(field, &mut run);
    run
}

/// The settings that can be said of an instance that is adopted.
pub(super) fn describe(field: Field<'_>, run: &mut Run) {
    run.port = field.read("port", values::port).or(run.port);
    run.millicores = field.read("cpu", values::millicores).or(run.millicores);
    run.memory_bytes = field.read("memory", values::bytes).or(run.memory_bytes);
    run.ready = field.read("ready", values::request_path).or(run.ready.take());
    run.busy = field.read("busy", values::request_path);
    field.set(&mut run.start_timeout, "startTimeout", values::positive_duration);
    field.set(&mut run.stop_timeout, "stopTimeout", values::duration);
}

fn program(field: Field<'_>) -> Program {
    let mut words: Vec<_> =
        field.items().into_iter().map(|word| word.verbatim().unwrap_or("?").to_owned()).collect();
    if words.first().is_none_or(|program| program.trim().is_empty())
        && !matches!(field.value(), Value::Map(_))
    {
        field.invalid("expected a program and its arguments as a list, or one line for sh");
    }
    match field.value() {
        Value::Scalar(_) => Program::Shell(words.pop().unwrap_or_default()),
        _ => Program::Command(words),
    }
}

fn variable(field: Field<'_>, run: &mut Run) -> Option<()> {
    let problem = match field.key {
        "PORT" if !run.is_contained() => {
            Some(("PORT is set by Wakeline", "to fix the port, write it as run.port"))
        }
        name if !values::is_variable_name(name) => {
            Some(("this is not the name of a variable", "write `NAME: value`"))
        }
        _ => None,
    };
    if let Some((message, help)) = problem {
        field.object_to_key(Objection::error("invalid-value", "", message).help(help));
    }
    match (field.get("secret"), field.children().count()) {
        (Some(secret), 1) => {
            run.secret_env.insert(field.key.to_owned(), secret.parse(str::parse)?).map(drop)
        }
        _ => run.env.insert(field.key.to_owned(), field.verbatim()?.to_owned()).map(drop),
    }
}
