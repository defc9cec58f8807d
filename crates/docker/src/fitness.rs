//! What stands in the way of running a workload as containers.

use std::sync::Arc;

use wakeline_core::{Adoptee, Human, Kind, Objection, Sleep, Workload, WorkloadId};
use wakeline_io::environment;

use crate::container::Container;
use crate::freeze::{SHORTEST_INTERVAL, can_freeze};
use crate::group::{Group, Stage};
use crate::world::{Link, World, listens, port};

pub(crate) fn objections(world: &World, workload: &Workload) -> Vec<Objection> {
    let Workload { id, kind, run, .. } = workload;
    let cannot_run =
        |key, message: String, help| vec![Objection::error("cannot-run", key, message).help(help)];
    if world
        .groups
        .get(id)
        .and_then(Group::definition)
        .is_some_and(|before| before.workload.run.adopt != run.adopt)
    {
        return vec![Objection::adoption_changed(id)];
    }
    match (&run.adopt, &run.image) {
        (None, None) => cannot_run(
            "run.command",
            "the docker engine needs an `image`, or a container to `adopt`".into(),
            "`command` alone is for the process engine",
        ),
        (None, Some(_)) => environment::objection(run)
            .into_iter()
            .chain(environment::ignored_constraints(run))
            .collect(),
        (Some(adoptee), _)
            if !["container/", "service/"]
                .iter()
                .any(|kind| adoptee.as_str().starts_with(kind)) =>
        {
            cannot_run(
                "run.adopt",
                format!("the docker engine cannot adopt {adoptee}"),
                "write container/NAME, or service/PROJECT/NAME for Compose",
            )
        }
        (Some(_), _) if *kind == Kind::Job => {
            cannot_run("run.adopt", "a job cannot adopt a container".into(), "give it an `image`")
        }
        (Some(adoptee), _) => {
            let mut objections = environment::ignored_by_adoption(run, "container");
            objections.extend(
                (world.link == Link::Up)
                    .then(|| of_adoption(world, workload, adoptee))
                    .into_iter()
                    .flatten(),
            );
            objections
        }
    }
}

fn of_adoption(world: &World, workload: &Workload, adoptee: &Adoptee) -> Vec<Objection> {
    let containers: Vec<_> = world.containers().filter(|it| it.is(adoptee)).collect();
    let Some(&first) = containers.first() else {
        return vec![Objection::warning(
            "missing-container",
            "run.adopt",
            format!("there is no {adoptee}"),
        )];
    };
    if world.is_own(first) {
        return vec![Objection::error(
            "cannot-run",
            "run.adopt",
            format!("{adoptee} is Wakeline itself"),
        )];
    }
    if containers.iter().any(|it| it.goes_when_stopped()) {
        let objection = Objection::error(
            "cannot-run",
            "run.adopt",
            format!("{adoptee} would be removed by its first sleep"),
        );
        return vec![objection.help("run it without --rm")];
    }
    let mut objections = Vec::from_iter(out_of_reach(world, workload, first));
    if workload.scale.sleep == Sleep::Freeze && !can_freeze(first) {
        let message = format!(
            "{adoptee} is stopped and not frozen, since a pause during a health check can hang Docker"
        );
        let help = format!("make the check's interval at least {}", Human(SHORTEST_INTERVAL));
        objections.push(Objection::warning("not-applicable", "scale.sleep", message).help(help));
    }
    if workload.scale.max as usize > containers.len() {
        let message = format!(
            "scale.max is {}, and {adoptee} has {} to start",
            workload.scale.max,
            containers.len()
        );
        objections.push(
            Objection::warning("missing-container", "scale.max", message)
                .help("adopted containers are never copied"),
        );
    }
    if let Some((other, _)) =
        world.groups.iter().find(|(id, group)| **id != workload.id && group.has(id, first))
    {
        objections.push(Objection::warning(
            "two-scalers",
            "run.adopt",
            format!("{other} starts and stops {} too", first.name()),
        ));
    }
    objections
}

fn out_of_reach(world: &World, workload: &Workload, container: &Container) -> Option<Objection> {
    listens(workload).then_some(())?;
    let (name, holder) = (container.name(), world.network_holder(container));
    let Some(port) = port(container, workload) else {
        let message = format!(
            "{name} does not have just one port, but {:?}",
            Vec::from_iter(container.likely_ports())
        );
        return Some(
            Objection::error("ambiguous-port", "run.adopt", message)
                .help("choose one with `run.port`"),
        );
    };
    // A stopped container has no address, so its networks have to tell.
    let (is_in_reach, help) = match world.own_container() {
        _ if holder.is_up() && world.way_to(container, port).is_some() => return None,
        Some(own) => (
            holder.networks().any(|theirs| own.networks().any(|ours| ours == theirs)),
            "put both on one network",
        ),
        None => {
            let may_be_near =
                !holder.is_up() && !world.published_only && holder.networks().next().is_some();
            (
                may_be_near || holder.is_on_host_network() || holder.published().contains(&port),
                "publish the port on 127.0.0.1",
            )
        }
    };
    let message =
        format!("Wakeline shares no network with {name}, and cannot reach its port {port}");
    (!is_in_reach).then(|| Objection::warning("no-shared-network", "run.adopt", message).help(help))
}

pub(crate) fn remarks(world: &World, id: &WorkloadId) -> Vec<Arc<str>> {
    let Some(group) = world.groups.get(id) else { return Vec::new() };
    let progress = group.lives.values().find_map(|life| {
        if let Stage::Launching(words) = &life.stage { words.clone() } else { None }
    });
    let adoption = group.definition().zip(group.adoptee()).and_then(|(definition, adoptee)| {
        match world.members(id).next() {
            None => Some(format!("there is no {adoptee}")),
            Some(container) => out_of_reach(world, &definition.workload, container)
                .map(|objection| objection.message),
        }
    });
    progress.into_iter().chain(adoption.map(Into::into)).collect()
}
