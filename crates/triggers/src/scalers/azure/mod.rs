//! The triggers for Azure services.

pub(super) mod service_bus;
pub(super) mod storage_queue;
