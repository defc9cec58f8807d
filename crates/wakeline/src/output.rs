//! What commands print. A reader that has gone, as after `| head`, changes no command's outcome.

use std::io::{self, Write};

/// Like `println!`, but it returns an error in place of a panic.
macro_rules! say {
    ($($format:tt)*) => { $crate::output::print_line(format_args!($($format)*)).map(drop) };
}
pub(crate) use say;

/// Prints to standard error. If nobody reads that, there is nobody to tell.
pub(crate) fn eprint(line: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Returns whether anyone is still reading.
pub(crate) fn print_line(line: std::fmt::Arguments<'_>) -> io::Result<bool> {
    match writeln!(io::stdout(), "{line}") {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(error),
    }
}
