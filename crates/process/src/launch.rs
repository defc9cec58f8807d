//! Works out the command line and environment of an instance, and starts its shim.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use secrecy::ExposeSecret;
use tokio::net::UnixStream;
use tokio::process::Command;
use wakeline_model::{Program, Start, WorkloadId};
use wakeline_platform::environment::{self, with_port};
use wakeline_platform::{LaunchEnv, shell};

use crate::folder::Folder;
use crate::protocol::{InstanceTag, Launch};
use crate::shim;

pub(crate) type Environment = BTreeMap<OsString, OsString>;

/// A shim that has been started, and waits to be told what to run.
pub(crate) struct Shim {
    pub(crate) folder: Folder,
    pub(crate) socket: UnixStream,
}

impl Shim {
    /// The shim is handed its listening socket, so it can be spoken to before it has even loaded.
    pub(crate) fn spawn(instances: &Path) -> io::Result<Self> {
        let folder = Folder::create(instances)?;
        let start = || {
            let listener = OwnedFd::from(folder.listen()?);
            let socket = folder.connect()?;
            // tokio reaps a child that is dropped.
            Command::new(own_program()?)
                .arg0("wakeline")
                .arg(shim::VERB)
                .arg(&folder.0)
                .env_clear()
                .current_dir("/")
                .stdin(listener)
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()?;
            Ok(socket)
        };
        let socket = start().inspect_err(|_: &io::Error| drop(folder.remove()))?;
        Ok(Self { folder, socket })
    }
}

/// On Linux this stays valid when an upgrade replaces the file.
fn own_program() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}

/// Wakeline's own environment, less its settings. `PATH` ends with the folder of this program, so
/// that `wakeline sample` is found wherever it was built.
pub(crate) fn inherited() -> Environment {
    let ours = |name: &OsString| name.as_encoded_bytes().starts_with(b"WAKELINE_");
    let mut env: Environment = std::env::vars_os().filter(|(name, _)| !ours(name)).collect();
    if let Some(folder) = std::env::current_exe().ok().as_deref().and_then(Path::parent) {
        let path =
            env.entry("PATH".into()).or_insert_with(|| "/usr/local/bin:/usr/bin:/bin".into());
        path.push(":");
        path.push(folder);
    }
    env
}

pub(crate) fn describe(
    workload: &WorkloadId,
    start: Start,
    port: u16,
    inherited: &Environment,
    launch_env: &LaunchEnv,
    open_files: Option<u64>,
) -> Result<Launch, String> {
    let mut env = inherited.clone();
    let own = environment::variables(&start, launch_env, port)?;
    env.extend(own.into_iter().map(|(name, value)| (name.into(), OsString::from_vec(value))));
    let Start { id, revision, run, trigger } = start;
    env.insert("PWD".into(), run.dir.clone().into());
    Ok(Launch {
        tag: InstanceTag { workload: workload.clone(), id, revision, trigger, port },
        argv: match &run.program {
            Some(Program::Command(argv)) => {
                argv.iter().chain(&run.args).map(|word| with_port(word, port)).collect()
            }
            Some(Program::Shell(line)) => {
                let mut argv = shell::argv(line);
                // The workload's own PATH may not lead to a shell.
                argv[0] = "/bin/sh".into();
                argv
            }
            None => Vec::new(),
        },
        dir: run.dir.clone(),
        env: env.into_iter().collect(),
        secrets: launch_env
            .secrets
            .iter()
            .map(|(name, value)| (name.clone(), value.expose_secret().to_vec()))
            .collect(),
        stop_signal: run.stop_signal.unwrap_or_default(),
        is_led_by_idle_shell: matches!(&run.program, Some(Program::Shell(line)) if shell::only_waits(line)),
        stop_timeout: run.stop_timeout,
        open_files,
    })
}
