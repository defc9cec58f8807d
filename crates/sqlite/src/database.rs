//! The tables, and their versions.

use std::error::Error;
use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, Transaction, params};
use secrecy::ExposeSecret;
use serde_json::to_string as json;
use wakeline_core::{Definition, Durable, WorkloadId};
use wakeline_io::{Change, Contents, SecretId, StoreError};

/// The schema's version is the number of these that have run. A released one is never edited.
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

type Fallible<T> = Result<T, Box<dyn Error>>;

pub(crate) struct Database {
    path: PathBuf,
    connection: Connection,
}

impl Database {
    pub(crate) fn open(path: &Path) -> Result<Self, StoreError> {
        let connection = connect(path).map_err(|error| failure("open", path, &*error))?;
        Ok(Self { path: path.to_owned(), connection })
    }

    pub(crate) fn write(
        &mut self,
        mut changes: impl Iterator<Item = Change>,
    ) -> Result<(), StoreError> {
        let mut commit = || -> Fallible<()> {
            let transaction = self.connection.transaction()?;
            changes.try_for_each(|change| apply(&transaction, change))?;
            Ok(transaction.commit()?)
        };
        commit().map_err(|error| failure("write to", &self.path, &*error))
    }
}

pub(crate) fn load(path: &Path) -> Result<Contents, StoreError> {
    read(path).map_err(|error| failure("read", path, &*error))
}

fn failure(verb: &str, path: &Path, cause: &dyn Error) -> StoreError {
    StoreError(format!("cannot {verb} the store {}: {cause}", path.display()))
}

fn connect(path: &Path) -> Fallible<Connection> {
    // It holds secrets, and SQLite gives its journal the mode that it finds here.
    OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
    let mut connection = Connection::open(path)?;
    let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let Some(missing) = MIGRATIONS.get(version as usize..) else {
        let known = MIGRATIONS.len();
        return Err(format!(
            "a newer Wakeline wrote it (format {version}; this one reads up to {known})"
        )
        .into());
    };
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;
         PRAGMA cache_size = -256;",
    )?;
    for (migration, version) in missing.iter().zip(version + 1..) {
        let transaction = connection.transaction()?;
        transaction.execute_batch(migration)?;
        transaction.pragma_update(None, "user_version", version)?;
        transaction.commit()?;
    }
    Ok(connection)
}

fn read(path: &Path) -> Fallible<Contents> {
    let connection = Connection::open(path)?;
    connection.pragma_update(None, "cache_size", -256)?;
    let mut contents = Contents::default();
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
        let mut durable: Durable =
            serde_json::from_str(row.get_ref(2)?.as_str()?).map_err(damaged)?;
        durable.share(&definition.workload.run);
        contents.workloads.push((definition, durable));
    }
    let mut secrets = connection.prepare("SELECT namespace, name, value FROM secrets")?;
    let mut rows = secrets.query([])?;
    while let Some(row) = rows.next()? {
        let (namespace, name) =
            (row.get_ref(0)?.as_str()?.parse()?, row.get_ref(1)?.as_str()?.parse()?);
        contents.secrets.push((SecretId { namespace, name }, row.get::<_, Vec<u8>>(2)?.into()));
    }
    Ok(contents)
}

fn apply(transaction: &Transaction<'_>, change: Change) -> Fallible<()> {
    let run = |sql: &str, (namespace, name): (&str, &str), values: &[&dyn rusqlite::ToSql]| {
        let values = [params![namespace, name], values].concat();
        transaction.prepare_cached(sql)?.execute(&*values).map(drop)
    };
    fn workload(id: &WorkloadId) -> (&str, &str) {
        (id.namespace.as_str(), id.name.as_str())
    }
    fn secret(id: &SecretId) -> (&str, &str) {
        (id.namespace.as_str(), id.name.as_str())
    }
    Ok(match change {
        Change::Create(definition, durable) => run(
            "INSERT OR REPLACE INTO workloads VALUES (?1, ?2, ?3, ?4)",
            workload(&definition.workload.id),
            params![json(&definition)?, json(&durable)?],
        ),
        Change::Redefine(definition) => run(
            "UPDATE workloads SET definition = ?3 WHERE namespace = ?1 AND name = ?2",
            workload(&definition.workload.id),
            params![json(&definition)?],
        ),
        Change::Save(id, durable) => run(
            "UPDATE workloads SET durable = ?3 WHERE namespace = ?1 AND name = ?2",
            workload(&id),
            params![json(&durable)?],
        ),
        Change::Remove(id) => {
            run("DELETE FROM workloads WHERE namespace = ?1 AND name = ?2", workload(&id), &[])
        }
        Change::SetSecret(id, value) => run(
            "INSERT OR REPLACE INTO secrets VALUES (?1, ?2, ?3)",
            secret(&id),
            params![value.expose_secret()],
        ),
        Change::RemoveSecret(id) => {
            run("DELETE FROM secrets WHERE namespace = ?1 AND name = ?2", secret(&id), &[])
        }
    }?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_from_a_newer_version_is_refused_untouched() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("store");
        Connection::open(&path).unwrap().pragma_update(None, "user_version", 99).unwrap();
        let before = std::fs::read(&path).unwrap();
        let error = Database::open(&path).err().unwrap().to_string();
        assert!(error.contains("a newer Wakeline wrote it (format 99"), "{error}");
        assert_eq!(std::fs::read(&path).unwrap(), before);
    }

    #[test]
    fn a_file_that_is_no_database_is_named() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("store");
        std::fs::write(&path, "not a database, though long enough to be taken for one").unwrap();
        let error = Database::open(&path).err().unwrap().to_string();
        assert!(
            error.contains(path.to_str().unwrap()) && error.contains("not a database"),
            "{error}"
        );
    }
}
