//! The labels that begin with `wakeline.`, as the settings of a native file.

use wakeline_model::Diagnostic;

use super::{Labels, Settings, items, settings};
use crate::report::Diagnostics;
use crate::{native, values};

/// Of `run`, what describes an instance without changing it.
const RUN: &[&str] = &["port", "ready", "busy", "startTimeout", "stopTimeout", "cpu", "memory"];
const LISTS: &[&str] = &["hosts", "localHosts", "paths", "userAgents", "groups"];

impl Labels {
    /// `wakeline.scale.idle`, or just `wakeline.idle`.
    pub(crate) fn own_settings(&self, report: &Diagnostics<'_>) -> Settings {
        let mut settings = Settings::default();
        for (rest, label) in self.under("wakeline.").filter(|(rest, _)| *rest != "enable") {
            let mut path: Vec<_> = rest.split('.').collect();
            path.splice(0..0, native::heading_of(path[0]));
            let node = match (&path[..], &label.value) {
                (["route"], Some(text)) if values::boolean(text) == Ok(true) => continue,
                (["needs"], Some(text)) => {
                    settings::list(label.span, items(text).map(values::nearest_name))
                }
                _ => label.node(path.last().is_some_and(|key| LISTS.contains(key))),
            };
            let problem = match path[..] {
                ["run", key] if RUN.contains(&key) => None,
                ["run", key, ..]
                    if !RUN.contains(&key) && native::heading_of(key) != Some("run") =>
                {
                    None
                }
                ["namespace" | "kind" | "run" | "rollout", ..] => {
                    let message = format!(
                        "`{rest}` cannot be set by a label, since what it adopts is not Wakeline's"
                    );
                    Some(Diagnostic::error("not-applicable", "", message))
                }
                ["route" | "scale" | "triggers" | "needs" | "groups", ..] => None,
                _ => {
                    let diagnostic = Diagnostic::error(
                        "unknown-key",
                        "",
                        format!("unknown label `wakeline.{}`", path[0]),
                    );
                    Some(match native::nearest_setting(path[0]) {
                        Some(known) => diagnostic.help(format!("did you mean `wakeline.{known}`?")),
                        None => diagnostic.help(
                            "a label is a key of the native file, such as `wakeline.scale.idle`",
                        ),
                    })
                }
            };
            let twice = || {
                Diagnostic::error(
                    "duplicate-key",
                    "",
                    format!("another label has set `{}`", path.join(".")),
                )
            };
            if let Some(diagnostic) =
                problem.or_else(|| (!settings.set(&path, label.key_span, node)).then(twice))
            {
                report.add(label.key_span, diagnostic);
            }
        }
        settings
    }
}
