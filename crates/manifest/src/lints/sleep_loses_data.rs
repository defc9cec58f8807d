//! A platform that throws a workload's disk away when its count falls to 0.

use wakeline_model::Diagnostic;

use super::{Check, Lint, Severity};
use crate::draft::Draft;

/// Where a reader notes the setting that ties data to a running instance.
pub(crate) const PLACE: &str = "disk";

pub(super) const LINT: Lint = Lint {
    code: "sleep-loses-data",
    severity: Severity::Warning,
    harm: "Nomad passes a sticky or migrating `ephemeral_disk` only to an allocation that replaces a running \
        one, and a StatefulSet with `whenScaled: Delete` loses its claims with its pods. So Wakeline keeps one \
        instance running, and the workload never sleeps. Keep the data in a volume that outlasts the instance.",
    bad: r#"job "wiki" {
  group "wiki" {
    meta = { "wakeline.idle" = "10m" }
    network {
      port "http" {}
    }
    ephemeral_disk { sticky = true }
    task "wiki" {
      driver = "docker"
      config { image = "wiki:1" }
    }
  }
}"#,
    good: r#"job "wiki" {
  group "wiki" {
    meta = { "wakeline.idle" = "10m" }
    network {
      port "http" {}
    }
    task "wiki" {
      driver = "docker"
      config { image = "wiki:1" }
    }
  }
}"#,
    checks: &[Check::Workload(check)],
};

fn check(draft: &Draft<'_>) {
    let scale = &draft.workload.scale;
    if draft.place(PLACE).is_some() && scale.min == 0 && scale.pause.is_none() {
        let message = "this data would be lost in sleep, so one instance is kept running";
        let help =
            "keep the data in a volume that outlasts the instance, or raise the minimum to 1";
        draft.object(Diagnostic::warning(LINT.code, PLACE, message).help(help));
    }
}
