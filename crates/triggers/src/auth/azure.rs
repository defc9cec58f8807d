//! Authentication with Azure's services, by connection string or by workload identity.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{Request, header};
use ring::hmac;
use serde::Deserialize;

use crate::address::{self, Address};
use crate::auth::cache::cached;
use crate::auth::policy;
use crate::clients::http::{HttpClient, check_status, json_text, parse_json};
use crate::context::ScalerContext;
use crate::extract::xml;
use crate::settings::{self, Parsed, SettingsParser};

const AUTHORITY: &str = "https://login.microsoftonline.com/";

/// A parsed `Name=value;Name=value` string, with the names in lower case.
pub(crate) struct ConnectionString<'a>(BTreeMap<String, &'a str>);

impl<'a> ConnectionString<'a> {
    pub(crate) fn parse(text: &'a str) -> Self {
        let pairs = text.split(';').filter_map(|pair| pair.split_once('='));
        Self(pairs.map(|(name, value)| (name.trim().to_lowercase(), value.trim())).collect())
    }

    pub(crate) fn get(&self, name: &str) -> Option<&'a str> {
        self.0.get(&name.to_lowercase()).copied().filter(|value| !value.is_empty())
    }
}

#[derive(Clone, Default, Hash)]
pub(crate) struct WorkloadIdentity {
    client: Option<String>,
    tenant: Option<String>,
}

#[derive(Deserialize)]
struct Token {
    access_token: String,
    expires_in: u32,
}

#[derive(Hash)]
pub(crate) enum Credential {
    /// A shared key. `name` is that of a storage account or of an access policy.
    Key {
        name: String,
        key: String,
    },
    /// A shared access signature, as a query string or as a whole header value.
    Signature(String),
    Identity(WorkloadIdentity),
}

/// Reads a service's endpoint and credential, from `podIdentity` and the name at `name_key`, or
/// else from `connection`.
pub(crate) fn parse_access(
    parser: &mut SettingsParser<'_>,
    name_key: &'static str,
    suffixes: [&str; 3],
    connection: fn(&str) -> Parsed<(String, Credential)>,
) -> (String, Credential) {
    let (endpoint, credential) = match WorkloadIdentity::parse(parser) {
        Some(identity) => {
            parser.report_overridden(&["connection"], "podIdentity");
            let endpoint = endpoint(parser, name_key, suffixes);
            policy::restrict_url(parser, "endpointSuffix", &endpoint, &suffixes);
            (endpoint, Credential::Identity(identity))
        }
        None => parser
            .require("connection", |text| connection(text).map(Some))
            .unwrap_or((String::new(), Credential::Signature(String::new()))),
    };
    if let Credential::Key { key: secret, .. } | Credential::Signature(secret) = &credential {
        parser.secrets.push(secret.clone());
    }
    (endpoint, credential)
}

impl WorkloadIdentity {
    pub(crate) const KEYS: &[&str] = &["podIdentity", "identityId", "identityTenantId"];

    pub(crate) fn parse(parser: &mut SettingsParser<'_>) -> Option<Self> {
        if !policy::is_requested(parser, "azure-workload") {
            for key in &Self::KEYS[1..] {
                parser.report_unused(key, "it has no effect without `podIdentity`");
            }
            return None;
        }
        policy::authorize(parser);
        Some(Self {
            client: parser.get("identityId", settings::text),
            tenant: parser.get("identityTenantId", address::host),
        })
    }

    pub(crate) async fn token(
        &self,
        context: &ScalerContext,
        scope: &str,
    ) -> Result<String, String> {
        let token = cached(context, &(self, scope), self.exchange(context, scope)).await;
        token.map_err(|error| format!("workload identity: {error}"))
    }

    async fn exchange(
        &self,
        context: &ScalerContext,
        scope: &str,
    ) -> Result<(String, Duration), String> {
        let identity = &context.platform.identity;
        let client =
            self.client.as_deref().map_or_else(|| identity.require("AZURE_CLIENT_ID"), Ok)?;
        let tenant =
            self.tenant.as_deref().map_or_else(|| identity.require("AZURE_TENANT_ID"), Ok)?;
        let authority =
            identity.variable("AZURE_AUTHORITY_HOST").unwrap_or(AUTHORITY).trim_end_matches('/');
        let assertion = identity.token("AZURE_FEDERATED_TOKEN_FILE").await?;
        let form = form_urlencoded::Serializer::new(String::new())
            .append_pair("grant_type", "client_credentials")
            .append_pair("client_id", client)
            .append_pair("scope", scope)
            .append_pair(
                "client_assertion_type",
                "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
            )
            .append_pair("client_assertion", &assertion)
            .finish();
        let request = Request::post(format!("{authority}/{tenant}/oauth2/v2.0/token"))
            .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
        // The trigger's own TLS settings are not used, since they could expose the token.
        let response = HttpClient::default().send(context, request, form).await?;
        let explain = |response: &_| {
            Some(
                json_text(response, &["/error_description", "/error"])?
                    .replace(&assertion, "[secret]"),
            )
        };
        let token: Token = parse_json(&check_status(response, explain)?, "a token")?;
        Ok((token.access_token, Duration::from_secs(token.expires_in.into())))
    }
}

/// Builds `https://NAME.SUFFIX`. The name is the setting `key`, and `suffixes` are those of the
/// public, American and Chinese clouds.
fn endpoint(parser: &mut SettingsParser<'_>, key: &'static str, suffixes: [&str; 3]) -> String {
    let [public, american, chinese] = suffixes.map(Some);
    let clouds = [
        ("AzurePublicCloud", public),
        ("AzureUSGovernmentCloud", american),
        ("AzureChinaCloud", chinese),
        ("Private", None),
    ];
    let suffix = match parser.choice("cloud", &clouds).unwrap_or(public) {
        Some(suffix) if !parser.is_deferred("cloud") => {
            parser.report_unused("endpointSuffix", "it has no effect unless `cloud` is Private");
            suffix.to_owned()
        }
        _ => parser.require("endpointSuffix", |text| {
            Address::parse_with_default_port(text, 443).map(|_| text.to_owned())
        }),
    };
    format!("https://{}.{suffix}", parser.require(key, address::host))
}

/// Parses a name of one or more segments, and escapes it for a path.
pub(crate) fn entity(text: &str) -> Parsed<String> {
    if text.split('/').any(|segment| matches!(segment, "" | "." | "..")) {
        Err("expected a name")
    } else {
        Ok(text.split('/').map(address::escape).collect::<Vec<_>>().join("/"))
    }
}

pub(crate) fn signature(key: &[u8], text: &str) -> String {
    BASE64_STANDARD.encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text.as_bytes()))
}

/// Extracts the server's explanation from the body of an error response.
pub(crate) fn error_detail(body: &[u8]) -> Option<String> {
    let document = xml::parse(body)?;
    ["/Error/Detail", "/Error/Code"].iter().find_map(|pointer| xml::text_at(&document, pointer))
}
