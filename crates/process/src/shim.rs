//! The parent of one instance's processes.

use std::collections::HashSet;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, Signal, WaitOptions, getrlimit, setrlimit};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader, Lines};
use tokio::net::unix::pipe;
use tokio::net::{UnixListener, UnixStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until, timeout};
use wakeline_model::{Exit, Phase, StopSignal, Termination};
use wakeline_platform::clock;

use crate::folder::Folder;
use crate::log;
use crate::protocol::{self, Launch, ShimCommand, ShimStatus};
use crate::tree::{self, Identity, Table};

/// The hidden verb by which the binary is asked to call [`run`], with a folder after it.
pub const VERB: &str = "__shim";

/// Nothing says that a process has become an orphan, nor, where orphans cannot be adopted, that it has
/// ended. So during a stop that is asked this often. Kills are repeated as often.
const RECHECK: Duration = Duration::from_millis(100);
/// The wait for output from a process that has escaped with the pipe.
const LAST_OUTPUT: Duration = Duration::from_millis(100);

type EngineLink = Lines<BufReader<UnixStream>>;

/// Standard input is the listening socket, on which the first connection says what to run.
pub fn run(folder: PathBuf) -> io::Result<()> {
    // A session of its own keeps a Ctrl-C that is meant for Wakeline away from the instance.
    rustix::process::setsid()?;
    #[cfg(target_os = "linux")]
    {
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        rustix::thread::set_name(c"wakeline-shim")?;
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(serve(Folder(folder)))
}

async fn serve(folder: Folder) -> io::Result<()> {
    let listener =
        std::os::unix::net::UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    listener.set_nonblocking(true)?;
    let listener = UnixListener::from_std(listener)?;
    let mut child_ended = signal(SignalKind::child())?;
    let mut terminated = signal(SignalKind::terminate())?;
    let (output, input) = io::pipe()?;
    let mut output = pipe::Receiver::from_owned_fd(OwnedFd::from(output))?;

    let mut link = BufReader::new(listener.accept().await?.0).lines();
    let Some(ShimCommand::Launch(launch)) = protocol::receive(&mut link).await else {
        return folder.remove();
    };
    // A signal that Wakeline was started to ignore stays ignored in its children, unless it is handled here.
    let stop_signal = to_signal(launch.stop_signal);
    let _handled = signal(SignalKind::from_raw(stop_signal.as_raw()))?;
    let spawned = spawn(&launch, &folder, input);
    let mut log = log::Writer::new(&folder, launch.secrets.iter().map(|(_, value)| &value[..]));
    let mut shim = Shim {
        record: ShimStatus {
            tag: launch.tag,
            launched: clock::wall(),
            shim: std::process::id(),
            leader: spawned.as_ref().ok().copied().and_then(Identity::of),
            phase: Phase::Live,
        },
        folder,
        link: Some(link),
        stop_signal,
        leaders_signal: if launch.is_led_by_idle_shell { Signal::TERM } else { stop_signal },
        signalled: HashSet::new(),
        stop_timeout: launch.stop_timeout,
        kill_at: None,
        exit: None,
    };
    let leader = match spawned {
        Ok(leader) => leader,
        Err(cause) => return shim.end(Exit::NotLaunched(cause.into())).await,
    };
    shim.announce().await;

    let mut buffer = vec![0; 16 << 10];
    let mut output_open = true;
    let mut recheck = interval(RECHECK);
    recheck.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let exit = loop {
        tokio::select! {
            read = output.read(&mut buffer), if output_open => match read {
                Ok(count @ 1..) => log.write(&buffer[..count]),
                _ => output_open = false,
            },
            Ok((stream, _)) = listener.accept() => {
                shim.link = Some(BufReader::new(stream).lines());
                shim.tell().await;
            }
            order = next_order(&mut shim.link) => match order {
                ShimCommand::Freeze => shim.shift(Phase::Live, Phase::Frozen, leader, Signal::STOP).await,
                ShimCommand::Thaw => shim.shift(Phase::Frozen, Phase::Live, leader, Signal::CONT).await,
                ShimCommand::Stop => shim.stop(leader).await,
                ShimCommand::Launch(_) => {}
            },
            _ = terminated.recv() => shim.stop(leader).await,
            () = sleep_until(shim.kill_at.unwrap_or_else(Instant::now)), if shim.kill_at.is_some() => {
                tree::signal_tree(std::process::id(), leader, Signal::KILL);
                shim.kill_at = Some(Instant::now() + RECHECK);
            }
            () = async { tokio::select! {
                _ = child_ended.recv() => {}
                _ = recheck.tick(), if shim.kill_at.is_some() => {}
            } } => match shim.reap(leader) {
                Some(exit) => break exit,
                None => shim.signal_orphans(leader),
            },
        }
    };
    let _ = timeout(LAST_OUTPUT, async {
        while let Ok(count @ 1..) = output.read(&mut buffer).await {
            log.write(&buffer[..count]);
        }
    })
    .await;
    log.finish();
    shim.end(exit).await
}

/// Returns the id of the process, which is also that of its group.
fn spawn(launch: &Launch, folder: &Folder, output: io::PipeWriter) -> Result<u32, String> {
    let (program, arguments) = launch.argv.split_first().ok_or("the command is empty")?;
    let dir = launch.dir.display();
    if !launch.dir.is_dir() {
        return Err(format!("run.dir {dir} is not a folder"));
    }
    let start = || {
        setrlimit(
            Resource::Nofile,
            Rlimit { current: launch.open_files, ..getrlimit(Resource::Nofile) },
        )?;
        let mut command = Command::new(if program.contains('/') {
            launch.dir.join(program)
        } else {
            program.into()
        });
        command.arg0(program).args(arguments).current_dir(&launch.dir).process_group(0);
        command.env_clear().envs(launch.env.iter().cloned());
        if !launch.secrets.is_empty() {
            folder.write_secrets(&launch.secrets)?;
            command.env(wakeline_platform::environment::SECRETS_DIR, folder.secrets());
        }
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).spawn()
    };
    start()
        .map(|child| child.id())
        .map_err(|error: io::Error| format!("cannot run `{program}` in {dir}: {error}"))
}

