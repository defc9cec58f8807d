//! Tests of the document that a set of labels leads to.

use serde_json::{Value, json};
use wakeline_model::WorkloadId;
use wakeline_testkit::{Connection, Server, wait_for};

use crate::labels::Labels;
use crate::{Client, ProviderDocument, Service, grammar, provider_document, rules};

/// Makes a container, which is a workload on port 80 if it has a name. Each label is `KEY=VALUE`,
/// below `traefik.http.`.
fn container(name: &str, labels: &[&str]) -> Service {
    let pair = |label: &&str| {
        label
            .split_once('=')
            .map(|(key, value)| (format!("traefik.http.{key}"), value.to_owned()))
            .unwrap()
    };
    let id = name.parse().ok().map(|name| WorkloadId { namespace: "ns".parse().unwrap(), name });
    Service {
        workload: id.map(|id| (id, Some(80))),
        labels: Labels::read(&labels.iter().map(pair).collect()),
        provider: "docker",
        implicit_service: name.into(),
        is_enabled: Some(true),
    }
}

fn fetch(services: &[Service]) -> (Value, String) {
    let client = Client {
        gateway: "http://wakeline:8080",
        header: "route",
        key: &|id, _| id.to_string(),
        exposed_by_default: false,
    };
    let ProviderDocument { mut document, warnings } = provider_document(services, &client);
    (document["http"].take(), warnings.join("\n"))
}

const RULE: &str = "routers.r.rule=Host(`a.example`)";

#[test]
fn a_router_keeps_its_rule_tls_and_middlewares_and_outranks_the_original() {
    let web = container(
        "web",
        &[
            RULE,
            "routers.r.entryPoints=web, secure",
            "routers.r.tls=true",
            "routers.r.tls.domains[3].sans=b.example,c.example",
            "routers.R.middlewares=both@docker,waker,Shared,limit@file",
            "middlewares.both.chain.middlewares=Mark,other",
            "middlewares.Mark.headers.customRequestHeaders.Status=a,b",
        ],
    );
    let (http, warnings) =
        fetch(&[web, container("", &["middlewares.waker.plugin.sablier.group=shop"])]);
    let router = json!({
        "rule": "Host(`a.example`)", "priority": "18", "service": "wakeline", "entrypoints": ["web", "secure"],
        "tls": {"domains": [{"sans": ["b.example", "c.example"]}]},
        "middlewares": ["wakeline_ns_web_both", "Shared@docker", "limit@file", "wakeline_ns_web__key_r", "wakeline-retry"],
    });
    assert_eq!((&http["routers"], &*warnings), (&json!({"wakeline_ns_web_r": router}), ""));
    let middlewares = json!({
        "wakeline-retry": {"retry": {"attempts": "100", "initialInterval": "200ms"}},
        "wakeline_ns_web_both": {"chain": {"middlewares": ["wakeline_ns_web_mark", "other@docker"]}},
        "wakeline_ns_web_mark": {"headers": {"customrequestheaders": {"Status": "a,b"}}},
        "wakeline_ns_web__key_r": {"headers": {"customRequestHeaders": {"route": "ns/web"}}},
    });
    assert_eq!(http["middlewares"], middlewares);
}

#[test]
fn a_routers_digest_changes_with_what_guards_it_and_with_nothing_else() {
    let digest = |own: &[&str], shared: &str| {
        let chained =
            ["routers.r.middlewares=both", "middlewares.both.chain.middlewares=login,both"];
        let services = [
            container("web", &[&[RULE], &chained[..], own].concat()),
            container("other", &[shared]),
        ];
        rules(&services).into_iter().find(|(id, _)| id.name.as_str() == "web").unwrap().1[0]
    };
    let (ann, bob) =
        ("middlewares.login.basicauth.users=ann", "middlewares.login.basicauth.users=bob");
    let before = digest(&[], ann);
    assert_ne!(digest(&[], bob), before);
    assert_ne!(digest(&["routers.r.entrypoints=internal"], ann), before);
    assert_eq!(
        digest(&["routers.s.rule=Host(`b.example`)", "middlewares.unused.compress=true"], ann),
        before
    );
}

#[test]
fn a_router_that_leads_anywhere_else_is_not_copied() {
    let routers = |labels: &[&str]| {
        fetch(&[container("web", &[&[RULE], labels].concat())]).0.get("routers").is_some()
    };
    assert!(routers(&["routers.r.service=web@docker"]));
    assert!(!routers(&["routers.r.service=login"]));
    assert!(!routers(&["routers.r.service=api@internal"]));
    assert!(!routers(&["routers.r.service=admin", "services.admin.loadbalancer.server.port=81"]));
}

