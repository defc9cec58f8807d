use wakeline_testkit::{Signal, Traffic, is_alive, signal, wait_for};

use crate::{applied, up, wakeline};

#[test]
fn after_a_kill_the_same_instances_are_taken_back_and_no_count_changes() {
    let mut w = up("busy: {run: {command: [APP]}, scale: {max: 10, downWindow: 20s}, triggers: [{type: http, concurrency: 1}]},
        quiet: {run: {command: [APP]}}");
    let traffic = Traffic::start(w.gateway, "busy.localhost", "/?delay=100ms", 14);
    w.wait("busy", r#"{"ready": 10}"#);
    traffic.finish();
    let before = w.alive();

    w.stop(Signal::KILL);
    w.start("up");
    w.stays(2.0, "busy", r#"{"desired": 10, "draining": 0}"#);
    let traffic = Traffic::start(w.gateway, "busy.localhost", "/?delay=100ms", 14);
    w.wait("busy", r#"{"ready": 10, "inFlight": 14}"#);
    traffic.finish();
    assert_eq!((w.alive(), w.journal("start")), (before.clone(), before));
    assert_eq!(w.status("quiet")["state"], "asleep");
}

#[test]
fn the_output_and_exit_of_an_instance_are_kept_while_wakeline_is_down() {
    let mut w = up(
        "app: {route: false, scale: {min: 1}, run: {command: 'echo $$ >pid; until rm go; do sleep 0.02; done 2>&-; echo goodbye; exit 7'}}",
    );
    let pid = wait_for(
        || std::fs::read_to_string(w.path("pid")).ok()?.trim().parse::<u32>().ok(),
        Option::is_some,
    )
    .unwrap();
    w.stop(Signal::KILL);
    std::fs::write(w.path("go"), "").unwrap();
    wait_for(|| is_alive(pid), |alive| !alive);
    w.start("up");
    wait_for(|| w.json("history app"), |history| history["ended"][0]["exitCode"] == 7);
    w.cli("logs app").assert(0, "goodbye");
    w.wait("app", r#"{"ready": 1}"#);
}

#[test]
fn a_stop_is_finished_while_wakeline_is_down() {
    let mut w = up("app: {run: {command: [APP, --ignore-term], stopTimeout: 1s}}");
    let pid = w.get("app", "/").pid();
    w.cli("pause app --replicas 0").assert(0, "");
    wait_for(|| w.status("app"), |status| status["instances"][0]["state"] != "draining");
    w.stop(Signal::KILL);
    wait_for(|| is_alive(pid), |alive| !alive);
}

#[test]
fn sigterm_answers_what_is_held_and_in_flight_and_then_stops_the_instances() {
    let mut w = up(
        "warm: {run: {command: [APP]}}, cold: {run: {command: 'until [ -e go ]; do sleep 0.02; done; wakeline sample --journal journal'}}",
    );
    let mut in_flight = w.send("warm", "POST /?delay=1s", b"order");
    let mut held = w.send("cold", "POST /", b"order");
    w.wait("cold", r#"{"held": 1}"#);
    w.wait("warm", r#"{"requests": 1}"#);
    signal(w.pid(), Signal::TERM);
    w.wait_for_log("shutting down");
    std::fs::write(w.path("go"), "").unwrap();
    assert_eq!((in_flight.answer().status, held.answer().status), (200, 200));
    assert_eq!(w.exit().code(), Some(0));
    assert_eq!((w.journal("start").len(), w.alive().len()), (2, 0));
}

#[test]
fn leave_running_hands_the_instances_to_the_next_up_even_in_a_deep_data_folder() {
    let mut w = wakeline();
    w.write("wakeline.yaml", "app: {run: {command: [APP]}}");
    let data = format!("--data-dir {}", "deep/".repeat(30));
    w.start(&format!("up --leave-running {data}"));
    let pid = w.get("app", "/").pid();
    assert_eq!(w.stop(Signal::INT).code(), Some(0));
    w.start(&format!("up {data}"));
    assert_eq!(w.get("app", "/").pid(), pid);
    w.stop(Signal::TERM);
    assert!(!is_alive(pid));
}

#[test]
fn what_was_applied_and_paused_is_remembered() {
    let mut w = applied("app: {run: {command: [APP]}, scale: {max: 2}}");
    w.cli("pause app --replicas 2").assert(0, "");
    w.stop(Signal::KILL);
    w.start("up");
    w.wait("app", r#"{"state": "paused", "ready": 2}"#);
    assert_eq!(w.journal("start").len(), 2);
}

#[test]
fn a_file_that_is_not_given_is_neither_started_nor_forgotten() {
    let mut w = wakeline();
    w.write("a.yaml", "app: {run: {command: [APP]}, scale: {min: 1, max: 2}}");
    w.start("up a.yaml");
    w.cli("pause app --replicas 2").assert(0, "");
    w.stop(Signal::TERM);
    w.start("up");
    w.cli("status app").assert(1, "there is no workload app");
    assert!(w.alive().is_empty());
    w.stop(Signal::TERM);
    w.start("up a.yaml");
    w.wait("app", r#"{"state": "paused", "ready": 2}"#);
}

#[test]
fn a_second_up_on_one_data_folder_is_refused() {
    let w = up("app: {run: {command: [APP]}}");
    w.cli("up").assert(1, "another Wakeline is already running on the data folder");
    w.cli("status").assert(0, "asleep");
}

#[test]
fn an_upgraded_connection_does_not_hold_up_the_shutdown() {
    let mut w = up("app: {run: {command: [APP]}}");
    let mut socket = wakeline_testkit::Connection::open(w.gateway);
    socket.send("app.localhost", "GET /", "Connection: Upgrade\r\nUpgrade: websocket\r\n", b"");
    assert_eq!(socket.head().status, 101);
    assert_eq!(w.stop(Signal::TERM).code(), Some(0));
}
