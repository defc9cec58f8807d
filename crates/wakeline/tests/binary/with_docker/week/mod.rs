//! A week of a real Compose stack behind Traefik: gunicorn, an RQ worker, a migration, PostgreSQL
//! and Redis, with Wakeline in a container.

use std::io::Read;
use std::net::{Ipv4Addr, SocketAddrV4, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::Value;
use wakeline_testkit::{Answer, Connection, Docker, output_of, stays, wait_for};

use crate::ROOT;

const BINARY: &str = env!("CARGO_BIN_EXE_wakeline");
const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/binary/with_docker/week");
const TRAEFIK: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 8000);
const SLEEPERS: [&str; 3] = ["web", "worker", "db"];

#[test]
#[ignore = "needs Docker"]
fn no_request_fails_and_no_row_is_lost_with_postgresql_and_with_task_queues() {
    let mut stack = Stack::new();
    output_of(&mut stack.command("edge", "up -d"));
    stack.compose("up -d");
    stack.wait_until_asleep();
    stack.wait_for_route();
    stack.order();
    run_a_task(&stack);

    for (version, deploy) in [(2, "up -d"), (3, "up -d --no-deps web worker")] {
        stack.version = version;
        stack.under_load(|| stack.compose(deploy));
        stack.wait_until_asleep();
    }
    stack.order();
    run_a_task(&stack);

    run_and_exec(&stack);
    stop_and_restore(&stack);
    prune(&stack);

    stack.docker.stop_daemon();
    stack.docker.start_daemon();
    stack.wait_until_asleep();
    stack.wait_for_route();
    stack.under_load(|| {
        _ = output_of(&mut stack.command("edge", "up -d --force-recreate wakeline"))
    });
    run_a_task(&stack);

    stack.compose("down");
    wait_for(|| stack.workloads(), |all| all.as_ref().is_some_and(Vec::is_empty));
    wait_for(|| ask("GET /").status, |status| *status == 404);
}

fn run_a_task(stack: &Stack) {
    assert_eq!(ask(&format!("POST /later/{}", stack.next_order())).status, 200);
    stack.wait_for_all_orders();
}

/// Both commands outlast the database's idle time.
fn run_and_exec(stack: &Stack) {
    stack.wait_until_asleep();
    let script = format!("sleep 8 && psql -c 'insert into orders values ({})'", stack.next_order());
    output_of(stack.command("shop", "run --rm -T web sh -c").arg(script));

    stack.order();
    let mut exec = begin_dump(stack);
    stack.wait("web", "asleep", "");
    stack.wait("db", "awake", "`docker exec` in shop-db-1");
    stays(6.0, || stack.docker.state("shop-db-1"), |state| state == "running");
    drop(exec.stdin.take());
    assert!(exec.wait().unwrap().success());
}

/// Starts a command in the database's container, which makes a dump once its input is closed.
fn begin_dump(stack: &Stack) -> Child {
    stack.docker.run("exec edge-wakeline-1 wakeline pause shop/db --replicas 1");
    stack.docker.wait("shop-db-1", "running");
    let mut exec = stack.command("shop", "exec -T db sh -c");
    exec.arg("echo; read line; pg_dump -h 127.0.0.1 -f /tmp/dump.sql");
    let mut exec = exec.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    exec.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    stack.docker.run("exec edge-wakeline-1 wakeline resume shop/db");
    exec
}

fn stop_and_restore(stack: &Stack) {
    // Docker reports no stop of a container that sleeps.
    let mut exec = begin_dump(stack);
    stack.compose("stop db");
    drop(exec.stdin.take());
    exec.wait().unwrap();
    stack.wait("db", "paused", "shop-db-1 was stopped by hand");
    stack.wait("web", "asleep", "");
    // Neither a request nor a task brings the database back under the restore.
    assert_eq!(ask("GET /").verdict(), (503, Some("cannot-start")));
    let task = format!("rq enqueue --url redis://redis shop.order {}", stack.next_order());
    stack.compose(&format!("run --rm -T --no-deps web {task}"));
    stack.wait("worker", "waking", "it needs shop/db, which is paused");
    let restore = "cp -a /tmp/db /tmp/copy && rm -r /tmp/db && mv /tmp/copy /tmp/db";
    output_of(stack.command("shop", "run --rm -T db sh -c").arg(restore));
    stack.wait("db", "paused", "");

    stack.compose("start db");
    stack.wait_for_all_orders();
}

