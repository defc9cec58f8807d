//! The engine's record of each instance, kept current by a connection to its shim.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, ErrorKind};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use wakeline_model::{Exit, Instance, InstanceId, Kind, Phase, Termination, Workload, WorkloadId};
use wakeline_platform::Notifier;

use crate::folder::Folder;
use crate::orphans::{ShimDeath, finalize};
use crate::ports::Port;
use crate::protocol::{self, InstanceTag, ShimCommand, ShimStatus};

/// The longest that `up` waits for a shim that it finds, before it goes by the shim's file.
const FIRST_STATUS_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Registry {
    workloads: Mutex<HashMap<WorkloadId, WorkloadEntry>>,
}

#[derive(Default)]
struct WorkloadEntry {
    notifier: Option<Notifier>,
    is_service: bool,
    instances: BTreeMap<InstanceId, InstanceRecord>,
}

struct InstanceRecord {
    tag: InstanceTag,
    folder: Folder,
    /// This is `None` until the shim has launched the process.
    status: Option<ShimStatus>,
    /// This is `None` once the shim has gone.
    commands: Option<Arc<tokio::sync::Mutex<OwnedWriteHalf>>>,
}

struct ShimConnection {
    statuses: Lines<BufReader<OwnedReadHalf>>,
    commands: OwnedWriteHalf,
}

impl Registry {
    /// Tracks an instance whose shim has just been sent its launch.
    pub(crate) fn attach(
        self: &Arc<Self>,
        tag: InstanceTag,
        folder: Folder,
        socket: UnixStream,
        port: Port,
    ) {
        self.track(tag, folder, None, ShimConnection::new(socket), Some(port));
    }

    /// Tracks an instance that an earlier Wakeline left in `folder`.
    pub(crate) async fn reattach(self: &Arc<Self>, folder: Folder) -> io::Result<()> {
        let mut connection = match folder.connect() {
            Ok(socket) => Some(ShimConnection::new(socket)),
            // Only these mean that the shim is dead. Any other error must not cost an instance.
            Err(error)
                if matches!(error.kind(), ErrorKind::ConnectionRefused | ErrorKind::NotFound) =>
            {
                None
            }
            Err(error) => return Err(error),
        };
        let mut status = None;
        if let Some(connection) = &mut connection {
            let first = protocol::receive::<ShimStatus>(&mut connection.statuses);
            status = tokio::time::timeout(FIRST_STATUS_TIMEOUT, first).await.ok().flatten();
        }
        let Some(status) = status.or_else(|| folder.read_status()) else {
            // This shim was never sent anything to run.
            return folder.remove();
        };
        let tag = status.tag.clone();
        if let Some(connection) = connection {
            let port = Port::reclaim(tag.port).ok();
            self.track(tag, folder, Some(status), connection, port);
        } else {
            let status = Some(finalize(&tag, &folder, Some(status), ShimDeath::Earlier).await);
            self.insert(InstanceRecord { tag, folder, status, commands: None });
        }
        Ok(())
    }

    pub(crate) fn watch(&self, workload: &Workload, notifier: Notifier) {
        let mut workloads = self.workloads.lock();
        let entry = workloads.entry(workload.id.clone()).or_default();
        entry.notifier = Some(notifier);
        entry.is_service = workload.kind == Kind::Service;
    }

    /// Returns the workloads that have instances, ended ones included.
    pub(crate) fn workloads(&self) -> Vec<WorkloadId> {
        let workloads = self.workloads.lock();
        let with_instances = workloads.iter().filter(|(_, entry)| !entry.instances.is_empty());
        with_instances.map(|(id, _)| id.clone()).collect()
    }

    pub(crate) fn contains(&self, workload: &WorkloadId, id: InstanceId) -> bool {
        self.workloads.lock().get(workload).is_some_and(|entry| entry.instances.contains_key(&id))
    }

    pub(crate) fn instances(&self, workload: &WorkloadId) -> Vec<Instance> {
        let workloads = self.workloads.lock();
        let Some(entry) = workloads.get(workload) else { return Vec::new() };
        entry.instances.values().map(|record| record.to_instance(entry.is_service)).collect()
    }

    pub(crate) fn folders(&self, workload: &WorkloadId) -> Vec<(InstanceId, Folder)> {
        self.filter_map(workload, |record| Some((record.tag.id, record.folder.clone())))
    }

    /// Returns the process id of the shim of each instance that is running.
    pub(crate) fn shim_pids(&self, workload: &WorkloadId) -> Vec<(InstanceId, u32)> {
        self.filter_map(workload, |record| {
            let status = record.status.as_ref().filter(|status| !status.has_ended())?;
            Some((record.tag.id, status.shim_pid))
        })
    }

    /// Sends a command to an instance's shim, if that is still there.
    pub(crate) async fn send(&self, workload: &WorkloadId, id: InstanceId, command: ShimCommand) {
        let commands = self
            .workloads
            .lock()
            .get(workload)
            .and_then(|entry| entry.instances.get(&id)?.commands.clone());
        if let Some(commands) = commands {
            // If this fails the shim has gone, and its end is about to be recorded.
            let _ = protocol::send(&mut *commands.lock().await, &command).await;
        }
    }

