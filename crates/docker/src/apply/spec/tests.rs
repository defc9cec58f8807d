//! Tests of the request that creates a container.

use std::num::{NonZeroU32, NonZeroU64};

use wakeline_model::{InstanceId, RevisionNumber, Run};

use super::*;
use crate::fixtures::{OWNER, service};

struct Inputs {
    workload: Workload,
    start: Start,
    launch_env: LaunchEnv,
}

impl Inputs {
    fn new(run: Run) -> Self {
        let workload = service(run);
        let id: InstanceId = serde_json::from_value(json!(7)).unwrap();
        let start =
            Start { id, revision: RevisionNumber(2), run: workload.run.clone(), trigger: None };
        Self { workload, start, launch_env: LaunchEnv::default() }
    }

    fn with_secret(mut self, name: &str, value: &[u8]) -> Self {
        self.launch_env.secrets.insert(name.parse().unwrap(), value.to_vec().into());
        self
    }

    fn builder(&self) -> SpecBuilder<'_> {
        let Self { workload, start, launch_env } = self;
        SpecBuilder { owner: OWNER, workload, start, launch_env, slot: 1 }
    }

    fn request(&self, image_config: Value) -> Result<Value, EngineError> {
        let config = serde_json::from_value(image_config).unwrap();
        let volumes = [("/data".into(), "data".into()), ("/tmp".into(), "temporary".into())].into();
        self.builder().create_request("shop:1", &config, 99, &volumes)
    }

    fn archived_paths(&self) -> Vec<String> {
        let bytes = self.builder().secrets_archive().unwrap().unwrap();
        let mut archive = tar::Archive::new(&bytes[..]);
        let entries = archive.entries().unwrap();
        entries.map(|entry| entry.unwrap().path().unwrap().display().to_string()).collect()
    }
}

fn listening() -> Run {
    Run { ready: Some("/ready".into()), ..Run::default() }
}

#[test]
fn the_request_has_the_command_the_limits_and_the_stored_label() {
    let inputs = Inputs::new(Run {
        program: Some(Program::Command(vec!["serve".into()])),
        args: vec!["--port=$PORT".into()],
        read_only: true,
        millicores: NonZeroU32::new(500),
        memory_bytes: NonZeroU64::new(1024),
        stop_timeout: Duration::from_millis(1500),
        ..listening()
    });
    let tag = r#"{"id":7,"kind":"service","owner":"0a1b","port":80,"recipe":99,"revision":2,"slot":1,"trigger":null,"workload":{"name":"shop","namespace":"default"}}"#;
    let expected = json!({
        "Image": "shop:1", "Entrypoint": ["serve"], "Cmd": ["--port=80"], "User": null,
        "Env": ["PORT=80", "WAKELINE_INSTANCE_ID=7"],
        "Labels": {"io.wakeline.tag": tag, "io.wakeline.workload": "shop"},
        "StopSignal": null, "StopTimeout": 2, "Volumes": {}, "ExposedPorts": {"80/tcp": {}},
        "HostConfig": {
            "Init": true, "NetworkMode": "wakeline", "ReadonlyRootfs": true,
            "Mounts": [{
                "Type": "volume", "Source": "data", "Target": "/data",
                "VolumeOptions": {"Labels": {"io.wakeline.workload": "shop"}},
            }],
            "PortBindings": {"80/tcp": [{"HostIp": "127.0.0.1", "HostPort": ""}]},
            "Tmpfs": {"/tmp": "exec,mode=1777"},
            "NanoCpus": 500_000_000, "Memory": 1024, "MemorySwap": 1024,
        },
        "NetworkingConfig": {"EndpointsConfig": {"wakeline": {"Aliases": ["shop.default.wakeline-0a1b"]}}},
    });
    assert_eq!(inputs.request(json!({"ExposedPorts": {"80/tcp": {}}})), Ok(expected));
}

#[test]
fn an_images_own_entry_point_stays_process_one() {
    let inputs = Inputs::new(Run::default());
    let has_init = |config| inputs.request(config).unwrap()["HostConfig"]["Init"].take();
    assert_eq!(has_init(json!({"Entrypoint": ["/init"]})), false);
    assert_eq!(has_init(json!({"Entrypoint": null})), true);
}

#[test]
fn several_exposed_ports_are_an_error_only_for_a_workload_that_listens() {
    let config = json!({"ExposedPorts": {"80/tcp": {}, "443/tcp": {}}});
    let error =
        EngineError::permanent("its image exposes the ports [80, 443]; choose one with run.port");
    assert_eq!(Inputs::new(listening()).request(config.clone()), Err(error));
    let worker = Inputs::new(Run::default()).request(config).unwrap();
    assert_eq!(worker["HostConfig"]["PortBindings"], json!({}));
}

#[test]
fn only_the_listed_secrets_become_files_and_a_read_only_container_gets_a_volume_for_them() {
    let inputs = |read_only| {
        let run = Run { secrets: vec!["key".parse().unwrap()], read_only, ..Run::default() };
        Inputs::new(run).with_secret("key", b"a").with_secret("only-a-variable", b"b")
    };
    assert_eq!(inputs(false).builder().archive_root(), "/");
    assert_eq!(inputs(false).archived_paths(), ["run/secrets/key"]);
    assert_eq!(inputs(true).builder().archive_root(), "/run/secrets");
    assert_eq!(inputs(true).archived_paths(), ["key"]);
    assert_eq!(inputs(true).request(json!({})).unwrap()["Volumes"], json!({"/run/secrets": {}}));
}

#[test]
fn the_digest_changes_with_a_secret_and_not_with_the_instance() {
    let inputs = |value| Inputs::new(Run::default()).with_secret("key", value);
    let original = inputs(b"old").builder().digest().unwrap();
    assert_ne!(inputs(b"new").builder().digest().unwrap(), original);
    let mut next_instance = inputs(b"old");
    next_instance.start.id = InstanceId::default();
    assert_eq!(next_instance.builder().digest().unwrap(), original);
}