fn prune(stack: &Stack) {
    stack.wait_until_asleep();
    stack.docker.run("system prune --force");
    for service in SLEEPERS {
        stack.wait(service, "failing", "docker compose up -d");
    }
    stays(2.0, || ask("GET /"), |answer| answer.verdict() == (503, Some("removed")));
    stack.compose("up -d");
    stack.order();
}

fn ask(request: &str) -> Answer {
    Connection::open(TRAEFIK.into()).send("shop.test", request, "", b"").answer()
}

struct Stack {
    docker: Docker,
    variables: Vec<(&'static str, String)>,
    version: u32,
    /// The number of orders that have been placed.
    orders: AtomicU32,
}

impl Stack {
    fn new() -> Self {
        let docker = Docker::start(BINARY);
        docker.import("traefik", &["traefik", "sh"], &[r#"ENTRYPOINT ["traefik"]"#]);
        docker.import("empty", &["sh"], &[]);
        output_of(docker.command(&format!("{ROOT}/scripts/image")).args(["wakeline", BINARY]));
        let python = |expression: &str| {
            let code = format!("import sys; print({expression})");
            output_of(Command::new("wakeline-python").args(["-c", &code]))
        };
        // No folder may be mounted twice, and `/usr` is mounted anyway.
        let library = python("'/usr/lib' if sys.base_prefix == '/usr' else sys.base_prefix");
        let variables = vec![
            ("DOCKER_SOCKET", docker.socket().display().to_string()),
            ("POSTGRESQL", crate::with_postgresql::programs(&crate::wakeline())),
            ("PYTHON", python("sys.prefix")),
            ("PYTHON_LIBRARY", library),
        ];
        Self { docker, variables, version: 1, orders: AtomicU32::new(0) }
    }

    fn command(&self, project: &str, arguments: &str) -> Command {
        let mut command = self.docker.command("docker-compose");
        command.args(["-f", &format!("{FOLDER}/{project}.yaml")]).args(arguments.split(' '));
        command.envs(self.variables.iter().cloned()).env("VERSION", self.version.to_string());
        command
    }

    #[track_caller]
    fn compose(&self, arguments: &str) {
        output_of(&mut self.command("shop", arguments));
    }

    /// Returns the workloads that `status` lists, or `None` while Wakeline is starting.
    fn workloads(&self) -> Option<Vec<Value>> {
        let arguments = ["exec", "edge-wakeline-1", "wakeline", "status", "--json"];
        let output = self.docker.command("docker").args(arguments).output().unwrap();
        serde_json::from_slice::<Value>(&output.stdout).ok()?["workloads"].as_array().cloned()
    }

    /// Waits until `status` gives this state and reason, and checks the state against Docker's.
    #[track_caller]
    fn wait(&self, service: &str, state: &str, reason: &str) {
        let find = || self.workloads()?.into_iter().find(|workload| workload["name"] == service);
        let is_expected = |status: &Value| {
            status["state"] == state
                && status["reason"].as_str().unwrap().contains(reason)
                && status["draining"] == 0
        };
        wait_for(find, |status| status.as_ref().is_some_and(is_expected));
        let running = self.docker.run(&format!("ps --quiet --filter name=shop-{service}-1"));
        assert_eq!(!running.is_empty(), state == "awake", "{service} is said to be {state}");
    }

    #[track_caller]
    fn wait_until_asleep(&self) {
        for service in SLEEPERS {
            self.wait(service, "asleep", "");
        }
    }

    /// Waits until Traefik, which has just started, has Wakeline's routers.
    fn wait_for_route(&self) {
        let status = || TcpStream::connect(TRAEFIK).ok().map(|_| ask("GET /").status);
        wait_for(status, |status| *status == Some(200));
    }

    fn next_order(&self) -> u32 {
        self.orders.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// Places an order, checks that all are there, and returns the version that took it.
    #[track_caller]
    fn order(&self) -> u32 {
        let number = self.next_order();
        let answer = ask(&format!("GET /now/{number}"));
        let text = answer.text();
        assert_eq!(answer.verdict(), (200, None), "{text}");
        text.strip_suffix(&format!(" {number}")).expect("an order is lost").parse().unwrap()
    }

    #[track_caller]
    fn wait_for_all_orders(&self) {
        let count = format!(" {}", self.orders.load(Ordering::Relaxed));
        wait_for(|| ask("GET /").text(), |text| text.ends_with(&count));
    }

    /// Places one order after another for as long as `change` takes.
    #[track_caller]
    fn under_load(&self, change: impl FnOnce() + Send) {
        self.order();
        std::thread::scope(|scope| {
            let changing = scope.spawn(change);
            while !changing.is_finished() {
                self.order();
            }
        });
        assert_eq!(self.order(), self.version);
    }
}
