//! A small tree, and the YAML for it: on one line where that fits.

use std::borrow::Cow;
use std::fmt::{Display, Write};

const WIDEST: usize = 100;

pub(super) enum Out {
    Scalar(String),
    List(Vec<Out>),
    Map(Map),
}

#[derive(Default)]
pub(super) struct Map(pub(super) Vec<(String, Out)>);

pub(super) fn plain(value: impl Display) -> Out {
    Out::Scalar(value.to_string())
}

pub(super) fn text(value: impl Display) -> Out {
    Out::Scalar(quoted(&value.to_string()).into_owned())
}

pub(super) fn one(key: &str, value: impl Display) -> Out {
    Map::default().with(key, text(value)).into()
}

pub(super) fn list<T>(items: impl IntoIterator<Item = T>, each: impl Fn(T) -> Out) -> Out {
    Out::List(items.into_iter().map(each).collect())
}

pub(super) fn word<T: PartialEq>(words: &[(&str, T)], value: T) -> Out {
    text(words.iter().find(|(_, known)| *known == value).map_or("", |(word, _)| word))
}

/// Bare only where every YAML reader would take it for text.
fn quoted(text: &str) -> Cow<'_, str> {
    let is_bare = text.starts_with(|c: char| c.is_ascii_alphabetic() || "/_$".contains(c))
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "/._$-:@".contains(c))
        && !text.ends_with(':')
        && !text.eq_ignore_ascii_case("null")
        && wakeline_model::parse_boolean(text).is_none();
    if is_bare {
        return text.into();
    }
    let mut quoted = String::from('"');
    for c in text.chars() {
        let _ = match c {
            '"' | '\\' => write!(quoted, "\\{c}"),
            '\n' => write!(quoted, "\\n"),
            _ if c.is_control() || "\u{2028}\u{2029}\u{feff}\u{fffe}\u{ffff}".contains(c) => {
                write!(quoted, "\\u{:04x}", u32::from(c))
            }
            _ => write!(quoted, "{c}"),
        };
    }
    (quoted + "\"").into()
}

impl From<Map> for Out {
    fn from(map: Map) -> Self {
        Self::Map(map)
    }
}

impl Map {
    /// An empty list or map is left out.
    pub(super) fn with(mut self, key: &str, value: impl Into<Out>) -> Self {
        match value.into() {
            Out::List(items) if items.is_empty() => {}
            Out::Map(Self(entries)) if entries.is_empty() => {}
            value => self.0.push((key.to_owned(), value)),
        }
        self
    }

    pub(super) fn entry(&mut self, key: &str) -> Option<&mut Out> {
        self.0.iter_mut().find(|(known, _)| known == key).map(|(_, value)| value)
    }

    pub(super) fn set(&mut self, path: &str, value: &str) -> Option<()> {
        let (key, rest) =
            path.split_once('.').map_or((path, None), |(key, rest)| (key, Some(rest)));
        if self.entry(key).is_none() {
            self.0.push((key.to_owned(), Self::default().into()));
        }
        match (self.entry(key)?, rest) {
            (entry, None) => *entry = text(value),
            (entry, Some(rest)) => entry.set(rest, value)?,
        }
        Some(())
    }

    pub(super) fn maybe(self, key: &str, value: Option<impl Into<Out>>) -> Self {
        value.into_iter().fold(self, |map, value| map.with(key, value))
    }

    pub(super) fn changed<T: PartialEq>(
        self,
        key: &str,
        value: T,
        usual: T,
        show: impl FnOnce(T) -> Out,
    ) -> Self {
        self.maybe(key, (value != usual).then(|| show(value)))
    }

    /// A workload's own keys are always spread out. Below them, what fits on a line gets one.
    pub(super) fn write_block(&self, indent: usize, file: &mut String) {
        for (key, value) in &self.0 {
            let key = quoted(key);
            let flow = value.flow();
            let _ = write!(file, "\n{:indent$}{key}:", "");
            let fits = indent > 4 && indent + key.len() + flow.len() < WIDEST;
            match value {
                Out::Map(map) if !fits => map.write_block(indent + 2, file),
                Out::List(items) if !fits => {
                    file.extend(
                        items.iter().map(|item| format!("\n{:indent$}  - {}", "", item.flow())),
                    );
                }
                _ => file.extend([" ", &flow]),
            }
        }
    }
}

impl Out {
    pub(super) fn set(&mut self, path: &str, value: &str) -> Option<()> {
        if let Self::Map(map) = self { map.set(path, value) } else { None }
    }

    pub(super) fn flow(&self) -> String {
        match self {
            Self::Scalar(text) => text.clone(),
            Self::List(items) => {
                format!("[{}]", items.iter().map(Self::flow).collect::<Vec<_>>().join(", "))
            }
            Self::Map(Map(entries)) => {
                let pairs =
                    entries.iter().map(|(key, value)| format!("{}: {}", quoted(key), value.flow()));
                format!("{{{}}}", pairs.collect::<Vec<_>>().join(", "))
            }
        }
    }
}
