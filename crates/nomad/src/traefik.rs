//! The services as Traefik's Nomad and Consul providers see them.

use wakeline_traefik::{self as traefik, ServiceSource};

use crate::NomadEngine;
use crate::job::{Group, Job, Service, StringMap};
use crate::names::JobKey;
use crate::ports::Reachability;

impl ServiceSource for NomadEngine {
    fn changes(&self) -> tokio::sync::watch::Receiver<()> {
        self.changes.subscribe()
    }

    fn sites(&self, constraint: Option<(&str, &str)>) -> Option<Vec<traefik::Service>> {
        self.documents.borrow().as_ref()?;
        let cache = self.cache.lock();
        let mut sites = Vec::new();
        for (key, job) in
            cache.jobs.iter().map(|(key, entry)| (key, &*entry.job)).filter(|(_, job)| !job.stop)
        {
            for group in &job.task_groups {
                let adopter = cache.adopters(key, job, group).next().map(|watch| watch.workload());
                let adopter = adopter
                    .filter(|workload| workload.route.is_some())
                    .map(|workload| (workload, Reachability::of(group, workload.run.port)));
                sites.extend(group.services().filter_map(|service| {
                    let workload = adopter.as_ref().and_then(|(workload, reach)| {
                        let port = reach.port.filter(|_| {
                            reach
                                .service
                                .is_some_and(|reached| reached.port_label == service.port_label)
                        })?;
                        Some((workload.id.clone(), Some(port.value)))
                    });
                    let provider =
                        if service.provider == "nomad" { "nomad" } else { "consulcatalog" };
                    let labels = labels(key, job, group, service);
                    // What a node would fill in may be part of a rule, or name a middleware.
                    let is_known = labels
                        .iter()
                        .all(|(key, value)| !key.contains("${") && !value.contains("${NOMAD_"));
                    traefik::Service::new(
                        provider,
                        &service.name,
                        &labels,
                        workload.filter(|_| is_known),
                        constraint,
                    )
                }));
            }
        }
        Some(sites)
    }
}

fn labels(key: &JobKey, job: &Job, group: &Group, service: &Service) -> StringMap {
    let known = [
        ("JOB_NAME", &key.id),
        ("JOB_ID", &key.id),
        ("GROUP_NAME", &group.name),
        ("NAMESPACE", &key.namespace),
    ];
    let known = known.map(|(name, value)| (name.to_owned(), value)).into_iter();
    let known: Vec<_> = known
        .chain(
            group.meta.iter().chain(&job.meta).map(|(name, value)| (format!("META_{name}"), value)),
        )
        .collect();
    let label = |tag: &String| {
        let tag = known.iter().fold(tag.clone(), |tag, (name, value)| {
            tag.replace(&format!("${{NOMAD_{name}}}"), value)
        });
        let (key, value) = tag.split_once('=').unwrap_or((&tag, ""));
        (key.trim().to_owned(), value.trim().to_owned())
    };
    service.tags.iter().map(label).collect()
}
