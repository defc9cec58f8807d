//! Counts that are asked for from outside. Each is one more vote, and lowers no other.

use axum::extract::{Path, Query, State};
use http::StatusCode;
use serde::Deserialize;
use wakeline_controller::Error;
use wakeline_model::{Command, Signal};

use super::{Scope, Sent, Shared};
use crate::error::Answer;

#[derive(Deserialize)]
pub(super) struct Order {
    replicas: u64,
    #[serde(flatten)]
    scope: Scope,
}

pub(super) async fn scale(
    State(system): Shared,
    Path(name): Path<String>,
    Query(scope): Query<Scope>,
    Sent(order): Sent<Order>,
) -> Answer<(StatusCode, String)> {
    let function = system.function_index.find_in(Some(order.scope.or(scope).name()?), &name)?;
    let count = order.replicas.try_into().unwrap_or(u32::MAX);
    let workload = function.workload();
    function.reconciler.command(Command::Scale(count)).await?;
    let least = workload.scale.floor();
    let most = workload.scale.max;
    let is_within = count == 0 || (least..=most).contains(&count);
    let remark = if is_within {
        String::new()
    } else {
        format!("The count is kept between {least} and {most}.\n")
    };
    Ok((StatusCode::ACCEPTED, remark))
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

/// From Alertmanager, for the functions that scale by steps.
pub(super) async fn alert(
    State(system): Shared,
    Sent(Alerts { alerts }): Sent<Alerts>,
) -> Answer<StatusCode> {
    for Alert { status, labels } in alerts {
        let Ok(function) = system.function_index.find(&labels.function_name) else { continue };
        let view = function.reconciler.view();
        let step =
            view.definition.workload.triggers.iter().find_map(|trigger| match trigger.signal {
                Signal::Steps { add, .. } => Some(add),
                _ => None,
            });
        let count = match (&*status, step) {
            ("firing", Some(step)) => view.status.desired.saturating_add(step),
            ("resolved", Some(_)) if view.status.desired > 1 => 1,
            _ => continue,
        };
        // One that is paused is passed over, since Alertmanager would only send the alert again.
        if let Err(Error::Store(error)) = function.reconciler.command(Command::Scale(count)).await {
            return Err(error.into());
        }
    }
    Ok(StatusCode::OK)
}
