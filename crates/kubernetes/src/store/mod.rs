//! The store: definitions, revisions and secrets, each as a Secret in Wakeline's own namespace.

mod locks;
mod record;
mod secret_store;

pub use self::secret_store::KubernetesStore;
