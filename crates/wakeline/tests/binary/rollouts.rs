use std::collections::BTreeMap;

use wakeline_testkit::{Signal, Traffic, Wakeline, stays, wait_for};

use crate::{applied, up};

fn names(entries: Vec<wakeline_testkit::Entry>) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    entries.into_iter().for_each(|entry| *counts.entry(entry.name).or_default() += 1);
    counts
}

fn counts<const N: usize>(expected: [(&str, usize); N]) -> BTreeMap<String, usize> {
    expected.into_iter().map(|(name, count)| (name.to_owned(), count)).collect()
}

fn verdicts(w: &Wakeline) -> Vec<String> {
    let history = w.json("history app");
    let line = |r: &serde_json::Value| {
        format!("{} {} {}", r["revision"], r["cause"], r["verdict"]).replace('"', "")
    };
    history["revisions"].as_array().unwrap().iter().map(line).collect()
}

fn slow_stops_fail_two_rollouts(kill_wakeline: bool) {
    let version = |name, deadline| {
        format!("app: {{run: {{command: [APP, --name, {name}, --ignore-term], stopTimeout: 1h}}, scale: {{min: 20}},
            rollout: {{surge: 5, settle: 200ms, deadline: {deadline}}}}}")
    };
    let mut w = applied(&version("v1", "0"));
    w.cli("apply app.yaml --wait").assert(0, "revision 1 is rolled out");
    w.write("app.yaml", &version("v2", "4s"))
        .cli("apply app.yaml")
        .assert(1, "error[kill-timeout-exceeds-deadline]");
    assert_eq!(verdicts(&w), ["1 apply good"]);

    let force = "apply app.yaml --allow kill-timeout-exceeds-deadline";
    w.cli(force).assert(0, "app is revised (revision 2)");
    let restart = |w: &mut Wakeline| {
        if kill_wakeline {
            w.stop(Signal::KILL);
            w.start("up");
        }
    };
    w.wait("app", r#"{"draining": 5}"#);
    restart(&mut w);
    w.wait_for_reason("app", "revision 2 failed: no progress within rollout.deadline (4s)");
    restart(&mut w);
    w.wait("app", r#"{"ready": 20, "draining": 10, "revision": 1}"#);
    w.write("app.yaml", &version("v3", "1s"))
        .cli(&format!("{force} --wait"))
        .assert(1, "revision 3 failed: no progress");
    restart(&mut w);

    // The slow stops end at last. That is when a scheduler would place what it had left pending.
    let status = w.wait("app", r#"{"ready": 20, "draining": 10}"#);
    for instance in
        status["instances"].as_array().unwrap().iter().filter(|i| i["state"] == "stopping")
    {
        let mut app = wakeline_testkit::Connection::open(
            instance["address"].as_str().unwrap().parse().unwrap(),
        );
        wakeline_testkit::signal(app.send("app", "GET /", "", b"").answer().pid(), Signal::KILL);
    }
    w.wait("app", r#"{"ready": 20, "draining": 0}"#);
    stays(1.5, || names(w.journal("start")), |started| *started == counts([("v1", 25), ("v2", 5)]));
    assert_eq!(names(w.alive()), counts([("v1", 20)]));
    assert_eq!(verdicts(&w), ["1 apply good", "2 apply failed", "3 apply failed"]);
}

#[test]
fn nothing_of_a_failed_rollout_starts_afterwards() {
    slow_stops_fail_two_rollouts(false);
}

#[test]
fn nothing_of_a_failed_rollout_starts_afterwards_though_wakeline_is_killed() {
    slow_stops_fail_two_rollouts(true);
}

#[test]
fn a_rollout_under_load_loses_no_request_and_stays_within_its_surge() {
    for (count, surge) in [(1, 0), (3, 0), (1, 1), (3, 1)] {
        let version = |name| {
            format!(
                "app: {{run: {{command: [APP, --name, {name}, --start-after, 100ms]}}, scale: {{min: {count}}}, rollout: {{surge: {surge}, settle: 100ms}}}}"
            )
        };
        let w = applied(&version("v1"));
        w.cli("apply app.yaml --wait").assert(0, "");
        let traffic = Traffic::start(w.gateway, "app.localhost", "/?delay=20ms", 6);
        w.write("app.yaml", &version("v2")).cli("apply app.yaml").assert(0, "");
        let look = || {
            let alive = w.alive();
            assert!(alive.len() <= count + surge, "{alive:?}");
            names(alive)
        };
        wait_for(look, |alive| *alive == counts([("v2", count)]));
        w.wait_for_log("app revision 2 is rolled out");
        traffic.finish();
    }
}

#[test]
fn capacity_is_kept_through_a_rollout_and_a_revision_that_is_never_ready_is_withdrawn() {
    let version = |name, start, deadline| {
        format!("app: {{run: {{command: [APP, --name, {name}, --start-after, {start}], stopTimeout: 1s}}, route: {{maxInFlight: 5}},
            scale: {{min: 8}}, rollout: {{surge: 2, settle: 100ms, deadline: {deadline}}}}}")
    };
    let w = applied(&version("v1", "0", "1m"));
    w.cli("apply app.yaml --wait").assert(0, "");
    let traffic = Traffic::start(w.gateway, "app.localhost", "/?delay=100ms", 40);
    for (file, code, words) in [
        (version("v2", "1s", "1m"), 0, "6 of 8 proven"),
        (version("v3", "1h", "2s"), 1, "no progress"),
    ] {
        w.write("app.yaml", &file);
        std::thread::scope(|scope| {
            let apply = scope.spawn(|| w.cli("apply app.yaml --wait"));
            while !apply.is_finished() {
                let status = w.status("app");
                assert!(status["ready"].as_u64() >= Some(8) && w.alive().len() <= 10, "{status:#}");
                std::thread::sleep(std::time::Duration::from_millis(10));
            }
            apply.join().unwrap().assert(code, words);
        });
    }
    wait_for(|| names(w.alive()), |alive| *alive == counts([("v2", 8)]));
    traffic.finish();
}

#[test]
fn apply_tries_a_sleeping_workload_and_rollback_and_restart_make_revisions() {
    let version = |arguments| {
        format!(
            "app: {{run: {{command: [{arguments}]}}, scale: {{idle: 200ms}}, rollout: {{settle: 100ms}}}}"
        )
    };
    let w = applied(&version("APP, --name, v1"));
    w.cli("rollback app").assert(1, "no earlier good revision");
    w.cli("apply app.yaml --wait").assert(0, "revision 1 is rolled out");
    w.wait("app", r#"{"state": "asleep"}"#);

    w.write("app.yaml", &version("'false'"))
        .cli("apply app.yaml --wait")
        .assert(1, "the last exited with code 1");
    assert!(w.get("app", "/").text().contains("from v1"));
    w.write("app.yaml", &version("APP, --name, v3")).cli("apply app.yaml --wait").assert(0, "");
    w.cli("rollback app --wait")
        .assert(0, "by rollback to 1")
        .assert(0, "revision 4 is rolled out");
    let before = w.get("app", "/");
    w.cli("restart app --wait").assert(0, "revision 5 is rolled out");
    let after = w.get("app", "/");
    assert!(
        before.text().contains("from v1")
            && after.text().contains("from v1")
            && before.pid() != after.pid()
    );
    assert_eq!(
        verdicts(&w),
        [
            "1 apply good",
            "2 apply failed",
            "3 apply good",
            "4 rollback to 1 good",
            "5 restart good"
        ]
    );
}

#[test]
fn a_watched_edit_is_tried_at_the_next_wake_and_saving_it_again_revives_no_failure() {
    let version = |arguments, idle| {
        format!(
            "app: {{run: {{command: [{arguments}]}}, scale: {{idle: {idle}}}, rollout: {{settle: 100ms}}}}"
        )
    };
    let mut w = up(&version("APP, --name, v1", "200ms"));
    assert_eq!(w.get("app", "/").status, 200);
    w.wait("app", r#"{"state": "asleep", "draining": 0}"#);

    w.write("wakeline.yaml", &version("'false'", "200ms")).wait_for_log("app is revised");
    w.stays(0.5, "app", r#"{"state": "asleep", "failed": 0}"#);
    assert!(
        w.get("app", "/").text().contains("from v1"),
        "the held request is served by the good revision"
    );

    w.write("wakeline.yaml", &version("'false'", "1m")).wait_for_log("app is reconfigured");
    w.stop(Signal::TERM);
    w.start("up");
    assert!(w.get("app", "/").text().contains("from v1"));
    assert_eq!(verdicts(&w), ["1 file good", "2 file failed"]);
}
