//! `prometheus`: the one value of an instant query.

use serde::Deserialize;
use wakeline_model::{MetricValue, ValidatedTrigger};

use crate::address;
use crate::context::ScalerContext;
use crate::scaler::{Keys, ReadResult, Scaler};
use crate::settings::{self, Parsed, SettingsParser};
use crate::tls::Tls;
use crate::web::{self, Header, Web};

const CUSTOM: &[&str] = &["customAuthHeader", "customAuthValue"];

#[derive(Hash)]
pub(crate) struct Prometheus {
    url: String,
    web: Web,
    /// Whether an empty result is 0, as it is by default in KEDA, rather than no data.
    empty_is_zero: bool,
}

#[derive(Deserialize)]
struct Reply {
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

/// A time, and a number as text.
type Sample = (f64, String);

impl Scaler for Prometheus {
    const KIND: &'static str = "prometheus";
    const SOURCE: &'static str = "Prometheus";
    const KEYS: Keys = &[
        &["serverAddress", "query", "threshold", "activationThreshold", "namespace"],
        &["queryParameters", "customHeaders", "ignoreNullValues"],
        Web::LOGIN_KEYS,
        CUSTOM,
        Tls::KEYS,
    ];
    const LACKS: Keys = &[&["awsRegion", "identityOwner", "podIdentity"], Tls::LACKS];

    fn parse(reader: &mut SettingsParser<'_>) -> (Self, ValidatedTrigger) {
        let server = reader.require("serverAddress", address::base_url);
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.append_pair("query", &reader.require("query", settings::text));
        query.extend_pairs(reader.get("namespace", settings::text).map(|name| ("namespace", name)));
        query.extend_pairs(reader.get("queryParameters", settings::pairs).unwrap_or_default());

        let mut web = Web::parse_with_login(reader, ("custom", CUSTOM));
        web.headers.extend(reader.get("customHeaders", custom_headers).unwrap_or_default());
        if CUSTOM.iter().any(|key| reader.has(key)) {
            reader.require_secret("customAuthValue");
            let name = reader.require("customAuthHeader", |text| web::header_name(text).map(Some));
            web.headers.extend(name.zip(reader.get("customAuthValue", web::header_value)));
        }
        let url = format!("{server}/api/v1/query?{}", query.finish());
        let scaler = Self { url, web, empty_is_zero: reader.flag("ignoreNullValues") };
        // A scraped value lags, so a fall in it cannot be put down to one job.
        let target = reader.target("threshold", None, "activationThreshold");
        (scaler, ValidatedTrigger { target, includes_in_progress: true, works_at_zero: true })
    }

    async fn read(&self, context: &ScalerContext) -> ReadResult {
        let response = self.web.get(context, &self.url).await?;
        let response = web::accepted(response, |response| web::json_text(response, &["/error"]))?;
        let text = match web::json::<Reply>(&response, "that of a query")?.data {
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
        match text.map(|text| text.parse::<f64>()) {
            Some(Err(_)) => Err("the value is not a number".into()),
            Some(Ok(value)) if value.is_finite() => Ok(MetricValue::Value(value)),
            _ if self.empty_is_zero => Ok(MetricValue::EmptyAsZero),
            _ => Ok(MetricValue::NoData),
        }
    }
}

fn custom_headers(text: &str) -> Parsed<Vec<Header>> {
    let header =
        |(name, value): &(String, String)| Ok((web::header_name(name)?, web::header_value(value)?));
    settings::pairs(text)?.iter().map(header).collect()
}
