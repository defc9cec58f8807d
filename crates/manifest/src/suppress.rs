//! The comments that suppress findings: `# wakeline: allow CODE` and `# wakeline: allow-file CODE`.

use crate::source::Source;

const MARK: &str = "wakeline:";
/// The most lines that a comment may stand above its finding.
const MAX_LINES: usize = 10;
/// The longest line that is searched for a comment.
const MAX_LINE_LENGTH: usize = 1000;

pub(crate) fn file_wide(source: &Source) -> Vec<&str> {
    let mut codes = Vec::new();
    if source.text.contains(MARK) {
        codes.extend(source.text.lines().flat_map(|line| codes_after(line, "allow-file")));
    }
    codes.sort_unstable();
    codes.dedup();
    codes
}

/// Returns whether a comment on the line, or among those right above it, suppresses `code`.
pub(crate) fn covers(source: &Source, line: usize, code: &str) -> bool {
    let text = |number| source.line(number).filter(|text| text.len() <= MAX_LINE_LENGTH);
    let is_comment = |text: &&str| text.trim_start().starts_with(['#', '/']);
    let above = (1..line).rev().take(MAX_LINES).map_while(|number| text(number).filter(is_comment));
    text(line)
        .into_iter()
        .chain(above)
        .any(|text| codes_after(text, "allow").any(|allowed| allowed == code))
}

/// Returns the codes that follow `verb` in the line's comment.
fn codes_after<'t>(line: &'t str, verb: &str) -> impl Iterator<Item = &'t str> + use<'t> {
    let comment =
        line.rsplit_once(MARK).filter(|(before, _)| before.trim_end().ends_with(['#', '/', '*']));
    let mut words = comment
        .map_or("", |(_, after)| after)
        .split([' ', '\t', ',', '(', ')'])
        .filter(|word| !word.is_empty());
    let limit = if words.next() == Some(verb) { usize::MAX } else { 0 };
    words.take(limit)
}
