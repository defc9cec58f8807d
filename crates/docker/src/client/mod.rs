//! The daemon's HTTP API, and the objects that it returns.

mod cli_config;
mod config;
mod container;
mod credentials;
mod endpoint;
mod error;
mod event;
mod exec;
mod http;
mod image;
mod json;
mod labels;
mod proc_files;
mod pull;
mod version;

pub(crate) use self::config::Config;
pub(crate) use self::container::{Container, ContainerId, HealthStatus, Status, env_variable};
pub use self::endpoint::Endpoint;
pub(crate) use self::error::Error;
pub(crate) use self::event::{Event, EventKind};
pub(crate) use self::exec::{has_session, is_routine};
pub(crate) use self::http::{Client, frames, path_encode, url_encode};
pub(crate) use self::image::Image;
pub(crate) use self::json::Created;
pub(crate) use self::labels::{TAG_LABEL, Tag, WORKLOAD_LABEL, is_known_label};
pub(crate) use self::proc_files::{ProcFiles, Socket};
pub(crate) use self::pull::{is_in_registry, pull};
