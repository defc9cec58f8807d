//! The client of the admin API.

use std::net::ToSocketAddrs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, header};
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use wakeline_http_client::{Pem, Tls, Trust};
use wakeline_model::{Name, WorkloadId};

use crate::admin::wire;
use crate::cli::{Admin, Reference};
use crate::data_dir::{self, DataDir};

const TIMEOUT: Duration = Duration::from_mins(2);
const MAX_RESPONSE_BYTES: usize = 256 << 20;

/// The interval at which a command that waits polls the API.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(50);
const FIND_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(super) struct Client {
    http: Arc<wakeline_http_client::Client>,
    pub(super) base: String,
    token: SecretString,
}

/// A client for one workload of a running Wakeline.
pub(super) struct WorkloadClient {
    pub(super) client: Client,
    pub(super) id: WorkloadId,
}

impl Client {
    pub(super) fn new(admin: Admin, data_dir: Option<PathBuf>) -> anyhow::Result<Self> {
        let data_dir = || DataDir::locate(data_dir.clone());
        let address = admin.address.map_or_else(|| data_dir()?.admin_address(), Ok)?;
        let local = data_dir()
            .and_then(|data_dir| data_dir.admin_address())
            .ok()
            .filter(|local| is_same_address(local, &address));
        // The stored token can start commands on this machine, so it is sent nowhere else.
        let token = match data_dir::given_token(data_dir::TOKEN_VARIABLE)? {
            Some(token) => token,
            None if local.is_some() => data_dir()?.token()?,
            None => bail!("set WAKELINE_TOKEN to the token of the Wakeline at {address}"),
        };
        // The server of this data folder is identified by its address, which its certificate does
        // not cover.
        let tls = Tls {
            trust: Trust::unless(local.is_some() && admin.admin_ca.is_none()),
            authorities: Vec::from_iter(admin.admin_ca.map(Pem::File)),
            ..Tls::default()
        };
        // An address without a scheme takes the one that the local server has published.
        let address = match local {
            Some(local) if !address.contains("://") => local,
            _ => address,
        };
        let base = if address.contains("://") { address } else { format!("http://{address}") };
        let http = if base.starts_with("https://") {
            wakeline_http_client::Client::with_tls(&tls, None).map_err(anyhow::Error::msg)?
        } else {
            wakeline_http_client::Client::default()
        };
        Ok(Self { http: http.into(), base: base.trim_end_matches('/').to_owned(), token })
    }

