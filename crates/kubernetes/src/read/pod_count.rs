//! Counts pods, for the `kubernetes-workload` trigger.

use serde::Deserialize;

use crate::client::{Api, Error, Kind, Priority};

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

/// Returns the node of each pod that `selector` selects and that has not ended.
pub(crate) async fn pod_nodes(
    api: &Api,
    namespace: &str,
    selector: &str,
) -> Result<Vec<Option<String>>, Error> {
    let query = form_urlencoded::Serializer::new(String::new())
        .append_pair("labelSelector", selector)
        .append_pair("fieldSelector", "status.phase!=Succeeded,status.phase!=Failed")
        // This version lets the API server respond from its cache.
        .append_pair("resourceVersion", "0")
        .finish();
    let path = format!("{}?{query}", Kind::Pod.collection(namespace));
    let list: List = api.permit(Priority::Read).await.get(&path).await?;
    Ok(list.items.into_iter().map(|pod| pod.spec.node_name).collect())
}
