//! KEDA's default for a query with no result.

use wakeline_model::{Diagnostic, Signal};

use super::{Check, Lint, Severity};
use crate::draft::{Draft, Format};

pub(super) const LINT: Lint = Lint {
    code: "empty-counts-as-zero",
    severity: Severity::Note,
    harm: "By KEDA's default, which Wakeline keeps for KEDA's files, an empty result is 0. So when a scrape \
        fails or a metric is renamed, the workload scales down.",
    bad: "apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: shop}
spec:
  scaleTargetRef: {name: shop}
  triggers:
    - type: prometheus
      metadata: {serverAddress: 'http://prometheus:9090', query: sum(depth), threshold: '10'}",
    good: "apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: shop}
spec:
  scaleTargetRef: {name: shop}
  triggers:
    - type: prometheus
      metadata: {serverAddress: 'http://prometheus:9090', query: sum(depth), threshold: '10', ignoreNullValues: 'false'}",
    checks: &[Check::Workload(check)],
};

fn check(draft: &Draft<'_>) {
    const KEY: &str = "ignoreNullValues";
    for (trigger, place) in draft.triggers().filter(|_| draft.format == Format::Keda) {
        if matches!(&trigger.signal, Signal::Polled(polled) if polled.settings.contains_key(KEY))
            && place.settings.find(KEY).is_none()
        {
            let message = format!(
                "{KEY} is true by default, so an empty result counts as 0 and scales the workload down"
            );
            let help = format!(
                "write {KEY}: \"false\" to hold the count instead, or \"true\" if that is meant"
            );
            place.kind.object(Diagnostic::note(LINT.code, "", message).help(help));
        }
    }
}
