//! Reads `NAME=value` files. Values are text as typed: nothing is substituted.

use std::fs::File;
use std::io::Read;
use std::path::Path;

const MAX_BYTES: u64 = 1 << 20;

/// Reads the variables in a file. An error names the line but never quotes it, since it may hold a
/// password.
pub fn read(path: &Path) -> Result<Vec<(String, String)>, String> {
    // Opening a named pipe would wait for ever.
    if path.metadata().is_ok_and(|file| !file.is_file()) {
        return Err(format!("{} is not a regular file", path.display()));
    }
    let mut bytes = Vec::new();
    let size = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    let path = path.display();
    if size.map_err(|error| format!("cannot read {path}: {error}"))? as u64 > MAX_BYTES {
        return Err(format!("{path} is larger than 1 MiB"));
    }
    let text = wakeline_model::decode_text(&bytes).map_err(|error| format!("{path}: {error}"))?;
    parse(&text).map_err(|(line, problem)| format!("{path}, line {line}: {problem}"))
}

fn parse(text: &str) -> Result<Vec<(String, String)>, (usize, &'static str)> {
    let mut variables = Vec::new();
    let mut lines = text.lines().zip(1..);
    while let Some((line, number)) = lines.next() {
        let line = line.trim_start();
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let line = line.strip_prefix("export ").unwrap_or(line);
        let (name, value) = line.split_once('=').ok_or((number, "expected NAME=value"))?;
        let name = name.trim();
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
        {
            return Err((number, "a name has only letters, digits, `_`, `.` and `-`"));
        }
        let value = match value.trim_start().split_at_checked(1) {
            Some((quote @ ("\"" | "'"), rest)) => {
                let more = lines.by_ref().map(|(line, _)| line);
                quoted(quote == "\"", rest, more).map_err(|problem| (number, problem))?
            }
            _ => {
                let comment = [" #", "\t#"].iter().filter_map(|mark| value.find(mark)).min();
                value[..comment.unwrap_or(value.len())].trim().to_owned()
            }
        };
        variables.push((name.to_owned(), value));
    }
    Ok(variables)
}

/// Reads up to the closing quote, which may be on a later line. Double quotes allow escapes.
fn quoted<'a>(
    is_double: bool,
    first: &'a str,
    more: impl Iterator<Item = &'a str>,
) -> Result<String, &'static str> {
    let mut value = String::new();
    for line in std::iter::once(first).chain(more) {
        let mut chars = line.chars();
        while let Some(c) = chars.next() {
            match (c, is_double) {
                ('"', true) | ('\'', false) => {
                    let rest = chars.as_str().trim();
                    if !rest.is_empty() && !rest.starts_with('#') {
                        return Err("text follows the closing quote");
                    }
                    return Ok(value);
                }
                ('\\', true) => match chars.next() {
                    Some('n') => value.push('\n'),
                    Some('r') => value.push('\r'),
                    Some('t') => value.push('\t'),
                    Some(c @ ('"' | '\\' | '$')) => value.push(c),
                    other => value.extend(['\\'].into_iter().chain(other)),
                },
                _ => value.push(c),
            }
        }
        value.push('\n');
    }
    Err("the quote is never closed")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_keep_their_text() {
        let text = "# note\n\nexport A = 010 # ten\nB=p#ss$WORD\nC='two\nlines \\n'\nD=\"a\\n\\\"b\\d\" # c\nE=\nF=é";
        let expected = [
            ("A", "010"),
            ("B", "p#ss$WORD"),
            ("C", "two\nlines \\n"),
            ("D", "a\n\"b\\d"),
            ("E", ""),
            ("F", "é"),
        ];
        assert_eq!(
            parse(text).unwrap(),
            expected.map(|(name, value)| (name.to_owned(), value.to_owned()))
        );
    }

    #[test]
    fn a_mistake_is_reported_by_line() {
        assert_eq!(parse("A=1\nhunter2"), Err((2, "expected NAME=value")));
        assert_eq!(parse("A='1\nB=2"), Err((1, "the quote is never closed")));
        assert_eq!(parse("A='1' 2"), Err((1, "text follows the closing quote")));
    }
}
