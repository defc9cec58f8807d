//! Asks an instance, for as long as it lives, whether it is ready and whether it is at work.

use std::io;
use std::net::{Ipv6Addr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::{Method, StatusCode};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use wakeline_gateway::{ConnectionCounter, Dialer, Service, is_exhaustion};
use wakeline_model::{BusyProbe, DisplayDuration, Probe, ProbeFailure, ProbeSpec, ReadyCheck};
use wakeline_platform::{Engine, clock};

use super::check::{self, Verdict};

/// The pause between tries is this share of the wait so far, so that probing adds about half a
/// percent to any start, and a slow one is not hammered.
const PAUSE_DIVISOR: u32 = 200;
const MAX_PAUSE: Duration = Duration::from_millis(25);
/// The log says once why a start that has taken this long is not over.
const LOG_AFTER: Duration = Duration::from_secs(5);
/// While a port is closed, the engine is asked this often whether the instance has another.
const PORT_SEARCH_INTERVAL: Duration = Duration::from_secs(1);

/// With these three, an instance that hangs is unready after at most 18 s.
const INTERVAL: Duration = Duration::from_secs(5);
const RECHECK_TIMEOUT: Duration = Duration::from_secs(4);
const MISSES_TO_FAIL: u32 = 3;
/// The least time from one check to the next after a miss.
const MISS_INTERVAL: Duration = Duration::from_secs(1);
/// Checks begin on multiples of this, so that those of many instances share one wake of a thread.
const ALIGNMENT: Duration = Duration::from_millis(500);
/// An instance that has answered no request for this long has to do more than accept a connection.
const SUSPECT_AFTER: Duration = Duration::from_secs(1);
const BUSY_INTERVAL: Duration = Duration::from_millis(250);

/// The result of one check.
pub(super) enum ProbeResult {
    /// It has the address that answered, if that is not the engine's.
    Ready(Option<SocketAddr>),
    Unready(Option<ProbeFailure>),
    Busy(BusyProbe),
}

impl ProbeResult {
    pub(super) fn apply_to(self, probe: &mut Probe) {
        match self {
            Self::Ready(address) => {
                *probe = Probe { ready: Some(true), failure: None, address, ..*probe }
            }
            Self::Unready(failure) => *probe = Probe { ready: Some(false), failure, ..*probe },
            Self::Busy(busy) => probe.busy = Some(busy),
        }
    }
}

/// The checks of one instance.
pub(super) struct Prober {
    spec: ProbeSpec,
    engine: Arc<dyn Engine>,
    service: Arc<Service>,
    dialer: Dialer,
    counter: Arc<ConnectionCounter>,
    /// The first address that has accepted a connection.
    listening_at: OnceLock<SocketAddr>,
}

impl Prober {
    pub(super) fn new(spec: ProbeSpec, engine: Arc<dyn Engine>, service: Arc<Service>) -> Self {
        let dialer = Dialer::new(spec.transport.clone());
        let counter = service.connection_counter();
        Self { spec, engine, service, dialer, counter, listening_at: OnceLock::new() }
    }

    /// Reports each result.
    pub(super) async fn run(&self, report: impl Fn(ProbeResult)) {
        tokio::join!(self.watch_readiness(&report), self.watch_busy(&report));
    }

    async fn watch_readiness(&self, report: &impl Fn(ProbeResult)) {
        let Some(check) = &self.spec.ready else { return };
        self.wait_until_ready(check, report).await;
        if !self.spec.is_continuous {
            return;
        }
        let mut misses = 0;
        loop {
            if misses == 0 {
                sleep(until_next_check()).await;
            }
            let began = Instant::now();
            let result = timeout(RECHECK_TIMEOUT, self.recheck(check, misses > 0)).await;
            match result.unwrap_or_else(|elapsed| Err(elapsed.into())) {
                Ok(Verdict::Ready) => {
                    misses = 0;
                    report(self.ready());
                }
                // A shortage on this machine says nothing of the instance.
                Err(error) if is_exhaustion(&error) => sleep(MISS_INTERVAL).await,
                result => {
                    misses = MISSES_TO_FAIL.min(misses + 1);
                    if misses == MISSES_TO_FAIL {
                        let closed = ProbeFailure::Closed(self.spec.address);
                        report(ProbeResult::Unready(self.failure(check, &result).or(Some(closed))));
                    }
                    sleep_until(began + MISS_INTERVAL).await;
                }
            }
        }
    }

    async fn wait_until_ready(&self, check: &ReadyCheck, report: &impl Fn(ProbeResult)) {
        let workload = &self.service.id;
        let id = self.spec.id;
        let began = Instant::now();
        let mut has_logged = false;
        let mut last_search = began;
        let mut other_address = None;
        loop {
            let result = self.check(check).await;
            let mut failure = match &result {
                Ok(Verdict::Ready) => return report(self.ready()),
                Err(error) if error.kind() == io::ErrorKind::InvalidData && !has_logged => {
                    has_logged = true;
                    tracing::warn!("{workload} cannot speak TLS with instance {id}: {error}");
                    self.failure(check, &result)
                }
                _ => self.failure(check, &result),
            };
            if let Some(ProbeFailure::Closed(expected)) = failure {
                if last_search.elapsed() > PORT_SEARCH_INTERVAL {
                    other_address = self.engine.listening_address(workload, id).await;
                    last_search = Instant::now();
                }
                failure =
                    other_address.map(|found| ProbeFailure::Elsewhere(expected, found)).or(failure);
            }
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

    async fn watch_busy(&self, report: &impl Fn(ProbeResult)) {
        let Some(path) = &self.spec.busy else { return };
        loop {
            let asked = clock::now();
            let ask = |address| {
                check::status(&self.dialer, address, Method::GET, path, &self.spec.headers)
            };
            let busy = match self.at_either_address(ask).await {
                Ok(status) => status == StatusCode::OK,
                // Once something listens, silence may be work that leaves no time to answer.
                Err(error) => {
                    matches!(error.kind(), io::ErrorKind::Other | io::ErrorKind::TimedOut)
                }
            };
            report(ProbeResult::Busy(BusyProbe { asked, busy }));
            sleep(BUSY_INTERVAL).await;
        }
    }

    async fn check(&self, check: &ReadyCheck) -> io::Result<Verdict> {
        let headers = &self.spec.headers;
        self.at_either_address(|address| check::readiness(&self.dialer, address, check, headers))
            .await
    }

    /// Checks an instance that has been ready. One with no path to ask is sent a request only when
    /// there is a doubt, since that may show in its log.
    async fn recheck(&self, check: &ReadyCheck, has_missed: bool) -> io::Result<Verdict> {
        if !matches!(
            check,
            ReadyCheck::Connect | ReadyCheck::AnyHttpResponse | ReadyCheck::StaysOpen
        ) {
            return self.check(check).await;
        }
        let is_forwarded = *check != ReadyCheck::Connect;
        let verdict = self.check(if is_forwarded { &ReadyCheck::StaysOpen } else { check }).await?;
        let is_suspect = self.service.take_silence(self.spec.id, SUSPECT_AFTER) || has_missed;
        if !is_suspect || !matches!(verdict, Verdict::Ready) {
            return Ok(verdict);
        }
        self.at_either_address(|address| check::responds(&self.dialer, address, &self.spec.headers))
            .await
    }

    /// Calls `connect` with the instance's address. A local program that is told to listen on
    /// `localhost` may take only the IPv6 one.
    async fn at_either_address<T, F: Future<Output = io::Result<T>>>(
        &self,
        connect: impl Fn(SocketAddr) -> F,
    ) -> io::Result<T> {
        let given = self.spec.address;
        let _counted = self.counter.open();
        if let Some(address) = self.listening_at.get() {
            return connect(*address).await;
        }
        let refusal = match connect(given).await {
            Err(error)
                if error.kind() == io::ErrorKind::ConnectionRefused && self.engine.is_local() =>
            {
                error
            }
            result => return result.inspect(|_| _ = self.listening_at.set(given)),
        };
        let ipv6 = SocketAddr::from((Ipv6Addr::LOCALHOST, given.port()));
        connect(ipv6).await.inspect(|_| _ = self.listening_at.set(ipv6)).map_err(|_| refusal)
    }

    fn ready(&self) -> ProbeResult {
        ProbeResult::Ready(
            self.listening_at.get().copied().filter(|address| *address != self.spec.address),
        )
    }

    fn failure(&self, check: &ReadyCheck, result: &io::Result<Verdict>) -> Option<ProbeFailure> {
        let address =
            if let ReadyCheck::Platform(check) = check { check.address } else { self.spec.address };
        match result {
            Ok(Verdict::Ready | Verdict::Unready) => None,
            Ok(Verdict::BadStatus(status)) => Some(ProbeFailure::Status(status.as_u16())),
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                Some(ProbeFailure::Closed(address))
            }
            Err(_) => Some(ProbeFailure::Silent(address)),
        }
    }
}

fn pause_after(waited: Duration) -> Duration {
    (waited / PAUSE_DIVISOR).clamp(Duration::from_micros(1), MAX_PAUSE)
}

fn until_next_check() -> Duration {
    let past_mark = clock::now().as_micros().unsigned_abs() % ALIGNMENT.as_micros() as u64;
    INTERVAL - Duration::from_micros(past_mark)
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
