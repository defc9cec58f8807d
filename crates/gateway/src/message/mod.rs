//! The parts of HTTP messages that both sides of the proxy use.

pub(crate) mod body;
pub(crate) mod headers;
mod replay;
mod streamed;
