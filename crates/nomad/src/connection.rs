//! Where Nomad is and who we are to it, from the variables that its own command reads.

use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderName, HeaderValue, Uri, header};
use wakeline_http_client::{Cap, Client, Pem, Tls, Trust};
use wakeline_model::parse_boolean;

use crate::api::{CONNECTIONS, TIMEOUT};

const DEFAULT_ADDRESS: &str = "http://127.0.0.1:4646";
const TOKEN: HeaderName = HeaderName::from_static("x-nomad-token");

pub struct Connection {
    /// For calls, on a few connections.
    pub(crate) client: Client,
    /// Each stream has a connection to itself.
    pub(crate) streams: Client,
    /// With no final slash.
    pub(crate) base: String,
    /// For messages.
    pub(crate) address: String,
    pub(crate) region: Option<String>,
    headers: HeaderMap,
    /// A task's identity, which Nomad renews.
    token_file: Option<PathBuf>,
}

impl Connection {
    pub fn from_environment() -> Result<Self, String> {
        let in_task = |name| {
            Some(PathBuf::from(variable("NOMAD_SECRETS_DIR")?).join(name))
                .filter(|path| path.exists())
        };
        let address = variable("NOMAD_ADDR")
            .or_else(|| Some(format!("unix://{}", in_task("api.sock")?.display())))
            .unwrap_or(DEFAULT_ADDRESS.into());
        let address = address.trim_end_matches('/').to_owned();
        let is_url =
            address.parse::<Uri>().is_ok_and(|url| url.query().is_none() && !address.contains('@'));
        let connect = |cap| {
            Ok::<_, String>(match address.split_once("://") {
                Some(("unix", path)) => {
                    (Client::over_socket(path.into(), cap), "http://localhost".into())
                }
                Some(("http", _)) if is_url => (Client::plain(cap), address.clone()),
                Some(("https", _)) if is_url => (Client::with_tls(&tls()?, cap)?, address.clone()),
                _ => {
                    return Err(
                        "NOMAD_ADDR must be http://HOST:PORT, https://HOST:PORT or unix:///PATH"
                            .into(),
                    );
                }
            })
        };
        let (client, base) = connect(Some(Cap::new(CONNECTIONS, TIMEOUT)))?;
        let (streams, _) = connect(None)?;

        let mut headers = HeaderMap::new();
        if let Some(token) = variable("NOMAD_TOKEN") {
            headers.insert(TOKEN, secret(&token).ok_or("NOMAD_TOKEN is not a token")?);
        }
        if let Some(pair) = variable("NOMAD_HTTP_AUTH") {
            let pair = if pair.contains(':') { pair } else { pair + ":" };
            let value = secret(&format!("Basic {}", BASE64_STANDARD.encode(pair)));
            headers.extend(value.map(|value| (header::AUTHORIZATION, value)));
        }
        let token_file = in_task("nomad_token").filter(|_| !headers.contains_key(TOKEN));
        Ok(Self {
            client,
            streams,
            base,
            address,
            region: variable("NOMAD_REGION"),
            headers,
            token_file,
        })
    }

    pub(crate) fn headers(&self) -> HeaderMap {
        let token =
            self.token_file.as_ref().and_then(|path| secret(&std::fs::read_to_string(path).ok()?));
        let mut headers = self.headers.clone();
        headers.extend(token.map(|token| (TOKEN, token)));
        headers
    }
}

pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn secret(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(text.trim()).ok()?;
    value.set_sensitive(true);
    Some(value)
}

fn tls() -> Result<Tls, String> {
    let authorities = match (variable("NOMAD_CACERT"), variable("NOMAD_CAPATH")) {
        (Some(file), _) => vec![Pem::File(file.into())],
        (None, Some(folder)) => {
            let entries = std::fs::read_dir(&folder)
                .map_err(|error| format!("NOMAD_CAPATH: {folder}: {error}"))?;
            entries
                .flatten()
                .map(|entry| entry.path())
                .filter(|path| path.is_file())
                .map(Pem::File)
                .collect()
        }
        (None, None) => Vec::new(),
    };
    let identity = match (variable("NOMAD_CLIENT_CERT"), variable("NOMAD_CLIENT_KEY")) {
        (Some(certificate), Some(key)) => {
            Some((Pem::File(certificate.into()), Pem::File(key.into())))
        }
        (None, None) => None,
        _ => return Err("NOMAD_CLIENT_CERT and NOMAD_CLIENT_KEY must be set together".into()),
    };
    let skips = variable("NOMAD_SKIP_VERIFY").map_or(Some(false), |text| parse_boolean(&text));
    Ok(Tls {
        authorities,
        identity,
        server_name: variable("NOMAD_TLS_SERVER_NAME"),
        trust: Trust::unless(skips.ok_or("NOMAD_SKIP_VERIFY must be true or false")?),
    })
}
