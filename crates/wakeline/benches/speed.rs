//! `cargo bench -p wakeline --bench speed [-- wake|docker|nomad|proxy|sleepers|check]`
//!
//! Linux only. `proxy` needs two cores, and haproxy, wrk and taskset on `PATH`. `docker` and `nomad` need root.

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

use std::net::{SocketAddr, TcpStream};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;
use wakeline_process::Port;
use wakeline_testkit::{Connection, Docker, Nomad, Server, Signal, Wakeline};

const BINARY: &str = env!("CARGO_BIN_EXE_wakeline");

fn main() {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    for (name, benchmark) in [
        ("wake", wake as fn()),
        ("docker", docker),
        ("nomad", nomad),
        ("proxy", proxy),
        ("sleepers", sleepers),
        ("check", check),
    ] {
        if chosen.is_empty() || chosen.iter().any(|word| word == name) {
            benchmark();
        }
    }
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// The time that all of a process's threads have spent on a CPU.
fn cpu_seconds(pid: u32) -> f64 {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let stats =
        threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("schedstat")).ok());
    stats.map(|stat| stat.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9).sum()
}

fn megabytes(pid: u32, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let kibibytes = status.split(field).nth(1).unwrap().split_whitespace().next().unwrap();
    kibibytes.parse::<f64>().unwrap() * 1024.0 / 1e6
}

