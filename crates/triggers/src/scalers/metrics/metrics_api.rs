//! `metrics-api`: a number from any HTTP answer.

use http::{HeaderName, StatusCode};
use serde_json::Value;
use url::Url;
use wakeline_model::{MetricValue, ValidatedTrigger};

use crate::address::{self, Login};
use crate::context::ScalerContext;
use crate::extract::exposition::Series;
use crate::extract::path::Path;
use crate::extract::{self, xml};
use crate::scaler::{Keys, ReadResult, Scaler};
use crate::settings::{self, SettingsParser};
use crate::tls::Tls;
use crate::web::{self, Web};

const API_KEY: &[&str] = &["apiKey", "method", "keyParamName"];

#[derive(Hash)]
pub(crate) struct MetricsApi {
    url: String,
    web: Web,
    location: Location,
}

#[derive(Hash)]
enum Location {
    Tree(Format, Path),
    Sample(Series),
}

#[derive(Clone, Copy, Hash)]
enum Format {
    Json,
    Yaml,
    Xml,
}

impl Scaler for MetricsApi {
    const KIND: &'static str = "metrics-api";
    const SOURCE: &'static str = "metrics API";
    const KEYS: Keys = &[
        &["url", "format", "valueLocation", "targetValue", "activationTargetValue"],
        Web::LOGIN_KEYS,
        API_KEY,
        Tls::KEYS,
    ];
    const LACKS: Keys = &[&["aggregateFromKubeServiceEndpoints", "aggregationType"], Tls::LACKS];

    fn parse(reader: &mut SettingsParser<'_>) -> (Self, ValidatedTrigger) {
        let mut web = Web::parse_with_login(reader, ("apiKey", API_KEY));
        let mut url = reader.require("url", |text| address::web_url(text).map(Some));
        add_api_key(reader, url.as_mut(), &mut web);
        if let Some(url) = &mut url {
            let login = Login::in_url(url, reader);
            web.headers.splice(..0, login.map(|login| web::basic(&login, reader)));
            let _ = (url.set_username(""), url.set_password(None));
        }
        let scaler = Self {
            url: url.map(String::from).unwrap_or_default(),
            web,
            location: location(reader),
        };
        let target = reader.target("targetValue", None, "activationTargetValue");
        (scaler, ValidatedTrigger { target, includes_in_progress: true, works_at_zero: true })
    }

    async fn read(&self, context: &ScalerContext) -> ReadResult {
        let response = self.web.get(context, &self.url).await?;
        if response.status() != StatusCode::OK {
            return Err(format!("the server answered {}", response.status()));
        }
        let body = response.body();
        let value = match &self.location {
            Location::Sample(series) => series.number_in(&String::from_utf8_lossy(body)),
            Location::Tree(format, path) => {
                let document: Result<Value, _> = match format {
                    Format::Json => extract::json(body)
                        .ok_or("the answer is not JSON of at most 100,000 values"),
                    Format::Yaml => {
                        serde_saphyr::from_slice(body).map_err(|_| "the answer is not YAML")
                    }
                    Format::Xml => {
                        xml::parse(body).ok_or("the answer is not XML of at most 100,000 tags")
                    }
                };
                path.number_in(&document?)
            }
        };
        Ok(MetricValue::Value(value?))
    }
}

fn location(reader: &mut SettingsParser<'_>) -> Location {
    let formats = [
        ("json", Some(Format::Json)),
        ("yaml", Some(Format::Yaml)),
        ("xml", Some(Format::Xml)),
        ("prometheus", None),
    ];
    reader.literal("format", settings::text);
    let Some(format) = reader.choice("format", &formats).unwrap_or(Some(Format::Json)) else {
        return Location::Sample(reader.require("valueLocation", Series::parse));
    };
    let path = Path::parse(&reader.require("valueLocation", settings::text));
    Location::Tree(
        format,
        path.map_err(|why| reader.lack("valueLocation", why)).unwrap_or_default(),
    )
}

fn add_api_key(reader: &mut SettingsParser<'_>, url: Option<&mut Url>, web: &mut Web) {
    if !API_KEY.iter().any(|key| reader.has(key)) {
        return;
    }
    let key = reader.require_secret("apiKey");
    if reader.choice("method", &[("header", false), ("query", true)]) == Some(true) {
        let name = reader.get("keyParamName", settings::text).unwrap_or("api_key".into());
        if let Some(url) = url {
            url.query_pairs_mut().append_pair(&name, &key);
        }
    } else {
        let name = reader
            .get("keyParamName", web::header_name)
            .unwrap_or(HeaderName::from_static("x-api-key"));
        web.headers.extend(reader.get("apiKey", web::header_value).map(|value| (name, value)));
    }
}
