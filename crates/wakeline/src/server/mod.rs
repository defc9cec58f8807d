//! `up` and `run`: wires the parts together, and takes them down in order.

mod access_log;
mod certificates;
mod engines;
mod files;
mod log;
mod logins;
mod membership;
mod platform;
mod shutdown;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use clap::ValueEnum;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::Builder;
use wakeline_controller::{AdmitOptions, Controller, Dependencies};
use wakeline_gateway::{Gateway, Limits, Threads};
use wakeline_ha::Replicas;
use wakeline_model::{
    Definition, HostPattern, Kind, Name, Origin, PeerId, Program, Route, Scale, Trigger, Workload,
    WorkloadId,
};
use wakeline_openfaas::{FunctionIndex, Nats, OpenFaas};
use wakeline_platform::LeaderLease;
use wakeline_platform::supervise::spawn_essential;
use wakeline_triggers::{Identity, IdentityPolicy, TriggerPoller};

use self::access_log::AccessLog;
pub(crate) use self::certificates::CertificateSource;
use self::engines::Platform;
use self::files::Files;
use self::membership::Membership;
use self::platform::PlatformWatcher;
use self::shutdown::{Handover, Signals, shut_down};
use crate::admin::{self, wire};
use crate::cli::{self, EngineName, Network};
use crate::data_dir::{self, DataDir};

const DEFAULT_FILE: &str = "wakeline.yaml";
/// With more workloads than this, `up` prints a summary.
const MAX_LISTED: usize = 20;
const TIDY_EVERY: Duration = Duration::from_secs(5);

enum Mode {
    Files(Box<cli::Up>),
    Command(Box<Workload>),
}

pub(crate) fn up(mut up: Box<cli::Up>, data_dir: Option<PathBuf>) -> anyhow::Result<()> {
    if up.files.is_empty() && Path::new(DEFAULT_FILE).exists() {
        up.files.push(DEFAULT_FILE.into());
    }
    let network = up.network.clone();
    serve(Mode::Files(up), &DataDir::locate(data_dir)?, network)
}

pub(crate) fn run(run: cli::Run, data_dir: Option<PathBuf>) -> anyhow::Result<()> {
    let cli::Run { idle, max, network, command } = run;
    let program = match &command[..] {
        [line] => Program::Shell(line.clone()),
        _ => Program::Command(command),
    };
    let run = wakeline_model::Run::new(program, std::env::current_dir()?);
    let id = WorkloadId { namespace: Name::default_namespace(), name: "app".parse()? };
    let workload = Workload {
        route: Some(Route::new(HostPattern::Any, &run)),
        triggers: vec![Trigger::default_http()],
        ..Workload::new(id, Kind::Service, run, Scale { idle, max, ..Scale::default() })
    };
    // Always a new folder, so that nothing stored is started, and nothing is left behind.
    let parent = data_dir.unwrap_or_else(std::env::temp_dir);
    std::fs::create_dir_all(&parent)
        .with_context(|| format!("cannot create {}", parent.display()))?;
    let folder = tempfile::Builder::new().prefix("wakeline-").tempdir_in(parent)?;
    serve(Mode::Command(Box::new(workload)), &DataDir(folder.path().into()), network)
}

fn serve(work: Mode, data_dir: &DataDir, network: Network) -> anyhow::Result<()> {
    let _tenancy = data_dir.occupy()?;
    let _log = log::start()?;
    let control = Builder::new_multi_thread()
        .thread_name("control")
        .worker_threads(2)
        .enable_all()
        .build()?;
    let served = control.block_on(run_server(work, data_dir, network));
    // Whatever was worth waiting for is over.
    control.shutdown_timeout(Duration::ZERO);
    served
}