    fn request(&self, method: Method, path: &str, body: Vec<u8>) -> anyhow::Result<Request<Bytes>> {
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.base))
            .header(header::AUTHORIZATION, format!("Bearer {}", self.token.expose_secret()))
            .header(header::CONTENT_TYPE, "application/json");
        request.body(body.into()).context("the admin address is not valid")
    }

    fn unreachable(&self, error: &wakeline_http_client::Error) -> anyhow::Error {
        let question = if matches!(error, wakeline_http_client::Error::Refused(_)) {
            "Is `wakeline up` running?"
        } else if self.base.starts_with("https://") {
            "Does it have --admin-tls?"
        } else {
            "Is that its admin port, and without TLS?"
        };
        anyhow!("cannot reach Wakeline at {}: {error}. {question}", self.base)
    }

    /// Sends a request and returns the response's body. It fails on any status but success and 422,
    /// whose body is a result too.
    pub(super) async fn call(
        &self,
        method: Method,
        path: &str,
        body: Vec<u8>,
    ) -> anyhow::Result<Bytes> {
        let response =
            self.http.fetch(self.request(method, path, body)?, TIMEOUT, MAX_RESPONSE_BYTES).await;
        let (head, body) = response.map_err(|error| self.unreachable(&error))?.into_parts();
        if head.status.is_success() || head.status == StatusCode::UNPROCESSABLE_ENTITY {
            return Ok(body);
        }
        match serde_json::from_slice(&body) {
            Ok(wire::ApiError { error }) if head.status == StatusCode::UNAUTHORIZED => {
                bail!(
                    "{}: {error}. It is WAKELINE_TOKEN if that is set, and else the data folder's",
                    self.base
                )
            }
            Ok(wire::ApiError { error }) => bail!(error),
            Err(_) => bail!("{} answered {}; is that the admin port?", self.base, head.status),
        }
    }

    pub(super) async fn json<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Vec<u8>,
    ) -> anyhow::Result<T> {
        let response = self.call(method, path, body).await?;
        serde_json::from_slice(&response)
            .with_context(|| format!("{} did not answer as Wakeline does", self.base))
    }

    pub(super) async fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        self.json(Method::GET, path, Vec::new()).await
    }

    pub(super) async fn stream(
        &self,
        path: &str,
    ) -> anyhow::Result<
        impl http_body_util::BodyExt<Data = Bytes, Error: std::error::Error + Send + Sync + 'static>
        + Unpin
        + use<>,
    > {
        let response = self.http.send(self.request(Method::GET, path, Vec::new())?, TIMEOUT).await;
        let response: Response<_> = response.map_err(|error| self.unreachable(&error))?;
        anyhow::ensure!(
            response.status().is_success(),
            "{} answered {}",
            self.base,
            response.status()
        );
        Ok(response.into_body())
    }

    /// Resolves a reference to a workload. A bare name means the only namespace that has such a
    /// workload, or else the default namespace.
    pub(super) async fn find(
        self,
        Reference { namespace, name }: Reference,
    ) -> anyhow::Result<WorkloadClient> {
        let namespace = match namespace {
            Some(namespace) => namespace,
            None => {
                let found: wire::Workloads =
                    self.get(&format!("/v1/workloads?name={name}")).await?;
                let namespaces: Vec<_> =
                    found.workloads.into_iter().map(|workload| workload.id.namespace).collect();
                match &namespaces[..] {
                    [only] => only.clone(),
                    [first, ..] if !namespaces.contains(&Name::default_namespace()) => {
                        bail!(
                            "several namespaces have a workload {name}; say which, as in {first}/{name}"
                        )
                    }
                    _ => Name::default_namespace(),
                }
            }
        };
        Ok(WorkloadClient { client: self, id: WorkloadId { namespace, name } })
    }

    /// Like [`Self::find`], but waits briefly for a workload that the platform has not yet reported
    /// to Wakeline.
    pub(super) async fn find_with_retry(
        self,
        reference: Reference,
    ) -> anyhow::Result<WorkloadClient> {
        let started = std::time::Instant::now();
        loop {
            let target = self.clone().find(reference.clone()).await?;
            if target.explain().await.is_ok() || started.elapsed() > FIND_TIMEOUT {
                return Ok(target);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

fn is_same_address(local: &str, given: &str) -> bool {
    let [local, given] = [local, given]
        .map(|address| address.rsplit("://").next().unwrap_or(address).trim_end_matches('/'));
    let resolved = given.to_socket_addrs().into_iter().flatten();
    let mut found = crate::cli::every_interface(given).into_iter().chain(resolved);
    found.any(|address| data_dir::reachable(address).to_string() == local)
}

impl WorkloadClient {
    pub(super) fn path(&self, rest: &str) -> String {
        format!("/v1/workloads/{}/{}{rest}", self.id.namespace, self.id.name)
    }

    pub(super) async fn explain(&self) -> anyhow::Result<wire::Explanation> {
        self.client.get(&self.path("")).await
    }

    pub(super) async fn history(&self) -> anyhow::Result<wire::History> {
        self.client.get(&self.path("/history")).await
    }

    pub(super) async fn send_command(&self, command: &str) -> anyhow::Result<wire::CommandResult> {
        self.client.json(Method::POST, &self.path(&format!("/{command}")), Vec::new()).await
    }
}
