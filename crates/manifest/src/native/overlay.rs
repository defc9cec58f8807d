//! Native settings over a workload that another format has described.

use wakeline_model::{Name, Route, Run, Workload};

use super::{keys, names, route, run, scale, triggers};
use crate::field::Field;
use crate::triggers::Triggers;

pub(crate) fn run(settings: Field<'_>, run: &mut Run) {
    if let Some(field) = settings.get("run") {
        run::describe(field.with_keys(keys(run::KEYS, &[])), run);
    }
}

/// `known` is the route that the other format gives. `NAME.localhost` or the written hosts join it.
pub(crate) fn route(
    settings: Field<'_>,
    name: &Name,
    run: &Run,
    known: Option<Route>,
    has_port: bool,
) -> Option<Route> {
    let mut route = route::read(settings, name, run, has_port || known.is_some())?;
    let is_http = route.tcp().is_none();
    route.matches.extend(known.filter(|_| is_http).into_iter().flat_map(|known| known.matches));
    Some(route)
}

pub(crate) fn rest<'a>(settings: Field<'a>, workload: &mut Workload, all: &mut Triggers<'a>) {
    triggers::read(settings, all);
    workload.scale = scale::read(settings, std::mem::take(&mut workload.scale), all);
    workload.needs = names(settings, "needs");
    workload.groups = names(settings, "groups");
}
