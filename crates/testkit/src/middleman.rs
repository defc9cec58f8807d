//! Passes connections on to a server. It notes each write, and can delay it or lose its reply.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

pub struct Middleman {
    pub address: SocketAddr,
    /// Words of the request whose reply is to be lost.
    doomed: Arc<Mutex<Option<&'static str>>>,
    turnstile: Arc<Mutex<Turnstile>>,
}

/// For the requests that change something, but for the replicas' own leases.
#[derive(Default)]
struct Turnstile {
    gap: Duration,
    /// When each is let through, and its method and path.
    writes: Vec<(Instant, String)>,
}

impl Turnstile {
    /// When a request that begins with `text` may pass.
    fn book(&mut self, text: &str) -> Instant {
        let now = Instant::now();
        if !["POST /", "PUT /", "PATCH /", "DELETE /"].iter().any(|method| text.starts_with(method))
        {
            return now;
        }
        if text.split(" HTTP/").next().unwrap().contains("/leases") {
            return now;
        }
        let turn = self.writes.last().map_or(now, |(last, _)| now.max(*last + self.gap));
        let request = text.split(" HTTP/").next().unwrap().split('?').next().unwrap();
        self.writes.push((turn, request.into()));
        turn
    }
}

impl Middleman {
    pub fn start(server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let this = Self {
            address: listener.local_addr().unwrap(),
            doomed: Arc::default(),
            turnstile: Arc::default(),
        };
        let (doomed, turnstile) = (Arc::downgrade(&this.doomed), Arc::clone(&this.turnstile));
        thread::spawn(move || {
            for (client, doomed) in
                listener.incoming().flatten().map_while(|client| Some((client, doomed.upgrade()?)))
            {
                let Ok(upstream) = TcpStream::connect(server) else { continue };
                let (is_cut, ends) = (
                    Arc::new(AtomicBool::new(false)),
                    [&client, &upstream].map(|stream| stream.try_clone().unwrap()),
                );
                let (cut, turnstile) = (Arc::clone(&is_cut), Arc::clone(&turnstile));
                thread::spawn(move || {
                    copy(client, upstream, |bytes| {
                        let text = String::from_utf8_lossy(bytes);
                        let turn = turnstile.lock().unwrap().book(&text);
                        thread::sleep(turn.saturating_duration_since(Instant::now()));
                        let is_it = |words: &mut &str| text.contains(*words);
                        cut.fetch_or(
                            doomed.lock().unwrap().take_if(is_it).is_some(),
                            Ordering::Relaxed,
                        );
                        true
                    });
                });
                let [client, upstream] = ends;
                thread::spawn(move || copy(upstream, client, |_| !is_cut.load(Ordering::Relaxed)));
            }
        });
        this
    }

    /// The next request that has `words` is carried out, and its connection breaks in place of the reply.
    pub fn lose_reply_to(&self, words: &'static str) {
        *self.doomed.lock().unwrap() = Some(words);
    }

    pub fn limit_writes(&self, per_second: u32) {
        self.turnstile.lock().unwrap().gap = Duration::from_secs(1) / per_second;
    }

    /// Each with its time, such as `PATCH /path`.
    pub fn writes(&self) -> Vec<(Instant, String)> {
        self.turnstile.lock().unwrap().writes.clone()
    }

    pub fn has_lost_it(&self) -> bool {
        self.doomed.lock().unwrap().is_none()
    }
}

fn copy(mut from: TcpStream, mut to: TcpStream, passes: impl Fn(&[u8]) -> bool) {
    let (mut buffer, _) = (vec![0; 64 << 10], to.set_nodelay(true));
    while let Ok(size @ 1..) = from.read(&mut buffer)
        && passes(&buffer[..size])
        && to.write_all(&buffer[..size]).is_ok()
    {}
    let _ = to.shutdown(Shutdown::Both);
}
