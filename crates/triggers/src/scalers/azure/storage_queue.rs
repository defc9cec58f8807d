//! `azure-queue`: the approximate number of messages in a Storage queue.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::{Request, Response, Uri, header};
use wakeline_model::{MetricValue, ValidatedTrigger};
use wakeline_platform::clock;

use crate::address;
use crate::auth::azure::{self, ConnectionString, Credential, WorkloadIdentity};
use crate::clients::http::{HttpClient, check_status};
use crate::clients::tls::Tls;
use crate::context::ScalerContext;
use crate::extract::xml;
use crate::scaler::{Keys, ReadResult, Scaler};
use crate::settings::{self, Parsed, SettingsParser};

const VERSION: &str = "2024-08-04";
const SCOPE: &str = "https://storage.azure.com/.default";
const SUFFIXES: [&str; 3] =
    ["queue.core.windows.net", "queue.core.usgovcloudapi.net", "queue.core.chinacloudapi.cn"];
/// The most messages that the service returns from one peek.
const MAX_PEEKED: usize = 32;

#[derive(Hash)]
pub(crate) struct AzureQueue {
    client: HttpClient,
    url: String,
    credential: Credential,
    counts_invisible: bool,
}

impl Scaler for AzureQueue {
    const KIND: &'static str = "azure-queue";
    const SOURCE: &'static str = "Azure Storage";
    const KEYS: Keys = &[
        &["queueName", "queueLength", "activationQueueLength", "queueLengthStrategy"],
        &["connection", "accountName", "cloud", "endpointSuffix"],
        WorkloadIdentity::KEYS,
        Tls::KEYS,
    ];
    const UNSUPPORTED_KEYS: Keys = &[Tls::UNSUPPORTED_KEYS];

    fn parse(parser: &mut SettingsParser<'_>) -> (Self, ValidatedTrigger) {
        let (endpoint, credential) =
            azure::parse_access(parser, "accountName", SUFFIXES, connection);
        parser.literal("queueLengthStrategy", settings::text);
        let counts_invisible = parser
            .choice("queueLengthStrategy", &[("all", true), ("visibleonly", false)])
            .unwrap_or(true);
        let url = format!("{endpoint}/{}", parser.require("queueName", azure::entity));
        let scaler = Self { client: HttpClient::parse(parser), url, credential, counts_invisible };
        let target = parser.target("queueLength", Some(5.0), "activationQueueLength");
        (
            scaler,
            ValidatedTrigger {
                target,
                includes_in_progress: counts_invisible,
                works_at_zero: true,
            },
        )
    }

    async fn read(&self, context: &ScalerContext) -> ReadResult {
        if !self.counts_invisible {
            let query = [("numofmessages", &*MAX_PEEKED.to_string()), ("peekonly", "true")];
            let document = xml::parse(self.get(context, "/messages", &query).await?.body())
                .unwrap_or_default();
            let list =
                document.get("QueueMessagesList").ok_or("the answer is not a list of messages")?;
            let visible = xml::each(&list["QueueMessage"]).len();
            if visible < MAX_PEEKED {
                return Ok(MetricValue::Value(visible as f64));
            }
        }
        let response = self.get(context, "", &[("comp", "metadata")]).await?;
        let count = response.headers().get("x-ms-approximate-messages-count");
        let count = count.and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
        Ok(MetricValue::Value(count.ok_or("the answer has no count of messages")? as f64))
    }
}

impl AzureQueue {
    /// Sends an authenticated GET. `query` must be sorted, and must need no escaping.
    async fn get(
        &self,
        context: &ScalerContext,
        path: &str,
        query: &[(&str, &str)],
    ) -> Result<Response<Bytes>, String> {
        let pairs: Vec<_> = query.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let url = format!("{}{path}?{}", self.url, pairs.join("&"));
        let date = clock::wall().timestamp().strftime("%a, %d %b %Y %H:%M:%S GMT").to_string();
        let request = match &self.credential {
            Credential::Signature(signed) => Request::get(format!("{url}&{signed}")),
            Credential::Identity(identity) => {
                let token = identity.token(context, SCOPE).await?;
                Request::get(url).header(header::AUTHORIZATION, format!("Bearer {token}"))
            }
            Credential::Key { name: account, key } => {
                let uri: Uri = url.parse().map_err(|_| "the queue has no valid address")?;
                let lines: String =
                    query.iter().map(|(name, value)| format!("\n{name}:{value}")).collect();
                // Eleven standard headers are signed, and a GET has none of them.
                let text = format!(
                    "GET\n{}x-ms-date:{date}\nx-ms-version:{VERSION}\n/{account}{}{lines}",
                    "\n".repeat(11),
                    uri.path()
                );
                let key =
                    BASE64_STANDARD.decode(key).map_err(|_| "the AccountKey is not base64")?;
                Request::get(uri).header(
                    header::AUTHORIZATION,
                    format!("SharedKey {account}:{}", azure::signature(&key, &text)),
                )
            }
        };
        let request = request.header("x-ms-date", date).header("x-ms-version", VERSION);
        check_status(self.client.send(context, request, String::new()).await?, |response| {
            azure::error_detail(response.body())
        })
    }
}

fn connection(text: &str) -> Parsed<(String, Credential)> {
    let parts = ConnectionString::parse(text);
    let account = || parts.get("AccountName").ok_or("it has no AccountName");
    let endpoint = match parts.get("QueueEndpoint") {
        Some(endpoint) => endpoint.to_owned(),
        None => {
            let scheme = parts.get("DefaultEndpointsProtocol").unwrap_or("https");
            format!(
                "{scheme}://{}.queue.{}",
                account()?,
                parts.get("EndpointSuffix").unwrap_or("core.windows.net")
            )
        }
    };
    let credential = match (parts.get("AccountKey"), parts.get("SharedAccessSignature")) {
        (Some(key), _) => Credential::Key { name: account()?.into(), key: key.into() },
        (None, Some(signed)) => Credential::Signature(signed.trim_start_matches('?').into()),
        (None, None) => return Err("it has neither an AccountKey nor a SharedAccessSignature"),
    };
    Ok((
        address::base_url(&endpoint)
            .map_err(|_| "its endpoint is not an http:// or https:// address")?,
        credential,
    ))
}
