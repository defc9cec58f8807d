//! Asks an instance whether it is ready, and whether it is at work.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use http::{Request, StatusCode, header};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};
use wakeline_gateway::Dialer;
use wakeline_model::{
    BusyProbe, DisplayDuration, Probe, ProbeFailure, ProbeSpec, ReadyCheck, WorkloadId,
};
use wakeline_platform::clock;

const TIMEOUT: Duration = Duration::from_secs(5);
/// The pause between tries is this share of the wait so far, so that probing adds about half a
/// percent to any start, and a slow one is not hammered.
const PAUSE_DIVISOR: u32 = 200;
const MAX_PAUSE: Duration = Duration::from_millis(25);
/// A connection that stays open this long has an app behind it.
const STAYS_OPEN: Duration = Duration::from_secs(1);
/// The limit is shorter where nothing is sent, since no answer can end the wait early.
const STAYS_OPEN_WITHOUT_REQUEST: Duration = Duration::from_millis(100);
/// The log says once why a start that has taken this long is not over.
const LOG_AFTER: Duration = Duration::from_secs(5);
const BUSY_INTERVAL: Duration = Duration::from_millis(250);
/// PostgreSQL's startup message: its length, protocol 3.0 and a user.
const POSTGRES_LOGIN: &[u8] = b"\0\0\0\x1d\0\x03\0\0user\0wakeline-probe\0\0";
const POSTGRES_TOO_EARLY: &[u8] = b"C57P03\0";

/// The result of one check.
pub(super) enum ProbeResult {
    Ready,
    Unready(Option<ProbeFailure>),
    Busy(BusyProbe),
}

impl ProbeResult {
    pub(super) fn apply_to(self, probe: &mut Probe) {
        match self {
            Self::Ready => *probe = Probe { ready: Some(true), failure: None, ..*probe },
            Self::Unready(failure) => *probe = Probe { ready: Some(false), failure, ..*probe },
            Self::Busy(busy) => probe.busy = Some(busy),
        }
    }
}

enum Verdict {
    Ready,
    Unready,
    BadStatus(StatusCode),
}

/// Reports each result. Readiness is checked until the check passes, and the busy path for ever.
pub(super) async fn run(workload: &WorkloadId, spec: &ProbeSpec, report: impl Fn(ProbeResult)) {
    let dialer = Dialer::new(spec.transport.clone());
    tokio::join!(
        wait_until_ready(workload, spec, &dialer, &report),
        watch_busy(spec, &dialer, &report)
    );
}

async fn wait_until_ready(
    workload: &WorkloadId,
    spec: &ProbeSpec,
    dialer: &Dialer,
    report: &impl Fn(ProbeResult),
) {
    let Some(check) = &spec.ready else { return };
    let id = spec.id;
    let address =
        if let ReadyCheck::Platform(check) = check { check.address } else { spec.address };
    let began = Instant::now();
    let mut has_logged = false;
    loop {
        let failure = match check_readiness(dialer, spec.address, check).await {
            Ok(Verdict::Ready) => return report(ProbeResult::Ready),
            Ok(Verdict::Unready) => None,
            Ok(Verdict::BadStatus(status)) => Some(ProbeFailure::Status(status.as_u16())),
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                Some(ProbeFailure::Closed(address))
            }
            Err(error) => {
                if error.kind() == io::ErrorKind::InvalidData && !has_logged {
                    has_logged = true;
                    tracing::warn!("{workload} cannot speak TLS with instance {id}: {error}");
                }
                Some(ProbeFailure::Silent(address))
            }
        };
        if let Some(failure) = failure
            && !has_logged
            && began.elapsed() > LOG_AFTER
        {
            has_logged = true;
            let waited = DisplayDuration(LOG_AFTER);
            tracing::info!("{workload} instance {id} is not ready after {waited}: {failure}");
        }
        report(ProbeResult::Unready(failure));
        sleep(pause_after(began.elapsed())).await;
    }
}

async fn watch_busy(spec: &ProbeSpec, dialer: &Dialer, report: &impl Fn(ProbeResult)) {
    let Some(path) = &spec.busy else { return };
    loop {
        let asked = clock::now();
        let busy = match status(dialer, spec.address, path, &[]).await {
            Ok(status) => status == StatusCode::OK,
            // Once something listens, silence may be work that leaves no time to answer.
            Err(error) => matches!(error.kind(), io::ErrorKind::Other | io::ErrorKind::TimedOut),
        };
        report(ProbeResult::Busy(BusyProbe { asked, busy }));
        sleep(BUSY_INTERVAL).await;
    }
}

