//! How one Wakeline replaces another on the same data folder, with no connection refused.
//!
//! 1. The new one connects to the folder's socket, and asks.
//! 2. The old one stops deciding and unlocks the folder. Its gateway serves on.
//! 3. It sends its listening sockets. From then on the new one sends it routes, and it answers each
//!    time with its demand.
//! 4. When the new one says that it is ready, the old one stops accepting, and exits with its last
//!    connection. If the link breaks before that, the old one starts again in its own process.

pub(super) mod listener;
pub(super) mod predecessor;
mod protocol;
pub(super) mod retired;
