//! Keeps track of the shims, and answers for them.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use secrecy::SecretString;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use wakeline_model::{
    Action, Definition, Diagnostic, Exit, Instance, InstanceId, Observed, Phase, Run, Start,
    Termination, Usage, Workload, WorkloadId,
};
use wakeline_platform::{Engine, EngineError, LaunchEnv, LogLine, Notifier, clock, environment};

use crate::folder::Folder;
use crate::launch::{self, Environment, Shim};
use crate::protocol::{self, InstanceTag, ShimCommand, ShimStatus};
use crate::tree::Table;
use crate::{Port, log, validate};

/// Workloads that are measured within this time of each other share one scan of the processes.
const TABLE_LIFE: Duration = Duration::from_millis(50);
/// How long `up` waits for a shim that it finds, before it goes by the shim's file.
const GREETING_TIMEOUT: Duration = Duration::from_secs(2);
const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);
const LOG_LINES_AHEAD: usize = 256;

pub struct ProcessEngine {
    me: Weak<Self>,
    root: PathBuf,
    inherited: Environment,
    open_files: Option<u64>,
    workloads: Mutex<HashMap<WorkloadId, WorkloadEntry>>,
    /// A shim that has loaded already, which takes that time off the next wake.
    spare: Mutex<Option<Shim>>,
    table: tokio::sync::Mutex<Option<(Instant, Table)>>,
}

#[derive(Default)]
struct WorkloadEntry {
    notifier: Option<Notifier>,
    processes: BTreeMap<InstanceId, Process>,
}

struct Process {
    tag: InstanceTag,
    folder: Folder,
    /// `None` until the shim has launched it.
    record: Option<ShimStatus>,
    /// `None` once the shim has gone.
    orders: Option<Arc<tokio::sync::Mutex<OwnedWriteHalf>>>,
}

impl Process {
    fn instance(&self) -> Instance {
        Instance {
            id: self.tag.id,
            revision: self.tag.revision,
            trigger: self.tag.trigger.clone(),
            address: Some((Ipv4Addr::LOCALHOST, self.tag.port).into()),
            is_forwarded: false,
            is_unhealthy: false,
            check: None,
            launched: self.record.as_ref().map(|record| record.launched),
            phase: self.record.as_ref().map_or(Phase::Live, |record| record.phase.clone()),
        }
    }
}

type Link = (Lines<BufReader<OwnedReadHalf>>, OwnedWriteHalf);

fn link(socket: UnixStream) -> Link {
    let (reports, orders) = socket.into_split();
    (BufReader::new(reports).lines(), orders)
}

impl ProcessEngine {
    /// Takes back the instances that have folders in `root`. New ones get `open_files` as their
    /// soft limit, since a program that uses `select` breaks under a high one.
    ///
    /// The running program must call [`crate::shim::run`] when given [`crate::shim::VERB`].
    pub async fn open(root: &Path, open_files: Option<u64>) -> io::Result<Arc<Self>> {
        std::fs::create_dir_all(root)?;
        let root = std::path::absolute(root)?;
        let folders: Vec<_> = std::fs::read_dir(&root)?.collect::<io::Result<_>>()?;
        let engine = Arc::new_cyclic(|me| Self {
            me: Weak::clone(me),
            root,
            inherited: launch::inherited(),
            open_files,
            workloads: Mutex::default(),
            spare: Mutex::default(),
            table: tokio::sync::Mutex::default(),
        });
        for entry in folders.iter().filter(|entry| entry.path().is_dir()) {
            engine.reattach(Folder(entry.path())).await?;
        }
        engine.prepare_spare();
        Ok(engine)
    }

