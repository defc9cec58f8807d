//! Nomad jobs. Each group of a service job is a workload.
//!
//! What Nomad itself refuses is the business of the lints. Whatever else is wrong is read leniently,
//! so a job that Nomad accepts has no error until Wakeline is asked to run it.

mod from_hcl;
mod from_json;
mod grammar;
mod job;
mod nanos;
mod policy;
mod run;
mod tagged;
mod tags;
mod variables;

use std::time::Duration;

use wakeline_model::{
    Deadline, HostPattern, Kind, Pause, RolloutPolicy, Route, Run, Scale, Signal, Workload,
    WorkloadId,
};

pub(crate) use self::from_hcl::from_hcl;
pub(crate) use self::from_json::from_json;
pub(crate) use self::job::{Group, Job, JobKind, Merged, Setting, blocks, label};
pub(crate) use self::nanos::Nanos;
use self::run::Names;
pub(crate) use self::run::kill_timeout;
pub(crate) use self::tagged::Tagged;
use crate::draft::{Draft, Format, SourceMap};
use crate::field::Field;
use crate::lints::sleep_loses_data;
use crate::triggers::Triggers;
use crate::values::{self, MAX_INSTANCES};
use crate::{JobFile, native};

/// The key under which a block has its label.
const LABEL: &str = "";
/// The Nomad engine describes a job in the API's form, with the groups that have opted in under this key.
const LIVE: &str = "x-wakeline";

pub(crate) fn read<'a>(
    jobs: &[Job<'a>],
    tagged: &'a [Vec<Tagged>],
    agents: &[Field<'a>],
    drafts: &mut Vec<Draft<'a>>,
) -> Vec<JobFile> {
    let mut files = Vec::new();
    for (job, tagged) in jobs.iter().zip(tagged) {
        if let Some(kind) = job.block.find("type").filter(|_| job.kind != Some(JobKind::Service)) {
            kind.known_as("a job that is no service", kind).needs_platform();
            continue;
        }
        let report = job.block.report();
        let mut scaled_groups = Vec::new();
        let mut with_tags = Vec::new();
        for (group, tagged) in job.groups.iter().zip(tagged) {
            let name = label(group.block);
            let is_listed = |all: Field<'_>| all.items().iter().any(|item| item.as_str() == name);
            let settings = match tagged {
                _ if !job.adopted_groups.is_none_or(is_listed) => continue,
                Tagged::Declined => continue,
                Tagged::No => None,
                Tagged::Settings(node) => Some(Field::root(node, report)),
            };
            let is_scaled = settings.is_some() || group.own("scaling").is_some();
            scaled_groups.extend(name.filter(|_| is_scaled).map(str::to_owned));
            let draft = draft(job, group, settings, agents);
            with_tags
                .extend(draft.as_ref().zip(settings).map(|(draft, _)| draft.workload.id.clone()));
            drafts.extend(draft);
        }
        files.extend((!job.is_piece).then(|| JobFile {
            source: report.index,
            place: job.block.key_place(),
            variables: report.given_variables.borrow().clone().into(),
            scaled_groups,
            tagged: with_tags,
        }));
    }
    files
}

fn draft<'a>(
    job: &Job<'a>,
    group: &Group<'a>,
    settings: Option<Field<'a>>,
    agents: &[Field<'a>],
) -> Option<Draft<'a>> {
    let home = group.block.lenient();
    let name = home.get(LABEL).unwrap_or(home);
    let group_name = if name.is_unknown() { name.text()? } else { name.as_str()? };
    let text_of = |key| {
        job.find(key).and_then(|field| field.lenient().text()).filter(|text| !text.is_empty())
    };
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

    let mut places = SourceMap::default();
    let mut matches = Vec::new();
    let mut routed = None::<Field<'a>>;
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
    let is_ours = |tag: &Field<'_>| tag.as_str().is_some_and(|tag| tag.starts_with(tagged::PREFIX));
    let with_our_tags = group.services().find(|service| tagged::tags(*service).iter().any(is_ours));
    let service = routed.or(with_our_tags).or(group.services().next());
    names.port = service
        .and_then(|service| service.str_at("port"))
        .or_else(|| label(run::ports(group).next()?));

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
    let id = WorkloadId {
        namespace: values::nearest_name(namespace),
        name: values::nearest_name(&if is_alone {
            id.to_owned()
        } else {
            format!("{id}-{group_name}")
        }),
    };
    let mut rollout = rollout(&job.inherited(group, "update"), &mut run);
    settings.inspect(|settings| native::overlay::run(*settings, &mut run));
    let mut route = routed.map(|_| Route { matches, ..Route::new(HostPattern::Any, &run) });
    if let Some(settings) = settings {
        route = native::overlay::route(settings, &id.name, &run, route, names.port.is_some());
    }
    if let Some(route) = route.as_mut().filter(|_| group.services().any(tags::is_guarded)) {
        let unwritten = route.matches.iter_mut().filter(|rule| rule.is_local);
        unwritten.for_each(|rule| rule.hosts.clear());
    }
    let disk = group.own("ephemeral_disk");
    let keeps_data =
        |key| disk?.find(key).filter(|flag| flag.as_str().map(values::boolean) == Some(Ok(true)));
    places.note(sleep_loses_data::PLACE, keeps_data("sticky").or(keeps_data("migrate")));

    let mut triggers = Triggers::default();
    let reading = Reading {
        agents,
        names: &names,
        is_routed: route.is_some(),
        is_tagged: settings.is_some(),
        is_meant_to_sleep: settings.is_some_and(|settings| settings.find("scale.idle").is_some()),
    };
    let scale = scale(group, &reading, &mut places, &mut triggers);
    let mut workload = Workload { route, ..Workload::new(id, Kind::Service, run, scale) };
    settings.inspect(|settings| native::overlay::rest(*settings, &mut workload, &mut triggers));
    rollout.surge = RolloutPolicy::for_max(workload.scale.max).surge;
    workload.rollout = rollout;
    places.overlay = settings;
    Some(Draft::new(Format::Nomad, home.known_as(home.key, name), places, triggers, workload))
}

