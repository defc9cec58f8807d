//! The version of the API in which Wakeline speaks to a daemon.

use std::fmt;

use serde::Deserialize;

use super::json::or_default;

/// The version of Docker 20.10, which has all that Wakeline uses.
const PREFERRED: ApiVersion = ApiVersion(1, 41);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct ApiVersion(u16, u16);

/// The daemon's response to `GET /version`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Version {
    api_version: ApiVersion,
    #[serde(rename = "MinAPIVersion")]
    min_api_version: Option<ApiVersion>,
    #[serde(default, deserialize_with = "or_default")]
    components: Vec<Component>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Component {
    name: String,
}

impl Version {
    /// Returns the oldest version that both sides speak, so that a newer daemon changes as little
    /// as it can.
    pub(super) fn negotiate(&self) -> Result<ApiVersion, String> {
        let newest = self.api_version;
        if newest < PREFERRED {
            return Err(format!(
                "its API is {newest}, and Wakeline needs {PREFERRED} (Docker 20.10)"
            ));
        }
        Ok(self.min_api_version.unwrap_or(PREFERRED).max(PREFERRED))
    }

    pub(super) fn is_podman(&self) -> bool {
        self.components.iter().any(|component| component.name.starts_with("Podman"))
    }
}

impl TryFrom<String> for ApiVersion {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let parse =
            |(major, minor): (&str, &str)| Some(Self(major.parse().ok()?, minor.parse().ok()?));
        text.split_once('.').and_then(parse).ok_or("expected an API version such as 1.41")
    }
}

impl fmt::Display for ApiVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_version_that_both_sides_speak_is_chosen() {
        let negotiate = |oldest: &str, newest: &str| {
            let json = serde_json::json!({"MinAPIVersion": oldest, "ApiVersion": newest});
            let version: Version = serde_json::from_value(json).unwrap();
            version.negotiate().map(|chosen| chosen.to_string())
        };
        assert_eq!(negotiate("1.12", "1.41").unwrap(), "1.41");
        assert_eq!(negotiate("1.24", "1.100").unwrap(), "1.41");
        assert_eq!(negotiate("1.44", "1.52").unwrap(), "1.44");
        assert!(negotiate("1.12", "1.40").unwrap_err().contains("its API is 1.40"));
    }
}
