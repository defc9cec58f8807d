//! One workload's share of the gateway: its instances, its hold queue and its counts.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use wakeline_model::{
    Demand, Fallbacks, Hold, InstanceId, InstanceLoad, LastRequest, NotifyThreshold, Protocol,
    Quiet, RejectPolicy, Route, RoutingUpdate, Time, Transport, WorkloadId,
};
use wakeline_platform::{Notifier, clock};

use crate::Rejection;
use crate::limits::{Limit, LimitGuard};
use crate::pacer::Pacer;
use crate::stats::{RequestSummary, ResponseStats, Stats};
use crate::upstream::ConnectionPool;

pub struct Service {
    pub id: WorkloadId,
    state: Mutex<State>,
    notifier: Notifier,
    /// Spares the usual request a second turn at the lock.
    has_detours: AtomicBool,
    /// Whether another workload needs this one, which closes its local hosts.
    is_needed: AtomicBool,
}

/// What a service has seen so far.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub held: u32,
    pub queued: u32,
    pub in_flight: u32,
    pub arrivals: u64,
    pub rejections: BTreeMap<Rejection, u64>,
}

/// An instance, and how long the handshake with it may take.
type Grant = Result<(Arc<ConnectionPool>, Duration), Rejection>;

struct State {
    hold: Hold,
    max_in_flight: u32,
    quiet: Option<Arc<Quiet>>,
    waiting_page: bool,
    fallbacks: Option<Arc<Fallbacks>>,
    transport: Option<Arc<Transport>>,
    /// The gateway's count of held requests, from when it has a route.
    all_held: Option<Limit>,
    endpoints: Vec<Endpoint>,
    /// Where the search for the least busy endpoint begins, so that ties take turns.
    turn: usize,
    /// By arrival, so a request that comes back has its old place.
    queue: BTreeMap<u64, oneshot::Sender<Grant>>,
    /// Calls that wait elsewhere for their turn to come here.
    queued: u32,
    refusal: Option<RejectPolicy>,
    threshold: Option<NotifyThreshold>,
    /// Instances that have refused a connection, until the controller has heard of it.
    unreachable: Vec<InstanceId>,
    arrivals: u64,
    in_flight: u32,
    request_micros: u64,
    /// The time up to which `request_micros` is summed.
    summed_to: Time,
    last_use: Option<Time>,
    stats: Option<Box<Stats>>,
    rejections: BTreeMap<Rejection, u64>,
}

struct Endpoint {
    upstream: Arc<ConnectionPool>,
    serving: bool,
    load: InstanceLoad,
    pacer: Pacer,
    /// Requests that are not use. They are no part of the load, and are waited for all the same.
    quiet: u32,
}

/// A request's place in the order of arrival, and the end of its patience.
#[derive(Clone, Copy)]
pub(crate) struct Ticket {
    number: u64,
    deadline: Time,
}

pub(crate) enum Arrival {
    Counted(Ticket, Admission),
    /// It is not use, so it goes to an instance that is there, or to none.
    Quiet(Option<Permit>),
}

pub(crate) enum Admission {
    Now(Permit),
    Held(HeldRequest),
}

/// One request in flight at one instance, until this is dropped.
pub(crate) struct Permit {
    service: Arc<Service>,
    pub(crate) upstream: Arc<ConnectionPool>,
    /// The status that the instance answered with.
    pub(crate) status: Option<u16>,
    /// For a request that was held and has no connection yet, how long its handshake may take.
    pub(crate) handshake_timeout: Option<Duration>,
    is_quiet: bool,
}

/// Where a permit was, for a tunnel that has given it up for being silent.
pub(crate) struct ParkedPermit {
    service: Arc<Service>,
    upstream: Arc<ConnectionPool>,
}

/// One request in the hold queue, until this is dropped.
pub(crate) struct HeldRequest {
    service: Arc<Service>,
    ticket: Ticket,
    since: Time,
    grant: oneshot::Receiver<Grant>,
    _counted: Option<LimitGuard>,
}

/// How many of the arrivals a refusal is for, and what they are told.
fn terms(refusal: RejectPolicy) -> (u64, Rejection) {
    match refusal {
        RejectPolicy::Paused => (u64::MAX, Rejection::Paused),
        RejectPolicy::RolloutFailed => (u64::MAX, Rejection::RolloutFailed),
        RejectPolicy::CannotStart { arrivals } => (arrivals, Rejection::CannotStart),
    }
}

