use std::collections::BTreeSet;

use wakeline_testkit::{Redis, Signal, Wakeline, signal, stays, wait_for};

use crate::{applied, up};

/// A workload on the list `work`. `run` and `trigger` are further keys, and `rest` further sections.
fn consumer(redis: &Redis, arguments: &str, run: &str, trigger: &str, rest: &str) -> String {
    let address = redis.server.address();
    format!(
        "app: {{run: {{command: [APP, --redis, '{address}', {arguments}], {run}}},
         triggers: [{{type: redis, name: orders, address: '{address}', listLength: 1, {trigger}}}], {rest}}}"
    )
}

fn jobs(redis: &Redis, arguments: &str, scale: &str) -> String {
    consumer(
        redis,
        &format!("--once, {arguments}"),
        "",
        "listName: work",
        &format!("kind: job, scale: {{{scale}}}"),
    )
}

fn push(redis: &Redis, messages: impl IntoIterator<Item = impl ToString>) {
    let messages: Vec<_> = messages.into_iter().map(|message| message.to_string()).collect();
    redis.run::<u64>(&format!("RPUSH work {}", messages.join(" ")));
}

#[track_caller]
fn wait_for_lines(w: &Wakeline, event: &str, count: usize) {
    wait_for(|| w.journal(event).len(), |seen| *seen == count);
}

#[track_caller]
fn starts_stay_at(w: &Wakeline, count: usize) {
    wait_for_lines(w, "start", count);
    stays(1.0, || w.journal("start").len(), |seen| *seen == count);
}

