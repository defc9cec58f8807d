//! `prometheus`: the one value of an instant query.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderName, HeaderValue, Request, Uri, header};
use serde::Deserialize;
use wakeline_core::Checked;

use crate::settings::{self, Parsed, Reader};
use crate::{Answer, Connections, Question};

const ANSWER_LIMIT: usize = 1 << 20;

#[derive(Hash)]
pub(crate) struct Prometheus {
    url: String,
    headers: Vec<(HeaderName, HeaderValue)>,
    /// Whether an empty result is 0, as it is by default in KEDA, rather than no data.
    empty_is_zero: bool,
}

#[derive(Deserialize)]
struct Reply {
    error: Option<String>,
    data: Option<Data>,
}

#[derive(Deserialize)]
#[serde(tag = "resultType", content = "result", rename_all = "lowercase")]
enum Data {
    Vector(Vec<Series>),
    Scalar(Sample),
    Matrix(serde::de::IgnoredAny),
    String(serde::de::IgnoredAny),
}

#[derive(Deserialize)]
struct Series {
    value: Sample,
}

/// A time, and a number as text.
type Sample = (f64, String);

impl Question for Prometheus {
    const KIND: &'static str = "prometheus";
    const KEYS: &'static [&'static str] = &[
        "serverAddress",
        "query",
        "threshold",
        "activationThreshold",
        "namespace",
        "queryParameters",
        "customHeaders",
        "ignoreNullValues",
        "bearerToken",
        "username",
        "password",
        "timeout",
    ];
    const LACKS: &'static [&'static str] = &[
        "unsafeSsl",
        "ca",
        "cert",
        "key",
        "customAuthHeader",
        "customAuthValue",
        "awsRegion",
        "identityOwner",
    ];

    fn parse(reader: &mut Reader<'_>) -> (Self, Checked) {
        let server = reader.require("serverAddress", server_address);
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.append_pair("query", &reader.require("query", settings::text));
        query.extend_pairs(reader.get("namespace", settings::text).map(|name| ("namespace", name)));
        query.extend_pairs(reader.get("queryParameters", settings::pairs).unwrap_or_default());

        let mut headers = reader.get("customHeaders", custom_headers).unwrap_or_default();
        headers.extend(authorization(reader).map(|value| (header::AUTHORIZATION, value)));
        let empty_is_zero = reader.get("ignoreNullValues", settings::boolean).unwrap_or(false);
        let question = Self {
            url: format!("{server}/api/v1/query?{}", query.finish()),
            headers,
            empty_is_zero,
        };
        // A scraped value lags, so a fall in it cannot be put down to one job.
        let target = reader.target("threshold", None, "activationThreshold");
        (question, Checked { target, includes_in_progress: true, works_at_zero: true })
    }

    fn takes_empty_for_zero(&self) -> bool {
        self.empty_is_zero
    }

    async fn ask(&self, connections: &Connections) -> Answer {
        let mut request = Request::get(&self.url)
            .body(Default::default())
            .map_err(|_| "the query is too long")?;
        request.headers_mut().extend(self.headers.iter().cloned());
        // The hub's timeout is the one that counts.
        let response = connections.http.fetch(request, Duration::MAX, ANSWER_LIMIT).await;
        let response = response.map_err(|error| format!("Prometheus: {error}"))?;
        let status = response.status();
        let text = match serde_json::from_slice(response.body()) {
            Ok(Reply { error: Some(error), .. }) => return Err(format!("Prometheus: {error}")),
            _ if !status.is_success() => return Err(format!("Prometheus answered {status}")),
            Ok(Reply { data: Some(Data::Scalar((_, text))), .. }) => Some(text),
            Ok(Reply { data: Some(Data::Vector(mut series)), .. }) => match series.len() {
                0 | 1 => series.pop().map(|series| series.value.1),
                count => {
                    return Err(format!(
                        "the query gives {count} series, not one; wrap it in sum()"
                    ));
                }
            },
            Ok(Reply { data: Some(_), .. }) => {
                return Err("the query gives a range or text, not a number".into());
            }
            _ => return Err("the answer is not that of a Prometheus query".into()),
        };
        text.map(|text| text.parse()).transpose().map_err(|_| "the value is not a number".into())
    }
}

fn server_address(text: &str) -> Parsed<String> {
    let is_base = |uri: Uri| {
        matches!(uri.scheme_str(), Some("http" | "https")) && !text.contains(['@', '?', '#'])
    };
    match text.parse().is_ok_and(is_base) {
        true => Ok(text.trim_end_matches('/').to_owned()),
        false => Err("expected an http:// or https:// address, with no password or query in it"),
    }
}

fn custom_headers(text: &str) -> Parsed<Vec<(HeaderName, HeaderValue)>> {
    let header = |(name, value): (String, String)| Some((name.parse().ok()?, value.parse().ok()?));
    settings::pairs(text)?
        .into_iter()
        .map(header)
        .collect::<Option<_>>()
        .ok_or("expected valid header names and values")
}

fn authorization(reader: &mut Reader<'_>) -> Option<HeaderValue> {
    if !reader.has("username") && !reader.has("password") {
        return reader.get("bearerToken", |token| {
            format!("Bearer {token}").parse().map_err(|_| "expected one line of text")
        });
    }
    if reader.has("bearerToken") {
        reader.object("bearerToken", "write a token, or a username and password, not both");
    }
    let (username, password) =
        (reader.require("username", settings::text), reader.get("password", settings::text));
    let credentials =
        BASE64_STANDARD.encode(format!("{username}:{}", password.unwrap_or_default()));
    format!("Basic {credentials}").parse().ok()
}
