//! With `$fprocess` set, the sample stands in for OpenFaaS's watchdog, its awkward habits included.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Request, Uri, request};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::Semaphore;
use wakeline_model::parse_duration;

use crate::web::{Answer, text};

const MAX_BODY: usize = 8 << 20;

pub(crate) struct Watchdog {
    process: String,
    /// In `http` mode, where the one child listens.
    child: Option<String>,
    room: Arc<Semaphore>,
    /// How long it serves on after SIGTERM.
    pub(crate) linger: Duration,
}

impl Watchdog {
    pub(crate) fn from_environment() -> anyhow::Result<Option<Self>> {
        let variable = |name| std::env::var(name).ok();
        let Some(process) = variable("fprocess") else { return Ok(None) };
        let upstream =
            variable("upstream_url").filter(|_| variable("mode").as_deref() == Some("http"));
        let limit = variable("max_inflight")
            .and_then(|text| text.parse::<u16>().ok())
            .filter(|limit| *limit > 0);
        let linger = variable("healthcheck_interval").and_then(|text| parse_duration(&text).ok());
        let watchdog = Self {
            process,
            child: upstream.and_then(|url| Some(url.parse::<Uri>().ok()?.authority()?.to_string())),
            room: Semaphore::new(limit.unwrap_or(u16::MAX).into()).into(),
            linger: linger.unwrap_or(Duration::from_secs(30)),
        };
        if watchdog.child.is_some() {
            watchdog.command().spawn()?;
        }
        Ok(Some(watchdog))
    }

    fn command(&self) -> Command {
        let mut words = self.process.split(' ');
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words).env_remove("fprocess");
        command
    }

    pub(crate) async fn answer(&self, request: Request<Incoming>) -> Answer {
        let Ok(place) = Arc::clone(&self.room).try_acquire_owned() else {
            return own(429, "faas-middleware");
        };
        if let Some(child) = &self.child {
            let reached = tokio::net::TcpStream::connect(child).await;
            return if reached.is_ok() {
                text(200, "The child listens.\n")
            } else {
                own(500, "of-watchdog")
            };
        }
        let (command, (head, body)) = (self.command(), request.into_parts());
        let Ok(body) = Limited::new(body, MAX_BODY).collect().await else {
            return text(400, "");
        };
        // The function runs to its end, and keeps its place, even if the caller hangs up.
        let run =
            tokio::spawn(async move { (fork(command, head, body.to_bytes()).await, place).0 });
        run.await.ok().and_then(Result::ok).unwrap_or_else(|| text(500, ""))
    }
}

async fn fork(mut command: Command, head: request::Parts, body: Bytes) -> std::io::Result<Answer> {
    eprintln!("Forking fprocess.");
    let headers =
        head.headers.iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
    let line = [
        ("Method", head.method.as_str()),
        ("Path", head.uri.path()),
        ("Query", head.uri.query().unwrap_or_default()),
    ];
    command.envs(
        headers
            .chain(line)
            .map(|(name, value)| (format!("Http_{}", name.replace('-', "_")), value)),
    );
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let input = child.stdin.take();
    let (_, output) =
        tokio::join!(async move { input?.write_all(&body).await.ok() }, child.wait_with_output());
    let output = output?;
    eprintln!("Wrote {} Bytes", output.stdout.len());
    Ok(text(if output.status.success() { 200 } else { 500 }, output.stdout))
}

fn own(status: u16, part: &'static str) -> Answer {
    let mut answer = text(status, "");
    answer.headers_mut().insert("x-openfaas-internal", HeaderValue::from_static(part));
    answer
}
