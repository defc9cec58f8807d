//! Against a real Docker daemon. What all engines share is in `conformance`.

mod adopted;
mod behind_proxies;
pub(crate) mod by_hand;
mod daemons;
pub(crate) mod direct_use;
mod functions;
mod owned;
pub(crate) mod removed;
mod week;

use std::process::Command;

use wakeline_testkit::{Docker, Wakeline, output_of};

const AWAKE: &str = r#"{"state": "awake"}"#;
pub(crate) const ASLEEP: &str = r#"{"state": "asleep", "instances": []}"#;

/// Wakeline is not yet started.
pub(crate) fn rig() -> (Docker, Wakeline) {
    let (docker, mut wakeline) = (Docker::start(env!("CARGO_BIN_EXE_wakeline")), crate::wakeline());
    docker.serve(&mut wakeline);
    (docker, wakeline)
}

/// Writes the Compose file of the project `shop`. `ON` stands for the label that opts in.
fn write_services(w: &Wakeline, services: &str) {
    let services = services.replace("ON", "wakeline.enable: true");
    std::fs::write(w.path("compose.yaml"), format!("name: shop\nservices: {{\n {services}\n }}\n"))
        .unwrap();
}

fn compose_command(docker: &Docker, w: &Wakeline, arguments: &str) -> Command {
    let mut command = docker.command("docker-compose");
    command.args(arguments.split(' ')).current_dir(w.path(""));
    command
}

#[track_caller]
fn compose(docker: &Docker, w: &Wakeline, arguments: &str) {
    output_of(&mut compose_command(docker, w, arguments));
}
