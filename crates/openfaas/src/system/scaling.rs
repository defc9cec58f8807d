//! The handlers for counts that are asked for from outside. Each is one more vote, and lowers no
//! other.

use axum::extract::{Path, Query, State};
use http::StatusCode;
use serde::Deserialize;
use wakeline_controller::Error;
use wakeline_model::{Command, Signal};

use super::extract::{JsonBody, Scope};
use super::state::SystemState;
use crate::error::ApiResult;

#[derive(Deserialize)]
pub(super) struct ScaleRequest {
    replicas: u64,
    #[serde(flatten)]
    scope: Scope,
}

pub(super) async fn scale(
    State(system): SystemState,
    Path(name): Path<String>,
    Query(scope): Query<Scope>,
    JsonBody(request): JsonBody<ScaleRequest>,
) -> ApiResult<(StatusCode, String)> {
    let function = system.function_index.find_in(Some(request.scope.or(scope).name()?), &name)?;
    let count = request.replicas.try_into().unwrap_or(u32::MAX);
    let workload = function.workload();
    function.reconciler.command(Command::Scale(count)).await?;
    let min = workload.scale.floor();
    let max = workload.scale.max;
    let is_within = count == 0 || (min..=max).contains(&count);
    let note = if is_within {
        String::new()
    } else {
        format!("The count is kept between {min} and {max}.\n")
    };
    Ok((StatusCode::ACCEPTED, note))
}

#[derive(Deserialize)]
pub(super) struct Alerts {
    alerts: Vec<Alert>,
}

#[derive(Deserialize)]
struct Alert {
    #[serde(default)]
    status: String,
    #[serde(default)]
    labels: Labels,
}

#[derive(Default, Deserialize)]
struct Labels {
    #[serde(default)]
    function_name: String,
}

/// Handles Alertmanager's alerts, for the functions that scale by steps.
pub(super) async fn alert(
    State(system): SystemState,
    JsonBody(Alerts { alerts }): JsonBody<Alerts>,
) -> ApiResult<StatusCode> {
    for Alert { status, labels } in alerts {
        let Ok(function) = system.function_index.find(&labels.function_name) else { continue };
        let snapshot = function.reconciler.snapshot();
        let step =
            snapshot.definition.workload.triggers.iter().find_map(|trigger| match trigger.signal {
                Signal::Steps { add, .. } => Some(add),
                _ => None,
            });
        let count = match (&*status, step) {
            ("firing", Some(step)) => snapshot.status.desired.saturating_add(step),
            ("resolved", Some(_)) if snapshot.status.desired > 1 => 1,
            _ => continue,
        };
        // A paused function is no error, since Alertmanager would only send the alert again.
        if let Err(Error::Store(error)) = function.reconciler.command(Command::Scale(count)).await {
            return Err(error.into());
        }
    }
    Ok(StatusCode::OK)
}