async fn run_server(work: Mode, data_dir: &DataDir, network: Network) -> anyhow::Result<()> {
    // Nothing could take back the instances of `run`, so they end with its terminal.
    let mut signals = Signals::listen(matches!(work, Mode::Command(_)))?;
    let (inherited_limit, most_connections) = raise_open_file_limit();
    let (listener, listen) = bind(network.listen, "--listen")?;
    let (admin_listener, admin_address) = bind(network.admin, "--admin")?;
    let secure = network.listen_tls.map(|address| bind(address, "--listen-tls")).transpose()?;
    anyhow::ensure!(
        network.certificates.is_empty() || secure.is_some() || network.admin_tls,
        "--certificate has no effect without --listen-tls or --admin-tls"
    );
    let access_log = network
        .access_log
        .as_ref()
        .map(|path| AccessLog::start(path, network.access_log_format))
        .transpose()?;
    let identity = data_dir.identity()?;
    let up = if let Mode::Files(up) = &work { Some(&**up) } else { None };
    for (flag, engines) in up.iter().flat_map(|up| up.idle_flags()) {
        tracing::warn!("{flag} does nothing without --engine {engines}");
    }
    let is_shadow = up.is_some_and(|up| up.shadow);
    let leader_lease = Arc::new(LeaderLease::default());
    let replica = identity.public.parse::<PeerId>()?;
    let Platform { engine, store, platform, sites, allocations, pods, coordinator } = match up
        .map(|up| (up.engine, up))
    {
        None | Some((EngineName::Process, _)) => {
            engines::processes(data_dir, inherited_limit).await?
        }
        Some((EngineName::Docker, up)) => engines::docker(up, data_dir, identity.public).await?,
        Some((EngineName::Nomad, up)) => {
            engines::nomad(up, data_dir, Arc::clone(&leader_lease)).await?
        }
        Some((EngineName::Kubernetes, up)) => {
            engines::kubernetes(up, Arc::clone(&leader_lease)).await?
        }
    };
    let is_cluster = coordinator.is_some();
    let membership = match coordinator.zip(up).filter(|_| !is_shadow) {
        Some((coordinator, up)) => {
            Membership::join(coordinator, up, replica.clone(), &leader_lease).await?
        }
        None => None,
    };
    if membership.is_none() {
        leader_lease.make_permanent();
    }
    // It has read the cluster without the right to write there.
    engine.on_role_change();
    let settings = wakeline_gateway::Settings {
        trusted_proxies: network.trusted_proxies.into_iter().flat_map(|ranges| ranges.0).collect(),
        reserved_hosts: up.map(|up| up.reserved_hosts.clone()).unwrap_or_default(),
        limits: Limits {
            connections: network.max_connections.map_or(most_connections, usize::from),
            held: network.max_held.into(),
            header_timeout: network.header_timeout,
            idle_timeout: network.idle_timeout,
        },
        opens_ports: !is_shadow,
        access_log: access_log.as_ref().map(AccessLog::sink),
        secret: membership.as_ref().map_or(identity.secret, Membership::route_secret),
        has_tenants: platform.is_some()
            && up.is_some_and(|up| !up.reading.allow.iter().any(|code| code == "host-taken")),
    };
    let threads = Threads::start()?;
    let function_index = FunctionIndex::new(threads.first().clone());
    let gateway = Gateway::new(settings, threads);
    let certificates = certificates::keep(network.certificates, platform.clone()).await?;
    let leave_running = is_cluster || is_shadow || up.is_some_and(|up| up.leave_running);
    let advertised = match up {
        Some(up) if is_cluster => membership::advertised(up),
        _ => up.and_then(|up| up.advertise).unwrap_or(Ipv4Addr::LOCALHOST.into()),
    };
    let grant = up
        .map(|up| {
            IdentityPolicy::new(
                up.identity_namespaces.clone(),
                matches!(up.engine, EngineName::Kubernetes),
            )
        })
        .unwrap_or_default();
    let platform_for_triggers = wakeline_triggers::Platform {
        allocations,
        pods,
        identity: Identity::from_environment(
            grant,
            up.map(|up| up.identity_hosts.clone()).unwrap_or_default(),
        ),
    };
    let controller = Controller::load(Dependencies {
        engine,
        store,
        poller: Arc::new(TriggerPoller::new(platform_for_triggers)),
        trigger_types: wakeline_triggers::types(),
        gateway: Arc::clone(&gateway),
        observer: Arc::clone(&function_index) as _,
        routes_by_key: sites.is_some(),
        advertised,
        needs_host: up.and_then(|up| up.needs_host.clone()),
        is_shadow,
        replica,
        leader_lease,
    })
    .await?;

    let handover_timeout =
        up.map(|up| up.functions.handover_timeout).filter(|limit| !limit.is_zero());
    let token = data_dir::given_token(data_dir::TOKEN_VARIABLE)?
        .or(membership.as_ref().map(|membership| membership.keys.token.clone()));
    let token = token.map_or_else(|| data_dir.own_token(), Ok)?;
    let replicas = membership
        .as_ref()
        .map(|membership| {
            Replicas::new(Arc::clone(&membership.election), &controller, &membership.keys.link)
        })
        .transpose()?;
    let (complaints, heard) = tokio::sync::watch::channel(Vec::new());
    let platform_view = platform.as_ref().map(|_| admin::PlatformView::new(sites, heard));
    let api = admin::Api::new(
        Arc::clone(&controller),
        Arc::clone(&function_index),
        admin::Tokens::new(token.clone())?,
        listen,
        platform_view,
        replicas.clone(),
    );
    api.serve(admin_listener, network.admin_tls.then_some(&certificates))?;
    let mut watchers = Vec::new();
    let mut reading = None;
    let mut openfaas = None;
    match work {
        Mode::Files(up) => {
            let cli::Up { files, reading: given, engine, functions, .. } = *up;
            let nats = functions.nats.map(|urls| Nats::new(&urls, functions.nats_stream));
            let nats = nats.transpose().map_err(|why| anyhow::anyhow!("--nats: {why}"))?;
            if replicas.is_some() && nats.is_none() {
                tokio::spawn(membership::warn_of_own_disk(
                    Arc::clone(&controller),
                    Arc::clone(&function_index),
                    functions.openfaas,
                ));
            }
            // Its schedules and its queue would call the functions.
            openfaas = Some(wakeline_openfaas::Settings {
                always_on: functions.openfaas,
                database: data_dir.calls(),
                hosts: functions.openfaas_hosts,
                logins: logins::find(
                    api.tokens.of(admin::Scope::Openfaas).clone(),
                    functions.secret_mount_path,
                )?,
                listen,
                callback_hosts: functions.callback_hosts,
                backlog: functions.async_backlog,
                allow: given.allow.clone(),
                replicas: replicas.clone(),
                nats,
                orchestration: engine
                    .to_possible_value()
                    .map(|value| value.get_name().to_owned())
                    .unwrap_or_default(),
            })
            .filter(|_| !is_shadow);
            reading = Some(given.clone());
            watchers.push(spawn_essential(
                "watches the files",
                Files::load(&controller, files, given).await?.watch(api.refused_files.clone()),
            ));
        }
        Mode::Command(workload) => {
            tracing::info!("the other verbs find this with --data-dir {}", data_dir.0.display());
            controller
                .admit(
                    vec![Definition { origin: Origin::Api, workload: workload.into(), text: None }],
                    Vec::new(),
                    AdmitOptions::default(),
                )
                .await?;
        }
    }
    controller.resume(platform.is_some()).await;
    controller.remove_orphans().await;
    if let Some((source, reading)) = platform.zip(reading) {
        watchers.push(spawn_essential(
            "admits the platform's definitions",
            PlatformWatcher::load(&controller, source, reading, complaints).await.watch(),
        ));
    }
    api.follow_proxy_rules();
    let openfaas = openfaas
        .map(|settings| OpenFaas::open(&controller, &function_index, settings))
        .transpose()?;
    if let Some(openfaas) = &openfaas {
        gateway.mount(Arc::clone(openfaas) as _);
    }
    if let Some((replicas, membership)) = replicas.as_ref().zip(membership) {
        replicas.start(membership.listener).await;
    }
    // Until now, requests have waited in the listener's queue.
    gateway.serve(listener, None);
    if let Some((listener, address)) = secure {
        gateway.serve(listener, Some(&certificates));
        tracing::info!("listening on https://{address}");
    }
    tokio::spawn(async {
        loop {
            crate::return_freed_memory();
            tokio::time::sleep(TIDY_EVERY).await;
        }
    });
    api.set_ready(true);
    data_dir.publish(admin_address, network.admin_tls, &token)?;
    let admin = format!("http{}://{admin_address}", if network.admin_tls { "s" } else { "" });
    announce(&controller, listen, &admin, data_dir).await;

    signals.next().await;
    api.set_ready(false);
    let handover = match (&openfaas, &replicas, handover_timeout) {
        (Some(openfaas), Some(replicas), Some(limit)) => {
            Some(Handover { openfaas, replicas, deadline: tokio::time::Instant::now() + limit })
        }
        _ => None,
    };
    if let Some(replicas) = &replicas {
        replicas.resign().await;
    }
    watchers.iter().for_each(tokio::task::AbortHandle::abort);
    tracing::info!("shutting down; signal again to stop waiting");
    tokio::select! {
        () = shut_down(&controller, &function_index, handover, leave_running) => {}
        () = signals.next() => {}
    }
    if let Some(replicas) = replicas {
        replicas.leave().await;
    }
    if !leave_running {
        // Whatever is left is killed by its shim or by Docker, after its stop timeout.
        controller.signal_all().await;
    }
    Ok(())
}

