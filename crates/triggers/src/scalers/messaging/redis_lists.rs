//! `redis`: the length of a list, or the size of a set, a sorted set or a hash.

use redis::cmd;
use wakeline_model::{MetricValue, ValidatedTrigger};

use crate::clients::redis::Server;
use crate::clients::tls::Tls;
use crate::context::ScalerContext;
use crate::scaler::{Keys, ReadResult, Scaler};
use crate::settings::{self, SettingsParser};

#[derive(Hash)]
pub(crate) struct RedisList {
    server: Server,
    key: String,
}

impl Scaler for RedisList {
    const KIND: &'static str = "redis";
    const SOURCE: &'static str = "Redis";
    const KEYS: Keys =
        &[&["listName", "listLength", "activationListLength"], Server::KEYS, Tls::KEYS];
    const UNSUPPORTED_KEYS: Keys = &[Tls::UNSUPPORTED_KEYS];

    fn parse(parser: &mut SettingsParser<'_>) -> (Self, ValidatedTrigger) {
        let scaler =
            Self { server: Server::parse(parser), key: parser.require("listName", settings::text) };
        // A message leaves the list when a job takes it.
        let target = parser.target("listLength", Some(5.0), "activationListLength");
        (scaler, ValidatedTrigger { target, includes_in_progress: false, works_at_zero: true })
    }

    async fn read(&self, context: &ScalerContext) -> ReadResult {
        let Self { server, key } = self;
        let length = match server.read::<String>(context, cmd("TYPE").arg(key)).await?.as_str() {
            // Redis deletes a list with its last element.
            "none" => return Ok(MetricValue::Value(0.0)),
            "list" => "LLEN",
            "set" => "SCARD",
            "zset" => "ZCARD",
            "hash" => "HLEN",
            other => return Err(format!("the key is a {other}, not a list")),
        };
        server.read(context, cmd(length).arg(key)).await.map(MetricValue::Value)
    }
}