    /// Forgets an instance, and returns its folder.
    pub(crate) fn remove_instance(&self, workload: &WorkloadId, id: InstanceId) -> Option<Folder> {
        let record = self.workloads.lock().get_mut(workload)?.instances.remove(&id)?;
        Some(record.folder)
    }

    /// Forgets a workload, and returns the folders of its instances.
    pub(crate) fn remove_workload(&self, workload: &WorkloadId) -> Vec<Folder> {
        let entry = self.workloads.lock().remove(workload).unwrap_or_default();
        entry.instances.into_values().map(|record| record.folder).collect()
    }

    /// Records an instance, and spawns the task that reads its shim's statuses until it ends.
    fn track(
        self: &Arc<Self>,
        tag: InstanceTag,
        folder: Folder,
        mut status: Option<ShimStatus>,
        ShimConnection { mut statuses, commands }: ShimConnection,
        port: Option<Port>,
    ) {
        self.insert(InstanceRecord {
            tag: tag.clone(),
            folder: folder.clone(),
            status: status.clone(),
            commands: Some(Arc::new(commands.into())),
        });
        let registry = Arc::clone(self);
        tokio::spawn(async move {
            while !status.as_ref().is_some_and(ShimStatus::has_ended)
                && let Some(received) = protocol::receive::<ShimStatus>(&mut statuses).await
            {
                if !received.has_ended() {
                    registry.update(received.clone());
                }
                status = Some(received);
            }
            let status = finalize(&tag, &folder, status, ShimDeath::JustNow).await;
            // The port is freed before the end is reported, since a replacement may need the same
            // one.
            drop(port);
            registry.update(status);
        });
    }

    fn insert(&self, record: InstanceRecord) {
        let mut workloads = self.workloads.lock();
        let entry = workloads.entry(record.tag.workload.clone()).or_default();
        entry.instances.insert(record.tag.id, record);
    }

    fn update(&self, status: ShimStatus) {
        let mut workloads = self.workloads.lock();
        let Some(entry) = workloads.get_mut(&status.tag.workload) else { return };
        if let Some(record) = entry.instances.get_mut(&status.tag.id) {
            if status.has_ended() {
                record.commands = None;
            }
            record.status = Some(status);
        }
        if let Some(notifier) = &entry.notifier {
            notifier.notify_one();
        }
    }

    fn filter_map<T>(
        &self,
        workload: &WorkloadId,
        f: impl FnMut(&InstanceRecord) -> Option<T>,
    ) -> Vec<T> {
        match self.workloads.lock().get(workload) {
            Some(entry) => entry.instances.values().filter_map(f).collect(),
            None => Vec::new(),
        }
    }
}

impl InstanceRecord {
    fn to_instance(&self, is_service: bool) -> Instance {
        let mut phase = self.status.as_ref().map_or(Phase::Live, |status| status.phase.clone());
        if let Phase::Ended(Termination { exit: exit @ Exit::Code(0), stopped: false, .. }) =
            &mut phase
            && is_service
            && self.status.as_ref().is_some_and(|status| status.has_left_processes)
        {
            *exit = Exit::Backgrounded;
        }
        Instance {
            id: self.tag.id,
            revision: self.tag.revision,
            trigger: self.tag.trigger.clone(),
            address: Some((Ipv4Addr::LOCALHOST, self.tag.port).into()),
            is_forwarded: false,
            is_unhealthy: false,
            check: None,
            launched: self.status.as_ref().map(|status| status.launched),
            phase,
        }
    }
}

impl ShimConnection {
    fn new(socket: UnixStream) -> Self {
        let (statuses, commands) = socket.into_split();
        Self { statuses: BufReader::new(statuses).lines(), commands }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn an_instance_whose_shim_died_is_lost_and_a_folder_without_one_is_removed() {
        let root = tempfile::tempdir().unwrap();
        let [used, unused] = [(); 2].map(|()| Folder::create(root.path()).unwrap());
        let workload = json!({"namespace": "default", "name": "shop"});
        let tag =
            json!({"workload": workload, "id": 7, "revision": 2, "trigger": null, "port": 20000});
        let stored =
            json!({"tag": tag, "launched": 5, "shim": 10, "leader": null, "phase": "stopping"});
        std::fs::write(used.0.join("record.json"), stored.to_string()).unwrap();
        used.write_secrets(&[("key".parse().unwrap(), b"secret".to_vec())], None).unwrap();

        let registry = Arc::new(Registry::default());
        registry.reattach(used.clone()).await.unwrap();
        registry.reattach(unused.clone()).await.unwrap();

        let phase = registry.instances(&registry.workloads()[0]).remove(0).phase;
        assert!(
            matches!(phase, Phase::Ended(Termination { exit: Exit::Lost, stopped: true, .. })),
            "{phase:?}"
        );
        assert_eq!(used.read_status().unwrap().phase, phase);
        assert!(!used.secrets_dir().exists());
        assert!(!unused.0.exists());
    }
}
