//! `prometheus`: the one value of an instant query.

use serde::Deserialize;
use wakeline_model::{MetricValue, ValidatedTrigger};

use crate::address;
use crate::clients::http::{
    Header, HttpClient, check_status, header_name, header_value, json_text, parse_json,
};
use crate::clients::tls::Tls;
use crate::context::ScalerContext;
use crate::scaler::{Keys, ReadResult, Scaler};
use crate::settings::{self, Parsed, SettingsParser};

const CUSTOM: &[&str] = &["customAuthHeader", "customAuthValue"];

#[derive(Hash)]
pub(crate) struct Prometheus {
    url: String,
    client: HttpClient,
    /// Whether an empty result is 0, as it is by default in KEDA, rather than no data.
    empty_is_zero: bool,
}

#[derive(Deserialize)]
struct QueryResponse {
    data: Data,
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

/// A timestamp, and a number as text.
type Sample = (f64, String);

impl Scaler for Prometheus {
    const KIND: &'static str = "prometheus";
    const SOURCE: &'static str = "Prometheus";
    const KEYS: Keys = &[
        &["serverAddress", "query", "threshold", "activationThreshold", "namespace"],
        &["queryParameters", "customHeaders", "ignoreNullValues"],
        HttpClient::LOGIN_KEYS,
        CUSTOM,
        Tls::KEYS,
    ];
    const UNSUPPORTED_KEYS: Keys =
        &[&["awsRegion", "identityOwner", "podIdentity"], Tls::UNSUPPORTED_KEYS];

    fn parse(parser: &mut SettingsParser<'_>) -> (Self, ValidatedTrigger) {
        let server = parser.require("serverAddress", address::base_url);
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.append_pair("query", &parser.require("query", settings::text));
        query.extend_pairs(parser.get("namespace", settings::text).map(|name| ("namespace", name)));
        query.extend_pairs(parser.get("queryParameters", settings::pairs).unwrap_or_default());

        let mut client = HttpClient::parse_with_login(parser, ("custom", CUSTOM));
        client.headers.extend(parser.get("customHeaders", custom_headers).unwrap_or_default());
        if CUSTOM.iter().any(|key| parser.has(key)) {
            parser.require_secret("customAuthValue");
            let name = parser.require("customAuthHeader", |text| header_name(text).map(Some));
            client.headers.extend(name.zip(parser.get("customAuthValue", header_value)));
        }
        let url = format!("{server}/api/v1/query?{}", query.finish());
        let scaler = Self { url, client, empty_is_zero: parser.flag("ignoreNullValues") };
        // A scraped value lags, so a fall in it cannot be put down to one job.
        let target = parser.target("threshold", None, "activationThreshold");
        (scaler, ValidatedTrigger { target, includes_in_progress: true, works_at_zero: true })
    }

    async fn read(&self, context: &ScalerContext) -> ReadResult {
        let response = self.client.get(context, &self.url).await?;
        let response = check_status(response, |response| json_text(response, &["/error"]))?;
        let text = match parse_json::<QueryResponse>(&response, "that of a query")?.data {
            Data::Scalar((_, text)) => Some(text),
            Data::Vector(series) if series.len() > 1 => {
                return Err(format!(
                    "the query gives {} series, not one; wrap it in sum()",
                    series.len()
                ));
            }
            Data::Vector(mut series) => series.pop().map(|series| series.value.1),
            Data::Matrix(_) | Data::String(_) => {
                return Err("the query gives a range or text, not a number".into());
            }
        };
        let value = text.map(|text| text.parse::<f64>()).transpose();
        match value.map_err(|_| "the value is not a number")? {
            Some(value) if value.is_finite() => Ok(MetricValue::Value(value)),
            _ => {
                Ok(if self.empty_is_zero { MetricValue::EmptyAsZero } else { MetricValue::NoData })
            }
        }
    }
}

fn custom_headers(text: &str) -> Parsed<Vec<Header>> {
    let header = |(name, value): &(String, String)| Ok((header_name(name)?, header_value(value)?));
    settings::pairs(text)?.iter().map(header).collect()
}
