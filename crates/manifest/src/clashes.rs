//! Mistakes that take two workloads to make.

use std::collections::HashMap;

use wakeline_core::Objection;

use crate::{Declared, Finding};

pub(crate) fn find(workloads: &[Declared]) -> Vec<Finding> {
    let (mut names, mut routes, mut findings) = (HashMap::new(), HashMap::new(), Vec::new());
    for declared @ Declared { workload, place, .. } in workloads {
        if let Some(first) = names.insert(&workload.id, place) {
            let objection = Objection::name_taken(&workload.id, format!("the workload at {first}"));
            findings.push(Finding::new(place.clone(), objection));
            continue;
        }
        for claim @ (host, path) in workload.route.iter().flat_map(|route| route.claims()) {
            let first: &Declared = routes.entry(claim).or_insert(declared);
            if first.workload.id != workload.id {
                let owner = format!("{} at {}", first.workload.id, first.place);
                findings
                    .push(Finding::new(place.clone(), Objection::route_clash(host, path, owner)));
            }
        }
    }
    findings
}
