//! Reads what a group's tasks say about running an instance.

use std::num::{NonZeroU32, NonZeroU64};

use wakeline_model::{Program, Run};

use super::job::{Group, Job, MergedBlock, Setting, blocks, label};
use super::nanos::Nanos;
use crate::draft::SourceMap;
use crate::syntax::field::Field;
use crate::syntax::values;

/// Nomad's defaults for a task.
const DEFAULT_MEGAHERTZ: u32 = 100;
const DEFAULT_MEGABYTES: u32 = 300;
const DEFAULT_KILL_SECONDS: i128 = 5;
/// The prefix of each variable that ends in a port's label, and its value for a local process.
const PORT_VARIABLES: [(&str, &str); 4] = [
    ("NOMAD_PORT_", "${PORT}"),
    ("NOMAD_HOST_PORT_", "${PORT}"),
    ("NOMAD_IP_", "127.0.0.1"),
    ("NOMAD_ADDR_", "127.0.0.1:${PORT}"),
];

/// The run-time variables whose values are known from the file.
pub(super) struct RuntimeVars<'a> {
    pub(super) job: &'a str,
    pub(super) group: &'a str,
    pub(super) namespace: &'a str,
    /// The label of the port that becomes `$PORT`.
    pub(super) port: Option<&'a str>,
    /// The `meta` blocks, innermost first.
    pub(super) metas: Vec<Field<'a>>,
}

impl RuntimeVars<'_> {
    fn value(&self, name: &str) -> Option<&str> {
        let of_port = |prefix| self.port.is_some() && name.strip_prefix(prefix) == self.port;
        match name {
            "NOMAD_JOB_NAME" | "NOMAD_JOB_ID" | "JOB" => return Some(self.job),
            "NOMAD_GROUP_NAME" | "TASKGROUP" => return Some(self.group),
            "NOMAD_NAMESPACE" => return Some(self.namespace),
            _ => {}
        }
        if let Some((_, value)) = PORT_VARIABLES.iter().find(|(prefix, _)| of_port(*prefix)) {
            return Some(value);
        }
        let key = name.strip_prefix("NOMAD_META_")?;
        self.metas
            .iter()
            .find_map(|meta| meta.get(key)?.as_str())
            .filter(|value| value.len() <= 256)
    }

    /// Fills in the variables that are known. Any other `${NAME}` stays as it is.
    pub(super) fn fill(&self, text: &str) -> String {
        let mut parts = text.split("${");
        let first = parts.next().unwrap_or_default().to_owned();
        parts.fold(first, |filled, piece| {
            match piece.split_once('}').and_then(|(name, rest)| {
                Some((self.value(name).filter(|value| !value.contains('\0'))?, rest))
            }) {
                Some((value, rest)) => filled + value + rest,
                None => filled + "${" + piece,
            }
        })
    }
}

/// Returns the `port` blocks of the group and, in the older syntax, of its tasks.
pub(super) fn ports<'a>(group: &Group<'a>) -> impl Iterator<Item = Field<'a>> {
    let parents = [group.block]
        .into_iter()
        .chain(group.tasks.iter().filter_map(|task| task.find("resources")));
    parents.flat_map(|parent| blocks(parent, "network")).flat_map(|network| blocks(network, "port"))
}

