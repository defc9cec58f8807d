//! AWS credentials, and requests signed with them (Signature Version 4).

use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, Uri};
use ring::{digest, hmac};
use wakeline_model::Time;
use wakeline_platform::clock;

use crate::address;
use crate::auth::cache::cached;
use crate::auth::policy;
use crate::clients::http::{HttpClient, check_status, json_text};
use crate::context::ScalerContext;
use crate::extract::xml;
use crate::settings::{self, Parsed, SettingsParser};

const FORM: &str = "application/x-www-form-urlencoded";
/// The lifetime of the credentials that STS issues by default.
const SESSION_LIFETIME: Duration = Duration::from_hours(1);

#[derive(Default, Hash)]
pub(crate) struct Account {
    region: String,
    /// Without keys, Wakeline's own identity is used.
    keys: Option<Keys>,
    role: Option<Role>,
}

#[derive(Clone, Hash)]
struct Keys {
    id: String,
    secret: String,
    session: Option<String>,
}

#[derive(Hash)]
struct Role {
    arn: String,
    external_id: Option<String>,
}

/// A POST request to an AWS service.
pub(crate) struct AwsRequest<'a> {
    pub(crate) service: &'a str,
    pub(crate) url: &'a str,
    /// The names must be in lower case, as they are signed.
    pub(crate) headers: &'a [(&'a str, &'a str)],
    pub(crate) body: String,
}

impl Account {
    pub(crate) const KEYS: &[&str] = &[
        "awsRegion",
        "awsAccessKeyID",
        "awsAccessKeyId",
        "awsSecretAccessKey",
        "awsSessionToken",
        "awsRoleArn",
        "identityOwner",
        "podIdentity",
        "roleArn",
        "externalID",
    ];

    pub(crate) fn parse(parser: &mut SettingsParser<'_>) -> Self {
        let id = parser.pick_alias(&["awsAccessKeyID", "awsAccessKeyId"]);
        let uses_operator_identity =
            parser.choice("identityOwner", &[("pod", false), ("operator", true)]);
        if policy::is_requested(parser, "aws") || uses_operator_identity == Some(true) {
            for key in [id, "awsSecretAccessKey", "awsSessionToken"] {
                parser.report_unused(key, "it has no effect beside Wakeline's own identity");
            }
        }
        let keys = (parser.has(id) || parser.has("awsSecretAccessKey")).then(|| Keys {
            id: parser.require(id, settings::text),
            secret: parser.require_secret("awsSecretAccessKey"),
            session: parser.secret("awsSessionToken"),
        });
        if keys.is_none() {
            parser.report_unused("awsSessionToken", "it has no effect without the keys");
            policy::authorize(parser);
        }
        let arn = parser.pick_alias(&["roleArn", "awsRoleArn"]);
        if !parser.has(arn) {
            parser.report_unused("externalID", "it has no effect without a role");
        }
        let external_id = parser.get("externalID", settings::text);
        let role = parser.get(arn, settings::text).map(|arn| Role { arn, external_id });
        Self { region: parser.require("awsRegion", region), keys, role }
    }

    /// Returns the URL that the setting `key` gives for `service`, or else the region's endpoint.
    pub(crate) fn read_endpoint(
        &self,
        parser: &mut SettingsParser<'_>,
        key: &'static str,
        service: &str,
    ) -> String {
        let Some(url) = parser.get(key, address::base_url) else { return self.endpoint(service) };
        if self.keys.is_none() {
            // Other names below amazonaws.com belong to any customer.
            let region = &self.region;
            let domains = [
                format!("{service}.{region}.amazonaws.com"),
                format!("{service}.{region}.amazonaws.com.cn"),
                format!("{service}-fips.{region}.amazonaws.com"),
                format!("{service}.{region}.vpce.amazonaws.com"),
                format!("{service}.{region}.api.aws"),
            ];
            policy::restrict_url(parser, key, &url, &domains.each_ref().map(String::as_str));
        }
        url
    }

