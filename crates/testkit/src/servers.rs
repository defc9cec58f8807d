//! Real servers on loopback, from `PATH`.

use std::io::{BufRead, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

use tempfile::TempDir;
use wakeline_process::Port;

use crate::{Connection, Signal, wait_for};

/// A program that listens on a port, which stays its own across restarts.
pub struct Server {
    port: Port,
    dir: TempDir,
    command_line: String,
    child: Option<Child>,
    /// The signal that ends it at once, and its children too.
    pub fatal: Signal,
}

impl Server {
    /// Starts a server. In `command_line` and in the files, `PORT` is filled in, unless it ends a
    /// variable's name.
    pub fn start(command_line: &str, files: &[(&str, &str)]) -> Self {
        let port = Port::free().unwrap();
        let dir = TempDir::new().unwrap();
        let number = port.number.to_string();
        let fill = |text: &str| {
            text.split("_PORT")
                .map(|part| part.replace("PORT", &number))
                .collect::<Vec<_>>()
                .join("_PORT")
        };
        for (name, text) in files {
            std::fs::write(dir.path().join(name), fill(text)).unwrap();
        }
        let mut server =
            Self { command_line: fill(command_line), port, dir, child: None, fatal: Signal::KILL };
        server.restart();
        server
    }

    /// Runs one of the scripts in `python/`.
    pub fn python(script: &str, arguments: &str, files: &[(&str, &str)]) -> Self {
        Self::start(&format!("wakeline-python {} {arguments}", python_script(script)), files)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Replaces a file in its folder, in one step.
    pub fn write(&self, name: &str, text: &str) {
        std::fs::write(self.path("next"), text).unwrap();
        std::fs::rename(self.path("next"), self.path(name)).unwrap();
    }

    pub fn address(&self) -> SocketAddr {
        ([127, 0, 0, 1], self.port.number).into()
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().unwrap().id()
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = rustix::process::kill_process(crate::process::to_pid(child.id()), self.fatal);
            let _ = child.wait();
        }
    }

    pub fn restart(&mut self) {
        self.kill();
        let mut words = self.command_line.split_whitespace();
        let mut command = Command::new(words.next().unwrap());
        let log = std::fs::File::create(self.path("server.log")).unwrap();
        command
            .args(words)
            .current_dir(self.dir.path())
            // A MySQL server that starts deletes every temporary table in that folder, others' too.
            .env("TMPDIR", self.dir.path())
            .stdin(Stdio::null())
            .stdout(log.try_clone().unwrap())
            .stderr(log);
        self.child = Some(
            command
                .spawn()
                .unwrap_or_else(|error| panic!("cannot run {}: {error}", self.command_line)),
        );
        let log = |_| std::fs::read_to_string(self.path("server.log"));
        wait_for(|| TcpStream::connect(self.address()).map_err(log), Result::is_ok).unwrap();
    }
}

pub fn python_script(name: &str) -> String {
    format!("{}/python/{name}.py", env!("CARGO_MANIFEST_DIR"))
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

pub struct Redis {
    pub server: Server,
    password: String,
}

impl Redis {
    /// Starts Redis on loopback. An empty password is none.
    pub fn start(password: &str) -> Self {
        Self::start_also_on("", password)
    }

    /// Starts Redis on `address` too, which is on a test's own network.
    pub fn start_also_on(address: &str, password: &str) -> Self {
        let config = format!(
            "bind 127.0.0.1 {address}\nprotected-mode no\nport PORT\nsave \"\"\nrequirepass \"{password}\"\n"
        );
        Self {
            server: Server::start("redis-server redis.conf", &[("redis.conf", &config)]),
            password: password.into(),
        }
    }

    pub fn run<T: redis::FromRedisValue>(&self, command: &str) -> T {
        let client =
            redis::Client::open(format!("redis://:{}@{}", self.password, self.server.address()))
                .unwrap();
        let words: Vec<_> = command.split_whitespace().collect();
        redis::cmd(words[0]).arg(&words[1..]).query(&mut client.get_connection().unwrap()).unwrap()
    }
}

/// A Prometheus that scrapes one gauge, `depth`, five times a second.
pub struct Prometheus {
    pub server: Server,
    page: Arc<Mutex<String>>,
}

impl Prometheus {
    pub fn start() -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let config = format!(
            "global: {{scrape_interval: 200ms}}\nscrape_configs: [{{job_name: test, static_configs: [{{targets: ['{}']}}]}}]",
            listener.local_addr().unwrap()
        );
        let page = Arc::<Mutex<String>>::default();
        let served = Arc::downgrade(&page);
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let Some(page) = served.upgrade() else { return };
                // The request is read up to the empty line that ends its head.
                std::io::BufReader::new(&stream)
                    .lines()
                    .map_while(Result::ok)
                    .find(String::is_empty);
                let page = page.lock().unwrap().clone();
                let _ = write!(
                    stream,
                    "HTTP/1.0 200 OK\r\nContent-Type: text/plain; version=0.0.4\r\n\r\n{page}"
                );
            }
        });
        let line = "prometheus --config.file=config.yml --storage.tsdb.path=data --web.listen-address=127.0.0.1:PORT";
        let server = Server::start(line, &[("config.yml", &config)]);
        let ready = || {
            Connection::open(server.address()).send("test", "GET /-/ready", "", b"").answer().status
        };
        wait_for(ready, |status| *status == 200);
        Self { server, page }
    }

    /// Sets the gauge. `None` takes the series away.
    pub fn set(&self, value: Option<&str>) {
        *self.page.lock().unwrap() =
            value.map(|value| format!("depth {value}\n")).unwrap_or_default();
    }
}
