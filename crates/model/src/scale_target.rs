//! What a cluster says of a workload whose instances it places and replaces itself.

use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::{InstanceId, RevisionNumber};

/// Who starts and stops the instances.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ManagedBy {
    /// It orders each start and stop.
    #[default]
    Wakeline,
    /// Wakeline sets only their number.
    Platform(Box<ScaleTarget>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScaleTarget {
    pub current: u32,
    pub generation: Generation,
    pub template: TemplateHash,
    /// Of a workload that is Wakeline's own, the revision that the platform makes instances from.
    pub deployed: Option<RevisionNumber>,
    /// The platform refuses any other count.
    pub allowed: RangeInclusive<u32>,
    /// What the platform would throw away at a count of 0, in words.
    pub lost_in_sleep: Option<&'static str>,
    /// The instances in the platform's order: at a count of `n`, it keeps the first `n`. `None` is a
    /// place whose instance has failed.
    pub slots: Vec<Option<InstanceId>>,
    pub victim_order: VictimOrder,
    /// Who wrote `current`, if the platform says so and it was not Wakeline.
    pub writer: Option<Arc<str>>,
    /// Those that the platform has judged not to have become healthy.
    pub unhealthy: Vec<InstanceId>,
    /// Whether the platform is finding out if a spec that it has never proven works.
    pub is_verifying: bool,
    pub scalability: Scalability,
}

/// How far the order of the places holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum VictimOrder {
    Fixed,
    /// Among the first so many, the platform takes a hint.
    Hinted(usize),
    /// Not at all until this has ended, so a fall waits, unless it is to 0.
    Unknown(Arc<str>),
}

/// Changes with each write, by anyone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Generation(pub u64);

/// Changes with each write that is more than a change of count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TemplateHash(pub u64);

/// Whether the count may change. Each text is fit for `status`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scalability {
    Open,
    /// It may, and until it does the platform replaces no instance.
    GaveUp(Arc<str>),
    /// Not until this has ended: the platform is busy with our own last change.
    Settling(Arc<str>),
    /// Not until this has ended: a rollout is never cancelled or hurried.
    RollingOut(Arc<str>),
    /// No, since that would launch the version that failed again.
    RolloutFailed(Arc<str>),
    /// There is nothing whose count is Wakeline's to change.
    Absent(Arc<str>),
}

impl ScaleTarget {
    pub fn nearest_allowed(&self, count: u32) -> u32 {
        count.min(*self.allowed.end()).max(*self.allowed.start())
    }

    /// For what the platform does not have.
    pub fn empty(scalability: Scalability) -> Self {
        let (generation, template, slots, unhealthy) = Default::default();
        Self {
            current: 0,
            generation,
            template,
            deployed: None,
            allowed: 0..=u32::MAX,
            lost_in_sleep: None,
            slots,
            victim_order: VictimOrder::Fixed,
            writer: None,
            unhealthy,
            is_verifying: false,
            scalability,
        }
    }
}

impl ManagedBy {
    pub fn scale_target(&self) -> Option<&ScaleTarget> {
        match self {
            Self::Wakeline => None,
            Self::Platform(scale_target) => Some(scale_target),
        }
    }
}

impl Scalability {
    pub fn is_open(&self) -> bool {
        matches!(self, Self::Open | Self::GaveUp(_))
    }
}
