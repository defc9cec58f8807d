//! Generates the manual's page of findings.

use std::fmt::Write;

use super::lint::Lint;
use super::{LINTS, reading, running};
use crate::finding::MaxSeverity;
use crate::syntax::hcl::is_hcl;

const INTRODUCTION: &str = "\
<!-- Generated from crates/manifest/src/lints by `UPDATE=1 cargo test generated`. -->
# Findings

An error fails `check`, and stops `convert`, `up` and `apply`. A warning fails `check --strict`. A note fails
nothing. Each code is listed with the worst that it can be; in a file that may be meant for another system, what only
Wakeline objects to is an error only when Wakeline is to run it.

A note, a warning or an *allowable* error is silenced by `--allow CODE`, or by a comment:

```yaml
# wakeline: allow-file never-wakes          anywhere, for the whole file
# wakeline: allow keda-differs, unknown-key on the finding's line, or in the comments right above it
```
";

pub fn page() -> String {
    let mut page = INTRODUCTION.to_owned();
    for (heading, codes) in [("Reading a file", reading::CODES), ("Running it", running::CODES)] {
        let _ = write!(page, "\n## {heading}\n\n| Code | At worst | Cause |\n|---|---|---|\n");
        page.extend(codes.iter().map(|(code, severity, cause)| {
            format!("| `{code}` | {} | {cause} |\n", word(*severity))
        }));
    }
    page.push_str("\n## Lints\n");
    let mut lints: Vec<_> = LINTS.iter().collect();
    lints.sort_by_key(|lint| lint.code);
    for Lint { code, severity, explanation, bad, good, .. } in lints {
        let language = if is_hcl(bad) { "hcl" } else { "yaml" };
        let _ = write!(page, "\n### `{code}`\n\n*{}.* {explanation}\n", word(*severity));
        let _ = write!(
            page,
            "\n```{language}\n# Bad\n{bad}\n```\n\n```{language}\n# Good\n{good}\n```\n"
        );
    }
    page
}

fn word(severity: MaxSeverity) -> &'static str {
    match severity {
        MaxSeverity::Note => "Note",
        MaxSeverity::Warning => "Warning",
        MaxSeverity::Allowable => "Allowable error",
        MaxSeverity::Error => "Error",
    }
}
