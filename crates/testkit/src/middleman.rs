//! Passes connections on to a server, and can lose a reply.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

pub struct Middleman {
    pub address: SocketAddr,
    /// Words of the request whose reply is to be lost.
    doomed: Arc<Mutex<Option<&'static str>>>,
}

impl Middleman {
    pub fn start(server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let this = Self { address: listener.local_addr().unwrap(), doomed: Arc::default() };
        let doomed = Arc::downgrade(&this.doomed);
        thread::spawn(move || {
            for (client, doomed) in
                listener.incoming().flatten().map_while(|it| Some((it, doomed.upgrade()?)))
            {
                let Ok(upstream) = TcpStream::connect(server) else { continue };
                let (is_cut, ends) = (
                    Arc::new(AtomicBool::new(false)),
                    [&client, &upstream].map(|it| it.try_clone().unwrap()),
                );
                let cut = Arc::clone(&is_cut);
                thread::spawn(move || {
                    copy(client, upstream, |bytes| {
                        let is_it =
                            |words: &mut &str| String::from_utf8_lossy(bytes).contains(*words);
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
