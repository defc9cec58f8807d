//! Nomad jobs. Each group of a service job is a workload.
//!
//! What Nomad itself refuses is the business of the lints. Whatever else is wrong is read leniently,
//! so a job that Nomad accepts has no error until Wakeline is asked to run it.

mod from_hcl;
mod from_json;
mod grammar;
mod job;
mod policy;
mod run;
mod tags;
mod variables;

use std::sync::Arc;
use std::time::Duration;

use wakeline_core::{
    Deadline, HostPattern, Kind, Pause, RolloutPolicy, Route, Run, Scale, Signal, Workload,
    WorkloadId,
};

pub(crate) use self::from_hcl::from_hcl;
pub(crate) use self::from_json::from_json;
pub(crate) use self::job::{Group, Job, JobKind, Merged, Nanos, Setting, blocks, label};
use self::run::Names;
pub(crate) use self::run::kill_timeout;
use crate::draft::{Draft, Format, Places};
use crate::field::Field;
use crate::triggers::Triggers;
use crate::values::{self, MOST_INSTANCES};

/// The key under which a block has its label.
const LABEL: &str = "";

pub(crate) fn read<'a>(jobs: &[Job<'a>], agents: &[Field<'a>], drafts: &mut Vec<Draft<'a>>) {
    for job in jobs {
        match job.block.find("type").filter(|_| job.kind != Some(JobKind::Service)) {
            Some(kind) => kind.known_as("a job that is no service", kind).needs_platform(),
            None => drafts.extend(job.groups.iter().filter_map(|group| draft(job, group, agents))),
        }
    }
}

fn draft<'a>(job: &Job<'a>, group: &Group<'a>, agents: &[Field<'a>]) -> Option<Draft<'a>> {
    let home = group.block.lenient();
    let name = home.get(LABEL).unwrap_or(home);
    let group_name = if name.is_unknown() { name.text()? } else { name.as_str()? };
    let text_of =
        |key| job.find(key).and_then(|it| it.lenient().text()).filter(|text| !text.is_empty());
    let id = text_of("id").or(label(job.block)).unwrap_or(group_name);
    let metas = group
        .tasks
        .iter()
        .take(1)
        .chain([&group.block])
        .filter_map(|block| block.find("meta"))
        .chain(job.find("meta"));
    let namespace = text_of("namespace").unwrap_or("default");
    let mut names =
        Names { job: id, group: group_name, namespace, port: None, metas: metas.collect() };

    let (mut places, mut matches, mut routed) = (Places::default(), Vec::new(), None::<Field<'a>>);
    for service in group.services().map(Field::lenient) {
        let Some((found, tag)) = tags::matches(service, &names) else { continue };
        if routed.get_or_insert(service).str_at("port") == service.str_at("port") {
            matches.extend(found);
            places.note("route", Some(tag));
        } else {
            tag.lacks(
                "unsupported",
                "a workload has one port, and this route is for a second",
                "give it a group of its own",
            );
        }
    }
    let service = routed.or(group.services().next());
    names.port =
        service.and_then(|it| it.str_at("port")).or_else(|| label(run::ports(group).next()?));

    let is_alone = job.groups.len() == 1 || job.is_piece;
    let adopt = if is_alone { format!("job/{id}") } else { format!("job/{id}/{group_name}") };
    let mut run = Run { adopt: adopt.parse().ok().filter(|_| !job.is_piece), ..Run::default() };
    run::read(job, group, service, &names, &mut run, &mut places);
    if !run.is_contained() && run.program.is_none() {
        home.needs_platform();
        return None;
    }
    if run.program.is_some() {
        let update = ["max_parallel", "canary", "auto_revert"]
            .map(|key| group.own("update").or(job.find("update"))?.find(key));
        let others = ["restart", "shutdown_delay"].map(|key| group.own(key));
        update.into_iter().chain(others).flatten().for_each(Field::leave_to_platform);
    }
    let mut triggers = Triggers::default();
    let scale = scale(group, agents, !matches.is_empty(), &mut places, &mut triggers);
    let rollout = rollout(&job.inherited(group, "update"), scale.max, &mut run);
    let route =
        (!matches.is_empty()).then(|| Route { matches, ..Route::new(HostPattern::Any, &run) });
    let id = WorkloadId {
        namespace: values::nearest_name(namespace),
        name: values::nearest_name(&if is_alone {
            id.to_owned()
        } else {
            format!("{id}-{group_name}")
        }),
    };
    let workload = Workload {
        needs: Vec::new(),
        groups: Vec::new(),
        function: None,
        id,
        kind: Kind::Service,
        run: Arc::new(run),
        route,
        scale,
        triggers: Vec::new(),
        rollout,
    };
    Some(Draft::new(Format::Nomad, home.known_as(home.key, name), places, triggers, workload))
}

