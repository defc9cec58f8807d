//! An instance's output: two files of bounded size, each line led by its time.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use wakeline_model::{InstanceId, Time};
use wakeline_platform::{LogLine, clock, hide_secrets, secret_lines};

use crate::folder::Folder;

const MAX_FILE_BYTES: usize = 1 << 20;
/// A longer line is split.
const MAX_LINE_BYTES: usize = 16 << 10;

/// Returns the paths of the older file and of the current one.
fn paths(folder: &Folder) -> [PathBuf; 2] {
    ["log.old", "log"].map(|name| folder.0.join(name))
}

pub(crate) struct Writer {
    paths: [PathBuf; 2],
    file: Option<File>,
    size: usize,
    partial_line: Vec<u8>,
    /// The lines of the instance's secrets, longest first.
    secret_lines: Vec<String>,
}

impl Writer {
    pub(crate) fn new<'a>(folder: &Folder, secrets: impl Iterator<Item = &'a [u8]>) -> Self {
        let secret_lines = secret_lines(secrets);
        Self { paths: paths(folder), file: None, size: 0, partial_line: Vec::new(), secret_lines }
    }

    /// Appends output. What cannot be kept, as on a full disk, is dropped: the app must not be held
    /// up.
    pub(crate) fn write(&mut self, output: &[u8]) {
        let now = clock::wall().as_micros();
        let mut entries = String::new();
        for piece in output.split_inclusive(|&byte| byte == b'\n') {
            self.partial_line.extend_from_slice(piece);
            let is_complete = piece.ends_with(b"\n");
            if is_complete || self.partial_line.len() >= MAX_LINE_BYTES {
                let carried = if is_complete { 0 } else { self.partial_secret_len() };
                let rest = self.partial_line.split_off(self.partial_line.len() - carried);
                let line = String::from_utf8_lossy(&self.partial_line)
                    .trim_end_matches(['\r', '\n'])
                    .to_owned();
                let line = hide_secrets(line, &self.secret_lines);
                entries += &format!("{now} {line}\n");
                self.partial_line = rest;
            }
        }
        if !entries.is_empty() {
            let _ = self.append(entries.as_bytes());
        }
    }

    /// Returns how many of the last bytes could be the start of a secret, which a split must not
    /// cut in two.
    fn partial_secret_len(&self) -> usize {
        let prefix_len = |secret: &String| {
            (1..secret.len().min(MAX_LINE_BYTES / 2))
                .rfind(|&count| self.partial_line.ends_with(&secret.as_bytes()[..count]))
        };
        self.secret_lines.iter().filter_map(prefix_len).max().unwrap_or(0)
    }

    pub(crate) fn finish(&mut self) {
        if !self.partial_line.is_empty() {
            self.write(b"\n");
        }
    }

    fn append(&mut self, entries: &[u8]) -> io::Result<()> {
        let [old, current] = &self.paths;
        if self.size + entries.len() > MAX_FILE_BYTES && self.file.take().is_some() {
            self.size = 0;
            fs::rename(current, old)?;
        }
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(File::create(current)?),
        };
        self.size += entries.len();
        file.write_all(entries)
    }
}

/// Reads the logs of several instances as one.
#[derive(Default)]
pub(crate) struct MergedReader(BTreeMap<InstanceId, Reader>);

impl MergedReader {
    /// Returns the lines that earlier calls have not, oldest first.
    pub(crate) fn read(&mut self, folders: Vec<(InstanceId, Folder)>) -> Vec<LogLine> {
        let mut previous = std::mem::take(&mut self.0);
        let mut lines = Vec::new();
        for (instance, folder) in folders {
            let mut reader = previous.remove(&instance).unwrap_or_else(|| Reader::new(&folder));
            for (at, text) in reader.read() {
                lines.push(LogLine { at, instance, text });
            }
            self.0.insert(instance, reader);
        }
        lines.sort_by_key(|line| line.at);
        lines
    }
}

/// Reads a log from its oldest kept line, and can be asked again for what has been added.
struct Reader {
    paths: [PathBuf; 2],
    /// The newest file that has been read, still open so that it can be finished once it is
    /// renamed.
    file: Option<File>,
    partial_line: Vec<u8>,
}

impl Reader {
    fn new(folder: &Folder) -> Self {
        Self { paths: paths(folder), file: None, partial_line: Vec::new() }
    }

    fn read(&mut self) -> Vec<(Time, String)> {
        let inode = |file: &File| file.metadata().map(|metadata| metadata.ino()).ok();
        let mut files: Vec<_> =
            self.paths.iter().filter_map(|path| File::open(path).ok()).collect();
        files.dedup_by_key(|file| inode(file));
        if let Some(last_read) = self.file.take() {
            let position = files.iter().position(|file| inode(file) == inode(&last_read));
            files.splice(..position.map_or(0, |index| index + 1), [last_read]);
        }
        for file in &mut files {
            // What cannot be read now is left for the next call.
            let _ = file.read_to_end(&mut self.partial_line);
        }
        self.file = files.pop();

        let complete_len =
            self.partial_line.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        let rest = self.partial_line.split_off(complete_len);
        let entries = std::mem::replace(&mut self.partial_line, rest);
        let parse = |entry: &str| {
            let (micros, text) = entry.split_once(' ')?;
            Some((Time::from_micros(micros.parse().ok()?), text.to_owned()))
        };
        String::from_utf8_lossy(&entries).lines().filter_map(parse).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(reader: &mut Reader) -> Vec<String> {
        reader.read().into_iter().map(|(_, text)| text).collect()
    }

    #[test]
    fn the_log_stays_bounded_and_a_follower_misses_nothing() {
        let dir = tempfile::tempdir().unwrap();
        let folder = Folder(dir.path().into());
        let mut writer = Writer::new(&folder, [].into_iter());
        let mut follower = Reader::new(&folder);
        let lines: Vec<_> = (0..5000).map(|number| format!("{number:01000}")).collect();
        let mut followed = Vec::new();
        for batch in lines.chunks(700) {
            for line in batch {
                writer.write(format!("{line}\n").as_bytes());
            }
            followed.extend(texts(&mut follower));
        }
        assert!(followed == lines);
        let kept = texts(&mut Reader::new(&folder));
        assert!((1000..2100).contains(&kept.len()) && lines.ends_with(&kept));
    }

    #[test]
    fn secrets_are_hidden_even_when_written_in_pieces() {
        let dir = tempfile::tempdir().unwrap();
        let folder = Folder(dir.path().into());
        let mut writer = Writer::new(&folder, [&b"hunter2\nsecond line\n"[..]].into_iter());
        writer.write(b"password hun");
        writer.write(b"ter2\r\nsecond line, unfinished");
        writer.finish();
        assert_eq!(texts(&mut Reader::new(&folder)), ["password [secret]", "[secret], unfinished"]);

        writer.write(&[&[b'x'; MAX_LINE_BYTES][..], b"hun"].concat());
        writer.write(b"ter2\n");
        assert_eq!(texts(&mut Reader::new(&folder))[3], "[secret]");
    }
}
