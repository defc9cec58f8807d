//! The status that a decision reports to the user.

pub(crate) mod condition;
mod display;
pub(crate) mod event;
pub(crate) mod forecast;
pub(crate) mod reason;
pub(crate) mod summary;
pub(crate) mod vote;
