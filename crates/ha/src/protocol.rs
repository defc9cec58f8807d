//! What goes over a link, either way: JSON, each piece after its length.

use std::io;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::watch;
use wakeline_controller::LatestMap;
use wakeline_model::{Time, WorkloadId};
use wakeline_platform::clock;

/// With nothing to say, an empty message goes this often.
const HEARTBEAT: Duration = Duration::from_millis(150);
/// After this long without one, the link is given up.
const SILENCE: Duration = Duration::from_secs(3);
const LARGEST: u32 = 64 << 20;

/// Replicas of two releases meet in an upgrade, so a new field needs a default.
#[derive(Serialize, Deserialize)]
pub(crate) struct Message<T> {
    /// By the sender's clock.
    pub(crate) sent: Time,
    /// Of the store: the leader's newest, or the one that a follower has taken in.
    pub(crate) edition: u64,
    /// All there are in the first message, and then those that have changed.
    pub(crate) entries: Vec<(WorkloadId, T)>,
}

/// Until the link breaks, or `goes_on` says not.
pub(crate) async fn send_updates<T: Clone + Default + PartialEq + Serialize>(
    mut link: impl AsyncWrite + Unpin,
    latest: &LatestMap<T>,
    mut edition: watch::Receiver<u64>,
    goes_on: impl Fn() -> bool,
) -> io::Result<()> {
    let reader = latest.reader();
    while goes_on() {
        let message = Message {
            entries: reader.take(),
            edition: *edition.borrow_and_update(),
            sent: clock::now(),
        };
        send(&mut link, &message).await?;
        tokio::select! {
            () = reader.changed() => {}
            Ok(()) = edition.changed() => {}
            () = tokio::time::sleep(HEARTBEAT) => {}
        }
    }
    Ok(())
}

pub(crate) async fn send(
    link: &mut (impl AsyncWrite + Unpin),
    piece: &impl Serialize,
) -> io::Result<()> {
    let text = serde_json::to_vec(piece)?;
    link.write_all(&[&(text.len() as u32).to_be_bytes()[..], &text].concat()).await?;
    link.flush().await
}

pub(crate) async fn receive<T: DeserializeOwned>(
    link: &mut (impl AsyncRead + Unpin),
) -> io::Result<T> {
    let whole = async {
        let size @ ..=LARGEST = link.read_u32().await? else {
            return Err(io::Error::other("a letter is too large"));
        };
        let mut text = vec![0; size as usize];
        link.read_exact(&mut text).await?;
        Ok(serde_json::from_slice(&text)?)
    };
    match tokio::time::timeout(SILENCE, whole).await {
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
    use crate::listener::Hello;

    #[test]
    fn messages_are_as_the_first_release_sends_them() {
        let hellos = json!([{"follow": "7313e200"}, {"relay": "admin"}, {"relay": "open_faas"}]);
        let read: Vec<Hello> = serde_json::from_value(hellos.clone()).unwrap();
        assert_eq!(json!(read), hellos);
        let sent = json!({"sent": 5, "edition": 2, "entries": [[{"namespace": "default", "name": "shop"}, 1]]});
        let read: Message<u8> = serde_json::from_value(sent.clone()).unwrap();
        assert_eq!(json!(read), sent);
    }
}
