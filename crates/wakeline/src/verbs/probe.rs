//! `probe`: reads triggers once, as `up` would, and starts nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{anyhow, ensure};
use futures_util::{StreamExt, future, stream};
use secrecy::{SecretSlice, SecretString};
use serde::Serialize;
use wakeline_core::{
    Blindness, Evidence, Inputs, Label, Name, Outcome, Reading, Run, Signal, Trigger, Workload,
    WorkloadId, first_votes,
};
use wakeline_io::{Lookup, Poller, Query, SecretId, Store, clock, environment};
use wakeline_kubernetes::{KubernetesEngine, KubernetesStore};
use wakeline_manifest::Manifest;
use wakeline_nomad::{Adoption, Connection, Namespaces, NomadEngine, NomadStore};
use wakeline_sqlite::SqliteStore;
use wakeline_triggers::{Grant, Hub, Identity, Platform};

use super::check::{counted, read_sound};
use super::say;
use super::show::{or_dash, print_json, table};
use crate::cli::{EngineName, Probe};
use crate::data_dir::DataDir;
use crate::input::{self, Input};

const WORKLOADS_AT_ONCE: usize = 16;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    #[serde(flatten)]
    workload: WorkloadId,
    trigger: Label,
    value: Option<f64>,
    /// With no instances running.
    wants: Option<u32>,
    active: bool,
    includes_in_progress: Option<bool>,
    evidence: String,
    error: Option<Arc<str>>,
}

pub(crate) async fn probe(probe: Probe, data_dir: Option<PathBuf>) -> anyhow::Result<()> {
    let mut input = Input::read(&input::list_some(&[probe.file])?, &probe.reading);
    // As on a cluster, KEDA's objects get their containers' variables, and none of the shell's.
    input.surroundings.cluster_namespace = Some(probe.cluster_object_namespace);
    let Manifest { workloads, secrets, .. } = read_sound(&input, &probe.reading.allow)?;
    let is_named = |id| probe.name.as_ref().is_none_or(|name| name.names(id));
    let chosen: Vec<_> = workloads.iter().filter(|it| is_named(&it.workload.id)).collect();
    ensure!(
        !chosen.is_empty(),
        "the file has no such workload; `wakeline convert` prints those that it has"
    );

    let namespaces: BTreeSet<_> =
        chosen.iter().map(|it| it.workload.id.namespace.to_string()).collect();
    let is_of_tenants =
        matches!(probe.engine, EngineName::Kubernetes) || chosen.iter().any(|it| it.is_kedas);
    let identity = Identity::from_environment(
        Grant::new(probe.identity_namespaces, is_of_tenants),
        probe.identity_hosts,
    );
    let (platform, store) =
        open(probe.engine, identity, namespaces.into_iter().collect(), data_dir).await?;
    let stored = match store {
        Some(store) => store.load().await?.secrets,
        None => Vec::new(),
    };
    let in_file = secrets
        .into_iter()
        .map(|it| (SecretId { namespace: it.namespace, name: it.name }, it.value));
    let (hub, values) = (Hub::new(platform), Values(stored.into_iter().chain(in_file).collect()));
    let all = stream::iter(&chosen)
        .map(|it| rows(&it.workload, &hub, &values))
        .buffered(WORKLOADS_AT_ONCE);
    let rows = all.concat().await;

    if probe.output.json {
        print_json(&serde_json::json!({ "triggers": rows }))?;
    } else if !rows.is_empty() {
        let cells = |it: &Row| {
            let active = it.wants.map(|_| if it.active { "yes" } else { "no" });
            [
                it.workload.to_string(),
                it.trigger.to_string(),
                or_dash(it.wants),
                or_dash(active),
                it.evidence.clone(),
            ]
        };
        say!(
            "{}",
            table(["NAME", "TRIGGER", "WANTS", "ACTIVE", "READING"], rows.iter().map(cells))
        )?;
    }
    let failures = rows.iter().filter(|row| row.error.is_some()).count();
    ensure!(failures == 0, "{} failed", counted(failures, "trigger"));
    ensure!(
        chosen.iter().all(|it| !it.has_unread_triggers),
        "some triggers cannot be read, for the reasons above"
    );
    ensure!(
        !rows.is_empty(),
        "there is no trigger to read: http, cpu and memory need running instances"
    );
    Ok(())
}