/// Returns the soft limit as it was, and how many client connections the new one has room for.
fn raise_open_file_limit() -> (Option<u64>, usize) {
    let before = getrlimit(Resource::Nofile);
    // macOS refuses "unlimited". Whatever limit results is the one to live within.
    let _ =
        setrlimit(Resource::Nofile, Rlimit { current: before.maximum.or(Some(1 << 16)), ..before });
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(1 << 20);
    let for_instances = (limit / 4).min(2048);
    (before.current, ((limit - for_instances) / 2) as usize)
}

fn bind(address: SocketAddr, flag: &str) -> anyhow::Result<(TcpListener, SocketAddr)> {
    let listener = wakeline_gateway::bind(address)
        .with_context(|| format!("cannot listen on {address} ({flag})"))?;
    let bound = listener.local_addr()?;
    Ok((listener, bound))
}

async fn announce(controller: &Controller, listen: SocketAddr, admin: &str, data_dir: &DataDir) {
    tracing::info!(
        "listening on http://{listen} (admin {admin}, data in {})",
        data_dir.0.display()
    );
    if controller.is_shadow() {
        tracing::info!("{}", admin::IN_SHADOW);
    }
    let reconcilers = controller.reconcilers();
    match reconcilers.len() {
        0 => tracing::info!(
            "no workloads yet; name a file after `up`, or add some with `wakeline apply FILE`"
        ),
        1..=MAX_LISTED => {
            for reconciler in reconcilers.iter().filter(|reconciler| !reconciler.view().deleted) {
                let Workload { id, route, .. } = &*reconciler.view().definition.workload;
                let is_local =
                    route.iter().flat_map(|route| &route.matches).all(|rule| rule.is_local);
                match wire::url(reconciler, listen) {
                    Some(url) if is_local && !listen.ip().is_loopback() => {
                        tracing::info!(
                            "{id} is at {url} for this machine alone; give it `hosts` for others"
                        )
                    }
                    Some(url) => tracing::info!("{id} is at {url}"),
                    None if route.is_some() => tracing::info!(
                        "{id} is reached only by what needs it, or through Traefik; `hosts` would open it"
                    ),
                    None => tracing::info!("{id} has no route"),
                }
            }
        }
        count => tracing::info!("{count} workloads; `wakeline status` lists them"),
    }
    if let Some(Definition { workload, origin, .. }) = controller.dormant().await.first() {
        tracing::info!(
            "stored workloads whose files were not given are left alone, such as {} from {origin}",
            workload.id
        );
    }
}
