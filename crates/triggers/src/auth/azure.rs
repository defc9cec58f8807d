//! What Azure's services have in common: connection strings, clouds and workload identity.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{Request, header};
use ring::hmac;
use serde::Deserialize;

use crate::address::{self, Address};
use crate::context::ScalerContext;
use crate::extract::xml;
use crate::identity;
use crate::settings::{self, Parsed, SettingsParser};
use crate::web::{self, Web};

const AUTHORITY: &str = "https://login.microsoftonline.com/";

/// `Name=value;Name=value`, with the names in lower case.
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
    /// The name is a storage account's, or a policy's.
    Key {
        name: String,
        key: String,
    },
    /// What is signed already: a query, or a whole header.
    Signature(String),
    Identity(WorkloadIdentity),
}

/// The endpoint and the credential: by `podIdentity` and the name in `name_key`, or else by `connection`.
pub(crate) fn access(
    reader: &mut SettingsParser<'_>,
    name_key: &'static str,
    suffixes: [&str; 3],
    connection: fn(&str) -> Parsed<(String, Credential)>,
) -> (String, Credential) {
    let (endpoint, credential) = match WorkloadIdentity::parse(reader) {
        Some(identity) => {
            reader.displace(&["connection"], "podIdentity");
            let endpoint = endpoint(reader, name_key, suffixes);
            identity::confine_url(reader, "endpointSuffix", &endpoint, &suffixes);
            (endpoint, Credential::Identity(identity))
        }
        None => reader
            .require("connection", |text| connection(text).map(Some))
            .unwrap_or((String::new(), Credential::Signature(String::new()))),
    };
    if let Credential::Key { key: secret, .. } | Credential::Signature(secret) = &credential {
        reader.hidden.push(secret.clone());
    }
    (endpoint, credential)
}

impl WorkloadIdentity {
    pub(crate) const KEYS: &[&str] = &["podIdentity", "identityId", "identityTenantId"];

    pub(crate) fn parse(reader: &mut SettingsParser<'_>) -> Option<Self> {
        if !identity::is_asked_for(reader, "azure-workload") {
            for key in &Self::KEYS[1..] {
                reader.surplus(key, "it has no effect without `podIdentity`");
            }
            return None;
        }
        identity::claim(reader);
        Some(Self {
            client: reader.get("identityId", settings::text),
            tenant: reader.get("identityTenantId", address::host),
        })
    }

    pub(crate) async fn token(
        &self,
        context: &ScalerContext,
        scope: &str,
    ) -> Result<String, String> {
        let token = identity::cached(context, &(self, scope), self.exchange(context, scope)).await;
        token.map_err(|cause| format!("workload identity: {cause}"))
    }

    async fn exchange(
        &self,
        context: &ScalerContext,
        scope: &str,
    ) -> Result<(String, Duration), String> {
        let own = &context.platform.identity;
        let client = self.client.as_deref().map_or_else(|| own.require("AZURE_CLIENT_ID"), Ok)?;
        let tenant = self.tenant.as_deref().map_or_else(|| own.require("AZURE_TENANT_ID"), Ok)?;
        let authority =
            own.variable("AZURE_AUTHORITY_HOST").unwrap_or(AUTHORITY).trim_end_matches('/');
        let assertion = own.token("AZURE_FEDERATED_TOKEN_FILE").await?;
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
        // Not with the trigger's own TLS settings, which could give the token away.
        let response = Web::default().send(context, request, form).await?;
        let why = |response: &_| {
            Some(
                web::json_text(response, &["/error_description", "/error"])?
                    .replace(&assertion, "[secret]"),
            )
        };
        let token: Token = web::json(&web::accepted(response, why)?, "a token")?;
        Ok((token.access_token, Duration::from_secs(token.expires_in.into())))
    }
}

/// `https://NAME.SUFFIX`. The name is at `key`, and `suffixes` are for the public, American and Chinese clouds.
fn endpoint(reader: &mut SettingsParser<'_>, key: &'static str, suffixes: [&str; 3]) -> String {
    let [public, american, chinese] = suffixes.map(Some);
    let clouds = [
        ("AzurePublicCloud", public),
        ("AzureUSGovernmentCloud", american),
        ("AzureChinaCloud", chinese),
        ("Private", None),
    ];
    let suffix = match reader.choice("cloud", &clouds).unwrap_or(public) {
        Some(suffix) if !reader.awaits("cloud") => {
            reader.surplus("endpointSuffix", "it has no effect unless `cloud` is Private");
            suffix.to_owned()
        }
        _ => reader.require("endpointSuffix", |text| {
            Address::parse_or(text, 443).map(|_| text.to_owned())
        }),
    };
    format!("https://{}.{suffix}", reader.require(key, address::host))
}

/// A name of one or more segments, escaped for a path.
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

/// From the body of an error.
pub(crate) fn explanation(body: &[u8]) -> Option<String> {
    let document = xml::parse(body)?;
    ["/Error/Detail", "/Error/Code"].iter().find_map(|pointer| xml::text_at(&document, pointer))
}
