//! Opens the engine that was chosen, with whatever else its platform offers.

use std::sync::Arc;

use anyhow::Context;
use wakeline_docker::{DockerEngine, Endpoint};
use wakeline_io::{Allocations, Engine, Source, Store};
use wakeline_nomad::{Adoption, Connection, Namespaces, NomadEngine, NomadStore};
use wakeline_process::ProcessEngine;
use wakeline_sqlite::SqliteStore;
use wakeline_traefik::Sites;

use crate::cli::Up;
use crate::data_dir::DataDir;

pub(super) struct Opened {
    pub(super) engine: Arc<dyn Engine>,
    pub(super) store: Arc<dyn Store>,
    /// Where workloads are defined on it.
    pub(super) platform: Option<(Arc<dyn Source>, Arc<dyn Sites>)>,
    pub(super) allocations: Option<Arc<dyn Allocations>>,
    /// Its instances are on other machines, and outlive Wakeline.
    pub(super) is_cluster: bool,
}

fn on_one_machine(engine: Arc<dyn Engine>, store: SqliteStore) -> Opened {
    Opened { engine, store: Arc::new(store), platform: None, allocations: None, is_cluster: false }
}

fn store(data_dir: &DataDir) -> anyhow::Result<SqliteStore> {
    Ok(SqliteStore::open(&data_dir.0.join("store.sqlite"))?)
}

/// `open_files` is the limit that instances get.
pub(super) async fn processes(
    data_dir: &DataDir,
    open_files: Option<u64>,
) -> anyhow::Result<Opened> {
    let store = store(data_dir)?;
    let engine = ProcessEngine::open(&data_dir.0.join("instances"), open_files).await;
    Ok(on_one_machine(engine.context("cannot take back the instances")?, store))
}

pub(super) async fn docker(up: &Up, data_dir: &DataDir, owner: String) -> anyhow::Result<Opened> {
    let (store, endpoint) =
        (store(data_dir)?, Endpoint::from_environment().map_err(anyhow::Error::msg)?);
    let settings =
        wakeline_docker::Settings { endpoint, owner, published_only: up.published_ports };
    let engine = DockerEngine::open(settings).await;
    Ok(Opened { platform: Some((engine.clone(), engine.clone())), ..on_one_machine(engine, store) })
}

pub(super) async fn nomad(Up { nomad, shadow, .. }: &Up) -> anyhow::Result<Opened> {
    let engine = NomadEngine::open(wakeline_nomad::Settings {
        connection: Connection::from_environment().map_err(anyhow::Error::msg)?,
        namespaces: Namespaces::new(nomad.namespaces.clone()),
        adoption: Adoption {
            scaling_blocks: nomad.adopt_scaling,
            faas_nomad: nomad.adopt_faas_nomad,
        },
        is_read_only: *shadow,
    })
    .await?;
    Ok(Opened {
        store: Arc::new(NomadStore::new(Arc::clone(&engine))),
        platform: Some((engine.clone(), engine.clone())),
        allocations: Some(engine.clone()),
        is_cluster: true,
        engine,
    })
}
