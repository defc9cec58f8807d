//! Works out the command line and the environment of an instance.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use secrecy::ExposeSecret;
use wakeline_model::{Program, Run, Start, WorkloadId};
use wakeline_platform::environment::{self, with_port};
use wakeline_platform::{LaunchEnv, shell};

use crate::cgroup::Limit;
use crate::protocol::{InstanceTag, Launch};
use crate::user::Account;

pub(crate) type Environment = BTreeMap<OsString, OsString>;

/// Returns Wakeline's own environment, less its settings. `PATH` ends with the folder of this
/// program, so that `wakeline sample` is found wherever it was built.
pub(crate) fn inherited_env() -> Environment {
    let is_setting = |name: &OsString| {
        // A server such as gunicorn would take systemd's variables to be meant for it.
        name.as_encoded_bytes().starts_with(b"WAKELINE_")
            || name == "NOTIFY_SOCKET"
            || name == "LISTEN_FDNAMES"
    };
    let mut env: Environment = std::env::vars_os().filter(|(name, _)| !is_setting(name)).collect();
    if let Some(folder) = std::env::current_exe().ok().as_deref().and_then(Path::parent) {
        let path =
            env.entry("PATH".into()).or_insert_with(|| "/usr/local/bin:/usr/bin:/bin".into());
        path.push(":");
        path.push(folder);
    }
    env
}

/// Returns all that a shim needs to run an instance.
pub(crate) fn build(
    workload: &WorkloadId,
    start: Start,
    port: u16,
    inherited_env: &Environment,
    launch_env: &LaunchEnv,
    open_files: Option<u64>,
) -> Result<Launch, String> {
    let mut env = inherited_env.clone();
    let account = start.run.user.as_deref().map(Account::find).transpose()?;
    if let Some(Account { login, .. }) = &account {
        let (name, home) = login.clone().unwrap_or((String::new(), "/".into()));
        env.insert("HOME".into(), home.into());
        env.extend(["USER", "LOGNAME"].map(|key| (key.into(), name.clone().into())));
    }
    for (name, value) in environment::variables(&start, launch_env, port)? {
        env.insert(name.into(), OsString::from_vec(value));
    }
    let Start { id, revision, run, trigger } = start;
    env.insert(environment::INSTANCE_ID.into(), id.to_string().into());
    env.insert("PWD".into(), run.dir.clone().into());
    let cgroup_name = format!("wakeline-{}-{port}-{id}", workload.name);
    let secrets = launch_env.secrets.iter();
    Ok(Launch {
        tag: InstanceTag { workload: workload.clone(), id, revision, trigger, port },
        argv: argv(&run, port),
        dir: run.dir.clone(),
        env: env.into_iter().collect(),
        secrets: secrets
            .map(|(name, value)| (name.clone(), value.expose_secret().to_vec()))
            .collect(),
        stop_signal: run.stop_signal.unwrap_or_default(),
        is_led_by_idle_shell: matches!(&run.program, Some(Program::Shell(line)) if shell::only_waits(line)),
        stop_timeout: run.stop_timeout,
        open_files,
        credentials: account.and_then(|account| account.credentials),
        cgroups: Limit::all_of(&run).flat_map(|limit| limit.cgroup(&cgroup_name)).collect(),
    })
}

fn argv(run: &Run, port: u16) -> Vec<String> {
    match &run.program {
        Some(Program::Command(words)) => {
            words.iter().chain(&run.args).map(|word| with_port(word, port)).collect()
        }
        Some(Program::Shell(line)) => {
            let mut argv = shell::argv(line);
            // The workload's own PATH may not lead to a shell.
            argv[0] = "/bin/sh".into();
            argv
        }
        None => Vec::new(),
    }
}
