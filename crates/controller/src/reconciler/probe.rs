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
const STAYS_OPEN: Duration = Duration::from_secs(1);
/// The same where nothing is asked, and so no answer can end the wait.
const STAYS_OPEN_UNASKED: Duration = Duration::from_millis(100);
/// The log says once why a start that has taken this long is not over.
const TELL_AFTER: Duration = Duration::from_secs(5);
const BUSY_INTERVAL: Duration = Duration::from_millis(250);
/// Its length, protocol 3.0 and a user.
const POSTGRES_LOGIN: &[u8] = b"\0\0\0\x1d\0\x03\0\0user\0wakeline-probe\0\0";
const POSTGRES_TOO_EARLY: &[u8] = b"C57P03\0";

enum Verdict {
    Ready,
    Unready,
    Answered(StatusCode),
}

/// Reports each answer. Readiness is asked for until it is yes; activity, for ever.
pub(crate) async fn run(
    whose: &WorkloadId,
    order: ProbeSpec,
    report: impl Fn(&dyn Fn(&mut Probe)),
) {
    let dialer = Dialer::new(order.transport.clone());
    let readiness = async {
        let Some(check) = &order.ready else { return };
        let address =
            if let ReadyCheck::Platform(check) = check { check.address } else { order.address };
        let began = Instant::now();
        let mut has_complained = false;
        loop {
            let miss = match ask_readiness(&dialer, order.address, check).await {
                Ok(Verdict::Ready) => break,
                Ok(Verdict::Unready) => None,
                Ok(Verdict::Answered(status)) => Some(ProbeFailure::Status(status.as_u16())),
                Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                    Some(ProbeFailure::Closed(address))
                }
                Err(error) => {
                    if error.kind() == io::ErrorKind::InvalidData
                        && !std::mem::replace(&mut has_complained, true)
                    {
                        tracing::warn!(
                            "{whose} cannot speak TLS with instance {}: {error}",
                            order.id
                        );
                    }
                    Some(ProbeFailure::Silent(address))
                }
            };
            if let Some(miss) = miss.filter(|_| !has_complained && began.elapsed() > TELL_AFTER) {
                has_complained = true;
                tracing::info!(
                    "{whose} instance {} is not ready after {}: {miss}",
                    order.id,
                    DisplayDuration(TELL_AFTER)
                );
            }
            report(&|probe| (probe.ready, probe.failure) = (Some(false), miss));
            sleep(pause_after(began.elapsed())).await;
        }
        report(&|probe| (probe.ready, probe.failure) = (Some(true), None));
    };
    let activity = async {
        let Some(path) = &order.busy else { return };
        loop {
            let asked = clock::now();
            let busy = match status(&dialer, order.address, path, &[]).await {
                Ok(status) => status == StatusCode::OK,
                // Once something listens, silence may be work that leaves no time to answer.
                Err(error) => {
                    matches!(error.kind(), io::ErrorKind::Other | io::ErrorKind::TimedOut)
                }
            };
            report(&|probe| probe.busy = Some(BusyProbe { asked, busy }));
            sleep(BUSY_INTERVAL).await;
        }
    };
    tokio::join!(readiness, activity);
}

fn pause_after(waited: Duration) -> Duration {
    (waited / PAUSE_DIVISOR).clamp(Duration::from_micros(1), MAX_PAUSE)
}

async fn ask_readiness(
    dialer: &Dialer,
    address: SocketAddr,
    check: &ReadyCheck,
) -> io::Result<Verdict> {
    let judged = |status: StatusCode| {
        if status.is_success() || status.is_redirection() {
            Verdict::Ready
        } else {
            Verdict::Answered(status)
        }
    };
    let is_ready = match check {
        ReadyCheck::Http(path) => return status(dialer, address, path, &[]).await.map(judged),
        ReadyCheck::Platform(check) => match &check.path {
            Some(path) => {
                return status(&Dialer::default(), check.address, path, &check.headers)
                    .await
                    .map(judged);
            }
            None => accepts(check.address).await,
        },
        ReadyCheck::Postgres => timeout(TIMEOUT, takes_logins(dialer, address)).await?,
        _ if dialer.is_secure() => dialer.stream(address, None, None).await.map(|_| true),
        ReadyCheck::Connect => accepts(address).await,
        // The request is one that an app's own code never sees.
        ReadyCheck::AnyHttpResponse => {
            let request = b"OPTIONS * HTTP/1.1\r\nHost: localhost\r\nUser-Agent: wakeline-probe\r\nConnection: close\r\n\r\n";
            stays(address, request, STAYS_OPEN).await
        }
        ReadyCheck::StaysOpen => stays(address, b"", STAYS_OPEN_UNASKED).await,
    };
    Ok(if is_ready? { Verdict::Ready } else { Verdict::Unready })
}

async fn accepts(address: SocketAddr) -> io::Result<bool> {
    let stream = timeout(TIMEOUT, TcpStream::connect(address)).await??;
    // A socket that is given the very port it dials connects to itself.
    Ok(stream.local_addr()? != address)
}

/// A forwarder with nothing behind it hangs up.
async fn stays(address: SocketAddr, greeting: &[u8], long_enough: Duration) -> io::Result<bool> {
    let mut stream = timeout(TIMEOUT, TcpStream::connect(address)).await??;
    stream.write_all(greeting).await?;
    timeout(long_enough, stream.read(&mut [0])).await.map_or(Ok(true), |read| Ok(read? > 0))
}

/// As `pg_isready` has it, a login that is refused for any other reason shows that it is up.
async fn takes_logins(dialer: &Dialer, address: SocketAddr) -> io::Result<bool> {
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
    timeout(TIMEOUT, dialer.ask(address, request)).await?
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
