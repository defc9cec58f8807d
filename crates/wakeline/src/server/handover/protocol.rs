//! The messages of a handover. Each is one line of JSON, and the two ends may be different releases,
//! so a new field needs a default.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::UnixStream;
use wakeline_model::{Demand, RoutingUpdate, WorkloadId};
use wakeline_openfaas::CallReport;

use crate::server::sockets::{Inherited, Role};

/// The longest wait for the other end's next message, once it has the folder.
pub(super) const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_LINE_BYTES: u64 = 256 << 20;
/// Each socket comes with one byte, which is its role's mark. This byte follows the last.
const END_OF_SOCKETS: u8 = b'.';

#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    /// Without this, only a Wakeline that is stopping hands over.
    pub(super) replaces: bool,
}

/// What the new Wakeline sends.
#[derive(Serialize, Deserialize)]
pub(super) struct Update {
    pub(super) routes: Vec<(WorkloadId, RoutingUpdate)>,
    pub(super) stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Stage {
    Starting,
    Serving,
    Stopping,
}

/// What the old Wakeline sends: once after its sockets, and then for each update.
#[derive(Serialize, Deserialize)]
pub(super) struct Report {
    pub(super) demand: Vec<(WorkloadId, Demand)>,
    pub(super) calls: CallReport,
    /// The workloads that it serves, in the first report alone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) workloads: Vec<WorkloadId>,
}

pub(super) struct Link(BufReader<UnixStream>);

impl Link {
    pub(super) fn new(stream: UnixStream) -> Self {
        Self(BufReader::new(stream))
    }

    /// The other end has to be waiting for an answer, so that nothing is buffered here.
    pub(super) fn into_stream(self) -> UnixStream {
        self.0.into_inner()
    }

    pub(super) async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        self.0.write_all(&line).await
    }

    pub(super) async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut line = Vec::new();
        (&mut self.0).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await?;
        Ok(serde_json::from_slice(&line)?)
    }

    pub(super) async fn send_sockets(
        &mut self,
        sockets: &[(Role, Arc<TcpListener>)],
    ) -> io::Result<()> {
        let stream = self.0.get_ref();
        for (role, socket) in sockets {
            let send = || {
                let descriptors = [socket.as_fd()];
                let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
                let mut control = SendAncillaryBuffer::new(&mut space);
                control.push(SendAncillaryMessage::ScmRights(&descriptors));
                Ok(sendmsg(
                    stream,
                    &[IoSlice::new(&[*role as u8])],
                    &mut control,
                    SendFlags::empty(),
                )?)
            };
            stream.async_io(Interest::WRITABLE, send).await?;
        }
        self.0.write_u8(END_OF_SOCKETS).await
    }

    pub(super) async fn receive_sockets(&mut self) -> io::Result<Inherited> {
        let stream = self.0.get_ref();
        let mut sockets = Vec::new();
        loop {
            let receive = || {
                let mut mark = [0];
                let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
                let mut control = RecvAncillaryBuffer::new(&mut space);
                recvmsg(
                    stream,
                    &mut [IoSliceMut::new(&mut mark)],
                    &mut control,
                    RecvFlags::empty(),
                )?;
                let socket = control.drain().find_map(|message| match message {
                    RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
                    _ => None,
                });
                Ok((mark[0], socket))
            };
            match stream.async_io(Interest::READABLE, receive).await? {
                (mark, Some(socket)) => {
                    // An instance that inherited it would keep the port open for good.
                    fcntl_setfd(&socket, FdFlags::CLOEXEC)?;
                    sockets.push((Role::of_mark(mark), socket.into()));
                }
                (END_OF_SOCKETS, None) => return Ok(Inherited(sockets)),
                (_, None) => return Err(io::ErrorKind::UnexpectedEof.into()),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn round_trip<T: Serialize + DeserializeOwned>(sample: Value) {
        assert_eq!(json!(serde_json::from_value::<T>(sample.clone()).unwrap()), sample);
    }

    #[test]
    fn the_messages_keep_their_fields() {
        let id = json!({"namespace": "default", "name": "shop"});
        let routes = json!({
            "groups": [{"revision": 2, "endpoints": [[7, "127.0.0.1:20000"]]}],
            "reject_policy": null, "max_in_flight": 1, "close_streams": [6], "ended": [5],
        });
        let demand = json!({
            "at": 1, "held": 2, "queued": 0, "arrivals": 3, "request_micros": 4, "last_use": null,
            "instances": {"7": {"in_flight": 1, "first_status": 200}},
        });
        round_trip::<Request>(json!({"replaces": true}));
        for stage in ["starting", "serving", "stopping"] {
            round_trip::<Update>(json!({"routes": [[id, routes]], "stage": stage}));
        }
        round_trip::<Report>(
            json!({"demand": [[id, demand]], "calls": {"out": [1], "added": [2]}, "workloads": [id]}),
        );
    }
}
