//! What this Wakeline knows of its peers, and what it has to send them.

mod latest_map;
mod state;

pub use self::latest_map::{LatestMap, Reader};
pub use self::state::Peers;