fn pause_after(waited: Duration) -> Duration {
    (waited / PAUSE_DIVISOR).clamp(Duration::from_micros(1), MAX_PAUSE)
}

async fn check_readiness(
    dialer: &Dialer,
    address: SocketAddr,
    check: &ReadyCheck,
) -> io::Result<Verdict> {
    let verdict = |status: StatusCode| {
        if status.is_success() || status.is_redirection() {
            Verdict::Ready
        } else {
            Verdict::BadStatus(status)
        }
    };
    let is_ready = match check {
        ReadyCheck::Http(path) => return status(dialer, address, path, &[]).await.map(verdict),
        ReadyCheck::Platform(check) => match &check.path {
            Some(path) => {
                return status(&Dialer::default(), check.address, path, &check.headers)
                    .await
                    .map(verdict);
            }
            None => accepts(check.address).await,
        },
        ReadyCheck::Postgres => timeout(TIMEOUT, accepts_logins(dialer, address)).await?,
        _ if dialer.is_secure() => dialer.stream(address, None, None).await.map(|_| true),
        ReadyCheck::Connect => accepts(address).await,
        // The request is one that an app's own code never sees.
        ReadyCheck::AnyHttpResponse => {
            let request = b"OPTIONS * HTTP/1.1\r\nHost: localhost\r\nUser-Agent: wakeline-probe\r\nConnection: close\r\n\r\n";
            stays_open(address, request, STAYS_OPEN).await
        }
        ReadyCheck::StaysOpen => stays_open(address, b"", STAYS_OPEN_WITHOUT_REQUEST).await,
    };
    Ok(if is_ready? { Verdict::Ready } else { Verdict::Unready })
}

async fn accepts(address: SocketAddr) -> io::Result<bool> {
    let stream = timeout(TIMEOUT, TcpStream::connect(address)).await??;
    // A socket that is given the very port it dials connects to itself.
    Ok(stream.local_addr()? != address)
}

/// Returns whether the peer answers or keeps the connection open. A forwarder with nothing behind it
/// hangs up.
async fn stays_open(
    address: SocketAddr,
    greeting: &[u8],
    long_enough: Duration,
) -> io::Result<bool> {
    let mut stream = timeout(TIMEOUT, TcpStream::connect(address)).await??;
    stream.write_all(greeting).await?;
    timeout(long_enough, stream.read(&mut [0])).await.map_or(Ok(true), |read| Ok(read? > 0))
}

/// As `pg_isready` has it, a login that is refused for any other reason shows that it is up.
async fn accepts_logins(dialer: &Dialer, address: SocketAddr) -> io::Result<bool> {
    let mut stream = dialer.stream(address, None, None).await?;
    stream.write_all(POSTGRES_LOGIN).await?;
    stream.flush().await?;
    let mut answer = Vec::new();
    if stream.read_u8().await? == b'E' {
        let length = stream.read_u32().await?.saturating_sub(4).min(4096);
        stream.take(length.into()).read_to_end(&mut answer).await?;
    }
    Ok(!answer.windows(POSTGRES_TOO_EARLY.len()).any(|window| window == POSTGRES_TOO_EARLY))
}

async fn status(
    dialer: &Dialer,
    address: SocketAddr,
    path: &str,
    headers: &[(String, String)],
) -> io::Result<StatusCode> {
    // A kept connection would block a server that handles one at a time.
    let request = headers
        .iter()
        .fold(Request::get(path), |request, (name, value)| request.header(name, value))
        .header(header::CONNECTION, "close")
        .header(header::USER_AGENT, "wakeline-probe");
    let has_host = request.headers_ref().is_some_and(|headers| headers.contains_key(header::HOST));
    let request =
        if has_host { request } else { request.header(header::HOST, address.to_string()) };
    let request = request.body(()).map_err(|_| io::ErrorKind::InvalidInput)?;
    timeout(TIMEOUT, dialer.fetch_status(address, request)).await?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_between_probes_stays_short_however_long_the_start() {
        let pauses = [600, 5000, 3_600_000]
            .map(|waited| pause_after(Duration::from_millis(waited)).as_millis());
        assert_eq!(pauses, [3, 25, 25]);
    }
}
