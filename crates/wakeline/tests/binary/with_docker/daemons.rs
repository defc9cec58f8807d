//! How the daemon is found, and which daemons are refused.

use std::net::{Shutdown, SocketAddr, TcpListener};
use std::os::unix::net::UnixStream;
use std::{io, thread};

use wakeline_testkit::{Docker, Middleman, Signal};

use super::rig;

/// Makes the daemon's socket reachable at a port of the test's own network.
fn socket_proxy(docker: &Docker) -> SocketAddr {
    let (listener, socket) = (TcpListener::bind("127.0.0.1:0").unwrap(), docker.socket());
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let Ok(mut daemon) = UnixStream::connect(&socket) else { return };
            let (mut from_client, mut to_daemon) =
                (client.try_clone().unwrap(), daemon.try_clone().unwrap());
            thread::spawn(move || {
                let _ = io::copy(&mut from_client, &mut to_daemon);
                to_daemon.shutdown(Shutdown::Both)
            });
            thread::spawn(move || io::copy(&mut daemon, &mut client));
        }
    });
    address
}

#[test]
#[ignore = "needs Docker"]
fn the_current_context_names_the_daemon_unless_the_environment_does() {
    let (docker, mut w) = rig();
    docker.run("create --name web -l wakeline.enable=true app");
    w.variables.retain(|(name, _)| *name != "DOCKER_HOST");
    w.shell(&format!("docker context create here --docker host={}", docker.host())).assert(0, "");
    w.shell("docker context create far --docker host=ssh://me@far.invalid").assert(0, "");
    w.shell("docker context use far").assert(0, "");
    w.cli("up").assert(1, "the host of the Docker context \"far\" must be");
    w.shell("DOCKER_CONTEXT=typo wakeline up").assert(1, "there is no Docker context \"typo\"");

    w.shell("docker context use here").assert(0, "");
    w.start("up");
    assert_eq!(w.get("web", "/").status, 200);
}

#[test]
#[ignore = "needs Docker"]
fn a_socket_proxy_gets_versioned_requests_and_a_daemon_elsewhere_is_refused() {
    let (docker, mut w) = rig();
    docker.run("create --name web -l wakeline.enable=true app");
    let middleman = Middleman::start(socket_proxy(&docker));
    w.variables.push(("DOCKER_HOST", format!("tcp://{}", middleman.address)));
    w.start("up");
    assert_eq!(w.get("web", "/").status, 200);
    let (_, start) = &middleman.writes()[0];
    assert!(start.starts_with("POST /v1.4"), "{start}");
    w.stop(Signal::TERM);

    // In the test's own network, an address that is not this machine's now leads to the daemon.
    let redirect = format!("-d 172.17.9.9 -p tcp -j DNAT --to-destination {}", middleman.address);
    w.shell(&format!("iptables -t nat -I OUTPUT {redirect}")).assert(0, "");
    w.shell("DOCKER_HOST=tcp://172.17.9.9 wakeline up").assert(1, "it is on another machine");
}
