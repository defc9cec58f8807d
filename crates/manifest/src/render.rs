//! Shows a finding with the line that it is about.

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use wakeline_model::Severity;

use crate::finding::Finding;
use crate::source::Source;

/// A longer line was not written by hand, and quoting it would help nobody.
const MAX_QUOTED: usize = 1000;
/// On a line, whatever follows a key with one of these in it is not shown.
const SENSITIVE: [&str; 9] =
    ["pass", "pwd", "secret", "token", "key", "auth", "credential", "headers", "connection"];
/// These keys hold only the names of secrets.
const NAMING: [&str; 4] = ["secrets", "secret", "authenticationRef", "secretTargetRef"];
/// The number of lines, above and below, that are searched for the kind of the enclosing object.
const OBJECT_LINES: usize = 500;

pub fn render(finding: &Finding, source: Option<&Source>, color: bool) -> String {
    let Finding { code, place, .. } = finding;
    let level = match finding.severity {
        Severity::Error => Level::ERROR,
        Severity::Warning => Level::WARNING,
        Severity::Note => Level::NOTE,
    };
    let title = Group::with_title(level.primary_title(&finding.message).id(code));

    let line = source
        .filter(|source| code != "password-in-clear-text" && !is_in_secret(source, place.line))
        .and_then(|source| source.line(place.line))
        .filter(|line| line.len() <= MAX_QUOTED);
    let group = match line.map(mask) {
        Some(line) => {
            let byte =
                |column| line.char_indices().nth(column).map_or(line.len(), |(byte, _)| byte);
            let column = place.column.saturating_sub(1);
            let mark = AnnotationKind::Primary.span(byte(column)..byte(column + place.length));
            title.element(
                Snippet::source(line).path(&*place.file).line_start(place.line).annotation(mark),
            )
        }
        None => {
            title.element(Origin::path(&*place.file).line(place.line).char_column(place.column))
        }
    };
    let group = group.elements(finding.help.iter().map(|help| Level::HELP.message(help)));
    if color { Renderer::styled() } else { Renderer::plain() }.render(&[group])
}

/// Renders a finding as a workflow command, which GitHub shows on the line in a pull request.
pub fn render_for_github(finding: &Finding) -> String {
    let Finding { code, severity, place, message, help } = finding;
    let data = |text: &str| text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A");
    let file = data(place.file.strip_prefix("./").unwrap_or(&place.file))
        .replace(':', "%3A")
        .replace(',', "%2C");
    let level = match severity {
        Severity::Error => "error",
        Severity::Warning => "warning",
        Severity::Note => "notice",
    };
    let line = place.line;
    let column = place.column;
    let end = place.column + place.length;
    let help = help.as_ref().map(|help| format!("\nhelp: {help}")).unwrap_or_default();
    let text = data(&format!("{message}{help}"));
    format!("::{level} file={file},line={line},col={column},endColumn={end},title={code}::{text}")
}

/// Returns whether a line is in a Kubernetes Secret, or in a block of text below a sensitive key.
/// It goes by the text, since the file may not parse.
fn is_in_secret(source: &Source, line: usize) -> bool {
    let text = |number| source.line(number).filter(|line| !line.starts_with("---"));
    let above = || {
        (1..=line).rev().take(OBJECT_LINES).map_while(text).filter(|line| line.len() <= MAX_QUOTED)
    };
    let below = (line..).take(OBJECT_LINES).map_while(text).filter(|line| line.len() <= MAX_QUOTED);
    let names_the_kind = |line: &str| {
        let mut values =
            line.split("kind").skip(1).map(|after| after.trim_start_matches([' ', ':', '"', '\'']));
        values.any(|value| value.starts_with("Secret"))
    };
    let heading = above()
        .find(|line| line.contains(": "))
        .filter(|line| line.contains(": |") || line.contains(": >"));
    above().chain(below).any(names_the_kind) || heading.is_some_and(|line| mask(line) != line)
}

/// Replaces each character of what may be a secret with a star.
fn mask(line: &str) -> String {
    let lower = line.to_ascii_lowercase();
    let is_name = |c: char| c.is_ascii_alphanumeric() || "_-\"' ".contains(c);
    let value_after = |(at, _): (usize, &str)| {
        let mut end = at + lower[at..].find(|c| !is_name(c))?;
        // The value may follow in a key of its own, as in `{name: DB_PASSWORD, value: ...}`.
        if lower[end..].starts_with(',') {
            end += lower[end..].find("value")?;
            end += lower[end..].find(':')?;
        }

        let is_whole_key = lower[..at].chars().next_back().is_none_or(|c| " {".contains(c));
        let holds_names = is_whole_key && NAMING.contains(&&line[at..end]);
        (lower[end..].starts_with([':', '=']) && !holds_names).then_some(end + 1)
    };
    let values =
        SENSITIVE.iter().flat_map(|word| lower.match_indices(word)).filter_map(value_after);
    let value = values.min().unwrap_or(line.len())..line.len();
    let user_info =
        line.find("://").zip(line.rfind('@')).map_or(0..0, |(scheme, at)| scheme + 3..at);
    let hidden = |at| value.contains(&at) || user_info.contains(&at);
    line.char_indices().map(|(at, c)| if hidden(at) && c != ' ' { '*' } else { c }).collect()
}
