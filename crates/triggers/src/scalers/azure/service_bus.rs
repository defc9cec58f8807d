//! `azure-servicebus`: the active messages of a queue or a subscription, or of all that match a
//! pattern.

use std::time::Duration;

use http::{Request, header};
use regex_lite::{Regex, RegexBuilder};
use serde_json::Value;
use wakeline_model::{MetricValue, ValidatedTrigger, parse_boolean};
use wakeline_platform::clock;

use crate::address::{self, escape};
use crate::auth::azure::{self, ConnectionString, Credential, WorkloadIdentity};
use crate::clients::http::{HttpClient, check_status};
use crate::clients::tls::Tls;
use crate::context::ScalerContext;
use crate::extract::xml;
use crate::scaler::{Keys, ReadResult, Scaler};
use crate::scalers::operation::Operation;
use crate::settings::{Parsed, SettingsParser};

const SCOPE: &str = "https://servicebus.azure.net//.default";
const SUFFIXES: [&str; 3] =
    ["servicebus.windows.net", "servicebus.usgovcloudapi.net", "servicebus.chinacloudapi.cn"];
const SIGNATURE_LIFETIME: Duration = Duration::from_hours(1);
const PAGE_SIZE: usize = 100;
/// The most entities that a namespace can have.
const MAX_ENTITIES: usize = 10_000;
/// These two limits are in bytes. The time that matching takes grows with their product.
const MAX_NAME: usize = 260;
const MAX_PATTERN: usize = 64 << 10;
/// The service reports a missing entity with a page whose status is a success.
const MISSING: &str = "there is no such queue, topic or subscription";

#[derive(Hash)]
pub(crate) struct ServiceBus {
    client: HttpClient,
    endpoint: String,
    credential: Credential,
    entities: Entities,
}

#[derive(Hash)]
enum Entities {
    One { path: String },
    Matching { list: String, pattern: String, operation: Operation },
}

impl Scaler for ServiceBus {
    const KIND: &'static str = "azure-servicebus";
    const SOURCE: &'static str = "Service Bus";
    const KEYS: Keys = &[
        &["queueName", "topicName", "subscriptionName", "useRegex", "operation"],
        &["messageCount", "activationMessageCount"],
        &["connection", "namespace", "cloud", "endpointSuffix"],
        WorkloadIdentity::KEYS,
        Tls::KEYS,
    ];
    const UNSUPPORTED_KEYS: Keys = &[Tls::UNSUPPORTED_KEYS];

    fn parse(parser: &mut SettingsParser<'_>) -> (Self, ValidatedTrigger) {
        let (endpoint, credential) = azure::parse_access(parser, "namespace", SUFFIXES, connection);
        let scaler = Self {
            client: HttpClient::parse(parser),
            endpoint,
            credential,
            entities: entities(parser),
        };
        // A message that is locked by a receiver is still active.
        let target = parser.target("messageCount", Some(5.0), "activationMessageCount");
        (scaler, ValidatedTrigger { target, includes_in_progress: true, works_at_zero: true })
    }

    async fn read(&self, context: &ScalerContext) -> ReadResult {
        let count = match &self.entities {
            Entities::One { path } => {
                active_messages(self.get(context, path, "").await?.get("entry").ok_or(MISSING)?)?
            }
            Entities::Matching { list, pattern, operation } => operation
                .apply(self.matching(context, list, &anchored_regex(pattern)?).await?.into_iter()),
        };
        Ok(MetricValue::Value(count))
    }
}

impl ServiceBus {
    async fn matching(
        &self,
        context: &ScalerContext,
        list: &str,
        pattern: &Regex,
    ) -> Result<Vec<f64>, String> {
        let mut counts = Vec::new();
        let mut offset = 0;
        while offset <= MAX_ENTITIES {
            let page =
                self.get(context, list, &format!("&$skip={offset}&$top={PAGE_SIZE}")).await?;
            let entries = xml::each(&page.get("feed").ok_or("the answer is not a list")?["entry"]);
            if entries.is_empty() {
                return Ok(counts);
            }
            for entry in entries {
                let name = xml::text(&entry["title"]).filter(|name| name.len() <= MAX_NAME);
                if pattern.is_match(name.ok_or("an entry of the list has no valid name")?) {
                    counts.push(active_messages(entry)?);
                }
                tokio::task::yield_now().await;
            }
            offset += entries.len();
        }
        Err(format!("the list has more than {MAX_ENTITIES} entries"))
    }

