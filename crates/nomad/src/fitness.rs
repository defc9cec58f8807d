//! What stands in the way of running a workload on Nomad.

use std::time::Duration;

use wakeline_core::{Human, Kind, Objection, Sleep, Workload};
use wakeline_io::environment;

use crate::job::{Group, Job, WORKLOAD};
use crate::names::{self, JobKey, Namespaces};
use crate::reach::Reach;
use crate::world::{World, group_of};

/// A client's `max_kill_timeout`, unless it is configured.
const USUAL_LONGEST_STOP: Duration = Duration::from_secs(30);

pub(crate) fn objections(
    world: &World,
    workload: &Workload,
    namespaces: &Namespaces,
) -> Vec<Objection> {
    let Workload { id, run, scale, .. } = workload;
    if world
        .watches
        .get(id)
        .is_some_and(|before| !before.is_parting && before.workload().run.adopt != run.adopt)
    {
        return vec![Objection::adoption_changed(id)];
    }
    if let (Some(adoptee), None) = (&run.adopt, names::adopted(workload)) {
        let objection = Objection::error(
            "cannot-run",
            "run.adopt",
            format!("the nomad engine cannot adopt {adoptee}"),
        );
        return vec![objection.help("write job/ID, or job/ID/GROUP")];
    }
    let key = world.locate(workload, namespaces);
    let job = world.jobs.get(&key).map(|entry| &*entry.job);
    let mut all = Vec::from_iter(obstacle(workload, &key, job, &namespaces.home));
    if scale.sleep == Sleep::Freeze {
        all.push(Objection::warning(
            "not-applicable",
            "scale.sleep",
            "Nomad cannot freeze an allocation, so it is stopped",
        ));
    }
    if run.adopt.is_none() {
        all.extend(environment::objection(run));
        all.extend(environment::database_without_volume(workload));
        if run.image.is_none() {
            all.extend(environment::ignored_without_container(run));
        }
        if run.stop_timeout > USUAL_LONGEST_STOP {
            let message = format!(
                "Nomad's clients allow at most {}, unless their max_kill_timeout is raised",
                Human(USUAL_LONGEST_STOP)
            );
            all.push(Objection::warning(
                "kill-timeout-above-client-cap",
                "run.stopTimeout",
                message,
            ));
        }
        return all;
    }
    all.extend(environment::ignored_by_adoption(run, "job"));
    if let Some((job, group)) = job.and_then(|job| Some((job, group_of(workload, job)?))) {
        all.extend(misgivings(workload, group));
        all.extend(world.adopters(&key, job, group).find(|it| it.workload().id != *id).map(
            |other| {
                let message = format!(
                    "{} adopts this group of {key} already, from {}",
                    other.workload().id,
                    other.definition.origin
                );
                Objection::error("two-scalers", "run.adopt", message)
            },
        ));
    }
    all
}

/// Why there can be no instance, as long as `job` is what it is.
pub(crate) fn obstacle(
    workload: &Workload,
    key: &JobKey,
    job: Option<&Job>,
    home: &str,
) -> Option<Objection> {
    let cannot_run = |message: String, help: &str| {
        Some(Objection::error("cannot-run", "run.adopt", message).help(help))
    };
    let Some((_, group)) = names::adopted(workload) else {
        let is_taken = job.is_some_and(|job| job.owner(home).as_ref() != Some(&workload.id));
        let objection = Objection::error(
            "name-taken",
            "",
            format!("Nomad has a {key} that Wakeline did not make"),
        );
        return is_taken.then(|| objection.help("adopt it, purge it, or choose another name"));
    };
    let Some(job) = job else {
        return Some(Objection::warning("missing-job", "run.adopt", format!("Nomad has no {key}")));
    };
    let needs_input = |job: &Job| {
        job.parameterized_job
            .as_ref()
            .is_none_or(|it| it.payload == "required" || !it.meta_required.is_empty())
    };
    match (workload.kind, group) {
        _ if job.meta.contains_key(WORKLOAD) => {
            cannot_run(format!("{key} was made by Wakeline"), "change its own workload")
        }
        (Kind::Job, _) if needs_input(job) || job.task_groups.len() != 1 => cannot_run(
            format!("{key} cannot be dispatched as it is"),
            "it must be parameterized, with one group and no required payload or meta",
        ),
        (Kind::Job, _) => None,
        _ if job.r#type != "service" => cannot_run(
            format!("{key} is no service"),
            "a parameterized job can be adopted with `kind: job`",
        ),
        _ if job.group(group).is_some() => None,
        (_, None) => cannot_run(format!("{key} has several groups"), "write job/ID/GROUP"),
        (_, Some(group)) => Some(Objection::warning(
            "missing-job",
            "run.adopt",
            format!("{key} has no group {group}"),
        )),
    }
}

/// What `status` goes on saying, since the job may change at any time.
pub(crate) fn misgivings(workload: &Workload, group: &Group) -> Vec<Objection> {
    let Workload { run, route, scale, .. } = workload;
    let (mut all, (min, max)) = (Vec::new(), group.allowed().into_inner());
    if min > scale.min {
        let effect = if scale.min == 0 {
            "forbids sleep".to_owned()
        } else {
            format!("keeps it above {}", scale.min)
        };
        let message = format!("the job's scaling block has min = {min}, which {effect}");
        all.push(Objection::warning("scaling-block-forbids", "scale.min", message));
    }
    if max < scale.max && max > 0 {
        let message =
            format!("the job's scaling block has max = {max}, which keeps it below {}", scale.max);
        all.push(Objection::warning("scaling-block-forbids", "scale.max", message));
    }
    if route.is_some() && run.adopt.is_some() && Reach::of(group, run.port).port.is_none() {
        let message = match group.services().find(|service| service.connect.is_some()) {
            Some(service) => format!(
                "the service {} is only in Connect's mesh, where the gateway cannot reach it",
                service.name
            ),
            None => "the group has no port on its host that the gateway can reach".to_owned(),
        };
        let help = "give it a `port` in its `network` block, or write `route: false`";
        all.push(Objection::warning("out-of-reach", "route", message).help(help));
    }
    all
}
