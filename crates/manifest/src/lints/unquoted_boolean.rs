//! A boolean where a program expects text.

use wakeline_model::Diagnostic;

use super::{Check, Lint, Severity};
use crate::field::Field;
use crate::nomad::{Group, Job};

pub(super) const LINT: Lint = Lint {
    code: "unquoted-boolean",
    severity: Severity::Warning,
    harm: "HCL2 passes `true` to the task as \"true\", but HCL1 made it \"1\", which a program that compares \
        text takes for false. With quotes, every version of Nomad passes the same.",
    bad: r#"job "shop" {
  group "web" {
    task "app" {
      driver = "docker"
      env { CACHE = true }
    }
  }
}"#,
    good: r#"job "shop" {
  group "web" {
    task "app" {
      driver = "docker"
      env { CACHE = "true" }
    }
  }
}"#,
    checks: &[Check::Group(check)],
};

fn check<'a>(_: &Job<'a>, group: &Group<'a>) {
    for variable in group.tasks.iter().filter_map(|task| task.find("env")).flat_map(Field::children)
    {
        if let word @ ("true" | "false") = variable.as_written() {
            let digit = u8::from(word == "true");
            let message = format!(
                "{} is an unquoted boolean, which HCL1 passed on as \"{digit}\"",
                variable.key
            );
            variable.object(
                Diagnostic::warning(LINT.code, "", message).help(format!("write \"{word}\"")),
            );
        }
    }
}
