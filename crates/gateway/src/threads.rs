//! The gateway's threads, so that traffic and decisions cannot hold each other up.
//!
//! Each has an event loop of its own, and a connection stays on one. Such a loop runs similar tasks
//! one after another, which costs a tenth less CPU than the order in which tokio's work-stealing
//! scheduler runs them.

use std::io;
use std::num::NonZeroUsize;
use std::thread::{self, ThreadId};

use tokio::runtime::{Builder, Handle};

/// How many tasks run before the kernel is asked for new events.
const EVENT_INTERVAL: u32 = 255;

/// The runtimes of the threads, which run until the process ends.
#[derive(Clone)]
pub struct Threads(Vec<Handle>);

impl Threads {
    /// Starts one thread for each core.
    pub fn start() -> io::Result<Self> {
        let start = |_| {
            let runtime = Builder::new_current_thread()
                .event_interval(EVENT_INTERVAL)
                .enable_all()
                .build()?;
            let handle = runtime.handle().clone();
            thread::Builder::new()
                .name("gateway".into())
                .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
            Ok(handle)
        };
        (0..thread::available_parallelism().map_or(1, NonZeroUsize::get))
            .map(start)
            .collect::<io::Result<_>>()
            .map(Self)
    }

    /// Returns the runtime that accepts connections.
    pub fn first(&self) -> &Handle {
        &self.0[0]
    }

    /// Cycles through the runtimes. `None` stands for the first, which the caller is on.
    pub(crate) fn round_robin(&self) -> impl Iterator<Item = Option<&Handle>> + Send {
        [None].into_iter().chain(self.0[1..].iter().map(Some)).cycle()
    }
}

/// Returns this thread's id, more cheaply than `thread::current` does.
pub(crate) fn current_id() -> ThreadId {
    thread_local!(static ID: ThreadId = thread::current().id());
    ID.with(|id| *id)
}