#[test]
fn a_container_that_traefik_would_not_use_is_left_out_alone_and_named() {
    let unexposed = Service { is_enabled: None, ..container("odd", &[RULE]) };
    let malformed = [
        "routers.r.entrypoint=web",
        "routers.r.priority=high",
        "routers.r.tls[99999]=x",
        "routers.r=x",
        "middlewares.m.basicauth=true",
    ];
    for odd in
        malformed.map(|label| container("odd", &[RULE, label])).into_iter().chain([unexposed])
    {
        let (http, warnings) = fetch(&[odd, container("web", &[RULE])]);
        assert_eq!(
            Vec::from_iter(http["routers"].as_object().unwrap().keys()),
            ["wakeline_ns_web_r"]
        );
        assert!(warnings.starts_with("Traefik cannot wake ns/odd"), "{warnings}");
    }
}

#[test]
fn one_workloads_password_never_opens_another() {
    let guarded = |name, users: &[&str]| {
        container(name, &[&[RULE, "routers.r.middlewares=auth"], users].concat())
    };
    let services = [
        guarded("a", &["middlewares.auth.basicauth.users=a:1"]),
        guarded("b", &["middlewares.auth.basicauth.users=b:2"]),
        guarded("c", &[]),
    ];
    let (http, _) = fetch(&services);
    let first =
        |name: &str| http["routers"][format!("wakeline_ns_{name}_r")]["middlewares"][0].clone();
    assert_eq!(
        ["a", "b", "c"].map(first),
        ["wakeline_ns_a_auth", "wakeline_ns_b_auth", "auth@docker"]
    );
}

#[test]
fn a_copy_never_ties_with_a_router_that_outranked_the_original() {
    let priority = |rule| {
        let (http, warnings) = fetch(&[
            container("web", &[RULE, "routers.r.priority=10"]),
            container("", &[rule, "routers.guard.priority=11"]),
        ]);
        (http["routers"]["wakeline_ns_web_r"]["priority"].clone(), warnings.contains("guard"))
    };
    assert_eq!(
        priority("routers.guard.rule=Host(`a.example`) && PathPrefix(`/admin`)"),
        (json!("10"), true)
    );
    assert_eq!(priority("routers.guard.rule=PathPrefix(`/admin`)"), (json!("10"), true));
    assert_eq!(priority("routers.guard.rule=Host(`b.example`)"), (json!("11"), false));
}

#[test]
fn error_pages_from_a_service_that_sleeps_do_not_disable_the_router() {
    let (http, warnings) = fetch(&[container(
        "web",
        &[RULE, "routers.r.middlewares=pages", "middlewares.pages.errors.service=web"],
    )]);
    assert_eq!(
        http["routers"]["wakeline_ns_web_r"]["middlewares"],
        json!(["wakeline_ns_web__key_r", "wakeline-retry"])
    );
    assert!(warnings.contains("pages"));
}

#[test]
#[ignore = "needs Traefik"]
fn with_docker_tools_traefik_itself_reads_a_document_with_every_key() {
    let routers = grammar::examples("routers").into_iter().filter(|(path, _)| path != "service");
    let mut labels: Vec<_> =
        routers.map(|(path, value)| format!("routers.all.{path}={value}")).collect();
    let middlewares = grammar::examples("middlewares").into_iter().enumerate();
    labels.extend(
        middlewares.map(|(index, (path, value))| format!("middlewares.m{index}.{path}={value}")),
    );
    let probe = [
        RULE,
        "routers.r.middlewares=small,away",
        "middlewares.small.compress=true",
        "middlewares.away.redirectscheme.scheme=https",
    ];
    let (http, warnings) = fetch(&[container(
        "web",
        &labels.iter().map(String::as_str).chain(probe).collect::<Vec<_>>(),
    )]);
    assert_eq!(warnings, "");
    assert!(http["middlewares"].as_object().unwrap().len() > 150);

    let command = "traefik --global.checknewversion=false --entrypoints.web.address=127.0.0.1:PORT --providers.file.filename=all.yaml";
    let traefik = Server::start(command, &[("all.yaml", &json!({"http": http}).to_string())]);
    wait_for(
        || Connection::open(traefik.address()).send("a.example", "GET /", "", b"").answer().status,
        |status| *status == 302,
    );
}

#[test]
fn a_service_that_is_spoken_to_in_http2_is_so_through_the_gateway_too() {
    let (http, _) =
        fetch(&[container("web", &[RULE, "services.s.loadbalancer.server.scheme=h2c"])]);
    let service = http["routers"]["wakeline_ns_web_r"]["service"].as_str().unwrap();
    assert_eq!(
        http["services"][service]["loadBalancer"]["servers"],
        json!([{"url": "h2c://wakeline:8080"}])
    );
}
