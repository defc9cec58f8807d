//! Parsers that extract a value from a response body.

pub(crate) mod exposition;
pub(crate) mod path;
pub(crate) mod xml;

/// The most nodes in one document. A node may take a hundred times the memory of its text.
const MAX_NODES: usize = 100_000;

pub(crate) fn json(bytes: &[u8]) -> Option<serde_json::Value> {
    let nodes = bytes.iter().filter(|byte| b",[{".contains(byte)).count();
    if nodes > MAX_NODES {
        return None;
    }
    serde_json::from_slice(bytes).ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_tree_of_too_many_nodes_is_refused() {
        for (count, is_read) in [(1000, true), (super::MAX_NODES, false)] {
            assert_eq!(
                super::json(format!("[{}0]", "0,".repeat(count)).as_bytes()).is_some(),
                is_read
            );
            assert_eq!(
                super::xml::parse(format!("<a>{}</a>", "<b/>".repeat(count)).as_bytes()).is_some(),
                is_read
            );
        }
    }
}
