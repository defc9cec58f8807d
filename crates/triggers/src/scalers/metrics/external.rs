//! `external` and `external-push`: a scaler that speaks KEDA's gRPC protocol.

use std::collections::BTreeMap;

use futures_util::stream;
use prost::Message;
use wakeline_model::{MetricValue, Target, TriggerType, ValidatedTrigger};

use crate::address::Address;
use crate::context::ScalerContext;
use crate::grpc::{self, Channel};
use crate::pool::{self, Server};
use crate::scaler::{Keys, Pushes, ReadResult, Scaler};
use crate::settings::SettingsParser;
use crate::tls::Tls;

const SERVICE: &str = "externalscaler.ExternalScaler";
/// KEDA's names, for this type alone, for `ca`, `cert` and `key`.
const CERTIFICATES: [&str; 3] = ["caCert", "tlsClientCert", "tlsClientKey"];
const MAX_METRICS: usize = 64;

#[derive(Hash)]
pub(crate) struct External<const IS_PUSHED: bool> {
    server: grpc::Server,
    object: ScaledObjectRef,
}

#[derive(Clone, Hash, Message)]
struct ScaledObjectRef {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(string, tag = 2)]
    namespace: String,
    #[prost(btree_map = "string, string", tag = 3)]
    metadata: BTreeMap<String, String>,
}

#[derive(Message)]
struct Activity {
    #[prost(bool, tag = 1)]
    is_active: bool,
}

#[derive(Message)]
struct MetricsRequest {
    #[prost(message, tag = 1)]
    object: Option<ScaledObjectRef>,
    #[prost(string, tag = 2)]
    name: String,
}

/// Targets and values have one form.
#[derive(Message)]
struct Metrics {
    #[prost(message, repeated, tag = 1)]
    all: Vec<Metric>,
}

#[derive(Message)]
struct Metric {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(int64, tag = 2)]
    whole: i64,
    #[prost(double, tag = 3)]
    exact: f64,
}

impl Metric {
    fn number(&self) -> f64 {
        if self.exact == 0.0 { self.whole as f64 } else { self.exact }
    }
}

impl<const IS_PUSHED: bool> Scaler for External<IS_PUSHED> {
    const KIND: &'static str = if IS_PUSHED { "external-push" } else { "external" };
    const SOURCE: &'static str = "the scaler";
    const KEYS: Keys = &[&["scalerAddress", "enableTLS"], &CERTIFICATES, Tls::KEYS];
    const IS_OPEN: bool = true;
    const IS_PUSHED: bool = IS_PUSHED;

    fn parse(reader: &mut SettingsParser<'_>) -> (Self, ValidatedTrigger) {
        let is_ours = |key: &&str| {
            ["ca", "cert", "key", "timeout"].contains(key) || CERTIFICATES.contains(key)
        };
        let with_new_owner = reader.all().filter(|(key, _)| !is_ours(key));
        let with_new_owner = with_new_owner.map(|(key, value)| {
            (key.strip_prefix(TriggerType::FORWARDED_PREFIX).unwrap_or(key).into(), value.into())
        });
        let mut object =
            ScaledObjectRef { metadata: with_new_owner.collect(), ..Default::default() };
        if let Some((wakeline_platform::Query { workload: id, .. }, _)) = reader.asker {
            object.name = id.name.to_string();
            object.namespace = id.namespace.to_string();
        }

        let keys =
            std::array::from_fn(|index| reader.spelling(&[CERTIFICATES[index], Tls::KEYS[index]]));
        let is_secure = reader.flag("enableTLS") || keys.iter().any(|key| reader.has(key));
        let server = grpc::Server {
            address: reader.require("scalerAddress", |text| {
                Address::parse(text.trim_start_matches("dns:///"))
            }),
            tls: is_secure.then(|| Tls::parse_as(reader, keys)),
        };
        // Each reading brings the real one.
        let target = Target { key: "", value: Some(1.0), activation: 0.0 };
        (
            Self { server, object },
            ValidatedTrigger { target, includes_in_progress: true, works_at_zero: true },
        )
    }

    async fn read(&self, context: &ScalerContext) -> ReadResult {
        pool::with(context, &self.server, |mut channel| async move {
            self.read(&mut channel).await.map(|outcome| (channel, outcome))
        })
        .await
    }

    async fn subscribe(&self, context: &ScalerContext) -> Result<Pushes, String> {
        let mut channel = self.server.connect(context).await?;
        let replies = channel.stream(&format!("{SERVICE}/StreamIsActive"), &self.object).await?;
        Ok(Box::pin(stream::try_unfold((channel, replies), |(channel, mut replies)| async move {
            Ok(replies.next().await?.map(|push: Activity| (push.is_active, (channel, replies))))
        })))
    }
}

impl<const IS_PUSHED: bool> External<IS_PUSHED> {
    /// Of several metrics, it is the one that wants the most instances.
    async fn read(&self, channel: &mut Channel) -> ReadResult {
        let targets: Metrics = call(channel, "GetMetricSpec", &self.object).await?;
        if !(1..=MAX_METRICS).contains(&targets.all.len()) {
            return Err(format!("GetMetricSpec must name from 1 to {MAX_METRICS} metrics"));
        }
        let mut all = Vec::new();
        for metric in targets.all {
            let target = Some(metric.number()).filter(|target| target.is_normal() && *target > 0.0);
            let target =
                target.ok_or_else(|| format!("the target of {} is not above 0", metric.name))?;
            let request = MetricsRequest { object: Some(self.object.clone()), name: metric.name };
            let values: Metrics = call(channel, "GetMetrics", &request).await?;
            let sum = values.all.iter().map(Metric::number).reduce(|sum, value| sum + value);
            all.push(sum.filter(|sum| sum.is_finite()).map(|value| (value, target)));
        }
        let Activity { is_active } = call(channel, "IsActive", &self.object).await?;
        if all.contains(&None) && !is_active {
            return Ok(MetricValue::NoData);
        }
        let largest = all.into_iter().flatten().max_by(|a, b| (a.0 / a.1).total_cmp(&(b.0 / b.1)));
        let (value, target) = largest.unzip();
        Ok(MetricValue::WithActivity { value: value.unwrap_or(0.0), target, active: is_active })
    }
}

async fn call<T: Message + Default>(
    channel: &mut Channel,
    method: &str,
    request: &impl Message,
) -> Result<T, String> {
    let reply = channel.call(&format!("{SERVICE}/{method}"), request).await;
    reply.map_err(|cause| format!("{method}: {cause}"))
}
