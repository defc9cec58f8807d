//! Comments that silence findings: `# wakeline: allow CODE` and `# wakeline: allow-file CODE`.

use crate::Source;

const MARK: &str = "wakeline:";
/// How far a comment may stand above its line, and how long a line is searched for one.
const MAX_LINES: usize = 10;
const MAX_LINE: usize = 1000;

pub(crate) fn file_wide(source: &Source) -> Vec<&str> {
    let mut codes = Vec::new();
    if source.text.contains(MARK) {
        codes.extend(source.text.lines().flat_map(|line| named(line, "allow-file")));
    }
    codes.sort_unstable();
    codes.dedup();
    codes
}

/// By a comment on the line itself, or among the comments right above it.
pub(crate) fn covers(source: &Source, line: usize, code: &str) -> bool {
    let text = |number| source.line(number).filter(|text| text.len() <= MAX_LINE);
    let is_comment = |text: &&str| text.trim_start().starts_with(['#', '/']);
    let above = (1..line).rev().take(MAX_LINES).map_while(|number| text(number).filter(is_comment));
    text(line).into_iter().chain(above).any(|text| named(text, "allow").any(|named| named == code))
}

fn named<'t>(line: &'t str, verb: &str) -> impl Iterator<Item = &'t str> + use<'t> {
    let comment =
        line.rsplit_once(MARK).filter(|(before, _)| before.trim_end().ends_with(['#', '/', '*']));
    let mut words = comment
        .map_or("", |(_, after)| after)
        .split([' ', '\t', ',', '(', ')'])
        .filter(|word| !word.is_empty());
    let most = if words.next() == Some(verb) { usize::MAX } else { 0 };
    words.take(most)
}
