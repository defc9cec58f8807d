//! Finds a stop timeout that is longer than the rollout may go without progress.

use std::time::Duration;

use wakeline_model::{Deadline, Diagnostic, DisplayDuration, Kind, Workload};

use super::lint::{Check, Lint};
use crate::draft::{Draft, Format};
use crate::finding::MaxSeverity;
use crate::formats::nomad::{Group, Job, JobKind, Nanos, kill_timeout};

pub(super) const LINT: Lint = Lint {
    code: "kill-timeout-exceeds-deadline",
    severity: MaxSeverity::Allowable,
    explanation: "One slow stop fails the rollout, and on Nomad the failed version's instances then start anyway. It \
        compares Nomad's `kill_timeout` with `progress_deadline` (10m), after inheritance, and \
        `run.stopTimeout` with a written `rollout.deadline`. A deadline of 0 is none. For a Deployment's \
        grace period and `progressDeadlineSeconds` (600) it is a warning.",
    bad: r#"job "shop" {
  update {
    healthy_deadline  = "10s"
    min_healthy_time  = "5s"
    progress_deadline = "15s"
  }
  group "web" {
    task "app" {
      driver = "docker"
      kill_timeout = "25s"
    }
  }
}"#,
    good: r#"job "shop" {
  update { progress_deadline = "0" }
  group "web" {
    task "app" {
      driver = "docker"
      kill_timeout = "25s"
    }
  }
}"#,
    checks: &[Check::Workload(check), Check::Group(check_nomad)],
};

const KUBERNETES_DEADLINE: Duration = Duration::from_mins(10);

fn check(draft: &Draft<'_>) {
    let Workload { kind, run, rollout, .. } = &draft.workload;
    let is_deployment =
        run.adopt.as_ref().is_some_and(|target| target.as_str().starts_with("deployment/"));
    // A rollout stops no job, unless jobs report when they are idle.
    if *kind == Kind::Job && run.busy.is_none() {
        return;
    }
    let (deadline, name) = match (draft.format, rollout.deadline) {
        (Format::Native | Format::Keda, Deadline::After(deadline)) => {
            (deadline, draft.key_name("rollout.deadline"))
        }
        (Format::Keda, Deadline::Unset) if is_deployment => {
            (KUBERNETES_DEADLINE, "the default progressDeadlineSeconds")
        }
        _ => return,
    };
    if run.stop_timeout > deadline {
        let key = if draft.field("run.stopTimeout").is_some() {
            "run.stopTimeout"
        } else {
            "rollout.deadline"
        };
        let timeout = draft.key_name("run.stopTimeout");
        let stop = DisplayDuration(run.stop_timeout);
        let deadline = DisplayDuration(deadline);
        let message = format!(
            "{timeout} ({stop}) is greater than {name} ({deadline}), so one slow stop fails the rollout"
        );
        draft.report(match draft.format {
            Format::Native => Diagnostic::error(LINT.code, key, message)
                .help("raise the deadline, lower the timeout, or write `deadline: 0` for none"),
            _ => Diagnostic::warning(LINT.code, key, message)
                .help("raise the deadline, or shorten the grace period"),
        });
    }
}

fn check_nomad<'a>(job: &Job<'a>, group: &Group<'a>) {
    let deadline = job.inherited(group, "update").duration("progress_deadline", 600);
    let Some(deadline) = deadline
        .filter(|deadline| deadline.value > Nanos(0) && matches!(job.kind, Some(JobKind::Service)))
    else {
        return;
    };
    for timeout in group
        .tasks
        .iter()
        .filter_map(|task| kill_timeout(*task))
        .filter(|timeout| timeout.value > deadline.value)
    {
        let message =
            format!("{timeout} is greater than {deadline}, so one slow stop fails the deployment");
        let help = "raise progress_deadline, lower kill_timeout, or write progress_deadline = \"0\" for none";
        timeout
            .field
            .or(deadline.field)
            .unwrap_or(group.block)
            .report(Diagnostic::error(LINT.code, "", message).help(help));
    }
}
