//! Containers that were there already.

use std::time::{Duration, Instant};

use wakeline_testkit::{Connection, Signal, Wakeline, output_of, wait_for};

use super::{ASLEEP, compose, rig, write_services};

#[test]
#[ignore = "needs Docker"]
fn one_started_by_hand_sleeps_after_its_idle_time_and_an_unlabelled_one_is_never_touched() {
    let (docker, mut w) = rig();
    w.start("up");
    docker.run("run -d --name other app");
    let (other, began) = (docker.inspect("other")["State"].take(), Instant::now());
    docker.run("run -d --name web -l wakeline.enable=true -l wakeline.idle=2s app");
    docker.wait("web", "exited");
    assert!(began.elapsed() >= Duration::from_secs(2));
    assert_eq!(w.get("web", "/").status, 200);
    assert!(w.stop(Signal::TERM).success());
    assert_eq!(docker.inspect("other")["State"], other);
    assert_eq!(docker.containers().len(), 2);
}

#[test]
#[ignore = "needs Docker"]
fn a_published_port_is_not_taken_for_ready_and_is_looked_up_at_each_wake() {
    let (docker, mut w) = rig();
    docker.run("create --name web -p 127.0.0.1::8080 app --start-after 700ms");
    w.start("up --published-ports");
    w.write("app.yaml", "web: {run: {adopt: container/web}, scale: {idle: 100ms}}")
        .cli("apply app.yaml")
        .assert(0, "");
    let body = vec![b'x'; 64 << 10];
    for _ in 0..5 {
        w.wait("web", ASLEEP);
        assert_eq!(w.send("web", "POST /echo", &body).answer().body, body);
    }
    let mut open = w.send("web", "GET /drip?count=2&delay=1h", b"");
    open.head();
    assert!(w.status("web")["instances"][0]["address"].to_string().contains("127.0.0.1:"));
    drop(open);
    w.wait("web", ASLEEP);
    w.cli("delete web").assert(0, "");
    docker.wait("web", "running");
}

