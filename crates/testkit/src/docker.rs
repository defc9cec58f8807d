//! A Docker daemon or a Podman service for one test, in a network namespace of its own.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use serde_json::Value;
use tempfile::TempDir;

use crate::network::Network;
use crate::{Signal, Wakeline, wait_for};

/// A private `/run` keeps it from finding another daemon's containerd.
const DOCKER: &str = r#"mount -t tmpfs run /run && echo '{}' > daemon.json && exec dockerd --config-file daemon.json \
    --data-root "$PWD/data" --exec-root "$PWD/run" --pidfile "$PWD/pid" -H "unix://$PWD/docker.sock""#;
const PODMAN: &str = include_str!("podman.sh");

pub struct Docker {
    /// The shell script that runs the daemon.
    script: String,
    dir: TempDir,
    daemon: Option<Child>,
    _network: Network,
}

impl Docker {
    /// Starts a daemon with the image `app`, which has `binary`, `sh`, `cat` and `sleep`, and runs
    /// the sample app on port 8080.
    pub fn start(binary: impl AsRef<Path>) -> Self {
        Self::start_with(DOCKER.into(), binary.as_ref())
    }

    /// Starts Podman's service as `user`, with the same image.
    pub fn start_podman(binary: impl AsRef<Path>, user: &str) -> Self {
        Self::start_with(format!("user={user}\n{PODMAN}"), binary.as_ref())
    }

    fn start_with(script: String, binary: &Path) -> Self {
        let mut docker =
            Self { script, _network: Network::enter(), dir: TempDir::new().unwrap(), daemon: None };
        docker.start_daemon();
        let changes = [
            "ENV PORT=8080",
            "ENV WAKELINE_SAMPLE_HOST=0.0.0.0",
            "EXPOSE 8080",
            r#"ENTRYPOINT ["wakeline", "sample"]"#,
        ];
        docker.import("app", &[binary.to_str().unwrap(), "sh", "cat", "sleep"], &changes);
        docker
    }

    pub(crate) fn pid(&self) -> u32 {
        self.daemon.as_ref().unwrap().id()
    }

    pub fn socket(&self) -> PathBuf {
        self.dir.path().join("docker.sock")
    }

    pub fn host(&self) -> String {
        format!("unix://{}", self.socket().display())
    }

    /// Configures `wakeline` to use this daemon.
    pub fn serve(&self, wakeline: &mut Wakeline) {
        wakeline.image = Some("app");
        wakeline.variables.extend([
            ("WAKELINE_ENGINE", "docker".into()),
            ("DOCKER_HOST", self.host()),
            ("DOCKER_CONFIG", ".".into()),
        ]);
    }

    pub fn start_daemon(&mut self) {
        let script = format!(
            "exec >> log 2>&1
{}",
            self.script
        );
        let mut daemon = Command::new("unshare")
            .args(["--mount", "sh", "-c", &script])
            .current_dir(self.dir.path())
            .spawn()
            .unwrap();
        let poll = || (daemon.try_wait().unwrap(), self.try_call("GET /_ping"));
        let (exit, _) = wait_for(poll, |(exit, answer)| exit.is_some() || *answer == Some(200));
        assert!(
            exit.is_none(),
            "{}",
            fs::read_to_string(self.dir.path().join("log")).unwrap_or_default()
        );
        self.daemon = Some(daemon);
    }

    pub fn stop_daemon(&mut self) {
        if let Some(mut daemon) = self.daemon.take() {
            crate::signal(daemon.id(), Signal::TERM);
            daemon.wait().unwrap();
        }
    }

    /// Builds an image of programs from this machine, in `/bin`, with their libraries. Folders and
    /// other files keep their paths.
    pub fn import(&self, tag: &str, programs: &[&str], changes: &[&str]) {
        let script = r#"set -e; root=$(mktemp -d); trap 'rm -r "$root"' EXIT; mkdir "$root/bin"; mkdir -m 1777 "$root/tmp"
            for program in $PROGRAMS; do
              if [ -d "$program" ] || ! which "$program" >/dev/null; then
                path=$(realpath "$program"); mkdir -p "$root${path%/*}"; ln -s "$path" "$root$path"; continue
              fi
              program=$(which "$program"); ln -s "$program" "$root/bin/"
              for library in $(ldd "$program" 2>/dev/null | grep -o '/[^ ]*'); do
                mkdir -p "$root$(dirname "$library")"; ln -sf "$library" "$root$library"
              done
            done
            tar -C "$root" -hc . | docker import "$@""#;
        let mut command = self.command("sh");
        command.args(["-c", script, "import"]).env("PROGRAMS", programs.join(" "));
        output_of(
            command.args(changes.iter().flat_map(|change| ["--change", change])).args(["-", tag]),
        );
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env("DOCKER_HOST", self.host()).env("DOCKER_CONFIG", self.dir.path());
        command
    }

    /// Runs the `docker` command, which must succeed.
    #[track_caller]
    pub fn run(&self, arguments: &str) -> String {
        output_of(self.command("docker").args(arguments.split_whitespace()))
    }

    pub fn inspect(&self, container: &str) -> Value {
        serde_json::from_str::<Value>(&self.run(&format!("inspect {container}"))).unwrap()[0]
            .clone()
    }

    /// Returns a container's state: `running`, `paused`, `exited` and so on.
    pub fn state(&self, container: &str) -> String {
        self.run(&format!("inspect --format {{{{.State.Status}}}} {container}"))
    }

    #[track_caller]
    pub fn wait(&self, container: &str, state: &str) {
        wait_for(|| self.state(container), |actual| actual == state);
    }

    /// Returns the ids of all containers.
    pub fn containers(&self) -> Vec<String> {
        self.run("ps --all --quiet").lines().map(str::to_owned).collect()
    }

    /// Calls the API directly, and returns the status. `request` is a method and a path.
    pub fn try_call(&self, request: &str) -> Option<u16> {
        self.try_send(request, "")
    }

    pub fn try_send(&self, request: &str, json: &str) -> Option<u16> {
        let mut socket = UnixStream::connect(self.socket()).ok()?;
        let headers = format!(
            "Host: docker\r\nContent-Type: application/json\r\nContent-Length: {}",
            json.len()
        );
        socket
            .write_all(format!("{request} HTTP/1.1\r\n{headers}\r\n\r\n{json}").as_bytes())
            .ok()?;
        let mut status_line = [0; 12];
        socket.read_exact(&mut status_line).ok()?;
        str::from_utf8(&status_line[9..]).ok()?.parse().ok()
    }
}

/// Returns the standard output of a command, which must succeed.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

impl Drop for Docker {
    fn drop(&mut self) {
        if self.daemon.is_some() {
            let mut command = self.command("sh");
            let show = if std::thread::panicking() {
                "docker ps -a; for id in $(docker ps -aq); do docker logs -n 30 $id; done;"
            } else {
                ""
            };
            let output = command
                .args([
                    "-c",
                    &format!("exec 2>&1; {show} docker ps -aq | xargs -r docker rm -f >/dev/null"),
                ])
                .output();
            if let Ok(output) = output {
                eprint!("{}", String::from_utf8_lossy(&output.stdout));
            }
        }
        self.stop_daemon();
    }
}
