//! The store on one machine: a SQLite file, written by one thread.
//!
//! This API is internal to Wakeline and may change in any release.

mod database;

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use tokio::sync::{mpsc, oneshot};
use wakeline_io::{Change, Contents, Store, StoreError};

use self::database::Database;

/// Writers wait when this many are ahead of them. Those that queue up share one commit.
const QUEUE: usize = 1024;

pub struct SqliteStore {
    path: PathBuf,
    writes: mpsc::Sender<Write>,
}

type Write = (Vec<Change>, oneshot::Sender<Result<(), StoreError>>);

impl SqliteStore {
    /// Creates the file if it is missing. One from a newer Wakeline is refused, untouched.
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        let database = Database::open(path)?;
        let (writes, queue) = mpsc::channel(QUEUE);
        std::thread::Builder::new()
            .name("store".into())
            .spawn(|| write_all(database, queue))
            .map_err(|error| StoreError(format!("cannot start the store's thread: {error}")))?;
        Ok(Self { path: path.to_owned(), writes })
    }
}

#[async_trait]
impl Store for SqliteStore {
    /// It happens once, before anything else runs, so it may block the caller's thread.
    async fn load(&self) -> Result<Contents, StoreError> {
        database::load(&self.path)
    }

    async fn write(&self, changes: Vec<Change>) -> Result<(), StoreError> {
        let (reply, answer) = oneshot::channel();
        // If the thread is gone the reply is dropped with the request, which the next line reports.
        let _ = self.writes.send((changes, reply)).await;
        answer.await.unwrap_or_else(|_| Err(StoreError("the store has shut down".into())))
    }
}

fn write_all(mut database: Database, mut queue: mpsc::Receiver<Write>) {
    let mut batch = Vec::new();
    while queue.blocking_recv_many(&mut batch, QUEUE) > 0 {
        let (changes, writers): (Vec<_>, Vec<_>) = batch.drain(..).unzip();
        let written = database.write(changes.into_iter().flatten());
        for reply in writers {
            let _ = reply.send(written.clone());
        }
    }
}
