//! Counts pods, for the `kubernetes-workload` trigger.

use async_trait::async_trait;
use serde::Deserialize;
use wakeline_model::Name;
use wakeline_platform::Pods;

use crate::KubernetesEngine;
use crate::api::Priority;
use crate::key::Kind;

#[derive(Deserialize)]
struct List {
    items: Vec<Pod>,
}

#[derive(Deserialize)]
struct Pod {
    spec: Spec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    node_name: Option<String>,
}

#[async_trait]
impl Pods for KubernetesEngine {
    async fn nodes(&self, namespace: &Name, selector: &str) -> Result<Vec<Option<String>>, String> {
        let query = form_urlencoded::Serializer::new(String::new())
            .append_pair("labelSelector", selector)
            .append_pair("fieldSelector", "status.phase!=Succeeded,status.phase!=Failed")
            // From the API server's cache.
            .append_pair("resourceVersion", "0")
            .finish();
        let path = format!("{}?{query}", Kind::Pod.collection(namespace.as_str()));
        let list = self.api.turn(Priority::Reading).await.get::<List>(&path).await;
        Ok(list
            .map_err(|error| error.to_string())?
            .items
            .into_iter()
            .map(|pod| pod.spec.node_name)
            .collect())
    }
}
