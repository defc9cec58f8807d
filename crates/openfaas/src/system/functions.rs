//! The handlers that deploy, list and remove functions.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::{Path, Query, State};
use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use wakeline_controller::{Admission, AdmitOptions, Change};
use wakeline_manifest::{Deployment, Finding, ReadContext};
use wakeline_model::{Command, Definition, InstanceState, Origin, Severity, WorkloadId};

use super::extract::{JsonBody, Scope, is_true};
use super::state::{System, SystemState};
use crate::error::{ApiError, ApiResult};
use crate::function::IndexedFunction;

/// The time over which the use of CPU is averaged.
const USAGE_WINDOW: Duration = Duration::from_millis(200);
const USAGE_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) async fn list(
    State(system): SystemState,
    Query(scope): Query<Scope>,
) -> ApiResult<Json<Vec<Value>>> {
    let namespace = scope.name()?;
    let functions =
        system.function_index.all().into_iter().filter(|(id, _)| id.namespace == namespace);
    Ok(Json(functions.map(|(_, function)| status(&function)).collect()))
}

#[derive(Deserialize)]
pub(super) struct DescribeOptions {
    usage: Option<String>,
}

pub(super) async fn describe(
    State(system): SystemState,
    Path(name): Path<String>,
    Query(scope): Query<Scope>,
    Query(options): Query<DescribeOptions>,
) -> ApiResult<Json<Value>> {
    let function = system.function_index.find_in(Some(scope.name()?), &name)?;
    let mut status = status(&function);
    if is_true(options.usage.as_deref())
        && let Ok(Some(usage)) =
            tokio::time::timeout(USAGE_TIMEOUT, usage(&system, &function.workload().id)).await
    {
        status["usage"] = usage;
    }
    Ok(Json(status))
}

fn status(function: &IndexedFunction) -> Value {
    let snapshot = function.reconciler.snapshot();
    let id = &snapshot.definition.workload.id;
    let mut deployment = deployment(&snapshot.definition);
    deployment
        .labels
        .insert(wakeline_platform::watchdog::FUNCTION_LABEL.into(), id.name.to_string());
    let mut status = json!(deployment);
    if let Some(fields) = status.as_object_mut() {
        fields.remove("service");
    }
    for (key, value) in [
        ("name", json!(id.name)),
        ("namespace", json!(id.namespace)),
        ("replicas", json!(snapshot.status.desired)),
        ("availableReplicas", json!(snapshot.status.count(InstanceState::Ready))),
        (
            "invocationCount",
            json!(
                function.stats.lock().invocations()
                    + function.reconciler.followers_traffic().arrivals
            ),
        ),
        ("createdAt", json!(snapshot.created.timestamp())),
    ] {
        status[key] = value;
    }
    status
}

/// Returns the deployment as it was submitted or, for a function of a native file, as much as
/// faas-cli shows of one.
fn deployment(Definition { workload, text, .. }: &Definition) -> Deployment {
    text.as_deref().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_else(|| {
        let labels = [("min", workload.scale.floor()), ("max", workload.scale.max)];
        Deployment {
            image: workload.run.image.as_deref().unwrap_or_default().to_owned(),
            secrets: workload.run.secrets.iter().map(ToString::to_string).collect(),
            labels: BTreeMap::from(
                labels.map(|(key, count)| (format!("com.openfaas.scale.{key}"), count.to_string())),
            ),
            ..Deployment::default()
        }
    })
}

async fn usage(system: &System, id: &WorkloadId) -> Option<Value> {
    let engine = system.controller.engine();
    let before = engine.measure(id).await.ok().filter(|usage| !usage.is_empty())?;
    let began = Instant::now();
    tokio::time::sleep(USAGE_WINDOW).await;
    let after = engine.measure(id).await.ok()?;
    let cpu: Duration =
        after.iter().filter_map(|(id, now)| now.cpu.checked_sub(before.get(id)?.cpu)).sum();
    Some(json!({
        "cpu": cpu.div_duration_f64(began.elapsed()) * 1000.0,
        "totalMemoryBytes": after.values().map(|usage| usage.memory_bytes).sum::<u64>(),
    }))
}

