//! Hosts and paths from the service tags that Traefik and Fabio read.

use wakeline_core::{HostPattern, Match};

use super::run::Names;
use crate::field::Field;
use crate::values;

/// Of the pairs that one rule may come to, and of its brackets.
const MOST_PAIRS: usize = 1000;
const DEEPEST: usize = 16;

/// A host and a path prefix, where `None` is any.
type Pair = (Option<HostPattern>, Option<String>);

/// What `service` asks to be sent, and the first tag that does.
pub(super) fn matches<'a>(
    service: Field<'a>,
    names: &Names<'_>,
) -> Option<(Vec<Match>, Field<'a>)> {
    service.entries().next()?;
    let tags: Vec<_> =
        service.list("tags").into_iter().filter_map(|field| Some((field, field.text()?))).collect();
    let traefik = |(field, text): &(Field<'a>, &'a str)| {
        let (key, value) = text.split_once('=')?;
        Some((*field, key.trim().to_lowercase().strip_prefix("traefik.")?.to_owned(), value.trim()))
    };
    let mut settings: Vec<_> = tags.iter().filter_map(traefik).collect();
    let switch = settings
        .iter()
        .find(|(_, key, _)| key == "enable")
        .map(|(field, _, value)| (*field, values::boolean(value) != Ok(false)));
    if switch.is_some_and(|(_, is_on)| !is_on) {
        settings.clear();
    }

    let (mut pairs, mut first, mut has_router) = (Vec::new(), None, false);
    let mut add = |field: Field<'a>, read: Option<Vec<Pair>>| match read {
        Some(read) => {
            pairs.extend(read);
            first.get_or_insert(field);
        }
        None => field.lacks(
            "unsupported",
            "Wakeline cannot route by this rule",
            "it routes by Host and PathPrefix, with names that are known offline",
        ),
    };
    for (field, key, value) in &settings {
        match key.split('.').collect::<Vec<_>>()[..] {
            ["http", "routers", _, "rule"] => {
                add(*field, Rule { rest: &names.fill(value) }.whole())
            }
            ["http", "routers", _, "middlewares"] => {
                field.lacks(
                    "unsupported",
                    "Wakeline does not apply Traefik's middlewares",
                    "keep Traefik in front of it, and allow this",
                );
                continue;
            }
            ["http", "services", _, "loadbalancer", "server", _] if *value != "http" => {
                field.lacks(
                    "unsupported",
                    "Wakeline sends plain HTTP to the service's own port",
                    "remove the tag, or allow this",
                );
                continue;
            }
            ["http", "routers", _, "entrypoints" | "tls", ..] => {
                field
                    .known_as("Traefik's choice of entry point or TLS", *field)
                    .leave_to_platform();
                continue;
            }
            ["tcp" | "udp", "routers", _, "rule"] => add(*field, None),
            _ => continue,
        }
        has_router = true;
    }
    // With no rule, Traefik takes the service's name for its host.
    if let (Some((field, true)), false, Some(name)) = (switch, has_router, service.str_at("name")) {
        add(
            field,
            Some(vec![(
                Some(HostPattern::Exact(values::nearest_name(&names.fill(name)).to_string())),
                None,
            )]),
        );
    }
    for (field, text) in &tags {
        if let Some(route) = text.strip_prefix("urlprefix-") {
            add(*field, fabio(&names.fill(route)).map(|pair| vec![pair]));
        }
    }

    let mut matches: Vec<Match> = Vec::new();
    for (host, path) in pairs {
        let (host, paths) = (host.unwrap_or(HostPattern::Any), vec![path.unwrap_or("/".into())]);
        match matches.last_mut().filter(|last| last.paths == paths) {
            Some(last) => {
                last.hosts.extend(Some(host).filter(|host| last.hosts.last() != Some(host)))
            }
            None => matches.push(Match { hosts: vec![host], paths }),
        }
    }
    Some((matches, first?))
}

/// `HOST/PATH`, with no options.
fn fabio(route: &str) -> Option<Pair> {
    let (host, path) = route.split_at(route.find('/').unwrap_or(route.len()));
    let host = if host.is_empty() { None } else { Some(values::host(host).ok()?) };
    Some((host, if path.is_empty() { None } else { Some(values::path_prefix(path).ok()?) }))
}

/// Traefik's rules, as far as they come to a list of pairs. Each step gives `None` beyond that.
struct Rule<'t> {
    rest: &'t str,
}

impl Rule<'_> {
    fn whole(mut self) -> Option<Vec<Pair>> {
        self.any(0).filter(|_| self.rest.trim().is_empty())
    }

    fn takes(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn any(&mut self, depth: usize) -> Option<Vec<Pair>> {
        let mut pairs = self.all(depth)?;
        while self.takes("||") {
            pairs.extend(self.all(depth)?);
        }
        Some(pairs)
    }

    fn all(&mut self, depth: usize) -> Option<Vec<Pair>> {
        let mut pairs = self.one(depth)?;
        while self.takes("&&") {
            let others =
                self.one(depth).filter(|others| others.len() * pairs.len() <= MOST_PAIRS)?;
            let both = |(one, other): (&Pair, &Pair)| {
                let clash = (one.0.is_some() && other.0.is_some())
                    || (one.1.is_some() && other.1.is_some());
                (!clash)
                    .then(|| (one.0.clone().or(other.0.clone()), one.1.clone().or(other.1.clone())))
            };
            pairs = pairs
                .iter()
                .flat_map(|one| others.iter().map(move |other| (one, other)))
                .map(both)
                .collect::<Option<_>>()?;
        }
        Some(pairs)
    }

    fn one(&mut self, depth: usize) -> Option<Vec<Pair>> {
        let mut pairs = Vec::new();
        if self.takes("(") {
            pairs = self.any(Some(depth + 1).filter(|depth| *depth <= DEEPEST)?)?;
            return self.takes(")").then_some(pairs);
        }
        let is_host = self.takes("Host(");
        (is_host || self.takes("PathPrefix(")).then_some(())?;
        while pairs.is_empty() || self.takes(",") {
            let quote = ["`", "\""].into_iter().find(|quote| self.takes(quote))?;
            let text;
            (text, self.rest) = self.rest.split_once(quote)?;
            pairs.push(if is_host {
                (Some(values::host(text).ok()?), None)
            } else {
                (None, Some(values::path_prefix(text).ok()?))
            });
        }
        self.takes(")").then_some(pairs)
    }
}
