//! Definitions, their persisted state, and secrets.

use std::path::Path;

use async_trait::async_trait;
use rusqlite::{Connection, params};
use secrecy::ExposeSecret;
use serde_json::to_string as json;
use wakeline_model::{Definition, PersistedState, WorkloadId};
use wakeline_platform::{SecretId, Snapshot, Store, StoreError, StoreOp};

use crate::{Database, Fallible};

const MIGRATIONS: &[&str] = &["
    CREATE TABLE workloads (
        namespace TEXT NOT NULL,
        name TEXT NOT NULL,
        definition TEXT NOT NULL,
        durable TEXT NOT NULL,
        PRIMARY KEY (namespace, name)
    ) STRICT;
    CREATE TABLE secrets (
        namespace TEXT NOT NULL,
        name TEXT NOT NULL,
        value BLOB NOT NULL,
        PRIMARY KEY (namespace, name)
    ) STRICT;
"];

pub struct SqliteStore(Database);

impl SqliteStore {
    pub fn refuse_newer(path: &Path) -> Result<(), StoreError> {
        Database::refuse_newer(path, MIGRATIONS)
    }

    pub fn open(path: &Path) -> Result<Self, StoreError> {
        Database::open(path, MIGRATIONS).map(Self)
    }
}

#[async_trait]
impl Store for SqliteStore {
    async fn load(&self) -> Result<Snapshot, StoreError> {
        self.0.read_at_start(read)
    }

    async fn write(&self, changes: Vec<StoreOp>) -> Result<(), StoreError> {
        self.0
            .run(|connection| changes.into_iter().try_for_each(|change| apply(connection, change)))
            .await
    }
}

fn read(connection: &Connection) -> Fallible<Snapshot> {
    let mut contents = Snapshot::default();
    let mut workloads = connection.prepare("SELECT name, definition, durable FROM workloads")?;
    let mut rows = workloads.query([])?;
    while let Some(row) = rows.next()? {
        let name = row.get_ref(0)?.as_str()?;
        // The parser's own message could quote a value, and values can be passwords.
        let damaged = |error: serde_json::Error| {
            format!("the record of {name} is damaged at byte {}", error.column())
        };
        let definition: Definition =
            serde_json::from_str(row.get_ref(1)?.as_str()?).map_err(damaged)?;
        let mut persisted: PersistedState =
            serde_json::from_str(row.get_ref(2)?.as_str()?).map_err(damaged)?;
        persisted.share(&definition.workload.run);
        contents.workloads.push((definition, persisted));
    }
    let mut secrets = connection.prepare("SELECT namespace, name, value FROM secrets")?;
    let mut rows = secrets.query([])?;
    while let Some(row) = rows.next()? {
        let namespace = row.get_ref(0)?.as_str()?.parse()?;
        let name = row.get_ref(1)?.as_str()?.parse()?;
        contents.secrets.push((SecretId { namespace, name }, row.get::<_, Vec<u8>>(2)?.into()));
    }
    Ok(contents)
}

fn apply(connection: &Connection, change: StoreOp) -> Fallible<()> {
    let run = |sql: &str, (namespace, name): (&str, &str), values: &[&dyn rusqlite::ToSql]| {
        let values = [params![namespace, name], values].concat();
        connection.prepare_cached(sql)?.execute(&*values).map(drop)
    };
    fn workload(id: &WorkloadId) -> (&str, &str) {
        (id.namespace.as_str(), id.name.as_str())
    }
    fn secret(id: &SecretId) -> (&str, &str) {
        (id.namespace.as_str(), id.name.as_str())
    }
    Ok(match change {
        StoreOp::Create(definition, persisted) => run(
            "INSERT OR REPLACE INTO workloads VALUES (?1, ?2, ?3, ?4)",
            workload(&definition.workload.id),
            params![json(&definition)?, json(&persisted)?],
        ),
        StoreOp::Redefine(definition) => run(
            "UPDATE workloads SET definition = ?3 WHERE namespace = ?1 AND name = ?2",
            workload(&definition.workload.id),
            params![json(&definition)?],
        ),
        StoreOp::Save(id, persisted) => run(
            "UPDATE workloads SET durable = ?3 WHERE namespace = ?1 AND name = ?2",
            workload(&id),
            params![json(&persisted)?],
        ),
        StoreOp::Remove(id) => {
            run("DELETE FROM workloads WHERE namespace = ?1 AND name = ?2", workload(&id), &[])
        }
        StoreOp::SetSecret(id, value) => run(
            "INSERT OR REPLACE INTO secrets VALUES (?1, ?2, ?3)",
            secret(&id),
            params![value.expose_secret()],
        ),
        StoreOp::RemoveSecret(id) => {
            run("DELETE FROM secrets WHERE namespace = ?1 AND name = ?2", secret(&id), &[])
        }
    }?)
}
