//! `probe`: reads triggers once, as `up` would, and starts nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{anyhow, ensure};
use futures_util::{StreamExt, future, stream};
use secrecy::{SecretSlice, SecretString};
use serde::Serialize;
use wakeline_core::first_votes;
use wakeline_kubernetes::{KubernetesEngine, KubernetesStore};
use wakeline_manifest::Manifest;
use wakeline_model::{
    Evidence, Ident, Inputs, MetricValue, MissingData, Name, Reading, Run, Signal, Trigger,
    Workload, WorkloadId,
};
use wakeline_nomad::{Adoption, Connection, Namespaces, NomadEngine, NomadStore};
use wakeline_platform::{Poller, Query, SecretId, SecretResolver, Store, clock, environment};
use wakeline_sqlite::SqliteStore;
use wakeline_triggers::{Identity, IdentityPolicy, Platform, TriggerPoller};

use super::check::{counted, read_sound};
use super::show::{or_dash, print_json, table};
use crate::cli::{EngineName, Probe};
use crate::data_dir::DataDir;
use crate::output::say;
use wakeline_sources::input::{self, Input};

const WORKLOADS_AT_ONCE: usize = 16;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    #[serde(flatten)]
    workload: WorkloadId,
    trigger: Ident,
    value: Option<f64>,
    /// With no instances running.
    wants: Option<u32>,
    active: bool,
    includes_in_progress: Option<bool>,
    evidence: String,
    error: Option<Arc<str>>,
}

pub(crate) async fn probe(probe: Probe, data_dir: Option<PathBuf>) -> anyhow::Result<()> {
    let mut input = Input::read(&input::list_some(&[probe.file])?, &probe.read.options());
    // As on a cluster, KEDA's objects get their containers' variables, and none of the shell's.
    input.context.cluster_namespace = Some(probe.cluster_object_namespace);
    let Manifest { workloads, secrets, .. } = read_sound(&input, &probe.read.allow)?;
    let is_named = |id| probe.name.as_ref().is_none_or(|name| name.names(id));
    let chosen: Vec<_> = workloads.iter().filter(|parsed| is_named(&parsed.workload.id)).collect();
    ensure!(
        !chosen.is_empty(),
        "the file has no such workload; `wakeline convert` prints those that it has"
    );

    let namespaces: BTreeSet<_> =
        chosen.iter().map(|parsed| parsed.workload.id.namespace.to_string()).collect();
    let is_of_tenants = matches!(probe.engine, EngineName::Kubernetes)
        || chosen.iter().any(|parsed| parsed.is_kedas);
    let identity = Identity::from_environment(
        IdentityPolicy::new(probe.identity_namespaces, is_of_tenants),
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
        .map(|secret| (SecretId { namespace: secret.namespace, name: secret.name }, secret.value));
    let hub = TriggerPoller::new(platform);
    let values = Values(stored.into_iter().chain(in_file).collect());
    let all = stream::iter(&chosen)
        .map(|parsed| rows(&parsed.workload, &hub, &values))
        .buffered(WORKLOADS_AT_ONCE);
    let rows = all.concat().await;

    if probe.output.json {
        print_json(&serde_json::json!({ "triggers": rows }))?;
    } else if !rows.is_empty() {
        let cells = |line: &Row| {
            let active = line.wants.map(|_| if line.active { "yes" } else { "no" });
            [
                line.workload.to_string(),
                line.trigger.to_string(),
                or_dash(line.wants),
                or_dash(active),
                line.evidence.clone(),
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
        chosen.iter().all(|parsed| !parsed.has_unread_triggers),
        "some triggers cannot be read, for the reasons above"
    );
    ensure!(
        !rows.is_empty(),
        "there is no trigger to read: http, cpu and memory need running instances"
    );
    Ok(())
}

async fn rows(workload: &Workload, hub: &TriggerPoller, values: &Values) -> Vec<Row> {
    let began = clock::now();
    let read = async |Trigger { name, signal }: &Trigger| {
        let Signal::Polled(polled) = signal else { return None };
        let reading = match Query::new(workload, polled, values).await {
            Ok(query) => hub.read(&query, began).await,
            Err(cause) => Reading { began, result: MetricValue::Failed(cause.into()) },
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
            value: inputs.readings.get(name).and_then(|reading| reading.result.value().ok()),
            wants: vote.wants,
            active: vote.active,
            includes_in_progress,
            evidence: vote.evidence.to_string(),
            error: match &vote.evidence {
                Evidence::MissingData(MissingData::Failed(cause))
                | Evidence::Fallback(MissingData::Failed(cause)) => Some(Arc::clone(cause)),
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
                leader_lease: Arc::default(),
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
                leader_lease: Arc::default(),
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

impl SecretResolver for Values {
    fn secret(&self, namespace: &Name, name: &Ident) -> Result<SecretSlice<u8>, String> {
        let id = SecretId { namespace: namespace.clone(), name: name.clone() };
        self.0.get(&id).cloned().ok_or_else(|| id.absence())
    }

    async fn variable(&self, run: &Run, name: &str) -> Result<Option<SecretString>, String> {
        let written = environment::written(run)?.remove(name);
        let own = || std::env::var(name).ok().filter(|_| !name.starts_with("WAKELINE_"));
        Ok(written.or_else(own).map(Into::into))
    }
}
