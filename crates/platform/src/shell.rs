//! Runs a line for `sh` so that its program receives the stop signal, which goes to the first
//! process.
//!
//! A shell passes no signal on. It ignores some, and dies of others, after which a container's
//! other processes are killed in the middle of their work. Some shells avoid that by replacing
//! themselves with their last command. Debian's does not, so `exec` is inserted into the line.

/// The shell's built-in commands. A line that ends in one has no program to `exec`.
const BUILT_IN: &str = ". : break cd command continue echo eval exec exit export false kill local printf \
                        read readonly return set shift source test [ times true type ulimit umask unset wait";
/// The words of a line whose structure is not parsed here, or that needs its shell to stay.
const KEYWORDS: &str = "! { case for function if time trap until while [[ alias";

/// Returns the program and the arguments that run `line`.
pub fn argv(line: &str) -> Vec<String> {
    let line = match last_program(line) {
        Some(offset) => format!("{}exec {}", &line[..offset], &line[offset..]),
        None => line.to_owned(),
    };
    vec!["sh".into(), "-c".into(), line]
}

/// Returns whether the shell stays the first process of `line` to the end, and does nothing with a
/// signal.
pub fn only_waits(line: &str) -> bool {
    last_program(line).is_none() && !line.contains("exec") && !line.contains("trap")
}

/// Returns the offset of the last command's program, if `line` is only a list of simple commands.
fn last_program(line: &str) -> Option<usize> {
    let is_among = |list: &str, word: &str| list.split_whitespace().any(|known| known == word);
    let mut last = None;
    for command in commands(line)?.into_iter().filter(|words| !words.is_empty()) {
        last = command.into_iter().find(|(_, word)| !is_assignment(word));
        if last.is_some_and(|(_, word)| is_among(KEYWORDS, word)) {
            return None;
        }
    }
    last.filter(|(_, word)| !is_among(BUILT_IN, word)).map(|(offset, _)| offset)
}

fn is_assignment(word: &str) -> bool {
    word.split_once('=').is_some_and(|(name, _)| {
        name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    })
}

/// Returns the words of each command, with their offsets. It returns `None` for a line with a
/// pipeline, a background command, a subshell, a here-document or a comment.
fn commands(line: &str) -> Option<Vec<Vec<(usize, &str)>>> {
    let bytes = line.as_bytes();
    let mut commands = vec![Vec::new()];
    let mut offset = 0;
    while offset < bytes.len() {
        offset += match bytes[offset..] {
            [b' ' | b'\t', ..] => 1,
            [b'\\', b'\n', ..] => 2,
            [b';' | b'\n', ..] => {
                commands.push(Vec::new());
                1
            }
            [b'&', b'&', ..] | [b'|', b'|', ..] => {
                commands.push(Vec::new());
                2
            }
            [b'&' | b'|' | b'#', ..] => return None,
            _ => {
                let length = word_length(&bytes[offset..])?;
                commands.last_mut()?.push((offset, line.get(offset..offset + length)?));
                length
            }
        };
    }
    Some(commands)
}

fn word_length(bytes: &[u8]) -> Option<usize> {
    // This stack has the closing byte of each quote or expansion that is open.
    let mut open = Vec::new();
    let mut offset = 0;
    while offset < bytes.len() {
        match (open.last(), &bytes[offset..]) {
            (Some(end), [byte, ..]) if byte == end => {
                open.pop();
            }
            (Some(b'\''), _) => {}
            (_, [b'\\', _, ..]) | (None, [b'>' | b'<', b'&', ..]) => offset += 1,
            (_, [b'$', bracket @ (b'(' | b'{'), ..]) => {
                open.push(if *bracket == b'(' { b')' } else { b'}' });
                offset += 1;
            }
            (_, [quote @ (b'"' | b'`'), ..]) => open.push(*quote),
            (Some(b'"'), _) => {}
            (_, [b'\'', ..]) => open.push(b'\''),
            (Some(b')'), [b'(', ..]) => open.push(b')'),
            (None, [b'(' | b')', ..] | [b'<', b'<', ..]) => return None,
            (None, [b' ' | b'\t' | b'\n' | b';' | b'&' | b'|', ..]) => break,
            _ => {}
        }
        offset += 1;
    }
    if open.is_empty() { Some(offset) } else { None }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_shell_becomes_the_last_program_of_a_simple_list() {
        for expected in [
            "exec celery -A shop worker",
            "cd /app && A=1 B='x; y' exec rq worker \"a && b\" 2>&1;\n",
            "migrate || exit 1\nexec ./serve --port ${PORT:-80} \\\n  --workers $(( $(nproc) * 2 ))",
            "exec serve --name \"$(cat 'a;b' | tr a b)\" é\\; > log",
        ] {
            assert_eq!(super::argv(&expected.replace("exec ", ""))[2], expected);
        }
    }

    #[test]
    fn any_other_line_is_left_as_it_is() {
        for line in [
            "",
            "exec serve",
            "serve | tee log",
            "worker & serve",
            "trap 'clean' EXIT; serve",
            "while true; do serve; done",
            "serve; exit 3",
            "f() { serve; }; f",
            "serve; A=1",
            "cat <<END\nserve\nEND",
            "serve # a; b",
            "serve 'unclosed",
        ] {
            assert_eq!(super::argv(line)[2], line);
        }
    }
}
