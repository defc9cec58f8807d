//! OpenFaaS's API, on processes. What needs an image is in `with_docker::functions`.

mod calls;
mod queued;
mod system;

use base64::Engine;
use serde_json::Value;
use wakeline_testkit::{Answer, Connection, Wakeline};

/// A client that knows only the gateway's address, as faas-cli does.
pub(crate) trait Faas {
    fn call_with(&self, request: &str, headers: &str, body: &[u8]) -> Answer;
    /// With the login.
    fn system(&self, request: &str, body: Value) -> Answer;

    fn call(&self, request: &str, body: &str) -> Answer {
        self.call_with(request, "", body.as_bytes())
    }

    fn describe(&self, name: &str) -> Value {
        self.system(&format!("GET /system/function/{name}"), Value::Null).json()
    }
}

pub(crate) fn basic(pair: &str) -> String {
    format!("Authorization: Basic {}\r\n", base64::engine::general_purpose::STANDARD.encode(pair))
}

pub(crate) fn login(w: &Wakeline) -> String {
    basic(&format!("admin:{}", w.token_for("openfaas")))
}

impl Faas for Wakeline {
    fn call_with(&self, request: &str, headers: &str, body: &[u8]) -> Answer {
        Connection::open(self.gateway)
            .send(&self.gateway.to_string(), request, headers, body)
            .answer()
    }

    fn system(&self, request: &str, body: Value) -> Answer {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        self.call_with(request, &login(self), body.as_bytes())
    }
}

/// Running, with these workloads, in which `FN` puts one in the functions' namespace.
fn up(flags: &str, workloads: &str) -> Wakeline {
    let mut w = crate::wakeline();
    w.write("wakeline.yaml", &workloads.replace("FN", "namespace: openfaas-fn"));
    w.start(&format!("up {flags}"));
    w
}