async fn rows(workload: &Workload, hub: &Hub, values: &Values) -> Vec<Row> {
    let began = clock::now();
    let read = async |Trigger { name, signal }: &Trigger| {
        let Signal::Polled(polled) = signal else { return None };
        let reading = match Query::new(workload, polled, values).await {
            Ok(query) => hub.read(&query, began).await,
            Err(cause) => Reading { began, outcome: Outcome::Failed(cause.into()) },
        };
        Some((name.clone(), reading))
    };
    let readings =
        future::join_all(workload.triggers.iter().map(read)).await.into_iter().flatten().collect();
    let inputs = Inputs { wall: clock::wall(), readings, ..Inputs::default() };
    let votes = first_votes(workload, &inputs, began);
    let row = |Trigger { name, signal }: &Trigger| {
        let includes_in_progress = match signal {
            Signal::Polled(polled) => Some(polled.includes_in_progress),
            Signal::Cron { .. } | Signal::Formula(_) => None,
            Signal::Http { .. } | Signal::Steps { .. } | Signal::Resource { .. } => return None,
        };
        let vote = votes.iter().find(|vote| vote.trigger == *name)?;
        Some(Row {
            workload: workload.id.clone(),
            trigger: name.clone(),
            value: inputs.readings.get(name).and_then(|reading| reading.outcome.value().ok()),
            wants: vote.wants,
            active: vote.active,
            includes_in_progress,
            evidence: vote.evidence.to_string(),
            error: match &vote.evidence {
                Evidence::Blind(Blindness::Failed(cause))
                | Evidence::Fallback(Blindness::Failed(cause)) => Some(Arc::clone(cause)),
                _ => None,
            },
        })
    };
    workload.triggers.iter().filter_map(row).collect()
}

async fn open(
    engine: EngineName,
    identity: Identity,
    namespaces: Vec<String>,
    data_dir: Option<PathBuf>,
) -> anyhow::Result<(Platform, Option<Arc<dyn Store>>)> {
    let platform = Platform { identity, ..Platform::default() };
    Ok(match engine {
        EngineName::Process | EngineName::Docker => {
            let path = DataDir::locate(data_dir)?.store();
            let store = path.exists().then(|| SqliteStore::open(&path)).transpose()?;
            (platform, store.map(|store| Arc::new(store) as _))
        }
        EngineName::Nomad => {
            let nomad = NomadEngine::open(wakeline_nomad::Settings {
                connection: Connection::from_environment().map_err(|why| anyhow!(why))?,
                namespaces: Namespaces::new(namespaces),
                adoption: Adoption { scaling_blocks: true, faas_nomad: false },
                is_read_only: true,
                mandate: Arc::default(),
            })
            .await?;
            (
                Platform { allocations: Some(nomad.clone()), ..platform },
                Some(Arc::new(NomadStore::new(nomad))),
            )
        }
        EngineName::Kubernetes => {
            let cluster = KubernetesEngine::open(wakeline_kubernetes::Settings {
                cluster_object_namespace: namespaces[0].clone(),
                namespaces,
                keda_operator: None,
                asks_kubelets: false,
                mandate: Arc::default(),
                is_read_only: true,
            })
            .await?;
            (
                Platform { pods: Some(cluster.clone()), ..platform },
                Some(KubernetesStore::start(cluster)),
            )
        }
    })
}

struct Values(BTreeMap<SecretId, SecretSlice<u8>>);

impl Lookup for Values {
    fn secret(&self, namespace: &Name, name: &Label) -> Result<SecretSlice<u8>, String> {
        let id = SecretId { namespace: namespace.clone(), name: name.clone() };
        self.0.get(&id).cloned().ok_or_else(|| id.absence())
    }

    async fn variable(&self, run: &Run, name: &str) -> Result<Option<SecretString>, String> {
        let written = environment::written(run)?.remove(name);
        let own = || std::env::var(name).ok().filter(|_| !name.starts_with("WAKELINE_"));
        Ok(written.or_else(own).map(Into::into))
    }
}