fn wake() {
    for (start_after, rounds) in [("0", 101), ("200ms", 41)] {
        let mut w = Wakeline::new(BINARY);
        w.write("wakeline.yaml", &format!("app: {{run: {{command: [wakeline, sample, --start-after, {start_after}]}}, scale: {{idle: 20ms}}}}"));
        w.start("up");
        let (mut direct, mut woken) = (Vec::new(), Vec::new());
        for _ in 0..rounds {
            w.wait("app", r#"{"state": "asleep", "draining": 0}"#);
            // Both start from a machine at rest.
            sleep(Duration::from_millis(200));
            direct.push(first_answer_direct(start_after));
            sleep(Duration::from_millis(50));
            let began = Instant::now();
            assert_eq!(w.get("app", "/").status, 200);
            woken.push(began.elapsed().as_secs_f64() * 1e3);
        }
        let (direct, woken) = (median(direct), median(woken));
        println!(
            "wake, app waits {start_after}: direct {direct:.2} ms, woken {woken:.2} ms, added {:.2} ms",
            woken - direct
        );
    }
}

/// Two containers of one make take turns: one is started through the daemon's API, and one by a request.
fn docker() {
    for (how, verb, undo) in [("stop", "start", "stop"), ("freeze", "unpause", "pause")] {
        let (docker, mut w) = (Docker::start(BINARY), Wakeline::new(BINARY));
        docker.serve(&mut w);
        docker.run("network create --subnet 10.99.0.0/24 pair");
        docker.run("run -d --name direct --network pair --ip 10.99.0.2 app");
        docker.run(&format!("run -d --name woken --network pair --ip 10.99.0.3 -l wakeline.enable=true -l wakeline.idle=20ms -l wakeline.sleep={how} app"));
        w.start("up");
        let address = SocketAddr::from(([10, 99, 0, 2], 8080));
        let tell = |verb| {
            assert_eq!(docker.try_call(&format!("POST /containers/direct/{verb}")), Some(204))
        };
        let at_rest = || {
            w.wait("woken", r#"{"state": "asleep", "draining": 0}"#);
            sleep(Duration::from_millis(300));
        };
        let (mut direct, mut woken) = (Vec::new(), Vec::new());
        for _ in 0..41 {
            tell(undo);
            at_rest();
            let began = Instant::now();
            tell(verb);
            wait_to_connect(address);
            assert_eq!(
                Connection::open(address).send("app", "GET /", "", b"").answer().status,
                200
            );
            direct.push(began.elapsed().as_secs_f64() * 1e3);

            at_rest();
            let began = Instant::now();
            assert_eq!(w.get("woken", "/").status, 200);
            woken.push(began.elapsed().as_secs_f64() * 1e3);
            at_rest();
        }
        let (direct, woken) = (median(direct), median(woken));
        println!(
            "docker, {verb}: direct {direct:.2} ms, woken {woken:.2} ms, added {:.2} ms",
            woken - direct
        );
    }
}

/// Two jobs of one make take turns: one gets a scale call, and one a request, and then a burst.
fn nomad() {
    for driver in ["raw_exec", "docker"] {
        let nomad = if driver == "docker" {
            Nomad::start_with_docker(BINARY)
        } else {
            Nomad::start(BINARY)
        };
        let mut w = Wakeline::new(BINARY);
        nomad.serve(&mut w, include_str!("../../../deploy/nomad/full.policy.hcl"));
        let config = match driver {
            "docker" => json!({"image": "app:1", "ports": ["http"]}),
            _ => json!({"command": "wakeline", "args": ["sample"]}),
        };
        for id in ["direct", "woken"] {
            let task = json!({"Name": "app", "Driver": driver, "Config": config, "KillSignal": "SIGTERM", "Env": {"PORT": "${NOMAD_PORT_http}"}});
            let group = json!({"Name": "app", "Count": 0, "Networks": [{"DynamicPorts": [{"Label": "http"}]}], "Tasks": [task]});
            nomad.put("jobs", json!({"Job": {"ID": id, "TaskGroups": [group]}}));
        }
        w.write("wakeline.yaml", "woken: {run: {adopt: job/woken}, scale: {idle: 200ms, max: 3}, triggers: [{type: http, concurrency: 2}]}");
        w.start("up");
        let with_status = |job, status| {
            nomad.allocations(job).iter().filter(|it| it["ClientStatus"] == status).count()
        };
        let at_rest = || {
            w.wait("woken", r#"{"state": "asleep", "instances": []}"#);
            wakeline_testkit::wait_for(|| with_status("direct", "running"), |count| *count == 0);
            nomad.put("system/gc", json!({}));
            sleep(Duration::from_millis(500));
        };
        let (mut direct, mut woken, mut burst) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..21 {
            at_rest();
            let began = Instant::now();
            nomad.put("job/direct/scale", json!({"Count": 1, "Target": {"Group": "app"}}));
            loop {
                let index = nomad
                    .allocations("direct")
                    .iter()
                    .filter_map(|it| it["ModifyIndex"].as_u64())
                    .max();
                if with_status("direct", "running") > 0 {
                    break;
                }
                nomad
                    .get(&format!("job/direct/allocations?wait=20ms&index={}", index.unwrap_or(1)));
            }
            direct.push(began.elapsed().as_secs_f64() * 1e3);
            let mut job = nomad.get("job/direct");
            job["TaskGroups"][0]["Count"] = 0.into();
            nomad.put("jobs", json!({"Job": job}));

            at_rest();
            let began = Instant::now();
            assert_eq!(w.get("woken", "/").status, 200);
            woken.push(began.elapsed().as_secs_f64() * 1e3);
            let (began, requests) =
                (Instant::now(), [(); 12].map(|()| w.send("woken", "GET /?delay=1500ms", b"")));
            wakeline_testkit::wait_for(|| nomad.counts("woken"), |counts| counts[0] > 1);
            burst.push(began.elapsed().as_secs_f64() * 1e3);
            assert!(requests.into_iter().all(|mut it| it.answer().status == 200));
        }
        let (direct, woken, burst) = (median(direct), median(woken), median(burst));
        println!(
            "nomad, {driver}: running {direct:.0} ms, first answer {woken:.0} ms, ratio {:.2}; burst scales out in {burst:.0} ms",
            woken / direct
        );
    }
}

fn wait_to_connect(address: SocketAddr) {
    let began = Instant::now();
    while TcpStream::connect(address).is_err() {
        assert!(began.elapsed() < wakeline_testkit::PATIENCE);
        sleep(Duration::from_micros(50));
    }
}

fn first_answer_direct(start_after: &str) -> f64 {
    let port = Port::free().unwrap();
    let (address, began) = (SocketAddr::from(([127, 0, 0, 1], port.number)), Instant::now());
    let mut command = Command::new(BINARY);
    command.args(["sample", "--start-after", start_after, "--port", &port.number.to_string()]);
    let mut app = command.stdout(Stdio::null()).spawn().unwrap();
    wait_to_connect(address);
    assert_eq!(Connection::open(address).send("app", "GET /", "", b"").answer().status, 200);
    let elapsed = began.elapsed();
    app.kill().and_then(|()| app.wait()).unwrap();
    elapsed.as_secs_f64() * 1e3
}

/// Each proxy has core 0 to itself in its turn. The app and the load share core 1.
fn proxy() {
    let mut w = Wakeline::new(BINARY);
    w.write(
        "wakeline.yaml",
        "app: {run: {command: [taskset, -c, 1, wakeline, sample]}, scale: {min: 1}}",
    );
    w.launch(w.wrapped(&["taskset", "-c", "0", "wakeline", "up"]));
    let app =
        w.wait("app", r#"{"ready": 1}"#)["instances"][0]["address"].as_str().unwrap().to_owned();
    let config = format!(
        "global\n nbthread 1\n maxconn 1000\ndefaults\n mode http\n timeout connect 5s\n timeout client 2m\n timeout server 2m\n \
         option forwardfor\n http-reuse always\nlisten app\n bind 127.0.0.1:PORT\n server app {app}\n"
    );
    let haproxy =
        Server::start("taskset -c 0 haproxy -db -f haproxy.cfg", &[("haproxy.cfg", &config)]);

    let (mut ours, mut theirs, mut ratios) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..7 {
        let pair = (
            requests_per_cpu_second(w.pid(), w.gateway),
            requests_per_cpu_second(haproxy.pid(), haproxy.address()),
        );
        ours.push(pair.0);
        theirs.push(pair.1);
        ratios.push(pair.0 / pair.1);
    }
    println!(
        "proxy: Wakeline {:.0} and HAProxy {:.0} requests per CPU-second; ratios {ratios:.2?}, median {:.2}",
        median(ours),
        median(theirs),
        median(ratios.clone())
    );
}

fn requests_per_cpu_second(pid: u32, address: SocketAddr) -> f64 {
    let before = cpu_seconds(pid);
    let mut wrk = Command::new("taskset");
    wrk.args([
        "-c",
        "1",
        "wrk",
        "-t1",
        "-c64",
        "-d3s",
        "-H",
        "Host: app.localhost",
        &format!("http://{address}/"),
    ]);
    let report = String::from_utf8(wrk.output().unwrap().stdout).unwrap();
    assert!(!report.contains("Non-2xx") && !report.contains("Socket errors"), "{report}");
    let requests = report.split(" requests in").next().unwrap().rsplit(' ').next().unwrap();
    requests.parse::<f64>().unwrap() / (cpu_seconds(pid) - before)
}

fn sleepers() {
    let mut w = Wakeline::new(BINARY);
    let workload = |n| {
        format!(
            "  app-{n}:\n    run:\n      command: [wakeline, sample, --name, app-{n}]\n    scale: {{max: 3, idle: 1m}}\n"
        )
    };
    std::fs::write(
        w.path("wakeline.yaml"),
        format!("workloads:\n{}", (0..10_000).map(workload).collect::<String>()),
    )
    .unwrap();
    for occasion in ["new data folder", "restart"] {
        let began = Instant::now();
        w.start("up");
        let loaded = began.elapsed().as_secs_f64();
        sleep(Duration::from_secs(1));
        let before = cpu_seconds(w.pid());
        sleep(Duration::from_secs(10));
        let percent = (cpu_seconds(w.pid()) - before) * 10.0;
        let (resident, peak) = (megabytes(w.pid(), "VmRSS:"), megabytes(w.pid(), "VmHWM:"));
        println!(
            "10,000 sleepers, {occasion}: loaded in {loaded:.2} s, {resident:.1} MB (peak {peak:.1}), {percent:.3}% of a core"
        );
        assert!(w.get("app-9999", "/").text().contains("app-9999"));
        w.stop(Signal::TERM);
    }
}

/// Each with a Deployment, and with a mistake that gets a finding.
const SCALED_OBJECT: &str = "---
apiVersion: apps/v1
kind: Deployment
metadata: {name: NAME}
spec:
  template:
    spec:
      containers:
        - name: app
          image: app:1
          resources: {requests: {cpu: 250m}}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: NAME}
spec:
  scaleTargetRef: {name: NAME}
  maxReplicaCount: 10
  triggers:
    - {type: cpu, metricType: Utilization, metadata: {value: '60'}}
    - {type: redis, metadata: {address: 'redis:6379', listName: NAME}}
    - {type: cron, metadata: {timezone: Europe/Paris, start: 0 9 * * 1-5, end: 0 19 * * 1-5, desiredReplicas: '2'}}
";
const FUNCTION: &str =
    "  NAME:\n    image: NAME:${TAG:-1}\n    labels: {com.openfaas.scale.max: 5}\n";
const GROUP: &str = "group \"NAME\" {\n  count = 1 + 1\n  task \"app\" {\n    driver = \"docker\"\n    env { A = true }\n  }\n}\n";

fn check() {
    let w = Wakeline::new(BINARY);
    for (what, head, each, tail) in [
        ("ScaledObjects", "", SCALED_OBJECT, ""),
        ("functions", "provider: {name: openfaas}\nfunctions:\n", FUNCTION, ""),
        ("Nomad groups", "job \"many\" {\n", GROUP, "}\n"),
    ] {
        let [few, many] = [1000, 10_000].map(|count| {
            let items: String =
                (0..count).map(|number| each.replace("NAME", &format!("app-{number}"))).collect();
            std::fs::write(w.path("many"), [head, &items, tail].concat()).unwrap();
            let time = |_| {
                let began = Instant::now();
                w.cli("check many").assert(0, &format!("{count} workloads: 0 errors"));
                began.elapsed().as_secs_f64()
            };
            median((0..7).map(time).collect())
        });
        println!(
            "check: 1,000 {what} in {few:.3} s, 10,000 in {many:.3} s, {:.1} times as long",
            many / few
        );
    }
}
