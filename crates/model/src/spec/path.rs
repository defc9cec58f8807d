//! Request paths, read as the servers behind the gateway read them.

use std::borrow::Cow;

/// Returns whether `prefix` is `path`, or some whole segments of it. Both have to be normalised.
pub fn is_under(path: &str, prefix: &str) -> bool {
    prefix == "/"
        || path.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Returns whether some server would read a segment of `path` as `.` or `..`, and so leave the
/// prefix that it was routed by. Servers differ: some decode slashes first, some take a backslash
/// for a slash, and some ignore what follows a semicolon.
pub fn has_dot_segment(path: &str) -> bool {
    if !path.bytes().any(|byte| byte == b'.' || byte == b'%') {
        return false;
    }
    let decoded = Cow::from(percent_encoding::percent_decode_str(path));
    let mut segments = decoded.split(|byte| matches!(byte, b'/' | b'\\'));
    segments.any(|segment| {
        matches!(segment.split(|byte| matches!(byte, b';' | 0)).next(), Some(b"." | b".."))
    })
}

/// Returns the form that routes are matched on: repeated slashes are merged, unreserved characters
/// are decoded, and other escapes are in upper case (RFC 3986, section 6.2.2).
pub fn normalize_path(path: &str) -> Cow<'_, str> {
    let bytes = path.as_bytes();
    if !bytes.contains(&b'%') && !bytes.windows(2).any(|pair| pair == b"//") {
        return Cow::Borrowed(path);
    }
    let mut normal = String::with_capacity(path.len());
    let mut rest = path;
    while let Some(next) = rest.chars().next() {
        let Some(byte) = leading_escape(rest) else {
            if next != '/' || !normal.ends_with('/') {
                normal.push(next);
            }
            rest = &rest[next.len_utf8()..];
            continue;
        };
        let (escape, after) = rest.split_at(3);
        if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
            normal.push(byte.into());
        } else {
            normal.push_str(&escape.to_ascii_uppercase());
        }
        rest = after;
    }
    Cow::Owned(normal)
}

fn leading_escape(text: &str) -> Option<u8> {
    let digits = text.strip_prefix('%')?.get(..2)?;
    // `from_str_radix` would accept a sign.
    if digits.starts_with('+') {
        return None;
    }
    u8::from_str_radix(digits, 16).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dot_segment_is_found_in_every_spelling_that_a_server_accepts() {
        let climbing = "/a/../b /a/.. /./a /a/%2e%2E/b /a/.%2e/b /a/..%2fb /a%2f..%2fb /a/..;x/b \
                        /a\\..\\b /a/..%5Cb /a/..%00/b";
        for path in climbing.split_whitespace() {
            assert!(has_dot_segment(path), "{path}");
        }
        for path in ["/", "*", "/.well-known/a", "/a.b/c..", "/a/...", "/v1..v2", "/%252e%252e/"] {
            assert!(!has_dot_segment(path), "{path}");
        }
    }

    #[test]
    fn spellings_of_one_path_are_the_same_once_normalised() {
        for (path, normal) in [
            ("//admin///x/", "/admin/x/"),
            ("/%61dmin/%7e", "/admin/~"),
            ("/a%2fb/%c3%a9", "/a%2Fb/%C3%A9"),
            ("/100%/%+1/%é/%4", "/100%/%+1/%é/%4"),
        ] {
            assert_eq!(normalize_path(path), normal);
        }
    }
}