pub(super) async fn create(
    State(system): SystemState,
    Query(scope): Query<Scope>,
    JsonBody(mut deployment): JsonBody<Deployment>,
) -> ApiResult<(StatusCode, String)> {
    let _lock = system.change_lock.lock().await;
    let id = identify(&mut deployment, scope)?;
    if system.controller.reconciler(&id).is_some_and(|reconciler| !reconciler.snapshot().deleted) {
        return Err(ApiError::conflict(format!("{id} exists already.")));
    }
    deploy(&system, &id, &deployment).await
}

pub(super) async fn update(
    State(system): SystemState,
    Query(scope): Query<Scope>,
    JsonBody(mut deployment): JsonBody<Deployment>,
) -> ApiResult<(StatusCode, String)> {
    let _lock = system.change_lock.lock().await;
    let id = identify(&mut deployment, scope)?;
    system.function_index.find_in(Some(id.namespace.clone()), id.name.as_str())?;
    deploy(&system, &id, &deployment).await
}

fn identify(deployment: &mut Deployment, scope: Scope) -> ApiResult<WorkloadId> {
    let namespace = Scope { namespace: Some(deployment.namespace.clone()) }.or(scope).name()?;
    deployment.namespace = namespace.to_string();
    let name = deployment
        .service
        .parse()
        .map_err(|error| ApiError::bad_request(format!("The name of a function: {error}.")))?;
    Ok(WorkloadId { namespace, name })
}

/// Deploys a function. The response's body is the warnings. faas-cli shows it only on a failure, so
/// they are logged too.
async fn deploy(
    system: &System,
    id: &WorkloadId,
    deployment: &Deployment,
) -> ApiResult<(StatusCode, String)> {
    system.require_own_namespace(&id.namespace).await?;
    let admission = Admission::read(
        &system.controller,
        &[deployment.to_source()],
        &ReadContext::default(),
        &system.settings.allow,
    );
    // In a file this is only a warning, since a file is read before any secret can be set.
    if let Some(missing) =
        admission.manifest.findings.iter().find(|finding| finding.code == "missing-secret")
    {
        return Err(ApiError::bad_request(format!("{}.", missing.message)));
    }
    let outcome = admission
        .admit(|_| Origin::Api, AdmitOptions { try_now: true, ..AdmitOptions::default() })
        .await?;
    let mut lines: Vec<_> = outcome
        .findings
        .iter()
        .filter(|finding| finding.severity > Severity::Note)
        .map(Finding::unplaced)
        .collect();
    let Some(accepted) = outcome.accepted else {
        return Err(ApiError::bad_request(lines.join("\n")));
    };
    if deployment.registry_auth.is_some() {
        lines.push("`registryAuth` is not used; log the engine in to the registry".to_owned());
    }
    for line in &lines {
        tracing::warn!("{id}: {line}");
    }

    // As in OpenFaaS, to deploy again is to start anew: the image's tag or a secret may have
    // changed.
    let is_same_run = accepted
        .iter()
        .all(|workload| matches!(workload.change, Change::Unchanged | Change::Reconfigured));
    if is_same_run && let Some(reconciler) = system.controller.reconciler(id) {
        reconciler.command(Command::Restart).await?;
    }
    tracing::info!("{id} is deployed");
    Ok((StatusCode::ACCEPTED, lines.into_iter().map(|line| line + "\n").collect()))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct DeleteRequest {
    function_name: String,
    #[serde(flatten)]
    scope: Scope,
}

pub(super) async fn delete(
    State(system): SystemState,
    Query(scope): Query<Scope>,
    JsonBody(request): JsonBody<DeleteRequest>,
) -> ApiResult<StatusCode> {
    let _lock = system.change_lock.lock().await;
    if request.function_name.is_empty() {
        return Err(ApiError::bad_request("`functionName` is empty."));
    }
    let function = system
        .function_index
        .find_in(Some(request.scope.or(scope).name()?), &request.function_name)?;
    system.controller.delete(&function.workload().id, &Origin::Api).await?;
    Ok(StatusCode::ACCEPTED)
}
