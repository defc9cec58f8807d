//! Traefik's rules, as hosts and paths.

use wakeline_model::{HostPattern, Match};

use crate::values;

/// Of the pairs that one rule may come to, and of its brackets.
const MAX_PAIRS: usize = 1000;
const DEEPEST: usize = 16;

/// A host and a path prefix, where `None` is any.
pub(crate) type Pair = (Option<HostPattern>, Option<String>);

/// Whether a label restricts who gets through a router, in a way that the gateway cannot: by a
/// middleware such as a login, by the entry point, or by a client certificate.
pub(crate) fn is_guard(label: &str) -> bool {
    let label = label.to_ascii_lowercase();
    let setting = label.strip_prefix("traefik.http.routers.").and_then(|rest| rest.split_once('.'));
    setting.is_some_and(|(_, key)| ["middlewares", "entrypoints", "tls.options"].contains(&key))
}

pub(crate) fn pairs(rule: &str) -> Option<Vec<Pair>> {
    Rule { rest: rule }.whole()
}

pub(crate) fn matches(pairs: Vec<Pair>) -> Vec<Match> {
    let mut matches: Vec<Match> = Vec::new();
    for (host, path) in pairs {
        let host = host.unwrap_or(HostPattern::Any);
        let paths = vec![path.unwrap_or("/".into())];
        match matches.last_mut().filter(|last| last.paths == paths) {
            Some(last) => {
                last.hosts.extend(Some(host).filter(|host| last.hosts.last() != Some(host)))
            }
            None => matches.push(Match { paths, ..Match::host(host) }),
        }
    }
    matches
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
                self.one(depth).filter(|others| others.len() * pairs.len() <= MAX_PAIRS)?;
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
