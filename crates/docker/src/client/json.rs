//! What the daemon's JSON responses have in common.

use std::sync::Arc;

use serde::{Deserialize, Deserializer};
use wakeline_model::Time;

/// The response to a request that creates an object.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Created {
    pub(crate) id: Arc<str>,
}

/// Reads `null` as the default, since Go writes that for an empty map or list.
pub(crate) fn or_default<'d, D: Deserializer<'d>, T: Deserialize<'d> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// Reads a timestamp. Docker writes "never" as the year 1, and Podman has other spellings for the
/// times that matter less. Both give `None`.
pub(super) fn time<'d, D: Deserializer<'d>>(deserializer: D) -> Result<Option<Time>, D::Error> {
    let text = Option::<String>::deserialize(deserializer)?;
    let timestamp = text.and_then(|text| text.parse::<jiff::Timestamp>().ok());
    let micros = timestamp.map(jiff::Timestamp::as_microsecond);
    Ok(micros.filter(|micros| *micros > 0).map(Time::from_micros))
}
