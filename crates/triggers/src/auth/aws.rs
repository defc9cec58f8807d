//! AWS credentials, and requests signed with them (Signature Version 4).

use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, Uri};
use ring::{digest, hmac};
use wakeline_model::Time;
use wakeline_platform::clock;

use crate::context::ScalerContext;
use crate::extract::xml;
use crate::settings::{self, Parsed, SettingsParser};
use crate::web::{self, Web};
use crate::{address, identity};

const FORM: &str = "application/x-www-form-urlencoded";
/// What STS gives when it is asked for nothing else.
const SESSION: Duration = Duration::from_hours(1);

#[derive(Default, Hash)]
pub(crate) struct Account {
    region: String,
    /// With none, Wakeline's own identity is used.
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

/// A POST.
pub(crate) struct Call<'a> {
    pub(crate) service: &'a str,
    pub(crate) url: &'a str,
    /// With names in lower case.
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

    pub(crate) fn parse(reader: &mut SettingsParser<'_>) -> Self {
        let id = reader.spelling(&["awsAccessKeyID", "awsAccessKeyId"]);
        let is_operators = reader.choice("identityOwner", &[("pod", false), ("operator", true)]);
        if identity::is_asked_for(reader, "aws") || is_operators == Some(true) {
            for key in [id, "awsSecretAccessKey", "awsSessionToken"] {
                reader.surplus(key, "it has no effect beside Wakeline's own identity");
            }
        }
        let keys = (reader.has(id) || reader.has("awsSecretAccessKey")).then(|| Keys {
            id: reader.require(id, settings::text),
            secret: reader.require_secret("awsSecretAccessKey"),
            session: reader.secret("awsSessionToken"),
        });
        if keys.is_none() {
            reader.surplus("awsSessionToken", "it has no effect without the keys");
            identity::claim(reader);
        }
        let arn = reader.spelling(&["roleArn", "awsRoleArn"]);
        if !reader.has(arn) {
            reader.surplus("externalID", "it has no effect without a role");
        }
        let external_id = reader.get("externalID", settings::text);
        let role = reader.get(arn, settings::text).map(|arn| Role { arn, external_id });
        Self { region: reader.require("awsRegion", region), keys, role }
    }