impl Service {
    pub fn new(notifier: Notifier, id: WorkloadId) -> Arc<Self> {
        let state = State {
            hold: Hold { timeout: Duration::ZERO, max: 0 },
            max_in_flight: u32::MAX,
            quiet: None,
            waiting_page: false,
            fallbacks: None,
            transport: None,
            all_held: None,
            endpoints: Vec::new(),
            turn: 0,
            queue: BTreeMap::new(),
            queued: 0,
            refusal: None,
            threshold: Some(NotifyThreshold::ArrivalsAbove(0)),
            unreachable: Vec::new(),
            arrivals: 0,
            in_flight: 0,
            request_micros: 0,
            summed_to: Time::default(),
            last_use: None,
            stats: None,
            rejections: BTreeMap::new(),
        };
        Arc::new(Self {
            id,
            state: Mutex::new(state),
            notifier,
            has_detours: AtomicBool::new(false),
            is_needed: AtomicBool::new(false),
        })
    }

    pub fn set_needed(&self, is_needed: bool) {
        self.is_needed.store(is_needed, Ordering::Relaxed);
    }

    pub fn is_needed(&self) -> bool {
        self.is_needed.load(Ordering::Relaxed)
    }

    pub(crate) fn configure(&self, route: &Route, all_held: &Limit) {
        let mut state = self.state.lock();
        state.hold = route.hold;
        state.quiet = route.quiet.clone();
        state.waiting_page = route.waiting_page;
        state.fallbacks.clone_from(&route.fallbacks);
        state.transport = route.transport.clone();
        state.all_held = Some(all_held.clone());
        state
            .endpoints
            .iter()
            .for_each(|endpoint| endpoint.upstream.change_transport(&route.transport));
        self.has_detours.store(route.fallbacks.is_some(), Ordering::Relaxed);
    }

    pub fn demand(&self) -> Demand {
        let mut state = self.state.lock();
        Demand {
            at: state.advance(),
            held: state.held(),
            queued: state.queued,
            arrivals: state.arrivals,
            request_micros: state.request_micros,
            last_use: state.last_use,
            instances: state.loads(),
        }
    }

    pub fn counters(&self) -> Counters {
        let state = self.state.lock();
        let State { queued, in_flight, arrivals, .. } = *state;
        Counters {
            held: state.held(),
            queued,
            in_flight,
            arrivals,
            rejections: state.rejections.clone(),
        }
    }

    pub fn set_queued(&self, calls: u32) {
        if std::mem::replace(&mut self.state.lock().queued, calls) == 0 && calls > 0 {
            self.notifier.notify_one();
        }
    }

    /// Requests at instances that are out of the routes.
    pub fn draining_in_flight(&self) -> u32 {
        self.state
            .lock()
            .endpoints
            .iter()
            .filter(|endpoint| !endpoint.serving)
            .map(|endpoint| endpoint.load.in_flight)
            .sum()
    }

    pub(crate) fn speaks_http2(&self) -> bool {
        self.state
            .lock()
            .transport
            .as_ref()
            .is_some_and(|transport| transport.protocol == Protocol::Http2)
    }

    pub(crate) fn has_limit(&self) -> bool {
        self.state.lock().max_in_flight < u32::MAX
    }

    /// The instances that have refused a connection. Each is out of the routes until it has been
    /// taken from here and is published again.
    pub fn take_unreachable(&self) -> Vec<InstanceId> {
        std::mem::take(&mut self.state.lock().unreachable)
    }

    pub fn publish(&self, routes: &RoutingUpdate) {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        state.max_in_flight = routes.max_in_flight.unwrap_or(u32::MAX);
        let mut listed: BTreeMap<_, _> = routes.endpoints().collect();
        listed.retain(|id, _| !state.unreachable.contains(id));
        for endpoint in &mut state.endpoints {
            // An instance whose address has changed gets a new endpoint, and the old one drains. Until
            // then, each has a `maxInFlight` of its own.
            let ConnectionPool { id, address, .. } = &*endpoint.upstream;
            endpoint.serving = listed.get(id) == Some(address);
            if endpoint.serving {
                listed.remove(id);
            }
        }
        state.endpoints.extend(listed.into_iter().map(|(id, address)| Endpoint {
            upstream: ConnectionPool::new(id, address, &state.transport),
            serving: true,
            load: InstanceLoad::default(),
            pacer: Pacer::default(),
            quiet: 0,
        }));
        state.release_held();

        state.refusal = routes.reject_policy;
        // Requests that wait only for their turn to connect are about to be served.
        if let Some((arrivals, rejection)) = routes.reject_policy.map(terms)
            && !state.has_room()
        {
            state.reject_held(arrivals, rejection);
        }
        state.threshold = routes.threshold;
        if state.drop_drained() | state.crosses_threshold() {
            self.notifier.notify_one();
        }
    }

