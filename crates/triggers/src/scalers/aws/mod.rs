//! The triggers for AWS services.

pub(super) mod sqs_queue;
