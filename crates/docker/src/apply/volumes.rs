//! The volumes of Wakeline's own containers. Wakeline never removes one that may hold an app's
//! data.
//!
//! Those of `run.volumes` are shared by all instances. A folder that only the image declares is
//! kept too, but the app may not bear sharing it. So each instance that runs at the same time has a
//! *slot*, with volumes of its own, and the next instance takes them over. One copy always has slot
//! 0.

use std::collections::BTreeMap;

use wakeline_model::{InstanceId, Run, Volume, Workload, WorkloadId};
use wakeline_platform::EngineError;
use wakeline_platform::environment::volume_name;

use crate::cache::Cache;
use crate::client::Config;

/// Checks that an instance may start beside another. If a workload has one instance and data in a
/// folder of its image, a surge would start the successor with that folder empty. A function keeps
/// no state, so it may surge.
pub(super) fn check_surge(
    workload: &Workload,
    run: &Run,
    image: &Config,
) -> Result<(), EngineError> {
    let is_surge = workload.scale.max == 1 && workload.rollout.surge > 0;
    if !is_surge || workload.function.is_some() {
        return Ok(());
    }
    for path in image.volumes.keys() {
        let is_shared = run.volumes.iter().any(|volume| volume.path == Volume::at(path).path);
        if !is_shared {
            return Err(EngineError::permanent(format!(
                "its image keeps data in {path}, which the old instance has; set rollout.surge to 0, or share it by run.volumes"
            )));
        }
    }
    Ok(())
}

/// Gives an instance the lowest slot that no other has.
pub(super) fn assign_slot(cache: &mut Cache, workload: &WorkloadId, id: InstanceId) -> Option<u32> {
    let instances = &mut cache.workloads.get_mut(workload)?.instances;
    let others = instances.iter().filter(|(other, record)| **other != id && !record.has_ended());
    let taken: Vec<_> = others.filter_map(|(_, record)| record.slot).collect();
    let slot = (0..).find(|slot| !taken.contains(slot));
    instances.get_mut(&id)?.slot = slot;
    slot
}

/// Returns the name of the volume for each folder of a new container.
pub(super) fn names_by_path(
    cache: &Cache,
    owner: &str,
    workload: &WorkloadId,
    run: &Run,
    image: &Config,
    slot: u32,
) -> BTreeMap<String, String> {
    let name_of = |volume: &Volume, slot: u32| {
        // The data may be in a volume that Docker has named, or under a name that is no longer
        // written.
        if volume.name.is_none()
            && slot == 0
            && let Some(name) = mounted_in_first_slot(cache, workload, &volume.path)
        {
            return name;
        }
        let WorkloadId { namespace, name } = workload;
        let suffix = if slot == 0 { String::new() } else { format!("_{slot}") };
        format!("wakeline_{owner}_{namespace}_{name}_{}{suffix}", volume_name(volume))
    };
    let mut names = BTreeMap::new();
    for volume in image.volumes.keys().map(|path| Volume::at(path)) {
        names.insert(volume.path.clone(), name_of(&volume, slot));
    }
    for volume in &run.volumes {
        names.insert(volume.path.clone(), name_of(volume, 0));
    }
    names
}

/// Returns the volume that the newest container of slot 0 has at `path`.
fn mounted_in_first_slot(cache: &Cache, workload: &WorkloadId, path: &str) -> Option<String> {
    let newest = cache
        .containers_of(workload)
        .filter(|container| container.tag.as_ref().is_some_and(|tag| tag.slot == 0))
        .max_by_key(|container| container.created)?;
    newest.mounts.iter().find(|mount| mount.destination == path)?.name.clone()
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use wakeline_model::Kind;

    use super::*;
    use crate::fixtures::{OWNER, cache_for, container, shop, store, tagged, with_image};

    fn image() -> Config {
        serde_json::from_value(json!({"Volumes": {"/data": {}}})).unwrap()
    }

    #[test]
    fn the_first_slot_keeps_its_volume_and_another_slot_shares_only_those_of_run() {
        let mut cache = cache_for(with_image());
        let mounts = json!([{"Name": "named-by-docker", "Destination": "/data"}]);
        let config = tagged(OWNER, 7, Kind::Service);
        store(&mut cache, container("old", json!({"Config": config, "Mounts": mounts})));
        let files = Volume { name: Some("files".parse().unwrap()), ..Volume::at("/files") };
        let run = Run { volumes: [files].into(), ..Run::default() };

        let [first, second] =
            [0, 1].map(|slot| names_by_path(&cache, OWNER, &shop(), &run, &image(), slot));
        assert_eq!(first["/data"], "named-by-docker");
        let data = volume_name(&Volume::at("/data"));
        assert_eq!(second["/data"], format!("wakeline_0a1b_default_shop_{data}_1"));
        assert_eq!([&first["/files"], &second["/files"]], ["wakeline_0a1b_default_shop_files"; 2]);
    }

    #[test]
    fn a_single_instance_may_surge_only_if_its_data_is_shared() {
        let mut workload = with_image();
        workload.rollout.surge = 1;
        let error = check_surge(&workload, &Run::default(), &image()).unwrap_err();
        assert!(error.message.starts_with("its image keeps data in /data"), "{error}");
        let shared = Run { volumes: [Volume::at("/data")].into(), ..Run::default() };
        assert_eq!(check_surge(&workload, &shared, &image()), Ok(()));
    }
}
