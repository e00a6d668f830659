//! The exact kinds that a worker claims: those of its exact routes, and those that it has found in
//! the queue for its other routes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::settings::{RouteIndex, RouteSettings, Settings};
use crate::Kind;

/// A position in [`Kinds`]. It means the same kind for as long as the worker holds a job of it.
pub(crate) type KindIndex = usize;

#[derive(Clone, Debug)]
struct Entry {
    kind: Kind,
    route: RouteIndex,
    /// False once the kind is forgotten, and its position may be given to another.
    is_used: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Kinds {
    pub(crate) settings: Arc<Settings>,
    entries: Vec<Entry>,
    /// The entries in use.
    by_kind: BTreeMap<Kind, KindIndex>,
    unused: BTreeSet<KindIndex>,
    /// For each route, how many of the entries in use it takes.
    kinds_of_route: Vec<usize>,
}

impl Kinds {
    /// The kinds of the exact routes.
    pub(crate) fn new(settings: &Arc<Settings>) -> Self {
        let mut kinds = Self {
            settings: Arc::clone(settings),
            entries: Vec::new(),
            by_kind: BTreeMap::new(),
            unused: BTreeSet::new(),
            kinds_of_route: vec![0; settings.routes.len()],
        };
        for (index, route) in settings.routes.iter().enumerate() {
            if let Some(kind) = route.selector.kind() {
                kinds.insert(kind.clone(), index);
            }
        }
        kinds
    }

    /// How many positions there are, unused ones included.
    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn is_used(&self, index: KindIndex) -> bool {
        self.entries[index].is_used
    }

    pub(crate) fn kind(&self, index: KindIndex) -> &Kind {
        &self.entries[index].kind
    }

    pub(crate) fn route_index(&self, index: KindIndex) -> RouteIndex {
        self.entries[index].route
    }

    pub(crate) fn route(&self, index: KindIndex) -> &RouteSettings {
        &self.settings.routes[self.route_index(index)]
    }

    pub(crate) fn index_of(&self, kind: &Kind) -> Option<KindIndex> {
        self.by_kind.get(kind).copied()
    }

    /// Whether another kind counts against the cap of its route.
    pub(crate) fn shares_its_route(&self, index: KindIndex) -> bool {
        self.kinds_of_route[self.route_index(index)] > 1
    }

    /// The kinds that have no exact route.
    pub(crate) fn found(&self) -> impl Iterator<Item = KindIndex> {
        let is_found = |&index: &KindIndex| self.route(index).selector.kind().is_none();
        self.by_kind.values().copied().filter(is_found)
    }

    /// Adds a kind that is not here, under the most specific route that takes it, if one does.
    pub(crate) fn add(&mut self, kind: Kind) -> Option<KindIndex> {
        let routes = self.settings.inexact_routes();
        let route = routes.iter().rposition(|it| it.selector.matches(&kind))?;
        Some(self.insert(kind, route))
    }

    fn insert(&mut self, kind: Kind, route: RouteIndex) -> KindIndex {
        let index = self.unused.pop_first().unwrap_or(self.entries.len());
        self.by_kind.insert(kind.clone(), index);
        self.kinds_of_route[route] += 1;
        let entry = Entry {
            kind,
            route,
            is_used: true,
        };
        match self.entries.get_mut(index) {
            Some(unused) => *unused = entry,
            None => self.entries.push(entry),
        }
        index
    }

    pub(crate) fn forget(&mut self, index: KindIndex) {
        let entry = &mut self.entries[index];
        entry.is_used = false;
        self.by_kind.remove(&entry.kind);
        self.kinds_of_route[entry.route] -= 1;
        self.unused.insert(index);
        while self.entries.pop_if(|last| !last.is_used).is_some() {
            self.unused.pop_last();
        }
    }
}