    fn endpoint(&self, service: &str) -> String {
        let country = if self.region.starts_with("cn-") { ".cn" } else { "" };
        format!("https://{service}.{}.amazonaws.com{country}", self.region)
    }

    /// Signs and sends `call`, with credentials from the cache.
    pub(crate) async fn call(
        &self,
        context: &ScalerContext,
        client: &HttpClient,
        call: AwsRequest<'_>,
    ) -> Result<Response<Bytes>, String> {
        let keys = cached(context, self, self.credentials(context)).await?;
        self.send(context, client, call, Some(&keys)).await
    }

    async fn credentials(&self, context: &ScalerContext) -> Result<(Keys, Duration), String> {
        let identity = &context.platform.identity;
        let base = match (&self.keys, identity.variable("AWS_ACCESS_KEY_ID")) {
            (Some(keys), _) => keys.clone(),
            (None, Some(id)) => Keys {
                id: id.into(),
                secret: identity.require("AWS_SECRET_ACCESS_KEY")?.into(),
                session: identity.variable("AWS_SESSION_TOKEN").map(Into::into),
            },
            (None, None) if identity.variable("AWS_WEB_IDENTITY_TOKEN_FILE").is_some() => {
                // As in KEDA, a role may trust the token itself, or Wakeline's own role.
                if let Some(Role { arn, external_id: None }) = &self.role
                    && let Ok(keys) = self.assume_role_with_token(context, arn).await
                {
                    return Ok((keys, SESSION_LIFETIME));
                }
                self.assume_role_with_token(context, identity.require("AWS_ROLE_ARN")?).await?
            }
            (None, None) => {
                return Err("the trigger has no keys, and Wakeline's own environment has neither \
                    AWS_ACCESS_KEY_ID nor AWS_WEB_IDENTITY_TOKEN_FILE"
                    .into());
            }
        };
        let Some(Role { arn, external_id }) = &self.role else {
            return Ok((base, SESSION_LIFETIME));
        };
        let extra_parameter = external_id.as_deref().map(|id| ("ExternalId", id));
        Ok((
            self.assume_role(context, "AssumeRole", arn, extra_parameter, Some(&base)).await?,
            SESSION_LIFETIME,
        ))
    }

    async fn assume_role_with_token(
        &self,
        context: &ScalerContext,
        role: &str,
    ) -> Result<Keys, String> {
        let token = context.platform.identity.token("AWS_WEB_IDENTITY_TOKEN_FILE").await?;
        let extra_parameter = Some(("WebIdentityToken", token.as_str()));
        let keys = self
            .assume_role(context, "AssumeRoleWithWebIdentity", role, extra_parameter, None)
            .await;
        keys.map_err(|error| error.replace(&token, "[secret]"))
    }

    async fn assume_role(
        &self,
        context: &ScalerContext,
        action: &str,
        role: &str,
        extra_parameter: Option<(&str, &str)>,
        signer: Option<&Keys>,
    ) -> Result<Keys, String> {
        // The trigger may choose neither the address nor the TLS settings of STS, since it could
        // then capture the token.
        let identity = &context.platform.identity;
        let configured =
            identity.variable("AWS_ENDPOINT_URL_STS").or(identity.variable("AWS_ENDPOINT_URL"));
        let url = &configured.map_or_else(|| self.endpoint("sts"), str::to_owned);
        let pairs = [
            ("Action", action),
            ("Version", "2011-06-15"),
            ("RoleArn", role),
            ("RoleSessionName", "wakeline"),
        ];
        let body = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(pairs)
            .extend_pairs(extra_parameter)
            .finish();
        let call = AwsRequest { service: "sts", url, headers: &[("content-type", FORM)], body };
        let response = self.send(context, &HttpClient::default(), call, signer).await;
        let response = response.map_err(|error| format!("STS: {error}"))?;
        let document = xml::parse(response.body()).unwrap_or_default();
        let part = |name| {
            xml::text_at(&document, &format!("/{action}Response/{action}Result/Credentials/{name}"))
        };
        match ["AccessKeyId", "SecretAccessKey", "SessionToken"].map(part) {
            [Some(id), Some(secret), session] => Ok(Keys { id, secret, session }),
            _ => Err("the answer of STS has no credentials".into()),
        }
    }