fn to_signal(signal: StopSignal) -> Signal {
    match signal {
        StopSignal::Term => Signal::TERM,
        StopSignal::Int => Signal::INT,
        StopSignal::Quit => Signal::QUIT,
        StopSignal::Hup => Signal::HUP,
        StopSignal::Usr1 => Signal::USR1,
        StopSignal::Usr2 => Signal::USR2,
        StopSignal::Winch => Signal::WINCH,
    }
}

/// If the engine has gone, that is never.
async fn next_order(link: &mut Option<EngineLink>) -> ShimCommand {
    if let Some(lines) = link
        && let Some(order) = protocol::receive(lines).await
    {
        return order;
    }
    *link = None;
    std::future::pending().await
}

struct Shim {
    folder: Folder,
    record: ShimStatus,
    /// Only one Wakeline uses a data folder at a time, so the newest connection is the only one.
    link: Option<EngineLink>,
    stop_signal: Signal,
    leaders_signal: Signal,
    /// The processes that have had the stop signal, and have not been reaped.
    signalled: HashSet<u32>,
    stop_timeout: Duration,
    kill_at: Option<Instant>,
    /// How the leader ended. The instance is over when the rest have too.
    exit: Option<Exit>,
}

impl Shim {
    async fn shift(&mut self, from: Phase, to: Phase, leader: u32, signal: Signal) {
        if self.record.phase == from {
            tree::signal_tree(std::process::id(), leader, signal);
            self.record.phase = to;
            self.announce().await;
        }
    }

    async fn stop(&mut self, leader: u32) {
        if self.kill_at.is_none() {
            self.signal_once(leader, self.leaders_signal);
            if self.record.phase == Phase::Frozen {
                tree::signal_tree(std::process::id(), leader, Signal::CONT);
            }
            self.kill_at = Some(Instant::now() + self.stop_timeout);
            self.record.phase = Phase::Stopping;
            self.announce().await;
        }
    }

    /// A process gets the stop signal only when its parent has gone. Until then it is for the parent
    /// to pass the signal on, or to let it finish its task.
    fn signal_orphans(&mut self, leader: u32) {
        if self.record.phase == Phase::Stopping
            && let Ok(table) = Table::read()
        {
            for pid in table.roots(std::process::id(), leader) {
                self.signal_once(pid, self.stop_signal);
            }
        }
    }

    fn signal_once(&mut self, pid: u32, signal: Signal) {
        if self.signalled.insert(pid)
            && let Some(pid) = tree::to_pid(pid)
        {
            // This fails only for a process that has gone, or that has become another user's.
            let _ = rustix::process::kill_process(pid, signal);
        }
    }

    /// Collects ended children, and returns the leader's exit once no process is left.
    fn reap(&mut self, leader: u32) -> Option<Exit> {
        let leader = tree::to_pid(leader)?;
        let childless = loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) => {
                    self.signalled.remove(&pid.as_raw_pid().unsigned_abs());
                    if pid == leader {
                        let signal = status.terminating_signal().map(Exit::Signal);
                        self.exit = Some(
                            status.exit_status().map(Exit::Code).or(signal).unwrap_or(Exit::Lost),
                        );
                    }
                }
                Ok(None) => break false,
                Err(_) => break true,
            }
        };
        let exit = self.exit.clone()?;
        if childless && rustix::process::test_kill_process_group(leader).is_err() {
            return Some(exit);
        }
        // During a stop, a shell dies at once and its children keep their time. Otherwise they are
        // what a dead instance has left behind.
        self.kill_at.get_or_insert_with(Instant::now);
        None
    }

    async fn end(mut self, exit: Exit) -> io::Result<()> {
        self.folder.remove_secrets();
        let stopped = self.record.phase == Phase::Stopping;
        self.record.phase = Phase::Ended(Termination { at: clock::wall(), exit, stopped });
        // Written first, because the engine may discard the folder as soon as it hears.
        let written = self.folder.write_record(&self.record);
        self.tell().await;
        written
    }

    async fn announce(&mut self) {
        self.tell().await;
        // On a full disk the instance runs on, and the socket still tells the truth.
        let _ = self.folder.write_record(&self.record);
    }

    async fn tell(&mut self) {
        if let Some(link) = &mut self.link
            && protocol::send(link.get_mut(), &self.record).await.is_err()
        {
            self.link = None;
        }
    }
}
