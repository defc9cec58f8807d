//! Parses XML into a tree of JSON values.
//!
//! An element with only text is that text. Any other is a map of its children by their local names,
//! with a list where one is repeated, its attributes as `-name`, and its text as `#text`.

use quick_xml::escape::resolve_predefined_entity;
use quick_xml::events::Event;
use quick_xml::{Reader, XmlVersion};
use serde_json::{Map, Value};

const MAX_DEPTH: usize = 64;
const TEXT: &str = "#text";

#[derive(Default)]
struct Element {
    name: String,
    children: Map<String, Value>,
    text: String,
}

pub(crate) fn parse(bytes: &[u8]) -> Option<Value> {
    if bytes.iter().filter(|byte| b"<=".contains(byte)).count() > super::MAX_NODES {
        return None;
    }
    let mut reader = Reader::from_str(str::from_utf8(bytes).ok()?.trim_start_matches('\u{feff}'));
    reader.config_mut().expand_empty_elements = true;
    let mut parents = Vec::new();
    let mut current = Element::default();
    loop {
        match reader.read_event().ok()? {
            Event::Start(_) if parents.len() == MAX_DEPTH => return None,
            Event::Start(tag) => {
                let mut child =
                    Element { name: tag.local_name().into_inner().into(), ..Element::default() };
                // The check for repeated names is off, since it takes quadratic time.
                for attribute in tag
                    .attributes()
                    .with_checks(false)
                    .flatten()
                    .filter(|attribute| attribute.key.as_namespace_binding().is_none())
                {
                    let value = attribute.normalized_value(XmlVersion::Implicit1_0).ok()?;
                    child.children.insert(
                        format!("-{}", attribute.key.local_name().into_inner()),
                        value.into(),
                    );
                }
                parents.push(std::mem::replace(&mut current, child));
            }
            Event::End(_) => {
                let child = std::mem::replace(&mut current, parents.pop()?);
                current.add_child(child);
            }
            Event::Text(text) => current.text += &text.xml10_content(),
            Event::CData(text) => current.text += &text.xml10_content(),
            Event::GeneralRef(entity) => match entity.resolve_char_ref().ok()? {
                Some(character) => current.text.push(character),
                None => current.text += resolve_predefined_entity(&entity.xml10_content())?,
            },
            Event::Eof if !parents.is_empty() || current.children.is_empty() => return None,
            Event::Eof => return Some(current.children.into()),
            _ => {}
        }
    }
}

impl Element {
    fn add_child(&mut self, Self { name, mut children, text }: Self) {
        let value = match text.trim() {
            text if children.is_empty() => text.into(),
            "" => children.into(),
            text => {
                children.insert(TEXT.into(), text.into());
                children.into()
            }
        };
        match self.children.get_mut(&name) {
            None => {
                self.children.insert(name, value);
            }
            Some(Value::Array(siblings)) => siblings.push(value),
            Some(first) => *first = vec![first.take(), value].into(),
        }
    }
}

pub(crate) fn text(element: &Value) -> Option<&str> {
    element.get(TEXT).unwrap_or(element).as_str()
}

pub(crate) fn text_at(document: &Value, pointer: &str) -> Option<String> {
    Some(text(document.pointer(pointer)?)?.to_owned())
}

/// Returns the children of one name as a slice, whether there are none, one or several.
pub(crate) fn each(elements: &Value) -> &[Value] {
    match elements {
        Value::Null => &[],
        Value::Array(several) => several,
        one => std::slice::from_ref(one),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::parse;

    #[test]
    fn elements_become_maps_lists_and_text() {
        let written = br#"<?xml version="1.0"?><a xmlns:n="x"><n:b>1</n:b><b k="v">2 &amp; &#51;</b><c/></a>"#;
        let expected = json!({"a": {"b": ["1", {"-k": "v", "#text": "2 & 3"}], "c": ""}});
        assert_eq!(parse(written), Some(expected));
    }

    #[test]
    fn an_unfinished_or_too_deep_document_is_refused() {
        let deep = "<a>".repeat(100_000) + &"</a>".repeat(100_000);
        for written in ["", "words", "<a>", "<a></b>", "<a>&own;</a>", &deep] {
            assert_eq!(parse(written.as_bytes()), None);
        }
    }
}
