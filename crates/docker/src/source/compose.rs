//! The part of the Compose file format that labels are written in, as JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::sync::Arc;

use serde::Serialize;
use serde_json::ser::{CompactFormatter, Formatter, Serializer};
use wakeline_platform::Document;

#[derive(Serialize)]
pub(super) struct ComposeFile<'a> {
    pub(super) name: &'a str,
    #[serde(rename = "x-wakeline")]
    pub(super) extension: Extension<'a>,
    pub(super) services: BTreeMap<&'a str, Service<'a>>,
}

/// What the reader needs to know of a live daemon, and a Compose file does not say.
#[derive(Serialize)]
pub(super) struct Extension<'a> {
    /// Whether the file stands for one container that is in no project.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) standalone: bool,
    pub(super) timezone: Option<&'a str>,
    /// The services whose name no other opted-in service on the daemon has.
    pub(super) unique: Vec<&'a str>,
}

#[derive(Serialize)]
pub(super) struct Service<'a> {
    pub(super) depends_on: BTreeMap<&'a str, Dependency>,
    pub(super) expose: BTreeSet<u16>,
    pub(super) labels: BTreeMap<&'a String, &'a String>,
    /// Only those with a fixed port of the host, each as `HOST:CONTAINER`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) ports: Vec<String>,
    pub(super) scale: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) stop_grace_period: Option<String>,
}

#[derive(Serialize)]
pub(super) struct Dependency {
    pub(super) condition: &'static str,
    /// Whether only an earlier container had it.
    #[serde(rename = "x-remembered", skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_remembered: bool,
}

impl ComposeFile<'_> {
    /// Writes the file with a line for each service, so that a finding's line tells its service.
    pub(super) fn to_document(&self) -> Document {
        let mut json = Vec::new();
        self.serialize(&mut Serializer::with_formatter(&mut json, LinePerService::default()))
            .expect("every key is a string, and a vector takes any write");
        json.push(b'\n');
        // The labels' variables have been substituted already, and must not be again.
        let text = String::from_utf8_lossy(&json).replace('$', "$$");
        // The first line opens the document.
        let object_names = (2..).zip(self.services.keys().map(|name| Arc::from(*name))).collect();
        Document { text: text.into(), object_names }
    }
}

/// A compact JSON formatter that starts a line before each entry of the top-level `services`, and
/// after the last.
#[derive(Default)]
struct LinePerService {
    depth: usize,
    /// Whether the last string at the top level, which is the key of any open object, was
    /// `services`.
    is_under_services: bool,
}

impl LinePerService {
    fn is_between_services(&self) -> bool {
        self.is_under_services && self.depth == 2
    }
}

impl Formatter for LinePerService {
    fn begin_object<W: Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.depth += 1;
        CompactFormatter.begin_object(writer)
    }

    fn end_object<W: Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        if self.is_between_services() {
            writer.write_all(b"\n")?;
        }
        self.depth -= 1;
        CompactFormatter.end_object(writer)
    }

    fn begin_object_key<W: Write + ?Sized>(
        &mut self,
        writer: &mut W,
        first: bool,
    ) -> io::Result<()> {
        CompactFormatter.begin_object_key(writer, first)?;
        if self.is_between_services() {
            writer.write_all(b"\n")?;
        }
        Ok(())
    }

    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        writer: &mut W,
        fragment: &str,
    ) -> io::Result<()> {
        if self.depth == 1 {
            self.is_under_services = fragment == "services";
        }
        CompactFormatter.write_string_fragment(writer, fragment)
    }
}
