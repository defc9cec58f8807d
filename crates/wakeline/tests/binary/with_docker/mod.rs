//! Against a real Docker daemon. What all engines share is in `conformance`.

mod adopted;
mod behind_proxies;
mod functions;
mod owned;

use wakeline_testkit::{Docker, Wakeline};

const ASLEEP: &str = r#"{"state": "asleep", "instances": []}"#;

/// Wakeline is not yet started.
pub(crate) fn rig() -> (Docker, Wakeline) {
    let (docker, mut wakeline) = (Docker::start(env!("CARGO_BIN_EXE_wakeline")), crate::wakeline());
    docker.serve(&mut wakeline);
    (docker, wakeline)
}
