//! The shim, which is the parent of one instance's processes.

mod child;
mod reporter;
mod supervisor;

use std::io;
use std::path::PathBuf;

use crate::folder::Folder;

/// The hidden command by which the binary is asked to call [`run`], with a folder after it.
pub const SUBCOMMAND: &str = "__shim";

/// Runs the shim until its instance has ended. Standard input is the listening socket, on which the
/// first connection says what to run.
pub fn run(folder: PathBuf) -> io::Result<()> {
    // A session of its own keeps a Ctrl-C that is meant for Wakeline away from the instance.
    rustix::process::setsid()?;
    #[cfg(target_os = "linux")]
    {
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        rustix::thread::set_name(c"wakeline-shim")?;
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(supervisor::run(Folder(folder)))
}
