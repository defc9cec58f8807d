//! A TCP proxy in front of an API server. It records each write, and can delay it or lose its
//! reply.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::{Duration, Instant};

pub struct Middleman {
    pub address: SocketAddr,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    throttle: Mutex<Throttle>,
    /// Words of the request whose reply is to be lost.
    lose_reply_to: Mutex<Option<&'static str>>,
    /// Words of the requests that are held back.
    hold_back: Mutex<Option<&'static str>>,
    released: Condvar,
    limiter: Mutex<WriteLimiter>,
}

/// Records and spaces the requests that change something, except the replicas' own leases.
#[derive(Default)]
struct WriteLimiter {
    interval: Duration,
    /// The time at which each write is let through, and its method and path.
    writes: Vec<(Instant, String)>,
}

impl WriteLimiter {
    /// Returns the time at which a request that begins with `text` may pass.
    fn schedule(&mut self, text: &str) -> Instant {
        let now = Instant::now();
        let request_line = text.split(" HTTP/").next().unwrap();
        let is_write = ["POST /", "PUT /", "PATCH /", "DELETE /"]
            .iter()
            .any(|method| text.starts_with(method));
        if !is_write || request_line.contains("/leases") {
            return now;
        }
        let due = self.writes.last().map_or(now, |(last, _)| now.max(*last + self.interval));
        self.writes.push((due, request_line.split('?').next().unwrap().into()));
        due
    }
}

impl Middleman {
    pub fn start(server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let middleman = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let state = Arc::downgrade(&middleman.state);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Some(state) = state.upgrade() else { return };
                if let Ok(upstream) = TcpStream::connect(server) {
                    proxy(client, upstream, state);
                }
            }
        });
        middleman
    }

    /// The next request that has `words` is carried out, and its connection breaks in place of the
    /// reply.
    pub fn lose_reply_to(&self, words: &'static str) {
        *self.state.lose_reply_to.lock().unwrap() = Some(words);
    }

    /// Holds back the requests that have `words`, until this is called again.
    pub fn hold_back(&self, words: Option<&'static str>) {
        *self.state.hold_back.lock().unwrap() = words;
        self.state.released.notify_all();
    }

    /// Drops each watch whose request has `words`, and answers 429 to any such request, until this is
    /// called with `None`.
    pub fn throttle(&self, words: Option<&'static str>) {
        let mut throttle = self.state.throttle.lock().unwrap();
        throttle.words = words;
        let is_chosen =
            |(request, _): &mut (String, _)| words.is_some_and(|words| request.contains(words));
        for (_, client) in throttle.watches.extract_if(.., is_chosen) {
            let _ = client.shutdown(Shutdown::Both);
        }
    }

    /// Returns the first line of each read that has been passed on.
    pub fn reads(&self) -> Vec<String> {
        self.state.throttle.lock().unwrap().reads.clone()
    }

    pub fn limit_writes(&self, per_second: u32) {
        self.state.limiter.lock().unwrap().interval = Duration::from_secs(1) / per_second;
    }

    /// Returns each write, such as `PATCH /path`, with its time.
    pub fn writes(&self) -> Vec<(Instant, String)> {
        self.state.limiter.lock().unwrap().writes.clone()
    }

    /// Returns whether the request that [`Self::lose_reply_to`] named has come.
    pub fn has_lost_it(&self) -> bool {
        self.state.lose_reply_to.lock().unwrap().is_none()
    }
}

#[derive(Default)]
struct Throttle {
    words: Option<&'static str>,
    reads: Vec<String>,
    /// The request and the connection of each watch.
    watches: Vec<(String, TcpStream)>,
}

impl Throttle {
    /// Returns whether to pass `text` on. If not, it has been answered.
    fn admits(&mut self, text: &str, mut client: &TcpStream) -> bool {
        let Some(line) = text.lines().next().filter(|line| line.starts_with("GET ")) else {
            return true;
        };
        if self.words.is_some_and(|words| line.contains(words)) {
            let body = r#"{"kind": "Status", "message": "slow down", "code": 429, "details": {"retryAfterSeconds": 1}}"#;
            let head = "HTTP/1.1 429 Too Many Requests\r\nRetry-After: 1\r\nConnection: close";
            let _ = write!(client, "{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
            return false;
        }
        if line.contains("watch=1") {
            self.watches.push((line.to_owned(), client.try_clone().unwrap()));
        }
        self.reads.push(line.to_owned());
        true
    }
}

/// Spawns a thread for each direction of one connection.
fn proxy(client: TcpStream, upstream: TcpStream, state: Arc<State>) {
    let is_cut = Arc::new(AtomicBool::new(false));
    let on_request = {
        let is_cut = Arc::clone(&is_cut);
        let client = client.try_clone().unwrap();
        move |bytes: &[u8]| {
            let text = String::from_utf8_lossy(bytes);
            if !state.throttle.lock().unwrap().admits(&text, &client) {
                return false;
            }
            let is_held =
                |words: &mut Option<&str>| words.is_some_and(|words| text.contains(words));
            drop(state.released.wait_while(state.hold_back.lock().unwrap(), is_held));
            let due = state.limiter.lock().unwrap().schedule(&text);
            thread::sleep(due.saturating_duration_since(Instant::now()));
            if state.lose_reply_to.lock().unwrap().take_if(|words| text.contains(*words)).is_some()
            {
                is_cut.store(true, Ordering::Relaxed);
            }
            true
        }
    };
    let reply_source = upstream.try_clone().unwrap();
    let reply_sink = client.try_clone().unwrap();
    thread::spawn(move || copy(client, upstream, on_request));
    thread::spawn(move || copy(reply_source, reply_sink, |_| !is_cut.load(Ordering::Relaxed)));
}

/// Copies bytes until either side closes, or `may_pass` refuses some.
fn copy(mut from: TcpStream, mut to: TcpStream, may_pass: impl Fn(&[u8]) -> bool) {
    let _ = to.set_nodelay(true);
    let mut buffer = vec![0; 64 << 10];
    while let Ok(size @ 1..) = from.read(&mut buffer)
        && may_pass(&buffer[..size])
        && to.write_all(&buffer[..size]).is_ok()
    {}
    let _ = to.shutdown(Shutdown::Both);
}
