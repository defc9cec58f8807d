//! Chooses the port and the task of a group that the gateway sends requests to.

use std::num::NonZeroU16;

use super::job::{Check, Group, Network, Port, Service, Task};

/// The prefixes of tags that mark a service as the one that takes requests, the strongest first.
const ROUTING_TAGS: [&[&str]; 2] =
    [&["traefik.http.routers.", "traefik.enable=true", "urlprefix-"], &["wakeline."]];

/// The port of a group that takes requests, with the service and the task behind it.
pub(crate) struct Endpoint<'g> {
    pub(crate) port: Option<&'g Port>,
    pub(crate) service: Option<&'g Service>,
    pub(crate) task: Option<&'g Task>,
}

impl<'g> Endpoint<'g> {
    /// Finds the group's endpoint. `number` is `run.port`: a port inside the task, or a static one.
    pub(crate) fn of(group: &'g Group, number: Option<NonZeroU16>) -> Self {
        let likeliest = likeliest_service(group);
        let numbered = number.and_then(|number| find_port(group, &number.to_string()));
        let port = numbered.or_else(|| match likeliest {
            Some(service) if !service.port_label.is_empty() => {
                find_port(group, &service.port_label)
            }
            _ => group.ports().next(),
        });
        let label = port.map(|port| &*port.label);
        let is_on_port = |service: &&Service| {
            find_port(group, &service.port_label).map(|port| &*port.label) == label
        };
        let service = likeliest.filter(is_on_port).or(group.services().find(is_on_port));
        Self { port, service, task: main_task(group, label) }
    }

    /// Returns the service's first check that a plain GET can make, and the port that it is on.
    pub(crate) fn check(&self, group: &'g Group) -> Option<(&'g Check, &'g Port)> {
        self.service?.checks.iter().filter(|check| is_plain_get(check)).find_map(|check| {
            let port = match &*check.port_label {
                "" => self.port,
                label => find_port(group, label),
            };
            Some((check, port?))
        })
    }

    /// Returns whether something other than the task accepts connections at the host's port.
    pub(crate) fn is_forwarded(&self) -> bool {
        self.task.is_some_and(|task| ["docker", "podman"].contains(&&*task.driver))
    }
}

fn likeliest_service(group: &Group) -> Option<&Service> {
    let tagged = |prefixes: &[&str]| {
        let matches =
            |tag: &String| prefixes.iter().any(|prefix| tag.to_lowercase().starts_with(prefix));
        group.services().find(|service| service.tags.iter().any(matches))
    };
    ROUTING_TAGS.into_iter().find_map(tagged).or(group.services().next())
}

/// Returns the task that uses the port, or else the leader, or else the first. Hooks and sidecars
/// do not count.
fn main_task<'g>(group: &'g Group, port_label: Option<&str>) -> Option<&'g Task> {
    let uses_port = |task: &&Task| {
        let listed =
            task.config.ports.as_array().into_iter().flatten().filter_map(|label| label.as_str());
        let own = task.resources.networks.iter().flat_map(Network::ports).map(|port| &*port.label);
        let served = task.services.iter().map(|service| &*service.port_label);
        listed.chain(own).chain(served).any(|label| Some(label) == port_label)
    };
    let tasks = || group.tasks.iter().filter(|task| task.lifecycle.is_none());
    tasks().find(uses_port).or(tasks().find(|task| task.leader)).or(tasks().next())
}

fn is_plain_get(check: &Check) -> bool {
    check.r#type == "http"
        && check.protocol != "https"
        && ["", "GET", "HEAD"].contains(&&*check.method)
        && !check.path.contains("${")
}

/// Finds a port by its label, or by a number that is mapped to the host. Connect's ports are Envoy's.
fn find_port<'g>(group: &'g Group, label: &str) -> Option<&'g Port> {
    let number = label.parse::<NonZeroU16>().ok().map(u16::from);
    let has_number = |port: &&Port| {
        number.is_some_and(|number| {
            port.to == i32::from(number) || (port.to <= 0 && port.value == number)
        })
    };
    group
        .ports()
        .filter(|port| !port.label.starts_with("connect-"))
        .find(|port| port.label == label || has_number(port))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn group(services: Value) -> Group {
        let group = json!({
            "Networks": [{
                "ReservedPorts": [{"Label": "metrics", "Value": 9100}],
                "DynamicPorts": [{"Label": "http", "To": 80}, {"Label": "connect-proxy-web", "To": -1}],
            }],
            "Services": services,
            "Tasks": [
                {"Name": "migrate", "Lifecycle": {}, "Config": {"ports": ["http"]}},
                {"Name": "exporter", "Driver": "exec"},
                {"Name": "app", "Driver": "docker", "Config": {"ports": ["http"]}},
            ],
        });
        serde_json::from_value(group).unwrap()
    }

    fn chosen_port(services: Value, number: u16) -> Option<String> {
        Endpoint::of(&group(services), NonZeroU16::new(number)).port.map(|port| port.label.clone())
    }

    #[test]
    fn the_port_is_chosen_by_number_then_by_routing_tags_then_by_order() {
        let tagged = json!([
            {"PortLabel": "metrics", "Tags": ["wakeline.enable=true"]},
            {"PortLabel": "http", "Tags": ["Traefik.enable=true"]},
        ]);
        assert_eq!(chosen_port(tagged.clone(), 9100).unwrap(), "metrics");
        assert_eq!(chosen_port(tagged, 0).unwrap(), "http");
        assert_eq!(chosen_port(json!([]), 80).unwrap(), "http");
        assert_eq!(chosen_port(json!([]), 0).unwrap(), "metrics");
    }

    #[test]
    fn a_service_that_is_only_in_the_mesh_has_no_port() {
        assert_eq!(chosen_port(json!([{"PortLabel": "connect-proxy-web"}]), 0), None);
        assert_eq!(chosen_port(json!([{"PortLabel": "3000"}]), 0), None);
    }

    #[test]
    fn the_main_task_is_the_one_with_the_port_and_never_a_hook() {
        let group = group(json!([]));
        for (number, task, is_forwarded) in [(80, "app", true), (9100, "exporter", false)] {
            let endpoint = Endpoint::of(&group, NonZeroU16::new(number));
            assert_eq!(endpoint.task.unwrap().name, task);
            assert_eq!(endpoint.is_forwarded(), is_forwarded);
        }
    }

    #[test]
    fn only_a_check_that_a_plain_get_can_make_is_used() {
        let group = group(json!([{"PortLabel": "http", "Checks": [
            {"Type": "tcp"},
            {"Type": "http", "Protocol": "https", "Path": "/tls"},
            {"Type": "http", "Method": "POST", "Path": "/post"},
            {"Type": "http", "Path": "/${NOMAD_ALLOC_ID}"},
            {"Type": "http", "Path": "/health", "PortLabel": "metrics"},
        ]}]));
        let (check, port) = Endpoint::of(&group, None).check(&group).unwrap();
        assert_eq!((&*check.path, &*port.label), ("/health", "metrics"));
    }
}
