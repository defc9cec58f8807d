//! A workload's constraints, as Nomad takes them for a job and for its volumes.

use serde_json::{Value, json};
use wakeline_model::Constraint;

/// The constraints, with those that name a datacenter set apart. Those are alternatives, while all
/// of the others must hold.
pub(crate) struct Constraints<'a> {
    datacenters: Vec<&'a str>,
    others: Vec<&'a Constraint>,
}

impl<'a> Constraints<'a> {
    pub(crate) fn split(constraints: &'a [Constraint]) -> Self {
        let (datacenters, others): (Vec<_>, _) = constraints.iter().partition(|constraint| {
            constraint.attribute.contains("datacenter") && constraint.operator == "="
        });
        let datacenters = datacenters.into_iter().map(|constraint| &*constraint.value).collect();
        Self { datacenters, others }
    }

    pub(super) fn job_datacenters(&self) -> &[&'a str] {
        if self.datacenters.is_empty() { &["*"] } else { &self.datacenters }
    }

    pub(super) fn for_job(&self) -> Vec<Value> {
        self.others.iter().copied().map(to_json).collect()
    }

    /// Returns the constraints that place a volume on a node where the job can run.
    pub(crate) fn for_volume(&self) -> Vec<Value> {
        let mut all = self.for_job();
        if !self.datacenters.is_empty() {
            let any = self.datacenters.join(",");
            all.push(json!({"LTarget": "${node.datacenter}", "Operand": "set_contains_any", "RTarget": any}));
        }
        all.push(json!({"LTarget": "${attr.driver.docker}", "Operand": "is_set"}));
        all
    }
}

fn to_json(Constraint { attribute, operator, value }: &Constraint) -> Value {
    let target =
        if attribute.starts_with("${") { attribute.clone() } else { format!("${{{attribute}}}") };
    json!({"LTarget": target, "Operand": operator, "RTarget": value})
}
