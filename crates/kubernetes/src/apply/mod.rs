//! The writes that carry out `core`'s actions, and the housekeeping tasks.

mod deploy;
mod housekeeping;
mod scale;
mod scaled_job;
mod spec;
mod victims;

pub(crate) use self::deploy::Deployer;
pub(crate) use self::housekeeping::Housekeeper;
pub(crate) use self::scale::CountWriter;
