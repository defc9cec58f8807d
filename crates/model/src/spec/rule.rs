//! The settings by which a value becomes a count.

use serde::{Deserialize, Serialize};

use crate::Ident;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    /// The value is a total: one instance for each `target`, and active above `activation`.
    PerInstance {
        target: f64,
        activation: f64,
    },
    /// The value is one instance's share: the ready instances, times the value over `target`.
    Ratio {
        target: f64,
        activation: f64,
    },
    /// The value is the count, less its fraction.
    Exact,
    Threshold(Threshold),
}

/// A rule that makes a change at each reading within the bounds, and otherwise votes to stay.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Threshold {
    pub at_least: Option<f64>,
    pub below: Option<f64>,
    /// The number of consecutive readings that must lie within the bounds.
    pub readings: u32,
    pub adjustment: Adjustment,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Adjustment {
    Add(i32),
    AddPercent(f64),
    Set(u32),
}

/// The limits that keep one trigger's vote near the present count. By default there are none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StepLimits {
    /// The share by which the load may lie above the target, and the vote still be to stay.
    pub tolerance_up: f64,
    pub tolerance_down: f64,
    pub max_rise: Option<u32>,
    pub max_fall: Option<u32>,
    /// The trigger's group. A trigger that votes to stay abstains while another of its group votes
    /// for a change.
    pub group: Option<Ident>,
}
