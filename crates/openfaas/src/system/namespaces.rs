//! Namespaces. One exists if it is the default, has been created, or has a function.

use std::collections::{BTreeMap, BTreeSet};

use axum::Json;
use axum::extract::{Path, State};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use wakeline_model::{Name, Origin};

use super::{Sent, Shared, System, namespace_name};
use crate::error::{Answer, ApiError};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Namespace {
    name: String,
    labels: Option<BTreeMap<String, String>>,
    annotations: Option<BTreeMap<String, String>>,
}

impl System {
    async fn namespaces(&self) -> Answer<BTreeSet<String>> {
        let created = self.database.run(|connection| {
            Ok(connection
                .prepare_cached("SELECT name FROM namespaces")?
                .query_map([], |row| row.get(0))?
                .collect::<Result<BTreeSet<_>, _>>()?)
        });
        let in_use = self
            .function_index
            .all()
            .into_iter()
            .map(|(id, _)| id.namespace)
            .chain([Name::function_namespace()]);
        Ok(created.await?.into_iter().chain(in_use.map(|name| name.to_string())).collect())
    }

    async fn existing_namespace(&self, text: &str) -> Answer<Name> {
        let name = namespace_name(text)?;
        if self.namespaces().await?.contains(text) {
            Ok(name)
        } else {
            Err(ApiError::missing(format!("There is no namespace {name}.")))
        }
    }

    async fn keep_namespace(&self, name: Name, namespace: Namespace) -> Answer<StatusCode> {
        let description = serde_json::to_string(&namespace).map_err(ApiError::internal)?;
        let sql = "INSERT OR REPLACE INTO namespaces VALUES (?, ?)";
        self.database
            .run(move |connection| Ok(connection.execute(sql, [name.as_str(), &description])?))
            .await?;
        Ok(StatusCode::ACCEPTED)
    }
}

pub(super) async fn list(State(system): Shared) -> Answer<Json<BTreeSet<String>>> {
    system.namespaces().await.map(Json)
}

pub(super) async fn describe(
    State(system): Shared,
    Path(name): Path<String>,
) -> Answer<Json<Namespace>> {
    let key = system.existing_namespace(&name).await?;
    let kept = system.database.run(move |connection| {
        let found = connection.query_row(
            "SELECT description FROM namespaces WHERE name = ?",
            [key.as_str()],
            |row| row.get::<_, String>(0),
        );
        Ok(rusqlite::OptionalExtension::optional(found)?)
    });
    let Namespace { labels, annotations, .. } =
        kept.await?.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
    Ok(Json(Namespace {
        name,
        labels: Some(labels.unwrap_or_default()),
        annotations: Some(annotations.unwrap_or_default()),
    }))
}

pub(super) async fn create(
    State(system): Shared,
    Sent(namespace): Sent<Namespace>,
) -> Answer<StatusCode> {
    let _changing = system.changing.lock().await;
    let name = namespace_name(&namespace.name)?;
    system.require_own_namespace(&name).await?;
    if system.namespaces().await?.contains(name.as_str()) {
        return Err(ApiError::conflict(format!("The namespace {name} exists already.")));
    }
    system.keep_namespace(name, namespace).await
}

pub(super) async fn update(
    State(system): Shared,
    Path(name): Path<String>,
    Sent(namespace): Sent<Namespace>,
) -> Answer<StatusCode> {
    let _changing = system.changing.lock().await;
    system.keep_namespace(system.existing_namespace(&name).await?, namespace).await
}

/// Its functions and secrets go with it, unless it has something that this API could not have made.
pub(super) async fn delete(State(system): Shared, Path(name): Path<String>) -> Answer<StatusCode> {
    let _changing = system.changing.lock().await;
    let controller = &system.controller;
    let name = system.existing_namespace(&name).await?;
    if name == Name::function_namespace() {
        return Err(ApiError::bad(format!("{name} is the default namespace, and stays.")));
    }
    let running = controller
        .reconcilers()
        .into_iter()
        .map(|reconciler| reconciler.view())
        .filter(|view| !view.deleted)
        .map(|view| view.definition);
    let inside: Vec<_> = running
        .chain(controller.dormant().await)
        .filter(|definition| definition.workload.id.namespace == name)
        .collect();
    if let Some(other) = inside.iter().find(|definition| {
        definition.origin != Origin::Api || definition.workload.function.is_none()
    }) {
        return Err(ApiError::conflict(format!(
            "{} is from {}; remove it there first.",
            other.workload.id, other.origin
        )));
    }
    for function in inside {
        controller.delete(&function.workload.id, &Origin::Api).await?;
    }
    for secret in controller.secret_store.list().iter().filter(|id| id.namespace == name) {
        controller.secret_store.remove(secret).await?;
    }
    system
        .database
        .run(move |connection| {
            Ok(connection.execute("DELETE FROM namespaces WHERE name = ?", [name.as_str()])?)
        })
        .await?;
    Ok(StatusCode::ACCEPTED)
}
