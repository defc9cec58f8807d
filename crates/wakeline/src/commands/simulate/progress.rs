//! The progress line of a long run, on standard error.

use std::fmt::Arguments;
use std::io::{self, IsTerminal, Read, Write};
use std::time::{Duration, Instant};

const INITIAL_DELAY: Duration = Duration::from_secs(1);
const ERASE_LINE: &str = "\r\x1b[K";

pub(super) struct Progress {
    next_update: Instant,
    is_terminal: bool,
    has_line: bool,
}

struct ProgressReader<'p, R> {
    progress: &'p mut Progress,
    source: R,
    bytes: usize,
}

impl Progress {
    pub(super) fn new() -> Self {
        Self {
            next_update: Instant::now() + INITIAL_DELAY,
            is_terminal: io::stderr().is_terminal(),
            has_line: false,
        }
    }

    /// Shows `text` if an update is due. A terminal gets one line that changes, and a log gets a
    /// new line now and then.
    pub(super) fn show(&mut self, text: Arguments<'_>) {
        if Instant::now() >= self.next_update {
            let (before, after, interval_millis) =
                if self.is_terminal { (ERASE_LINE, "", 100) } else { ("", "\n", 5000) };
            let _ = write!(io::stderr(), "{before}{text}{after}");
            self.next_update = Instant::now() + Duration::from_millis(interval_millis);
            self.has_line = self.is_terminal;
        }
    }

    pub(super) fn wrap_reader(&mut self, source: impl Read) -> impl Read {
        ProgressReader { progress: self, source, bytes: 0 }
    }
}

impl<R: Read> Read for ProgressReader<'_, R> {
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