pub(crate) fn kill_timeout(task: Field<'_>) -> Option<Setting<'_, Nanos>> {
    let mut timeout =
        MergedBlock::of(task, [Some(task)]).duration("kill_timeout", DEFAULT_KILL_SECONDS)?;
    if timeout.value == Nanos(0) {
        timeout.value = Nanos::seconds(DEFAULT_KILL_SECONDS);
    }
    Some(timeout)
}

/// Fills in `run`. Of an adopted group it reads only what scaling needs, unless the group has a
/// command that could be run here.
pub(super) fn read<'a>(
    job: &Job<'a>,
    group: &Group<'a>,
    service: Option<Field<'a>>,
    vars: &RuntimeVars<'a>,
    run: &mut Run,
    source_map: &mut SourceMap<'a>,
) {
    read_resources(group, run);
    let timeouts = group.tasks.iter().filter_map(|task| kill_timeout(task.lenient()));
    run.stop_timeout =
        timeouts.map(|timeout| timeout.value.to_duration()).max().unwrap_or(run.stop_timeout);

    let port = ports(group).find(|port| label(*port) == vars.port);
    run.port = ["to", "static"].into_iter().find_map(|key| values::port(port?.str_at(key)?).ok());
    let check = service
        .into_iter()
        .flat_map(|service| blocks(service, "check"))
        .find(|check| check.str_at("type") == Some("http"))
        // Any other check needs more than a path. The Nomad engine runs that one as it is.
        .filter(|check| {
            check.str_at("port").is_none_or(|port| port.is_empty() || Some(port) == vars.port)
                && check.str_at("protocol") != Some("https")
                && check.find("header").is_none()
        });
    run.ready = check.and_then(|check| values::request_path(check.str_at("path")?).ok());

    let [task] = group.tasks[..] else { return };
    if task.diagnostics().is_for_nomad() && !job.is_fragment {
        return;
    }
    let task = task.lenient();
    read_task(job, task, vars, run, source_map);
}

fn read_resources<'a>(group: &Group<'a>, run: &mut Run) {
    let each = |size: &dyn Fn(Field<'a>) -> u32| {
        group.tasks.iter().map(|task| u64::from(size(task.lenient()))).sum::<u64>()
    };
    let written = |task: Field<'a>, key| {
        task.find("resources")?.pick(key, values::natural).filter(|size| *size > 0)
    };
    // A megahertz counts as a thousandth of a core.
    let millicores = each(&|task| {
        written(task, "cores")
            .map(|cores| cores.saturating_mul(1000))
            .or(written(task, "cpu"))
            .unwrap_or(DEFAULT_MEGAHERTZ)
    });
    run.millicores = millicores.try_into().ok().and_then(NonZeroU32::new);
    run.memory_bytes = NonZeroU64::new(
        each(&|task| written(task, "memory").unwrap_or(DEFAULT_MEGABYTES)).saturating_mul(1 << 20),
    );
}

fn read_task<'a>(
    job: &Job<'a>,
    task: Field<'a>,
    vars: &RuntimeVars<'a>,
    run: &mut Run,
    source_map: &mut SourceMap<'a>,
) {
    let is_process = matches!(task.str_at("driver"), Some("raw_exec" | "exec"));
    let command = if is_process { task.find("config.command") } else { None };
    match command {
        Some(command) => {
            let words = [command]
                .into_iter()
                .chain(task.list("config.args"))
                .filter_map(|word| Some(filled(word, word.verbatim()?, vars)))
                .collect();
            if command.as_str().is_some_and(|text| !text.trim().is_empty()) {
                run.program = Some(Program::Command(words));
            }
            let dir = task.source().dir.join(task.str_at("config.work_dir").unwrap_or_default());
            run.dir = run.program.as_ref().map(|_| dir.components().collect()).unwrap_or_default();
            source_map.record("run.command", Some(command));
            run.env.extend(
                vars.port
                    .map(|port| (format!("NOMAD_PORT_{port}"), "$PORT".to_owned()))
                    .filter(|pair| values::is_variable_name(&pair.0)),
            );
        }
        None if job.is_fragment => {
            run.image = source_map
                .record("run.image", task.find("config.image"))
                .and_then(|image| image.parse(values::image))
        }
        None => return,
    }
    for entry in task.find("env").into_iter().flat_map(Field::entries) {
        run.env
            .extend(entry.as_variable().map(|(name, value)| (name, filled(entry, &value, vars))));
    }
    for field in task.children() {
        match field.key {
            "template" | "artifact" | "volume_mount" | "vault" | "secret" => {
                field.report_essential_left_out()
            }
            "user" | "kill_signal" | "shutdown_delay"
                if !matches!(field.as_str(), Some("" | "0")) =>
            {
                field.report_left_out()
            }
            _ => {}
        }
    }
}

fn filled(field: Field<'_>, text: &str, vars: &RuntimeVars<'_>) -> String {
    let text = vars.fill(text);
    if ["${NOMAD_", "${attr.", "${node.", "${meta."].iter().any(|prefix| text.contains(prefix)) {
        field.known_as("a variable that Nomad fills in", field).report_left_out();
    }
    text
}
