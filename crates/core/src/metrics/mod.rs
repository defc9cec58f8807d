//! Turns what each trigger reads into its vote. No trigger knows of another, unless the workload
//! joins them by a formula or in a group.

mod context;
mod cron;
mod formula;
mod polled;
mod quiet;
mod resources;
mod rule;
mod rule_evaluator;
mod traffic;
mod triggers;

pub(crate) use self::context::VoteContext;
pub use self::quiet::QuietBounds;
pub use self::triggers::first_votes;
pub(crate) use self::triggers::{TriggerStates, Votes};