#[test]
#[ignore = "needs redis-server"]
fn failed_jobs_do_not_count_toward_the_pool_and_failing_starts_back_off() {
    let redis = Redis::start("");
    // With an hour between polls, a refill cannot be waiting for one.
    let file = jobs(&redis, "", "min: 12, max: 80, poll: 1h").replace("[APP,", "[sh, gate, APP,");
    let mut w = crate::wakeline();
    std::fs::write(w.path("gate"), "[ -e broken ] && exit 3; exec \"$@\"").unwrap();
    w.write("wakeline.yaml", &file);
    w.start("up");
    let kill_eight = || {
        let pool = wait_for(|| w.alive(), |alive| alive.len() == 12);
        // Frozen first, so that Wakeline sees the eight as one round.
        signal(w.pid(), Signal::STOP);
        pool[..8].iter().for_each(|job| signal(job.pid, Signal::KILL));
        wait_for(|| w.alive().len(), |alive| *alive == 4);
        signal(w.pid(), Signal::CONT);
    };
    kill_eight();
    starts_stay_at(&w, 20);
    w.stays(1.0, "app", r#"{"kind": "job", "desired": 12, "ready": 12, "failed": 8}"#);

    std::fs::write(w.path("broken"), "").unwrap();
    kill_eight();
    w.wait_for_reason(
        "app",
        "backing off after 5 failed rounds: the last instance exited with code 3",
    );
    assert!(w.status("app")["failed"].as_u64() <= Some(30), "one at a time, not eight");
    std::fs::remove_file(w.path("broken")).unwrap();
    w.wait("app", r#"{"ready": 12}"#);
}

#[test]
#[ignore = "needs redis-server"]
fn bursts_of_messages_are_each_handled_once_within_max() {
    let redis = Redis::start("");
    let w = up(&jobs(&redis, "", "min: 2, max: 10, poll: 200ms, claimTimeout: 2s"));
    let mut most = 0;
    for burst in 0..4 {
        push(&redis, (0..50).map(|index| format!("{}:100ms", burst * 50 + index)));
        let look = || {
            most = most.max(w.alive().len());
            w.journal("done").len()
        };
        wait_for(look, |done| *done >= burst * 50 + if burst < 3 { 35 } else { 50 });
    }
    let handled: Vec<_> = w.journal("took").into_iter().map(|entry| entry.detail).collect();
    assert_eq!((handled.len(), BTreeSet::from_iter(&handled).len()), (200, 200));
    assert!((3..=10).contains(&most), "{most}");
    w.wait("app", r#"{"desired": 2, "ready": 2}"#);
    assert!(
        w.journal("start").iter().any(|job| job.detail == "orders"),
        "a job is told its trigger"
    );
    wait_for(|| w.json("history app")["ended"].as_array().unwrap().len(), |kept| *kept == 25);
}

#[test]
#[ignore = "needs redis-server"]
fn jobs_that_have_not_taken_their_messages_yet_are_counted_up_to_the_cap() {
    let redis = Redis::start("");
    let w = up(&jobs(&redis, "--start-after, 1h", "max: 10, poll: 100ms, claimTimeout: 1h"));
    for (messages, jobs) in [(3, 3), (3, 6), (1, 7), (20, 10)] {
        push(&redis, 0..messages);
        starts_stay_at(&w, jobs);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_running_job_does_not_hide_a_new_message_with_either_kind_of_depth() {
    for trigger in ["listName: work", "listName: 'work:all', includesInProgress: true"] {
        let redis = Redis::start("");
        let w = up(&consumer(
            &redis,
            "--once, --acknowledge",
            "",
            trigger,
            "kind: job, scale: {max: 5, poll: 100ms, claimTimeout: 1h}",
        ));
        for (count, message) in [(1, "a:1h"), (2, "b:1h")] {
            redis.run::<u64>(&format!("SADD work:all {message}"));
            push(&redis, [message]);
            wait_for_lines(&w, "took", count);
            starts_stay_at(&w, count);
        }
    }
}

#[test]
#[ignore = "needs redis-server"]
fn running_jobs_finish_on_their_revision_and_survive_a_kill_of_wakeline() {
    let redis = Redis::start("");
    let version =
        |name| jobs(&redis, &format!("--name, {name}"), "max: 4, poll: 100ms, claimTimeout: 1s");
    let mut w = applied(&version("v1"));
    push(&redis, ["a:5s", "b:5s", "c:5s"]);
    wait_for_lines(&w, "took", 3);
    w.stop(Signal::KILL);
    w.start("up");
    w.write("app.yaml", &version("v2"))
        .cli("apply app.yaml --wait")
        .assert(0, "the next job will use revision 2");
    push(&redis, ["d:1s", "e:1s"]);
    let look = || {
        assert!(w.alive().len() <= 4);
        w.journal("done")
    };
    let done: BTreeSet<_> = wait_for(look, |done| done.len() == 5)
        .iter()
        .map(|e| format!("{} {}", e.detail, e.name))
        .collect();
    assert_eq!(Vec::from_iter(done), ["a:5s v1", "b:5s v1", "c:5s v1", "d:1s v2", "e:1s v2"]);
}

#[test]
#[ignore = "needs redis-server"]
fn a_new_revision_replaces_idle_jobs_and_spares_the_busy_one() {
    let redis = Redis::start("");
    let version = |name| {
        let rest = "kind: job, scale: {min: 2, max: 5, poll: 100ms}, rollout: {settle: 100ms}";
        consumer(&redis, &format!("--once, --name, {name}"), "busy: /busy", "listName: work", rest)
    };
    let w = applied(&version("v1"));
    wait_for_lines(&w, "start", 2);
    push(&redis, ["long:1h"]);
    wait_for_lines(&w, "start", 3);
    w.write("app.yaml", &version("v2"))
        .cli("apply app.yaml --wait")
        .assert(0, "revision 2 is rolled out");
    let names = || w.alive().into_iter().map(|job| job.name).collect::<Vec<_>>();
    wait_for(names, |names| *names == ["v1", "v2", "v2"]);
    assert_eq!(w.alive()[0].pid, w.journal("took")[0].pid);
}

#[test]
#[ignore = "needs redis-server"]
fn a_job_is_stopped_at_its_timeout_and_history_keeps_exit_codes_and_logs() {
    let redis = Redis::start("");
    let w = up(&consumer(
        &redis,
        "--once",
        "timeout: 2s, stopTimeout: 100ms",
        "listName: work",
        "kind: job, scale: {max: 1, poll: 100ms}",
    ));
    push(&redis, ["quick", "fail", "slow:1h"]);
    let history = wait_for(
        || w.json("history app"),
        |history| history["ended"].as_array().unwrap().len() == 3,
    );
    let outcomes: Vec<_> = history["ended"]
        .as_array()
        .unwrap()
        .iter()
        .map(|job| job["outcome"].as_str().unwrap())
        .collect();
    assert_eq!(
        outcomes,
        [
            "exited with code 0",
            "exited with code 1",
            "ran past run.timeout (2s), and was killed by signal 9"
        ]
    );
    w.cli("logs app").assert(0, "failed, as the message said");
}

#[test]
#[ignore = "needs redis-server"]
fn a_pool_of_jobs_that_find_nothing_and_end_backs_off_until_there_is_work() {
    let redis = Redis::start("");
    let w = up(&jobs(&redis, "--no-wait", "min: 1, max: 2, poll: 100ms"));
    w.wait_for_reason("app", "jobs end at once and no work is seen");
    let before = w.journal("start").len();
    stays(2.0, || w.journal("start").len(), |started| *started <= before + 4);
    push(&redis, ["work"]);
    wait_for_lines(&w, "done", 1);
}

#[test]
#[ignore = "needs redis-server"]
fn idle_workers_go_first_whether_they_are_the_oldest_or_the_newest() {
    for busy_are_oldest in [true, false] {
        let redis = Redis::start("");
        let w = up(&consumer(
            &redis,
            "",
            "busy: /busy",
            "listName: work",
            "route: false, scale: {max: 4, poll: 100ms}",
        ));
        let grow_to = |count| {
            w.cli(&format!("pause app --replicas {count}")).assert(0, "");
            wait_for(|| w.alive(), |alive| alive.len() == count)
        };
        let oldest = grow_to(2);
        let newest = grow_to(4).split_off(2);
        let (busy, idle) = if busy_are_oldest { (oldest, newest) } else { (newest, oldest) };
        idle.iter().for_each(|worker| signal(worker.pid, Signal::STOP));
        push(&redis, ["a:4s", "b:4s"]);
        wait_for_lines(&w, "took", 2);
        idle.iter().for_each(|worker| signal(worker.pid, Signal::CONT));
        wait_for(
            || w.status("app"),
            |status| {
                status["instances"].as_array().unwrap().iter().filter(|i| i["busy"] == true).count()
                    == 2
            },
        );

        assert_eq!(grow_to(2), busy);
        // Even at zero they are left to finish.
        grow_to(0);
        assert_eq!((w.journal("took").len(), w.journal("done").len()), (2, 2));
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_busy_worker_is_waited_for_up_to_its_busy_timeout() {
    for (scale, finished) in [("busyTimeout: 1h", 1), ("busyTimeout: 500ms", 0)] {
        let redis = Redis::start("");
        let rest = format!("route: {{drainTimeout: 100ms}}, scale: {{poll: 100ms, {scale}}}");
        let w =
            up(&consumer(&redis, "", "busy: /busy, stopTimeout: 100ms", "listName: work", &rest));
        push(&redis, ["a:4s"]);
        wait_for(|| w.status("app"), |status| status["instances"][0]["busy"] == true);
        w.cli("pause app --replicas 0").assert(0, "");
        wait_for(|| w.alive(), Vec::is_empty);
        assert_eq!(w.journal("done").len(), finished, "{scale}");
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_worker_wakes_for_its_queue_and_gets_its_whole_stop_timeout_even_under_a_shell() {
    let redis = Redis::start("");
    let address = redis.server.address();
    let w = up(&format!(
        "app: {{route: false, scale: {{idle: 0, poll: 100ms}}, triggers: [{{type: redis, address: '{address}', listName: work}}],
         run: {{command: 'wakeline sample --journal journal --redis {address}; echo the shell lived'}}}}"
    ));
    push(&redis, ["slow:2s"]);
    wait_for_lines(&w, "done", 1);
    w.wait("app", r#"{"state": "asleep", "draining": 0}"#);
    assert!(!w.cli("logs app").text.contains("the shell lived"));
}

#[test]
#[ignore = "needs redis-server"]
fn an_outage_never_lowers_the_count_and_fallback_raises_it() {
    let mut redis = Redis::start("hunter2");
    let address = redis.server.address();
    let worker = |name, password, scale| {
        format!("{name}: {{route: false, run: {{command: [APP], env: {{PASS: hunter2}}}}, scale: {{max: 9, idle: 0, downWindow: 0, poll: 100ms, {scale}}},
         triggers: [{{type: redis, address: '{address}', listName: work, listLength: 1, timeout: 2s, {password}}}]}}")
    };
    let w = up(&[
        worker("plain", "password: {secret: redis}", ""),
        worker("guarded", "passwordFromEnv: PASS", "fallback: {after: 2, replicas: 4}"),
    ]
    .join(",\n "));
    w.wait_for_reason("plain", "the secret redis is not set");
    w.cli_with_input("secret set redis", "swordfish").assert(0, "");
    w.wait_for_reason("plain", "invalid username-password pair");
    w.cli_with_input("secret set redis", "hunter2").assert(0, "");
    push(&redis, 0..3);
    w.wait("plain", r#"{"ready": 3}"#);
    w.wait("guarded", r#"{"ready": 3}"#);

    signal(redis.server.pid(), Signal::STOP);
    w.wait_for_reason("plain", "trigger redis fails: no answer within 2s; staying at 3");
    redis.server.kill();
    w.wait_for_reason("plain", "Redis: cannot connect");
    w.wait("guarded", r#"{"desired": 4}"#);
    w.stays(1.0, "plain", r#"{"desired": 3, "ready": 3}"#);

    redis.server.restart();
    w.wait("plain", r#"{"state": "asleep"}"#);
    w.wait("guarded", r#"{"state": "asleep"}"#);
    assert!(!w.log().contains("hunter2") && !w.log().contains("swordfish"));
}

#[test]
#[ignore = "needs redis-server"]
fn triggers_on_one_server_share_a_connection_and_equal_queries_share_a_read() {
    let redis = Redis::start("");
    let address = redis.server.address();
    let worker = |name: String, list: String, target| {
        format!("{name}: {{route: false, run: {{command: [APP]}}, scale: {{poll: 200ms}},
         triggers: [{{type: redis, address: '{address}', listName: {list}, listLength: {target}, activationListLength: 5}}]}}")
    };
    push(&redis, [1]);
    let same = (1..=20).map(|n| worker(format!("same-{n}"), "work".into(), n));
    let _w = up(&same
        .chain((1..=5).map(|n| worker(format!("own-{n}"), format!("list-{n}"), 1)))
        .collect::<Vec<_>>()
        .join(",\n "));
    let stat = |section: &str, key: &str| {
        let info: String = redis.run(&format!("INFO {section}"));
        info.split(key)
            .nth(1)
            .map_or(0, |rest| rest.split([',', '\r']).next().unwrap().parse::<u64>().unwrap())
    };
    // Only the shared list exists, so only its reads go on from TYPE to LLEN.
    wait_for(|| stat("commandstats", "cmdstat_type:calls="), |calls| *calls > 200);
    let (shared, all) =
        (stat("commandstats", "cmdstat_llen:calls="), stat("commandstats", "cmdstat_type:calls="));
    assert!(
        shared < (all - shared) / 2,
        "20 triggers read {shared} times, and 5 others {} times",
        all - shared
    );
    wait_for(|| stat("clients", "connected_clients:"), |clients| *clients == 2);
}

#[test]
#[ignore = "needs redis-server"]
fn a_stream_is_measured_by_length_pending_entries_or_lag() {
    let redis = Redis::start("");
    let address = redis.server.address();
    let trigger = |name, keys| {
        format!(
            "{{type: redis-streams, name: {name}, address: '{address}', stream: s, activationLagCount: 99, {keys}}}"
        )
    };
    let triggers = [
        trigger("length", ""),
        trigger("pending", "consumerGroup: g"),
        trigger("lag", "consumerGroup: g, lagCount: 5"),
    ];
    let w = up(&format!(
        "app: {{route: false, run: {{command: [APP]}}, scale: {{poll: 100ms}}, triggers: [{}]}}",
        triggers.join(", ")
    ));
    let reads = |expected: [&str; 3]| {
        wait_for(
            || w.status("app"),
            |status| {
                (0..3).all(|at| {
                    status["votes"][at]["evidence"].as_str().unwrap().starts_with(expected[at])
                })
            },
        );
    };
    reads(["reads 0,"; 3]);
    (1..=7).for_each(|id| drop(redis.run::<String>(&format!("XADD s {id}-0 k v"))));
    reads(["reads 7,", "fails: Redis: the stream has no consumer group g", "reads 7,"]);
    redis.run::<()>("XGROUP CREATE s g 0");
    redis.run::<()>("XREADGROUP GROUP g c COUNT 3 STREAMS s >");
    redis.run::<()>("XACK s g 1-0");
    reads(["reads 7,", "reads 2,", "reads 4,"]);
    redis.run::<()>("XDEL s 5-0");
    reads(["reads 6,", "reads 2,", "reads 3,"]);
}
