//! Shows a finding with the line that it is about.

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use wakeline_core::Severity;

use crate::{Finding, Source};

/// A longer line was not written by hand, and quoting it would help nobody.
const LONGEST_QUOTED: usize = 1000;
/// On a line, whatever follows a key with one of these in it is not shown.
const SENSITIVE: [&str; 7] = ["pass", "secret", "token", "key", "auth", "credential", "headers"];

pub fn render(finding: &Finding, sources: &[Source], color: bool) -> String {
    let Finding { code, place, .. } = finding;
    let level = match finding.severity {
        Severity::Error => Level::ERROR,
        Severity::Warning => Level::WARNING,
        Severity::Note => Level::NOTE,
    };
    let title = Group::with_title(level.primary_title(&finding.message).id(code));
    let source = sources.iter().find(|source| source.name == place.file);
    let line = source
        .and_then(|source| source.line(place.line))
        .filter(|line| line.len() <= LONGEST_QUOTED);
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

/// Stars out what may be a secret, character for character.
fn mask(line: &str) -> String {
    let lower = line.to_ascii_lowercase();
    let is_name = |c: char| c.is_ascii_alphanumeric() || "_-\"' ".contains(c);
    let value_after = |(at, _): (usize, &str)| {
        let end = at + lower[at..].find(|c| !is_name(c))?;
        // These two keys hold the names of secrets.
        let is_whole_key = lower[..at].chars().next_back().is_none_or(|c| " {".contains(c));
        let holds_names = is_whole_key && matches!(&line[at..end], "secrets" | "secret");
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
