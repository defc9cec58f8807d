//! The daemon's HTTP API, and the objects that it returns.
//!
//! Paths have no version, so each daemon responds in its own. Every field that is read here has
//! been the same since Docker 20.10.

mod config;
mod container;
mod credentials;
mod endpoint;
mod error;
mod http;
mod image;
mod json;
mod labels;
mod pull;

pub(crate) use self::config::Config;
pub(crate) use self::container::{Container, ContainerId, HealthStatus, Status, env_variable};
pub use self::endpoint::Endpoint;
pub(crate) use self::error::Error;
pub(crate) use self::http::{Client, frames, url_encode};
pub(crate) use self::image::Image;
pub(crate) use self::json::{Created, or_default};
pub(crate) use self::labels::{TAG_LABEL, Tag, WORKLOAD_LABEL, is_known_label};
pub(crate) use self::pull::pull;
