//! Keeps the values of secrets out of text that users see.

/// The shortest secret that is hidden. Hiding shorter ones would garble the text, and give them
/// away by what is missing.
const MIN_SECRET_BYTES: usize = 4;

/// Returns the lines of the secrets, to be hidden in a log. The longest come first, or one that
/// contains another would be left half shown.
pub fn secret_lines<'a>(secrets: impl Iterator<Item = &'a [u8]>) -> Vec<String> {
    let lines = secrets.flat_map(|secret| secret.split(|&byte| byte == b'\n'));
    let mut hidden: Vec<_> =
        lines.map(|line| String::from_utf8_lossy(line).trim().to_owned()).collect();
    hidden.retain(|line| line.len() >= MIN_SECRET_BYTES);
    hidden.sort_by_key(|line| std::cmp::Reverse(line.len()));
    hidden
}

pub fn hide_secrets(text: String, secrets: &[String]) -> String {
    secrets.iter().fold(text, |text, secret| text.replace(secret, "[secret]"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_secret_that_contains_another_is_hidden_whole() {
        let lines = super::secret_lines([&b"sesame"[..], b"ab\n sesame-street "].into_iter());
        assert_eq!(
            super::hide_secrets("ab sesame-street sesame".into(), &lines),
            "ab [secret] [secret]"
        );
    }
}
