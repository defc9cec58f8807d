//! The tables of `openfaas.sqlite`.

use std::path::Path;

use wakeline_platform::StoreError;
use wakeline_sqlite::Database;

/// Fails if the file at `path` was written by a newer Wakeline.
pub fn refuse_newer(path: &Path) -> Result<(), StoreError> {
    Database::refuse_newer(path, MIGRATIONS)
}

pub(crate) const MIGRATIONS: &[&str] = &[
    "
    CREATE TABLE calls (
        row INTEGER PRIMARY KEY AUTOINCREMENT,
        namespace TEXT NOT NULL,
        name TEXT NOT NULL,
        call_id TEXT NOT NULL,
        stage TEXT NOT NULL,
        due INTEGER NOT NULL,
        failures INTEGER NOT NULL,
        size INTEGER NOT NULL,
        called TEXT NOT NULL,
        callback TEXT,
        target TEXT NOT NULL,
        headers BLOB NOT NULL,
        body BLOB NOT NULL
    ) STRICT;
    CREATE INDEX calls_by_id ON calls (call_id);
    CREATE TABLE namespaces (
        name TEXT PRIMARY KEY,
        description TEXT NOT NULL
    ) STRICT;
",
    "ALTER TABLE calls ADD COLUMN is_borrowed INTEGER NOT NULL DEFAULT 0;",
    "
    ALTER TABLE calls ADD COLUMN cancel_token TEXT;
    CREATE INDEX calls_by_cancel_token ON calls (cancel_token);
    ",
];
