//! Who hears the stop signal, and what is left to finish.

use wakeline_testkit::{Signal, Wakeline, is_alive, signal, stays, wait_for};

use crate::{applied, up};

/// It notes each signal that it hears, and ends a moment after the first.
const LISTENER: &str = r#"
for name in TERM INT; do trap "echo $1 $name >> heard; left=15" $name; done
touch "$1.ready"
left=9999
while [ $((left -= 1)) -gt 0 ]; do sleep 0.02; done
"#;

/// Stops `app` once the listener called `server` is there, and returns what has been heard.
fn heard_at_a_stop(run: &str, wrapper: &str) -> String {
    let mut w = crate::wakeline();
    std::fs::write(w.path("listener"), LISTENER).unwrap();
    std::fs::write(w.path("wrapper"), wrapper).unwrap();
    w.write("wakeline.yaml", &format!("app: {{route: false, scale: {{min: 1}}, run: {{{run}}}}}"));
    w.start("up");
    wait_for(|| w.path("server.ready").exists(), |is_ready| *is_ready);
    assert!(w.stop(Signal::TERM).success());
    std::fs::read_to_string(w.path("heard")).unwrap_or_default()
}

#[test]
fn a_server_hears_the_signal_once_whether_or_not_its_wrapper_passes_it_on() {
    // The pause keeps two signals from merging into one.
    let forwards =
        "trap 'sleep 0.1; kill $server; wait' TERM; sh listener server & server=$!; wait";
    for wrapper in [forwards, "sh listener server; true", "sh listener server | cat"] {
        assert_eq!(
            heard_at_a_stop("command: [sh, wrapper]", wrapper),
            "server TERM\n",
            "{wrapper}"
        );
    }
}

#[test]
fn a_child_that_its_parent_waits_for_hears_nothing() {
    let waits = "trap 'echo parent TERM >> heard' TERM; sh -c 'touch server.ready; until [ -e heard ]; do sleep 0.02; done; echo child done >> heard' & wait; wait";
    assert_eq!(heard_at_a_stop("command: [sh, wrapper]", waits), "parent TERM\nchild done\n");
}

#[test]
fn the_stop_signal_can_be_another_and_no_shell_line_swallows_it() {
    for command in
        ["[sh, listener, server]", "cd . && sh listener server", "sh listener server; true"]
    {
        let run = format!("command: {command}, stopSignal: SIGINT");
        assert_eq!(heard_at_a_stop(&run, ""), "server INT\n", "{command}");
    }
}

#[test]
fn a_kill_at_the_stop_timeout_is_logged() {
    let w =
        up("app: {run: {command: [APP, --ignore-term], stopTimeout: 100ms}, scale: {idle: 100ms}}");
    w.get("app", "/");
    w.wait_for_log("had not stopped at run.stopTimeout");
}

/// It runs until there is a file called `go`.
const JOB: &str = "report: {kind: job, scale: {min: 1},
    run: {command: 'echo $$ >> pids; until [ -e go ]; do sleep 0.02; done; echo done >> done'}}";

fn running_job(w: &Wakeline) -> u32 {
    let pid = || std::fs::read_to_string(w.path("pids")).ok()?.trim().parse().ok();
    wait_for(pid, Option::is_some).unwrap()
}

/// It is still running, ends by itself, and has no successor.
#[track_caller]
fn let_finish(w: &Wakeline, job: u32) {
    stays(1.0, || is_alive(job), |is_alive| *is_alive);
    std::fs::write(w.path("go"), "").unwrap();
    wait_for(|| is_alive(job), |is_alive| !is_alive);
    assert_eq!(std::fs::read_to_string(w.path("done")).unwrap(), "done\n");
    assert_eq!(running_job(w), job);
}

#[test]
fn a_running_job_outlives_its_deletion_and_a_restart_after_that() {
    let mut w = applied(JOB);
    let job = running_job(&w);
    w.cli("delete report").assert(0, "waiting for 1 running job");
    w.stop(Signal::KILL);
    w.start("up");
    let_finish(&w, job);
    wait_for(|| w.cli("explain report").code, |code| *code == 1);
}

#[test]
fn a_service_does_not_take_the_name_of_a_deleted_job_that_still_runs() {
    let w = applied(JOB);
    let job = running_job(&w);
    w.cli("delete report").assert(0, "");
    w.cli("delete report").assert(1, "delete --now");
    w.write("app.yaml", "report: {run: {command: [APP]}}");
    w.cli("apply app.yaml").assert(1, "kind-changed");
    let_finish(&w, job);
    wait_for(|| w.cli("apply app.yaml").code, |code| *code == 0);
}

#[test]
fn a_running_job_outlives_its_removal_from_the_file() {
    let w = up(JOB);
    let job = running_job(&w);
    w.write("wakeline.yaml", "other: {run: {command: [APP]}}");
    w.wait_for_log("report is deleted");
    let_finish(&w, job);
}

#[test]
fn a_stop_of_wakeline_waits_for_a_running_job() {
    let mut w = up(JOB);
    let job = running_job(&w);
    signal(w.pid(), Signal::TERM);
    w.wait_for_log("waiting for 1 running job");
    let_finish(&w, job);
    assert!(w.exit().success());
}

#[test]
fn a_second_signal_or_delete_now_ends_a_running_job() {
    let mut w = up(JOB);
    let job = running_job(&w);
    signal(w.pid(), Signal::TERM);
    w.wait_for_log("waiting for 1 running job");
    w.stop(Signal::TERM);
    wait_for(|| is_alive(job), |is_alive| !is_alive);

    for commands in [&["delete report --now"][..], &["delete report", "delete report --now"]] {
        let w = applied(JOB);
        let job = running_job(&w);
        commands.iter().for_each(|command| drop(w.cli(command).assert(0, "is deleted")));
        wait_for(|| is_alive(job), |is_alive| !is_alive);
        assert!(!w.path("done").exists());
    }
}
