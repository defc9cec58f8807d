//! What the loss of a leader costs, and what leading does.

use std::thread::sleep;
use std::time::{Duration, Instant};

use wakeline_testkit::manifests::{http_object, paused_deployment};
use wakeline_testkit::measure::{cpu_seconds, median, megabytes};
use wakeline_testkit::{Cluster, Replicas, Signal};

use crate::BINARY;

const ASLEEP: &str = r#"{"state": "asleep", "instances": []}"#;

pub(crate) fn on_nomad() {
    failover("Nomad", Cluster::nomad(BINARY));
}

pub(crate) fn on_kubernetes() {
    failover("Kubernetes", Cluster::kubernetes(BINARY));
}

fn seconds(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64()
}

fn failover(engine: &str, cluster: Cluster) {
    let mut r = Replicas::start(BINARY, cluster, "");
    let sleeper =
        |name| format!("{name}: {{run: {{RUN}}, scale: {{idle: 1s}}, rollout: {{settle: 100ms}}}}");
    r.apply(0, &["a", "b"].map(sleeper).join(", "));
    let wake = |r: &Replicas, name| seconds(|| assert_eq!(r.all[2].get(name, "/").status, 200));
    let led = |_| {
        r.all[0].wait("a", ASLEEP);
        wake(&r, "a")
    };
    let usual = median((0..5).map(led).collect());
    ["a", "b"].iter().for_each(|name| drop(r.all[0].wait(name, ASLEEP)));

    // A frozen leader is worse for a wake than a killed one, whose links close at once.
    let began = Instant::now();
    wakeline_testkit::signal(r.all[0].pid(), Signal::STOP);
    let frozen = wake(&r, "a");
    r.all[0].stop(Signal::KILL);
    let (killed, leader) = (wake(&r, "b"), r.new_leader(&[1, 2]));
    let after_crash = began.elapsed().as_secs_f64();
    let after_exit = seconds(|| {
        r.all[leader].stop(Signal::TERM);
        r.new_leader(&[3 - leader]);
    });
    println!(
        "{engine}: a wake at a follower takes {usual:.2} s, {frozen:.2} s as the leader freezes, and {killed:.2} s with it killed; \
         a new leader after {after_crash:.1} s, or {after_exit:.2} s after a clean exit"
    );
}

/// Requests that are held make reports as those in flight do, and need no pods.
pub(crate) fn reports() {
    const WORKLOADS: usize = 1000;
    let r = Replicas::start(BINARY, Cluster::kubernetes(BINARY), "");
    let Cluster::Kubernetes(k, _) = &r.cluster else { return };
    let name = |number| format!("app-{number}");
    let objects = |number| {
        // Headless, since the cluster has too few addresses for so many Services.
        paused_deployment(&name(number), 1)
            + &http_object(&name(number), "replicas: {min: 1, max: 1}")
                .replace("selector:", "clusterIP: None, selector:")
    };
    k.apply(&(0..WORKLOADS).map(objects).collect::<String>());
    k.wait_for_condition(&format!("httpso/{}", name(WORKLOADS - 1)), "Ready", "True");
    for busy in [0, WORKLOADS / 4, WORKLOADS] {
        let send =
            |number| [1, 2].map(|follower| r.all[follower].send(&name(number), "GET /", b""));
        let _held = Vec::from_iter((0..busy).map(send));
        sleep(Duration::from_secs(3));
        let look = || r.all.each_ref().map(|replica| cpu_seconds(replica.pid()));
        let before = look();
        sleep(Duration::from_secs(10));
        let after = look();
        let shares = [0, 1].map(|index| (after[index] - before[index]) * 10.0);
        let memory = megabytes(r.all[0].pid(), "VmRSS:");
        println!(
            "{busy} of {WORKLOADS} workloads busy at both followers: the leader takes {:.1}% of a core and {memory:.0} MB, a follower {:.1}%",
            shares[0], shares[1]
        );
    }
}
