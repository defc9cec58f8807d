//! Which port and which task of a group the gateway deals with.

use std::num::NonZeroU16;

use crate::job::{Check, Group, Port, Service, Task};

/// Tags that say that a service is the one that takes requests, the strongest first.
const MARKS: [&[&str]; 2] =
    [&["traefik.http.routers.", "traefik.enable=true", "urlprefix-"], &["wakeline."]];

pub(crate) struct Reachability<'g> {
    pub(crate) port: Option<&'g Port>,
    pub(crate) service: Option<&'g Service>,
    pub(crate) task: Option<&'g Task>,
}

impl<'g> Reachability<'g> {
    /// `number` is `run.port`: inside the task, or static.
    pub(crate) fn of(group: &'g Group, number: Option<NonZeroU16>) -> Self {
        let marked = |marks: &[&str]| {
            let is_mark =
                |tag: &String| marks.iter().any(|mark| tag.to_lowercase().starts_with(mark));
            group.services().find(|service| service.tags.iter().any(is_mark))
        };
        let likeliest = MARKS.into_iter().find_map(marked).or(group.services().next());
        let port =
            match likeliest.map(|service| &*service.port_label).filter(|label| !label.is_empty()) {
                _ if let Some(port) =
                    number.and_then(|number| find_port(group, &number.to_string())) =>
                {
                    Some(port)
                }
                Some(label) => find_port(group, label),
                None => group.ports().next(),
            };
        let label = port.map(|port| &*port.label);
        let is_there = |service: &&Service| {
            find_port(group, &service.port_label).map(|port| &*port.label) == label
        };
        let service = likeliest.filter(is_there).or(group.services().find(is_there));

        let has_port = |task: &&Task| {
            let listed = task
                .config
                .ports
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(|label| label.as_str());
            let own = task
                .resources
                .networks
                .iter()
                .flat_map(|network| network.ports())
                .map(|port| &*port.label);
            let served = task.services.iter().map(|service| &*service.port_label);
            listed.chain(own).chain(served).any(|named| Some(named) == label)
        };
        let main = || group.tasks.iter().filter(|task| task.lifecycle.is_none());
        let task = main().find(has_port).or(main().find(|task| task.leader)).or(main().next());
        Self { port, service, task }
    }

    /// The service's first check that a plain GET can make, and the port that it is on.
    pub(crate) fn check(&self, group: &'g Group) -> Option<(&'g Check, &'g Port)> {
        self.service?.checks.iter().find_map(|check| {
            let is_plain = check.r#type == "http"
                && check.protocol != "https"
                && ["", "GET", "HEAD"].contains(&&*check.method);
            let port = if check.port_label.is_empty() {
                self.port
            } else {
                find_port(group, &check.port_label)
            };
            Some((check, port?)).filter(|_| is_plain && !check.path.contains("${"))
        })
    }

    /// Whether something other than the task accepts connections at the host's port.
    pub(crate) fn is_forwarded(&self) -> bool {
        self.task.is_some_and(|task| ["docker", "podman"].contains(&&*task.driver))
    }
}

/// By its label, or by a number that is mapped to the host.
fn find_port<'g>(group: &'g Group, label: &str) -> Option<&'g Port> {
    let number = label.parse::<NonZeroU16>().ok().map(u16::from);
    let has_number = |port: &&Port| {
        number.is_some_and(|number| {
            port.to == i32::from(number) || (port.to <= 0 && port.value == number)
        })
    };
    let is_envoys = |port: &&Port| port.label.starts_with("connect-");
    group
        .ports()
        .filter(|port| !is_envoys(port))
        .find(|port| port.label == label || has_number(port))
}
