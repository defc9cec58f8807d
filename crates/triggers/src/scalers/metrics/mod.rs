//! The triggers that read a number from a metrics server or an external scaler.

pub(super) mod external;
pub(super) mod metrics_api;
pub(super) mod prometheus;
