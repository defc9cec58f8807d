//! Paths of Unix sockets, which the kernel limits to a length that a data folder may exceed.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

/// The shortest limit among Linux and macOS.
const MAX_BYTES: usize = 103;

/// Calls `open` with a path to the socket at `path`. On Linux, one that is too long is reached
/// through a descriptor of its folder.
pub fn with_socket_path<T>(
    path: &Path,
    open: impl FnOnce(&Path) -> io::Result<T>,
) -> io::Result<T> {
    match (path.parent(), path.file_name()) {
        (Some(parent), Some(name))
            if path.as_os_str().len() > MAX_BYTES && cfg!(target_os = "linux") =>
        {
            let folder = File::open(parent)?;
            open(&Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()).join(name))
        }
        _ => open(path),
    }
}