    /// The URL that the setting `key` gives for `service`, or else the region's own.
    pub(crate) fn read_endpoint(
        &self,
        reader: &mut SettingsParser<'_>,
        key: &'static str,
        service: &str,
    ) -> String {
        let Some(url) = reader.get(key, address::base_url) else { return self.endpoint(service) };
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
            identity::confine_url(reader, key, &url, &domains.each_ref().map(String::as_str));
        }
        url
    }

    fn endpoint(&self, service: &str) -> String {
        let country = if self.region.starts_with("cn-") { ".cn" } else { "" };
        format!("https://{service}.{}.amazonaws.com{country}", self.region)
    }

    pub(crate) async fn call(
        &self,
        context: &ScalerContext,
        web: &Web,
        call: Call<'_>,
    ) -> Result<Response<Bytes>, String> {
        let keys = identity::cached(context, self, self.credentials(context)).await?;
        self.send(context, web, call, Some(&keys)).await
    }

    async fn credentials(&self, context: &ScalerContext) -> Result<(Keys, Duration), String> {
        let own = &context.platform.identity;
        let base = match (&self.keys, own.variable("AWS_ACCESS_KEY_ID")) {
            (Some(keys), _) => keys.clone(),
            (None, Some(id)) => Keys {
                id: id.into(),
                secret: own.require("AWS_SECRET_ACCESS_KEY")?.into(),
                session: own.variable("AWS_SESSION_TOKEN").map(Into::into),
            },
            (None, None) if own.variable("AWS_WEB_IDENTITY_TOKEN_FILE").is_some() => {
                // As in KEDA, a role may trust the token itself, or Wakeline's own role.
                if let Some(Role { arn, external_id: None }) = &self.role
                    && let Ok(keys) = self.by_token(context, arn).await
                {
                    return Ok((keys, SESSION));
                }
                self.by_token(context, own.require("AWS_ROLE_ARN")?).await?
            }
            (None, None) => {
                return Err("the trigger has no keys, and Wakeline's own environment has neither \
                    AWS_ACCESS_KEY_ID nor AWS_WEB_IDENTITY_TOKEN_FILE"
                    .into());
            }
        };
        let Some(Role { arn, external_id }) = &self.role else { return Ok((base, SESSION)) };
        let proof = external_id.as_deref().map(|id| ("ExternalId", id));
        Ok((self.assume(context, "AssumeRole", arn, proof, Some(&base)).await?, SESSION))
    }

    async fn by_token(&self, context: &ScalerContext, role: &str) -> Result<Keys, String> {
        let token = context.platform.identity.token("AWS_WEB_IDENTITY_TOKEN_FILE").await?;
        let proof = Some(("WebIdentityToken", token.as_str()));
        let keys = self.assume(context, "AssumeRoleWithWebIdentity", role, proof, None).await;
        keys.map_err(|cause| cause.replace(&token, "[secret]"))
    }

    async fn assume(
        &self,
        context: &ScalerContext,
        action: &str,
        role: &str,
        proof: Option<(&str, &str)>,
        signer: Option<&Keys>,
    ) -> Result<Keys, String> {
        // Neither the address nor the trust is the trigger's to choose, or it could have the token.
        let own = &context.platform.identity;
        let given = own.variable("AWS_ENDPOINT_URL_STS").or(own.variable("AWS_ENDPOINT_URL"));
        let url = &given.map_or_else(|| self.endpoint("sts"), str::to_owned);
        let pairs = [
            ("Action", action),
            ("Version", "2011-06-15"),
            ("RoleArn", role),
            ("RoleSessionName", "wakeline"),
        ];
        let body = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(pairs)
            .extend_pairs(proof)
            .finish();
        let call = Call { service: "sts", url, headers: &[("content-type", FORM)], body };
        let response = self.send(context, &Web::default(), call, signer).await;
        let response = response.map_err(|cause| format!("STS: {cause}"))?;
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
        web: &Web,
        call: Call<'_>,
        signer: Option<&Keys>,
    ) -> Result<Response<Bytes>, String> {
        let mut headers: Vec<_> =
            call.headers.iter().map(|&(name, value)| (name, value.to_owned())).collect();
        if let Some(keys) = signer {
            self.sign(&call, keys, clock::wall(), &mut headers)?;
        }
        let request = headers
            .into_iter()
            .fold(Request::post(call.url), |request, (name, value)| request.header(name, value));
        web::accepted(web.send(context, request, call.body).await?, explanation)
    }

    fn sign(
        &self,
        call: &Call<'_>,
        keys: &Keys,
        now: Time,
        headers: &mut Vec<(&str, String)>,
    ) -> Result<(), String> {
        let uri: Uri = call.url.parse().map_err(|_| "the endpoint is not an address")?;
        let moment = now.timestamp().strftime("%Y%m%dT%H%M%SZ").to_string();
        headers.extend(uri.authority().map(|host| ("host", host.to_string())));
        headers.push(("x-amz-date", moment.clone()));
        headers.extend(keys.session.clone().map(|token| ("x-amz-security-token", token)));
        headers.sort();

        let lines: String =
            headers.iter().map(|(name, value)| format!("{name}:{value}\n")).collect();
        let names = headers.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(";");
        let request = format!("POST\n{}\n\n{lines}\n{names}\n{}", uri.path(), sha256(&call.body));
        let scope = [&moment[..8], &self.region, call.service, "aws4_request"];
        let text = format!("AWS4-HMAC-SHA256\n{moment}\n{}\n{}", scope.join("/"), sha256(&request));
        let step = |key: Vec<u8>, part: &str| {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), part.as_bytes()).as_ref().to_vec()
        };
        let signature = scope
            .into_iter()
            .chain([text.as_str()])
            .fold(format!("AWS4{}", keys.secret).into(), step);
        let id = &keys.id;
        let scope = scope.join("/");
        let signature = hex(&signature);
        headers.push(("authorization", format!("AWS4-HMAC-SHA256 Credential={id}/{scope}, SignedHeaders={names}, Signature={signature}")));
        Ok(())
    }
}

/// It becomes part of a host's name, which must not be that of someone's bucket.
fn region(text: &str) -> Parsed<String> {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    (is_plain && !text.to_lowercase().starts_with("s3"))
        .then(|| text.to_owned())
        .ok_or("expected a region, such as eu-west-1")
}

/// The code, and the first line of the message. The rest may quote the request, with its session token.
fn explanation(response: &Response<Bytes>) -> Option<String> {
    let (code, message) = match xml::parse(response.body()) {
        Some(document) => {
            let within = |name| {
                ["/ErrorResponse/Error", "/ErrorResponse/Errors/Error"]
                    .iter()
                    .find_map(|at| xml::text_at(&document, &format!("{at}/{name}")))
            };
            (within("Code")?, within("Message"))
        }
        None => (
            web::json_text(response, &["/__type"])?,
            web::json_text(response, &["/message", "/Message"]),
        ),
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
