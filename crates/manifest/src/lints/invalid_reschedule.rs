//! Nomad's rules for `reschedule`.

use super::{Check, Lint, Severity};
use crate::field::Field;
use crate::nomad::{Group, Job, JobKind, Nanos};

pub(super) const LINT: Lint = Lint {
    code: "invalid-reschedule",
    severity: Severity::Allowable,
    harm: "Nomad refuses the job. A service is `unlimited` by default, so `attempts` needs `unlimited = false` \
        and an `interval` of at least 15s that they fit in. `delay` is at least 5s and, if it grows, at most \
        `max_delay`. System jobs have no such block.",
    bad: r#"job "shop" {
  group "web" {
    reschedule { attempts = 3 }
    task "app" { driver = "docker" }
  }
}"#,
    good: r#"job "shop" {
  group "web" {
    reschedule {
      attempts  = 3
      interval  = "1h"
      unlimited = false
    }
    task "app" { driver = "docker" }
  }
}"#,
    checks: &[Check::Group(check)],
};

fn check<'a>(job: &Job<'a>, group: &Group<'a>) {
    let policy = job.inherited(group, "reschedule");
    let refuse = |at: &[Option<Field<'a>>], message: String| policy.refuse(LINT.code, at, message);
    let is_service = match job.kind {
        Some(JobKind::System | JobKind::SysBatch) if policy.is_written() => {
            return refuse(&[], "`reschedule` is only for service and batch jobs".into());
        }
        Some(kind @ (JobKind::Service | JobKind::Batch)) => kind == JobKind::Service,
        _ => return,
    };
    let (attempts, interval, delay, function, most) =
        if is_service { (0, 0, 30, "exponential", 3600) } else { (1, 86_400, 5, "constant", 0) };
    let (Some(attempts), Some(unlimited), Some(interval), Some(delay), Some(function), Some(most)) = (
        policy.integer("attempts", attempts),
        policy.flag("unlimited", is_service),
        policy.duration("interval", interval),
        policy.duration("delay", delay),
        policy.word("delay_function", function),
        policy.duration("max_delay", most),
    ) else {
        return;
    };

    if attempts.value <= 0 && !unlimited.value {
        return;
    }
    if attempts.value > 0 && unlimited.value {
        refuse(&[attempts.field, unlimited.field], format!("{attempts} contradicts {unlimited}"));
    } else if delay.value < Nanos::seconds(5) {
        refuse(&[delay.field], format!("{delay} must be at least 5s"));
    } else if !["constant", "exponential", "fibonacci"].contains(&function.value) {
        refuse(
            &[function.field],
            "delay_function is one of constant, exponential and fibonacci".into(),
        );
    } else if function.value != "constant" && most.value < delay.value {
        refuse(
            &[most.field, delay.field, function.field],
            format!("{most} must be at least {delay}"),
        );
    } else if !unlimited.value && interval.value < Nanos::seconds(15) {
        refuse(&[interval.field, attempts.field], format!("{interval} must be at least 15s"));
    } else if !unlimited.value
        && !fit(attempts.value, function.value, delay.value.0, most.value.0, interval.value.0)
    {
        refuse(
            &[attempts.field, interval.field],
            format!("{attempts} with {delay} and {function} do not fit in {interval}"),
        );
    }
}

/// By Nomad's own reckoning, which does not add up the delays below the ceiling.
fn fit(attempts: i64, function: &str, delay: i128, ceiling: i128, interval: i128) -> bool {
    let attempts = i128::from(attempts);
    let mut before = delay;
    let mut last = delay;
    let mut made = if function == "fibonacci" { 2 } else { 1 };
    match function {
        "exponential" => {
            while made < attempts && last * 2 <= ceiling {
                last *= 2;
                made += 1;
            }
            // Its doubling overflows, and what it then decides is anyone's guess.
            let overflows = attempts > 64 || delay << (attempts - 1) > i64::MAX.into();
            overflows || last + (attempts - made) * ceiling < interval
        }
        "fibonacci" => {
            while made < attempts && before + last <= ceiling {
                (before, last, made) = (last, before + last, made + 1);
            }
            (if made < attempts { (attempts - made) * ceiling } else { last }) <= interval
        }
        _ => attempts * delay <= interval,
    }
}
