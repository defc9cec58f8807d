//! The examples as they stand, with Wakeline in its own image and the real proxies.

use std::net::{SocketAddr, TcpStream};

use wakeline_testkit::{Answer, Connection, Docker, output_of, wait_for};

use crate::ROOT;
const BINARY: &str = env!("CARGO_BIN_EXE_wakeline");

/// Returns when the stack has fallen asleep.
fn example(name: &str, image: &str, changes: &[&str]) -> Docker {
    let docker = Docker::start(BINARY);
    docker.import(image, &[name, "sh"], changes);
    output_of(docker.command(&format!("{ROOT}/scripts/image")).args(["wakeline", BINARY]));
    let mut compose = docker.command("docker-compose");
    compose.env("DOCKER_SOCKET", docker.socket()).env("IDLE", "1s");
    compose.env("WAKELINE_TRAEFIK_TOKEN", "sesame");
    output_of(compose.args(["-f", &format!("{ROOT}/examples/{name}/compose.yaml"), "up", "-d"]));
    wait_until_asleep(&docker);
    docker
}

fn wait_until_asleep(docker: &Docker) {
    wait_for(
        || ["demo-shop-1", "demo-store-1"].map(|container| docker.state(container)),
        |states| *states == ["exited"; 2],
    );
}

/// `None` while the proxy is still starting.
fn ask(request: &str, headers: &str, body: &[u8]) -> Option<Answer> {
    let proxy = SocketAddr::from(([127, 0, 0, 1], 8000));
    TcpStream::connect(proxy).ok()?;
    Some(Connection::open(proxy).send("shop.localhost", request, headers, body).answer())
}

fn started(docker: &Docker, container: &str) -> jiff::Timestamp {
    docker.inspect(container)["State"]["StartedAt"].as_str().unwrap().parse().unwrap()
}

#[test]
#[ignore = "needs Docker"]
fn a_stack_wakes_through_traefik_and_only_with_the_password() {
    let docker = example("traefik", "traefik:v3", &[r#"ENTRYPOINT ["traefik"]"#]);
    wait_for(
        || docker.run("exec demo-wakeline-1 wakeline status"),
        |status| !status.contains("nobody fetches"),
    );
    let before = started(&docker, "demo-shop-1");
    // Traefik gathers changes for a while, and its own router may still stand in for ours.
    let guest = "Authorization: Basic Z3Vlc3Q6c2VzYW1l\r\n";
    wait_for(|| ask("GET /", "", b"").map(|answer| answer.status), |status| *status == Some(401));
    assert_eq!(started(&docker, "demo-shop-1"), before);
    wait_for(
        || ask("GET /", guest, b"").map(|answer| answer.status),
        |status| *status == Some(200),
    );

    wait_until_asleep(&docker);
    let before = started(&docker, "demo-shop-1");
    assert_eq!(ask("GET /", "", b"").unwrap().status, 401);
    assert_eq!(started(&docker, "demo-shop-1"), before);
    let headers =
        ask("GET /headers", &format!("{guest}Wakeline-Route: store.demo\r\n"), b"").unwrap().text();
    assert!(
        headers.contains("host: shop.localhost") && !headers.contains("wakeline-route"),
        "{headers}"
    );
    assert!(
        started(&docker, "demo-store-1") > before
            && started(&docker, "demo-shop-1") > started(&docker, "demo-store-1")
    );
}

#[test]
#[ignore = "needs Docker"]
fn a_stack_wakes_through_caddy_with_its_body_intact_and_the_image_runs_containers_of_its_own() {
    let docker = example(
        "caddy",
        "caddy:2",
        &[r#"CMD ["caddy", "run", "--config", "/etc/caddy/Caddyfile"]"#],
    );
    wait_for(
        || docker.run("exec demo-wakeline-1 wakeline status"),
        |status| status.contains("demo/shop"),
    );
    wait_for(
        || output_of(docker.command("sh").args(["-c", "docker logs demo-caddy-1 2>&1"])),
        |log| log.contains("serving initial configuration"),
    );
    let body: Vec<_> = (0..=255).cycle().take(100_000).collect();
    assert_eq!(ask("POST /echo", "", &body).unwrap().body, body);
    let headers = ask("GET /headers", "", b"").unwrap().text();
    let forwarded = headers.lines().find(|line| line.starts_with("x-forwarded-for"));
    assert!(forwarded.unwrap().contains(", "), "the client comes before Caddy: {headers}");

    let shop = || docker.run("exec demo-wakeline-1 wakeline status demo/shop");
    let is_asleep = |status: &String| {
        assert!(!status.contains("`cat`"), "{status}");
        status.contains("asleep")
    };
    wait_for(shop, is_asleep);

    let own = "workloads: {own: {run: {image: app, args: [--name, own]}, route: {hosts: shop.localhost, paths: /own}}}";
    output_of(docker.command("sh").args([
        "-c",
        "echo \"$0\" | docker exec -i demo-wakeline-1 wakeline apply -",
        own,
    ]));
    assert!(ask("GET /own", "", b"").unwrap().text().contains("Hello from own"));
}
