//! A percentage of a request that some container does not make.

use wakeline_model::{Diagnostic, Level, Resource, Signal};

use super::{Check, Lint, Severity};
use crate::draft::{Draft, Format};

pub(super) const LINT: Lint = Lint {
    code: "cpu-without-request",
    severity: Severity::Warning,
    harm: "Utilization is a share of the containers' requests. If one has none, KEDA refuses the object unless \
        a LimitRange supplies it, and Wakeline takes one core.",
    bad: "apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec: {template: {spec: {containers: [{name: app, image: shop}]}}}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: shop}
spec:
  scaleTargetRef: {name: shop}
  minReplicaCount: 1
  triggers: [{type: cpu, metricType: Utilization, metadata: {value: '60'}}]",
    good: "apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec: {template: {spec: {containers: [{name: app, image: shop, resources: {requests: {cpu: 250m}}}]}}}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: shop}
spec:
  scaleTargetRef: {name: shop}
  minReplicaCount: 1
  triggers: [{type: cpu, metricType: Utilization, metadata: {value: '60'}}]",
    checks: &[Check::Workload(check)],
};

fn check(draft: &Draft<'_>) {
    let has_pod = draft.format == Format::Keda && draft.place("run").is_some();
    for (trigger, place) in draft.triggers().filter(|_| has_pod && draft.place("run.cpu").is_none())
    {
        if let Signal::Resource { resource: Resource::Cpu, target: Level::Percent(_) } =
            trigger.signal
        {
            let message = "this is a percentage of the cpu request, which a container of the target does not have";
            let help = "set resources.requests.cpu in every container";
            place.of("value").object(Diagnostic::warning(LINT.code, "", message).help(help));
        }
    }
}
