//! The clients of the protocols that scalers speak, and the connections below them.

pub(crate) mod amqp;
pub(crate) mod grpc;
pub(crate) mod http;
pub(crate) mod kafka;
pub(crate) mod mysql;
pub(crate) mod net;
pub(crate) mod pool;
pub(crate) mod redis;
pub(crate) mod tls;
