//! How a value becomes a count.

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

/// Makes a change at each reading that lies within the bounds, and otherwise votes to stay.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Threshold {
    pub at_least: Option<f64>,
    pub below: Option<f64>,
    /// How many readings in a row must lie within the bounds.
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

/// What keeps one trigger's vote near the present count. The default is nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StepLimits {
    /// The share by which the load may lie above the target, and the vote still be to stay.
    pub tolerance_up: f64,
    pub tolerance_down: f64,
    pub max_rise: Option<u32>,
    pub max_fall: Option<u32>,
    /// A vote to stay is withheld while another trigger of the group votes for a change.
    pub group: Option<Ident>,
}

/// The instances that a value is judged against.
#[derive(Clone, Copy)]
pub(crate) struct Counts {
    pub(crate) desired: u32,
    pub(crate) ready: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Recommendation {
    Stay,
    Count(u32),
}

impl Rule {
    /// `streak` is how many readings in a row have been [`Rule::is_within`] the bounds.
    pub(crate) fn recommendation(
        &self,
        value: f64,
        restraint: &StepLimits,
        counts: Counts,
        streak: u32,
    ) -> Recommendation {
        let count = f64::from(counts.desired);
        let is_tolerable = |ratio: f64| {
            let low = 1.0 - restraint.tolerance_down;
            let high = 1.0 + restraint.tolerance_up;
            counts.desired > 0 && (low..=high).contains(&ratio)
        };
        let wanted = match *self {
            Self::PerInstance { target, .. } if is_tolerable(value / target / count) => None,
            Self::PerInstance { target, .. } => Some(instances_for(value, target)),
            Self::Ratio { target, .. } if is_tolerable(value / target) => None,
            Self::Ratio { target, .. } => {
                let wanted = instances_for(value * f64::from(counts.ready.max(1)), target);
                // Load above the target is no ground to give up instances that are still starting.
                Some(if value > target { wanted.max(counts.desired) } else { wanted })
            }
            Self::Exact => Some(value as u32),
            Self::Threshold(Threshold { readings, adjustment, .. }) => {
                (streak >= readings).then(|| match adjustment {
                    Adjustment::Add(delta) => counts.desired.saturating_add_signed(delta),
                    Adjustment::AddPercent(percent) => {
                        instances_for(count * (100.0 + percent), 100.0)
                    }
                    Adjustment::Set(count) => count,
                })
            }
        };
        let lowest = restraint.max_fall.map_or(0, |most| counts.desired.saturating_sub(most));
        let highest = counts.desired.saturating_add(restraint.max_rise.unwrap_or(u32::MAX));
        wanted.map_or(Recommendation::Stay, |wanted| {
            Recommendation::Count(wanted.clamp(lowest, highest))
        })
    }

    pub(crate) fn is_within(&self, value: f64) -> bool {
        matches!(self, Self::Threshold(Threshold { at_least, below, .. })
            if at_least.is_none_or(|bound| value >= bound) && below.is_none_or(|bound| value < bound))
    }

    pub(crate) fn is_active(&self, value: f64, wants: u32) -> bool {
        match *self {
            Self::PerInstance { activation, .. } | Self::Ratio { activation, .. } => {
                value > activation
            }
            Self::Exact | Self::Threshold(_) => wants > 0,
        }
    }

    /// Whether the wish builds on the count, so that judging one reading twice would compound it.
    pub(crate) fn is_relative(&self, restraint: &StepLimits) -> bool {
        matches!(self, Self::Ratio { .. } | Self::Threshold(_))
            || restraint.max_rise.or(restraint.max_fall).is_some()
    }
}

/// `ceil(value / target)`, forgiving the rounding error of the division.
pub(crate) fn instances_for(value: f64, target: f64) -> u32 {
    (value / target - 1e-9).ceil() as u32
}
