//! What stands in the way of running a workload on Kubernetes.

use wakeline_core::{Objection, Sleep, Workload};
use wakeline_io::environment;

use crate::key::{Key, Kind};
use crate::names::Ownership;
use crate::recipe;
use crate::world::World;

/// What may change with the cluster is left to `status`, for a workload that is adopted.
pub(crate) fn objections(world: &World, workload: &Workload) -> Vec<Objection> {
    let (Workload { id, run, scale, kind, .. }, mut all) = (workload, Vec::new());
    let family = world.namespaces.family(workload);
    if world.watches.get(id).is_some_and(|before| before.is_adopted() != run.adopt.is_some()) {
        return vec![Objection::adoption_changed(id)];
    }
    if scale.sleep == Sleep::Freeze {
        let message = "Kubernetes cannot freeze a pod, so it is stopped";
        all.push(Objection::warning("not-applicable", "scale.sleep", message));
    }
    let cannot_run =
        |key, message: String, help| Objection::error("cannot-run", key, message).help(help);
    let Some(adoptee) = &run.adopt else {
        if run.image.is_none() {
            all.push(cannot_run(
                "run",
                "the kubernetes engine needs an image".into(),
                "write `run.image`, or `run.adopt`",
            ));
        }
        for constraint in run.constraints.iter().filter(|it| recipe::requirement(it).is_none()) {
            all.push(cannot_run(
                "run.constraints",
                format!("Kubernetes has no `{}`", constraint.operator),
                "compare a node's label by == or !=",
            ));
        }
        if run.stop_signal.is_some() {
            all.push(cannot_run(
                "run.stopSignal",
                "Kubernetes sends the signal that the image names".into(),
                "set STOPSIGNAL in the image",
            ));
        }
        all.extend(environment::objection(run));
        all.extend(environment::database_without_volume(workload));
        all.extend(obstacle(world, workload, &family));
        return all;
    };
    let is_foreign = matches!(family.kind.name(), "container" | "service" | "job");
    if is_foreign || (*kind == wakeline_core::Kind::Job) != (family.kind == Kind::ScaledJob) {
        all.push(cannot_run(
            "run.adopt",
            format!("the kubernetes engine cannot adopt {adoptee}"),
            "a service adopts KIND/NAME or KIND.GROUP/NAME, of a kind with a /scale",
        ));
    }
    all.extend(environment::ignored_by_adoption(run, "object"));
    all
}

/// Why a service can have no instance.
pub(crate) fn obstacle(world: &World, workload: &Workload, family: &Key) -> Option<Objection> {
    let own = Ownership { id: workload.id.clone(), home: world.namespaces.home.clone() };
    match (world.target(family), &workload.run.adopt) {
        (Some(target), None) if target.ownership.as_ref() != Some(&own) => {
            let message = format!("there is a {family} that Wakeline did not make for it");
            Some(
                Objection::error("name-taken", "", message)
                    .help("adopt it, delete it, or choose another name"),
            )
        }
        (None, Some(_)) => {
            let why = world.fetched.get(family).and_then(|it| it.outcome.clone()?.err());
            let why = why.map(|why| format!(": {why}")).unwrap_or_default();
            Some(Objection::error("cannot-run", "run.adopt", format!("there is no {family}{why}")))
        }
        _ => None,
    }
}
