//! The HTTP client for everything but proxying.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http::uri::Scheme;
use http::{Request, Response};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::{self, connect::Connect, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use wakeline_core::Human;

const IDLE_TIMEOUT: Duration = Duration::from_mins(1);
const IDLE_PER_HOST: usize = 8;

/// Keeps connections for reuse, and follows no redirects.
pub struct Client {
    plain: legacy::Client<HttpConnector, Full<Bytes>>,
    /// Made on first use, because loading the system's certificates is slow.
    secure: OnceLock<legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>>,
}

/// None of these repeats the URL, which may hold a password.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot connect: {0}")]
    Connect(String),
    #[error("the connection broke: {0}")]
    Broken(String),
    #[error("no answer within {}", Human(*.0))]
    Timeout(Duration),
    #[error("the answer is larger than {0} bytes")]
    TooLarge(usize),
}

impl Default for Client {
    fn default() -> Self {
        Self { plain: pooled(connector()), secure: OnceLock::new() }
    }
}

impl Client {
    /// Returns when the head of the answer has come.
    pub async fn send(
        &self,
        request: Request<Bytes>,
        timeout: Duration,
    ) -> Result<Response<Incoming>, Error> {
        let request = request.map(Full::new);
        let response = if request.uri().scheme() == Some(&Scheme::HTTPS) {
            self.secure.get_or_init(secure).request(request)
        } else {
            self.plain.request(request)
        };
        match tokio::time::timeout(timeout, response).await {
            Ok(Ok(response)) => Ok(response),
            Ok(Err(error)) if error.is_connect() => Err(Error::Connect(root_cause(&error))),
            Ok(Err(error)) => Err(Error::Broken(root_cause(&error))),
            Err(_) => Err(Error::Timeout(timeout)),
        }
    }

    /// Returns the whole answer, if it comes within `timeout` and `limit` bytes.
    pub async fn fetch(
        &self,
        request: Request<Bytes>,
        timeout: Duration,
        limit: usize,
    ) -> Result<Response<Bytes>, Error> {
        let whole = async {
            let (head, body) = self.send(request, timeout).await?.into_parts();
            match Limited::new(body, limit).collect().await {
                Ok(body) => Ok(Response::from_parts(head, body.to_bytes())),
                Err(error) if error.is::<LengthLimitError>() => Err(Error::TooLarge(limit)),
                Err(error) => Err(Error::Broken(root_cause(&*error))),
            }
        };
        tokio::time::timeout(timeout, whole).await.unwrap_or(Err(Error::Timeout(timeout)))
    }
}

fn connector() -> HttpConnector {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    connector.enforce_http(false);
    connector
}

fn pooled<C: Connect + Clone>(connector: C) -> legacy::Client<C, Full<Bytes>> {
    legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE_TIMEOUT)
        .pool_max_idle_per_host(IDLE_PER_HOST)
        .build(connector)
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, and is far less C to build")]
fn secure() -> legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let config = rustls::ClientConfig::builder_with_provider(Arc::new(
        rustls::crypto::ring::default_provider(),
    ))
    .with_safe_default_protocol_versions()
    .expect("ring supports the default protocol versions")
    .with_root_certificates(roots)
    .with_no_client_auth();
    let https = HttpsConnectorBuilder::new().with_tls_config(config).https_only().enable_http1();
    pooled(https.wrap_connector(connector()))
}

fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
