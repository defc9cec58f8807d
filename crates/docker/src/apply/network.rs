//! The network that Wakeline's own containers share.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;
use tokio::sync::Mutex;

use crate::client::{ContainerId, Error, url_encode};
use crate::daemon::Daemon;

pub(super) const NETWORK_NAME: &str = "wakeline";

pub(crate) struct Network {
    daemon: Arc<Daemon>,
    /// Docker would let two requests at once create two networks of one name.
    setup_lock: Mutex<()>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct NetworkSummary {
    id: String,
    name: String,
}

impl Network {
    pub(crate) fn new(daemon: Arc<Daemon>) -> Self {
        Self { daemon, setup_lock: Mutex::default() }
    }

    /// Creates the network if it is missing, and joins it if this process runs in a container.
    pub(super) async fn ensure(&self) -> Result<(), Error> {
        let _guard = self.setup_lock.lock().await;
        let filters = url_encode(&json!({"name": [NETWORK_NAME]}).to_string());
        let mut networks: Vec<NetworkSummary> =
            self.daemon.client.get(format!("/networks?filters={filters}")).read_json().await?;
        networks.retain(|network| network.name == NETWORK_NAME);
        if networks.is_empty() {
            self.create().await?;
        }
        self.remove_duplicates(&networks).await;
        self.join().await
    }

    /// Joins the network if any container is on it. Wakeline's own container is no longer on it
    /// after it has been recreated.
    pub(crate) async fn rejoin(&self) -> Result<(), Error> {
        let is_in_use =
            self.daemon.cache.lock().containers().any(|container| container.tag.is_some());
        if is_in_use { self.ensure().await } else { Ok(()) }
    }

    async fn create(&self) -> Result<(), Error> {
        let body = json!({"Name": NETWORK_NAME, "CheckDuplicate": true});
        match self.daemon.client.post("/networks/create").json(&body).send().await {
            Err(error) if error.is_conflict() => Ok(()),
            result => result,
        }
    }

    /// Removes all but one of `networks`. Before version 25, two requests at once create two of one
    /// name, and then Docker uses neither. It refuses to remove one that has containers.
    async fn remove_duplicates(&self, networks: &[NetworkSummary]) {
        let mut remaining = networks.len();
        for NetworkSummary { id, .. } in networks {
            if remaining > 1
                && self.daemon.client.delete(format!("/networks/{id}")).send().await.is_ok()
            {
                remaining -= 1;
            }
        }
    }

    async fn join(&self) -> Result<(), Error> {
        let Some(container) = self.unattached_wakeline_container() else { return Ok(()) };
        let request = self.daemon.client.post(format!("/networks/{NETWORK_NAME}/connect"));
        request.json(&json!({"Container": container})).send().await?;
        self.daemon.refresh(&container).await
    }

    fn unattached_wakeline_container(&self) -> Option<ContainerId> {
        let cache = self.daemon.cache.lock();
        let container = cache.wakeline_container()?;
        let is_attached = container.networks().any(|name| name == NETWORK_NAME);
        if is_attached { None } else { Some(container.id.clone()) }
    }
}
