//! Containers that are removed, by a prune or on purpose.

use wakeline_testkit::{Docker, Signal, Wakeline, wait_for};

use super::{ASLEEP, compose, rig, write_services};

fn wait_until_deleted(w: &Wakeline, name: &str) {
    wait_for(|| w.cli(&format!("status {name}")).code, |code| *code == 1);
}

pub(crate) fn a_prune_keeps_the_route_and_down_does_not(docker: &Docker, w: &mut Wakeline) {
    write_services(
        w,
        "web: {image: app, ports: ['127.0.0.1::8080'], labels: {ON, wakeline.idle: 100ms}}",
    );
    compose(docker, w, "up -d");
    w.start("up");
    w.wait("shop/web", ASLEEP);
    docker.run("container prune --force");
    let assert_removed = |w: &Wakeline| {
        let answer = w.get("web", "/");
        assert_eq!(answer.verdict(), (503, Some("removed")));
        assert!(answer.text().contains("docker compose up -d"));
        assert_eq!(w.wait_for_reason("shop/web", "as a prune does")["state"], "failing");
    };
    assert_removed(w);
    w.stop(Signal::TERM);
    w.start("up");
    w.stays(6.0, "shop/web", r#"{"state": "failing"}"#);
    assert_removed(w);

    compose(docker, w, "up -d");
    w.wait("shop/web", ASLEEP);
    assert_eq!(w.get("web", "/").status, 200);
    w.wait("shop/web", ASLEEP);
    compose(docker, w, "down");
    docker.run("container prune --force");
    wait_until_deleted(w, "shop/web");
}

#[test]
#[ignore = "needs Docker"]
fn a_pruned_service_answers_503_until_it_is_back_and_one_that_is_taken_down_goes() {
    let (docker, mut w) = rig();
    a_prune_keeps_the_route_and_down_does_not(&docker, &mut w);
}

#[test]
#[ignore = "needs Docker"]
fn a_prune_is_told_from_a_removal_that_both_came_while_wakeline_was_away() {
    let (docker, mut w) = rig();
    for name in ["pruned", "removed"] {
        docker.run(&format!(
            "run -d --name {name} -l wakeline.enable=true -l wakeline.idle=100ms -l {name} app"
        ));
    }
    w.start("up");
    w.wait("pruned", ASLEEP);
    w.wait("removed", ASLEEP);
    w.cli("delete pruned").assert(1, "labels of container pruned");
    w.stop(Signal::TERM);
    docker.run("container prune --force --filter label=pruned");
    docker.run("rm removed");
    w.start("up");
    wait_until_deleted(&w, "removed");
    assert_eq!(w.get("pruned", "/").verdict(), (503, Some("removed")));

    w.cli("delete pruned").assert(0, "");
    wait_until_deleted(&w, "pruned");
    w.stop(Signal::TERM);
    w.start("up");
    assert_eq!(w.get("pruned", "/").status, 404);
}

#[test]
#[ignore = "needs Docker"]
fn a_network_that_a_prune_has_taken_from_a_sleeping_service_is_named_with_the_cure() {
    let (docker, mut w) = rig();
    write_services(&w, "web: {image: app, labels: {ON, wakeline.idle: 100ms}}");
    compose(&docker, &w, "up -d");
    w.start("up");
    w.wait("shop/web", ASLEEP);
    docker.run("network prune --force");
    assert_eq!(w.get("web", "/").verdict(), (503, Some("cannot-start")));
    w.wait_for_reason("shop/web", "`docker compose up -d --force-recreate`");
    compose(&docker, &w, "up -d --force-recreate");
    wait_for(|| w.get("web", "/").status, |status| *status == 200);
}