fn scale<'a>(
    group: &Group<'a>,
    agents: &[Field<'a>],
    is_routed: bool,
    places: &mut Places<'a>,
    triggers: &mut Triggers<'a>,
) -> Scale {
    let scaling = group.own("scaling").map(Field::lenient);
    // The lints report a value that is no count, so this only says when one is unknown or too large.
    let size = |field: Option<Field<'a>>| {
        let size = values::integer(
            field.filter(|it| it.as_str().is_some() || it.is_unknown())?.lenient().text()?,
        )
        .ok()?;
        if size > MOST_INSTANCES.into() {
            field?.lenient().lacks(
                "unsupported",
                format!("Wakeline runs at most {MOST_INSTANCES} instances of a workload"),
                "lower it",
            );
        }
        Some(size.clamp(0, MOST_INSTANCES.into()) as u32)
    };
    let least = size(places.note("scale.min", scaling.and_then(|it| it.find("min"))));
    let count = size(group.own("count")).or(least).unwrap_or(1);
    let Some(scaling) = scaling else {
        return Scale {
            min: count,
            max: count.max(1),
            pause: (count == 0).then_some(Pause::At(0)),
            ..Scale::default()
        };
    };
    let min = least.unwrap_or(count);
    let max = size(places.note("scale.max", scaling.find("max"))).unwrap_or(count);
    let mut scale = Scale { min, max: max.max(min).max(1), ..Scale::default() };
    scale.initial = Some(count.min(scale.max)).filter(|count| *count > min);

    let policy = scaling.find("policy").filter(|policy| policy.entries().next().is_some());
    match policy {
        Some(policy) => policy::read(policy, agents, &mut scale, triggers),
        // Someone scales it by hand.
        None if !is_routed => scale.pause = Some(Pause::Here),
        None => {}
    }
    if scaling.pick("enabled", values::boolean) == Some(false) || max == 0 {
        scale.pause = Some(if max == 0 { Pause::At(0) } else { Pause::Here });
    }
    scale.always_awake = scale.min > 0 && policy.is_some();
    // A policy has no idle time of its own, and what it does not measure needs one.
    if policy.is_some()
        && !is_routed
        && triggers.signals().all(|it| !matches!(it, Signal::Resource { .. }))
    {
        scale.idle = Duration::ZERO;
    }
    scale
}

fn rollout(update: &Merged<'_>, max: u32, run: &mut Run) -> RolloutPolicy {
    let duration = |key, default| update.duration(key, default).filter(|it| it.value >= Nanos(0));
    let mut rollout = RolloutPolicy::for_max(max);
    rollout.settle =
        duration("min_healthy_time", 10).map_or(rollout.settle, |it| it.value.to_duration());
    let healthy = duration("healthy_deadline", 300).map(|it| it.value.to_duration());
    run.start_timeout = healthy.filter(|limit| !limit.is_zero()).unwrap_or(run.start_timeout);
    if let Some(deadline) = duration("progress_deadline", 600).filter(|it| it.field.is_some()) {
        rollout.deadline = Deadline::of(deadline.value.to_duration());
    }
    rollout
}
