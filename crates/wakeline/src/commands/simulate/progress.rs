//! Says, on standard error, how far a long run has got.

use std::fmt::Arguments;
use std::io::{self, IsTerminal, Read, Write};
use std::time::{Duration, Instant};

const QUIET_FOR: Duration = Duration::from_secs(1);
const ERASE_LINE: &str = "\r\x1b[K";

pub(super) struct Progress {
    due: Instant,
    is_terminal: bool,
    has_line: bool,
}

struct Reading<'p, R> {
    progress: &'p mut Progress,
    source: R,
    bytes: usize,
}

impl Progress {
    pub(super) fn new() -> Self {
        Self {
            due: Instant::now() + QUIET_FOR,
            is_terminal: io::stderr().is_terminal(),
            has_line: false,
        }
    }

    /// A terminal gets one line that changes, and a log a new one now and then.
    pub(super) fn show(&mut self, text: Arguments<'_>) {
        if Instant::now() >= self.due {
            let (before, after, pause) =
                if self.is_terminal { (ERASE_LINE, "", 100) } else { ("", "\n", 5000) };
            let _ = write!(io::stderr(), "{before}{text}{after}");
            self.due = Instant::now() + Duration::from_millis(pause);
            self.has_line = self.is_terminal;
        }
    }

    pub(super) fn reading(&mut self, source: impl Read) -> impl Read {
        Reading { progress: self, source, bytes: 0 }
    }
}

impl<R: Read> Read for Reading<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        self.bytes += count;
        self.progress.show(format_args!("reading: {} MB", self.bytes / 1_000_000));
        Ok(count)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.has_line {
            let _ = write!(io::stderr(), "{ERASE_LINE}");
        }
    }
}
