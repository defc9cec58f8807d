//! The HTTP client of the triggers, and the settings by which it authenticates.

use std::sync::OnceLock;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::{HeaderName, HeaderValue, Request, Response, header, request};
use wakeline_http_client::{Client, Error};

use crate::address::Login;
use crate::clients::net::MAX_RESPONSE_BYTES;
use crate::clients::tls::Tls;
use crate::context::ScalerContext;
use crate::settings::{self, Parsed, SettingsParser};

pub(crate) type Header = (HeaderName, HeaderValue);

/// The TLS settings and the headers that go with every request to a server.
#[derive(Clone, Default, Hash)]
pub(crate) struct HttpClient {
    pub(crate) tls: Tls,
    pub(crate) headers: Vec<Header>,
}

/// One of KEDA's `authModes`, with the keys that belong to it. The first key is required.
pub(crate) type AuthMode = (&'static str, &'static [&'static str]);

const AUTH_MODES: [AuthMode; 3] = [
    ("bearer", &["bearerToken", "token"]),
    ("basic", &["username", "password"]),
    ("tls", &["cert", "key"]),
];

impl HttpClient {
    pub(crate) const LOGIN_KEYS: &[&str] =
        &["authModes", "authMode", "bearerToken", "token", "username", "password"];

    pub(crate) fn parse(parser: &mut SettingsParser<'_>) -> Self {
        Self { tls: Tls::parse(parser), headers: Vec::new() }
    }

    /// Parses the TLS settings and the credentials. `own_mode` is a mode that the type has besides
    /// the usual ones, and that the caller parses afterwards.
    pub(crate) fn parse_with_login(parser: &mut SettingsParser<'_>, own_mode: AuthMode) -> Self {
        check_auth_modes(parser, &[&AUTH_MODES[..], &[own_mode]].concat());
        let mut client = Self::parse(parser);
        let token = parser.pick_alias(AUTH_MODES[0].1);
        if let Some(login) = Login::parse(parser) {
            if parser.has(token) {
                parser.report_invalid(token, "write a token, or a username and password, not both");
            }
            client.headers.push(basic_auth(&login, parser));
        }
        parser.secret(token);
        let bearer = parser.get(token, |token| header_value(&format!("Bearer {token}")));
        client.headers.extend(bearer.map(|value| (header::AUTHORIZATION, value)));
        client
    }

    pub(crate) async fn get(
        &self,
        context: &ScalerContext,
        url: &str,
    ) -> Result<Response<Bytes>, String> {
        self.send(context, Request::get(url), String::new()).await
    }

    /// Sends the request and returns the response, whatever its status. It follows no redirect.
    pub(crate) async fn send(
        &self,
        context: &ScalerContext,
        request: request::Builder,
        body: String,
    ) -> Result<Response<Bytes>, String> {
        let request = request.body(Bytes::from(body));
        let mut request =
            request.map_err(|error| format!("the settings make no valid request: {error}"))?;
        request.headers_mut().extend(self.headers.iter().cloned());
        let is_secure = request.uri().scheme_str() == Some("https");
        let tls = if is_secure { Some(&self.tls) } else { None };
        let client = context.get_or_create::<OnceLock<Result<Client, String>>>(&tls);
        let client = client.get_or_init(|| match tls {
            Some(tls) => Client::with_tls(&tls.to_client_settings(), None),
            None => Ok(Client::default()),
        });
        // The poller's timeout is the one that counts.
        let client = client.as_ref()?;
        let response = match client.fetch(request.clone(), Duration::MAX, MAX_RESPONSE_BYTES).await
        {
            // The server may just have closed an idle connection, which is no outage.
            Err(Error::Broken(_)) => client.fetch(request, Duration::MAX, MAX_RESPONSE_BYTES).await,
            response => response,
        };
        response.map_err(|error| error.to_string())
    }
}

/// Checks the credentials against `authModes`. If modes are listed, each must have its credentials,
/// and no others are sent.
fn check_auth_modes(parser: &mut SettingsParser<'_>, modes: &[AuthMode]) {
    let key = parser.pick_alias(&["authModes", "authMode"]);
    let Some(listed) = parser.get(key, |text| settings::list(text, settings::text)) else { return };
    let names: Vec<_> = modes.iter().map(|(name, _)| *name).collect();
    if listed.iter().any(|name| name != "none" && !names.contains(&name.as_str())) {
        parser
            .report_unsupported(key, format!("only the modes {} are supported", names.join(", ")));
    }
    for (name, keys) in modes {
        if !listed.iter().any(|mode| mode == name) {
            for key in *keys {
                parser.report_unused(
                    key,
                    format!("it is not sent, since `authModes` does not have {name}"),
                );
            }
        } else if !keys.iter().any(|key| parser.has(key)) {
            parser.require(keys[0], settings::text);
        }
    }
}

pub(crate) fn basic_auth(
    Login { user, password }: &Login,
    parser: &mut SettingsParser<'_>,
) -> Header {
    let credentials = BASE64_STANDARD.encode(format!("{user}:{password}"));
    let value = HeaderValue::try_from(format!("Basic {credentials}"));
    parser.secrets.push(credentials);
    (header::AUTHORIZATION, value.expect("base64 is valid in a header"))
}

pub(crate) fn header_name(text: &str) -> Parsed<HeaderName> {
    text.parse().map_err(|_| "expected the name of a header")
}

pub(crate) fn header_value(text: &str) -> Parsed<HeaderValue> {
    text.parse().map_err(|_| "expected one line of text")
}

/// Returns the response if its status is a success. For any other status, `explain` may find the
/// server's own explanation.
pub(crate) fn check_status(
    response: Response<Bytes>,
    explain: impl FnOnce(&Response<Bytes>) -> Option<String>,
) -> Result<Response<Bytes>, String> {
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    match explain(&response) {
        Some(error_detail) => Err(format!("the server answered {status}: {error_detail}")),
        None => Err(format!("the server answered {status}")),
    }
}

/// Returns the text at the first of `pointers` that leads to text, in a JSON response.
pub(crate) fn json_text(response: &Response<Bytes>, pointers: &[&str]) -> Option<String> {
    let document = crate::extract::json(response.body())?;
    pointers.iter().find_map(|pointer| Some(document.pointer(pointer)?.as_str()?.to_owned()))
}

/// Parses a JSON response. The error names `what` was expected, since the parser's own message
/// could quote the response.
pub(crate) fn parse_json<T: serde::de::DeserializeOwned>(
    response: &Response<Bytes>,
    what: &str,
) -> Result<T, String> {
    serde_json::from_slice(response.body()).map_err(|_| format!("the answer is not {what}"))
}
