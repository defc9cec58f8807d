//! The Redis triggers, against Redis.

use serde_json::json;
use wakeline_testkit::{Redis, Server};

use crate::rig::{Trigger, run};

fn fill(server: &Server) {
    let script = "for n = 1, 7 do redis.call('RPUSH', 'orders', n); redis.call('XADD', 'log', '*', 'n', n) end";
    run(&[
        "redis-cli",
        "-p",
        &server.address().port().to_string(),
        "-a",
        "open-sesame",
        "EVAL",
        script,
        "0",
    ]);
}

#[test]
#[ignore = "needs its server"]
fn lists_and_streams_withstand_faults_and_take_certificates() {
    let Redis { mut server, .. } = Redis::start("open-sesame");
    fill(&server);
    for (kind, key, [own, other], mismatch) in [
        ("redis", "listName", ["orders", "log"], "not a list"),
        ("redis-streams", "stream", ["log", "orders"], "wrong kind"),
    ] {
        let trigger = Trigger::new(
            kind,
            server.address(),
            json!({"address": "@address", "password": "open-sesame", key: own}),
        );
        let bad_settings = [
            (json!({"password": "shut-sesame"}), "invalid username-password pair"),
            (json!({key: other}), mismatch),
        ];
        trigger.withstands(&mut server, Some(b"$999999999\r\n"), &bad_settings, fill);
        trigger.with(json!({"enableTLS": true})).takes_certificates_by_proxy();
    }
}
