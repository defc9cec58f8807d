//! What a service keeps for people to read, and no decision needs.

use http::{Method, Request, header};
use wakeline_model::{Histogram, LastRequest, Quiet, Time};

/// Of a path, and of a user agent.
const MAX_TEXT: usize = 200;

/// The parts of a request that say who wants what.
#[derive(Clone, Copy)]
pub(crate) struct RequestSummary<'r> {
    method: &'r Method,
    path: &'r str,
    agent: &'r [u8],
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ResponseStats {
    /// The instances' answers, from 1xx to 5xx.
    pub answers: [u64; 5],
    pub holds: Histogram,
}

/// The texts are copied, since a share in them would keep a connection's whole buffer.
#[derive(Default)]
pub(crate) struct Stats {
    pub(crate) outcomes: ResponseStats,
    last: Option<(Time, Method)>,
    path: Vec<u8>,
    agent: Vec<u8>,
}

impl<'r> RequestSummary<'r> {
    pub(crate) fn of<B>(request: &'r Request<B>) -> Self {
        let agent =
            request.headers().get(header::USER_AGENT).map_or(&[][..], |agent| agent.as_bytes());
        Self { method: request.method(), path: request.uri().path(), agent }
    }

    pub(crate) fn is_quiet(self, quiet: &Quiet) -> bool {
        quiet.covers(self.method.is_safe(), self.path, self.agent)
    }
}

impl Stats {
    pub(crate) fn note_request(&mut self, request: RequestSummary<'_>, at: Time) {
        self.last = Some((at, request.method.clone()));
        for (kept, text) in
            [(&mut self.path, request.path.as_bytes()), (&mut self.agent, request.agent)]
        {
            kept.clear();
            kept.extend_from_slice(&text[..text.len().min(MAX_TEXT)]);
        }
    }

    pub(crate) fn note_answer(&mut self, status: u16) {
        self.outcomes.answers[usize::from(status / 100).clamp(1, 5) - 1] += 1;
    }

    pub(crate) fn last_request(&self) -> Option<LastRequest> {
        let (at, method) = self.last.as_ref()?;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).chars().take(MAX_TEXT).collect();
        Some(LastRequest {
            at: *at,
            method: text(method.as_str().as_bytes()),
            path: text(&self.path),
            user_agent: text(&self.agent),
        })
    }
}
