//! The network that Wakeline's own containers share.

use http::{Method, StatusCode};
use serde::Deserialize;
use serde_json::json;

use crate::DockerEngine;
use crate::api::{Error, escaped};

pub(crate) const NETWORK: &str = "wakeline";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Network {
    id: String,
    name: String,
}

impl DockerEngine {
    /// Makes it, and joins it if we are in a container.
    pub(crate) async fn provide_network(&self) -> Result<(), Error> {
        let _alone = self.making_network.lock().await;
        let filters = escaped(&json!({"name": [NETWORK]}).to_string());
        let mut found: Vec<Network> =
            self.api.get(format!("/networks?filters={filters}")).read().await?;
        found.retain(|network| network.name == NETWORK);
        if found.is_empty() {
            let order = json!({"Name": NETWORK, "CheckDuplicate": true});
            match self.api.post("/networks/create").json(&order).done().await {
                Ok(()) | Err(Error::Refused(StatusCode::CONFLICT, _)) => {}
                Err(error) => return Err(error),
            }
        }
        // Before version 25, two calls at once make two of that name, and then Docker uses neither. It
        // refuses to remove one that has containers.
        let mut surplus = found.len().saturating_sub(1);
        for Network { id, .. } in found {
            if surplus > 0
                && self.api.call(Method::DELETE, format!("/networks/{id}")).done().await.is_ok()
            {
                surplus -= 1;
            }
        }
        let outside = self
            .cache
            .lock()
            .own_container()
            .filter(|own| own.networks().all(|name| name != NETWORK))
            .map(|own| own.id.clone());
        let Some(own) = outside else { return Ok(()) };
        self.api
            .post(format!("/networks/{NETWORK}/connect"))
            .json(&json!({"Container": own}))
            .done()
            .await?;
        self.refresh(&own).await
    }

    /// After Wakeline's own container has been recreated, it is no longer on that network.
    pub(crate) async fn rejoin_network(&self) -> Result<(), Error> {
        let has_own = self.cache.lock().containers().any(|container| container.tag.is_some());
        if has_own { self.provide_network().await } else { Ok(()) }
    }
}
