//! `scripts/bench soak [MINUTES]`: waves of load, with rollouts and killed instances. Linux only.
//!
//! It fails if a request is lost that no killed instance had, or if memory or descriptors grow.

#![allow(clippy::unwrap_used, reason = "a panic is how it fails")]

use std::collections::{HashMap, HashSet};
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Stdio};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::Value;
use wakeline_testkit::measure::{descriptors, median, megabytes};
use wakeline_testkit::{Connection, Outcome, Port, Signal, Wakeline, is_alive, signal, wait_for};

const CLIENTS: u32 = 48;
const WAVE: Duration = Duration::from_secs(22);
/// How much memory may grow from the first third of the waves to the last.
const MAX_GROWTH: f64 = 1.1;

#[derive(Default)]
struct Tally {
    answered: u64,
    /// Their paths.
    lost: HashSet<String>,
}

fn main() {
    let minutes = std::env::args().find_map(|word| word.parse().ok()).unwrap_or(10);
    let mut w = Wakeline::new(env!("CARGO_BIN_EXE_wakeline"));
    let port = Port::free().unwrap();
    let tcp = SocketAddr::from(([127, 0, 0, 1], port.number));
    define(&w, 0, tcp);
    w.certify("site", &["streams.localhost"]);
    w.start("up --access-log access.log --access-log-format json --listen-tls 127.0.0.1:0 --certificate site.crt");
    let (began, mut tally, mut deaths) = (Instant::now(), Tally::default(), HashMap::new());
    let (mut memory, mut open, mut most) = (Vec::new(), Vec::new(), 0);
    while began.elapsed() < Duration::from_mins(minutes) || memory.len() < 3 {
        let (wave, gateway) = (memory.len() + 1, w.gateway);
        let (streams, mut clients) = (post_in_http2(&w), Vec::new());
        clients.push(thread::spawn(move || client(tcp, wave, CLIENTS)));
        clients.extend(
            (0..CLIENTS).map(|number| thread::spawn(move || client(gateway, wave, number))),
        );
        sleep(WAVE / 8);
        most = most.max(w.status("app")["ready"].as_u64().unwrap());
        deaths.extend([kill(&w, wave)]);
        sleep(WAVE / 8);
        define(&w, wave, tcp);
        wait_for(
            || w.status("app"),
            |status| status["revision"] == wave + 1 && status["rollout"].is_null(),
        );
        deaths.extend([kill(&w, wave)]);
        for done in clients.into_iter().map(|client| client.join().unwrap()) {
            tally.answered += done.answered;
            tally.lost.extend(done.lost);
        }
        Outcome::of(streams.wait_with_output().unwrap())
            .assert(0, " 0 failed, 0 errored")
            .assert(0, " 0 5xx");
        for name in ["app", "streams", "bytes"] {
            w.wait(name, r#"{"state": "asleep", "instances": []}"#);
        }
        sleep(Duration::from_secs(6));
        memory.push(megabytes(w.pid(), "VmRSS:"));
        open.push(descriptors(w.pid()) as f64);
        println!(
            "wave {wave}: {:.1} MB and {} descriptors at rest",
            memory[wave - 1],
            open[wave - 1]
        );
    }
    assert!(w.stop(Signal::TERM).success());
    let (waves, kills, lost) = (memory.len(), deaths.len(), tally.lost.len());
    println!(
        "{waves} wakes and rollouts, up to {most} instances, {kills} kills: {} answered, {lost} lost",
        tally.answered
    );
    blame(&w, tally.lost, &deaths);
    println!("each lost request was sent to a killed instance before it was gone");
    let thirds = |all: &[f64]| {
        [&all[..waves / 3], &all[waves - waves / 3..]].map(|third| median(third.into()))
    };
    let (memory, open) = (thirds(&memory), thirds(&open));
    println!("in the first and the last third: {memory:.1?} MB, {open:?} descriptors");
    assert!(most > 1 && memory[1] <= memory[0] * MAX_GROWTH && open[1] <= open[0]);
}

/// Only `app` has instances killed.
fn define(w: &Wakeline, version: usize, tcp: SocketAddr) {
    let run = format!("command: [wakeline, sample, --name, v{version}, --delay, 20ms]");
    let rest = "scale: {max: 6, idle: 1s, downWindow: 2s}, rollout: {surge: 2, settle: 200ms}";
    let routes = [("app", ""), ("streams", "protocol: http2"), ("bytes", &format!("tcp: '{tcp}'"))];
    let all = routes
        .map(|(name, route)| format!("{name}: {{run: {{{run}}}, route: {{{route}}}, {rest}}}"));
    w.write("wakeline.yaml", &all.join(", "));
}

fn post_in_http2(w: &Wakeline) -> Child {
    let line = format!(
        "exec h2load -D {} -c 2 -m 8 -d site.crt -H ':authority: streams.localhost' https://{}/",
        WAVE.as_secs(),
        w.secure_gateway()
    );
    w.wrapped(&["sh", "-c", &line]).stdout(Stdio::piped()).spawn().unwrap()
}

/// Its POSTs may never be replayed, so every loss shows. Most leave at half time, and some never reuse a connection.
fn client(gateway: SocketAddr, wave: usize, number: u32) -> Tally {
    let (began, lasting) = (Instant::now(), if number < CLIENTS / 3 { WAVE } else { WAVE / 2 });
    let (mut tally, mut connection) = (Tally::default(), Connection::open(gateway));
    for count in (0..).take_while(|_| began.elapsed() < lasting) {
        if number.is_multiple_of(4) {
            connection = Connection::open(gateway);
        }
        let path = format!("/{wave}/{number}/{count}");
        let answer =
            connection.send("app.localhost", &format!("POST {path}"), "", b"order").answer();
        match answer.verdict() {
            (200, None) => tally.answered += 1,
            (502, Some("instance-broke")) => drop(tally.lost.insert(path)),
            _ => panic!("{path}: {answer:?}"),
        }
    }
    tally
}

/// Returns the id of the one that it chose, and when that was seen to be gone.
fn kill(w: &Wakeline, wave: usize) -> (String, Timestamp) {
    let status =
        wait_for(|| w.status("app"), |status| status["ready"] != 0 && status["draining"] == 0);
    let all = status["instances"].as_array().unwrap();
    let ready = Vec::from_iter(all.iter().filter(|instance| instance["state"] == "ready"));
    let victim = ready[wave % ready.len()];
    let address = victim["address"].as_str().unwrap().parse().unwrap();
    let pid = Connection::open(address).send("app", "GET /?delay=0", "", b"").answer().pid();
    signal(pid, Signal::KILL);
    while is_alive(pid) {
        thread::yield_now();
    }
    (victim["id"].as_str().unwrap().into(), Timestamp::now())
}

fn blame(w: &Wakeline, mut lost: HashSet<String>, deaths: &HashMap<String, Timestamp>) {
    for line in BufReader::new(std::fs::File::open(w.path("access.log")).unwrap()).lines() {
        let entry: Value = serde_json::from_str(&line.unwrap()).unwrap();
        if entry["path"].as_str().is_some_and(|path| lost.remove(path)) {
            let arrival: Timestamp = entry["time"].as_str().unwrap().parse().unwrap();
            let sent = arrival + Duration::from_secs_f64(entry["heldSeconds"].as_f64().unwrap());
            let death = entry["instance"].as_str().and_then(|id| deaths.get(id));
            assert!(
                death.is_some_and(|death| sent < *death),
                "sent at {sent:?}, killed at {death:?}: {entry}"
            );
        }
    }
    assert!(lost.is_empty(), "not in the access log: {lost:?}");
}
