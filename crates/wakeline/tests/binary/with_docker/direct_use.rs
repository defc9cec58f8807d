//! Use that goes around the gateway.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::process::Stdio;

use wakeline_testkit::{Connection, Docker, Wakeline, stays, wait_for};

use super::{ASLEEP, AWAKE, compose, compose_command, rig, write_services};

const PUBLISHED: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 8000);

fn wake_published(docker: &Docker, w: &mut Wakeline) {
    docker.run(
        "create --name web -p 127.0.0.1:8000:8080 -l wakeline.enable=true -l wakeline.idle=4s app",
    );
    w.start("up");
    w.cli("status").assert(0, "a caller at port 8000 of the host cannot wake web");
    assert_eq!(w.get("web", "/").status, 200);
}

pub(crate) fn connections_and_commands_keep_it_awake(docker: &Docker, w: &mut Wakeline) {
    wake_published(docker, w);
    let open = Connection::open(PUBLISHED.into());
    w.stays(8.0, "web", AWAKE);
    drop(open);
    w.wait("web", ASLEEP);
    w.wait_for_reason("web", "has connected around the gateway, and cannot wake it");

    let mut request = w.send("web", "GET /drip?count=2&delay=1h", b"");
    request.head();
    let mut exec = docker.command("docker");
    let mut exec = exec.args(["exec", "-i", "web", "cat"]).stdin(Stdio::piped()).spawn().unwrap();
    wait_for(|| w.cli("explain web").text, |text| text.contains("`docker exec` in web"));
    drop(request);
    w.stays(6.0, "web", AWAKE);
    drop(exec.stdin.take());
    assert!(exec.wait().unwrap().success());
    w.wait("web", ASLEEP);
}

#[test]
#[ignore = "needs Docker"]
fn short_connections_keep_a_container_awake() {
    let (docker, mut w) = rig();
    wake_published(&docker, &mut w);
    let call = || Connection::open(PUBLISHED.into()).send("web", "GET /", "", b"").answer().status;
    stays(10.0, call, |status| *status == 200);
    w.wait("web", ASLEEP);
}

#[test]
#[ignore = "needs Docker"]
fn an_open_connection_and_a_command_keep_a_container_awake() {
    let (docker, mut w) = rig();
    connections_and_commands_keep_it_awake(&docker, &mut w);
}

#[test]
#[ignore = "needs Docker"]
fn probes_health_checks_and_quiet_requests_are_not_taken_for_a_caller() {
    let (docker, mut w) = rig();
    write_services(
        &w,
        "web: {image: app, healthcheck: {test: 'sleep 0.3', interval: 100ms},
               labels: {ON, wakeline.idle: 6s, wakeline.ready: /healthz, wakeline.busy: /busy,
                        wakeline.quiet.paths: /headers}}",
    );
    compose(&docker, &w, "up -d");
    w.start("up");
    w.wait("shop/web", AWAKE);
    let monitor = || (w.get("web", "/headers").status, w.status("shop/web"));
    let (_, status) = wait_for(monitor, |(_, status)| status["state"] == "asleep");
    assert_eq!(status["reason"], "idle for 6s");
}

#[test]
#[ignore = "needs Docker"]
fn an_unlabelled_dependant_and_a_one_off_wake_what_they_depend_on_and_keep_it_awake() {
    let (docker, mut w) = rig();
    write_services(
        &w,
        "report: {image: app, depends_on: [db]},
         db: {image: app, labels: {ON, wakeline.idle: 100ms}}",
    );
    compose(&docker, &w, "create");
    w.start("up");
    w.cli("status").assert(0, "report depends on db, and so keeps it awake");
    docker.run("start shop-report-1");
    w.wait("shop/db", AWAKE);
    w.stays(3.0, "shop/db", r#"{"reason": "in use by shop-report-1, which depends on it"}"#);
    compose(&docker, &w, "stop report");
    w.wait("shop/db", ASLEEP);

    let mut run = compose_command(&docker, &w, "run --rm --no-deps -T --entrypoint cat report");
    let mut run = run.stdin(Stdio::piped()).spawn().unwrap();
    w.wait("shop/db", AWAKE);
    w.stays(3.0, "shop/db", AWAKE);
    drop(run.stdin.take());
    assert!(run.wait().unwrap().success());
    w.wait("shop/db", ASLEEP);
}

#[test]
#[ignore = "needs Docker"]
fn the_members_of_a_group_sleep_although_one_holds_a_connection_to_another() {
    let (docker, mut w) = rig();
    docker.import("client", &["bash", "sleep"], &[]);
    let labels = "ON, wakeline.groups: shop, wakeline.idle: 2s";
    let script = "until exec 3<>/dev/tcp/db/8080; do sleep 0.1; done; echo open; sleep 600";
    write_services(
        &w,
        &format!(
            "db: {{image: app, labels: {{{labels}}}}},
             pool: {{image: client, command: [bash, -c, '{script}'], stop_signal: SIGKILL,
                     labels: {{{labels}}}}}"
        ),
    );
    compose(&docker, &w, "up -d");
    wait_for(|| docker.run("logs shop-pool-1"), |log| log == "open");
    w.start("up");
    w.wait("shop/db", ASLEEP);
    w.wait("shop/pool", ASLEEP);
}

#[test]
#[ignore = "needs Docker"]
fn a_database_is_not_woken_under_a_command_that_has_its_files() {
    let (docker, mut w) = rig();
    write_services(
        &w,
        "db: {image: app, volumes: [/data], labels: {ON, wakeline.tcp: '127.0.0.1:7000'}}",
    );
    compose(&docker, &w, "create");
    w.start("up");
    let mut run = compose_command(&docker, &w, "--progress quiet run --rm -T --entrypoint cat db");
    let mut run = run.stdin(Stdio::piped()).spawn().unwrap();
    w.wait_for_reason("shop/db", "no container is started while shop-db-run-");
    let mut held = Connection::open(([127, 0, 0, 1], 7000).into());
    held.send("any", "GET /", "", b"");
    stays(1.5, || docker.state("shop-db-1"), |state| state == "created");
    drop(run.stdin.take());
    assert!(run.wait().unwrap().success());
    assert_eq!(held.answer().status, 200);
}
