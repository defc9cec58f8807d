//! Substitutes `${NAME}` and its variants, as faas-cli has them.
//!
//! faas-cli replaces them in the file's text, where a value with a line break or a colon changes
//! the YAML. Here they are set aside before parsing and filled in afterwards, so a value stays one
//! value.

use std::borrow::Cow;
use std::cell::Cell;

use wakeline_model::Diagnostic;

use super::tree::{DiagnosticSink, Entry, Node, Span, Value};
use super::yaml;
use crate::source::SIZE_LIMIT;

/// The first placeholder character. An expression's placeholder is as long as the expression, so
/// that every span in the file stays right. It is one private-use character, which says which
/// expression it is, and then padding.
const FIRST_PLACEHOLDER: u32 = 0xf_0000;
const MAX_EXPRESSIONS: usize = 0xfffe;
const ESCAPES: [&str; 3] = ["$$", "\\\\", "\\/"];
const MAX_DEPTH: usize = 16;

pub(crate) type Environment<'e> = &'e dyn Fn(&str) -> Option<String>;

/// Parses YAML and fills in its variables. Returns `None` after a mistake that leaves no tree.
pub(super) fn parse_yaml(
    text: &str,
    environment: Environment<'_>,
    sink: DiagnosticSink<'_>,
) -> Option<Vec<Node<'static>>> {
    let (masked, expressions) = mask_expressions(text, environment);
    let substituter =
        Substituter { sink, environment, expressions, bytes_left: Cell::new(2 * SIZE_LIMIT) };
    let documents = yaml::parse(&masked, sink)?;
    let documents = documents.iter().map(|document| substituter.node(document)).collect();
    if substituter.bytes_left.get() == 0 {
        let message = "the variables expand to more than 64 MiB";
        sink(Span::default(), Diagnostic::error("limit-exceeded", "", message));
    }
    Some(documents)
}

/// Returns the text with a placeholder for each expression, and the expressions in order.
fn mask_expressions<'t>(text: &'t str, environment: Environment<'_>) -> (String, Vec<&'t str>) {
    let mut masked = String::new();
    let mut expressions = Vec::new();
    let mut rest = text;
    while let Some(at) = rest.find('$') {
        masked.push_str(&rest[..at]);
        rest = &rest[at..];
        let length = expression_length(rest)
            .filter(|length| *length >= 4 && expressions.len() < MAX_EXPRESSIONS);
        let (taken, after) =
            rest.split_at(length.unwrap_or(if rest.starts_with("$$") { 2 } else { 1 }));
        rest = after;
        let is_whole_value =
            masked.ends_with(": ") && rest.trim_start_matches(' ').starts_with(['\n', '#']);
        match length.and(char::from_u32(FIRST_PLACEHOLDER + expressions.len() as u32)) {
            // A default is the author's own YAML, which may be quoted or a list.
            Some(_)
                if is_whole_value && let Some(default) = default_in_force(taken, environment) =>
            {
                masked.extend([default, &" ".repeat(taken.len() - default.len())]);
            }
            Some(placeholder) => {
                masked.extend(
                    [placeholder].into_iter().chain(std::iter::repeat_n('_', taken.len() - 4)),
                );
                expressions.push(taken);
            }
            None => masked.push_str(taken),
        }
    }
    (masked + rest, expressions)
}

fn default_in_force<'t>(expression: &'t str, environment: Environment<'_>) -> Option<&'t str> {
    let (name, default) = expression[2..expression.len() - 1].split_once(":-")?;
    let is_yaml = default.starts_with(['"', '\'', '[']) && !default.contains('$');
    (is_yaml && environment(name).is_none_or(|value| value.is_empty())).then_some(default)
}

/// Returns the length of the `${...}` that `text` starts with, if it ends on its line and within
/// 1000 bytes.
fn expression_length(text: &str) -> Option<usize> {
    let mut depth = 0;
    let inside = text.strip_prefix("${")?.bytes().take(1000).take_while(|byte| *byte != b'\n');
    let end = inside.enumerate().find(|&(at, byte)| {
        depth +=
            i32::from(byte == b'{' && text.as_bytes()[at + 1] == b'$') - i32::from(byte == b'}');
        depth < 0
    });
    end.map(|(at, _)| at + 3)
}

struct Substituter<'f> {
    sink: DiagnosticSink<'f>,
    environment: Environment<'f>,
    expressions: Vec<&'f str>,
    /// The number of bytes that may still be filled in.
    bytes_left: Cell<usize>,
}