/// What a group's `scaling` block is read with.
struct Reading<'r, 'a> {
    /// The autoscaler's configurations, which alone say where a source is.
    agents: &'r [Field<'a>],
    names: &'r Names<'a>,
    is_routed: bool,
    is_tagged: bool,
    is_meant_to_sleep: bool,
}

fn scale<'a>(
    group: &Group<'a>,
    reading: &Reading<'_, 'a>,
    places: &mut SourceMap<'a>,
    triggers: &mut Triggers<'a>,
) -> Scale {
    let Reading { is_routed, is_tagged, .. } = *reading;
    let scaling = group.own("scaling").map(Field::lenient);
    // The lints report a value that is no count, so this only says when one is unknown or too large.
    let size = |field: Option<Field<'a>>| {
        let size = values::integer(
            field
                .filter(|field| field.as_str().is_some() || field.is_unknown())?
                .lenient()
                .text()?,
        )
        .ok()?;
        if size > MAX_INSTANCES.into() {
            field?.lenient().lacks(
                "unsupported",
                format!("Wakeline runs at most {MAX_INSTANCES} instances of a workload"),
                "lower it",
            );
        }
        Some(size.clamp(0, MAX_INSTANCES.into()) as u32)
    };
    let least = size(places.note("scale.min", scaling.and_then(|scaling| scaling.find("min"))));
    let count = size(group.own("count")).or(least).unwrap_or(1);
    let on_nomad = group.block.report().is_for_nomad();
    let Some(scaling) = scaling else {
        // Nothing asks for it to be scaled, so its count stays its owner's.
        if on_nomad && !is_tagged {
            return Scale { max: MAX_INSTANCES, pause: Some(Pause::Here), ..Scale::default() };
        }
        return Scale {
            min: if is_tagged { 0 } else { count },
            max: count.max(1),
            pause: (count == 0 && !is_tagged).then_some(Pause::At(0)),
            ..Scale::default()
        };
    };
    let min = least.unwrap_or(count);
    let max = size(places.note("scale.max", scaling.find("max"))).unwrap_or(count);
    let mut scale = Scale { min, max: max.max(min).max(1), ..Scale::default() };
    scale.initial = Some(count.min(scale.max)).filter(|count| *count > min);

    // Tags take over from a policy that is switched off.
    let is_off = scaling.pick("enabled", values::boolean) == Some(false);
    let policy = scaling
        .find("policy")
        .filter(|policy| policy.entries().next().is_some() && !(is_off && is_tagged));
    match policy {
        Some(policy) => policy::read(policy, reading, &mut scale, triggers),
        // Someone scales it by hand.
        None if !is_routed && !is_tagged => scale.pause = Some(Pause::Here),
        None => {}
    }
    if (is_off && !is_tagged) || max == 0 {
        scale.pause = Some(if max == 0 { Pause::At(0) } else { Pause::Here });
    }
    // The block's `min` still binds it there, and `status` then says that it forbids sleep.
    if on_nomad && reading.is_meant_to_sleep {
        scale.min = 0;
    }
    scale.always_awake = scale.min > 0 && policy.is_some();
    // A policy has no idle time of its own, and what it does not measure needs one.
    if policy.is_some()
        && !is_routed
        && triggers.signals().all(|signal| !matches!(signal, Signal::Resource { .. }))
    {
        scale.idle = Duration::ZERO;
    }
    scale
}

fn rollout(update: &Merged<'_>, run: &mut Run) -> RolloutPolicy {
    let duration =
        |key, default| update.duration(key, default).filter(|setting| setting.value >= Nanos(0));
    let mut rollout = RolloutPolicy::for_max(1);
    rollout.settle = duration("min_healthy_time", 10)
        .map_or(rollout.settle, |setting| setting.value.to_duration());
    let healthy = duration("healthy_deadline", 300).map(|setting| setting.value.to_duration());
    run.start_timeout = healthy.filter(|limit| !limit.is_zero()).unwrap_or(run.start_timeout);
    if let Some(deadline) =
        duration("progress_deadline", 600).filter(|setting| setting.field.is_some())
    {
        rollout.deadline = Deadline::of(deadline.value.to_duration());
    }
    rollout
}