    /// Counts a new request, or with `None` a connection, and finds it an instance or a place in the queue.
    pub(crate) fn arrive(
        self: &Arc<Self>,
        request: Option<RequestSummary<'_>>,
    ) -> Result<Arrival, Rejection> {
        let mut state = self.state.lock();
        match request.zip(state.quiet.as_deref()) {
            Some((request, quiet)) if request.is_quiet(quiet) => {
                self.admit_quietly(&mut state).map(Arrival::Quiet)
            }
            _ => self.count_arrival(&mut state, request),
        }
    }

    /// Whatever the route's `quiet` says.
    pub(crate) fn admit_counted(
        self: &Arc<Self>,
        request: RequestSummary<'_>,
    ) -> Result<Arrival, Rejection> {
        self.count_arrival(&mut self.state.lock(), Some(request))
    }

    fn count_arrival(
        self: &Arc<Self>,
        state: &mut State,
        request: Option<RequestSummary<'_>>,
    ) -> Result<Arrival, Rejection> {
        let now = state.advance();
        state.arrivals += 1;
        if let Some(request) = request {
            state.stats.get_or_insert_default().note_request(request, now);
        }
        let ticket = Ticket { number: state.arrivals, deadline: now + state.hold.timeout };
        let admission = match state.queue.is_empty().then(|| state.assign(|_| true)).flatten() {
            Some(endpoint) => {
                Ok(Admission::Now(Permit::new(self, Arc::clone(&endpoint.upstream), None)))
            }
            None => self.hold(state, ticket, State::is_full),
        };
        if state.crosses_threshold() {
            self.notifier.notify_one();
        }
        Ok(Arrival::Counted(ticket, admission?))
    }

    pub fn last_request(&self) -> Option<LastRequest> {
        self.state.lock().stats.as_ref()?.last_request()
    }

    /// `None` until there has been a request.
    pub fn outcomes(&self) -> Option<ResponseStats> {
        Some(self.state.lock().stats.as_ref()?.outcomes.clone())
    }

    pub(crate) fn fallbacks(&self) -> Option<Arc<Fallbacks>> {
        self.has_detours.load(Ordering::Relaxed).then(|| self.state.lock().fallbacks.clone())?
    }

    /// For a request that is not use, whatever the route's `quiet` says.
    pub(crate) fn admit_quiet(self: &Arc<Self>) -> Option<Permit> {
        self.admit_quietly(&mut self.state.lock()).ok()?
    }

    pub(crate) fn is_serving(&self) -> bool {
        self.state.lock().endpoints.iter().any(|endpoint| endpoint.serving)
    }

    /// A monitor is not told that all is well with a service that cannot serve.
    fn admit_quietly(self: &Arc<Self>, state: &mut State) -> Result<Option<Permit>, Rejection> {
        let serving = state.endpoints.iter_mut().filter(|endpoint| endpoint.serving);
        match (
            serving.min_by_key(|endpoint| endpoint.load.in_flight + endpoint.quiet),
            state.refusal,
        ) {
            (Some(endpoint), _) => {
                endpoint.quiet += 1;
                let upstream = Arc::clone(&endpoint.upstream);
                let mut permit = Permit::new(self, upstream, None);
                permit.is_quiet = true;
                Ok(Some(permit))
            }
            (None, Some(refusal)) => Err(terms(refusal).1),
            (None, None) => Ok(None),
        }
    }

    /// Whether a browser that waits here now is to be shown the page.
    pub(crate) fn shows_page(&self) -> bool {
        let has_page = self.state.lock().waiting_page;
        has_page && !self.is_serving()
    }

    /// For a request that has to try again. It was let in once, so the queue is never too full.
    pub(crate) fn requeue(self: &Arc<Self>, ticket: Ticket) -> Result<Admission, Rejection> {
        let mut state = self.state.lock();
        if state.advance() >= ticket.deadline {
            return Err(Rejection::HoldTimeout);
        }
        let admission = self.hold(&mut state, ticket, |_| false);
        state.release_held();
        if state.crosses_threshold() {
            self.notifier.notify_one();
        }
        admission
    }

