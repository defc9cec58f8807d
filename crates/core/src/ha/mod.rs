//! Several Wakelines on one cluster. One leads and decides, and the others report their demand.

mod follower;
mod leader;
mod membership;

pub(crate) use self::follower::FollowerState;
pub(crate) use self::leader::FollowerAggregate;
pub use self::membership::Membership;
