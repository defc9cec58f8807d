//! Queries over HTTP.

use std::sync::OnceLock;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::{HeaderName, HeaderValue, Request, Response, header, request};
use wakeline_http_client::{Client, Error};

use crate::address::Login;
use crate::context::ScalerContext;
use crate::net::MAX_ANSWER;
use crate::settings::{self, Parsed, SettingsParser};
use crate::tls::Tls;

pub(crate) type Header = (HeaderName, HeaderValue);

/// What goes with every request to a server.
#[derive(Clone, Default, Hash)]
pub(crate) struct Web {
    pub(crate) tls: Tls,
    pub(crate) headers: Vec<Header>,
}

/// One of KEDA's `authModes`, and the keys that belong to it. The first is required.
pub(crate) type Mode = (&'static str, &'static [&'static str]);

const MODES: [Mode; 3] = [
    ("bearer", &["bearerToken", "token"]),
    ("basic", &["username", "password"]),
    ("tls", &["cert", "key"]),
];

impl Web {
    pub(crate) const LOGIN_KEYS: &[&str] =
        &["authModes", "authMode", "bearerToken", "token", "username", "password"];

    pub(crate) fn parse(reader: &mut SettingsParser<'_>) -> Self {
        Self { tls: Tls::parse(reader), headers: Vec::new() }
    }

    /// `own_mode` is one that the type has besides the usual ones, and reads afterwards.
    pub(crate) fn parse_with_login(reader: &mut SettingsParser<'_>, own_mode: Mode) -> Self {
        keep_to_modes(reader, &[&MODES[..], &[own_mode]].concat());
        let mut web = Self::parse(reader);
        let token = reader.spelling(MODES[0].1);
        if let Some(login) = Login::parse(reader) {
            if reader.has(token) {
                reader.object(token, "write a token, or a username and password, not both");
            }
            web.headers.push(basic(&login, reader));
        }
        reader.secret(token);
        let bearer = reader.get(token, |token| header_value(&format!("Bearer {token}")));
        web.headers.extend(bearer.map(|value| (header::AUTHORIZATION, value)));
        web
    }

    pub(crate) async fn get(
        &self,
        context: &ScalerContext,
        url: &str,
    ) -> Result<Response<Bytes>, String> {
        self.send(context, Request::get(url), String::new()).await
    }

    /// Whatever the status. It follows no redirect.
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
        let tls = is_secure.then_some(&self.tls);
        let client = context.get_or_create::<OnceLock<Result<Client, String>>>(&tls);
        let client = client.get_or_init(|| match tls {
            Some(tls) => Client::with_tls(&tls.for_client(), None),
            None => Ok(Client::default()),
        });
        // The poller's timeout is the one that counts.
        let client = client.as_ref()?;
        let response = match client.fetch(request.clone(), Duration::MAX, MAX_ANSWER).await {
            // The server may just have closed a connection that was kept, which is no outage.
            Err(Error::Broken(_)) => client.fetch(request, Duration::MAX, MAX_ANSWER).await,
            response => response,
        };
        response.map_err(|error| error.to_string())
    }
}

/// Where modes are listed, each must have its credentials, and no others are sent.
fn keep_to_modes(reader: &mut SettingsParser<'_>, modes: &[Mode]) {
    let key = reader.spelling(&["authModes", "authMode"]);
    let Some(listed) = reader.get(key, |text| settings::list(text, settings::text)) else { return };
    let names: Vec<_> = modes.iter().map(|(name, _)| *name).collect();
    if listed.iter().any(|name| name != "none" && !names.contains(&name.as_str())) {
        reader.lack(key, format!("only the modes {} are supported", names.join(", ")));
    }
    for (name, keys) in modes {
        if !listed.iter().any(|mode| mode == name) {
            for key in *keys {
                reader.surplus(
                    key,
                    format!("it is not sent, since `authModes` does not have {name}"),
                );
            }
        } else if !keys.iter().any(|key| reader.has(key)) {
            reader.require(keys[0], settings::text);
        }
    }
}

pub(crate) fn basic(Login { user, password }: &Login, reader: &mut SettingsParser<'_>) -> Header {
    let credentials = BASE64_STANDARD.encode(format!("{user}:{password}"));
    let value = HeaderValue::try_from(format!("Basic {credentials}"));
    reader.hidden.push(credentials);
    (header::AUTHORIZATION, value.expect("base64 is fit for a header"))
}

pub(crate) fn header_name(text: &str) -> Parsed<HeaderName> {
    text.parse().map_err(|_| "expected the name of a header")
}

pub(crate) fn header_value(text: &str) -> Parsed<HeaderValue> {
    text.parse().map_err(|_| "expected one line of text")
}

/// Passes on an answer that is a success. Of any other, `why` may find the server's own explanation.
pub(crate) fn accepted(
    response: Response<Bytes>,
    why: impl FnOnce(&Response<Bytes>) -> Option<String>,
) -> Result<Response<Bytes>, String> {
    match response.status() {
        status if status.is_success() => Ok(response),
        status => Err(match why(&response) {
            Some(why) => format!("the server answered {status}: {why}"),
            None => format!("the server answered {status}"),
        }),
    }
}

/// The first of `pointers` that leads to text, in an answer that is JSON.
pub(crate) fn json_text(response: &Response<Bytes>, pointers: &[&str]) -> Option<String> {
    let document = crate::extract::json(response.body())?;
    pointers.iter().find_map(|pointer| Some(document.pointer(pointer)?.as_str()?.to_owned()))
}

/// `what` is the kind of answer that is expected. The parser's message could quote it.
pub(crate) fn json<T: serde::de::DeserializeOwned>(
    response: &Response<Bytes>,
    what: &str,
) -> Result<T, String> {
    serde_json::from_slice(response.body()).map_err(|_| format!("the answer is not {what}"))
}