    async fn send(
        &self,
        context: &ScalerContext,
        client: &HttpClient,
        call: AwsRequest<'_>,
        signer: Option<&Keys>,
    ) -> Result<Response<Bytes>, String> {
        let mut headers: Vec<_> =
            call.headers.iter().map(|&(name, value)| (name, value.to_owned())).collect();
        if let Some(keys) = signer {
            self.sign(&call, keys, clock::wall(), &mut headers)?;
        }
        let mut request = Request::post(call.url);
        for (name, value) in headers {
            request = request.header(name, value);
        }
        check_status(client.send(context, request, call.body).await?, error_detail)
    }

    fn sign(
        &self,
        call: &AwsRequest<'_>,
        keys: &Keys,
        now: Time,
        headers: &mut Vec<(&str, String)>,
    ) -> Result<(), String> {
        let uri: Uri = call.url.parse().map_err(|_| "the endpoint is not an address")?;
        let timestamp = now.timestamp().strftime("%Y%m%dT%H%M%SZ").to_string();
        headers.extend(uri.authority().map(|host| ("host", host.to_string())));
        headers.push(("x-amz-date", timestamp.clone()));
        headers.extend(keys.session.clone().map(|token| ("x-amz-security-token", token)));
        headers.sort();

        let lines: String =
            headers.iter().map(|(name, value)| format!("{name}:{value}\n")).collect();
        let names = headers.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(";");
        let request = format!("POST\n{}\n\n{lines}\n{names}\n{}", uri.path(), sha256(&call.body));
        let scope = [&timestamp[..8], &self.region, call.service, "aws4_request"];
        let text =
            format!("AWS4-HMAC-SHA256\n{timestamp}\n{}\n{}", scope.join("/"), sha256(&request));
        // Each part of the scope derives the next key, and the last key signs the text.
        let mut signature = format!("AWS4{}", keys.secret).into_bytes();
        for part in scope.into_iter().chain([text.as_str()]) {
            let key = hmac::Key::new(hmac::HMAC_SHA256, &signature);
            signature = hmac::sign(&key, part.as_bytes()).as_ref().to_vec();
        }
        let id = &keys.id;
        let scope = scope.join("/");
        let signature = hex(&signature);
        let authorization = format!(
            "AWS4-HMAC-SHA256 Credential={id}/{scope}, SignedHeaders={names}, Signature={signature}"
        );
        headers.push(("authorization", authorization));
        Ok(())
    }
}

/// Parses a region. It becomes part of a host name, which must not be that of an S3 bucket.
fn region(text: &str) -> Parsed<String> {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    if !is_plain || text.to_lowercase().starts_with("s3") {
        return Err("expected a region, such as eu-west-1");
    }
    Ok(text.to_owned())
}

/// Returns an error's code and the first line of its message. The other lines may quote the
/// request, with its session token.
fn error_detail(response: &Response<Bytes>) -> Option<String> {
    let (code, message) = match xml::parse(response.body()) {
        Some(document) => {
            let field = |name| {
                ["/ErrorResponse/Error", "/ErrorResponse/Errors/Error"]
                    .iter()
                    .find_map(|parent| xml::text_at(&document, &format!("{parent}/{name}")))
            };
            (field("Code")?, field("Message"))
        }
        None => {
            (json_text(response, &["/__type"])?, json_text(response, &["/message", "/Message"]))
        }
    };
    let code = code.rsplit('#').next()?;
    let message = message.unwrap_or_default();
    Some(format!("{code}: {}", message.lines().next().unwrap_or_default()))
}

fn sha256(text: &str) -> String {
    hex(digest::digest(&digest::SHA256, text.as_bytes()).as_ref())
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
