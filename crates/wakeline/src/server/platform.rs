//! Opens the engine that was chosen, with whatever else its platform offers.

use std::sync::Arc;

use anyhow::Context;
use wakeline_docker::{DockerEngine, Endpoint};
use wakeline_kubernetes::{KubernetesCoordinator, KubernetesEngine, KubernetesStore};
use wakeline_nomad::{Adoption, Connection, Namespaces, NomadCoordinator, NomadEngine, NomadStore};
use wakeline_platform::{Allocations, Coordinator, Engine, LeaderLease, Pods, Source, Store};
use wakeline_process::ProcessEngine;
use wakeline_sqlite::SqliteStore;
use wakeline_traefik::ServiceSource;

use crate::cli::Up;
use crate::data_dir::DataDir;

pub(super) struct Platform {
    pub(super) engine: Arc<dyn Engine>,
    pub(super) store: Arc<dyn Store>,
    /// Where workloads are defined on it.
    pub(super) platform: Option<Arc<dyn Source>>,
    /// Where it has labels for Traefik.
    pub(super) sites: Option<Arc<dyn ServiceSource>>,
    pub(super) allocations: Option<Arc<dyn Allocations>>,
    pub(super) pods: Option<Arc<dyn Pods>>,
    /// Only a cluster has one. Its instances are on other machines, and outlive Wakeline.
    pub(super) coordinator: Option<Arc<dyn Coordinator>>,
}

fn on_one_machine(engine: Arc<dyn Engine>, store: SqliteStore) -> Platform {
    Platform {
        engine,
        store: Arc::new(store),
        platform: None,
        sites: None,
        allocations: None,
        pods: None,
        coordinator: None,
    }
}

fn store(data_dir: &DataDir) -> anyhow::Result<SqliteStore> {
    Ok(SqliteStore::open(&data_dir.store())?)
}

/// `open_files` is the limit that instances get.
pub(super) async fn processes(
    data_dir: &DataDir,
    open_files: Option<u64>,
) -> anyhow::Result<Platform> {
    let store = store(data_dir)?;
    let engine = ProcessEngine::open(&data_dir.0.join("instances"), open_files).await;
    Ok(on_one_machine(engine.context("cannot take back the instances")?, store))
}

pub(super) async fn docker(up: &Up, data_dir: &DataDir, owner: String) -> anyhow::Result<Platform> {
    let store = store(data_dir)?;
    let endpoint = Endpoint::from_environment().map_err(anyhow::Error::msg)?;
    let settings =
        wakeline_docker::Settings { endpoint, owner, published_only: up.published_ports };
    let engine = DockerEngine::open(settings).await;
    Ok(Platform {
        platform: Some(engine.clone()),
        sites: Some(engine.clone()),
        ..on_one_machine(engine, store)
    })
}

pub(super) async fn nomad(
    Up { nomad, namespaces, shadow, .. }: &Up,
    data_dir: &DataDir,
    leader_lease: Arc<LeaderLease>,
) -> anyhow::Result<Platform> {
    let engine = NomadEngine::open(wakeline_nomad::Settings {
        connection: Connection::from_environment().map_err(anyhow::Error::msg)?,
        namespaces: Namespaces::new(namespaces.clone()),
        adoption: Adoption {
            scaling_blocks: nomad.adopt_scaling,
            faas_nomad: nomad.adopt_faas_nomad,
        },
        is_read_only: *shadow,
        leader_lease,
    })
    .await?;
    Ok(Platform {
        store: Arc::new(NomadStore::new(Arc::clone(&engine))),
        platform: Some(engine.clone()),
        sites: Some(engine.clone()),
        allocations: Some(engine.clone()),
        pods: None,
        coordinator: Some(Arc::new(NomadCoordinator::new(
            Arc::clone(&engine),
            data_dir.0.join("nomad-lock"),
        ))),
        engine,
    })
}

pub(super) async fn kubernetes(
    Up { kubernetes, namespaces, shadow, .. }: &Up,
    leader_lease: Arc<LeaderLease>,
) -> anyhow::Result<Platform> {
    let has_all = namespaces.iter().any(|namespace| namespace == "*");
    let engine = KubernetesEngine::open(wakeline_kubernetes::Settings {
        namespaces: if has_all { Vec::new() } else { namespaces.clone() },
        cluster_object_namespace: kubernetes.cluster_object_namespace.clone(),
        keda_operator: Some(kubernetes.keda_operator.clone()).filter(|name| name != "none"),
        asks_kubelets: kubernetes.kubelet_metrics,
        is_read_only: *shadow,
        leader_lease,
    })
    .await?;
    Ok(Platform {
        store: KubernetesStore::start(Arc::clone(&engine)),
        platform: Some(engine.clone()),
        sites: None,
        allocations: None,
        pods: Some(engine.clone()),
        coordinator: Some(Arc::new(KubernetesCoordinator::new(Arc::clone(&engine)))),
        engine,
    })
}
