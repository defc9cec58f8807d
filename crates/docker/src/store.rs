//! The file in which projects outlast a restart.

use std::collections::BTreeMap;
use std::path::Path;

use parking_lot::Mutex;
use wakeline_model::DocumentId;
use wakeline_platform::StoreError;
use wakeline_sqlite::Database;

use crate::cache::{Cache, Project, Projects};

const MIGRATIONS: &[&str] =
    &["CREATE TABLE projects (id TEXT PRIMARY KEY, json TEXT NOT NULL) STRICT"];

/// Fails if a newer Wakeline wrote the file.
pub fn refuse_newer(path: &Path) -> Result<(), StoreError> {
    Database::refuse_newer(path, MIGRATIONS)
}

pub(crate) struct ProjectStore {
    database: Database,
    /// It is held over a write, so that an older state never lands after a newer one. It holds
    /// whether the last write failed.
    has_failed: tokio::sync::Mutex<bool>,
}

impl ProjectStore {
    /// Opens the file, and reads it. A project that cannot be read is begun again from its containers.
    pub(crate) fn open(path: &Path) -> Result<(Self, Projects), StoreError> {
        let database = Database::open(path, MIGRATIONS)?;
        let rows: Vec<(String, String)> = database.read_at_start(|connection| {
            let mut query = connection.prepare("SELECT id, json FROM projects")?;
            let rows = query.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?;
            Ok(rows.collect::<Result<_, _>>()?)
        })?;
        let mut projects = BTreeMap::new();
        for (id, json) in rows {
            match (DocumentId::try_from(id.clone()), serde_json::from_str::<Project>(&json)) {
                (Ok(id), Ok(project)) => _ = projects.insert(id, project),
                _ => tracing::warn!("{}: the record of {id} cannot be read", path.display()),
            }
        }
        Ok((Self { database, has_failed: false.into() }, Projects::from_stored(projects)))
    }

    /// Writes the projects that have changed. After a failure, the next call writes them again.
    pub(crate) async fn save(&self, cache: &Mutex<Cache>) -> Result<(), StoreError> {
        let mut has_failed = self.has_failed.lock().await;
        let changes = cache.lock().projects.take_unsaved();
        if changes.is_empty() {
            return Ok(());
        }
        let ids: Vec<_> = changes.iter().map(|(id, _)| id.clone()).collect();
        let written = self.database.run(move |connection| {
            for (id, project) in changes {
                let id = String::from(id);
                match project.as_ref().map(serde_json::to_string).transpose()? {
                    Some(json) => {
                        connection.execute("REPLACE INTO projects VALUES (?1, ?2)", (id, json))?
                    }
                    None => connection.execute("DELETE FROM projects WHERE id = ?1", [id])?,
                };
            }
            Ok(())
        });
        let result = written.await;
        if let Err(error) = &result {
            cache.lock().projects.mark_unsaved(ids);
            if !*has_failed {
                tracing::error!("{error}");
            }
        }
        *has_failed = result.is_err();
        result
    }
}
