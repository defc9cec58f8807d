//! Against Podman's service, as root and as an ordinary user.

use wakeline_testkit::{Docker, Wakeline, wait_for};

use crate::with_docker::{ASLEEP, by_hand, direct_use, removed};

fn as_each_user(case: fn(&Docker, &mut Wakeline)) {
    for user in ["root", "nobody"] {
        println!("Podman runs as {user}");
        let podman = Docker::start_podman(env!("CARGO_BIN_EXE_wakeline"), user);
        let mut wakeline = crate::wakeline();
        podman.serve(&mut wakeline);
        case(&podman, &mut wakeline);
    }
}

#[test]
#[ignore = "needs Podman"]
fn a_stop_is_a_pause() {
    as_each_user(by_hand::a_stop_is_a_pause_until_a_start_or_a_resume);
}

#[test]
#[ignore = "needs Podman"]
fn a_prune_keeps_the_route() {
    as_each_user(removed::a_prune_keeps_the_route_and_down_does_not);
}

#[test]
#[ignore = "needs Podman"]
fn direct_use_keeps_a_container_awake() {
    as_each_user(direct_use::connections_and_commands_keep_it_awake);
}

#[test]
#[ignore = "needs Podman"]
fn own_containers_sleep_wake_and_go() {
    as_each_user(|podman, w| {
        w.start("up");
        let app = "app: {run: {image: app, args: [--name, kettle]}, scale: {idle: 100ms}}";
        w.write("app.yaml", app).cli("apply app.yaml").assert(0, "");
        for _ in 0..2 {
            assert!(w.get("app", "/").text().contains("kettle"));
            w.wait("app", ASLEEP);
        }
        w.cli("logs app").assert(0, "listening");
        w.cli("delete app").assert(0, "");
        wait_for(|| podman.containers(), Vec::is_empty);
    });
}
