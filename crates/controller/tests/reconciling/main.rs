//! The controller with the real decisions and the real gateway, on a fake engine and store.
//!
//! A test that sends no request pauses the clock, so that minutes pass at once.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod conflicts;
mod failover;
mod fakes;
mod lifecycle;
mod rig;
mod slow_engine;
mod unreadable_records;
