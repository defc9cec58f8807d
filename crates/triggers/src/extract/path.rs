//! The part of GJSON's paths that leads to one value: keys, indexes, `#`, and `#(key==value)`.

use serde_json::Value;
use wakeline_model::parse_quantity;

use crate::settings::Parsed;

const UNSUPPORTED: &str =
    "of GJSON's paths, only keys, indexes, a last `#` and `#(key==value)` are supported";

#[derive(Default, Hash)]
pub(crate) struct Path(Vec<Step>);

#[derive(Hash)]
enum Step {
    /// A key of an object, or an index of an array.
    Key(String),
    Length,
    /// The first item of an array whose `key` has this value.
    Find {
        key: String,
        value: String,
    },
}

impl Path {
    pub(crate) fn parse(mut text: &str) -> Parsed<Self> {
        let mut steps = Vec::new();
        while !text.is_empty() {
            let (step, rest) = step(text).ok_or(UNSUPPORTED)?;
            steps.push(step);
            text = rest;
        }
        Ok(Self(steps))
    }

    /// Returns the number at this path. The errors quote nothing of the document, which the
    /// trigger's author may have no right to read.
    pub(crate) fn number_in(&self, document: &Value) -> Parsed<f64> {
        let mut current = document;
        for step in &self.0 {
            let next = match (step, current) {
                (Step::Length, Value::Array(items)) => return Ok(items.len() as f64),
                (Step::Key(index), Value::Array(items)) => {
                    index.parse().ok().and_then(|index: usize| items.get(index))
                }
                (Step::Key(key), _) => current.get(key),
                (Step::Find { key, value }, Value::Array(items)) => {
                    items.iter().find(|item| match item.get(key) {
                        Some(Value::String(text)) => text == value,
                        other => other.is_some_and(|other| {
                            value.parse::<Value>().is_ok_and(|value| value == *other)
                        }),
                    })
                }
                _ => None,
            };
            current = next.ok_or("the answer has nothing at `valueLocation`")?;
        }
        let number = current.as_f64().or_else(|| parse_quantity(super::xml::text(current)?.trim()));
        number.ok_or("what the answer has at `valueLocation` is not a number")
    }
}

/// Parses the first step, and returns it with the text after its dot.
fn step(text: &str) -> Option<(Step, &str)> {
    if text == "#" {
        return Some((Step::Length, ""));
    }
    if let Some(query) = text.strip_prefix("#(") {
        let (condition, rest) = query.split_once(").")?;
        let (key, value) = condition.split_once("==").or(condition.split_once('='))?;
        let key = key.trim().to_owned();
        let value = value.trim().trim_matches('"').to_owned();
        let is_plain = !key.contains(['!', '<', '>', '.', '#']) && !condition.contains(")#");
        return if is_plain { Some((Step::Find { key, value }, rest)) } else { None };
    }
    if text.starts_with("#.") || text.starts_with(['@', '[', '{', '!']) {
        return None;
    }
    let mut key = String::new();
    let mut characters = text.chars();
    while let Some(character) = characters.next().filter(|character| *character != '.') {
        match character {
            '\\' => key.push(characters.next()?),
            '*' | '?' | '|' => return None,
            plain => key.push(plain),
        }
    }
    Some((Step::Key(key), characters.as_str()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_leads_to_a_number_or_says_why_not() {
        let document = serde_json::json!({"a.b": "2k", "queues": [{"id": 1, "n": 3}, {"name": "x.y", "n": 4.5}]});
        let read = |path| Path::parse(path)?.number_in(&document);
        let found =
            [r"a\.b", "queues.0.n", "queues.#", r#"queues.#(name=="x.y").n"#, "queues.#(id==1).n"];
        assert_eq!(found.map(read), [2000.0, 3.0, 2.0, 4.5, 3.0].map(Ok));
        for (path, words) in [
            ("queues.2.n", "nothing"),
            ("queues.1.name", "not a number"),
            ("queues.#.n", "GJSON"),
            ("que*", "GJSON"),
            ("queues.#(n>=4).n", "GJSON"),
        ] {
            assert!(read(path).unwrap_err().contains(words), "{path}");
        }
    }
}
