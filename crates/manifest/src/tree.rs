//! A document as written: every scalar keeps its text, and every node its place.

use std::borrow::Cow;
use std::ops::Range;
use std::rc::Rc;

/// Byte offsets. A file is at most 32 MiB, so they are small.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Span {
    start: u32,
    end: u32,
}

impl From<Range<usize>> for Span {
    fn from(range: Range<usize>) -> Self {
        let narrow = |offset: usize| offset.try_into().unwrap_or(u32::MAX);
        Self { start: narrow(range.start), end: narrow(range.end) }
    }
}

impl From<Span> for Range<usize> {
    fn from(span: Span) -> Self {
        span.start as usize..span.end as usize
    }
}

/// Cheap to clone, which is all that an alias does.
#[derive(Clone, Debug)]
pub(crate) struct Node<'t> {
    pub(crate) span: Span,
    pub(crate) value: Value<'t>,
}

#[derive(Clone, Debug)]
pub(crate) enum Value<'t> {
    /// Nothing, `~` or `null`, with its spelling.
    Null(&'static str),
    Scalar(Cow<'t, str>),
    List(Rc<[Node<'t>]>),
    Map(Rc<[Entry<'t>]>),
}

#[derive(Clone, Debug)]
pub(crate) struct Entry<'t> {
    pub(crate) key: Cow<'t, str>,
    pub(crate) key_span: Span,
    pub(crate) node: Node<'t>,
}

impl Value<'_> {
    pub(crate) fn describe(&self) -> &'static str {
        match self {
            Self::Null(_) => "nothing",
            Self::Scalar(_) => "a single value",
            Self::List(_) => "a list",
            Self::Map(_) => "a map",
        }
    }
}
