//! What stands in the way of running a workload as local processes.

use std::num::NonZeroU16;

use wakeline_model::{Diagnostic, Program, Run, Workload};
use wakeline_platform::environment;

use crate::cgroup::Limit;
use crate::user::Account;

pub(crate) fn diagnostics(Workload { run, scale, rollout, .. }: &Workload) -> Vec<Diagnostic> {
    let unsupported = match (&run.image, &run.adopt) {
        (_, Some(target_ref)) => Some(("run.adopt", format!("adopt {target_ref}"))),
        (Some(image), _) => Some(("run.image", format!("run the image {image}"))),
        (None, None) => None,
    };
    let mut diagnostics = Vec::new();
    match (unsupported, &run.program) {
        (Some((key, what)), None) => {
            let message = format!("the process engine cannot {what}, and there is no `command`");
            let help = "use another --engine, or give it one container or task with a `command`";
            return vec![Diagnostic::error("cannot-run", key, message).help(help)];
        }
        (Some((_, what)), Some(_)) => {
            let message =
                format!("the process engine does not {what}: it runs `command` on this machine");
            diagnostics.push(Diagnostic::note("runs-on-host", "run.command", message));
        }
        (None, _) => {}
    }
    if run.is_contained()
        && let Some(port) = fixed_port(run)
        && (scale.max > 1 || rollout.surge > 0)
    {
        let message = format!("the command names port {port}, which only one process can have");
        let help = "write $PORT in its place, or allow one instance";
        diagnostics
            .push(Diagnostic::error("fixed-port-with-copies", "run.command", message).help(help));
    }
    diagnostics.extend(environment::ignored_without_container(run));
    // The folder is empty where `run` could not be read, which has its own finding.
    if !run.dir.as_os_str().is_empty() && !run.dir.is_dir() {
        let message = format!("{} is not a folder", run.dir.display());
        diagnostics.push(Diagnostic::error("missing-dir", "run.dir", message));
    }
    if let Some(Err(message)) = run.user.as_deref().map(Account::find) {
        diagnostics.push(Diagnostic::error("cannot-run", "run.user", message));
    }
    for limit in Limit::all_of(run) {
        if let Err(cause) = limit.cgroup("") {
            let message = format!("{} is not enforced: {cause}", limit.key());
            diagnostics.push(Diagnostic::warning("limit-not-enforced", limit.key(), message));
        }
    }
    diagnostics.extend(environment::diagnostic(run));
    diagnostics.extend(environment::ignored_constraints(run));
    diagnostics
}

/// Returns the port that the process must have. A container's port means nothing on the host,
/// unless its command spells it out and so ignores `$PORT`.
pub(crate) fn fixed_port(run: &Run) -> Option<NonZeroU16> {
    let port = run.port?;
    let words = match &run.program {
        Some(Program::Command(words)) if run.is_contained() => words,
        Some(Program::Shell(line)) if run.is_contained() => std::slice::from_ref(line),
        _ => return Some(port),
    };
    let pieces = || words.iter().flat_map(|word| word.split(|c: char| !c.is_ascii_alphanumeric()));
    let number = port.to_string();
    let is_spelt_out =
        pieces().any(|piece| piece == number) && pieces().all(|piece| piece != "PORT");
    if is_spelt_out { Some(port) } else { None }
}