    async fn get(&self, context: &ScalerContext, path: &str, query: &str) -> Result<Value, String> {
        let url = format!("{}/{path}?api-version=2021-05{query}", self.endpoint);
        let authorization = match &self.credential {
            Credential::Signature(header) => header.clone(),
            Credential::Identity(identity) => {
                format!("Bearer {}", identity.token(context, SCOPE).await?)
            }
            Credential::Key { name, key } => {
                let resource = escape(&url).to_lowercase();
                let expiry = (clock::wall() + SIGNATURE_LIFETIME).timestamp().as_second();
                // The key looks like base64, and is used as the text that it is.
                let signature =
                    escape(&azure::signature(key.as_bytes(), &format!("{resource}\n{expiry}")));
                format!(
                    "SharedAccessSignature sr={resource}&sig={signature}&se={expiry}&skn={}",
                    escape(name)
                )
            }
        };
        let request = Request::get(url).header(header::AUTHORIZATION, authorization);
        let response = self.client.send(context, request, String::new()).await?;
        let response = check_status(response, |response| azure::error_detail(response.body()))?;
        let document = xml::parse(response.body()).ok_or("the answer is not XML")?;
        match xml::text(&document["feed"]["title"]) {
            Some("Publicly Listed Services") => Err(MISSING.into()),
            _ => Ok(document),
        }
    }
}

fn active_messages(entry: &Value) -> Parsed<f64> {
    let description = ["QueueDescription", "SubscriptionDescription"]
        .iter()
        .find_map(|name| entry["content"].get(name));
    let details = &description.ok_or("it is neither a queue nor a subscription")?["CountDetails"];
    let count = xml::text(&details["ActiveMessageCount"]).and_then(|text| text.parse::<u64>().ok());
    count.map(|count| count as f64).ok_or("the answer has no ActiveMessageCount")
}

fn entities(parser: &mut SettingsParser<'_>) -> Entities {
    let (key, topic) = if parser.has("topicName") || parser.has("subscriptionName") {
        ("subscriptionName", Some(parser.require("topicName", azure::entity)))
    } else {
        ("queueName", None)
    };
    if topic.is_some() && parser.has("queueName") {
        parser
            .report_invalid("queueName", "write a queue, or a topic and a subscription, not both");
    }
    let list = topic.map(|topic| format!("{topic}/Subscriptions"));
    let operation = Operation::parse(parser);
    if parser.flag("useRegex") {
        let pattern = parser.require(key, |text| anchored_regex(text).map(|_| text.to_owned()));
        return Entities::Matching {
            list: list.unwrap_or("$Resources/Queues".into()),
            pattern,
            operation,
        };
    }
    let name = parser.require(key, azure::entity);
    Entities::One { path: list.map_or(name.clone(), |list| format!("{list}/{name}")) }
}

/// Compiles a pattern that must match a whole name.
fn anchored_regex(pattern: &str) -> Parsed<Regex> {
    let regex = RegexBuilder::new(&format!("^(?:{pattern})$")).size_limit(MAX_PATTERN).build();
    regex.map_err(|_| "expected a regular expression, of a moderate size")
}

fn connection(text: &str) -> Parsed<(String, Credential)> {
    let parts = ConnectionString::parse(text);
    let (scheme, host) = parts
        .get("Endpoint")
        .and_then(|url| url.split_once("://"))
        .ok_or("it has no Endpoint=sb://…")?;
    let is_plain = scheme == "http"
        || parts.get("UseDevelopmentEmulator").and_then(parse_boolean) == Some(true);
    let endpoint =
        address::base_url(&format!("{}://{host}", if is_plain { "http" } else { "https" }));
    let credential = match ["SharedAccessKeyName", "SharedAccessKey", "SharedAccessSignature"]
        .map(|name| parts.get(name))
    {
        [Some(name), Some(key), _] => Credential::Key { name: name.into(), key: key.into() },
        [.., Some(header)] => Credential::Signature(header.into()),
        _ => {
            return Err(
                "it needs SharedAccessKeyName and SharedAccessKey, or a SharedAccessSignature",
            );
        }
    };
    Ok((endpoint.map_err(|_| "its Endpoint is not an address")?, credential))
}
