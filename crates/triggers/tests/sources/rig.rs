//! The harness that reads triggers, and holds every type to the same behaviour.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::Runtime;
use wakeline_model::{MetricValue, Name, WorkloadId};
use wakeline_platform::{Pods, Poller, Query, clock};
use wakeline_testkit::{Server, certify, wait_for};
use wakeline_triggers::{Identity, IdentityPolicy, Platform, TriggerPoller};

use crate::panics;
use crate::relay::{Behavior, Relay};

pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.enable_all().thread_name(panics::WORKER_THREAD).build().unwrap()
});
pub(crate) const HTTP_FLOOD: &[u8] = b"HTTP/1.1 200 OK\r\n\r\n";
/// Every password in these tests contains one of these. The second and third are the first in
/// base64.
const SECRETS: [&str; 3] = ["sesame", "c2VzYW1l", "NhbWU"];

#[derive(Clone)]
pub(crate) struct Trigger {
    poller: Arc<TriggerPoller>,
    kind: &'static str,
    /// The settings, in which `@address`, `@host` and `@port` are filled in at each read.
    settings: BTreeMap<String, String>,
    address: SocketAddr,
    is_from_tenant: bool,
}

impl Trigger {
    pub(crate) fn new(kind: &'static str, address: SocketAddr, settings: Value) -> Self {
        let defaults = [("timeout".into(), "30s".into())].into();
        Self {
            poller: TriggerPoller::new(Platform::default()).into(),
            kind,
            settings: defaults,
            address,
            is_from_tenant: false,
        }
        .with(settings)
    }

    /// Returns a copy with these settings changed. An empty value unsets its key.
    pub(crate) fn with(&self, settings: Value) -> Self {
        let text = |value: &Value| value.as_str().map_or(value.to_string(), str::to_owned);
        let mut changed = self.clone();
        changed.settings.extend(
            settings.as_object().unwrap().iter().map(|(key, value)| (key.clone(), text(value))),
        );
        changed
    }

    pub(crate) fn at(&self, address: SocketAddr) -> Self {
        Self { address, ..self.clone() }
    }

    /// Returns a copy that is read as if it were written in a label or a tag.
    pub(crate) fn as_tenant(&self) -> Self {
        Self { is_from_tenant: true, ..self.clone() }
    }

    /// Returns a copy in a Wakeline that has these variables, and that may send its tokens to the
    /// server's own address.
    pub(crate) fn with_identity(&self, policy: IdentityPolicy, variables: Value) -> Self {
        let hosts = vec![wakeline_model::HostPattern::Exact("127.0.0.1".into())];
        let identity =
            Identity { policy, hosts, variables: serde_json::from_value(variables).unwrap() };
        self.on(Platform { identity, ..Platform::default() })
    }

    /// Returns a copy in a Wakeline that runs on `platform`.
    pub(crate) fn on(&self, platform: Platform) -> Self {
        Self { poller: TriggerPoller::new(platform).into(), ..self.clone() }
    }

    /// Reads the trigger once. The test fails if anything panics meanwhile, though the poller
    /// reports that as an ordinary error.
    pub(crate) fn read(&self) -> MetricValue {
        let host = self.address.ip().to_string();
        let port = self.address.port().to_string();
        let fill = |text: &str| {
            text.replace("@address", "@host:@port").replace("@host", &host).replace("@port", &port)
        };
        let settings: BTreeMap<_, _> =
            self.settings.iter().map(|(key, value)| (key.clone(), fill(value))).collect();
        let query = Query {
            workload: WorkloadId {
                namespace: "team".parse().unwrap(),
                name: "shop".parse().unwrap(),
            },
            is_from_tenant: self.is_from_tenant,
            kind: self.kind.parse().unwrap(),
            // What a scaler's keys mean is not known, so only one that came from a secret is
            // hidden.
            hidden: Vec::from_iter(settings.get("metadata.key").cloned()),
            settings,
        };
        panics::forbid(|| RUNTIME.block_on(self.poller.read(&query, clock::now())).result)
    }

    #[track_caller]
    pub(crate) fn reads(&self, value: impl Into<f64>) {
        assert_eq!(self.read().value(), Ok(value.into()));
    }

    /// Waits until the trigger reads `value`, for a server that takes a moment.
    #[track_caller]
    pub(crate) fn eventually_reads(&self, value: impl Into<f64> + Copy) {
        let _ = wait_for(|| self.read().value(), |read| *read == Ok(value.into()));
    }

    #[track_caller]
    pub(crate) fn fails(&self, words: &str) {
        let result = self.read();
        let MetricValue::Failed(error) = &result else { panic!("{result:?} is no failure") };
        assert!(error.contains(words), "{words:?} is not in {error:?}");
        assert!(!error.contains("within 30s"), "it was not noticed");
        assert!(!SECRETS.iter().any(|secret| error.contains(secret)), "{error:?} has a secret");
    }

