//! `redis-streams`: a stream's length, or what a consumer group has pending or has yet to read.

use std::collections::HashMap;

use redis::{Value, cmd};
use wakeline_model::{MetricValue, ValidatedTrigger};

use crate::context::ScalerContext;
use crate::redis_server::Server;
use crate::scaler::{Keys, ReadResult, Scaler};
use crate::settings::{self, SettingsParser};
use crate::tls::Tls;

/// How far a lag is counted where Redis does not know it.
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
    /// Delivered to the group, and not yet acknowledged.
    Pending(String),
    /// Not yet delivered to the group.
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
    const LACKS: Keys = &[Tls::LACKS];

    fn parse(reader: &mut SettingsParser<'_>) -> (Self, ValidatedTrigger) {
        let server = Server::parse(reader);
        let stream = reader.require("stream", settings::text);
        let (measure, target) = if reader.has("lagCount") {
            (Measure::Lag(reader.require("consumerGroup", settings::text)), "lagCount")
        } else if reader.has("consumerGroup") || reader.has("pendingEntriesCount") {
            (
                Measure::Pending(reader.require("consumerGroup", settings::text)),
                "pendingEntriesCount",
            )
        } else {
            (Measure::Length, "streamLength")
        };
        for other in ["streamLength", "pendingEntriesCount"] {
            if other != target {
                reader.surplus(
                    other,
                    format!("this has no effect, since the other keys select `{target}`"),
                );
            }
        }
        let includes_in_progress = !matches!(measure, Measure::Lag(_));
        let works_at_zero = !matches!(measure, Measure::Pending(_));
        let target = reader.target(target, Some(5.0), "activationLagCount");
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
            (Measure::Lag(_), Some(info)) => {
                match (field(info, "lag"), field::<String>(info, "last-delivered-id")) {
                    // After a deletion, and before version 7, Redis leaves the counting to us.
                    (None, Some(last)) => {
                        let mut unread = cmd("XRANGE");
                        unread
                            .arg(stream)
                            .arg(format!("({last}"))
                            .arg("+")
                            .arg("COUNT")
                            .arg(MAX_COUNTED);
                        server
                            .read::<Vec<Value>>(context, &unread)
                            .await
                            .map(|entries| MetricValue::Value(entries.len() as f64))
                    }
                    (lag, _) => Ok(lag.map_or(MetricValue::NoData, MetricValue::Value)),
                }
            }
            (_, Some(info)) => {
                Ok(field(info, "pending").map_or(MetricValue::NoData, MetricValue::Value))
            }
            (_, None) => Err(format!("the stream has no consumer group {group}")),
        }
    }
}

fn field<T: redis::FromRedisValue>(info: &HashMap<String, Value>, name: &str) -> Option<T> {
    redis::from_redis_value_ref(info.get(name)?).ok()
}
