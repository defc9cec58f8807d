//! What stands in the way of running a workload on Kubernetes.

use wakeline_model::{Diagnostic, Sleep, Workload};
use wakeline_platform::environment;

use crate::cache::Cache;
use crate::key::{Key, Kind};
use crate::names::Ownership;
use crate::spec;

/// What may change with the cluster is left to `status`, for a workload that is adopted.
pub(crate) fn diagnostics(cache: &Cache, workload: &Workload) -> Vec<Diagnostic> {
    let (Workload { id, run, scale, kind, .. }, mut all) = (workload, Vec::new());
    let family = cache.namespaces.family(workload);
    if cache.watches.get(id).is_some_and(|before| before.is_adopted() != run.adopt.is_some()) {
        return vec![Diagnostic::adoption_changed(id)];
    }
    if scale.sleep == Sleep::Freeze {
        let message = "Kubernetes cannot freeze a pod, so it is stopped";
        all.push(Diagnostic::warning("not-applicable", "scale.sleep", message));
    }
    let cannot_run =
        |key, message: String, help| Diagnostic::error("cannot-run", key, message).help(help);
    let Some(target_ref) = &run.adopt else {
        if run.image.is_none() {
            all.push(cannot_run(
                "run",
                "the kubernetes engine needs an image".into(),
                "write `run.image`, or `run.adopt`",
            ));
        }
        for constraint in
            run.constraints.iter().filter(|constraint| spec::requirement(constraint).is_none())
        {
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
        all.extend(environment::diagnostic(run));
        all.extend(environment::database_without_volume(workload));
        all.extend(obstacle(cache, workload, &family));
        return all;
    };
    let is_foreign = matches!(family.kind.name(), "container" | "service" | "job");
    if is_foreign || (*kind == wakeline_model::Kind::Job) != (family.kind == Kind::ScaledJob) {
        all.push(cannot_run(
            "run.adopt",
            format!("the kubernetes engine cannot adopt {target_ref}"),
            "a service adopts KIND/NAME or KIND.GROUP/NAME, of a kind with a /scale",
        ));
    }
    all.extend(environment::ignored_by_adoption(run, "object"));
    all
}

/// Why a service can have no instance.
pub(crate) fn obstacle(cache: &Cache, workload: &Workload, family: &Key) -> Option<Diagnostic> {
    let own = Ownership { id: workload.id.clone(), home: cache.namespaces.home.clone() };
    match (cache.target(family), &workload.run.adopt) {
        (Some(target), None) if target.ownership.as_ref() != Some(&own) => {
            let message = format!("there is a {family} that Wakeline did not make for it");
            Some(
                Diagnostic::error("name-taken", "", message)
                    .help("adopt it, delete it, or choose another name"),
            )
        }
        (None, Some(_)) => {
            let why = cache.fetched.get(family).and_then(|fetched| fetched.outcome.clone()?.err());
            let why = why.map(|why| format!(": {why}")).unwrap_or_default();
            Some(Diagnostic::error("cannot-run", "run.adopt", format!("there is no {family}{why}")))
        }
        _ => None,
    }
}
