//! The shim's event loop.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::process::Signal;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::UnixListener;
use tokio::net::unix::pipe;
use tokio::signal::unix::{self, SignalKind, signal};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until, timeout};
use wakeline_model::{Exit, Phase};
use wakeline_platform::clock;

use super::child::{ChildTree, TreeState, to_signal};
use super::reporter::Reporter;
use crate::folder::Folder;
use crate::log;
use crate::protocol::{self, ShimCommand, ShimStatus};
use crate::tree::ProcessIdentity;

/// Nothing signals that a process has become an orphan, nor, where orphans cannot be adopted, that
/// it has ended. So a stop polls for that this often. Kills are repeated as often.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The longest wait for the last output, since a process may have escaped with the pipe.
const OUTPUT_DRAIN_TIMEOUT: Duration = Duration::from_millis(100);
const OUTPUT_BUFFER_BYTES: usize = 16 << 10;

/// Waits for a launch, and supervises the instance until it has ended.
pub(super) async fn run(folder: Folder) -> io::Result<()> {
    let listener = listener_from_stdin()?;
    let sigchld = signal(SignalKind::child())?;
    let sigterm = signal(SignalKind::terminate())?;
    let (output_reader, output_writer) = io::pipe()?;
    let output = pipe::Receiver::from_owned_fd(OwnedFd::from(output_reader))?;

    let mut connection = BufReader::new(listener.accept().await?.0).lines();
    let Some(ShimCommand::Launch(launch)) = protocol::receive(&mut connection).await else {
        return folder.remove();
    };
    // A signal that Wakeline was started to ignore stays ignored in its children, unless it is
    // handled here.
    let _handler = signal(SignalKind::from_raw(to_signal(launch.stop_signal).as_raw()))?;
    let spawned = ChildTree::spawn(&launch, &folder, output_writer).await;
    let log = log::Writer::new(&folder, launch.secrets.iter().map(|(_, value)| &value[..]));
    let status = ShimStatus {
        tag: launch.tag,
        launched: clock::wall(),
        shim_pid: std::process::id(),
        leader: spawned.as_ref().ok().and_then(|children| ProcessIdentity::of(children.leader)),
        phase: Phase::Live,
        has_left_processes: false,
        cgroups: launch.cgroups,
    };
    let mut reporter = Reporter::new(folder, status, connection);
    let children = match spawned {
        Ok(children) => children,
        Err(cause) => return reporter.report_end(Exit::NotLaunched(cause.into())).await,
    };
    reporter.report(Phase::Live).await;

    let stop_timeout = launch.stop_timeout;
    let supervisor = Supervisor { children, reporter, stop_timeout, kill_at: None };
    supervisor.run(Inputs { listener, sigchld, sigterm, output }, log).await
}

fn listener_from_stdin() -> io::Result<UnixListener> {
    let listener =
        std::os::unix::net::UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    listener.set_nonblocking(true)?;
    UnixListener::from_std(listener)
}

/// What the loop waits on, besides the engine's commands and its own timers.
struct Inputs {
    listener: UnixListener,
    sigchld: unix::Signal,
    sigterm: unix::Signal,
    output: pipe::Receiver,
}

struct Supervisor {
    children: ChildTree,
    reporter: Reporter,
    stop_timeout: Duration,
    /// The time of the next SIGKILL. It is set once a stop has begun, or the leader has ended.
    kill_at: Option<Instant>,
}

impl Supervisor {
    async fn run(mut self, inputs: Inputs, mut log: log::Writer) -> io::Result<()> {
        let Inputs { listener, mut sigchld, mut sigterm, mut output } = inputs;
        let mut buffer = vec![0; OUTPUT_BUFFER_BYTES];
        let mut is_output_open = true;
        let mut poll = interval(POLL_INTERVAL);
        poll.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let exit = loop {
            let is_ending = self.kill_at.is_some();
            let child_may_have_ended = async {
                tokio::select! {
                    _ = sigchld.recv() => {}
                    _ = poll.tick(), if is_ending => {}
                }
            };
            tokio::select! {
                read = output.read(&mut buffer), if is_output_open => match read {
                    Ok(count @ 1..) => log.write(&buffer[..count]),
                    _ => is_output_open = false,
                },
                Ok((stream, _)) = listener.accept() => self.reporter.reconnect(stream).await,
                command = self.reporter.next_command() => self.handle(command).await,
                _ = sigterm.recv() => self.stop().await,
                () = sleep_until(self.kill_at.unwrap_or_else(Instant::now)), if is_ending => self.kill(),
                () = child_may_have_ended => {
                    if let Some(exit) = self.reap() {
                        break exit;
                    }
                }
            }
        };
        let drain_output = async {
            while let Ok(count @ 1..) = output.read(&mut buffer).await {
                log.write(&buffer[..count]);
            }
        };
        let _ = timeout(OUTPUT_DRAIN_TIMEOUT, drain_output).await;
        log.finish();
        self.reporter.report_end(exit).await
    }

    async fn handle(&mut self, command: ShimCommand) {
        match command {
            ShimCommand::Freeze => self.transition(Phase::Live, Phase::Frozen, Signal::STOP).await,
            ShimCommand::Thaw => self.transition(Phase::Frozen, Phase::Live, Signal::CONT).await,
            ShimCommand::Stop => self.stop().await,
            ShimCommand::Launch(_) => {}
        }
    }

    async fn transition(&mut self, from: Phase, to: Phase, signal: Signal) {
        if *self.reporter.phase() == from {
            self.children.signal_all(signal);
            self.reporter.report(to).await;
        }
    }

    async fn stop(&mut self) {
        if self.kill_at.is_some() {
            return;
        }
        self.children.stop_leader();
        if *self.reporter.phase() == Phase::Frozen {
            self.children.signal_all(Signal::CONT);
        }
        self.kill_at = Some(Instant::now() + self.stop_timeout);
        self.reporter.report(Phase::Stopping).await;
    }

    fn kill(&mut self) {
        self.children.signal_all(Signal::KILL);
        self.kill_at = Some(Instant::now() + POLL_INTERVAL);
    }

    /// Collects ended children, and returns the leader's exit once no process is left.
    fn reap(&mut self) -> Option<Exit> {
        match self.children.reap() {
            TreeState::Ended(exit) => return Some(exit),
            // During a stop, a shell dies at once and its children keep their time. Otherwise they
            // are what a dead instance has left behind, and are killed now.
            TreeState::OrphansLeft => {
                self.reporter.note_left_processes();
                self.kill_at.get_or_insert_with(Instant::now);
            }
            TreeState::LeaderRunning => {}
        }
        if *self.reporter.phase() == Phase::Stopping {
            self.children.stop_orphans();
        }
        None
    }
}
