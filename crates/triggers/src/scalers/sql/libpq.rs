//! A parser for PostgreSQL's connection strings, which are a URL or `key=value` pairs.

use std::collections::BTreeMap;

use crate::address::unescape;
use crate::settings::Parsed;

pub(crate) type Parameters = BTreeMap<String, String>;

pub(crate) fn parse(text: &str) -> Parsed<Parameters> {
    match text.strip_prefix("postgresql://").or(text.strip_prefix("postgres://")) {
        Some(rest) => Ok(url(rest)),
        None => pairs(text).ok_or("expected a postgresql:// address, or key=value pairs"),
    }
}

/// Parses the URL form. It may list several hosts, so the `url` crate cannot parse it.
fn url(text: &str) -> Parameters {
    let (text, query) = text.split_once('?').unwrap_or((text, ""));
    let (login, text) = text.rsplit_once('@').unwrap_or(("", text));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (addresses, database) = text.split_once('/').unwrap_or((text, ""));
    let split = |address| {
        str::rsplit_once(address, ':')
            .filter(|(_, port)| !port.contains(']'))
            .unwrap_or((address, "5432"))
    };
    let (hosts, ports): (Vec<_>, Vec<_>) = addresses.split(',').map(split).unzip();
    let hosts = hosts.join(",");
    let ports = ports.join(",");
    let parts = [
        ("user", user),
        ("password", password),
        ("host", &hosts),
        ("port", &ports),
        ("dbname", database),
    ];
    let all = parts.into_iter().chain(query.split('&').filter_map(|pair| pair.split_once('=')));
    all.filter(|(_, value)| !value.is_empty())
        .map(|(key, value)| (unescape(key), unescape(value)))
        .collect()
}

fn pairs(mut text: &str) -> Option<Parameters> {
    let mut parameters = Parameters::new();
    while !text.trim().is_empty() {
        let (key, rest) = text.split_once('=')?;
        let quoted = rest.trim_start().strip_prefix('\'');
        let mut value = String::new();
        let mut characters = quoted.unwrap_or(rest.trim_start()).chars();
        loop {
            match (characters.next(), quoted) {
                (None, Some(_)) => return None,
                (Some('\''), Some(_)) | (None, None) => break,
                (Some(space), None) if space.is_whitespace() => break,
                (Some('\\'), _) => value.push(characters.next()?),
                (Some(plain), _) => value.push(plain),
            }
        }
        let key = key.trim();
        if !key.chars().all(|c| c.is_ascii_alphanumeric() || "_.".contains(c)) {
            return None;
        }
        parameters.insert(key.to_owned(), value);
        text = characters.as_str();
    }
    Some(parameters)
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn both_forms_give_the_same_parameters() {
        let url = parse("postgres://app:it%27s%20me@one,[::1]:5433/shop?sslmode=require");
        let pairs = parse(
            r"user = app password='it\'s me' host=one,[::1] port=5432,5433 dbname=shop sslmode=require",
        );
        assert_eq!(url.as_ref().map(|parameters| &*parameters["password"]), Ok("it's me"));
        assert_eq!(url, pairs);
        assert!(
            ["password='open", "mysql://a/b", "Host=a;User Id=b c=d e"]
                .map(parse)
                .iter()
                .all(Result::is_err)
        );
    }
}
