//! The store on one machine: a SQLite file, behind one thread.
//!
//! This API is internal to Wakeline and may change in any release.

mod database;

use std::path::Path;

use async_trait::async_trait;
use tokio::sync::{mpsc, oneshot};
use wakeline_io::{Change, Contents, Store, StoreError};

use self::database::Database;

/// Writers wait when this many are ahead of them. Those that queue up share one commit.
const QUEUE: usize = 1024;

pub struct SqliteStore {
    requests: mpsc::Sender<Request>,
}

type Reply<T> = oneshot::Sender<Result<T, StoreError>>;

enum Request {
    Load(Reply<Contents>),
    Write(Vec<Change>, Reply<()>),
}

impl SqliteStore {
    /// Creates the file if it is missing. One from a newer Wakeline is refused, untouched.
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        let database = Database::open(path)?;
        let (requests, queue) = mpsc::channel(QUEUE);
        std::thread::Builder::new()
            .name("store".into())
            .spawn(|| serve(database, queue))
            .map_err(|error| StoreError(format!("cannot start the store's thread: {error}")))?;
        Ok(Self { requests })
    }

    async fn ask<T>(&self, request: impl FnOnce(Reply<T>) -> Request) -> Result<T, StoreError> {
        let (reply, answer) = oneshot::channel();
        // If the thread is gone the reply is dropped with the request, which the next line reports.
        let _ = self.requests.send(request(reply)).await;
        answer.await.unwrap_or_else(|_| Err(StoreError("the store has shut down".into())))
    }
}

#[async_trait]
impl Store for SqliteStore {
    async fn load(&self) -> Result<Contents, StoreError> {
        self.ask(Request::Load).await
    }

    async fn write(&self, changes: Vec<Change>) -> Result<(), StoreError> {
        self.ask(|reply| Request::Write(changes, reply)).await
    }
}

fn serve(mut database: Database, mut queue: mpsc::Receiver<Request>) {
    let mut batch = Vec::new();
    while queue.blocking_recv_many(&mut batch, QUEUE) > 0 {
        let (mut changes, mut writers, mut readers) = (Vec::new(), Vec::new(), Vec::new());
        for request in batch.drain(..) {
            match request {
                Request::Load(reply) => readers.push(reply),
                Request::Write(more, reply) => {
                    changes.extend(more);
                    writers.push(reply);
                }
            }
        }
        let written = database.write(changes);
        for reply in writers {
            let _ = reply.send(written.clone());
        }
        for reply in readers {
            let _ = reply.send(database.load());
        }
    }
}
