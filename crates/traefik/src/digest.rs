//! The digests of routers, by which the gateway recognises a request from a copy that is out of date.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use wakeline_model::WorkloadId;

use crate::service::Service;

/// Returns a digest of each router, for each workload that has a service.
pub fn rules(services: &[Service]) -> BTreeMap<&WorkloadId, Vec<u64>> {
    let mut rules = BTreeMap::<_, Vec<_>>::new();
    for service in services {
        if let Some((id, _)) = &service.workload {
            rules.entry(id).or_default().extend(
                service.workload_routers().map(|(_, router)| digest(services, service, router)),
            );
        }
    }
    rules
}

/// Returns a digest of whatever decides who gets through `router`: its own labels, and those of the
/// middlewares that it names, through chains too.
pub(crate) fn digest(services: &[Service], owner: &Service, router: &Value) -> u64 {
    let mut middlewares = BTreeMap::new();
    let mut pending = vec![&router["middlewares"]];
    while let Some(names) = pending.pop() {
        for name in names.as_array().into_iter().flatten().filter_map(Value::as_str) {
            let name = owner.local_name(name);
            // Another workload's middleware is copied too, and so can be out of date.
            let mut definers = [owner]
                .into_iter()
                .chain(services.iter().filter(|service| service.workload.is_some()));
            if let Some(middleware) =
                definers.find_map(|service| service.labels.middlewares.get(&name))
                && middlewares.insert(name, middleware).is_none()
            {
                pending.push(&middleware["chain"]["middlewares"]);
            }
        }
    }
    wakeline_platform::digest(json!([router, middlewares]).to_string())
}