    /// Checks that under every fault of the network and the server, the trigger fails with the
    /// right error and without a panic, and then reads 7 again. `bad_settings` are changes to its
    /// settings, each with the words that it must fail with.
    #[track_caller]
    pub(crate) fn withstands(
        &self,
        server: &mut Server,
        flood: Option<&'static [u8]>,
        bad_settings: &[(Value, &str)],
        mut refill: impl FnMut(&Server),
    ) {
        self.eventually_reads(7);
        for (settings, words) in bad_settings {
            self.with(settings.clone()).fails(words);
            self.reads(7);
        }

        let relay = Relay::start(self.address);
        let relayed = self.at(relay.address);
        let through = |behavior, settings, words| {
            relayed.reads(7);
            relay.set(behavior);
            relayed.with(settings).fails(words);
            relay.set(Behavior::Pass);
            relayed.reads(7);
        };
        through(Behavior::Hang, json!({"timeout": "200ms"}), "no answer within 200ms");
        let mut random = fastrand::Rng::with_seed(7);
        let noise = (0..20)
            .map(|round| std::iter::repeat_with(|| random.u8(..)).take(round * round).collect());
        let page = b"HTTP/1.1 200 OK\r\nContent-Length: 11\r\n\r\n<p>Welcome!".to_vec();
        let mut responses: Vec<Vec<u8>> = noise.collect();
        responses.push(b"SSH-2.0-server\r\n".to_vec());
        if flood == Some(HTTP_FLOOD) {
            responses.push(page);
        }
        for garbage in responses {
            through(Behavior::Send(garbage), json!({}), "");
        }
        for intact in std::iter::repeat_with(|| random.u64(..400)).take(40) {
            relay.set(Behavior::Corrupt(intact));
            let result = relayed.read();
            assert!(
                matches!(result, MetricValue::Failed(_)) || result.value() == Ok(7.0),
                "{result:?} after {intact} bytes"
            );
        }
        relay.set(Behavior::Pass);
        if let Some(start) = flood {
            through(Behavior::Flood(start), json!({}), "larger than");
        }

        server.kill();
        self.fails("refused");
        server.restart();
        refill(server);
        self.eventually_reads(7);
    }

    /// Checks the TLS settings against a server that has a certificate of the private authority,
    /// and requires one from the client.
    #[track_caller]
    pub(crate) fn takes_certificates(&self, certificates: &Certificates) {
        let whole = self.with(certificates.settings());
        whole.eventually_reads(7);
        whole.with(json!({"ca": "", "unsafeSsl": true})).reads(7);
        whole
            .with(json!({"ca": Certificates::new().text("ca.crt")}))
            .fails("invalid peer certificate");
        whole.with(json!({"cert": "", "key": ""})).fails("");
        whole.with(json!({"key": certificates.text("server.key")})).fails("cannot use `key`");
        whole
            .with(json!({"ca": certificates.path("ca.crt")}))
            .fails("`ca`: expected the text of a PEM file");
    }

    /// Makes the same checks for a server that leaves TLS to a proxy.
    #[track_caller]
    pub(crate) fn takes_certificates_by_proxy(&self) {
        let certificates = Certificates::new();
        let proxy = Relay::secure(self.address, &certificates, true);
        self.at(proxy.address).takes_certificates(&certificates);
    }
}

/// A folder with the certificates and keys `ca`, `server` and `client`.
pub(crate) struct Certificates(TempDir);

impl Certificates {
    pub(crate) fn new() -> Self {
        let dir = TempDir::new().unwrap();
        std::fs::set_permissions(dir.path(), PermissionsExt::from_mode(0o755)).unwrap();
        certify(dir.path(), "server", &["127.0.0.1"]);
        certify(dir.path(), "client", &["client"]);
        Self(dir)
    }

    pub(crate) fn folder(&self) -> String {
        self.0.path().display().to_string()
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn text(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub(crate) fn settings(&self) -> Value {
        json!({"ca": self.text("ca.crt"), "cert": self.text("client.crt"), "key": self.text("client.key")})
    }
}

/// Runs a command, and returns what it prints.
#[track_caller]
pub(crate) fn run(words: &[&str]) -> String {
    let mut command = Command::new(words[0]);
    // No proxy or authority of the machine's may apply.
    command.args(&words[1..]).env_clear().env("PATH", std::env::var("PATH").unwrap());
    wakeline_testkit::Outcome::of(command.output().unwrap()).assert(0, "").text
}

struct PanickingPods;

#[async_trait]
impl Pods for PanickingPods {
    async fn nodes(&self, _: &Name, _: &str) -> Result<Vec<Option<String>>, String> {
        panic!("index out of bounds")
    }
}

#[test]
#[should_panic(expected = "a read panicked at")]
fn a_panic_that_the_poller_catches_fails_the_test() {
    let platform = Platform { pods: Some(Arc::new(PanickingPods)), ..Platform::default() };
    // This type of trigger opens no connection, so the address is not used.
    let unused = ([127, 0, 0, 1], 0).into();
    Trigger::new("kubernetes-workload", unused, json!({"podSelector": "app=shop"}))
        .on(platform)
        .read();
}
