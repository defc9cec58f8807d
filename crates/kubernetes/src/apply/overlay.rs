//! The operator's additions to the template of each pod that Wakeline makes.

use std::str::FromStr;

use serde_json::{Map, Value};

/// A part of a pod template.
#[derive(Clone, Default)]
pub struct PodOverlay(Map<String, Value>);

impl FromStr for PodOverlay {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let fields: Map<_, _> = serde_json::from_str(text).map_err(|error| error.to_string())?;
        for (key, value) in &fields {
            if !["metadata", "spec"].contains(&key.as_str()) || !value.is_object() {
                return Err(format!("expected the maps `metadata` and `spec`, but found `{key}`"));
            }
        }
        let containers = fields.get("spec").and_then(|spec| spec.get("containers"));
        if containers.is_some_and(|list| !list.as_array().is_some_and(|list| are_named(list))) {
            return Err("expected a list in `spec.containers`, with a name in each item".into());
        }
        Ok(Self(fields))
    }
}

impl PodOverlay {
    pub(super) fn apply_to(&self, template: &mut Value) {
        for (key, value) in &self.0 {
            merge(key, &mut template[key], value);
        }
    }
}

fn are_named(items: &[Value]) -> bool {
    items.iter().all(|item| item["name"].is_string())
}

/// Merges maps by key, and adds to lists of named items. Any other value takes the place of `base`.
/// The typed merge of `k8s_openapi` would drop the fields that are newer than its version.
fn merge(field: &str, base: &mut Value, overlay: &Value) {
    match (base, overlay) {
        (Value::Object(base), Value::Object(overlay)) => {
            for (key, value) in overlay {
                merge(key, base.entry(key).or_insert(Value::Null), value);
            }
        }
        (Value::Array(base), Value::Array(overlay)) if are_named(overlay) => {
            // One volume may be mounted at several paths.
            let key = if field == "volumeMounts" { "mountPath" } else { "name" };
            for item in overlay {
                match base.iter_mut().find(|old| old[key] == item[key]) {
                    Some(old) if field == "containers" => merge(field, old, item),
                    // A variable or a volume may have only one source.
                    Some(old) => old.clone_from(item),
                    None => base.push(item.clone()),
                }
            }
        }
        (base, _) => base.clone_from(overlay),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn named_items_are_merged_and_other_values_are_replaced() {
        let mut template = json!({"spec": {"affinity": null, "containers": [
            {"name": "app", "args": ["a"], "env": [{"name": "A", "value": "1"}]},
        ]}});
        let overlay = json!({"spec": {"affinity": {"podAffinity": {}}, "containers": [
            {"name": "proxy"},
            {"name": "app", "args": ["b"], "env": [{"name": "B", "value": "2"}]},
        ]}});
        overlay.to_string().parse::<PodOverlay>().unwrap().apply_to(&mut template);
        let variables = json!([{"name": "A", "value": "1"}, {"name": "B", "value": "2"}]);
        let containers =
            json!([{"name": "app", "args": ["b"], "env": variables}, {"name": "proxy"}]);
        let spec = json!({"affinity": {"podAffinity": {}}, "containers": containers});
        assert_eq!(template["spec"], spec);
    }

    #[test]
    fn a_variable_keeps_one_source_and_a_volume_may_have_two_mounts() {
        let pod = |env, mounts| json!({"spec": {"containers": [{"name": "app", "env": [env], "volumeMounts": mounts}]}});
        let mut template = pod(json!({"name": "A", "valueFrom": {}}), json!([]));
        let mounts = ["/a", "/b"].map(|path| json!({"name": "files", "mountPath": path}));
        let overlay = pod(json!({"name": "A", "value": "1"}), json!(mounts));
        overlay.to_string().parse::<PodOverlay>().unwrap().apply_to(&mut template);
        assert_eq!(template, overlay);
    }

    #[test]
    fn what_is_not_part_of_a_template_is_refused() {
        for (text, cause) in [
            ("[]", "expected a map"),
            (r#"{"tolerations": []}"#, "found `tolerations`"),
            (r#"{"spec": 1}"#, "found `spec`"),
            (r#"{"spec": {"containers": [1]}}"#, "a name in each item"),
            (r#"{"spec": {"containers": null}}"#, "a name in each item"),
        ] {
            let error = text.parse::<PodOverlay>().err().unwrap();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
