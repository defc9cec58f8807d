//! Keeps the values of secrets out of text that users see.

/// Hiding shorter secrets would garble the text, and give them away by what is missing.
pub const SHORTEST_HIDDEN: usize = 4;

pub fn hide_secrets(text: String, secrets: &[String]) -> String {
    secrets.iter().fold(text, |text, secret| text.replace(secret, "[secret]"))
}
