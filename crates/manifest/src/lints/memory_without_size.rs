//! A percentage of nothing.

use wakeline_core::{Objection, Resource, Signal};

use super::Subject;

pub(super) fn check(subject: &Subject<'_>) -> Vec<Objection> {
    if subject.workload.run.memory_bytes.is_some() || (subject.is_written)("run.memory") {
        return Vec::new();
    }
    let objection = |key| {
        Objection::error(
            "memory-without-size",
            format!("{key}.value"),
            "this is a percentage of run.memory, which is not set",
        )
        .help("add `memory: 256Mi`, or whatever one instance may use, under `run`")
    };
    let on_memory = subject
        .triggers()
        .filter(|(t, _)| matches!(t.signal, Signal::Resource { resource: Resource::Memory, .. }));
    on_memory.map(|(_, key)| objection(key)).collect()
}