#[test]
#[ignore = "needs Docker"]
fn a_health_check_holds_requests_at_a_start_and_not_after_a_thaw() {
    let (docker, mut w) = rig();
    let labels = "-l wakeline.enable=true -l wakeline.idle=100ms -l wakeline.sleep=freeze";
    let check = [
        "--health-cmd",
        "cat /tmp/well && { [ ! -e /tmp/seen ] || sleep 600; } && echo > /tmp/seen",
        "--health-interval=3s",
        "--health-timeout=1h",
        "--health-retries=9999",
    ];
    output_of(
        docker
            .command("docker")
            .args(format!("create --name web {labels}").split(' '))
            .args(check)
            .arg("app"),
    );
    w.start("up");
    let mut held = w.send("web", "GET /", b"");
    wait_for(|| w.cli("logs web").text, |logs| logs.contains("listening"));
    w.stays(0.5, "web", r#"{"held": 1}"#);
    output_of(docker.command("docker").args(["exec", "web", "sh", "-c", "echo > /tmp/well"]));
    assert_eq!(held.answer().status, 200);

    // Its next check never ends, so only our own probe can let this through.
    docker.wait("web", "paused");
    assert_eq!(w.get("web", "/").status, 200);

    docker.run(&format!(
        "run -d --name restless {labels} --health-cmd=true --health-interval=100ms app"
    ));
    docker.wait("restless", "exited");
    w.cli("status").assert(0, "restless is stopped and not frozen");
}

#[test]
#[ignore = "needs Docker"]
fn a_compose_service_keeps_its_count_at_adoption_and_its_name_when_recreated() {
    let (docker, mut w) = rig();
    let write = |w: &Wakeline, name: &str| {
        let labels = "{ON, wakeline.idle: 3s}";
        write_services(
            w,
            &format!("web: {{image: app, command: --name {name}, scale: 3, labels: {labels}}}"),
        );
    };
    write(&w, "old");
    compose(&docker, &w, "up -d");
    let began = Instant::now();
    w.start("up");
    let count = || w.status("shop/web")["instances"].as_array().unwrap().len();
    assert_eq!(count(), 3);
    wait_for(count, |count| *count < 3);
    assert!(began.elapsed() >= Duration::from_secs(3));
    w.wait("shop/web", ASLEEP);

    let mut open = w.send("web.shop", "GET /drip?count=2&delay=1h", b"");
    open.head();
    write(&w, "new");
    compose(&docker, &w, "up -d");
    assert!(w.get("web", "/").text().contains("new"));
    assert_eq!(docker.containers().len(), 3);
    compose(&docker, &w, "down");
    wait_for(|| w.json("status")["workloads"].to_string(), |all| all == "[]");
}

#[test]
#[ignore = "needs Docker"]
fn a_sablier_group_wakes_as_one_even_after_a_restart_without_the_daemon() {
    let (mut docker, mut w) = rig();
    for name in ["wiki", "search"] {
        docker
            .run(&format!("create --name {name} -l sablier.enable=true -l sablier.group=docs app"));
    }
    w.start("up");
    w.stop(Signal::TERM);
    docker.stop_daemon();
    w.start("up");
    let mut held = w.send("wiki", "GET /", b"");
    docker.start_daemon();
    assert_eq!(held.answer().status, 200);
    docker.wait("search", "running");
}

#[test]
#[ignore = "needs Docker"]
fn what_is_wrong_with_labels_ports_networks_and_the_proxy_is_in_status() {
    let (docker, mut w) = rig();
    for (name, flags) in [
        ("typo", "-l wakeline.idel=5m"),
        ("mail", "--expose 25"),
        ("island", "--network none"),
        ("web", "-l traefik.http.routers.web.rule=Host(`web.example`)"),
    ] {
        docker.run(&format!("create --name {name} -l wakeline.enable=true {flags} app"));
    }
    docker.run("run -d --rm --name fleeting -l wakeline.enable=true -l wakeline.idle=1ms app");
    w.variables.push(("WAKELINE_TOKEN", "sesame".into()));
    w.start("up");
    for words in [
        "did you mean `wakeline.idle`",
        "mail has the ports 25, 8080",
        "shares no network with island",
        "nobody fetches /v1/traefik",
        "would be removed by its first sleep",
    ] {
        w.cli("status").assert(0, words);
    }
    let fetch = |path, headers| {
        Connection::open(w.admin)
            .send("wakeline:9080", &format!("GET {path}"), headers, b"")
            .answer()
    };
    let basic = "Authorization: Basic YWRtaW46c2VzYW1l\r\n";
    assert_eq!((fetch("/v1/traefik", "").status, fetch("/v1/workloads", basic).status), (401, 401));
    assert!(
        fetch("/v1/traefik", basic)
            .text()
            .contains(&format!("http://wakeline:{}", w.gateway.port()))
    );
    assert!(
        !w.cli("status")
            .assert(0, "cannot wake web: it lacks `traefik.enable=true`")
            .text
            .contains("nobody fetches")
    );
    assert!(fetch("/v1/traefik?exposedByDefault=true", basic).text().contains("web.example"));
    assert!(
        !fetch("/v1/traefik?exposedByDefault=true&label=side=public", basic)
            .text()
            .contains("web.example")
    );
    docker.run("rm typo");
    wait_for(|| w.cli("status").text, |status| !status.contains("wakeline.idle"));
    assert_eq!(docker.state("fleeting"), "running");
}

#[test]
#[ignore = "needs Docker"]
fn no_implied_host_leads_around_a_login_or_is_open_to_another_machine() {
    let (docker, mut w) = rig();
    let guard = "-l traefik.enable=true -l traefik.http.routers.shop.rule=Host(`shop.test`) \
        -l traefik.http.routers.shop.middlewares=login@file";
    for (name, labels) in
        [("shop", guard), ("open", ""), ("named", "-l wakeline.hosts=named.localhost")]
    {
        docker.run(&format!("create --name {name} -l wakeline.enable=true {labels} app"));
    }
    w.start("up --listen 0.0.0.0:8080");
    let status = |address: &str, host| {
        Connection::open(address.parse().unwrap()).send(host, "GET /", "", b"").answer().status
    };
    let hosts = ["shop.test", "shop.localhost", "open.localhost", "named.localhost"];
    assert_eq!(hosts.map(|host| status("127.0.0.1:8080", host)), [404, 404, 200, 200]);
    // From Docker's bridge.
    assert_eq!(hosts.map(|host| status("172.17.0.1:8080", host)), [404, 404, 404, 200]);
}

#[test]
#[ignore = "needs Docker"]
fn neither_a_stranger_nor_an_image_takes_a_path_of_a_host_that_is_in_use() {
    let (docker, mut w) = rig();
    let claim = "LABEL wakeline.enable=true wakeline.hosts=shop.localhost wakeline.paths=/image";
    docker.import("sly", &["sh"], &[claim, "EXPOSE 80", "CMD sh"]);
    docker.run("create --name shop -l wakeline.enable=true -l wakeline.hosts=shop.localhost app --name shop");
    w.start("up");
    docker.run("create --name pulled sly");
    docker.run("create --name thief -l wakeline.enable=true -l wakeline.hosts=shop.localhost -l wakeline.paths=/login app");
    let status = wait_for(|| w.cli("status").text, |status| status.contains("host-taken"));
    assert!(!status.contains("pulled"), "{status}");
    for path in ["/login", "/image"] {
        assert!(w.get("shop", path).text().contains("from shop"));
    }
    assert_eq!(["thief", "pulled"].map(|name| docker.state(name)), ["created"; 2]);
}

#[test]
#[ignore = "needs Docker"]
fn a_key_that_traefik_has_kept_is_refused_once_its_router_has_a_login() {
    let (docker, mut w) = rig();
    let create = |more| {
        let labels = "-l wakeline.enable=true -l traefik.enable=true -l traefik.http.routers.shop.rule=Host(`shop.test`)";
        docker.run(&format!("create --name shop {labels} {more} app"));
    };
    create("");
    w.start("up");
    let key = || {
        let document = w.api(&w.token(), "GET /v1/traefik", "").text();
        Some(document.split(r#""wakeline-route":""#).nth(1)?.split('"').next()?.to_owned())
    };
    let send = |key: &str| {
        let headers = format!("Wakeline-Route: {key}\r\nX-Forwarded-Proto: https\r\n");
        Connection::open(w.gateway).send("shop.test", "GET /headers", &headers, b"").answer()
    };
    let old = key().unwrap();
    assert!(
        send(&old).text().contains("x-forwarded-proto: https"),
        "a valid key vouches for the proxy"
    );

    docker.run("rm -f shop");
    create("-l traefik.http.routers.shop.middlewares=login@file");
    wait_for(|| send(&old), |answer| answer.verdict() == (503, Some("stale-route")));
    let new = wait_for(key, |key| key.as_ref().is_some_and(|key| *key != old)).unwrap();
    assert_eq!(send(&new).status, 200);
}

#[test]
#[ignore = "needs Docker"]
fn a_bad_label_keeps_out_its_own_service_only_and_the_last_good_ones_serve_on() {
    let (docker, mut w) = rig();
    let write = |w: &Wakeline, web_idle: &str, db_idle: &str| {
        write_services(
            w,
            &format!(
                "web: {{image: app, depends_on: [db], labels: {{ON, wakeline.idle: {web_idle}}}}},
                 db: {{image: app, labels: {{ON, wakeline.idle: {db_idle}}}}},
                 raw: {{image: app, labels: {{ON, wakeline.tcp: '127.0.0.1:7000'}}}},
                 twin: {{image: app, labels: {{ON, wakeline.tcp: '127.0.0.1:7000'}}}}"
            ),
        );
    };
    write(&w, "100ms", "soon");
    compose(&docker, &w, "up -d");
    w.start("up");
    w.cli("status").assert(0, "are not applied to db").assert(0, "are not applied to twin");
    w.wait("shop/web", ASLEEP);
    assert_eq!(w.get("web", "/").status, 200);
    let mut raw = Connection::open(([127, 0, 0, 1], 7000).into());
    assert_eq!(raw.send("any", "GET /", "", b"").answer().status, 200);

    w.wait("shop/web", ASLEEP);
    write(&w, "never", "100ms");
    compose(&docker, &w, "create");
    wait_for(|| w.cli("status").text, |status| status.contains("are not applied to web"));
    w.stays(6.0, "shop/web", ASLEEP);
    assert_eq!(w.get("web", "/").status, 200);
}

#[test]
#[ignore = "needs Docker"]
fn a_containers_own_stop_signal_and_grace_period_are_obeyed() {
    let (docker, mut w) = rig();
    let script = r#"[sh, -c, 'trap "echo heard" USR1; while :; do sleep 0.1; done']"#;
    let stubborn =
        format!("image: app, entrypoint: {script}, stop_signal: SIGUSR1, stop_grace_period: 1s");
    write_services(
        &w,
        &format!(
            "labelled: {{{stubborn}, labels: {{ON, wakeline.idle: 1s, wakeline.route: false}}}},
             adopted: {{{stubborn}}}"
        ),
    );
    compose(&docker, &w, "up -d");
    let adopted = "adopted: {run: {adopt: service/shop/adopted}, route: false, scale: {idle: 1s}}";
    w.write("wakeline.yaml", adopted);
    w.start("up");
    for name in ["shop-labelled-1", "shop-adopted-1"] {
        docker.wait(name, "exited");
        assert_eq!(docker.run(&format!("logs {name}")), "heard");
        // The default of 30 s would show between the signal and the kill.
        let until = jiff::Timestamp::now().as_second() + 1;
        let filters = format!("--filter event=kill --filter container={name}");
        let kills = docker
            .run(&format!("events --since 1 --until {until} {filters} --format {{{{.TimeNano}}}}"));
        let times: Vec<_> =
            kills.lines().map(|time| Duration::from_nanos(time.parse().unwrap())).collect();
        assert!(times.len() == 2 && times[1] - times[0] < Duration::from_secs(29), "{times:?}");
    }
}
