//! A Compose project and its services.

use crate::diagnostics::Diagnostics;
use crate::formats::labels::Labels;
use crate::syntax::tree::{Entry, Node};

pub(super) struct Project<'n> {
    pub(super) name: String,
    pub(super) services: Vec<Service<'n>>,
    /// The `x-wakeline` section, which only the Docker engine writes.
    pub(super) live: Option<&'n Node<'n>>,
    pub(super) diagnostics: &'n Diagnostics<'n>,
}

pub(super) struct Service<'n> {
    pub(super) entry: &'n Entry<'n>,
    pub(super) labels: Labels,
    /// Whether a label opts the service in.
    pub(super) is_managed: bool,
}

impl<'n> Project<'n> {
    pub(super) fn managed(&self) -> impl Iterator<Item = &Service<'n>> {
        self.services.iter().filter(|service| service.is_managed)
    }
}

impl Service<'_> {
    pub(super) fn name(&self) -> &str {
        &self.entry.key
    }
}
