//! Kubernetes objects as text. Each is a whole document, so they add up.

/// Returns a trigger that wants `count` at all times.
pub fn always(count: u32) -> String {
    let window = |start, end| {
        format!(
            "{{type: cron, metadata: {{timezone: UTC, start: 0 {start} * * *, end: 0 {end} * * *, desiredReplicas: '{count}'}}}}"
        )
    };
    format!("{}, {}", window(0, 13), window(12, 1))
}

pub fn object(version: &str, kind: &str, name: &str, spec: &str) -> String {
    format!(
        "---\n{{apiVersion: {version}, kind: {kind}, metadata: {{name: {name}}}, spec: {{{spec}}}}}\n"
    )
}

/// Returns a Deployment whose pods have the label `app`, and run the sample app under their own
/// names. `container` holds more keys for the container.
pub fn deployment(name: &str, count: u32, arguments: &str, container: &str) -> String {
    let spec = format!(
        "replicas: {count}, selector: {{matchLabels: {{app: {name}}}}}, template: {{metadata: {{labels: {{app: {name}}}}}, spec: {{
         containers: [{{name: app, image: 'app:1', args: [--name, '$(POD)', {arguments}], ports: [{{containerPort: 8080}}],
          env: [{{name: POD, valueFrom: {{fieldRef: {{fieldPath: metadata.name}}}}}}], {container}}}]}}}}"
    );
    object("apps/v1", "Deployment", name, &spec)
}

/// Returns a Deployment that has a count, and never any pods.
pub fn paused_deployment(name: &str, count: u32) -> String {
    deployment(name, count, "", "").replace("replicas:", "paused: true, replicas:")
}

pub fn service(name: &str) -> String {
    object(
        "v1",
        "Service",
        name,
        &format!("selector: {{app: {name}}}, ports: [{{port: 80, targetPort: 8080}}]"),
    )
}

/// Returns a ScaledObject for the Deployment of its name, which scales down without delay.
pub fn scaled_object(name: &str, triggers: &str, more: &str) -> String {
    let spec = format!(
        "scaleTargetRef: {{name: {name}}}, pollingInterval: 1, triggers: [{triggers}],
         advanced: {{horizontalPodAutoscalerConfig: {{behavior: {{scaleDown: {{stabilizationWindowSeconds: 0}}}}}}}}, {more}"
    );
    object("keda.sh/v1alpha1", "ScaledObject", name, &spec)
}

/// Returns an HTTPScaledObject for `NAME.localhost`, with its Service.
pub fn http_object(name: &str, more: &str) -> String {
    let spec = format!(
        "hosts: [{name}.localhost], scaleTargetRef: {{name: {name}, service: {name}, port: 80}}, {more}"
    );
    service(name) + &object("http.keda.sh/v1alpha1", "HTTPScaledObject", name, &spec)
}

/// Returns a trigger that leaves the requests to the HTTP object `name`.
pub fn requests(name: &str) -> String {
    format!(
        "{{type: external-push, metadata: {{httpScaledObject: {name}, scalerAddress: 'scaler.keda:9090'}}}}"
    )
}

/// Returns a trigger that wants one instance for each entry of the list `work`.
pub fn list(address: impl std::fmt::Display) -> String {
    format!("{{type: redis, metadata: {{address: '{address}', listName: work, listLength: '1'}}}}")
}

/// Returns a ScaledJob. `container` holds the keys of its only container, besides the name.
pub fn scaled_job(name: &str, trigger: &str, container: &str, more: &str) -> String {
    let spec = format!(
        "jobTargetRef: {{template: {{spec: {{restartPolicy: Never, containers: [{{name: app, {container}}}]}}}}}},
         pollingInterval: 1, triggers: [{trigger}], {more}"
    );
    object("keda.sh/v1alpha1", "ScaledJob", name, &spec)
}
