//! `redis`: the length of a list, or the size of a set, a sorted set or a hash.

use redis::cmd;
use wakeline_core::Checked;

use crate::redis_server::Server;
use crate::settings::{self, Reader};
use crate::{Answer, Connections, Question};

#[derive(Hash)]
pub(crate) struct RedisList {
    server: Server,
    key: String,
}

impl Question for RedisList {
    const KIND: &'static str = "redis";
    const KEYS: &'static [&'static str] = &[
        "address",
        "host",
        "port",
        "username",
        "password",
        "databaseIndex",
        "enableTLS",
        "timeout",
        "listName",
        "listLength",
        "activationListLength",
    ];

    const LACKS: &'static [&'static str] = Server::LACKS;

    fn parse(reader: &mut Reader<'_>) -> (Self, Checked) {
        let question =
            Self { server: Server::parse(reader), key: reader.require("listName", settings::text) };
        // A message leaves the list when a job takes it.
        let target = reader.target("listLength", Some(5.0), "activationListLength");
        (question, Checked { target, includes_in_progress: false, works_at_zero: true })
    }

    async fn ask(&self, connections: &Connections) -> Answer {
        let Self { server, key } = self;
        let length =
            match server.ask::<String>(&connections.redis, cmd("TYPE").arg(key)).await?.as_str() {
                // Redis deletes a list with its last element.
                "none" => return Ok(Some(0.0)),
                "list" => "LLEN",
                "set" => "SCARD",
                "zset" => "ZCARD",
                "hash" => "HLEN",
                other => return Err(format!("the key is a {other}, not a list")),
            };
        server.ask(&connections.redis, cmd(length).arg(key)).await.map(Some)
    }
}
