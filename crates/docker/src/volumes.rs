//! The volumes of Wakeline's own containers. Wakeline never removes one that may hold an app's data.
//!
//! Those of `run.volumes` are shared by all instances. A folder that only the image declares is kept
//! too, but the app may not bear sharing it. So each instance that runs at the same time has a *slot*,
//! with volumes of its own, and the next instance takes them over. One copy always has slot 0.

use std::collections::BTreeMap;

use wakeline_model::{InstanceId, Run, Volume, Workload, WorkloadId};
use wakeline_platform::EngineError;
use wakeline_platform::environment::volume_name;

use crate::cache::Cache;
use crate::container::Config;

/// For an instance beside another. If that is the only one, its successor would begin with empty
/// folders. A function keeps no state, so it may.
pub(crate) fn check_surge(
    workload: &Workload,
    run: &Run,
    image: &Config,
) -> Result<(), EngineError> {
    let is_written =
        |path: &String| run.volumes.iter().any(|volume| volume.path == Volume::at(path).path);
    let is_surge =
        workload.scale.max == 1 && workload.rollout.surge > 0 && workload.function.is_none();
    match image.volumes.keys().find(|path| is_surge && !is_written(path)) {
        Some(path) => Err(EngineError::permanent(format!(
            "its image keeps data in {path}, which the old instance has; set rollout.surge to 0, or share it by run.volumes"
        ))),
        None => Ok(()),
    }
}

impl Cache {
    /// Gives an instance the lowest slot that no other has.
    pub(crate) fn take_slot(&mut self, workload: &WorkloadId, id: InstanceId) -> Option<u32> {
        let lives = &mut self.groups.get_mut(workload)?.lives;
        let others = lives.iter().filter(|(other, life)| **other != id && !life.has_ended());
        let taken: Vec<_> = others.filter_map(|(_, life)| life.slot).collect();
        let slot = (0..).find(|slot| !taken.contains(slot));
        lives.get_mut(&id)?.slot = slot;
        slot
    }

    /// The name of the volume for each folder of a new container.
    pub(crate) fn volumes(
        &self,
        owner: &str,
        id: &WorkloadId,
        run: &Run,
        image: &Config,
        slot: u32,
    ) -> BTreeMap<String, String> {
        let name = |volume: &Volume, slot| {
            let suffix = if slot == 0 { String::new() } else { format!("_{slot}") };
            format!("wakeline_{owner}_{}_{}_{}{suffix}", id.namespace, id.name, volume_name(volume))
        };
        // The data may be in a volume that Docker has named, or under a name that is no longer written.
        let in_use = |volume: &Volume| {
            let first = self
                .members(id)
                .filter(|container| container.tag.as_ref().is_some_and(|tag| tag.slot == 0));
            let mut mounts = first.max_by_key(|container| container.created)?.mounts.iter();
            mounts.find(|mount| mount.destination == volume.path)?.name.clone()
        };
        let choose = |volume: &Volume, slot| {
            let inherited = in_use(volume).filter(|_| volume.name.is_none() && slot == 0);
            (volume.path.clone(), inherited.unwrap_or_else(|| name(volume, slot)))
        };
        let declared = image.volumes.keys().map(|path| choose(&Volume::at(path), slot));
        declared.chain(run.volumes.iter().map(|volume| choose(volume, 0))).collect()
    }
}