    fn hold(
        self: &Arc<Self>,
        state: &mut State,
        ticket: Ticket,
        is_full: fn(&State) -> bool,
    ) -> Result<Admission, Rejection> {
        if let Some((u64::MAX, rejection)) = state.refusal.map(terms)
            && !state.has_room()
        {
            return Err(rejection);
        }
        if is_full(state) {
            state.last_use = Some(state.summed_to);
            return Err(Rejection::QueueFull);
        }
        let (sender, grant) = oneshot::channel();
        state.queue.insert(ticket.number, sender);
        let _counted = state.all_held.as_ref().map(Limit::add);
        let service = Arc::clone(self);
        let since = state.summed_to;
        Ok(Admission::Held(HeldRequest { service, ticket, since, grant, _counted }))
    }

    pub(crate) fn count(&self, rejection: Rejection) {
        *self.state.lock().rejections.entry(rejection).or_default() += 1;
    }
}

impl Endpoint {
    fn has_room(&self, max_in_flight: u32) -> bool {
        self.serving && self.load.in_flight < max_in_flight
    }
}

impl State {
    fn held(&self) -> u32 {
        self.queue.len().try_into().unwrap_or(u32::MAX)
    }

    fn has_room(&self) -> bool {
        self.endpoints.iter().any(|endpoint| endpoint.has_room(self.max_in_flight))
    }

    fn is_full(&self) -> bool {
        self.held() >= self.hold.max || self.all_held.as_ref().is_some_and(Limit::is_full)
    }

    /// Brings the totals up to the present, and returns it. Due before any count changes.
    fn advance(&mut self) -> Time {
        let now = clock::now();
        if self.in_flight > 0 || !self.queue.is_empty() {
            self.request_micros +=
                now.since(self.summed_to).as_micros() as u64 * u64::from(self.in_flight);
            self.last_use = Some(now);
        }
        self.summed_to = now;
        now
    }

    /// An instance has two endpoints while the one at its old address drains.
    fn loads(&self) -> BTreeMap<InstanceId, InstanceLoad> {
        let mut loads = BTreeMap::<_, InstanceLoad>::new();
        for Endpoint { upstream, load, .. } in &self.endpoints {
            let total = loads.entry(upstream.id).or_default();
            total.in_flight += load.in_flight;
            total.first_status = total.first_status.or(load.first_status);
        }
        loads
    }

    /// Puts one more request on the least busy endpoint that has room, and that `may_take` it.
    fn assign(&mut self, may_take: impl Fn(&Endpoint) -> bool) -> Option<&mut Endpoint> {
        let count = self.endpoints.len();
        self.turn = if self.turn + 1 < count { self.turn + 1 } else { 0 };
        let (earlier, later) = self.endpoints.split_at_mut(self.turn);
        let open = later
            .iter_mut()
            .chain(earlier)
            .filter(|endpoint| endpoint.has_room(self.max_in_flight) && may_take(endpoint));
        let endpoint = open.min_by_key(|endpoint| endpoint.load.in_flight)?;
        endpoint.load.in_flight += 1;
        self.in_flight += 1;
        Some(endpoint)
    }

    fn release_held(&mut self) {
        if !self.queue.is_empty() {
            self.advance();
        }
        while !self.queue.is_empty()
            && let Some(endpoint) = self.assign(|endpoint| endpoint.pacer.has_room())
        {
            let grant = (Arc::clone(&endpoint.upstream), endpoint.pacer.release());
            // The waiter is still there: it leaves the queue, under this lock, before it goes.
            if let Some((_, waiter)) = self.queue.pop_first() {
                let _ = waiter.send(Ok(grant));
            }
        }
    }

    fn reject_held(&mut self, up_to: u64, rejection: Rejection) {
        self.advance();
        for (_, waiter) in self.queue.extract_if(..=up_to, |_, _| true) {
            let _ = waiter.send(Err(rejection));
        }
    }

    fn endpoint(&mut self, upstream: &Arc<ConnectionPool>) -> Option<&mut Endpoint> {
        self.endpoints.iter_mut().find(|endpoint| Arc::ptr_eq(&endpoint.upstream, upstream))
    }

    /// Forgets the endpoints that are out of the routes and have no request, and says if any were.
    fn drop_drained(&mut self) -> bool {
        let before = self.endpoints.len();
        self.endpoints
            .retain(|endpoint| endpoint.serving || endpoint.load.in_flight + endpoint.quiet > 0);
        self.endpoints.len() < before
    }

    fn crosses_threshold(&mut self) -> bool {
        let arrivals = self.arrivals;
        let held = self.held();
        self.threshold.take_if(|threshold| threshold.is_crossed(arrivals, held)).is_some()
    }
}

