//! `redis-streams`: a stream's length, or what a consumer group has pending or has yet to read.

use std::collections::HashMap;

use redis::{Value, cmd};
use wakeline_model::{MetricValue, ValidatedTrigger};

use crate::clients::redis::Server;
use crate::clients::tls::Tls;
use crate::context::ScalerContext;
use crate::scaler::{Keys, ReadResult, Scaler};
use crate::settings::{self, SettingsParser};

/// The most entries that are counted when Redis does not know the lag.
const MAX_COUNTED: u32 = 10_000;

#[derive(Hash)]
pub(crate) struct RedisStream {
    server: Server,
    stream: String,
    measure: Measure,
}

#[derive(Hash)]
enum Measure {
    Length,
    /// The entries that were delivered to the group and are not yet acknowledged.
    Pending(String),
    /// The entries that were not yet delivered to the group.
    Lag(String),
}

impl Scaler for RedisStream {
    const KIND: &'static str = "redis-streams";
    const SOURCE: &'static str = "Redis";
    const KEYS: Keys = &[
        &[
            "stream",
            "consumerGroup",
            "streamLength",
            "pendingEntriesCount",
            "lagCount",
            "activationLagCount",
        ],
        Server::KEYS,
        Tls::KEYS,
    ];
    const UNSUPPORTED_KEYS: Keys = &[Tls::UNSUPPORTED_KEYS];

    fn parse(parser: &mut SettingsParser<'_>) -> (Self, ValidatedTrigger) {
        let server = Server::parse(parser);
        let stream = parser.require("stream", settings::text);
        let (measure, target) = if parser.has("lagCount") {
            (Measure::Lag(parser.require("consumerGroup", settings::text)), "lagCount")
        } else if parser.has("consumerGroup") || parser.has("pendingEntriesCount") {
            (
                Measure::Pending(parser.require("consumerGroup", settings::text)),
                "pendingEntriesCount",
            )
        } else {
            (Measure::Length, "streamLength")
        };
        for other in ["streamLength", "pendingEntriesCount"] {
            if other != target {
                parser.report_unused(
                    other,
                    format!("this has no effect, since the other keys select `{target}`"),
                );
            }
        }
        let includes_in_progress = !matches!(measure, Measure::Lag(_));
        let works_at_zero = !matches!(measure, Measure::Pending(_));
        let target = parser.target(target, Some(5.0), "activationLagCount");
        (
            Self { server, stream, measure },
            ValidatedTrigger { target, includes_in_progress, works_at_zero },
        )
    }

    async fn read(&self, context: &ScalerContext) -> ReadResult {
        let Self { server, stream, measure } = self;
        let length =
            async || server.read(context, cmd("XLEN").arg(stream)).await.map(MetricValue::Value);
        let (Measure::Pending(group) | Measure::Lag(group)) = measure else {
            return length().await;
        };
        if !server.read::<bool>(context, cmd("EXISTS").arg(stream)).await? {
            return Ok(MetricValue::Value(0.0));
        }
        let groups: Vec<HashMap<String, Value>> =
            server.read(context, cmd("XINFO").arg("GROUPS").arg(stream)).await?;
        let info = groups.iter().find(|info| field::<String>(info, "name").as_ref() == Some(group));
        match (measure, info) {
            // The first consumer usually makes the group, and has the whole stream ahead of it.
            (Measure::Lag(_), None) => length().await,
            (Measure::Lag(_), Some(info)) => self.lag(context, info).await,
            (_, Some(info)) => {
                Ok(field(info, "pending").map_or(MetricValue::NoData, MetricValue::Value))
            }
            (_, None) => Err(format!("the stream has no consumer group {group}")),
        }
    }
}

impl RedisStream {
    /// Returns the lag of the group that `info` describes.
    async fn lag(&self, context: &ScalerContext, info: &HashMap<String, Value>) -> ReadResult {
        if let Some(lag) = field(info, "lag") {
            return Ok(MetricValue::Value(lag));
        }
        // After a deletion, and before version 7, Redis leaves the counting to its client.
        let Some(last_id) = field::<String>(info, "last-delivered-id") else {
            return Ok(MetricValue::NoData);
        };
        let mut unread = cmd("XRANGE");
        unread.arg(&self.stream).arg(format!("({last_id}")).arg("+").arg("COUNT").arg(MAX_COUNTED);
        let entries: Vec<Value> = self.server.read(context, &unread).await?;
        Ok(MetricValue::Value(entries.len() as f64))
    }
}

fn field<T: redis::FromRedisValue>(info: &HashMap<String, Value>, name: &str) -> Option<T> {
    redis::from_redis_value_ref(info.get(name)?).ok()
}
