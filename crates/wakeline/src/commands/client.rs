//! Calls the admin API.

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
const ANSWER_LIMIT: usize = 256 << 20;

/// How often a command that waits asks again.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(50);
const APPEARS_WITHIN: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(super) struct Client {
    http: Arc<wakeline_http_client::Client>,
    pub(super) base: String,
    token: SecretString,
}

/// One workload of a running Wakeline.
pub(super) struct WorkloadClient {
    pub(super) client: Client,
    pub(super) id: WorkloadId,
}

impl Client {
    pub(super) fn new(admin: Admin, data_dir: Option<PathBuf>) -> anyhow::Result<Self> {
        let data_dir = || DataDir::locate(data_dir.clone());
        let address = admin.address.map_or_else(|| data_dir()?.admin_address(), Ok)?;
        let own = data_dir()
            .and_then(|data_dir| data_dir.admin_address())
            .ok()
            .filter(|own| is_same_place(own, &address));
        // The stored token starts commands on this machine, so it goes nowhere else.
        let token = match data_dir::given_token(data_dir::TOKEN_VARIABLE)? {
            Some(token) => token,
            None if own.is_some() => data_dir()?.token()?,
            None => bail!("set WAKELINE_TOKEN to the token of the Wakeline at {address}"),
        };
        // That of this data folder is known by its address, which its certificate is not for.
        let tls = Tls {
            trust: Trust::unless(own.is_some() && admin.admin_ca.is_none()),
            authorities: Vec::from_iter(admin.admin_ca.map(Pem::File)),
            ..Tls::default()
        };
        let address = own.filter(|_| !address.contains("://")).unwrap_or(address);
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
        let question = match error.to_string().contains("refused") {
            true => "Is `wakeline up` running?",
            false if self.base.starts_with("https://") => "Does it have --admin-tls?",
            false => "Is that its admin port, and without TLS?",
        };
        anyhow!("cannot reach Wakeline at {}: {error}. {question}", self.base)
    }

    /// Fails on any status but success and 422, whose body is an answer too.
    pub(super) async fn call(
        &self,
        method: Method,
        path: &str,
        body: Vec<u8>,
    ) -> anyhow::Result<Bytes> {
        let response =
            self.http.fetch(self.request(method, path, body)?, TIMEOUT, ANSWER_LIMIT).await;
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
        let answer = self.call(method, path, body).await?;
        serde_json::from_slice(&answer)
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

    /// A bare name means the default namespace, or else the only one that has it.
    pub(super) async fn find(
        self,
        Reference { namespace, name }: Reference,
    ) -> anyhow::Result<WorkloadClient> {
        let namespace = match namespace {
            Some(namespace) => namespace,
            None => {
                let found: wire::Workloads =
                    self.get(&format!("/v1/workloads?name={name}")).await?;
                let spaces: Vec<_> =
                    found.workloads.into_iter().map(|workload| workload.id.namespace).collect();
                match &spaces[..] {
                    [only] => only.clone(),
                    [first, ..] if !spaces.contains(&Name::default_namespace()) => {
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

    /// For one that a platform may be about to tell Wakeline of.
    pub(super) async fn find_soon(self, reference: Reference) -> anyhow::Result<WorkloadClient> {
        let began = std::time::Instant::now();
        loop {
            let handle = self.clone().find(reference.clone()).await?;
            if handle.explain().await.is_ok() || began.elapsed() > APPEARS_WITHIN {
                return Ok(handle);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

fn is_same_place(own: &str, given: &str) -> bool {
    let [own, given] = [own, given]
        .map(|address| address.rsplit("://").next().unwrap_or(address).trim_end_matches('/'));
    let resolved = given.to_socket_addrs();
    resolved
        .is_ok_and(|mut found| found.any(|address| data_dir::reachable(address).to_string() == own))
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

    pub(super) async fn control(&self, verb: &str) -> anyhow::Result<wire::CommandResult> {
        self.client.json(Method::POST, &self.path(&format!("/{verb}")), Vec::new()).await
    }
}
