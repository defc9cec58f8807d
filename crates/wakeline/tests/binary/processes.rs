//! What a process manager does: users, limits, logs, and leaving nothing behind.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use wakeline_testkit::{Signal, is_alive, signal, wait_for};

use crate::{applied, wakeline};

#[test]
#[ignore = "needs root"]
fn an_instance_runs_as_its_user_and_reads_its_secrets_but_not_the_token_with_mounts() {
    let mut w = wakeline();
    fs::set_permissions(w.path("."), PermissionsExt::from_mode(0o755)).unwrap();
    w.start("up");
    w.cli_with_input("secret set key", "open-sesame").assert(0, "");
    w.write("app.yaml", "app: {run: {command: [APP], user: nobody, secrets: [key]}}");
    w.cli("apply app.yaml").assert(0, "");
    let script = "echo $(id -un) $(id -G) $USER $(wc -c <$WAKELINE_SECRETS_DIR/key) $WAKELINE_SECRETS_DIR; cat data/admin-token";
    let output = w
        .shell(&format!("wakeline exec app -- /bin/sh -c '{script}'"))
        .assert(1, "Permission denied");
    let (seen, folder) = output.text.lines().next().unwrap().rsplit_once(' ').unwrap();
    assert_eq!(seen, "nobody 65534 nobody 11");
    assert!(!fs::exists(folder).unwrap());

    w.write("app.yaml", "app: {run: {command: [APP], user: nobody-at-all}}");
    w.cli("apply app.yaml").assert(1, "there is no user nobody-at-all");
}

#[test]
fn a_limit_is_enforced_or_else_reported() {
    let w = applied("other: {run: {command: [APP]}}");
    w.write("app.yaml", "app: {run: {command: [APP], memory: 100Mi, cpu: 500m}}");
    let applying = w.cli("apply app.yaml").assert(0, "app is created").text;
    let pid = w.get("app", "/").pid();
    let groups = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    let is_limited = |controller: &str| {
        let mut own = groups.lines().filter(|line| line.contains("/wakeline-app-"));
        own.any(|line| line.starts_with("0::") || line.contains(controller))
    };
    for controller in ["cpu", "memory"] {
        let is_reported = applying.contains(&format!("run.{controller} is not enforced"));
        assert_ne!(is_limited(controller), is_reported, "{applying}{groups}");
    }
    if is_limited("memory") {
        assert_eq!(w.send("app", "POST /hold?mib=300", b"now").answer().status, 502);
        wait_for(|| w.cli("history app").text, |history| history.contains("(OOM)"));
    }
    w.cli("delete app").assert(0, "");
    wait_for(|| w.cli("explain app").code, |code| *code == 1);
}

#[test]
fn the_tail_of_the_log_is_shown_also_for_an_instance_that_has_ended() {
    let w = applied("job: {kind: job, run: {command: 'seq 5; echo I am $WAKELINE_INSTANCE_ID'}}");
    for _ in 0..2 {
        w.cli("wake job --wait").assert(0, "succeeded");
    }
    let runs = w.json("history job")["runs"].take();
    let [first, second] = [0, 1].map(|index| runs[index]["instance"].as_str().unwrap());
    let texts = |flags: &str| {
        let log = w.cli(&format!("logs job {flags}")).assert(0, "").text;
        Vec::from_iter(log.lines().map(|line| line.splitn(3, ' ').last().unwrap().to_owned()))
    };
    assert_eq!(texts("--tail 2"), ["5".to_owned(), format!("I am {second}")]);
    assert_eq!(texts(&format!("--tail 1 --instance {first}")), [format!("I am {first}")]);
    assert_eq!(texts("--tail 99").len(), 12);
}

#[test]
fn a_killed_shim_leaves_no_detached_child_and_no_stopping_server() {
    let detach = "(setsid sleep 600 & echo $! >detached)";
    let w = applied(&format!(
        "app: {{run: {{command: 'echo $PPID >shim; {detach}; env -i $(command -v wakeline) sample --port $PORT --ignore-term; true', stopTimeout: 1h}}}}"
    ));
    let server = w.get("app", "/").pid();
    let [shim, detached] = ["shim", "detached"]
        .map(|name| fs::read_to_string(w.path(name)).unwrap().trim().parse().unwrap());
    w.cli("pause app --replicas 0").assert(0, "");
    wait_for(|| w.status("app")["instances"][0]["state"].clone(), |state| state == "stopping");
    signal(shim, Signal::KILL);
    w.wait("app", r#"{"instances": []}"#);
    assert!(!is_alive(server) && !is_alive(detached));
}
