//! Finds the definitions that hold a route, a host, a port or an origin, so that admitting one
//! workload costs the same however many there are.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, Hash, RandomState};

use wakeline_model::{Definition, DocumentId, HostPattern, Origin, RouteKey, WorkloadId};

/// It has the definitions that keep others out: those that run, and applied ones that are about to.
#[derive(Default)]
pub(super) struct Index {
    definitions: HashMap<WorkloadId, Definition>,
    /// Keys are stored as hashes, to save memory. So a lookup may return too much, but never too little.
    /// No entry has `None`, which is where the range of a key begins.
    entries: BTreeSet<(u64, Option<WorkloadId>)>,
    hasher: RandomState,
}

#[derive(Hash)]
pub(super) enum Key<'a> {
    Route(RouteKey<'a>),
    Host(&'a HostPattern),
    TcpPort(u16),
    Document(&'a DocumentId),
}

impl Index {
    /// Adds a definition, in place of the last one of its workload.
    pub(super) fn insert(&mut self, definition: &Definition) {
        let id = &definition.workload.id;
        self.remove(id);
        for key in keys(definition) {
            self.entries.insert((self.hasher.hash_one(key), Some(id.clone())));
        }
        self.definitions.insert(id.clone(), definition.clone());
    }

    pub(super) fn remove(&mut self, id: &WorkloadId) {
        let Some(definition) = self.definitions.remove(id) else { return };
        for key in keys(&definition) {
            self.entries.remove(&(self.hasher.hash_one(key), Some(id.clone())));
        }
    }

    pub(super) fn get(&self, id: &WorkloadId) -> Option<&Definition> {
        self.definitions.get(id)
    }

    /// Returns every definition that has `key`, in order of their names, and perhaps others.
    pub(super) fn candidates(&self, key: Key<'_>) -> impl Iterator<Item = &Definition> + use<'_> {
        let hash = self.hasher.hash_one(key);
        let entries =
            self.entries.range((hash, None)..).take_while(move |(other, _)| *other == hash);
        entries.filter_map(|(_, id)| self.definitions.get(id.as_ref()?))
    }

    /// Returns every definition with a host that overlaps `host`, and perhaps others. For a wildcard
    /// that is all of them, since the names below a domain are not indexed.
    pub(super) fn host_candidates(&self, host: &HostPattern) -> Vec<&Definition> {
        if let HostPattern::Below(_) = host {
            let mut all: Vec<_> = self.definitions.values().collect();
            all.sort_by_key(|definition| &definition.workload.id);
            return all;
        }
        let mut candidates: Vec<_> = self.candidates(Key::Host(host)).collect();
        if let HostPattern::Exact(name) = host {
            for (dot, _) in name.match_indices('.') {
                let wildcard = HostPattern::Below(name[dot + 1..].to_owned());
                candidates.extend(self.candidates(Key::Host(&wildcard)));
            }
        }
        candidates
    }
}

fn keys(definition: &Definition) -> Vec<Key<'_>> {
    let mut keys = Vec::new();
    if let Some(route) = &definition.workload.route {
        keys.extend(route.keys().map(Key::Route));
        keys.extend(route.matches.iter().flat_map(|rule| &rule.hosts).map(Key::Host));
        keys.extend(route.tcp().map(|address| Key::TcpPort(address.port())));
    }
    if let Origin::Platform(document) = &definition.origin {
        keys.push(Key::Document(document));
    }
    keys
}
