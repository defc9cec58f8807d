//! What a group's tasks say about running an instance.

use std::num::{NonZeroU32, NonZeroU64};

use wakeline_model::{Program, Run};

use super::Nanos;
use super::job::{Group, Job, Merged, blocks, label};
use crate::draft::SourceMap;
use crate::field::Field;
use crate::values;

/// Nomad's defaults for a task.
const MEGAHERTZ: u32 = 100;
const MEGABYTES: u32 = 300;
const KILL_SECONDS: i128 = 5;

/// The run-time variables whose values the file tells.
pub(super) struct Names<'a> {
    pub(super) job: &'a str,
    pub(super) group: &'a str,
    pub(super) namespace: &'a str,
    /// The one that becomes `$PORT`.
    pub(super) port: Option<&'a str>,
    /// The innermost first.
    pub(super) metas: Vec<Field<'a>>,
}

impl Names<'_> {
    fn value(&self, name: &str) -> Option<&str> {
        let of_port = |prefix| self.port.is_some() && name.strip_prefix(prefix) == self.port;
        Some(match name {
            "NOMAD_JOB_NAME" | "NOMAD_JOB_ID" | "JOB" => self.job,
            "NOMAD_GROUP_NAME" | "TASKGROUP" => self.group,
            "NOMAD_NAMESPACE" => self.namespace,
            _ if of_port("NOMAD_PORT_") || of_port("NOMAD_HOST_PORT_") => "${PORT}",
            _ if of_port("NOMAD_IP_") => "127.0.0.1",
            _ if of_port("NOMAD_ADDR_") => "127.0.0.1:${PORT}",
            _ => {
                let key = name.strip_prefix("NOMAD_META_")?;
                self.metas
                    .iter()
                    .find_map(|meta| meta.get(key)?.as_str())
                    .filter(|value| value.len() <= 256)?
            }
        })
    }

    /// Any other `${NAME}` stays.
    pub(super) fn fill(&self, text: &str) -> String {
        let mut pieces = text.split("${");
        let first = pieces.next().unwrap_or_default().to_owned();
        pieces.fold(first, |filled, piece| {
            match piece.split_once('}').and_then(|(name, rest)| {
                Some((self.value(name).filter(|value| !value.contains('\0'))?, rest))
            }) {
                Some((value, rest)) => filled + value + rest,
                None => filled + "${" + piece,
            }
        })
    }
}

/// The `port` blocks of the group and, in the older place, of its tasks.
pub(super) fn ports<'a>(group: &Group<'a>) -> impl Iterator<Item = Field<'a>> {
    let parents = [group.block]
        .into_iter()
        .chain(group.tasks.iter().filter_map(|task| task.find("resources")));
    parents.flat_map(|parent| blocks(parent, "network")).flat_map(|network| blocks(network, "port"))
}

pub(crate) fn kill_timeout(task: Field<'_>) -> Option<super::Setting<'_, Nanos>> {
    let mut timeout = Merged::of(task, [Some(task)]).duration("kill_timeout", KILL_SECONDS)?;
    if timeout.value == Nanos(0) {
        timeout.value = Nanos::seconds(KILL_SECONDS);
    }
    Some(timeout)
}

/// Of a group that is adopted, only what scaling needs, unless it has a command that could be run here.
pub(super) fn read<'a>(
    job: &Job<'a>,
    group: &Group<'a>,
    service: Option<Field<'a>>,
    names: &Names<'a>,
    run: &mut Run,
    places: &mut SourceMap<'a>,
) {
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
            .unwrap_or(MEGAHERTZ)
    });
    run.millicores = millicores.try_into().ok().and_then(NonZeroU32::new);
    run.memory_bytes = NonZeroU64::new(
        each(&|task| written(task, "memory").unwrap_or(MEGABYTES)).saturating_mul(1 << 20),
    );
    let timeouts = group.tasks.iter().filter_map(|task| kill_timeout(task.lenient()));
    run.stop_timeout =
        timeouts.map(|timeout| timeout.value.to_duration()).max().unwrap_or(run.stop_timeout);

    let port = ports(group).find(|port| label(*port) == names.port);
    run.port = ["to", "static"].into_iter().find_map(|key| values::port(port?.str_at(key)?).ok());
    let check = service
        .into_iter()
        .flat_map(|service| blocks(service, "check"))
        .find(|check| check.str_at("type") == Some("http"))
        // Any other is more than a path can say. The Nomad engine runs it as it is.
        .filter(|check| {
            check.str_at("port").is_none_or(|port| port.is_empty() || Some(port) == names.port)
                && check.str_at("protocol") != Some("https")
                && check.find("header").is_none()
        });
    run.ready = check.and_then(|check| values::request_path(check.str_at("path")?).ok());

    let [task] = group.tasks[..] else { return };
    if task.report().is_for_nomad() && !job.is_piece {
        return;
    }
    let task = task.lenient();
    let is_process = matches!(task.str_at("driver"), Some("raw_exec" | "exec"));
    match task.find("config.command").filter(|_| is_process) {
        Some(command) => {
            let words = [command]
                .into_iter()
                .chain(task.list("config.args"))
                .filter_map(|word| Some(filled(word, word.verbatim()?, names)));
            run.program = Some(Program::Command(words.collect()))
                .filter(|_| command.as_str().is_some_and(|text| !text.trim().is_empty()));
            let dir = task.source().dir.join(task.str_at("config.work_dir").unwrap_or_default());
            run.dir = run.program.as_ref().map(|_| dir.components().collect()).unwrap_or_default();
            places.note("run.command", Some(command));
            run.env.extend(
                names
                    .port
                    .map(|port| (format!("NOMAD_PORT_{port}"), "$PORT".to_owned()))
                    .filter(|pair| values::is_variable_name(&pair.0)),
            );
        }
        None if job.is_piece => {
            run.image = places
                .note("run.image", task.find("config.image"))
                .and_then(|image| image.parse(values::image))
        }
        None => return,
    }
    for entry in task.find("env").into_iter().flat_map(Field::entries) {
        run.env
            .extend(entry.as_variable().map(|(name, value)| (name, filled(entry, &value, names))));
    }
    for field in task.children() {
        match field.key {
            "template" | "artifact" | "volume_mount" | "vault" | "secret" => field.needs_platform(),
            "user" | "kill_signal" | "shutdown_delay"
                if !matches!(field.as_str(), Some("" | "0")) =>
            {
                field.leave_to_platform()
            }
            _ => {}
        }
    }
}

fn filled(field: Field<'_>, text: &str, names: &Names<'_>) -> String {
    let text = names.fill(text);
    if ["${NOMAD_", "${attr.", "${node.", "${meta."].iter().any(|prefix| text.contains(prefix)) {
        field.known_as("a variable that Nomad fills in", field).leave_to_platform();
    }
    text
}