impl Permit {
    fn new(
        service: &Arc<Service>,
        upstream: Arc<ConnectionPool>,
        handshake_timeout: Option<Duration>,
    ) -> Self {
        Self {
            service: Arc::clone(service),
            upstream,
            status: None,
            handshake_timeout,
            is_quiet: false,
        }
    }

    /// Lets the next held requests go. `handshake` is `None` for a connection that was open already.
    pub(crate) fn connected(&mut self, handshake: Option<Duration>) {
        if self.handshake_timeout.take().is_some() {
            let mut state = self.service.state.lock();
            if let Some(endpoint) = state.endpoint(&self.upstream) {
                endpoint.pacer.connected(handshake);
                endpoint.pacer.finish();
            }
            state.release_held();
        }
    }

    /// A handshake that has stalled slows the release down. Any other failure is the instance's.
    pub(crate) fn not_connected(self, error: &std::io::Error) {
        let stall = self.handshake_timeout.filter(|_| error.kind() == crate::dial::STALLED);
        let is_worth_trying = stall.is_some_and(|timeout| {
            let mut state = self.service.state.lock();
            let endpoint = state.endpoint(&self.upstream);
            endpoint.is_some_and(|endpoint| endpoint.pacer.stalled(timeout, clock::now()))
        });
        if !is_worth_trying {
            self.unreachable();
        }
    }

    pub(crate) fn park(&self) -> ParkedPermit {
        ParkedPermit { service: Arc::clone(&self.service), upstream: Arc::clone(&self.upstream) }
    }

    /// Takes the instance out of the routes, because it could not be reached.
    pub(crate) fn unreachable(self) {
        let mut state = self.service.state.lock();
        if let Some(endpoint) = state.endpoint(&self.upstream).filter(|endpoint| endpoint.serving) {
            endpoint.serving = false;
            state.unreachable.push(self.upstream.id);
            self.service.notifier.notify_one();
        }
    }
}

impl ParkedPermit {
    pub(crate) fn silence_limit(&self) -> Option<Duration> {
        self.service.state.lock().quiet.as_ref()?.connections
    }

    pub(crate) fn is_gone(&self) -> bool {
        self.service.state.lock().endpoint(&self.upstream).is_none()
    }

    /// `None` if the instance has left meanwhile.
    pub(crate) fn resume(&self) -> Option<Permit> {
        let mut state = self.service.state.lock();
        state.advance();
        state.endpoint(&self.upstream)?.load.in_flight += 1;
        state.in_flight += 1;
        self.service.notifier.notify_one();
        Some(Permit::new(&self.service, Arc::clone(&self.upstream), None))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut state = self.service.state.lock();
        state.advance();
        state.in_flight -= u32::from(!self.is_quiet);
        if let Some((status, stats)) =
            self.status.filter(|_| !self.is_quiet).zip(state.stats.as_mut())
        {
            stats.note_answer(status);
        }
        let Some(endpoint) = state.endpoint(&self.upstream) else { return };
        *if self.is_quiet { &mut endpoint.quiet } else { &mut endpoint.load.in_flight } -= 1;
        endpoint.load.first_status = endpoint.load.first_status.or(self.status);
        if self.handshake_timeout.is_some() {
            endpoint.pacer.finish();
        }
        if endpoint.serving {
            state.release_held();
        } else if state.drop_drained() {
            self.service.notifier.notify_one();
        }
    }
}

impl HeldRequest {
    pub(crate) async fn permit(mut self) -> Result<Permit, Rejection> {
        let patience = self.ticket.deadline.since(clock::now());
        match tokio::time::timeout(patience, &mut self.grant).await {
            Ok(Ok(grant)) => {
                grant.map(|(upstream, timeout)| Permit::new(&self.service, upstream, Some(timeout)))
            }
            Ok(Err(_)) | Err(_) => Err(Rejection::HoldTimeout),
        }
    }
}

impl Drop for HeldRequest {
    fn drop(&mut self) {
        {
            let mut state = self.service.state.lock();
            let held = state.advance().since(self.since);
            state.stats.get_or_insert_default().outcomes.holds.add(held);
            state.queue.remove(&self.ticket.number);
        }
        // It may have been given a place just as it left.
        if let Ok(Ok((upstream, timeout))) = self.grant.try_recv() {
            drop(Permit::new(&self.service, upstream, Some(timeout)));
        }
    }
}

#[cfg(test)]
mod tests;
