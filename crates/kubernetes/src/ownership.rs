//! Which of KEDA's objects are Wakeline's to act on, and which of them make one workload.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use wakeline_model::DocumentId;

use crate::cache::Cache;
use crate::keda::Declared;
use crate::key::{Key, Kind};

#[derive(Default)]
pub(crate) struct OwnedGroups {
    /// By the name of their document, which is the origin of their workload.
    pub(crate) all: BTreeMap<Arc<DocumentId>, OwnedGroup>,
    /// By object, the documents that it is part of.
    pub(crate) of_member: HashMap<Key, Vec<Arc<DocumentId>>>,
    /// Objects whose target an older one has, and that one.
    pub(crate) rivals: HashMap<Key, Key>,
    pub(crate) keda_runs: bool,
}

#[derive(PartialEq)]
pub(crate) struct OwnedGroup {
    /// The workload has its name.
    pub(crate) primary: Key,
    /// The primary one first, and then all that it draws on.
    pub(crate) members: Vec<Key>,
    /// The ScaledObject that the add-on made, which has nothing of its own to say.
    pub(crate) folded: Option<Key>,
}

type Entry<'w> = (&'w Key, &'w Declared);

impl OwnedGroups {
    /// With `takes_all`, as in shadow, it does not matter whether KEDA runs.
    pub(crate) fn of(cache: &Cache, takes_all: bool) -> Self {
        let keda_runs = cache.keda_runs() && !takes_all;
        let mut holdings = Self { keda_runs, ..Self::default() };
        let present = |kind| {
            let all = cache.all_of_keda(kind).map(|(key, object)| (key, &*object.declared));
            all.filter(|(_, declared)| !declared.is_deleted)
        };
        let is_given = |declared: &Declared| {
            !keda_runs || (declared.is_handed_over && declared.is_paused_for_keda)
        };
        for (key, _) in present(&Kind::ScaledJob).filter(|(_, declared)| is_given(declared)) {
            holdings.add(cache, key, [], None);
        }

        let mut by_target = BTreeMap::<_, Vec<Entry<'_>>>::new();
        for entry @ (key, declared) in
            present(&Kind::ScaledObject).chain(present(&Kind::HttpScaledObject))
        {
            by_target
                .entry(declared.target.as_ref().map_or(key, |(target, _)| target))
                .or_default()
                .push(entry);
        }
        let written = present(&Kind::ScaledObject).filter(|(_, declared)| !declared.is_generated);
        let named: BTreeSet<_> = written.flat_map(|(_, declared)| &declared.names).collect();
        for mut group in by_target.into_values() {
            group.sort_by_key(|(key, declared)| (declared.routes_only, declared.created, *key));
            let has_namesake = |key: &Key| {
                group.iter().any(|(other, declared)| {
                    other.kind == Kind::ScaledObject
                        && other.name == key.name
                        && !declared.is_generated
                })
            };
            let can_lead = |(key, declared): &&Entry<'_>| match key.kind {
                Kind::ScaledObject => !declared.is_generated,
                _ => !named.contains(key) && !has_namesake(key),
            };
            let mut leaders = group.iter().filter(can_lead);
            let Some((primary, declared)) = leaders.next() else { continue };
            let is_still_kedas = |(key, declared): &Entry<'_>| {
                keda_runs && key.kind == Kind::ScaledObject && !declared.is_paused_for_keda
            };
            let folded = group
                .iter()
                .find(|(key, declared)| declared.is_generated && key.name == primary.name);
            if !(is_given(declared) || folded.is_some_and(|(_, declared)| is_given(declared)))
                || group.iter().any(is_still_kedas)
            {
                continue;
            }
            let is_route = |(key, declared): &&Entry<'_>| {
                primary.kind == Kind::ScaledObject
                    && key.kind == Kind::HttpScaledObject
                    && (declared.routes_only || key.name == primary.name)
            };
            let rivals = leaders.filter(|leader| !is_route(leader));
            holdings.rivals.extend(rivals.map(|(key, _)| ((*key).clone(), (*primary).clone())));
            holdings.add(
                cache,
                primary,
                group.iter().filter(is_route).map(|(key, _)| *key),
                folded.map(|(key, _)| *key),
            );
        }
        holdings
    }

    fn add<'k>(
        &mut self,
        cache: &Cache,
        primary: &Key,
        routes: impl IntoIterator<Item = &'k Key>,
        folded: Option<&Key>,
    ) {
        let mut members: Vec<_> =
            [primary.clone()].into_iter().chain(routes.into_iter().cloned()).collect();
        let mut next = 0;
        while let Some(object) = members.get(next).and_then(|key| cache.keda(key)) {
            let is_new = |key: &&Key| {
                cache.keda(key).is_some_and(|object| !object.declared.is_deleted)
                    && !members.contains(key)
            };
            let found: Vec<_> = object.declared.names.iter().filter(is_new).cloned().collect();
            members.extend(found);
            next += 1;
        }
        let name = Arc::new(DocumentId::KubernetesObject {
            kind: primary.kind.name().into(),
            namespace: (*primary.namespace).into(),
            name: (*primary.name).into(),
        });
        for key in members.iter().chain(folded) {
            self.of_member.entry(key.clone()).or_default().push(Arc::clone(&name));
        }
        self.all.insert(
            name,
            OwnedGroup { primary: primary.clone(), members, folded: folded.cloned() },
        );
    }
}
