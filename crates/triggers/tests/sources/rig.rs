//! Asks triggers, and holds every type to the same behaviour.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::Runtime;
use wakeline_model::{MetricValue, WorkloadId};
use wakeline_platform::{Poller, Query, clock};
use wakeline_testkit::{Server, certify, wait_for};
use wakeline_triggers::{Identity, IdentityPolicy, Platform, TriggerPoller};

use crate::relay::{Conduct, Relay};

pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
pub(crate) const HTTP_FLOOD: &[u8] = b"HTTP/1.1 200 OK\r\n\r\n";
/// Every password in these tests has one of these in it. The others are the first in base64.
const SECRETS: [&str; 3] = ["sesame", "c2VzYW1l", "NhbWU"];

#[derive(Clone)]
pub(crate) struct Trigger {
    hub: Arc<TriggerPoller>,
    kind: &'static str,
    /// `@address`, `@host` and `@port` are filled in.
    settings: BTreeMap<String, String>,
    address: SocketAddr,
    is_from_tenant: bool,
}

impl Trigger {
    pub(crate) fn new(kind: &'static str, address: SocketAddr, settings: Value) -> Self {
        let patient = [("timeout".into(), "30s".into())].into();
        Self {
            hub: TriggerPoller::new(Platform::default()).into(),
            kind,
            settings: patient,
            address,
            is_from_tenant: false,
        }
        .with(settings)
    }

    /// An empty value is none.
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

    /// As if it were written in a label or a tag.
    pub(crate) fn of_tenant(&self) -> Self {
        Self { is_from_tenant: true, ..self.clone() }
    }

    /// In a Wakeline with these variables, which may send its tokens to the server's own address.
    pub(crate) fn lent(&self, grant: IdentityPolicy, variables: Value) -> Self {
        let hosts = vec![wakeline_model::HostPattern::Exact("127.0.0.1".into())];
        let identity =
            Identity { grant, hosts, variables: serde_json::from_value(variables).unwrap() };
        Self {
            hub: TriggerPoller::new(Platform { identity, ..Platform::default() }).into(),
            ..self.clone()
        }
    }

    pub(crate) fn read(&self) -> MetricValue {
        let (host, port) = (self.address.ip().to_string(), self.address.port().to_string());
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
            // What a scaler's keys mean is not known, so only one that came from a secret is hidden.
            hidden: Vec::from_iter(settings.get("metadata.key").cloned()),
            settings,
        };
        RUNTIME.block_on(self.hub.read(&query, clock::now())).result
    }

    #[track_caller]
    pub(crate) fn reads(&self, value: impl Into<f64>) {
        assert_eq!(self.read().value(), Ok(value.into()));
    }

    /// For a server that takes a moment.
    #[track_caller]
    pub(crate) fn comes_to_read(&self, value: impl Into<f64> + Copy) {
        let _ = wait_for(|| self.read().value(), |read| *read == Ok(value.into()));
    }

    #[track_caller]
    pub(crate) fn fails(&self, words: &str) {
        let outcome = self.read();
        let MetricValue::Failed(cause) = &outcome else { panic!("{outcome:?} is no failure") };
        assert!(cause.contains(words), "{words:?} is not in {cause:?}");
        assert!(!cause.contains("within 30s"), "it was not noticed");
        assert!(!SECRETS.iter().any(|secret| cause.contains(secret)), "{cause:?} has a secret");
    }

    /// Through every fault of the network and the server, this one trigger fails by name and then reads 7
    /// again. `mistakes` are changes to its settings, each with the words that it must fail with.
    #[track_caller]
    pub(crate) fn withstands(
        &self,
        server: &mut Server,
        flood: Option<&'static [u8]>,
        mistakes: &[(Value, &str)],
        mut refill: impl FnMut(&Server),
    ) {
        self.comes_to_read(7);
        for (settings, words) in mistakes {
            self.with(settings.clone()).fails(words);
            self.reads(7);
        }

        let relay = Relay::start(self.address);
        let relayed = self.at(relay.address);
        let through = |conduct, settings, words| {
            relayed.reads(7);
            relay.set(conduct);
            relayed.with(settings).fails(words);
            relay.set(Conduct::Pass);
            relayed.reads(7);
        };
        through(Conduct::Hang, json!({"timeout": "200ms"}), "no answer within 200ms");
        let mut random = fastrand::Rng::with_seed(7);
        let noise = (0..20)
            .map(|round| std::iter::repeat_with(|| random.u8(..)).take(round * round).collect());
        let page = b"HTTP/1.1 200 OK\r\nContent-Length: 11\r\n\r\n<p>Welcome!".to_vec();
        for garbage in noise
            .chain([b"SSH-2.0-server\r\n".to_vec()])
            .chain((flood == Some(HTTP_FLOOD)).then_some(page))
        {
            through(Conduct::Say(garbage), json!({}), "");
        }
        for sound in std::iter::repeat_with(|| random.u64(..400)).take(40) {
            relay.set(Conduct::Corrupt(sound));
            let outcome = relayed.read();
            assert!(
                matches!(outcome, MetricValue::Failed(_)) || outcome.value() == Ok(7.0),
                "{outcome:?} after {sound} bytes"
            );
        }
        relay.set(Conduct::Pass);
        if let Some(start) = flood {
            through(Conduct::Flood(start), json!({}), "larger than");
        }

        server.kill();
        self.fails("refused");
        server.restart();
        refill(server);
        self.comes_to_read(7);
    }

    /// The server has a certificate of the private authority, and wants one from the client.
    #[track_caller]
    pub(crate) fn takes_certificates(&self, certificates: &Certificates) {
        let whole = self.with(certificates.settings());
        whole.comes_to_read(7);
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

    /// The same, for a server that leaves TLS to a proxy.
    #[track_caller]
    pub(crate) fn takes_certificates_by_proxy(&self) {
        let certificates = Certificates::new();
        let proxy = Relay::secure(self.address, &certificates, true);
        self.at(proxy.address).takes_certificates(&certificates);
    }
}

/// `ca`, `server` and `client`.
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

/// What a command prints.
#[track_caller]
pub(crate) fn run(words: &[&str]) -> String {
    let mut command = Command::new(words[0]);
    // No proxy or authority of the machine's may apply.
    command.args(&words[1..]).env_clear().env("PATH", std::env::var("PATH").unwrap());
    wakeline_testkit::Outcome::of(command.output().unwrap()).assert(0, "").text
}
