//! Tests of each type of trigger against its server. `scripts/test` installs the servers.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod panics;
mod relay;
mod rig;

/// `scripts/test` selects these tests by this module's name.
#[path = "."]
mod with_sources {
    mod azure;
    mod external;
    mod kafka;
    mod nats;
    mod rabbitmq;
    mod redis;
    mod sql;
    mod sqs;
    mod web;
}