impl Substituter<'_> {
    fn node(&self, node: &Node<'_>) -> Node<'static> {
        let value = match &node.value {
            Value::Scalar(text) => Value::Scalar(self.scalar(text, node.span)),
            Value::List(items) => Value::List(items.iter().map(|item| self.node(item)).collect()),
            Value::Map(entries) => {
                let entry = |Entry { key, key_span, node }: &Entry<'_>| Entry {
                    key: self.scalar(key, *key_span),
                    key_span: *key_span,
                    node: self.node(node),
                };
                Value::Map(entries.iter().map(entry).collect())
            }
            Value::Null(spelling) => Value::Null(spelling),
            Value::Unknown => Value::Unknown,
        };
        Node { span: node.span, value }
    }

    fn scalar(&self, text: &str, span: Span) -> Cow<'static, str> {
        let mut filled = String::new();
        let mut rest = text;
        while let Some(next) = rest.chars().next() {
            let index = u32::from(next).wrapping_sub(FIRST_PLACEHOLDER) as usize;
            let mut taken = next.len_utf8();
            if let Some(expression) = self
                .expressions
                .get(index)
                .filter(|expression| rest.is_char_boundary(expression.len()))
            {
                taken = expression.len();
                let on_error = |diagnostic| (self.sink)(span, diagnostic);
                filled.push_str(&self.expand(expression, 0, &on_error).unwrap_or_default());
            } else if let Some(escape) = ESCAPES.iter().find(|escape| rest.starts_with(**escape)) {
                taken = 2;
                filled.push_str(&escape[1..]);
            } else {
                if rest.starts_with("${") {
                    let message = "this `${` does not end on its line, or is beyond the limits";
                    (self.sink)(
                        span,
                        Diagnostic::error("syntax", "", message)
                            .help("to keep it as it stands, write `$${`"),
                    );
                }
                filled.push(next);
            }
            rest = &rest[taken..];
        }
        filled.into()
    }

    /// Returns the value of an expression, or `None` after an error or once the size limit is
    /// reached.
    fn expand(
        &self,
        expression: &str,
        depth: usize,
        on_error: &dyn Fn(Diagnostic),
    ) -> Option<String> {
        let inside = &expression[2..expression.len() - 1];
        let (wants_length, inside) =
            inside.strip_prefix('#').map_or((false, inside), |rest| (true, rest));
        let (name, operation) = inside.split_at(
            inside.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(inside.len()),
        );
        let value = (self.environment)(name);
        let default =
            [":-", ":=", ":?", ":+", "="].iter().find_map(|form| operation.strip_prefix(form));
        if value.is_none() && default.is_none() && operate("", operation).is_some() {
            let message = format!("the variable {name} is not set, and counts as empty");
            on_error(
                Diagnostic::warning("unset-variable", "", message)
                    .help(format!("set it, or write ${{{name}:-default}}")),
            );
        }
        let value = value.unwrap_or_default();
        self.bytes_left.set(self.bytes_left.get().saturating_sub(value.len()));
        if self.bytes_left.get() == 0 {
            return None;
        }
        let result = if name.is_empty() || depth > MAX_DEPTH {
            None
        } else if wants_length {
            operation.is_empty().then(|| value.len().to_string())
        } else {
            match default {
                None => operate(&value, &self.nested(operation, depth, on_error)?),
                Some(_) if !value.is_empty() => Some(value),
                Some(default) if default.contains("${") => {
                    Some(self.nested(default, depth, on_error)?)
                }
                Some(default) => {
                    Some(ESCAPES.iter().fold(default.to_owned(), |text, escape| {
                        text.replace(escape, &escape[1..])
                    }))
                }
            }
        };
        if result.is_none() {
            let diagnostic =
                Diagnostic::error("syntax", "", "this is not a form of `${...}` that faas-cli has");
            on_error(diagnostic.help("to keep it as it stands, write `$${`"));
        }
        result
    }

    fn nested(
        &self,
        mut text: &str,
        depth: usize,
        on_error: &dyn Fn(Diagnostic),
    ) -> Option<String> {
        let mut filled = String::new();
        while let Some((at, length)) =
            text.find("${").and_then(|at| Some((at, expression_length(&text[at..])?)))
        {
            filled =
                filled + &text[..at] + &self.expand(&text[at..at + length], depth + 1, on_error)?;
            text = &text[at + length..];
        }
        Some(filled + text)
    }
}

/// Applies one of the shell's operations to a value. Returns `None` for an unknown operation.
fn operate(value: &str, operation: &str) -> Option<String> {
    let first = value.chars().next().map_or(0, char::len_utf8);
    let cuts = || (0..=value.len()).filter(|at| value.is_char_boundary(*at));
    let form = ["^^", ",,", "##", "%%", "//", "/#", "/%", "^", ",", "#", "%", "/", ":", ""]
        .into_iter()
        .find(|form| operation.starts_with(form))?;
    let argument = &operation[form.len()..];
    let (old, new) = argument.split_once('/').unwrap_or((argument, ""));
    let mut heads = cuts().filter(|at| matches(argument, &value[..*at]));
    let mut tails = cuts().filter(|at| matches(argument, &value[*at..]));
    Some(match form {
        "" | "^" | "^^" | "," | ",," if !argument.is_empty() => return None,
        "^" => value[..first].to_uppercase() + &value[first..],
        "," => value[..first].to_lowercase() + &value[first..],
        "^^" => value.to_uppercase(),
        ",," => value.to_lowercase(),
        "#" => value[heads.next().unwrap_or(0)..].to_owned(),
        "##" => value[heads.next_back().unwrap_or(0)..].to_owned(),
        "%" => value[..tails.next_back().unwrap_or(value.len())].to_owned(),
        "%%" => value[..tails.next().unwrap_or(value.len())].to_owned(),
        "/" => value.replacen(old, new, 1),
        "//" if !old.is_empty() && new.len() <= 1000 => value.replace(old, new),
        "/#" => {
            value.strip_prefix(old).map_or_else(|| value.to_owned(), |rest| format!("{new}{rest}"))
        }
        "/%" => {
            value.strip_suffix(old).map_or_else(|| value.to_owned(), |rest| format!("{rest}{new}"))
        }
        ":" => {
            let (from, length) = argument
                .split_once(':')
                .map_or((argument, None), |(from, length)| (from, Some(length)));
            let length = length.map_or(Ok(usize::MAX), str::parse).ok()?;
            value.chars().skip(from.parse().ok()?).take(length).collect()
        }
        _ => value.to_owned(),
    })
}

/// Returns whether `text` matches `pattern`, in which `*` stands for any text.
fn matches(pattern: &str, text: &str) -> bool {
    let Some((head, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(head).and_then(|text| text.strip_suffix(tail));
    between
        .and_then(|text| {
            middle.split('*').try_fold(text, |text, piece| Some(text.split_once(piece)?.1))
        })
        .is_some()
}
