//! `kubernetes-workload`: the pods that a selector matches, in the workload's own namespace.

use std::collections::BTreeSet;

use wakeline_core::{Checked, Name, Outcome};

use crate::question::{Answer, Keys, Question};
use crate::settings::{self, Reader};
use crate::shared::Shared;

#[derive(Hash)]
pub(crate) struct KubernetesWorkload {
    namespace: Name,
    selector: String,
    counts_nodes: bool,
}

impl Question for KubernetesWorkload {
    const KIND: &'static str = "kubernetes-workload";
    const SOURCE: &'static str = "Kubernetes";
    const KEYS: Keys = &[&["podSelector", "value", "activationValue", "groupByNode"]];

    fn parse(reader: &mut Reader<'_>) -> (Self, Checked) {
        let question = Self {
            namespace: reader.asker.map_or_else(Name::default_namespace, |(query, _)| {
                query.workload.namespace.clone()
            }),
            selector: reader.require("podSelector", settings::text),
            counts_nodes: reader.flag("groupByNode"),
        };
        let target = reader.target("value", None, "activationValue");
        (question, Checked { target, includes_in_progress: true, works_at_zero: true })
    }

    async fn ask(&self, shared: &Shared) -> Answer {
        let pods = shared.platform.pods.as_ref().ok_or("it needs `--engine kubernetes`")?;
        let nodes = pods.nodes(&self.namespace, &self.selector).await?;
        let count = match self.counts_nodes {
            true => nodes.iter().flatten().collect::<BTreeSet<_>>().len(),
            false => nodes.len(),
        };
        Ok(Outcome::Value(count as f64))
    }
}
