//! Several Wakelines on one cluster. One leads and decides, and the others report their demand.

mod followers;
mod membership;

pub(crate) use self::followers::FollowerAggregate;
pub use self::membership::Membership;
