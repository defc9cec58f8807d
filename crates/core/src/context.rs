//! What every step of one decision reads, and where it leaves its timers and events.

use wakeline_model::{Event, Inputs, ScaleTarget, Time, Workload};

use crate::deadlines::Deadlines;
use crate::start_gate::StartGate;

pub(crate) struct Context<'a> {
    pub(crate) workload: &'a Workload,
    pub(crate) inputs: &'a Inputs,
    pub(crate) start_gate: StartGate,
    pub(crate) now: Deadlines,
    pub(crate) events: Vec<Event>,
}

impl<'a> Context<'a> {
    pub(crate) fn new(workload: &'a Workload, inputs: &'a Inputs, now: Time) -> Self {
        Self {
            workload,
            inputs,
            start_gate: StartGate::of(inputs),
            now: Deadlines::new(now),
            events: Vec::new(),
        }
    }

    /// The platform's count, if the platform places this workload's instances.
    pub(crate) fn scale_target(&self) -> Option<&'a ScaleTarget> {
        self.inputs.observed.as_ref()?.managed_by.scale_target()
    }
}
