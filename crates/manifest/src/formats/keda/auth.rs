//! Reads TriggerAuthentication and ClusterTriggerAuthentication.

use std::collections::BTreeMap;

use wakeline_model::Setting;

use super::cluster::{Cluster, described};
use super::live;
use super::object::{Object, section};
use super::pod::Pod;
use crate::syntax::field::Field;
use crate::syntax::keys::Keys;
use crate::syntax::values::one_of;
use crate::triggers;

/// The namespace that KEDA is installed in by default, where the cluster kind finds its Secrets.
const KEDA_NAMESPACE: &str = "keda";
/// The sources of parameters, each with its keys. A later source overwrites an earlier one.
const SOURCES: [(&str, &[&str]); 3] = [
    ("env", &["parameter", "name", "containerName"]),
    ("configMapTargetRef", &["parameter", "name", "key"]),
    ("secretTargetRef", &["parameter", "name", "key"]),
];
const IDENTITY: &str = "podIdentity";
const IDENTITY_KEYS: [&str; 4] = ["identityId", "identityTenantId", "roleArn", "externalID"];
const OTHER_SOURCES: [&str; 7] = [
    "filePath",
    "hashiCorpVault",
    "azureKeyVault",
    "gcpSecretManager",
    "awsSecretManager",
    "boundServiceAccountToken",
    "oauth2",
];

pub(super) fn is_of_identity(key: &str) -> bool {
    key == IDENTITY || IDENTITY_KEYS.contains(&key)
}

/// The parameters by name, each with its setting and the field that names it.
pub(super) type Parameters<'a> = BTreeMap<&'a str, (Setting, Field<'a>)>;

pub(super) fn check_keys(object: Object<'_>) {
    let known = [&SOURCES.map(|(source, _)| source)[..], &[IDENTITY], &OTHER_SOURCES].concat();
    let Some(spec) = object.spec(Keys::only(&known)) else { return };
    for (source, keys) in SOURCES {
        for item in spec.list(source) {
            item.with_keys(Keys::only(keys)).require("parameter");
        }
    }
}

/// On a cluster, returns the setting that says that a trigger's authentication object is missing.
/// The object may be yet to come.
pub(super) fn missing_object<'a>(
    trigger: Field<'a>,
    owner: Object<'a>,
    cluster: &Cluster<'a>,
) -> Option<Setting> {
    let reference =
        trigger.find("authenticationRef").filter(|reference| reference.is_on_cluster())?;
    let kind = reference.str_at("kind").unwrap_or("TriggerAuthentication");
    let name = reference.str_at("name")?;
    let namespace = if kind == "ClusterTriggerAuthentication" { "" } else { owner.namespace };
    let missing = || Err(format!("there is no {}", described(kind, namespace, name)));
    cluster.get(kind, namespace, name).is_none().then(|| live::setting(missing(), reference))
}

/// Returns the parameters of a trigger's authentication object, or `None` if some cannot be known.
pub(super) fn parameters<'a>(
    trigger: Field<'a>,
    owner: Object<'a>,
    cluster: &Cluster<'a>,
    pod: Option<&Pod<'a, '_>>,
) -> Option<Parameters<'a>> {
    let Some(reference) = section(trigger, "authenticationRef", &["name", "kind"]) else {
        return Some(Parameters::new());
    };
    let kinds = [("TriggerAuthentication", false), ("ClusterTriggerAuthentication", true)];
    let name = reference.require("name")?;
    let cluster_namespace = trigger.diagnostics().options.context.cluster_namespace.as_deref();
    let (object, namespace) = match reference.pick("kind", one_of(&kinds)) {
        Some(true) => {
            (cluster.need(kinds[1].0, "", name)?, cluster_namespace.unwrap_or(KEDA_NAMESPACE))
        }
        _ => (cluster.need(kinds[0].0, owner.namespace, name)?, owner.namespace),
    };
    let spec = object.root.find("spec")?;
    let identity = spec.find(IDENTITY).map_or(Some(Parameters::new()), identity);
    let mut is_complete = identity.is_some();
    for other in OTHER_SOURCES.iter().filter_map(|source| spec.find(source)) {
        other.unsupported();
        is_complete = false;
    }

    let mut parameters = identity.unwrap_or_default();
    for item in SOURCES.iter().flat_map(|(source, _)| spec.list(source)) {
        let setting = || {
            if item.is_on_cluster() {
                live_parameter(item, namespace, cluster, pod)
            } else {
                file_parameter(item, namespace, cluster, owner)
            }
        };
        match item.find("parameter").and_then(|name| Some((name.text()?, (setting()?, name)))) {
            Some((name, parameter)) => {
                parameters.insert(name, parameter);
            }
            None => is_complete = false,
        }
    }
    is_complete.then_some(parameters)
}

/// Reads a parameter on a live cluster, where its value is at hand.
fn live_parameter<'a>(
    item: Field<'a>,
    namespace: &'a str,
    cluster: &Cluster<'a>,
    pod: Option<&Pod<'a, '_>>,
) -> Option<Setting> {
    let value = match item.key {
        "env" => live::variable(pod, item.str_at("containerName"), item.require("name")?.text()?),
        "secretTargetRef" => live::value(cluster, "Secret", namespace, item),
        _ => match live::value(cluster, "ConfigMap", namespace, item) {
            Ok(text) => return Some(Setting::Text(text.trim().to_owned())),
            missing => missing,
        },
    };
    Some(live::setting(value, item))
}

/// Reads a parameter from files, where a variable or a secret stays a reference.
fn file_parameter<'a>(
    item: Field<'a>,
    namespace: &'a str,
    cluster: &Cluster<'a>,
    owner: Object<'a>,
) -> Option<Setting> {
    match item.key {
        "env" => item.require("name")?.parse(triggers::variable),
        "secretTargetRef" => cluster.secret_at(owner, namespace, item).map(Setting::Secret),
        _ => {
            let map = cluster.need("ConfigMap", namespace, item.require("name")?)?;
            let text = Cluster::key(map, item)?.as_str().unwrap_or_default();
            Some(Setting::Text(text.trim().to_owned()))
        }
    }
}

fn identity<'a>(field: Field<'a>) -> Option<Parameters<'a>> {
    let known =
        [&["provider", "identityOwner", "identityAuthorityHost"], &IDENTITY_KEYS[..]].concat();
    let provider = field.with_keys(Keys::only(&known)).require("provider")?;
    if provider.text()? == "none" {
        return Some(Parameters::new());
    }
    let missing = [
        (!matches!(provider.as_str(), Some("aws" | "azure-workload"))).then_some(field),
        field.find("identityOwner").filter(|owner| owner.as_str() != Some("keda")),
        // It would let an object say where Wakeline's own token goes.
        field.find("identityAuthorityHost"),
    ];
    let details = IDENTITY_KEYS.into_iter().filter_map(|key| Some((key, field.find(key)?)));
    let parameter = |(key, field): (_, Field<'a>)| {
        Some((key, (Setting::Text(field.text()?.to_owned()), field)))
    };
    let mut is_complete = true;
    for field in missing.into_iter().flatten() {
        field.unsupported();
        is_complete = false;
    }
    is_complete.then(|| details.chain([(IDENTITY, provider)]).filter_map(parameter).collect())
}
