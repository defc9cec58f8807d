//! A loopback server that records the requests it is sent.

use std::io::{BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};

use crate::{Answer, Connection, wait_for};

pub struct Receiver {
    pub address: SocketAddr,
    /// The requests, each as an [`Answer`] whose head starts with the request line.
    received: Arc<Mutex<Vec<Answer>>>,
}

impl Receiver {
    /// Starts the server. `reply` is given how many requests came before, and returns a status and
    /// any header lines.
    pub fn start(reply: impl Fn(usize) -> String + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let receiver = Self { address: listener.local_addr().unwrap(), received: Arc::default() };
        let received = Arc::downgrade(&receiver.received);
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let Some(received) = received.upgrade() else { return };
                let mut connection = Connection(BufReader::new(stream));
                // The sender may have been killed halfway.
                let Some(request) = connection.request() else { continue };
                let mut received = received.lock().unwrap();
                let head = format!(
                    "HTTP/1.1 {}\r\nConnection: close\r\nContent-Length: 0\r\n\r\n",
                    reply(received.len())
                );
                received.push(request);
                let _ = connection.0.get_mut().write_all(head.as_bytes());
            }
        });
        receiver
    }

    pub fn received(&self) -> Vec<Answer> {
        self.received.lock().unwrap().clone()
    }

    /// Waits until `count` requests have come, and returns all that have.
    #[track_caller]
    pub fn wait(&self, count: usize) -> Vec<Answer> {
        wait_for(|| self.received.lock().unwrap().len(), |len| *len >= count);
        self.received()
    }
}
