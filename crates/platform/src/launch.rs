//! What the controller hands to an engine with a start or a deployment.

use std::collections::BTreeMap;

use secrecy::SecretSlice;
use wakeline_model::Ident;

/// What a start or a deployment needs besides its `run`.
#[derive(Default)]
pub struct LaunchEnv {
    pub secrets: Secrets,
    /// Such as where the workloads that it needs are. Its own `env` wins over them.
    pub variables: Vec<(String, String)>,
}

pub type Secrets = BTreeMap<Ident, SecretSlice<u8>>;
