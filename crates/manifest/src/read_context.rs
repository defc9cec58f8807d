//! What files depend on besides each other. It is plain data, so `apply` can send it along.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::report::Diagnostics;
use crate::{Options, Purpose, Source, openfaas};

/// A file's name and text, or why there is none.
type Named = Result<(String, String), String>;

/// It may hold passwords, and so has no `Debug`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReadContext {
    /// For Nomad's variables. They win over `var_files`.
    pub vars: BTreeMap<String, String>,
    /// Names and texts. A later one wins.
    pub var_files: Vec<(String, String)>,
    /// Where the queries of Nomad's scaling policies go.
    pub prometheus: Option<String>,
    /// Set when the objects are those of a live cluster, which runs their pods as they are written. It is
    /// the namespace in which a ClusterTriggerAuthentication finds its Secrets.
    #[serde(skip)]
    pub cluster_namespace: Option<String>,
    pub environment: BTreeMap<String, String>,
    /// Each `environment_file`: by stack, then by the path as written.
    pub files: BTreeMap<String, BTreeMap<String, Named>>,
}

impl ReadContext {
    /// Adds the variables and the files that `sources` ask for, and no others.
    pub fn gather(&mut self, sources: &[Source]) {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        let all: BTreeMap<_, _> = std::env::vars_os().filter_map(text).collect();
        let for_nomad = all.iter().filter(|(name, _)| name.starts_with("NOMAD_VAR_"));
        let asked = std::cell::RefCell::new(&mut self.environment);
        asked.borrow_mut().extend(for_nomad.map(|(name, value)| (name.clone(), value.clone())));
        let look_up = |name: &str| {
            let value = all.get(name)?;
            asked.borrow_mut().insert(name.to_owned(), value.clone());
            Some(value.clone())
        };

        let context = &Self::default();
        let options = Options { trigger_types: &[], allow: &[], context, purpose: Purpose::Check };
        for source in sources {
            let report = Diagnostics::new(source, 0, options);
            let Some(stacks) = openfaas::substituted(&report, &look_up).flatten() else { continue };
            let files = self.files.entry(source.name.to_string()).or_default();
            for path in stacks.iter().flat_map(openfaas::environment_files) {
                // faas-cli looks only in the working folder, where the stack usually is too.
                let found = if Path::new(path).exists() {
                    path.into()
                } else {
                    Path::new(&*source.name).with_file_name("").join(path)
                };
                files.entry(path.to_owned()).or_insert_with(|| {
                    if found.is_file() {
                        Source::read(&found)
                            .map(|file| (file.name.to_string(), file.text))
                            .map_err(|why| why.message)
                    } else {
                        Err("there is no such file".to_owned())
                    }
                });
            }
        }
    }
}
