//! An instance's output: two files of bounded size, each line led by its time.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use wakeline_model::{InstanceId, Time};
use wakeline_platform::{LogLine, clock, hide_secrets, secret_lines};

use crate::folder::Folder;

const FILE_LIMIT: usize = 1 << 20;
/// A longer line is broken.
const LINE_LIMIT: usize = 16 << 10;

fn paths(folder: &Folder) -> [PathBuf; 2] {
    ["log.old", "log"].map(|name| folder.0.join(name))
}

pub(crate) struct Writer {
    paths: [PathBuf; 2],
    file: Option<File>,
    size: usize,
    unfinished: Vec<u8>,
    /// The lines of the instance's secrets, longest first.
    hidden: Vec<String>,
}

impl Writer {
    pub(crate) fn new<'a>(folder: &Folder, secrets: impl Iterator<Item = &'a [u8]>) -> Self {
        let hidden = secret_lines(secrets);
        Self { paths: paths(folder), file: None, size: 0, unfinished: Vec::new(), hidden }
    }

    /// Output that cannot be kept, as on a full disk, is dropped: the app must not be held up.
    pub(crate) fn write(&mut self, output: &[u8]) {
        let now = clock::wall().as_micros();
        let mut entries = String::new();
        for piece in output.split_inclusive(|&byte| byte == b'\n') {
            self.unfinished.extend_from_slice(piece);
            let is_whole = piece.ends_with(b"\n");
            if is_whole || self.unfinished.len() >= LINE_LIMIT {
                let carried = if is_whole { 0 } else { self.secret_in_progress() };
                let rest = self.unfinished.split_off(self.unfinished.len() - carried);
                let line = String::from_utf8_lossy(&self.unfinished)
                    .trim_end_matches(['\r', '\n'])
                    .to_owned();
                let line = hide_secrets(line, &self.hidden);
                entries += &format!("{now} {line}\n");
                self.unfinished = rest;
            }
        }
        if !entries.is_empty() {
            let _ = self.append(entries.as_bytes());
        }
    }

    /// How many of the last bytes could be the start of a secret, which a break must not cut in two.
    fn secret_in_progress(&self) -> usize {
        let started = |secret: &String| {
            (1..secret.len().min(LINE_LIMIT / 2))
                .rfind(|&count| self.unfinished.ends_with(&secret.as_bytes()[..count]))
        };
        self.hidden.iter().filter_map(started).max().unwrap_or(0)
    }

    pub(crate) fn finish(&mut self) {
        if !self.unfinished.is_empty() {
            self.write(b"\n");
        }
    }

    fn append(&mut self, entries: &[u8]) -> io::Result<()> {
        let [old, current] = &self.paths;
        if self.size + entries.len() > FILE_LIMIT && self.file.take().is_some() {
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
pub(crate) struct Readers(BTreeMap<InstanceId, Reader>);

impl Readers {
    /// The lines that earlier calls have not given, oldest first.
    pub(crate) fn read(&mut self, folders: Vec<(InstanceId, Folder)>) -> Vec<LogLine> {
        let mut known = std::mem::take(&mut self.0);
        let mut lines = Vec::new();
        for (instance, folder) in folders {
            let mut reader = known.remove(&instance).unwrap_or_else(|| Reader::new(&folder));
            lines.extend(reader.read().into_iter().map(|(at, text)| LogLine {
                at,
                instance,
                text,
            }));
            self.0.insert(instance, reader);
        }
        lines.sort_by_key(|line| line.at);
        lines
    }
}

/// Reads a log from its oldest kept line, and can be asked again for what has been added.
struct Reader {
    paths: [PathBuf; 2],
    /// The newest file that has been read, still open so that it can be finished once it is renamed.
    file: Option<File>,
    unfinished: Vec<u8>,
}

impl Reader {
    fn new(folder: &Folder) -> Self {
        Self { paths: paths(folder), file: None, unfinished: Vec::new() }
    }

    fn read(&mut self) -> Vec<(Time, String)> {
        let inode = |file: &File| file.metadata().map(|metadata| metadata.ino()).ok();
        let mut files: Vec<_> =
            self.paths.iter().filter_map(|path| File::open(path).ok()).collect();
        files.dedup_by_key(|file| inode(file));
        if let Some(known) = self.file.take() {
            let seen = files.iter().position(|file| inode(file) == inode(&known));
            files.splice(..seen.map_or(0, |index| index + 1), [known]);
        }
        for file in &mut files {
            // What cannot be read now is left for the next call.
            let _ = file.read_to_end(&mut self.unfinished);
        }
        self.file = files.pop();

        let whole =
            self.unfinished.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        let rest = self.unfinished.split_off(whole);
        let entries = std::mem::replace(&mut self.unfinished, rest);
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
        let (mut writer, mut follower) =
            (Writer::new(&folder, [].into_iter()), Reader::new(&folder));
        let lines: Vec<_> = (0..5000).map(|number| format!("{number:01000}")).collect();
        let mut followed = Vec::new();
        for batch in lines.chunks(700) {
            batch.iter().for_each(|line| writer.write(format!("{line}\n").as_bytes()));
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

        writer.write(&[&[b'x'; LINE_LIMIT][..], b"hun"].concat());
        writer.write(b"ter2\n");
        assert_eq!(texts(&mut Reader::new(&folder))[3], "[secret]");
    }
}
