//! Two processes cannot listen on one port.

use wakeline_core::{Objection, Workload};

use super::Subject;

pub(super) fn check(subject: &Subject<'_>) -> Vec<Objection> {
    let Workload { run, scale, rollout, .. } = subject.workload;
    let cause = match (scale.max, rollout.surge) {
        _ if run.port.is_none() => return Vec::new(),
        (1, 0) => return Vec::new(),
        (1, surge) => format!("rollout.surge is {surge}"),
        (max, _) => format!("scale.max is {max}"),
    };
    let message = format!("only one process can have this port, but {cause}");
    vec![
        Objection::error("fixed-port-with-copies", "run.port", message)
            .help("leave it out, and listen on $PORT"),
    ]
}