    async fn reattach(self: &Arc<Self>, folder: Folder) -> io::Result<()> {
        let mut link = match folder.connect() {
            Ok(socket) => Some(link(socket)),
            // Only these mean that the shim is dead. Any other error must not cost an instance.
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::ConnectionRefused | io::ErrorKind::NotFound
                ) =>
            {
                None
            }
            Err(error) => return Err(error),
        };
        let greeting = async { protocol::receive::<ShimStatus>(&mut link.as_mut()?.0).await };
        let greeting = tokio::time::timeout(GREETING_TIMEOUT, greeting).await.ok().flatten();
        match greeting.or_else(|| folder.read_record()) {
            Some(record) => {
                let port = link.as_ref().and_then(|_| Port::reclaim(record.tag.port).ok());
                self.track(record.tag.clone(), folder, Some(record), link, port);
                Ok(())
            }
            // A shim that was never told what to run.
            None => folder.remove(),
        }
    }

    fn track(
        self: &Arc<Self>,
        tag: InstanceTag,
        folder: Folder,
        mut record: Option<ShimStatus>,
        link: Option<Link>,
        port: Option<Port>,
    ) {
        if link.is_none() {
            record = Some(finalize(&tag, &folder, record));
        }
        let (reports, orders) = link.unzip();
        let orders = orders.map(|orders| Arc::new(orders.into()));
        let process =
            Process { tag: tag.clone(), folder: folder.clone(), record: record.clone(), orders };
        self.workloads
            .lock()
            .entry(tag.workload.clone())
            .or_default()
            .processes
            .insert(tag.id, process);

        let (Some(mut reports), engine) = (reports, Arc::clone(self)) else { return };
        tokio::spawn(async move {
            while !record.as_ref().is_some_and(has_ended) {
                match protocol::receive::<ShimStatus>(&mut reports).await {
                    Some(heard) if has_ended(&heard) => record = Some(heard),
                    Some(heard) => engine.update(record.insert(heard).clone()),
                    None => break,
                }
            }
            // A replacement may need the same port.
            drop(port);
            engine.update(finalize(&tag, &folder, record));
        });
    }

    fn update(&self, record: ShimStatus) {
        let mut workloads = self.workloads.lock();
        let Some(group) = workloads.get_mut(&record.tag.workload) else { return };
        if let Some(process) = group.processes.get_mut(&record.tag.id) {
            process.orders.take_if(|_| has_ended(&record));
            process.record = Some(record);
        }
        group.notifier.iter().for_each(|notifier| notifier.notify_one());
    }

    fn inspect<T>(&self, workload: &WorkloadId, view: impl FnMut(&Process) -> Option<T>) -> Vec<T> {
        let workloads = self.workloads.lock();
        workloads
            .get(workload)
            .iter()
            .flat_map(|group| group.processes.values())
            .filter_map(view)
            .collect()
    }

    /// Waits a little first, so as not to compete with the instance that has just been launched.
    fn prepare_spare(self: &Arc<Self>) {
        let engine = Arc::clone(self);
        tokio::spawn(async move {
            tokio::time::sleep(Duration::from_millis(100)).await;
            let mut spare = engine.spare.lock();
            if spare.is_none() {
                // If it fails, so will the next start, which has somewhere to say why.
                *spare = Shim::spawn(&engine.root).ok();
            }
        });
    }

    async fn start(
        self: Arc<Self>,
        workload: &WorkloadId,
        start: Start,
        launch_env: LaunchEnv,
    ) -> Result<(), String> {
        if !self.inspect(workload, |process| (process.tag.id == start.id).then_some(())).is_empty()
        {
            self.tell(workload, start.id, ShimCommand::Thaw).await;
            return Ok(());
        }
        let port = match validate::fixed_port(&start.run) {
            Some(number) => Port::exactly(number.get()).map_err(|error| match error.kind() {
                io::ErrorKind::AddrInUse => format!("port {number} is in use"),
                _ => format!("cannot use port {number}: {error}"),
            }),
            None => Port::free().map_err(|error| format!("no free port: {error}")),
        }?;
        let launch = launch::describe(
            workload,
            start,
            port.number,
            &self.inherited,
            &launch_env,
            self.open_files,
        )?;
        let tag = launch.tag.clone();
        let order = ShimCommand::Launch(Box::new(launch));

        let shim = self
            .hand_over(&order)
            .await
            .map_err(|error| format!("cannot start its shim: {error}"))?;
        self.track(tag, shim.folder, None, Some(link(shim.socket)), Some(port));
        self.prepare_spare();
        Ok(())
    }

    async fn tell(&self, workload: &WorkloadId, id: InstanceId, order: ShimCommand) {
        for orders in self
            .inspect(workload, |process| process.orders.clone().filter(|_| process.tag.id == id))
        {
            // If this fails the shim has gone, and its end is about to be seen.
            let _ = protocol::send(&mut *orders.lock().await, &order).await;
        }
    }

    async fn hand_over(&self, order: &ShimCommand) -> io::Result<Shim> {
        let spare = self.spare.lock().take();
        if let Some(mut shim) = spare {
            if protocol::send(&mut shim.socket, order).await.is_ok() {
                return Ok(shim);
            }
            shim.folder.remove()?;
        }
        let root = self.root.clone();
        let mut shim = spawn_blocking(move || Shim::spawn(&root)).await??;
        protocol::send(&mut shim.socket, order).await?;
        Ok(shim)
    }
}

fn has_ended(record: &ShimStatus) -> bool {
    matches!(record.phase, Phase::Ended(_))
}

/// The last word on an instance whose shim has gone. If the shim was killed, nobody would log or
/// reap what it left, so that goes too.
fn finalize(tag: &InstanceTag, folder: &Folder, heard: Option<ShimStatus>) -> ShimStatus {
    let known = heard.clone().filter(has_ended).or_else(|| folder.read_record()).or(heard);
    let now = clock::wall();
    let mut record = known.unwrap_or_else(|| ShimStatus {
        tag: tag.clone(),
        launched: now,
        shim: 0,
        leader: None,
        phase: Phase::Live,
    });
    if !has_ended(&record) {
        record.leader.iter().for_each(|leader| leader.kill_tree());
        record.phase = Phase::Ended(Termination {
            at: now,
            exit: Exit::Lost,
            stopped: record.phase == Phase::Stopping,
        });
        folder.remove_secrets();
        // If this fails, the next start comes to the same conclusion.
        let _ = folder.write_record(&record);
    }
    record
}

