//! Nomad's rules for `migrate`.

use super::{Check, Lint, Severity};
use crate::field::Field;
use crate::nomad::{Group, Job, JobKind, Nanos};

pub(super) const LINT: Lint = Lint {
    code: "invalid-migrate",
    severity: Severity::Allowable,
    harm: "Nomad refuses the job. Only a service has `migrate`; nothing in it is negative; and \
        `min_healthy_time` (10s) is at most `healthy_deadline` (5m).",
    bad: r#"job "shop" {
  migrate { min_healthy_time = "6m" }
  group "web" {
    task "app" { driver = "docker" }
  }
}"#,
    good: r#"job "shop" {
  migrate { min_healthy_time = "5m" }
  group "web" {
    task "app" { driver = "docker" }
  }
}"#,
    checks: &[Check::Group(check)],
};

fn check<'a>(job: &Job<'a>, group: &Group<'a>) {
    let migrate = job.inherited(group, "migrate");
    let refuse = |at: &[Option<Field<'a>>], message: String| migrate.refuse(LINT.code, at, message);
    if job.kind.is_some_and(|kind| kind != JobKind::Service) && migrate.is_written() {
        return refuse(&[], "`migrate` is only for service jobs".into());
    }
    let parallel = migrate.integer("max_parallel", 1);
    let is_valid = |check| {
        ["checks", "task_states"].contains(&check)
            || (check.is_empty() && parallel.is_none_or(|setting| setting.value == 0))
    };
    if let Some(setting) =
        migrate.word("health_check", "checks").filter(|setting| !is_valid(setting.value))
    {
        refuse(&[setting.field], "health_check is checks or task_states".into());
    }
    if let Some(setting) = parallel.filter(|setting| setting.value < 0) {
        refuse(&[setting.field], format!("{setting} must not be negative"));
    }
    let least = migrate.duration("min_healthy_time", 10);
    let healthy = migrate.duration("healthy_deadline", 300);
    for setting in [least, healthy].into_iter().flatten().filter(|setting| setting.value < Nanos(0))
    {
        refuse(&[setting.field], format!("{setting} must not be negative"));
    }
    if let Some((least, healthy)) =
        least.zip(healthy).filter(|(least, healthy)| least.value > healthy.value)
    {
        refuse(&[least.field, healthy.field], format!("{least} must not be above {healthy}"));
    }
}
