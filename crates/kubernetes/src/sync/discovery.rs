//! Finds the path of a target of any kind, by API discovery.

use serde_json::Value;

use crate::client::{Error, Key, Permit, api_root, collection, is_name};
use crate::objects::meta::items;

/// Returns the path of an object whose kind, written as `KIND[.GROUP]`, has a `/scale`.
pub(super) async fn discover_path(permit: &Permit<'_>, key: &Key) -> Result<String, Error> {
    let written = key.kind.name();
    let unknown = || Error::NotFound(format!("the cluster has no kind {written} with a /scale"));
    let (kind, versions) = match written.split_once('.') {
        None => (written, vec!["apps/v1".to_owned(), "v1".to_owned()]),
        Some((kind, group)) if is_name(group) => match group_versions(permit, group).await {
            Err(Error::NotFound(_)) => return Err(unknown()),
            versions => (kind, versions?),
        },
        Some(_) => return Err(unknown()),
    };
    for version in versions {
        let list: Value = permit.get(&api_root(&version)).await?;
        if let Some(plural) = scalable_resource(&list["resources"], kind) {
            return Ok(format!("{}/{}", collection(&version, &key.namespace, plural), key.name));
        }
    }
    Err(unknown())
}

/// Returns the versions of an API group, the preferred one first.
async fn group_versions(permit: &Permit<'_>, group: &str) -> Result<Vec<String>, Error> {
    let group: Value = permit.get(&format!("/apis/{group}")).await?;
    let versions = [&group["preferredVersion"]].into_iter().chain(items(&group["versions"]));
    Ok(versions.filter_map(|version| version["groupVersion"].as_str()).map(Into::into).collect())
}

/// Returns the plural name of the resource of `kind` that has a `/scale`.
fn scalable_resource<'a>(resources: &'a Value, kind: &str) -> Option<&'a str> {
    items(resources)
        .filter(|resource| {
            resource["kind"].as_str().is_some_and(|name| name.eq_ignore_ascii_case(kind))
        })
        .filter_map(|resource| resource["name"].as_str())
        .find(|plural| {
            items(resources).any(|resource| resource["name"] == format!("{plural}/scale"))
        })
}
