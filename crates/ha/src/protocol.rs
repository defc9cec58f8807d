//! What peers send each other: JSON values, each after its length.
//!
//! Peers of two releases meet in an upgrade, so a new field needs a default, and no name may change.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::watch;
use wakeline_controller::{Reader, StoreChanges};
use wakeline_model::{PeerId, Time, WorkloadId};

pub(crate) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(3);
/// With nothing to say, an empty message is sent this often.
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(150);
/// After this long without a message, the connection is given up.
const RECEIVE_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_MESSAGE_BYTES: u32 = 64 << 20;

/// The first value on a connection. The answer is whether the receiver leads.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Hello {
    /// [`Message`]s follow, in both directions.
    Follow(PeerId),
    /// One HTTP request follows.
    #[serde(rename = "relay")]
    Forward(Service),
}

/// The APIs that the leader answers for its followers.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Service {
    Admin,
    OpenFaas,
    /// It takes over the async calls of a peer that stops.
    Calls,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Message<T> {
    /// The time by the sender's clock.
    pub(crate) sent: Time,
    /// The leader's newest version of the store, or the one that a follower has read.
    #[serde(rename = "edition")]
    pub(crate) store_version: u64,
    /// The workloads whose records have changed since the leader's last message. Without it, a new
    /// version may have changed anything.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) changed: Option<BTreeSet<WorkloadId>>,
    /// The first message has all entries, and later ones those that have changed.
    pub(crate) entries: Vec<(WorkloadId, T)>,
}

impl<T> Message<T> {
    pub(crate) fn store_changes(&mut self) -> StoreChanges {
        self.changed.take().map_or(StoreChanges::All, StoreChanges::Workloads)
    }
}

/// Returns when there are new entries or a new version of the store, or when a heartbeat is due.
pub(crate) async fn next_message_due<T>(
    entries: &Reader<T>,
    store_version: &mut watch::Receiver<u64>,
) {
    tokio::select! {
        () = entries.changed() => {}
        Ok(()) = store_version.changed() => {}
        () = tokio::time::sleep(HEARTBEAT_INTERVAL) => {}
    }
}

pub(crate) async fn send(
    stream: &mut (impl AsyncWrite + Unpin),
    value: &impl Serialize,
) -> io::Result<()> {
    let json = serde_json::to_vec(value)?;
    stream.write_all(&[&(json.len() as u32).to_be_bytes()[..], &json].concat()).await?;
    stream.flush().await
}

pub(crate) async fn receive<T: DeserializeOwned>(
    stream: &mut (impl AsyncRead + Unpin),
) -> io::Result<T> {
    let read = async {
        let length = stream.read_u32().await?;
        if length > MAX_MESSAGE_BYTES {
            return Err(io::Error::other("a message is too large"));
        }
        let mut json = vec![0; length as usize];
        stream.read_exact(&mut json).await?;
        Ok(serde_json::from_slice(&json)?)
    };
    match tokio::time::timeout(RECEIVE_TIMEOUT, read).await {
        Ok(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => {
            Err(io::Error::other("it has hung up"))
        }
        Ok(received) => received,
        Err(_) => Err(io::Error::other("it has fallen silent")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn messages_are_as_the_first_release_sends_them() {
        let hellos = json!([{"follow": "7313e200"}, {"relay": "admin"}, {"relay": "open_faas"}]);
        let read: Vec<Hello> = serde_json::from_value(hellos.clone()).unwrap();
        assert_eq!(json!(read), hellos);
        let sent = json!({"sent": 5, "edition": 2, "entries": [[{"namespace": "default", "name": "shop"}, 1]]});
        let mut read: Message<u8> = serde_json::from_value(sent.clone()).unwrap();
        assert_eq!(json!(read), sent);
        assert_eq!(read.store_changes(), StoreChanges::All);
    }

    #[test]
    fn later_additions_keep_their_names() {
        assert_eq!(json!(Hello::Forward(Service::Calls)), json!({"relay": "calls"}));
        let sent = json!({"sent": 5, "edition": 2, "changed": [{"namespace": "default", "name": "shop"}], "entries": []});
        let read: Message<u8> = serde_json::from_value(sent.clone()).unwrap();
        assert_eq!(json!(read), sent);
    }
}