async fn remove_folders(
    processes: impl IntoIterator<Item = Process> + Send + 'static,
) -> Result<(), EngineError> {
    let removed =
        spawn_blocking(|| processes.into_iter().try_for_each(|process| process.folder.remove()))
            .await;
    removed
        .unwrap_or_else(|error| Err(error.into()))
        .map_err(|error| EngineError::permanent(format!("cannot remove a log: {error}")))
}

#[async_trait]
impl Engine for ProcessEngine {
    fn validate(&self, workload: &Workload) -> Vec<Diagnostic> {
        validate::diagnostics(workload)
    }

    fn workloads(&self) -> Vec<WorkloadId> {
        let workloads = self.workloads.lock();
        workloads
            .iter()
            .filter(|(_, group)| !group.processes.is_empty())
            .map(|(id, _)| id.clone())
            .collect()
    }

    fn watch(&self, definition: &Definition, notifier: Notifier) {
        self.workloads.lock().entry(definition.workload.id.clone()).or_default().notifier =
            Some(notifier);
    }

    fn observe(&self, workload: &WorkloadId) -> Option<Observed> {
        Some(Observed {
            instances: self.inspect(workload, |process| Some(process.instance())),
            ..Observed::default()
        })
    }

    async fn apply(
        &self,
        workload: &WorkloadId,
        action: Action,
        launch_env: LaunchEnv,
    ) -> Result<(), EngineError> {
        match action {
            Action::Start(start) => {
                let engine =
                    self.me.upgrade().expect("a method is running, so the engine is alive");
                engine.start(workload, start, launch_env).await.map_err(EngineError::permanent)
            }
            Action::Freeze(id) => {
                self.tell(workload, id, ShimCommand::Freeze).await;
                Ok(())
            }
            Action::Stop(id) => {
                self.tell(workload, id, ShimCommand::Stop).await;
                Ok(())
            }
            Action::SetCount(_) | Action::Deploy(_) => Err(EngineError::keeps_no_count()),
            Action::Discard(id) => {
                let process = self
                    .workloads
                    .lock()
                    .get_mut(workload)
                    .and_then(|group| group.processes.remove(&id));
                remove_folders(process).await
            }
        }
    }

    async fn remove(&self, workload: &WorkloadId) -> Result<(), EngineError> {
        let group = self.workloads.lock().remove(workload).unwrap_or_default();
        remove_folders(group.processes.into_values()).await
    }

    async fn measure(
        &self,
        workload: &WorkloadId,
    ) -> Result<BTreeMap<InstanceId, Usage>, EngineError> {
        let mut cached = self.table.lock().await;
        let (_, table) = match cached.take().filter(|(read, _)| read.elapsed() < TABLE_LIFE) {
            Some(recent) => cached.insert(recent),
            None => {
                let table =
                    spawn_blocking(Table::read).await.unwrap_or_else(|error| Err(error.into()));
                let table = table.map_err(|error| {
                    EngineError::permanent(format!("cannot list processes: {error}"))
                })?;
                cached.insert((Instant::now(), table))
            }
        };
        let usage = |process: &Process| {
            let record = process.record.as_ref().filter(|record| !has_ended(record))?;
            Some((process.tag.id, table.usage_below(record.shim)?))
        };
        Ok(self.inspect(workload, usage).into_iter().collect())
    }

    async fn variable(&self, run: &Run, name: &str) -> Result<Option<SecretString>, EngineError> {
        let inherited = || {
            Some(
                self.inherited
                    .get(std::ffi::OsStr::new(name))?
                    .to_string_lossy()
                    .into_owned()
                    .into(),
            )
        };
        Ok(environment::variable(run, name).map_err(EngineError::permanent)?.or_else(inherited))
    }

    fn logs(&self, workload: &WorkloadId, follow: bool) -> mpsc::Receiver<LogLine> {
        let (sender, receiver) = mpsc::channel(LOG_LINES_AHEAD);
        let engine = Weak::clone(&self.me);
        let workload = workload.clone();
        tokio::spawn(async move {
            let mut readers = log::Readers::default();
            while let Some(engine) = engine.upgrade().filter(|_| !sender.is_closed()) {
                let folders = engine
                    .inspect(&workload, |process| Some((process.tag.id, process.folder.clone())));
                let Ok((lines, kept)) = spawn_blocking(|| (readers.read(folders), readers)).await
                else {
                    return;
                };
                readers = kept;
                for line in lines {
                    if sender.send(line).await.is_err() {
                        return;
                    }
                }
                if !follow {
                    return;
                }
                tokio::time::sleep(FOLLOW_INTERVAL).await;
            }
        });
        receiver
    }
}
