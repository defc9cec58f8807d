//! Labels in Compose files.

use wakeline_manifest::{Options, Purpose, ReadContext};

use crate::{COMPOSE, added, converted, edit, findings, manifest, source};

#[test]
fn labels_come_to_the_same_workloads_as_a_native_file() {
    let native = "
x-shared: &shared {namespace: book-shop, rollout: {surge: 0}}
workloads:
  web:
    <<: *shared
    run: {adopt: service/book_shop/web, port: 3000, ready: /healthz}
    route:
      localHosts: web.book-shop.localhost
      also: [{hosts: books.example.com, paths: /shop}]
      hold: {timeout: 6m}
      quiet: {userAgents: [UptimeRobot, Gatus]}
    scale: {max: 2, idle: 10m}
    triggers: [{type: http, name: busy, concurrency: 25}]
    needs: db
  db:
    <<: *shared
    run: {adopt: service/book_shop/db, startTimeout: 1m}
    route: false
    scale: {sleep: freeze}
  reports:
    <<: *shared
    run: {adopt: service/book_shop/reports, port: 80}
    route: {localHosts: reports.book-shop.localhost, waitingPage: true}
    scale: {idle: 1h}
    triggers: [{type: cron, name: running-hours, timezone: UTC, start: '30 22 * * 5,6', end: '0 6 * * 6,0', desiredReplicas: 1}]
    groups: [finance, office]";
    assert_eq!((findings(COMPOSE), findings(native)), (vec![], vec![]));
    assert_eq!(converted(&manifest(COMPOSE)), converted(&manifest(native)));
}

#[test]
fn no_label_of_ours_is_dropped_in_silence() {
    let idle = "wakeline.idle=10m";
    for (old, new, verdict) in [
        (idle, "wakeline.idle=soon", "error invalid-value"),
        (idle, "wakeline.idel=10m", "error unknown-key"),
        (idle, "wakeline.scale.idel=10m", "error unknown-key"),
        (idle, "wakeline.=1", "error unknown-key"),
        (idle, "wakeline.ready=/", "error duplicate-key"),
        (idle, "wakeline.image=other", "error not-applicable"),
        (idle, "wakeline.run.envFile=/etc/passwd", "error not-applicable"),
        (idle, "wakeline.namespace=other", "error not-applicable"),
        (idle, "wakeline.idle=${IDLE:-5m}", ""),
        (idle, "wakeline.hosts=shop.${DOMAIN}", ""),
        (idle, "wakeline.route=true", ""),
        (idle, "wakeline.needs=DB", ""),
        (idle, "wakeline.needs=db,typo", "note unresolved-reference"),
        ("ports: [", "expose: [22]\n    ports: !override [", "error ambiguous-port"),
        ("`reports.${DOMAIN}`)", "`books.example.com`) && PathPrefix(`/shop`)", ""),
        ("dynamic.theme", "names", "warning unsupported"),
        (
            "  mail:\n    image",
            "  backup: {depends_on: [db]}\n  mail:\n    image",
            "warning unmanaged-dependent",
        ),
        (idle, "wakeline.idle=$$IDLE", "error invalid-value"),
        (idle, "sablier.anti-affinity=gpu", "warning unsupported"),
        ("sablier.enable: true", "sablier.enable: ture", "error invalid-value"),
        ("22:30-06:00", "22:30-24:00", "error invalid-value"),
        ("Fri,Sat", "Fri,Caturday", "error invalid-value"),
        ("8000:3000\"", "8000:3000\", \"9000:9000\"", "error ambiguous-port"),
        ("8000:3000\"", "8000:3000\", \"53:53/udp\"", ""),
        ("shop/mail:1", "shop/mail:1\n    labels: [wakeline.idle=1m]", "warning not-applicable"),
        ("shop/db:16", "shop/db:16\n    depends_on: [web]", "error needs-cycle"),
    ] {
        assert_eq!(added(COMPOSE, old, new), [verdict; 2], "{new}");
    }
    let found = findings(&edit(COMPOSE, idle, "wakeline.idle=soon"));
    assert!(found[0].starts_with("a.yaml:13:9:"), "{found:?}");
}

#[test]
fn a_file_with_no_service_of_ours_gets_a_warning_unless_it_was_only_found_in_a_folder() {
    let text =
        "services: {web: {image: a, labels: {wakeline.enable: false, sablier.enable: true}}}";
    assert!(findings(text)[0].contains("none-opted-in"));
    let options = Options {
        trigger_types: &[],
        allow: &[],
        context: &ReadContext::default(),
        purpose: Purpose::Check,
    };
    assert_eq!(
        wakeline_manifest::read(&[source(text).found_in_folder(true)], options).findings,
        []
    );
}

#[test]
fn dependencies_and_middlewares_are_followed_through_services_that_have_not_opted_in() {
    let text = "services:
  app:
    depends_on: {migrate: {condition: service_completed_successfully}, pool: {}}
    labels: [sablier.enable=true, traefik.http.routers.app.middlewares=wake@docker]
  migrate: {depends_on: [db]}
  pool:
    depends_on: [cache, pool]
    labels:
      - traefik.http.middlewares.wake.plugin.sablier.group=default
      - traefik.http.middlewares.wake.plugin.sablier.sessionDuration=2h
  db: {labels: [sablier.enable=true]}
  cache: {labels: [wakeline.enable=true]}";
    assert_eq!(findings(text), [""; 0]);
    let summary = |parsed: &wakeline_manifest::ParsedWorkload| {
        let wakeline_model::Workload { needs, groups, scale, .. } = &*parsed.workload;
        (
            needs.iter().map(|name| name.as_str()).collect::<Vec<_>>().join(" "),
            groups.len(),
            scale.idle.as_secs(),
        )
    };
    let summaries: Vec<_> = manifest(text).workloads.iter().map(summary).collect();
    assert_eq!(
        summaries,
        [("cache db".into(), 1, 7200), (String::new(), 1, 300), (String::new(), 0, 300)]
    );
}

#[test]
fn with_no_name_the_project_is_its_folder() {
    let converted = converted(&manifest("services: {Web_1: {labels: [wakeline.enable=1]}}"));
    assert!(
        converted.contains("web-1:\n    namespace: srv\n    run:\n      adopt: service/srv/Web_1"),
        "{converted}"
    );
}
