//! The workload model and every decision made about a workload.
//!
//! Nothing here does I/O or reads a clock. A driver keeps one [`Memory`] per workload, calls
//! [`decide`] whenever an input changes or [`Plan::next`] arrives, and carries out the [`Plan`].
//!
//! This API is internal to Wakeline and may change in any release.

mod backoff;
mod cadence;
mod chronicle;
mod constraint;
mod control;
mod count;
mod decide;
mod durable;
mod fleet;
mod formula;
mod function;
mod histogram;
mod inputs;
mod jobs;
mod memory;
mod name;
mod needs;
mod objection;
mod outlook;
mod overwrites;
mod pace;
mod path;
mod placement;
mod plan;
mod reason;
mod replicas;
mod rollout;
mod route;
mod rule;
mod scale;
mod schedule;
mod signal;
mod status;
mod steering;
mod text;
mod time;
mod trigger;
mod volume;
mod votes;
mod workload;

pub use cadence::Cadence;
pub use chronicle::*;
pub use constraint::*;
pub use control::*;
pub use decide::decide;
pub use durable::*;
pub use formula::{Formula, InvalidFormula};
pub use function::*;
pub use histogram::Histogram;
pub use inputs::*;
pub use memory::*;
pub use name::*;
pub use needs::*;
pub use objection::*;
pub use outlook::*;
pub use path::{has_dot_segment, is_under, normalize_path};
pub use plan::*;
pub use reason::*;
pub use replicas::*;
pub use route::*;
pub use rule::*;
pub use scale::*;
pub use schedule::*;
pub use signal::StopSignal;
pub use status::*;
pub use text::*;
pub use time::{Human, Time};
pub use trigger::*;
pub use volume::Volume;
pub use votes::{Calm, first_votes};
pub use workload::*;
