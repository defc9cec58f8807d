//! `nats-jetstream`: what a consumer has yet to be sent, and has yet to acknowledge.

use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use wakeline_model::{MetricValue, ValidatedTrigger};

use crate::address::{self, Address};
use crate::context::ScalerContext;
use crate::scaler::{Keys, ReadResult, Scaler};
use crate::settings::{self, SettingsParser};
use crate::tls::Tls;
use crate::web::{self, Web};

const MAX_PEERS: usize = 32;

#[derive(Hash)]
pub(crate) struct JetStream {
    web: Web,
    is_secure: bool,
    endpoint: Address,
    account: String,
    stream: String,
    consumer: String,
}

/// `/jsz`
#[derive(Deserialize)]
struct Report {
    server_id: String,
    meta_cluster: Option<Group>,
    #[serde(default)]
    account_details: Vec<Account>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Group {
    leader: String,
}

#[derive(Deserialize)]
struct Account {
    id: String,
    name: String,
    #[serde(default)]
    stream_detail: Vec<Stream>,
}

#[derive(Deserialize)]
struct Stream {
    name: String,
    #[serde(default)]
    consumer_detail: Vec<Consumer>,
}

#[derive(Deserialize)]
struct Consumer {
    name: String,
    num_pending: f64,
    num_ack_pending: f64,
    cluster: Option<Group>,
}

/// `/varz`
#[derive(Default, Deserialize)]
#[serde(default)]
struct Node {
    server_id: String,
    server_name: String,
    connect_urls: Vec<String>,
    cluster: Routes,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Routes {
    urls: Vec<String>,
}

impl Scaler for JetStream {
    const KIND: &'static str = "nats-jetstream";
    const SOURCE: &'static str = "NATS";
    const KEYS: Keys = &[
        &["natsServerMonitoringEndpoint", "useHttps", "account", "accountID"],
        &["stream", "consumer", "lagThreshold", "activationLagThreshold"],
        Tls::KEYS,
    ];
    const LACKS: Keys = &[Tls::LACKS];

    fn parse(reader: &mut SettingsParser<'_>) -> (Self, ValidatedTrigger) {
        let account = if reader.has("accountID") { "accountID" } else { "account" };
        let tls = Tls::parse_if(reader, "useHttps");
        let port = if tls.is_some() { 443 } else { 80 };
        let scaler = Self {
            is_secure: tls.is_some(),
            web: Web { tls: tls.unwrap_or_default(), headers: Vec::new() },
            endpoint: reader
                .require("natsServerMonitoringEndpoint", |text| Address::parse_or(text, port)),
            account: reader.require(account, settings::text),
            stream: reader.require("stream", settings::text),
            consumer: reader.require("consumer", settings::text),
        };
        let target = reader.target("lagThreshold", Some(10.0), "activationLagThreshold");
        (scaler, ValidatedTrigger { target, includes_in_progress: true, works_at_zero: true })
    }

    /// In a cluster, only the consumer's leader has its figures.
    async fn read(&self, context: &ScalerContext) -> ReadResult {
        let last_leader = context.get_or_create::<Mutex<Option<Address>>>(self);
        let known = last_leader.lock().take();
        if let Some(address) = known
            && let Ok(lag) = self.lag_at(context, address.clone()).await
        {
            *last_leader.lock() = Some(address);
            return Ok(MetricValue::Value(lag));
        }
        let report = self.report(context, &self.endpoint).await?;
        if report.meta_cluster.is_none() {
            return Ok(MetricValue::Value(self.find(&report)?.lag()));
        }
        let mut attempts = Vec::new();
        for address in self.peers(self.get(context, &self.endpoint, "varz").await?) {
            attempts.push(Box::pin(async move {
                self.lag_at(context, address.clone()).await.map(|lag| (address, lag))
            }));
        }
        match futures_util::future::select_ok(attempts).await {
            Ok(((address, lag), _)) => {
                *last_leader.lock() = Some(address);
                Ok(MetricValue::Value(lag))
            }
            Err(_) => Err(match self.find(&report) {
                Ok(_) => format!(
                    "the consumer's leader cannot be reached on port {}",
                    self.endpoint.port
                ),
                Err(absence) => format!("{absence}, on the servers that can be reached"),
            }),
        }
    }
}

impl JetStream {
    /// Where the cluster's servers may be.
    fn peers(&self, node: Node) -> Vec<Address> {
        let host = |url: &String| Some(Address::parse(url).ok()?.host);
        let routes = || node.cluster.urls.iter().filter_map(host);
        let within_service = routes().filter(|host| host.parse::<std::net::IpAddr>().is_err());
        let within_service = within_service
            .filter_map(|host| Some(format!("{}.{}", host.split('.').next()?, self.endpoint.host)));
        let hosts = [self.endpoint.host.clone()]
            .into_iter()
            .chain(node.connect_urls.iter().filter_map(host));
        let mut peers = Vec::new();
        for address in hosts
            .chain(routes())
            .chain(within_service)
            .map(|host| Address { host, port: self.endpoint.port })
        {
            if !peers.contains(&address) && peers.len() < MAX_PEERS {
                peers.push(address);
            }
        }
        peers
    }

    async fn lag_at(&self, context: &ScalerContext, address: Address) -> Result<f64, String> {
        let node: Node = self.get(context, &address, "varz").await?;
        let report = self.report(context, &address).await?;
        let consumer = self.find(&report)?;
        // Behind a load balancer, the two answers may be those of two servers.
        let leads = node.server_id == report.server_id
            && consumer.cluster.as_ref().is_none_or(|group| group.leader == node.server_name);
        leads.then(|| consumer.lag()).ok_or("it is not the leader".into())
    }

    async fn report(&self, context: &ScalerContext, address: &Address) -> Result<Report, String> {
        self.get(
            context,
            address,
            &format!("jsz?acc={}&consumers=true", address::escape(&self.account)),
        )
        .await
    }

    async fn get<T: DeserializeOwned>(
        &self,
        context: &ScalerContext,
        address: &Address,
        page: &str,
    ) -> Result<T, String> {
        let url = format!("{}://{address}/{page}", if self.is_secure { "https" } else { "http" });
        web::json(
            &web::accepted(self.web.get(context, &url).await?, |_| None)?,
            "that of a monitoring port",
        )
    }

    fn find<'r>(&self, report: &'r Report) -> Result<&'r Consumer, String> {
        let Self { account, stream, consumer, .. } = self;
        // Asked for an account that it lacks, a server lists all.
        let accounts = report
            .account_details
            .iter()
            .filter(|details| [&details.id, &details.name].contains(&account));
        let mut streams = accounts.flat_map(|account| &account.stream_detail);
        let found = streams.find(|details| details.name == *stream);
        let found =
            found.ok_or_else(|| format!("there is no stream {stream} in the account {account}"))?;
        let found = found.consumer_detail.iter().find(|details| details.name == *consumer);
        found.ok_or_else(|| format!("the stream {stream} has no consumer {consumer}"))
    }
}

impl Consumer {
    fn lag(&self) -> f64 {
        self.num_pending + self.num_ack_pending
    }
}
