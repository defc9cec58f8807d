//! The settings that are compared side by side.

use std::str::FromStr;

const MAX_COMBINATIONS: usize = 64;

/// The keys that may be varied. They change how a workload scales, and not which requests are its
/// own.
const VARIABLE: [&str; 7] = [
    "scale",
    "triggers",
    "route.maxInFlight",
    "route.hold",
    "route.drainTimeout",
    "run.cpu",
    "run.memory",
];

/// A key of the native file and the values to try. The key has dots, and may begin with
/// `WORKLOAD:`.
#[derive(Clone, Debug)]
pub struct Variation {
    key: String,
    values: Vec<String>,
}

/// One value for each key that varies.
pub type Settings = Vec<(String, String)>;

impl FromStr for Variation {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (key, values) =
            text.split_once('=').ok_or("expected KEY=VALUE,…, as in scale.idle=1m,5m")?;
        let key = key.trim();
        let values = Vec::from_iter(
            values
                .split(if values.contains(';') { ';' } else { ',' })
                .map(|value| value.trim().to_owned()),
        );
        let bare = key.split_once(':').map_or(key, |(_, key)| key);
        let covers = |part: &&str| {
            bare.strip_prefix(part).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        if !VARIABLE.iter().any(covers) {
            return Err(format!(
                "{key} cannot be varied; the keys that can are in {}",
                VARIABLE.join(", ")
            ));
        }
        if values.iter().any(String::is_empty) {
            return Err(format!("a value of {key} is empty"));
        }
        Ok(Self { key: key.to_owned(), values })
    }
}

/// Returns every combination of the values, with the last key changing fastest. Without variations
/// there is one combination, which is empty.
pub fn combinations(variations: &[Variation]) -> Result<Vec<Settings>, String> {
    let mut all = vec![Settings::new()];
    for Variation { key, values } in variations {
        if all[0].iter().any(|(known, _)| known == key) {
            return Err(format!("--vary has {key} twice"));
        }
        if all.len() * values.len() > MAX_COMBINATIONS {
            return Err(format!("--vary makes more than {MAX_COMBINATIONS} combinations"));
        }
        let with = |settings: &Settings, value: &String| {
            [&settings[..], &[(key.clone(), value.clone())]].concat()
        };
        all = all
            .iter()
            .flat_map(|settings| values.iter().map(|value| with(settings, value)))
            .collect();
    }
    Ok(all)
}
