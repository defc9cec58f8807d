//! Nomad's address and Wakeline's credentials, from the variables that the `nomad` command reads.

use std::path::PathBuf;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderName, HeaderValue, Uri, header};
use wakeline_http_client::{Cap, Client, Pem, Tls, Trust};
use wakeline_model::parse_boolean;

const DEFAULT_ADDRESS: &str = "http://127.0.0.1:4646";
const TOKEN: HeaderName = HeaderName::from_static("x-nomad-token");

pub(super) const TIMEOUT: Duration = Duration::from_secs(10);
/// The number of connections of each [`Priority`].
pub(super) const CONNECTIONS: [usize; 4] = [2, 2, 2, 1];

/// A class of requests. Each has connections of its own, so that a wake never queues behind a
/// listing or a slow node.
#[derive(Clone, Copy)]
pub(crate) enum Priority {
    /// Listings, refreshes, the store, and other work that no request waits for.
    Background,
    /// Actions, such as a change of count.
    Action,
    /// Requests that the agent passes on to a node, for logs and usage.
    Node,
    /// The peers' own records, which any of them may write.
    Coordination,
}

/// The HTTP clients for one Nomad agent, and the credentials to send it.
pub struct Connection {
    /// The client for ordinary requests, which share a few connections.
    pub(super) client: Client,
    /// The client for streams, each of which has a connection to itself.
    pub(super) streams: Client,
    /// The start of each URL, with no final slash.
    pub(super) base: String,
    /// The address as messages show it.
    pub(super) address: String,
    pub(super) region: Option<String>,
    headers: HeaderMap,
    /// The file with a task's identity, which Nomad renews.
    token_file: Option<PathBuf>,
}

impl Connection {
    pub fn from_environment() -> Result<Self, String> {
        let task_socket = || Some(format!("unix://{}", task_secret("api.sock")?.display()));
        Self::new(&env_var("NOMAD_ADDR").or_else(task_socket).unwrap_or(DEFAULT_ADDRESS.into()))
    }

    pub(crate) fn new(address: &str) -> Result<Self, String> {
        let address = address.trim_end_matches('/').to_owned();
        let cap = Cap::new(CONNECTIONS.iter().sum(), TIMEOUT);
        let (client, base) = client_for(&address, Some(cap))?;
        let (streams, _) = client_for(&address, None)?;

        let mut headers = HeaderMap::new();
        if let Some(token) = env_var("NOMAD_TOKEN") {
            headers.insert(TOKEN, sensitive_header(&token).ok_or("NOMAD_TOKEN is not a token")?);
        }
        if let Some(pair) = env_var("NOMAD_HTTP_AUTH") {
            let pair = if pair.contains(':') { pair } else { pair + ":" };
            let value = sensitive_header(&format!("Basic {}", BASE64_STANDARD.encode(pair)));
            headers.extend(value.map(|value| (header::AUTHORIZATION, value)));
        }
        let token_file =
            if headers.contains_key(TOKEN) { None } else { task_secret("nomad_token") };
        Ok(Self {
            client,
            streams,
            base,
            address,
            region: env_var("NOMAD_REGION"),
            headers,
            token_file,
        })
    }

    pub(super) fn headers(&self) -> HeaderMap {
        let token = self
            .token_file
            .as_ref()
            .and_then(|path| sensitive_header(&std::fs::read_to_string(path).ok()?));
        let mut headers = self.headers.clone();
        headers.extend(token.map(|token| (TOKEN, token)));
        headers
    }
}

/// Returns a client for `address`, and the start of its URLs.
fn client_for(address: &str, cap: Option<Cap>) -> Result<(Client, String), String> {
    let is_url =
        address.parse::<Uri>().is_ok_and(|url| url.query().is_none() && !address.contains('@'));
    match address.split_once("://") {
        Some(("unix", path)) => {
            Ok((Client::over_socket(path.into(), cap), "http://localhost".into()))
        }
        Some(("http", _)) if is_url => Ok((Client::plain(cap), address.into())),
        Some(("https", _)) if is_url => Ok((Client::with_tls(&tls()?, cap)?, address.into())),
        _ => Err("NOMAD_ADDR must be http://HOST:PORT, https://HOST:PORT or unix:///PATH".into()),
    }
}

/// Returns the path of a file that Nomad gives its tasks, if Wakeline runs as one and has the file.
fn task_secret(name: &str) -> Option<PathBuf> {
    Some(PathBuf::from(env_var("NOMAD_SECRETS_DIR")?).join(name)).filter(|path| path.exists())
}

pub(crate) fn env_var(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn sensitive_header(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(text.trim()).ok()?;
    value.set_sensitive(true);
    Some(value)
}

fn tls() -> Result<Tls, String> {
    let authorities = match (env_var("NOMAD_CACERT"), env_var("NOMAD_CAPATH")) {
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
    let identity = match (env_var("NOMAD_CLIENT_CERT"), env_var("NOMAD_CLIENT_KEY")) {
        (Some(certificate), Some(key)) => {
            Some((Pem::File(certificate.into()), Pem::File(key.into())))
        }
        (None, None) => None,
        _ => return Err("NOMAD_CLIENT_CERT and NOMAD_CLIENT_KEY must be set together".into()),
    };
    let skip_verify = env_var("NOMAD_SKIP_VERIFY").map_or(Some(false), |text| parse_boolean(&text));
    Ok(Tls {
        authorities,
        identity,
        server_name: env_var("NOMAD_TLS_SERVER_NAME"),
        trust: Trust::unless(skip_verify.ok_or("NOMAD_SKIP_VERIFY must be true or false")?),
    })
}
