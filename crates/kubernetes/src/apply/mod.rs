//! The writes that carry out `core`'s actions, and the housekeeping tasks.

mod deploy;
mod housekeeping;
mod overlay;
mod scale;
mod scaled_job;
mod spec;
mod victims;

pub(crate) use self::deploy::Deployer;
pub(crate) use self::housekeeping::Housekeeper;
pub use self::overlay::PodOverlay;
pub(crate) use self::scale::CountWriter;
